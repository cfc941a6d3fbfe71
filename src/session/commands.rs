//! What a session's commands and file calls share: the launcher, which starts when the first needs it.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{Mutex, OwnedSemaphorePermit, RwLock, Semaphore};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::memory::{Excess, IDLE_PERIOD, MemoryWatch};
use crate::api::error::{Error, ErrorKind};
use crate::api::options::{Env, time_limit};
use crate::config::Config;
use crate::lang::python::script_template;
use crate::process::{Branch, Launcher, LauncherFile};
use crate::runtime::unblock;
use crate::sandbox::Watch;

const MAX_RUNNING: usize = 256;
/// The pipes of commands that have ended, which their background children still hold.
const MAX_LEFT_PIPES: usize = 512;
/// How long processes get between SIGTERM and SIGKILL, unless `grace_ms` is less.
const MAX_GRACE_MS: u64 = 500;

pub(super) struct Commands {
    pub(super) config: Arc<Config>,
    /// The interpreter, if the session's only command is a Python script. A copy of a template can then run that.
    pub(super) script_interpreter: OnceLock<String>,
    /// Fires once the session is closing, and the file calls from before that are done.
    pub(super) closed: CancellationToken,
    /// Fires when the latest file call is done. Each request waits for the one before it, so that none overtakes a write.
    last_file_call: parking_lot::Mutex<Option<CancellationToken>>,
    /// A close waits for these.
    pub(super) tasks: TaskTracker,
    /// Each command and file call shares it, and an undo, a merge or a copy of the folder has it alone.
    pub(super) folder_lock: Arc<RwLock<()>>,
    pub(super) left_pipes: Arc<Semaphore>,
    running: Arc<Semaphore>,
    current: Mutex<Option<Arc<LiveLauncher>>>,
    count: AtomicU64,
}

pub(super) struct LiveLauncher {
    pub(super) launcher: Launcher,
    /// Set before its processes are killed for holding too much memory.
    pub(super) excess: OnceLock<Excess>,
}

impl Commands {
    pub(super) fn new(config: Arc<Config>) -> Self {
        let tasks = TaskTracker::new();
        tasks.close();
        Self {
            config,
            script_interpreter: OnceLock::new(),
            closed: CancellationToken::new(),
            last_file_call: parking_lot::Mutex::default(),
            tasks,
            folder_lock: Arc::default(),
            left_pipes: Arc::new(Semaphore::new(MAX_LEFT_PIPES)),
            running: Arc::new(Semaphore::new(MAX_RUNNING)),
            current: Mutex::default(),
            count: AtomicU64::new(0),
        }
    }

    pub(super) fn admit(&self) -> Result<OwnedSemaphorePermit, Error> {
        self.running.clone().try_acquire_owned().map_err(|_| {
            Error::new(ErrorKind::TooMany, format!("{MAX_RUNNING} commands and file calls are running; wait for some"))
        })
    }

    /// The token that fires when the file calls so far are done, if any is under way.
    pub(super) fn file_calls(&self) -> Option<CancellationToken> {
        self.last_file_call.lock().clone().filter(|done| !done.is_cancelled())
    }

    /// Makes a new file call the latest. It is done when the guard is dropped. Also returns the token of the one before.
    pub(super) fn queue_file_call(&self) -> (Option<CancellationToken>, DropGuard) {
        let done = CancellationToken::new();
        (self.last_file_call.lock().replace(done.clone()), done.drop_guard())
    }

    /// Ends all commands, after the file calls that have been accepted.
    pub(super) fn close(&self, runtime: &Handle) {
        let Some(done) = self.file_calls() else { return self.closed.cancel() };
        let (closed, patience) = (self.closed.clone(), self.patience());
        let wait = async move {
            // They may be behind an undo, which waits for a command.
            let _ = tokio::time::timeout(patience, done.cancelled()).await;
            closed.cancel();
        };
        self.tasks.spawn_on(wait, runtime);
    }

    pub(super) fn next_number(&self) -> u64 {
        self.count.fetch_add(1, Relaxed) + 1
    }

    pub(super) fn grace(&self) -> Duration {
        let given = self.config.options.grace_ms;
        Duration::from_millis(if given == 0 { MAX_GRACE_MS } else { given.min(MAX_GRACE_MS) })
    }

    /// How long the launcher may take to answer.
    pub(super) fn patience(&self) -> Duration {
        time_limit(self.config.options.start_timeout_ms).unwrap_or(Duration::from_mins(1))
    }

    /// The changes to the host's environment that kernels get too.
    pub(super) fn env(&self) -> Env {
        let mut env = self.config.workspace.env.clone();
        env.extend(self.config.workspace.private_env().into_iter().map(|(name, value)| (name, Some(value))));
        env
    }

    /// In a sandbox: takes in the user's changes to the protected files. It blocks.
    pub(super) fn watch_files(&self) -> Option<Watch> {
        self.config.sandbox().map(|sandbox| sandbox.guard.watch())
    }

    /// The launcher shares one limit with all that it has started, as a kernel does.
    pub(super) fn memory_watch(&self, launcher: &Launcher) -> MemoryWatch {
        let limit = self.config.options.max_memory_bytes.unwrap_or(0);
        let gauge = launcher.child.tree.memory_gauge(limit);
        MemoryWatch::new(Some(gauge), Some(limit))
    }

    pub(super) async fn launcher(self: &Arc<Self>) -> Result<Arc<LiveLauncher>, Error> {
        let mut current = self.current.lock().await;
        if self.closed.is_cancelled() {
            return Err(Error::closed());
        }
        let is_usable = |live: &&Arc<LiveLauncher>| live.launcher.is_alive() && live.excess.get().is_none();
        if let Some(live) = current.as_ref().filter(is_usable) {
            return Ok(live.clone());
        }
        let failed = |cause: std::io::Error| {
            let place = self.config.workspace.cwd.display();
            Error::new(ErrorKind::StartFailed, format!("no command can be started in {place}: {cause}"))
        };
        let launcher = if let Some(copy) = self.copy_of_template().await.map_err(failed)? {
            copy
        } else {
            let file = LauncherFile::new().map_err(failed)?;
            let (commands, program, readable) = (self.clone(), file.path.clone(), file.readable());
            let command = unblock(move || commands.launcher_command(&program, &readable)).await?;
            Launcher::start(command).await.map_err(failed)?
        };
        let live = Arc::new(LiveLauncher { launcher, excess: OnceLock::new() });
        self.tasks.spawn(self.clone().supervise(live.clone()));
        Ok(current.insert(live).clone())
    }

    async fn copy_of_template(self: &Arc<Self>) -> std::io::Result<Option<Launcher>> {
        let Some(name) = self.script_interpreter.get().cloned() else { return Ok(None) };
        let commands = self.clone();
        let Some(program) = unblock(move || commands.find_program(&name)).await else { return Ok(None) };
        let wish = script_template(&self.config, &program, self.env());
        Launcher::other(async |streams| self.config.workspace.copy_of_template(wish, streams).await).await
    }

    /// A sandbox opens the interpreters that the options name, since a command can run what any kernel can. It blocks.
    fn interpreters(&self) -> Vec<PathBuf> {
        let named = self.config.options.kernels.values().filter_map(|kernel| kernel.command.as_ref()?.words().first());
        named.filter_map(|name| self.find_program(name)).collect()
    }

    pub(super) fn find_program(&self, name: &str) -> Option<PathBuf> {
        let (workspace, mut env) = (&self.config.workspace, self.env());
        if let Some(path) = workspace.search_path(&env) {
            env.insert("PATH".into(), Some(path.to_string_lossy().into()));
        }
        crate::kernel::find_on_path(name, &env, &workspace.cwd)
    }

    fn launcher_command(&self, program: &Path, readable: &[PathBuf]) -> Result<std::process::Command, Error> {
        let no_defaults = [("", ""); 0];
        self.config.workspace.command(program, &self.interpreters(), readable, &no_defaults, &self.env())
    }

    /// Ends the launcher and its processes when the session closes, or when they hold too much memory.
    async fn supervise(self: Arc<Self>, live: Arc<LiveLauncher>) {
        let mut memory = self.memory_watch(&live.launcher);
        let grace = tokio::select! {
            _ = live.launcher.child.gone() => return,
            () = self.closed.cancelled() => self.grace(),
            excess = memory.exceeded(IDLE_PERIOD) => {
                live.excess.get_or_init(|| excess);
                Duration::ZERO
            }
        };
        // Their handlers of SIGTERM run now.
        let commands = self.clone();
        let watch = unblock(move || commands.watch_files()).await;
        live.kill(grace).await;
        unblock(|| watch.map(Watch::leave)).await;
    }
}

impl LiveLauncher {
    pub(super) async fn kill(&self, grace: Duration) {
        self.launcher.end(Branch::All, grace).await;
        let _ = tokio::time::timeout(super::guard::KILL_LIMIT, self.launcher.child.kill()).await;
    }
}
