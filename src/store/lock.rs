//! The lock on a session's folder. The system frees it when its process ends, however that happens.

use std::fs::{File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// Its file has the holder's process id, and is empty once that has begun to close.
pub(super) struct Lock(File);

/// Who has the lock.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Holder {
    Process(u32),
    Closing,
}

impl Lock {
    pub(super) fn take(path: &Path) -> io::Result<Result<Self, Holder>> {
        let mut file = File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)?;
        match file.try_lock() {
            Ok(()) => {
                // A full disk costs only the id.
                let _ = file.set_len(0).and_then(|()| write!(file, "{}", std::process::id()));
                Ok(Ok(Self(file)))
            }
            Err(TryLockError::WouldBlock) => {
                let pid = io::read_to_string(file.take(16)).ok().and_then(|text| text.parse().ok());
                Ok(Err(pid.map_or(Holder::Closing, Holder::Process)))
            }
            Err(TryLockError::Error(cause)) => Err(cause),
        }
    }

    /// Whether a session has it. One that opens meanwhile waits for the instant that this takes.
    #[cfg(feature = "cli")]
    pub(super) fn is_taken(path: &Path) -> bool {
        File::open(path).is_ok_and(|file| file.try_lock().map(|()| Self(file)).is_err())
    }

    pub(super) fn begin_closing(&self) {
        let _ = self.0.set_len(0);
    }
}

/// A child process that has yet to exec shares the descriptor, and would hold the lock past its closing.
impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}
