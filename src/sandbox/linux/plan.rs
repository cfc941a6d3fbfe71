//! A kernel's mounts, worked out in advance, since nothing can be allocated between fork and exec.

use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub(super) const TMP: &str = "/tmp";
pub(super) const SHARED_MEMORY: &str = "/dev/shm";
pub(super) const TERMINALS: &str = "/dev/pts";

/// What a mount over a path makes of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cover {
    /// It stays as it is, but can't be moved or removed.
    Pinned,
    ReadOnly,
    Writable,
    Hidden,
    /// A folder that seems to have nothing in it.
    Empty,
}

/// A folder that every process shares, and the kernel's own that takes its place.
pub(super) struct Private {
    pub(super) path: CString,
    /// With none, it is a new folder in memory.
    pub(super) source: Option<CString>,
    /// They bring back the granted paths that are inside it, each folder before its contents.
    pub(super) entries: Vec<Entry>,
}

/// Its paths are relative to the private folder.
pub(super) struct Entry {
    pub(super) path: CString,
    pub(super) parent: CString,
    pub(super) name: CString,
    pub(super) is_folder: bool,
    pub(super) kind: Kind,
}

/// Landlock's rule for the private folder covers all that is in it. So the real folders that lead to a granted path
/// can't be shown there. Closed copies stand in for them and for their contents, which gives a cell the same errors.
pub(super) enum Kind {
    /// The first folder on the way, which is a file system of its own.
    Top,
    Way,
    StandIn {
        size: u64,
    },
    Link(CString),
    Granted {
        is_writable: bool,
    },
}

pub(super) struct Plan {
    /// Each folder comes before its contents.
    pub(super) covers: Vec<(CString, Cover)>,
    pub(super) private: Vec<Private>,
    /// Whether root may go on ignoring file modes, which would open the stand-ins.
    pub(super) ignores_modes: bool,
    pub(super) cwd: CString,
}

pub(super) fn c_path(path: impl AsRef<Path>) -> io::Result<CString> {
    Ok(CString::new(path.as_ref().as_os_str().as_bytes())?)
}
