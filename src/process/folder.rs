//! A private temporary folder that does not outlive the host, however that ends.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::watchdog::{self, Watched};

/// It is removed when it is dropped, or else by the watchdog.
pub(crate) struct TemporaryFolder {
    folder: tempfile::TempDir,
    /// Without a shell there is no watchdog.
    _watched: Option<Watched>,
}

impl TemporaryFolder {
    /// It blocks briefly.
    pub(crate) fn new(parent: &Path, prefix: &str) -> io::Result<Self> {
        let folder = private_folder(parent, prefix)?;
        Ok(Self { _watched: watchdog::watch_folder(folder.path()).ok(), folder })
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// A temporary folder that only this user can enter. The watchdog does not know of it.
pub(crate) fn private_folder(parent: &Path, prefix: &str) -> io::Result<tempfile::TempDir> {
    tempfile::Builder::new().prefix(prefix).permissions(Permissions::from_mode(0o700)).tempdir_in(parent)
}
