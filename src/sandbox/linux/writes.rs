//! Finds the file that a sandbox's process is about to write to. The call itself goes on, for Landlock to judge.
//!
//! `mkdir`, `rename` and `unlink` are not stopped: a signal could make them fail, and few programs try those again.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::call::Call;
use super::seccomp::WriteCall;
use crate::sandbox::guard::Guard;
use crate::sandbox::writes::Writes;

pub(super) enum Target {
    /// By its inode.
    Existing(u64),
    /// A path that leads nowhere stands for a file that may have been moved to any other.
    New(PathBuf),
}

impl Target {
    pub(super) fn report(self, call: &Call, guard: &Guard, writes: Option<&Writes>) {
        let writer = writes.zip(call.thread().ok());
        match self {
            Self::Existing(inode) => {
                writer.inspect(|&(writes, thread)| writes.touch(thread, inode));
                guard.touch(inode);
            }
            Self::New(path) => {
                writer.inspect(|&(writes, thread)| writes.create(thread, path.clone()));
                guard.create(path);
            }
        }
    }
}

pub(super) fn target(call: &Call, kind: &WriteCall) -> Target {
    let Ok(text) = call.text(kind.path) else { return Target::New(PathBuf::new()) };
    let path = Path::new(OsStr::from_bytes(text.as_bytes()));
    let start = match kind.folder.map_or(libc::AT_FDCWD, |index| call.int(index)) {
        _ if path.is_absolute() => call.entry("root"),
        libc::AT_FDCWD => call.entry("cwd"),
        folder => call.entry(format_args!("fd/{folder}")),
    };
    let own = ["/proc/self", "/proc/thread-self"].iter().find_map(|own| path.strip_prefix(own).ok());
    let own = own.or_else(|| path.strip_prefix("/dev").ok().filter(|inner| inner.starts_with("fd")));
    let as_seen =
        own.map_or_else(|| start.join(path.strip_prefix("/").unwrap_or(path)), |inner| call.entry("").join(inner));
    match as_seen.metadata() {
        // A file with no name is made by opening its folder.
        Ok(about) if about.is_dir() => Target::New(PathBuf::new()),
        Ok(about) => Target::Existing(about.ino()),
        Err(_) if as_seen.is_symlink() => Target::New(PathBuf::new()),
        Err(_) => Target::New(start.read_link().map(|start| start.join(path)).unwrap_or_default()),
    }
}
