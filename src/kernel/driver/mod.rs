//! Kernels that run as child processes, each with a driver that speaks the wire.

mod channel;
mod connection;
#[cfg(target_os = "linux")]
mod fork;
pub(crate) mod frame;
mod instance;
mod interrupt;
mod source;
mod spec;
mod standby;
pub(crate) mod task;
pub(crate) mod wire;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use async_trait::async_trait;
use parking_lot::Mutex;

pub(crate) use self::channel::{Channel, max_message};
pub(crate) use self::connection::{Connection, EXIT_LIMIT, ToolCalls};
use self::instance::DriverInstance;
pub(crate) use self::interrupt::Force;
pub(crate) use self::spec::{Compile, Driver};
use super::{Capability, Instance, Kernel, Launch};
use crate::api::error::{Error, ErrorKind};
use crate::process::Pipes;
use crate::runtime::unblock;

pub(crate) struct DriverKernel {
    driver: &'static Driver,
    /// The program that was found, and the real interpreter behind it.
    shortcut: Mutex<Option<(PathBuf, PathBuf)>>,
}

impl DriverKernel {
    pub(crate) fn new(driver: &'static Driver) -> Self {
        Self { driver, shortcut: Mutex::new(None) }
    }

    async fn spawn(&self, command: Command, launch: &Launch) -> Result<DriverInstance, Error> {
        let no_pipe = |cause: io::Error| Error::new(ErrorKind::StartFailed, format!("no pipe could be made ({cause})"));
        let has_control = self.driver.force == Force::ControlPipe;
        let (listener, control) = has_control.then(io::pipe).transpose().map_err(no_pipe)?.unzip();
        let listener_stat =
            listener.as_ref().map(rustix::fs::fstat).transpose().map_err(|cause| no_pipe(cause.into()))?;
        let boot = wire::Boot {
            control: listener_stat.map(|stat| stat.st_ino.to_string()),
            modules: self.driver.modules.iter().copied().collect(),
            ..self.boot(launch)
        };
        let (child, pipes) = launch.run(command, listener.map(Into::into)).await?;
        let mut channel = Channel::new(pipes, &boot.marker, launch);
        channel.send(&boot);
        Ok(DriverInstance::new(self.driver, child, channel, control, launch))
    }

    /// `None` if this kernel must start as a new process.
    async fn copy_of_template(&self, program: &Path, launch: &Launch) -> Option<DriverInstance> {
        // A wrapper or a flag could mean anything.
        let wish = self.driver.template.filter(|_| launch.command().is_none_or(|words| words.len() == 1))?;
        let (pipes, streams) = Pipes::new().ok()?;
        let child = launch.config.workspace.copy_of_template(wish(launch, program), streams).await?;
        let boot = self.boot(launch);
        let mut channel = Channel::new(pipes, &boot.marker, launch);
        channel.send(&boot);
        let mut copy = DriverInstance::new(self.driver, child, channel, None, launch);
        copy.connection.handshake().await.ok()?;
        Some(copy)
    }

    /// The boot line of a driver that has its source.
    fn boot(&self, launch: &Launch) -> wire::Boot {
        let options = &launch.config.options;
        wire::Boot {
            marker: frame::marker(),
            frame_bytes: frame::FRAME_BYTES,
            max_value_bytes: options.max_value_bytes,
            max_result_bytes: options.max_result_bytes,
            max_display_bytes: options.max_display_bytes,
            max_memory_bytes: options.max_memory_bytes,
            control: None,
            modules: BTreeMap::new(),
            settings: (self.driver.settings)(launch),
        }
    }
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
        all.extend(self.driver.takes_stdin.then_some(Capability::Stdin));
        all
    }

    async fn start(&self, launch: Launch) -> Result<Box<dyn Instance>, Error> {
        let (driver, own) = (self.driver, launch.clone());
        let locate = move || {
            let spec = (driver.child)(&own);
            spec.locate(&own).map(|found| (spec, found))
        };
        let (spec, found) = unblock(locate).await?;
        if let Some(copy) = self.copy_of_template(&found, &launch).await {
            return Ok(Box::new(copy));
        }
        let real = self.shortcut.lock().take().filter(|(shim, _)| *shim == found).map(|(_, real)| real);
        let (own, shim) = (launch.clone(), found.clone());
        let command = unblock(move || spec.prepare(real.as_ref().unwrap_or(&shim), &shim, &own)).await?;
        let program = PathBuf::from(command.get_program());
        let mut process = self.spawn(command, &launch).await?;
        if let Err(exit) = process.connection.handshake().await {
            process.kill().await;
            return Err(launch.ended_early(&program, &exit));
        }
        if self.driver.skips_shim && launch.command().is_none() {
            *self.shortcut.lock() = process.about().path.map(|real| (found, real));
        }
        Ok(Box::new(process))
    }
}
