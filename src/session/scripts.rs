//! Runs whole scripts, each in a new folder and sandbox that no other can reach.
//!
//! A script gets a session of its own. Python's runs there in a copy of a template, if one can be had.

use std::io::{Read, Write};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

use super::registry::Registry;
use crate::api::command::{Command, CommandOutcome};
use crate::api::error::{Error, ErrorKind};
use crate::api::options::Options;
use crate::history::{Root, create_file};
use crate::lang::python::wants_numpy;
use crate::process::TemporaryFolder;
use crate::runtime::unblock;

const MAX_FETCHED_BYTES: u64 = 32 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Interpreter {
    Python,
    Node,
    Bash,
}

impl Interpreter {
    /// The name of its kernel, its usual program, and the name of a script's file.
    fn names(self) -> [&'static str; 3] {
        match self {
            Self::Python => ["python", "python3", "__script__.py"],
            Self::Node => ["node", "node", "__script__.js"],
            Self::Bash => ["bash", "bash", "__script__.sh"],
        }
    }
}

pub(crate) struct Script {
    pub(crate) interpreter: Interpreter,
    pub(crate) code: String,
    pub(crate) stdin: Option<String>,
    pub(crate) timeout: Duration,
    /// It can only lower the limit of the options.
    pub(crate) max_memory_bytes: Option<u64>,
    /// What its folder begins with.
    pub(crate) files: Vec<(PathBuf, Vec<u8>)>,
    /// The files to bring back, of those that exist at its end.
    pub(crate) wanted: Vec<PathBuf>,
}

pub(crate) type Fetched = Vec<(PathBuf, Vec<u8>)>;

pub(crate) struct Scripts {
    registry: Registry,
    options: Options,
}

fn new_folder() -> Result<TemporaryFolder, Error> {
    TemporaryFolder::new(&std::env::temp_dir(), "evalcell-script-").map_err(|cause| crate::sandbox::no_folder(&cause))
}

fn program_of(interpreter: Interpreter, options: &Options) -> Vec<String> {
    let [kernel, usual, _] = interpreter.names();
    let named = options.kernels.get(kernel).and_then(|kernel| kernel.command.as_ref());
    named.map_or_else(|| vec![usual.into()], |command| command.words().to_vec())
}

impl Scripts {
    pub(crate) fn new(registry: Registry, mut options: Options) -> Self {
        (options.history, options.state_dir, options.spill_dir, options.call_log) = (0, None, None, None);
        options.mcp_servers.clear();
        // Nothing that a script leaves behind is of use.
        options.grace_ms = 1;
        options.is_cwd_new = true;
        Self { registry, options }
    }

    /// Starts the template ahead of the first script.
    pub(crate) async fn warm_up(&self, cancel: &CancellationToken) {
        let first = Script {
            interpreter: Interpreter::Python,
            code: "import numpy".into(),
            stdin: None,
            timeout: Duration::from_secs(1),
            max_memory_bytes: None,
            files: Vec::new(),
            wanted: Vec::new(),
        };
        drop(self.run(first, None, cancel).await);
    }

    pub(crate) async fn close(&self) {
        self.registry.templates.end_all().await;
    }

    fn is_enabled(&self, interpreter: Interpreter) -> bool {
        let is_meant = |name: &String| super::catalog::unalias(&name.to_lowercase()) == interpreter.names()[0];
        self.options.enabled_kernels.as_ref().is_none_or(|names| names.iter().any(is_meant))
    }

    /// `turn` is given up as soon as the script has ended.
    pub(crate) async fn run(
        &self,
        mut script: Script,
        turn: Option<OwnedSemaphorePermit>,
        cancel: &CancellationToken,
    ) -> Result<(CommandOutcome, Fetched), Error> {
        if !self.is_enabled(script.interpreter) {
            return Err(Error::new(
                ErrorKind::UnknownKernel,
                "this server's --enabled-kernels leaves that language out",
            ));
        }
        let is_inside =
            |path: &Path| path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        if let Some(path) =
            script.files.iter().map(|(path, _)| path).chain(&script.wanted).find(|path| !is_inside(path))
        {
            let path = path.to_string_lossy();
            return Err(Error::invalid(format!(
                "{path:.200} is outside the script's folder; give a relative path with no `..`"
            )));
        }
        let limits = [script.max_memory_bytes, self.options.max_memory_bytes];
        let max_memory_bytes = limits.into_iter().flatten().filter(|&bytes| bytes > 0).min();
        let (words, wanted) = (program_of(script.interpreter, &self.options), std::mem::take(&mut script.wanted));
        // A wrapper or a flag could mean anything.
        let python = words.first().filter(|_| words.len() == 1 && script.interpreter == Interpreter::Python).cloned();
        let mut options = Options { max_memory_bytes, ..self.options.clone() };
        options.preload.extend(wants_numpy(&script.code).then(|| "numpy".into()).filter(|_| python.is_some()));
        let (folder, root, command) = unblock(move || {
            let folder = new_folder()?;
            let (root, command) = lay_out(script, folder.path(), words)?;
            Ok::<_, Error>((folder, root, command))
        })
        .await?;
        let session = self.registry.open(options.cwd(folder.path())).await?;
        if let Some(python) = python {
            session.inner.commands.script_interpreter.get_or_init(|| python);
        }
        let outcome = cancel.run_until_cancelled(session.exec(command)).await;
        drop(turn);
        session.close().await;
        unblock(move || {
            let _remove = (session, folder);
            let outcome = outcome.ok_or_else(Error::closed)??;
            if outcome.exit_code == Some(127) && outcome.stderr.starts_with("evalcell: ") {
                return Err(Error::new(
                    ErrorKind::KernelUnavailable,
                    format!("{}; install it on the server", outcome.stderr.trim()),
                ));
            }
            Ok((outcome, fetch(&root, wanted)?))
        })
        .await
    }
}

/// Writes the script and its files into a new folder. Returns that, and the command that gives the script to `words`.
fn lay_out(script: Script, folder: &Path, words: Vec<String>) -> Result<(Root, Command), Error> {
    let root = Root::open(folder, None).map_err(|cause| crate::sandbox::no_folder(&cause))?;
    let [.., name] = script.interpreter.names();
    for (path, bytes) in
        script.files.iter().map(|(path, bytes)| (&**path, &**bytes)).chain([(name.as_ref(), script.code.as_bytes())])
    {
        let write = || {
            let (folder, name) = root.place(path, true)?;
            create_file(folder, name)?.write_all(bytes)
        };
        write().map_err(|cause| Error::invalid(format!("files: can't write {}: {cause}", path.display())))?;
    }
    let argv = words.into_iter().map(PathBuf::from).chain([root.path.join(name)]);
    let mut command = Command::new(argv).timeout(script.timeout);
    command.stdin = script.stdin.map(Into::into);
    Ok((root, command))
}

/// It follows no link, since the host can read more than the script could.
fn fetch(root: &Root, wanted: Vec<PathBuf>) -> Result<Fetched, Error> {
    let mut room = MAX_FETCHED_BYTES;
    let mut fetched = Vec::new();
    for path in wanted {
        let mut bytes = Vec::new();
        if let Ok(length) = root.read(&path).and_then(|file| file.take(room + 1).read_to_end(&mut bytes)) {
            let too_large =
                || Error::invalid(format!("fetch_files: they have over {MAX_FETCHED_BYTES} bytes; ask for fewer"));
            room = room.checked_sub(length as u64).ok_or_else(too_large)?;
            fetched.push((path, bytes));
        }
    }
    Ok(fetched)
}
