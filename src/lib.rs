#![doc = include_str!("../README.md")]
#![deny(clippy::print_stdout, clippy::print_stderr)]

/// Builder methods that set the field of their name.
macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident: $type:ty,)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $name: $type) -> Self {
            self.$name = $name.into();
            self
        }
    )*};
}

mod api;
mod calls;
mod kernel;
mod lang;
mod output;
mod process;
mod render;
mod session;
mod snapshot;

/// The attribute that an implementation of [`Kernel`] or [`Instance`] needs.
pub use async_trait::async_trait;

pub use crate::api::cell::Cell;
pub use crate::api::error::{Error, ErrorKind};
pub use crate::api::options::{KernelOptions, McpServer, Options, Sandbox};
pub use crate::api::outcome::{
    CallRecord, CallStatus, CellError, Changes, Chunk, Finish, Omitted, Outcome, Restarted, Spill, State, Status,
    Stream, Value,
};
pub use crate::api::tool::{Approval, Tool, ToolCall, ToolError, ToolErrorKind, ToolOutput, ToolSpec};
pub use crate::kernel::{About, Capability, Exit, Instance, Job, Kernel, Launch, MemoryGauge, Reply};
pub use crate::output::{Chunks, Output};
pub use crate::session::registry::Registry;
pub use crate::session::{Canceller, Fork, ForkOptions, KernelInfo, Run, RunningKernel, Session};
pub use crate::snapshot::{Restored, Skipped, Snapshot, Variable};

/// What the `evalcell` program shares with the library. It is no part of the stable API.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod __program {
    pub use crate::api::options::on_behalf_of;
    pub use crate::lang::javascript::compile::is_unfinished;
    pub use crate::lang::javascript::quickjs::run_worker;
    pub use crate::output::Bounded;
    pub use crate::process::sandbox::is_inherited;
    pub use crate::session::{completions, is_disabled};
}

/// Runs blocking work off the runtime's threads.
async fn unblock<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(done) => done,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and will drop this future.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Waits for `time`, or for ever.
///
/// A kernel that floods its pipes spends the task's whole cooperative budget at each poll, which
/// would starve an ordinary timer beside it.
async fn after(time: Option<std::time::Duration>) {
    match time {
        Some(time) => tokio::task::unconstrained(tokio::time::sleep(time)).await,
        None => std::future::pending().await,
    }
}

/// A number that a cell can't guess, from the standard library's randomly keyed hash.
fn random() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
}

#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
