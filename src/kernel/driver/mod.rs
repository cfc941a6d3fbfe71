//! Kernels that run as child processes, each with a driver that speaks the wire.

mod channel;
mod description;
#[cfg(target_os = "linux")]
mod fork;
pub(crate) mod frame;
mod instance;
mod interrupt;
mod source;
mod standby;
pub(crate) mod wire;

use std::io;
use std::path::PathBuf;
use std::process::Command;

use async_trait::async_trait;
use parking_lot::Mutex;

use self::channel::Channel;
use self::description::Driver;
pub(crate) use self::description::find_on_path;
use self::instance::Process;
use crate::api::error::{Error, ErrorKind};
use crate::api::options::size;
use crate::kernel::{Capability, Instance, Kernel, Launch};
use crate::process::child::Child;

pub(crate) struct ProcessKernel {
    driver: Driver,
    /// The Python that was found, and the real interpreter behind it. A shim can cost 100 ms a start.
    shortcut: Mutex<Option<(PathBuf, PathBuf)>>,
}

impl ProcessKernel {
    fn new(driver: Driver) -> Self {
        Self { driver, shortcut: Mutex::new(None) }
    }

    pub(crate) fn python() -> Self {
        Self::new(Driver::Python)
    }

    pub(crate) fn node() -> Self {
        Self::new(Driver::Node)
    }

    pub(crate) fn bun() -> Self {
        Self::new(Driver::Bun)
    }

    pub(crate) fn quickjs() -> Self {
        Self::new(Driver::QuickJs)
    }

    async fn spawn(&self, command: Command, launch: &Launch) -> io::Result<Process> {
        let (listener, control) = (self.driver == Driver::Node).then(io::pipe).transpose()?.unzip();
        let boot = wire::Boot {
            marker: frame::marker(),
            frame_bytes: frame::FRAME_BYTES,
            max_value_bytes: launch.max_value_bytes(),
            max_result_bytes: launch.options.max_result_bytes,
            max_display_bytes: launch.options.max_display_bytes,
            max_memory_bytes: launch.max_memory_bytes(),
            project: launch
                .options
                .cage
                .as_ref()
                .and_then(|cage| Some(cage.installer()?.project().display().to_string())),
            is_interpreter_fixed: self.driver.is_fixed(launch),
            sandboxed: launch.options.cage.is_some(),
            control: listener.as_ref().map(rustix::fs::fstat).transpose()?.map(|stat| stat.st_ino.to_string()),
            cache: self.driver.cache(launch).and_then(|path| path.into_os_string().into_string().ok()),
            modules: self.driver.modules().iter().map(|&(name, source)| (name.into(), source.into())).collect(),
        };

        let (child, pipes) = Child::spawn(command, listener).await?;
        let mut channel = Channel::new(pipes, &boot.marker, max_message(launch), launch.output.clone());
        channel.send_line(&boot);
        Ok(Process::new(self.driver, child, channel, control, launch))
    }
}

/// A value goes as text and as JSON, and an escape takes up to six bytes.
fn max_message(launch: &Launch) -> usize {
    let options = &launch.options;
    let largest = options.max_value_bytes.max(options.max_result_bytes).max(options.max_display_bytes / 4);
    size(largest.saturating_mul(12).saturating_add(32 << 20))
}

#[async_trait]
impl Kernel for ProcessKernel {
    fn language(&self) -> &str {
        if self.driver == Driver::Python { "python" } else { "javascript" }
    }

    fn instructions(&self) -> String {
        match self.driver {
            Driver::Python => "Top-level `await` works. Standard input is empty.".into(),
            Driver::Node | Driver::Bun => {
                "TypeScript, top-level `await`, `require` and `import` work. Standard input is empty.".into()
            }
            Driver::QuickJs => crate::lang::javascript::quickjs::QuickJs.instructions(),
        }
    }

    fn capabilities(&self) -> Vec<Capability> {
        // A standby is an orphan, and only Linux lets the keeper adopt it.
        let forks = self.driver == Driver::Python && cfg!(target_os = "linux");
        let mut all = vec![Capability::Interrupt, Capability::Variables, Capability::Sandbox];
        all.extend([Capability::Checkpoint, Capability::Fork].into_iter().filter(|_| forks));
        all
    }

    async fn start(&self, launch: Launch) -> Result<Box<dyn Instance>, Error> {
        let (driver, shortcut, looking) = (self.driver, self.shortcut.lock().take(), launch.clone());
        let prepare = move || {
            let found = driver.locate(&looking)?;
            let program = shortcut.filter(|(shim, _)| *shim == found).map_or_else(|| found.clone(), |(_, real)| real);
            Ok::<_, Error>((driver.command(&program, &found, &looking)?, program, found))
        };
        let (command, program, found) = crate::unblock(prepare).await?;
        let cure =
            if launch.options.cage.is_some() { ", and that the sandbox can read its files (--allow-read)" } else { "" };
        let mut process = self.spawn(command, &launch).await.map_err(|cause| {
            let missing = matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied);
            let kind = if missing { ErrorKind::KernelUnavailable } else { ErrorKind::StartFailed };
            Error::new(
                kind,
                format!(
                    "`{}` can't be run in {} ({cause}); check both{cure}",
                    program.display(),
                    launch.cwd().display()
                ),
            )
        })?;
        if let Err(exit) = process.handshake().await {
            process.kill().await;
            let message = format!(
                "`{}` ended before it was ready ({exit}); check that it is a working interpreter{cure}",
                program.display()
            );
            return Err(Error::new(ErrorKind::StartFailed, message));
        }
        if driver == Driver::Python && driver.given(&launch).is_none() {
            *self.shortcut.lock() = process.about().path.map(|real| (found, real));
        }
        Ok(Box::new(process))
    }
}
