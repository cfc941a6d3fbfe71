#![doc = include_str!("../README.md")]
#![deny(clippy::print_stdout, clippy::print_stderr)]
// Some private items are used only by the program.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

#[macro_use]
mod api;
mod blocking;
mod calls;
#[cfg(feature = "cli")]
#[expect(clippy::print_stderr, reason = "the program owns the terminal")]
mod cli;
mod config;
mod files;
mod history;
#[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "much of it is for MCP and the program"))]
mod json_repair;
mod kernel;
mod lang;
mod output;
mod process;
mod render;
mod runtime;
mod sandbox;
#[cfg(feature = "cli")]
mod service;
mod session;
mod snapshot;
mod store;
mod text;
mod workspace;

#[cfg(all(doctest, feature = "schemars"))]
#[doc = include_str!("../docs/guides/rust.md")]
struct LibraryPage;

/// The attribute that an implementation of [`Kernel`] or [`Instance`] needs.
pub use async_trait::async_trait;

pub use crate::api::cell::Cell;
pub use crate::api::chunk::{Chunk, DisplayInfo, DisplayKind, Stream};
pub use crate::api::command::{Command, CommandOutcome};
pub use crate::api::error::{Error, ErrorKind, Exit};
pub use crate::api::history::{FileChanges, HistoryCell, Merged, Undone};
pub use crate::api::json::RawJson;
pub use crate::api::language::Language;
pub use crate::api::options::{KernelOptions, McpServer, Options, Sandbox};
pub use crate::api::outcome::{
    CallRecord, CallStatus, CellError, Changes, Finish, Omitted, Outcome, Restarted, Spill, State, Status, Value,
};
pub use crate::api::raw_outcome::RawOutcome;
pub use crate::api::tool::{Approval, Tool, ToolCall, ToolError, ToolErrorKind, ToolFailure, ToolOutput, ToolSpec};
pub use crate::api::variables::{Restored, Skipped, Variable, VariableReply, VariableRequest};
pub use crate::blocking::BlockingSession;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub use crate::cli::run_program;
pub use crate::kernel::{
    About, Capability, ChildProcess, ChildSpec, ForkReport, Instance, Interrupt, Job, KeptCheckpoint, Kernel, Launch,
    MemoryGauge, Reply,
};
pub use crate::lang::javascript::run_worker;
pub use crate::output::{BoundedText, Chunks, Output};
pub use crate::process::{Pipes, raise_descriptor_limit};
pub use crate::session::{Canceller, Execution, Fork, ForkOptions, KernelInfo, Registry, Run, RunningKernel, Session};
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
