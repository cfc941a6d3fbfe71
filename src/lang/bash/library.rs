//! Puts `kernels/bash/native` where a new shell can load it.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use crate::api::error::{Error, ErrorKind};
use crate::runtime::unblock;
use crate::workspace::Scratch;

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/bash.so"));

/// Its path for the shell, and what that must have as descriptor 3.
pub(super) async fn offer(scratch: Arc<Scratch>) -> Result<(PathBuf, Option<OwnedFd>), Error> {
    let failed = |cause| Error::new(ErrorKind::StartFailed, format!("Bash's driver can't be written: {cause}"));
    unblock(move || write(&scratch)).await.map_err(failed)
}

#[cfg(target_os = "linux")]
fn write(_: &Scratch) -> io::Result<(PathBuf, Option<OwnedFd>)> {
    Ok(("/proc/self/fd/3".into(), Some(crate::process::program_in_memory(LIBRARY)?)))
}

#[cfg(not(target_os = "linux"))]
fn write(scratch: &Scratch) -> io::Result<(PathBuf, Option<OwnedFd>)> {
    use rustix::fs::OFlags;
    const NAME: &str = "driver.so";
    io::Write::write_all(&mut scratch.open(NAME, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?, LIBRARY)?;
    Ok((scratch.path().join(NAME), None))
}
