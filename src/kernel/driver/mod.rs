//! Kernels that run as child processes, each with a driver that speaks the wire.

mod channel;
#[cfg(target_os = "linux")]
mod fork;
pub(crate) mod frame;
mod instance;
mod interrupt;
mod source;
mod standby;
pub(crate) mod task;
pub(crate) mod wire;

use std::io;
use std::path::PathBuf;
use std::process::Command;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::Value;

pub(crate) use self::channel::{Channel, Event};
pub(crate) use self::instance::EXIT_LIMIT;
use self::instance::Process;
pub(crate) use self::interrupt::Force;
use self::task::Task;
use super::calls::Encode;
use super::{Capability, ChildSpec, Instance, Interrupt, Job, Kernel, Launch, Reply};
use crate::api::error::{Error, ErrorKind};
use crate::api::json::RawJson;
use crate::api::options::size;
use crate::runtime::unblock;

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

pub(crate) struct DriverKernel {
    driver: &'static Driver,
    /// The program that was found, and the real interpreter behind it.
    shortcut: Mutex<Option<(PathBuf, PathBuf)>>,
}

impl DriverKernel {
    pub(crate) fn new(driver: &'static Driver) -> Self {
        Self { driver, shortcut: Mutex::new(None) }
    }

    async fn spawn(&self, command: Command, launch: &Launch) -> Result<Process, Error> {
        let no_pipe = |cause: io::Error| Error::new(ErrorKind::StartFailed, format!("no pipe could be made ({cause})"));
        let has_control = self.driver.force == Force::ControlPipe;
        let (listener, control) = has_control.then(io::pipe).transpose().map_err(no_pipe)?.unzip();
        let listener_stat =
            listener.as_ref().map(rustix::fs::fstat).transpose().map_err(|cause| no_pipe(cause.into()))?;
        let options = &launch.config.options;
        let boot = wire::Boot {
            marker: frame::marker(),
            frame_bytes: frame::FRAME_BYTES,
            max_value_bytes: options.max_value_bytes,
            max_result_bytes: options.max_result_bytes,
            max_display_bytes: options.max_display_bytes,
            max_memory_bytes: options.max_memory_bytes,
            control: listener_stat.map(|stat| stat.st_ino.to_string()),
            modules: self.driver.modules.iter().copied().collect(),
            settings: (self.driver.settings)(launch),
        };
        let (child, pipes) = launch.run(command, listener).await?;
        let mut channel = Channel::new(pipes, &boot.marker, launch);
        channel.send(&boot);
        Ok(Process::new(self.driver, child, channel, control, launch))
    }
}

/// A value goes as text and as JSON, and an escape takes up to six bytes.
pub(crate) fn max_message(launch: &Launch) -> usize {
    let options = &launch.config.options;
    let largest = options.max_value_bytes.max(options.max_result_bytes).max(options.max_display_bytes / 4);
    size(largest.saturating_mul(12).saturating_add(32 << 20))
}

#[async_trait]
impl Kernel for DriverKernel {
    fn language(&self) -> &str {
        self.driver.language
    }

    fn instructions(&self) -> String {
        self.driver.instructions.into()
    }

    fn capabilities(&self) -> Vec<Capability> {
        let mut all = vec![Capability::Interrupt, Capability::Variables, Capability::Sandbox];
        // A standby is an orphan, and only Linux lets the keeper adopt it.
        if self.driver.copy_helper.is_some() && cfg!(target_os = "linux") {
            all.extend([Capability::Checkpoint, Capability::Fork]);
        }
        all
    }

    async fn start(&self, launch: Launch) -> Result<Box<dyn Instance>, Error> {
        let prepare = {
            let driver = self.driver;
            let shortcut = self.shortcut.lock().take();
            let launch = launch.clone();
            move || {
                let spec = (driver.child)(&launch);
                let found = spec.locate(&launch)?;
                let real = shortcut.filter(|(shim, _)| *shim == found).map(|(_, real)| real);
                Ok::<_, Error>((spec.prepare(real.as_ref().unwrap_or(&found), &found, &launch)?, found))
            }
        };
        let (command, found) = unblock(prepare).await?;
        let program = PathBuf::from(command.get_program());
        let mut process = self.spawn(command, &launch).await?;
        if let Err(exit) = process.handshake().await {
            process.kill().await;
            return Err(launch.ended_early(&program, &exit));
        }
        if self.driver.skips_shim && launch.command().is_none() {
            *self.shortcut.lock() = process.about().path.map(|real| (found, real));
        }
        Ok(Box::new(process))
    }
}
