//! The seam between the supervisor and a language: start, run a cell, take an interrupt, die.
//!
//! # What the session does for a kernel of your own
//!
//! Each item says what your kernel does, and then what the session does:
//!
//! - **Writes text and displays to `Launch::output`:** Decodes, bounds, streams and spills it.
//! - **Returns a `Reply`:** Bounds the value and the error.
//! - **Returns after `Job::interrupted`:** Reports `timeout` or `cancelled`, with the state kept.
//! - **Does not return within `grace_ms`:** Drops the future, calls `kill`, and reports the state as lost.
//! - **Returns an `Exit`, or panics:** Reports `crashed`, and starts another at the next cell.
//! - **Starts its child with `Launch::spawn`:** Applies `cwd`, `env`, `command` and the sandbox, and kills all that the
//!   child started when it or the host ends.
//! - **Calls `ChildProcess::interrupt` with the job:** Signals the child and what that cell started, and spares earlier
//!   cells' processes.
//! - **Is running when its runtime ends:** Calls `kill`.
//! - **Lacks `Capability::Sandbox`:** Refuses to start it under the `sandbox` option.
//! - **Says no to `reaches_host`:** Tells a model of no tools, and refuses `inputs`.
//! - **Answers `probe`:** Lists it without starting it.
//! - **Has a `memory_gauge`, such as its child's:** Enforces `max_memory_bytes`.
//! - **Uses `Job::call_tool`:** Checks, runs and records the call.
//! - **Gives a `Language` from `describe_language`:** Writes `instructions` in it, and checks variables' names by it.
//! - **Answers `Instance::variables`, and has the capability:** Provides `inspect`, `get`, `set`, `copy` and `globals`,
//!   and `changes` and snapshots if it answers those too.
//! - **Has `fork`, and the capability:** Copies it into a forked session.
//! - **Has `checkpoint` and `rollback`, and the capability:** Provides `checkpoint` and `atomic`.
//! - **Names `stale_files` after a rollback:** Moves its variables to a new instance, through a snapshot.
//!
//! Its methods must not block: give blocking work a thread, which can use `Output::blocking_write`.

pub(crate) mod calls;
mod child;
pub(crate) mod driver;
mod job;
mod kept;
mod launch;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

pub(crate) use self::child::find_on_path;
pub use self::child::{ChildProcess, ChildSpec};
pub use self::job::{Interrupt, Job, Reply};
pub use self::kept::KeptCheckpoint;
pub use self::launch::Launch;
use crate::api::error::{Error, ErrorKind, Exit};
use crate::api::language::Language;
use crate::api::variables::{Skipped, VariableReply, VariableRequest};

/// A way to run cells in some language.
///
/// The session handles queueing, timeouts, output limits, restarts and the reported
/// [`State`](crate::State), and turns a panic into a crash. No method may block the runtime.
#[async_trait]
pub trait Kernel: Send + Sync + 'static {
    /// The language of its cells, such as `python`.
    fn language(&self) -> &str;

    /// Describes the language. A built-in language needs no description.
    fn describe_language(&self) -> Option<Language> {
        None
    }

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

    /// Returns true if cells can read `inputs` and call tools. If not, inputs are refused and prompts list no tools.
    fn reaches_host(&self) -> bool {
        true
    }

    /// Checks that the kernel could start, without starting it. With `None`, the session starts it to find out.
    async fn probe(&self, _launch: &Launch) -> Option<Result<About, Error>> {
        None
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

    /// Reads or writes variables between cells, under a cell's time limits. It needs [`Capability::Variables`].
    ///
    /// `Inspect`, `Get` and `Set` are enough for `inspect`, `get`, `set`, `copy` and `globals`.
    ///
    /// # Errors
    /// [`Exit`] if the instance died.
    async fn variables(&mut self, _request: VariableRequest, _interrupt: Interrupt) -> Result<VariableReply, Exit> {
        Ok(VariableReply::Unsupported)
    }

    /// Waits, between cells, for the instance to die. The future is dropped when a cell arrives.
    async fn exited(&mut self) -> Exit {
        std::future::pending().await
    }

    /// Lets an idle instance save its work, as at the end of a script. [`kill`](Self::kill) follows.
    async fn shutdown(&mut self) {}

    /// Ends the instance and all that it started, and returns once they are gone.
    ///
    /// It is also called on one that has died, and on a runtime of its own if the session's has ended.
    async fn kill(&mut self) {}

    /// Describes the running interpreter.
    fn about(&self) -> About {
        About::default()
    }

    /// Returns a gauge for `max_memory_bytes`. With `None`, the instance must enforce the limit itself.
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

    /// Returns true if a checkpoint of the same state still exists after a rollback.
    fn has_checkpoint(&self) -> bool {
        false
    }

    /// Returns true if background work, such as a thread, may have changed the state since the checkpoint.
    async fn is_checkpoint_stale(&mut self) -> bool {
        false
    }

    /// Frees the checkpoint, if there is one.
    async fn discard_checkpoint(&mut self) {}

    /// Rolls back to the checkpoint and uses it up. This also works after an [`Exit`] or a dropped
    /// [`run`](Self::run). Returns notes on anything that could not be restored.
    ///
    /// # Errors
    /// [`Exit`] if the state is lost after all.
    async fn rollback(&mut self) -> Result<Vec<String>, Exit> {
        Err(Exit::new("this kernel has no checkpoints"))
    }

    /// Keeps the present checkpoint for an undo.
    #[doc(hidden)]
    fn keep_checkpoint(&mut self) -> Option<KeptCheckpoint> {
        None
    }

    /// Ends the running state and its child processes, so that files can be put back. Says whether it had children.
    #[doc(hidden)]
    async fn suspend(&mut self) -> bool {
        false
    }

    /// Makes a kept checkpoint the one for the next rollback, whose files are as they were then. Says whether it could.
    #[doc(hidden)]
    fn choose_checkpoint(&mut self, _kept: &KeptCheckpoint) -> bool {
        false
    }

    /// Writes out buffered files, before the folder is copied.
    #[doc(hidden)]
    async fn flush_files(&mut self) {}

    /// After a rollback, names any changed files whose old contents the instance still holds.
    ///
    /// The session then takes a snapshot, kills the instance, and restores the snapshot in a new one.
    fn stale_files(&mut self) -> Option<String> {
        None
    }

    /// Makes a live copy for another session. If `moves`, the copy changes to the launch's `cwd`.
    ///
    /// # Errors
    /// As for [`Kernel::start`].
    async fn fork(&mut self, _launch: Launch, _moves: bool) -> Result<Box<dyn Instance>, Error> {
        Err(Error::new(ErrorKind::Unsupported, "this kernel can't fork"))
    }

    /// Returns what a new fork could not copy. The session asks once.
    fn fork_report(&mut self) -> ForkReport {
        ForkReport::default()
    }
}

/// What could not be copied into a live fork.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ForkReport {
    /// For [`Fork::skipped`](crate::Fork::skipped).
    pub skipped: Vec<Skipped>,
    /// For the fork's first outcome.
    pub notes: Vec<String>,
}

/// Returns the bytes of memory that an instance and its child processes use. It may block briefly.
///
/// `u64::MAX` means that they can't be measured. If that lasts, the instance is killed.
pub type MemoryGauge = Arc<dyn Fn() -> u64 + Send + Sync>;

/// A behaviour that only some kernels have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Capability {
    /// A timeout or cancel can stop a cell and keep the variables.
    Interrupt,
    /// The `checkpoint` option and atomic cells work.
    Checkpoint,
    /// Its instances answer [`Instance::variables`].
    Variables,
    /// The kernel lacks [`Variables`](Self::Variables), but answers the requests of `globals` and `state_dir`.
    Resume,
    /// A fork is a live copy.
    Fork,
    /// Cells stay inside the `sandbox` option's limits. A sandboxed session starts only kernels that have this.
    Sandbox,
    /// Cells can read [`Job::stdin`] as their standard input.
    Stdin,
}

/// Describes a running [`Instance`].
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
