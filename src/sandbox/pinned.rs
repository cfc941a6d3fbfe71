//! Lets the host use a path in which a sandboxed cell may plant links.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use super::links::open;

/// A file or folder for the host to use, which no cell can swap for another while this lives.
pub(crate) struct Pinned {
    path: PathBuf,
    _handle: Option<OwnedFd>,
}

impl Pinned {
    /// For a session with no sandbox.
    pub(super) fn plain(path: &Path) -> Self {
        Self { path: path.into(), _handle: None }
    }

    /// As [`real`](Self::real), and makes the folder if need be.
    pub(super) fn made(real: &Path) -> io::Result<Self> {
        let missing: Vec<_> = real.ancestors().take_while(|folder| !folder.exists()).collect();
        for (parent, name) in missing.into_iter().rev().filter_map(|folder| folder.parent().zip(folder.file_name())) {
            std::fs::create_dir_all(Self::real(parent)?.path.join(name))?;
        }
        Self::real(real)
    }

    /// Fails if there is a link in the path.
    pub(super) fn real(real: &Path) -> io::Result<Self> {
        let handle = open(real)?;
        #[cfg(target_os = "linux")]
        let path = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&handle));
        // There, a file can be named by its device and inode.
        #[cfg(target_os = "macos")]
        let path = rustix::fs::fstat(&handle).map(|about| format!("/.vol/{}/{}", about.st_dev, about.st_ino))?;
        Ok(Self { path: path.into(), _handle: Some(handle) })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }
}
