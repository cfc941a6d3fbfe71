//! Lets the host use a path in which a sandboxed cell may plant links.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use super::links::{open, resolve};
use super::policy::Policy;

/// A file or folder for the host to use, which no cell can swap for another while this lives.
pub(crate) struct Pinned {
    path: PathBuf,
    _handle: Option<OwnedFd>,
}

impl Pinned {
    /// With no sandbox it is just the path. It blocks.
    pub(crate) fn new(path: &Path, sandbox: Option<&Policy>) -> io::Result<Self> {
        sandbox.map_or_else(
            || Ok(Self { path: path.into(), _handle: None }),
            |sandbox| Self::real(&resolve(path, &sandbox.exposed)?),
        )
    }

    /// As [`new`](Self::new), and makes the folder if need be.
    pub(crate) fn folder(path: &Path, sandbox: Option<&Policy>) -> io::Result<Self> {
        let Some(sandbox) = sandbox else { return std::fs::create_dir_all(path).and_then(|()| Self::new(path, None)) };
        let real = resolve(path, &sandbox.exposed)?;
        let missing: Vec<_> = real.ancestors().take_while(|folder| !folder.exists()).collect();
        for (parent, name) in missing.into_iter().rev().filter_map(|folder| folder.parent().zip(folder.file_name())) {
            std::fs::create_dir_all(Self::real(parent)?.path.join(name))?;
        }
        Self::real(&real)
    }

    fn real(real: &Path) -> io::Result<Self> {
        let handle = open(real)?;
        Ok(Self { path: format!("/proc/self/fd/{}", handle.as_raw_fd()).into(), _handle: Some(handle) })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }
}
