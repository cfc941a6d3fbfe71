//! How far a kernel had got, which is written around each cell. It shows what the last save lacks, even after SIGKILL.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use serde::{Deserialize, Serialize};

/// The file always has this size and is written in place, so a full disk can't keep it from being updated.
const FILE_BYTES: usize = 2048;

/// It is a part of a stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// A number that grows with each change to the variables. The snapshot has them all if it has the same.
    pub(crate) revision: u64,
    /// The last cell that has changed them, or 0.
    pub(crate) cell: u64,
    /// A later cell that is running, or that never ended.
    pub(crate) unfinished: Option<u64>,
    /// Why the latest save failed, in at most 300 characters.
    pub(crate) save_error: Option<String>,
}

impl Progress {
    /// It blocks.
    pub(super) fn read(path: &Path) -> Option<Self> {
        serde_json::from_reader(io::BufReader::new(open(path, false).ok()?.take(FILE_BYTES as u64))).ok()
    }

    /// It is not synced, since a cell would wait for that. It blocks briefly.
    pub(super) fn write(&self, path: &Path) -> io::Result<()> {
        let mut bytes = serde_json::to_vec(self)?;
        bytes.resize(FILE_BYTES, b' ');
        let written = open(path, true).and_then(|file| file.write_all_at(&bytes, 0));
        // An old record would pass for a current one.
        written.inspect_err(|_| drop(std::fs::remove_file(path)))
    }
}

fn open(path: &Path, to_write: bool) -> io::Result<File> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    File::options().read(!to_write).write(to_write).create(to_write).mode(0o600).custom_flags(flags).open(path)
}
