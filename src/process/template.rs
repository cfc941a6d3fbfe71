//! The host's end of `kernels/python/_evalcell/templates`: a warm process, and the copies that it makes on request.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::child::Child;
use super::descriptors;

const MAX_REPORT_BYTES: u64 = 16 << 20;
/// How long a copy may take. Its session then starts an interpreter of its own.
const COPY_LIMIT: Duration = Duration::from_secs(10);

pub(crate) struct Template {
    child: Child,
    control: UnixStream,
}

/// What a template has imported.
pub(crate) struct Imported {
    pub(crate) search_path: Vec<PathBuf>,
    pub(crate) files: Vec<PathBuf>,
    /// The top-level modules that were looked for.
    pub(crate) names: Vec<PathBuf>,
}

impl Template {
    /// The error has the template's own words, if it finds itself unfit.
    pub(crate) async fn start(command: Command, boot_line: &[u8]) -> io::Result<(Self, Imported)> {
        let (control, own) = UnixStream::pair()?;
        control.set_write_timeout(Some(COPY_LIMIT))?;
        let (child, mut pipes) = Child::spawn(command, Some(own.into())).await?;
        pipes.stdin.write_all(boot_line).await?;
        let mut report = Vec::new();
        pipes.stdout.take(MAX_REPORT_BYTES).read_to_end(&mut report).await?;
        let Some(lists) = report.strip_prefix(b"ready\0") else {
            let said = report.split(|&byte| byte == 0).next().unwrap_or_default();
            return Err(io::Error::other(format!("it said {:.500}", String::from_utf8_lossy(said).trim())));
        };
        let mut words = lists.split(|&byte| byte == 0);
        let mut list =
            || words.by_ref().take_while(|word| !word.is_empty()).map(|word| OsStr::from_bytes(word).into()).collect();
        Ok((Self { child, control }, Imported { search_path: list(), files: list(), names: list() }))
    }

    /// Its copies go on.
    pub(crate) async fn end(&self) {
        self.child.kill().await;
    }

    pub(crate) fn is_alive(&self) -> bool {
        !self.child.is_gone()
    }

    /// A copy that leads a Unix session, and has carried out `order`. It blocks.
    ///
    /// `given` are its standard streams, and then what the order needs.
    pub(crate) fn copy(self: &Arc<Self>, order: &str, given: &[BorrowedFd<'_>]) -> io::Result<Child> {
        let (mut socket, own) = UnixStream::pair()?;
        socket.set_read_timeout(Some(COPY_LIMIT))?;
        socket.set_write_timeout(Some(COPY_LIMIT))?;
        descriptors::send(&self.control, &[0], &[&[own.as_fd()], given].concat())?;
        drop(own);
        socket.write_all(order.as_bytes())?;
        socket.shutdown(Shutdown::Write)?;
        let mut id = String::new();
        socket.take(20).read_to_string(&mut id)?;
        let leader = id.parse().map_err(|_| io::Error::other("its copy failed"))?;
        // The template reaps the copy, so it must outlive it.
        Child::adopt(leader, &self.child.tree, self.clone())
    }
}
