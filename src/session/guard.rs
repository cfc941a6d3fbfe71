//! Calls into a kernel that may panic or never return.
//!
//! # A strained host
//!
//! - A reply that came in time counts, however late a paused or busy host reads it.
//! - The program raises its soft limit on open descriptors, and starts its children with the old one.
//! - If a kernel's memory can't be read for half a second, the kernel counts as over its limit.
//! - If a killed kernel's processes are not known to be gone after five seconds, a note says so.
//! - A write to the call log, or of a tool's result to `spill_dir`, gets ten seconds, or one after its cell has ended.
//!   A stream's spill file gets two after that end. A note or the call's error then says what is missing.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;

use super::catalog::Entry;
use crate::api::error::{Error, ErrorKind, Exit};
use crate::api::options::time_limit;
use crate::kernel::{Capability, Instance, Launch};
use crate::runtime::time_out;

/// How long a kill or a discarded checkpoint may take. Only a broken kernel comes near it.
pub(super) const KILL_LIMIT: Duration = Duration::from_secs(10);

/// Turns a panic into the instance's death.
pub(super) async fn catch_panic<T>(call: impl Future<Output = T>) -> Result<T, Exit> {
    AssertUnwindSafe(call).catch_unwind().await.map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
        Exit::new(format!("a panic: {}", text.unwrap_or("no message")))
    })
}

/// As [`catch_panic`], within a time.
pub(super) async fn bounded<T>(limit: Option<Duration>, call: impl Future<Output = T>) -> Result<T, Exit> {
    tokio::select! {
        biased;
        result = catch_panic(call) => result,
        () = time_out(limit) => Err(Exit::new(format!("no answer in {} ms", limit.unwrap_or_default().as_millis()))),
    }
}

/// Returns whether it is known to be gone.
pub(super) async fn kill(instance: &mut dyn Instance) -> bool {
    bounded(Some(KILL_LIMIT), instance.kill()).await.is_ok()
}

/// Starts an instance. A failure carries what it wrote to stderr.
pub(super) async fn start(entry: &Entry, launch: Launch) -> Result<Box<dyn Instance>, Error> {
    if launch.config.sandbox().is_some() && !entry.has(Capability::Sandbox) {
        let message = format!("the {} kernel can't be confined; run it in a session with no sandbox", entry.name);
        return Err(Error::new(ErrorKind::SandboxUnavailable, message));
    }
    let output = launch.output.clone();
    let limit = time_limit(launch.config.options.start_timeout_ms);
    let error = match bounded(limit, entry.kernel.start(launch)).await {
        Ok(Ok(instance)) => return Ok(instance),
        Ok(Err(error)) => error,
        Err(exit) => {
            Error::new(ErrorKind::StartFailed, format!("{exit}; check its command, or raise start_timeout_ms"))
        }
    };
    Err(Error::new(error.kind(), format!("the {} kernel did not start: {error}{}", entry.name, output.last_output())))
}
