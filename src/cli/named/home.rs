//! The folder of the background server, with its socket and its lock.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::cli::failure::Failure;
use crate::files::is_ours;

/// Less than any system's limit.
const MAX_SOCKET_PATH: usize = 100;

pub struct Home {
    pub path: PathBuf,
    handle: File,
}

/// A folder that an environment variable names.
pub fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

impl Home {
    pub fn find() -> Result<Self, Failure> {
        let runtime = || Some(variable("XDG_RUNTIME_DIR").filter(|folder| folder.is_dir())?.join("evalcell"));
        let temporary = || std::env::temp_dir().join(format!("evalcell-{}", rustix::process::geteuid().as_raw()));
        Self::open(&variable("EVALCELL_SESSIONS_DIR").or_else(runtime).unwrap_or_else(temporary))
    }

    /// Whoever can reach the socket can run code as this user, or pose as the server.
    pub fn open(path: &Path) -> Result<Self, Failure> {
        let refusal = |fault: &dyn std::fmt::Display| {
            Failure::new(format!(
                "{} can't hold named sessions: {fault}; fix that, or set EVALCELL_SESSIONS_DIR",
                path.display()
            ))
        };
        let made = DirBuilder::new().mode(0o700).create(path);
        let found = fs::symlink_metadata(path).map_err(|cause| refusal(&made.err().unwrap_or(cause)))?;
        if !found.is_dir() {
            Err(refusal(&"it is a link or a file, not a folder"))
        } else if !is_ours(&found) {
            Err(refusal(&"it belongs to another user"))
        } else if found.mode() & 0o077 != 0 {
            Err(refusal(&"other users can enter it, and its mode must be 700"))
        } else {
            Ok(Self { path: std::path::absolute(path)?, handle: File::open(path)? })
        }
    }

    pub fn socket(&self) -> PathBuf {
        let path = self.path.join("socket");
        if path.as_os_str().len() > MAX_SOCKET_PATH && cfg!(target_os = "linux") {
            return format!("/proc/self/fd/{}/socket", self.handle.as_raw_fd()).into();
        }
        path
    }

    /// Only one server can hold it. The system lets go of it when that one ends, however it does.
    pub fn lock(&self) -> io::Result<Option<File>> {
        let file = File::create(self.path.join("lock"))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(fs::TryLockError::WouldBlock) => Ok(None),
            Err(fs::TryLockError::Error(cause)) => Err(cause),
        }
    }
}
