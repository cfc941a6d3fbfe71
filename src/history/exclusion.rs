//! The folders that a history leaves out. It does not follow `.gitignore`, since data files are what people lose.

use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{Mode, OFlags};

use super::root::{Stamp, names_in};

/// What a commit, a switch, a fetch or a change of settings writes. `git status` writes none of them.
const OF_GIT: [&str; 8] =
    ["HEAD", "config", "logs/HEAD", "objects", "packed-refs", "refs/heads", "refs/tags", "FETCH_HEAD"];
const MAX_LIBRARIES: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Exclusion {
    Repository,
    Environment,
    Cache,
    /// The tree has more files than a scan may look at.
    TooMany,
}

pub(super) fn of(folder: &OwnedFd, name: &OsStr) -> Option<Exclusion> {
    let has = |inner: &str| Stamp::at(folder, Path::new(name).join(inner)).is_ok_and(|found| found.is_some());
    match name.to_str() {
        Some(".git" | ".hg" | ".jj") => Some(Exclusion::Repository),
        Some("node_modules") => Some(Exclusion::Environment),
        Some("__pycache__") => Some(Exclusion::Cache),
        _ if has("pyvenv.cfg") || has("conda-meta") => Some(Exclusion::Environment),
        _ => has("CACHEDIR.TAG").then_some(Exclusion::Cache),
    }
}

impl Exclusion {
    /// A number that the usual changes to such a folder alter. It takes a few system calls.
    pub(super) fn mark(self, folder: &OwnedFd, name: &OsStr) -> u64 {
        let mut hasher = DefaultHasher::new();
        let stamp = |inner: &Path| Stamp::at(folder, Path::new(name).join(inner)).ok().flatten();
        let mut add = |inner: &Path| stamp(inner).map(|stamp| (stamp.modified, stamp.size)).hash(&mut hasher);
        match self {
            Self::Repository => {
                OF_GIT.map(Path::new).into_iter().for_each(&mut add);
                stamp("index".as_ref()).map(|stamp| stamp.size).hash(&mut hasher);
            }
            Self::Environment | Self::TooMany => {
                [".", ".package-lock.json", "conda-meta"].map(Path::new).into_iter().for_each(&mut add);
                let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
                let libraries = rustix::fs::openat(folder, Path::new(name).join("lib"), flags, Mode::empty());
                let names = libraries.ok().and_then(|lib| names_in(lib).ok()).into_iter().flatten().flatten();
                names.take(MAX_LIBRARIES).for_each(|python| add(&Path::new("lib").join(python).join("site-packages")));
            }
            Self::Cache => {}
        }
        hasher.finish()
    }
}
