//! Describes one interpreter's driver.

use std::path::Path;

use async_trait::async_trait;
use serde_json::Value;

use super::interrupt::Force;
use super::task::Task;
use crate::api::json::RawJson;
use crate::kernel::calls::Encode;
use crate::kernel::{ChildSpec, Interrupt, Job, Launch, Reply};
use crate::workspace::Wish;

/// All that differs between the kernels that speak the wire.
pub(crate) struct Driver {
    pub(crate) language: &'static str,
    pub(crate) instructions: &'static str,
    /// The interpreter, with the arguments that have it read the boot line. It may read the file system.
    pub(crate) child: fn(&Launch) -> ChildSpec,
    /// Later starts run the program that the first one named as its own. A shim can cost 100 ms a start.
    pub(crate) skips_shim: bool,
    /// The driver's source, by module name.
    pub(crate) modules: &'static [(&'static str, &'static str)],
    /// An object with what else the boot line should have.
    pub(crate) settings: fn(&Launch) -> Value,
    pub(crate) force: Force,
    pub(crate) encode: Encode,
    /// For a driver that does not take source as it is.
    pub(crate) compiler: Option<fn() -> Box<dyn Compile>>,
    /// For one that can copy its process: a library to do that with, as hexadecimal text, which may be empty.
    pub(crate) copy_helper: Option<&'static str>,
    /// It keeps `max_memory_bytes` itself, and its variables with it.
    pub(crate) limits_memory: bool,
    /// A cell can be given standard input.
    pub(crate) takes_stdin: bool,
    /// For one whose kernels can be copies of a warm process. It is given the interpreter.
    pub(crate) template: Option<fn(&Launch, &Path) -> Wish>,
}

/// The host's side of an instance whose cells are rewritten first.
#[async_trait]
pub(crate) trait Compile: Send + Sync {
    /// What the driver should run, or the reply of a cell that can't run or was interrupted meanwhile.
    async fn scripts(&mut self, job: &Job) -> Result<RawJson, Box<Reply>>;

    /// Adds what the driver can't know of the source.
    async fn complete(&self, task: &mut Task, interrupt: &Interrupt);

    /// Leads the places in an error back to the cell as it was submitted.
    fn explain(&self, cell: u64, reply: &mut Reply);
}
