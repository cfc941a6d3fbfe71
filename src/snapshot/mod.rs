//! Snapshots: the file, and the plain data in it.

mod file;
mod portable;

use std::io::Write;
use std::path::PathBuf;

use tempfile::NamedTempFile;

pub use self::file::Snapshot;
pub(crate) use self::file::{Manifest, Origin};
pub(crate) use self::portable::{integer, plain_variables};
use crate::api::error::{Error, ErrorKind};
use crate::files::SCRATCH_PREFIX;

pub(crate) fn scratch_failed(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Io, format!("a temporary file failed ({cause}); check TMPDIR and its free space"))
}

/// A private file, through which large data passes to or from a kernel. It may start with a snapshot's records.
pub(crate) async fn scratch_file(folder: PathBuf, content: Option<Snapshot>) -> Result<NamedTempFile, Error> {
    let make = move || {
        let mut file = tempfile::Builder::new().prefix(SCRATCH_PREFIX).tempfile_in(folder)?;
        file.write_all(content.as_ref().map_or(&[], Snapshot::records)).map(|()| file)
    };
    crate::runtime::unblock(make).await.map_err(scratch_failed)
}
