//! The seam between the supervisor and a language: start, run a cell, take an interrupt, die.

pub(crate) mod calls;
pub(crate) mod driver;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use self::calls::{Call, Data, Host, Roster};
use crate::api::error::Error;
use crate::api::options::{Env, Options};
use crate::api::outcome::{CellError, Value};
use crate::api::tool::ToolError;
use crate::output::Output;
use crate::snapshot::Skipped;

/// A way to run cells in some language.
///
/// The session supplies queueing, timeouts, output bounds, respawn and the truth of
/// [`State`](crate::State), and turns a panic into a crash. No method may block the runtime.
#[async_trait]
pub trait Kernel: Send + Sync + 'static {
    /// The language of its cells, such as `python`.
    fn language(&self) -> &str;

    /// Starts an instance with no variables. The future is dropped if it takes too long.
    ///
    /// # Errors
    /// [`KernelUnavailable`](crate::ErrorKind::KernelUnavailable) if something is not installed,
    /// else [`StartFailed`](crate::ErrorKind::StartFailed).
    async fn start(&self, launch: Launch) -> Result<Box<dyn Instance>, Error>;

    /// A few sentences for a model's prompt, on what its cells can and can't do.
    fn instructions(&self) -> String {
        String::new()
    }

    /// Which of the optional behaviours its instances have.
    fn capabilities(&self) -> Vec<Capability> {
        Vec::new()
    }
}

/// One live kernel, with its variables.
#[async_trait]
pub trait Instance: Send + 'static {
    /// Runs one cell.
    ///
    /// After [`Job::interrupted`], returning within `grace_ms` keeps the variables. Otherwise the
    /// future is dropped, and [`kill`](Self::kill) follows.
    ///
    /// # Errors
    /// [`Exit`] if the instance died, and its variables with it.
    async fn run(&mut self, job: Job) -> Result<Reply, Exit>;

    /// Waits, between cells, for the instance to die. The future is dropped when a cell arrives.
    async fn exited(&mut self) -> Exit {
        std::future::pending().await
    }

    /// Lets an idle instance save its work, as at the end of a script. [`kill`](Self::kill) follows.
    async fn shutdown(&mut self) {}

    /// Ends the instance and all that it started. It is also called on one that has died.
    async fn kill(&mut self) {}

    /// What is running.
    fn about(&self) -> About {
        About::default()
    }

    /// Measures the instance for `max_memory_bytes`. With none, the instance keeps the limit itself.
    fn memory_gauge(&self) -> Option<MemoryGauge> {
        None
    }

    /// Saves the state for [`rollback`](Self::rollback), in place of any earlier checkpoint.
    ///
    /// # Errors
    /// The reason why there is now no checkpoint.
    async fn checkpoint(&mut self) -> Result<(), String> {
        Err("this kernel has no checkpoints".into())
    }

    /// Whether a rollback has left another checkpoint of the same state.
    #[doc(hidden)]
    fn has_checkpoint(&self) -> bool {
        false
    }

    /// Whether the state may have changed since the checkpoint with no request, as by a thread.
    #[doc(hidden)]
    async fn is_checkpoint_stale(&mut self) -> bool {
        false
    }

    /// What a new fork lacks.
    #[doc(hidden)]
    fn take_fork_losses(&mut self) -> ForkLosses {
        ForkLosses::default()
    }

    /// Frees the checkpoint, if there is one.
    async fn discard_checkpoint(&mut self) {}

    /// Goes on from the checkpoint, which it uses up, also after an [`Exit`] or a dropped
    /// [`run`](Self::run). Gives notes on what did not come back.
    ///
    /// # Errors
    /// [`Exit`] if the state is lost after all.
    async fn rollback(&mut self) -> Result<Vec<String>, Exit> {
        Err(Exit::new("this kernel has no checkpoints"))
    }

    /// Makes a live copy for another session. If `moves`, the copy changes to the launch's `cwd`.
    ///
    /// # Errors
    /// As for [`Kernel::start`].
    async fn fork(&mut self, _launch: Launch, _moves: bool) -> Result<Box<dyn Instance>, Error> {
        Err(Error::new(crate::ErrorKind::Unsupported, "this kernel can't fork"))
    }
}

/// What did not come along into a live fork. It is no part of the stable API.
#[derive(Debug, Default)]
pub struct ForkLosses {
    pub(crate) skipped: Vec<Skipped>,
    /// For its first outcome.
    pub(crate) notes: Vec<String>,
}

/// Gives the bytes that an instance and its child processes hold. It may block briefly.
pub type MemoryGauge = Arc<dyn Fn() -> u64 + Send + Sync>;

/// A behaviour that only some kernels have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Capability {
    /// A timeout or cancel can stop a cell and keep the variables.
    Interrupt,
    /// The `checkpoint` option and atomic cells work.
    Checkpoint,
    /// Its variables can be inspected, read, set, saved and restored. Only built-in kernels can have this.
    Variables,
    /// A fork is a live copy.
    Fork,
    /// Its cells stay inside the `sandbox` option's limits. A session with that option starts no other kernel.
    Sandbox,
}

/// What is known of a running [`Instance`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct About {
    /// The process that runs the cells, if it is not the host.
    pub pid: Option<u32>,
    /// The interpreter's version.
    pub version: Option<String>,
    /// The interpreter's program.
    pub path: Option<PathBuf>,
}

/// What a [`Kernel`] needs to start an instance.
#[derive(Clone, Debug)]
pub struct Launch {
    pub(crate) options: Arc<Options>,
    pub(crate) command: Option<Vec<String>>,
    pub(crate) env: Env,
    pub(crate) output: Output,
    /// It is for a private fork, as that is made.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux has live forks"))]
    pub(crate) is_private: bool,
}

impl Launch {
    /// Where the instance writes, for as long as it lives.
    pub fn output(&self) -> &Output {
        &self.output
    }

    /// The working folder.
    pub fn cwd(&self) -> &Path {
        self.options.cwd.as_deref().unwrap_or(Path::new("."))
    }

    /// Changes to the host's environment, where `None` removes a variable.
    pub fn env(&self) -> &BTreeMap<String, Option<String>> {
        &self.env
    }

    /// The variables to define at the start.
    pub fn globals(&self) -> &BTreeMap<String, serde_json::Value> {
        &self.options.globals
    }

    /// The command that the `kernels` option gives, if any.
    pub fn command(&self) -> Option<&[String]> {
        self.command.as_deref()
    }

    /// The size past which a value is cut, so that there is no need to print more of one.
    pub fn max_value_bytes(&self) -> u64 {
        self.options.max_value_bytes
    }

    /// The `max_memory_bytes` option, if it was set. 0 means no limit.
    pub fn max_memory_bytes(&self) -> Option<u64> {
        self.options.max_memory_bytes
    }
}

/// One cell for an [`Instance`] to run.
#[derive(Clone, Debug)]
pub struct Job {
    pub(crate) cell: u64,
    pub(crate) code: Arc<str>,
    pub(crate) typescript: bool,
    pub(crate) interrupt: CancellationToken,
    pub(crate) inputs: Option<Arc<Data>>,
    pub(crate) roster: Arc<Roster>,
    pub(crate) host: Arc<dyn Host>,
    /// A request about variables, in place of code.
    pub(crate) chore: Option<Arc<serde_json::Value>>,
}

impl Job {
    pub(crate) fn chore(chore: serde_json::Value, host: Arc<dyn Host>) -> Self {
        let (code, interrupt, roster) = ("".into(), CancellationToken::new(), Arc::default());
        Self { cell: 0, code, typescript: false, interrupt, inputs: None, roster, host, chore: Some(Arc::new(chore)) }
    }

    /// The cell's number, as in its outcome.
    pub fn cell(&self) -> u64 {
        self.cell
    }

    /// The source, with no byte order mark, CRLF or Markdown fence, and each line where it was.
    pub fn code(&self) -> &str {
        &self.code
    }

    /// The data to assign to the variable `inputs`, if the cell has any.
    pub fn inputs(&self) -> Option<&serde_json::Value> {
        self.inputs.as_ref().map(|data| &data.value)
    }

    /// Calls one of the session's tools for the cell, through the same gate as every kernel's calls.
    ///
    /// # Errors
    /// What the cell should get as a `ToolError`.
    pub async fn call_tool(&self, name: &str, args: serde_json::Value) -> Result<serde_json::Value, ToolError> {
        calls::call(self.host.clone(), Call::by_name(name.into(), args)).await
    }

    /// Waits until the cell should stop.
    pub async fn interrupted(&self) {
        self.interrupt.cancelled().await;
    }

    /// Whether the cell should stop.
    pub fn is_interrupted(&self) -> bool {
        self.interrupt.is_cancelled()
    }
}

/// How a cell ended, in an instance that lives on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    pub(crate) value: Option<Value>,
    /// The kernel stopped printing the value, or left out its JSON, at `max_value_bytes`.
    pub(crate) cut: bool,
    pub(crate) error: Option<CellError>,
    /// The error is a limit's, not the cell's own.
    pub(crate) limited: bool,
    /// The instance could answer, but can't go on.
    pub(crate) spent: bool,
    pub(crate) notes: Vec<String>,
    /// The result of a chore.
    pub(crate) data: serde_json::Value,
    /// JavaScript: where the top-level `await` or `throw` that raised the error is in the source.
    pub(crate) raised_at: Option<usize>,
}

impl Reply {
    /// The cell ran to its end, or stopped for an interrupt.
    pub fn ok(value: Option<Value>) -> Self {
        Self { value, ..Self::default() }
    }

    /// The cell raised, or did not parse.
    pub fn error(error: CellError) -> Self {
        Self { error: Some(error), ..Self::default() }
    }

    /// The cell passed a limit that the instance keeps itself.
    pub fn limit(error: CellError) -> Self {
        Self { limited: true, ..Self::error(error) }
    }
}

/// The death of an instance.
#[derive(Clone, Debug)]
pub struct Exit {
    cause: String,
    is_success: bool,
}

impl Exit {
    /// `cause` is a short phrase, such as `exit code 3` or `SIGSEGV`.
    pub fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), is_success: false }
    }

    pub(crate) fn with_success(self, is_success: bool) -> Self {
        Self { is_success, ..self }
    }

    /// Whether a process ended by itself with the exit code 0.
    pub(crate) fn is_success(&self) -> bool {
        self.is_success
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Exit {}
