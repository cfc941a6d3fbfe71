//! Runs whole scripts, each in a new folder and sandbox that no other can reach.
//!
//! A script gets a session of its own. Where it makes no difference, Python's instead comes from a warm template.

use std::io::{self, Read, Write};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::commands::Commands;
use super::execution::{Attempt, FromTemplate, Prepared};
use super::registry::Registry;
use crate::api::command::{Command, CommandOutcome};
use crate::api::error::{Error, ErrorKind};
use crate::api::options::Options;
use crate::api::outcome::Status;
use crate::config::Config;
use crate::history::{Root, create_file};
use crate::process::TemporaryFolder;
use crate::runtime::unblock;

const TEMPLATE: &str = include_str!("../../kernels/python/template.py");
/// A copy of the template has no `/tmp`, shared memory or terminals, so code with these words does not use it.
const NEEDS_OWN_MOUNTS: [&str; 7] =
    ["/tmp", "/dev/shm", "multiprocessing", "ProcessPool", "joblib", "n_jobs", "openpty"];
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

#[derive(Clone)]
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
    /// Its launcher is Python's template.
    template: Arc<Commands>,
    _folder: TemporaryFolder,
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
    /// It blocks.
    pub(crate) fn new(registry: Registry, mut options: Options) -> Result<Self, Error> {
        (options.history, options.state_dir, options.spill_dir, options.call_log) = (0, None, None, None);
        options.mcp_servers.clear();
        let folder = new_folder()?;
        let config = Config::new(Options { max_memory_bytes: None, ..options.clone().cwd(folder.path()) })?;
        let mut words = program_of(Interpreter::Python, &options);
        words.extend(["-c", "exec(__import__('sys').argv[1])", TEMPLATE, "numpy"].map(Into::into));
        words.extend(options.preload.clone());
        let mut template = Commands::new(Arc::new(config));
        template.other_launcher = Some(words);
        Ok(Self { registry, options, template: Arc::new(template), _folder: folder })
    }

    /// Starts the template ahead of the first script.
    pub(crate) async fn warm_up(&self) {
        if cfg!(target_os = "linux") && self.is_enabled(Interpreter::Python) {
            drop(self.template.launcher().await);
        }
    }

    pub(crate) async fn close(&self, runtime: &Handle) {
        self.template.close(runtime);
        self.template.tasks.wait().await;
    }

    fn is_enabled(&self, interpreter: Interpreter) -> bool {
        let is_meant = |name: &String| super::catalog::unalias(&name.to_lowercase()) == interpreter.names()[0];
        self.options.enabled_kernels.as_ref().is_none_or(|names| names.iter().any(is_meant))
    }

    pub(crate) async fn run(
        &self,
        script: Script,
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
        if self.fits_template(&script) {
            let (outcome, files) = self.run_warm(script.clone(), max_memory_bytes, cancel).await?;
            // A library may have needed those mounts. The script could change only its own folder, so it can run again.
            let was_refused = outcome.status == Status::Error && outcome.stderr.contains("Permission denied");
            if !was_refused || self.options.sandbox.is_none() {
                return Ok((outcome, files));
            }
        }
        self.run_cold(script, max_memory_bytes, cancel).await
    }

    fn fits_template(&self, script: &Script) -> bool {
        // Such a file could be a module that the template has imported from elsewhere.
        let has_modules = script.files.iter().any(|(path, _)| path.extension() == Some("py".as_ref()));
        let reaches_out = self.options.sandbox.as_ref().is_some_and(|sandbox| {
            sandbox.network || sandbox.install || !sandbox.hosts.is_empty() || !sandbox.write.is_empty()
        });
        let needs_mounts = NEEDS_OWN_MOUNTS.iter().any(|word| script.code.contains(word));
        cfg!(target_os = "linux")
            && script.interpreter == Interpreter::Python
            && !(has_modules || reaches_out || needs_mounts)
    }

    async fn run_cold(
        &self,
        mut script: Script,
        max_memory_bytes: Option<u64>,
        cancel: &CancellationToken,
    ) -> Result<(CommandOutcome, Fetched), Error> {
        let (words, wanted) = (program_of(script.interpreter, &self.options), std::mem::take(&mut script.wanted));
        let (folder, root, command) = unblock(move || {
            let folder = new_folder()?;
            let (root, command) = lay_out(script, folder.path(), words)?;
            Ok::<_, Error>((folder, root, command))
        })
        .await?;
        let session =
            self.registry.open(Options { max_memory_bytes, ..self.options.clone().cwd(folder.path()) }).await?;
        let outcome = cancel.run_until_cancelled(session.exec(command)).await;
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

    async fn run_warm(
        &self,
        mut script: Script,
        max_memory_bytes: Option<u64>,
        cancel: &CancellationToken,
    ) -> Result<(CommandOutcome, Fetched), Error> {
        let live = self.template.launcher().await?;
        let (template, wanted) = (self.template.clone(), std::mem::take(&mut script.wanted));
        let (commands, root, mut command, prepared, rules) = unblock(move || {
            let failed =
                |cause: io::Error| Error::new(ErrorKind::Io, format!("the script's sandbox can't be made: {cause}"));
            let (holder, folder) = template.config.workspace.with_new_folder()?;
            std::fs::create_dir(&folder).map_err(failed)?;
            let mut config = (*template.config).clone();
            config.workspace = holder.for_fork(Some(&folder), true)?;
            config.options.max_memory_bytes = max_memory_bytes;
            let (root, mut command) = lay_out(script, &folder, Vec::new())?;
            command.env = config.workspace.private_env();
            #[cfg(target_os = "linux")]
            let rules = config.sandbox().map(|sandbox| sandbox.rule_set(&template.interpreters(), &folder));
            #[cfg(not(target_os = "linux"))]
            let rules = None;
            let commands = Arc::new(Commands::new(Arc::new(config)));
            let prepared = Prepared::new(&command, &commands);
            Ok::<_, Error>((commands, root, command, prepared, rules.transpose().map_err(failed)?))
        })
        .await?;
        let output = commands.config.output();
        output.begin(0, None);
        let template = Some(FromTemplate { rules });
        let ran = Attempt { commands: &commands, live: &live, output: &output, cancel, template }
            .run(&mut command, &prepared)
            .await;
        let outcome = ran?.into_outcome(&output).await;
        unblock(move || {
            let _remove = commands;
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
