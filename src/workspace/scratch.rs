//! A private folder that the host shares with one child kernel, also in a sandbox.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags};

use crate::process::TemporaryFolder;

/// It is removed when dropped. A cell can change what is in it, so no link in it is followed.
pub(crate) struct Scratch {
    folder: TemporaryFolder,
    handle: OwnedFd,
}

impl Scratch {
    pub(super) fn new(parent: &Path) -> io::Result<Self> {
        let folder = TemporaryFolder::new(parent, ".evalcell-")?;
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(Self { handle: rustix::fs::open(folder.path(), flags, Mode::empty())?, folder })
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }

    /// It never waits for the other end of a named pipe.
    pub(crate) fn open(&self, name: &str, flags: OFlags) -> io::Result<File> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&self.handle, name, flags, Mode::RUSR | Mode::WUSR)?.into())
    }

    pub(crate) fn remove(&self, name: &str) {
        let _ = rustix::fs::unlinkat(&self.handle, name, AtFlags::empty());
    }
}
