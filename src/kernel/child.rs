//! Starts a kernel's child process inside the session's sandbox, where the watchdog and the memory gauge see it.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use super::{About, Job, Launch, MemoryGauge};
use crate::api::error::{Error, ErrorKind, Exit};
use crate::api::options::{Env, variable};
use crate::process::{Child, Pipes, ProcessTree, Signal};
use crate::runtime::unblock;

/// The program that a child kernel runs, for [`Launch::spawn`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ChildSpec {
    /// The program, and any arguments that the user's command replaces with it.
    pub(crate) command: Vec<OsString>,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    readable: Vec<PathBuf>,
    install_hint: String,
    /// Why its own program may not be run.
    refusal: Option<String>,
}

impl ChildSpec {
    /// Takes a path, or a name on the session's `PATH`. A `command` in the `kernels` option overrides it.
    pub fn new(program: impl Into<OsString>) -> Self {
        let install_hint = "install it, or name it with the kernel's `command`".into();
        Self {
            command: vec![program.into()],
            args: Vec::new(),
            env: Vec::new(),
            readable: Vec::new(),
            install_hint,
            refusal: None,
        }
    }

    /// Adds arguments. They are also appended to a `command` from the `kernels` option.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Sets a variable of its environment, unless the session's options set or remove that.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Lets a sandboxed child read this file or folder, beside the system's and its own installation.
    pub fn read(mut self, path: impl Into<PathBuf>) -> Self {
        self.readable.push(path.into());
        self
    }

    /// Sets the advice to show if the program is missing, such as `install Lua 5.4`.
    pub fn install_hint(mut self, hint: impl Into<String>) -> Self {
        self.install_hint = hint.into();
        self
    }

    /// With a reason, it fails to start, unless the `kernels` option gives a command.
    pub(crate) fn refused(self, refusal: Option<String>) -> Self {
        Self { refusal, ..self }
    }

    fn words<'a>(&'a self, launch: &'a Launch) -> Vec<&'a OsStr> {
        match launch.command() {
            Some(given) => given.iter().map(OsStr::new).collect(),
            None => self.command.iter().map(OsString::as_os_str).collect(),
        }
    }

    /// The program to run. It reads the file system.
    pub(crate) fn locate(&self, launch: &Launch) -> Result<PathBuf, Error> {
        if let Some(refusal) = self.refusal.as_ref().filter(|_| launch.command().is_none()) {
            return Err(Error::new(ErrorKind::KernelUnavailable, refusal.clone()));
        }
        let program = self.words(launch)[0];
        find_on_path(program, launch.env(), launch.cwd()).ok_or_else(|| {
            let program = program.to_string_lossy();
            let fault = if program.contains('/') { "is missing or not executable" } else { "is not on PATH" };
            Error::new(ErrorKind::KernelUnavailable, format!("`{program}` {fault}; {}", self.install_hint))
        })
    }

    /// How to run `program`. A sandbox opens the files of the one that was `found`, since a kernel may have named the other.
    pub(super) fn prepare(&self, program: &Path, found: &Path, launch: &Launch) -> Result<Command, Error> {
        let leading_args = &self.words(launch)[1..];
        // A wrapper such as `env` names the interpreter among its arguments.
        let named = leading_args.iter().filter_map(|word| find_on_path(word, launch.env(), launch.cwd()));
        let programs: Vec<_> = named.chain([found.into()]).collect();
        let mut command =
            launch.config.workspace.command(program, &programs, &self.readable, &self.env, launch.env())?;
        command.args(leading_args).args(&self.args);
        Ok(command)
    }
}

impl Launch {
    /// Starts a child in the session's folder, environment and sandbox.
    ///
    /// A kernel whose cells run only in such children can have [`Capability::Sandbox`](crate::Capability::Sandbox).
    ///
    /// # Errors
    /// The errors that [`Kernel::start`](crate::Kernel::start) should return.
    pub async fn spawn(&self, spec: ChildSpec) -> Result<(ChildProcess, Pipes), Error> {
        self.spawn_with(spec, None).await
    }

    /// The child has `extra` as descriptor 3.
    pub(crate) async fn spawn_with(
        &self,
        spec: ChildSpec,
        extra: Option<OwnedFd>,
    ) -> Result<(ChildProcess, Pipes), Error> {
        let launch = self.clone();
        let prepare = move || {
            let program = spec.locate(&launch)?;
            spec.prepare(&program, &program, &launch).map(|command| (command, program))
        };
        let (command, program) = unblock(prepare).await?;
        let (child, pipes) = self.run(command, extra).await?;
        Ok((ChildProcess { child, program, max_memory_bytes: self.max_memory_bytes().unwrap_or(0) }, pipes))
    }

    pub(super) async fn run(&self, command: Command, control: Option<OwnedFd>) -> Result<(Child, Pipes), Error> {
        let program = PathBuf::from(command.get_program());
        Child::spawn(command, control).await.map_err(|cause| {
            let is_missing = matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied);
            let kind = if is_missing { ErrorKind::KernelUnavailable } else { ErrorKind::StartFailed };
            let place = self.cwd().display();
            let advice = self.sandbox_advice();
            Error::new(kind, format!("`{}` can't be run in {place} ({cause}); check both{advice}", program.display()))
        })
    }

    pub(crate) fn ended_early(&self, program: &Path, exit: &Exit) -> Error {
        let message = format!(
            "`{}` ended before it was ready ({exit}); check that it is a working interpreter{}",
            program.display(),
            self.sandbox_advice()
        );
        Error::new(ErrorKind::StartFailed, message)
    }

    /// The end of a sentence on what to check after a failed start.
    fn sandbox_advice(&self) -> &'static str {
        if self.config.sandbox().is_some() { ", and that the sandbox can read its files (--allow-read)" } else { "" }
    }
}

/// A child from [`Launch::spawn`], with every process that it starts in its Unix session.
///
/// They are all killed when it ends or is dropped, and if the host dies.
#[derive(derive_more::Debug)]
#[debug("ChildProcess({:?})", self.about())]
pub struct ChildProcess {
    pub(crate) child: Child,
    pub(crate) program: PathBuf,
    max_memory_bytes: u64,
}

impl ChildProcess {
    /// Waits for the child to end. The future is safe to drop.
    pub async fn exited(&self) -> Exit {
        self.child.gone().await
    }

    /// Sends SIGINT, as Ctrl-C would, to the child and to the processes that began during `job`.
    ///
    /// To spare those of earlier cells, the session needs the instance's [`about`](Self::about).
    pub async fn interrupt(&self, job: &Job) {
        self.child.tree.signal_leader(Signal::INT);
        self.child.tree.signal_children(job.interrupt.since, Some(Signal::INT)).await;
    }

    /// For a kernel that is stopped in another way than by [`interrupt`](Self::interrupt).
    pub(crate) fn tree(&self) -> &Arc<ProcessTree> {
        &self.child.tree
    }

    /// Kills the child and its processes, and waits until they are gone.
    pub async fn kill(&self) {
        self.child.kill().await;
    }

    /// For [`Instance::about`](crate::Instance::about). It has no version.
    pub fn about(&self) -> About {
        About { pid: self.child.tree.id(), version: None, path: Some(self.program.clone()) }
    }

    /// For [`Instance::memory_gauge`](crate::Instance::memory_gauge).
    pub fn memory_gauge(&self) -> MemoryGauge {
        self.child.tree.memory_gauge(self.max_memory_bytes)
    }
}

pub(crate) fn find_on_path(program: impl AsRef<OsStr>, env: &Env, cwd: &Path) -> Option<PathBuf> {
    which::which_in(program, variable(env, "PATH").or_else(|| Some("/usr/bin:/bin".into())), cwd).ok()
}
