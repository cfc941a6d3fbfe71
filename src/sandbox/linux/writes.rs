//! Tells the guard which files a sandbox's processes write to. The calls themselves go on, for Landlock to judge.
//!
//! `mkdir`, `rename` and `unlink` are not stopped: a signal could make them fail, and few programs try those again.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::call::Call;
use super::seccomp::WriteCall;
use crate::sandbox::guard::Guard;

pub(super) fn report(call: &Call, kind: &WriteCall, guard: &Guard) {
    // The guard takes a path that leads nowhere to be a file that may have been moved to any other.
    let Ok(text) = call.text(kind.path) else { return guard.create(PathBuf::new()) };
    let path = Path::new(OsStr::from_bytes(text.as_bytes()));
    let start = match kind.folder.map_or(libc::AT_FDCWD, |index| call.int(index)) {
        _ if path.is_absolute() => call.entry("root"),
        libc::AT_FDCWD => call.entry("cwd"),
        folder => call.entry(format_args!("fd/{folder}")),
    };
    let own = ["/proc/self", "/proc/thread-self"].iter().find_map(|own| path.strip_prefix(own).ok());
    let as_seen =
        own.map_or_else(|| start.join(path.strip_prefix("/").unwrap_or(path)), |inner| call.entry("").join(inner));
    match as_seen.metadata() {
        // A file with no name is made by opening its folder.
        Ok(about) if about.is_dir() => guard.create(PathBuf::new()),
        Ok(about) => guard.touch(about.ino()),
        Err(_) if as_seen.is_symlink() => guard.create(PathBuf::new()),
        Err(_) => guard.create(start.read_link().map(|start| start.join(path)).unwrap_or_default()),
    }
}
