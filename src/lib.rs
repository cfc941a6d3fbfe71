#![doc = include_str!("../README.md")]
#![deny(clippy::print_stdout, clippy::print_stderr)]

#[macro_use]
mod api;
mod blocking;
mod calls;
mod config;
mod kernel;
mod lang;
#[cfg(feature = "mcp")]
mod mend;
mod output;
mod process;
mod render;
mod runtime;
mod session;
mod snapshot;
mod store;

#[cfg(all(doctest, feature = "schemars"))]
#[doc = include_str!("../docs/library.md")]
struct LibraryPage;

/// The attribute that an implementation of [`Kernel`] or [`Instance`] needs.
pub use async_trait::async_trait;

pub use crate::api::cell::Cell;
pub use crate::api::chunk::{Chunk, DisplayInfo, DisplayKind, Stream};
pub use crate::api::error::{Error, ErrorKind, Exit};
pub use crate::api::json::RawJson;
pub use crate::api::language::Language;
pub use crate::api::options::{KernelOptions, McpServer, OptionInfo, OptionKind, Options, Sandbox};
pub use crate::api::outcome::{
    CallRecord, CallStatus, CellError, Changes, Finish, Omitted, Outcome, Restarted, Spill, State, Status, Value,
};
pub use crate::api::raw_outcome::RawOutcome;
pub use crate::api::tool::{Approval, Tool, ToolCall, ToolError, ToolErrorKind, ToolFailure, ToolOutput, ToolSpec};
pub use crate::api::variables::{Restored, Skipped, Variable, VariableReply, VariableRequest};
pub use crate::blocking::BlockingSession;
pub use crate::calls::Instructions;
pub use crate::kernel::{
    About, Capability, ChildProcess, ChildSpec, ForkReport, Instance, Interrupt, Job, Kernel, Launch, MemoryGauge,
    Reply,
};
pub use crate::lang::javascript::run_worker;
pub use crate::output::{BoundedText, Chunks, Output};
pub use crate::process::{Pipes, raise_descriptor_limit};
pub use crate::session::{Canceller, Fork, ForkOptions, KernelInfo, Registry, Run, RunningKernel, Session};
pub use crate::snapshot::Snapshot;

/// A number that a cell can't guess, from the standard library's randomly keyed hash.
fn random() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
}

#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
