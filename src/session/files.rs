//! `read_file` and `write_file`. The launcher opens each file inside the sandbox, so they have just a cell's rights.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::Session;
use super::commands::Commands;
use super::state::Queued;
use crate::api::error::{Error, ErrorKind};
use crate::process::Access;
use crate::runtime::unblock;
use crate::sandbox::Watch;

/// One read returns at most this much.
const MAX_READ_BYTES: u64 = 128 << 20;
/// So many files are being read into memory at once, in the whole host.
static READS: Semaphore = Semaphore::const_new(2);

impl Session {
    /// Reads a regular file, as a cell would see it. A relative path begins at `cwd`.
    ///
    /// # Errors
    /// [`ErrorKind::Io`], whose message begins with the system's name for it, such as `ENOENT`. A file of over
    /// 128 MiB is `EFBIG`, and must be read in [parts](Self::read_file_part).
    pub fn read_file<P: Into<PathBuf>>(&self, path: P) -> impl Future<Output = Result<Vec<u8>, Error>> + Send + use<P> {
        self.read_file_part(path, 0, u64::MAX)
    }

    /// Reads up to `length` bytes of a file, from `offset`. It gives fewer only at the file's end.
    ///
    /// # Errors
    /// As for [`read_file`](Self::read_file).
    pub fn read_file_part<P: Into<PathBuf>>(
        &self,
        path: P,
        offset: u64,
        length: u64,
    ) -> impl Future<Output = Result<Vec<u8>, Error>> + Send + use<P> {
        let path = path.into();
        self.file_call(async move |commands| {
            let file = open(&commands, &path, Access::Read).await?;
            let _turn = READS.acquire().await;
            unblock(move || read_part(file, offset, length).map_err(|cause| io_error("read", &path, &cause))).await
        })
    }

    /// Writes a regular file as a cell would, and makes the folders above it. A relative path begins at `cwd`.
    ///
    /// # Errors
    /// [`ErrorKind::Io`], whose message begins with the system's name for it, such as `EACCES`.
    pub fn write_file<P: Into<PathBuf>, B: Into<Vec<u8>>>(
        &self,
        path: P,
        bytes: B,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<P, B> {
        self.write(path.into(), bytes.into(), Access::Write)
    }

    /// Like [`write_file`](Self::write_file), but adds to the file's end, so that a large one can be sent in parts.
    ///
    /// # Errors
    /// As for `write_file`.
    pub fn append_file<P: Into<PathBuf>, B: Into<Vec<u8>>>(
        &self,
        path: P,
        bytes: B,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<P, B> {
        self.write(path.into(), bytes.into(), Access::Append)
    }

    fn write(
        &self,
        path: PathBuf,
        bytes: Vec<u8>,
        access: Access,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        let permit = self.permit(bytes.len());
        let timeline = (self.inner.config.options.history > 0).then(|| self.inner.timeline.clone());
        self.file_call(async move |commands| {
            let _permit = permit?;
            let whole = commands.config.workspace.cwd.join(&path);
            if commands.config.sandbox().is_some_and(|sandbox| sandbox.protects(&whole)) {
                let error = io_error("write", &path, &rustix::io::Errno::ACCESS.into());
                return Err(Error::new(
                    ErrorKind::Io,
                    format!("{error}. The sandbox protects it, since it may later run outside"),
                ));
            }
            let (shared, earlier) = (commands.clone(), timeline.clone());
            let watch = unblock(move || {
                earlier.inspect(|timeline| timeline.lock().catch_up(None));
                shared.watch_files()
            })
            .await;
            let mut file = open(&commands, &path, access).await?;
            unblock(move || {
                let written = file.write_all(&bytes).map_err(|cause| io_error("write", &path, &cause));
                // A link that was made meanwhile may have led to a protected file.
                watch.into_iter().for_each(Watch::leave);
                timeline.inspect(|timeline| timeline.lock().catch_up(Some(&whole)));
                written
            })
            .await
        })
    }

    /// Runs `work` after the file calls before it.
    fn file_call<T: Send + 'static, F: Future<Output = Result<T, Error>> + Send>(
        &self,
        work: impl FnOnce(Arc<Commands>) -> F + Send + 'static,
    ) -> Queued<T> {
        let (earlier, done) = self.inner.commands.queue_file_call();
        self.with_commands(earlier, CancellationToken::new(), async move |commands| {
            let _done = done;
            work(commands).await
        })
    }
}

async fn open(commands: &Arc<Commands>, path: &Path, access: Access) -> Result<File, Error> {
    let text = path.as_os_str().as_encoded_bytes();
    if text.is_empty() || text.contains(&0) {
        return Err(Error::invalid("path: give a file's path, with no NUL in it"));
    }
    if access != Access::Read && text.ends_with(b"/") {
        return Err(io_error("write", path, &rustix::io::Errno::ISDIR.into()));
    }
    let live = commands.launcher().await?;
    let whole = commands.config.workspace.cwd.join(path);
    let opened = tokio::time::timeout(commands.patience(), live.launcher.open(&whole, access)).await;
    if opened.is_err() {
        // A command has stopped it.
        live.kill(std::time::Duration::ZERO).await;
    }
    let verb = if access == Access::Read { "read" } else { "write" };
    opened.unwrap_or_else(|_| Err(rustix::io::Errno::TIMEDOUT.into())).map_err(|cause| io_error(verb, path, &cause))
}

fn read_part(mut file: File, offset: u64, length: u64) -> io::Result<Vec<u8>> {
    let too_large = || io::Error::from(rustix::io::Errno::FBIG);
    let expected = file.metadata()?.len().saturating_sub(offset).min(length);
    if expected > MAX_READ_BYTES {
        return Err(too_large());
    }
    if file.seek(SeekFrom::Start(offset)).is_err() && expected == 0 {
        return Ok(Vec::new());
    }
    let mut bytes = Vec::with_capacity(crate::api::options::size(expected));
    // The file may grow, or be one whose size says nothing.
    let count = file.take(length.min(MAX_READ_BYTES + 1)).read_to_end(&mut bytes)?;
    if count as u64 > MAX_READ_BYTES { Err(too_large()) } else { Ok(bytes) }
}

/// The message begins with the system's name for the error, by which clients tell one from another.
pub(super) fn io_error(verb: &str, path: &Path, cause: &io::Error) -> Error {
    macro_rules! names {
        ($($name:ident)*) => {
            match cause.raw_os_error() {
                $(Some(libc::$name) => stringify!($name),)*
                _ => "EIO",
            }
        };
    }
    let name = names!(
        EACCES EAGAIN EBUSY EDQUOT EEXIST EFBIG EINVAL EISDIR ELOOP EMFILE ENAMETOOLONG ENFILE ENOENT ENOMEM ENOSPC
        ENOTDIR ENXIO EPERM EROFS ETIMEDOUT ETXTBSY
    );
    let text = cause.to_string();
    let reason = match name {
        "EINVAL" => "it is not a regular file",
        "EFBIG" if verb == "read" => "it is over 128 MiB; read it in parts, with `offset` and `length`",
        _ => text.split(" (os error").next().unwrap_or_default(),
    };
    Error::new(ErrorKind::Io, format!("{name}: can't {verb} {:.1000}: {reason}", path.to_string_lossy()))
}
