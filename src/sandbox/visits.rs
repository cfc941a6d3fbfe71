//! Remembers the folders that a sandbox could write to, so that a `.venv` there is not later run outside one unasked.
//!
//! A cell could remove a mark inside its folder. So each is a link to the folder, among the user's own state. While the
//! sandbox lasts, its name ends in the host's process id. Afterwards, the link's own time says when the sandbox ended.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::api::options::Env;
use crate::files::{make_folder, state_folder, state_folder_in_home};
use crate::process::is_running;

/// The marks of a sandbox that has not ended.
pub(super) struct Visit(Vec<PathBuf>);

impl Visit {
    /// A user with no home folder to write to gets no marks. It blocks briefly.
    pub(super) fn begin(user: &Env, folders: &[PathBuf]) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let Some(place) = places(user).find(|place| make_folder(place).is_ok()) else { return Self(Vec::new()) };
        let mark = |folder: &PathBuf| {
            let name = format!("{:08x}", crc32fast::hash(folder.as_os_str().as_encoded_bytes()));
            let mark = place.join(format!("{name}.{}-{}", COUNT.fetch_add(1, Relaxed), std::process::id()));
            symlink(folder, &mark).ok().map(|()| mark)
        };
        Self(folders.iter().filter_map(mark).collect())
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.0.iter().for_each(|mark| end(mark));
        let all = self.0.first().and_then(|mark| mark.parent()).into_iter().flat_map(marks_in);
        for mark in all.filter(|mark| matches!(mark.try_exists(), Ok(false))) {
            let _ = fs::remove_file(mark);
        }
    }
}

fn end(mark: &Path) {
    let now = rustix::fs::Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_NOW };
    let times = rustix::fs::Timestamps { last_access: now, last_modification: now };
    if rustix::fs::utimensat(rustix::fs::CWD, mark, &times, rustix::fs::AtFlags::SYMLINK_NOFOLLOW).is_ok() {
        let _ = fs::rename(mark, mark.with_extension(""));
    }
}

/// An agent often starts its servers with fewer variables than a shell has, so a mark may be in either.
fn places(user: &Env) -> impl Iterator<Item = PathBuf> {
    [state_folder(user), state_folder_in_home(user)].into_iter().flatten().map(|state| state.join("sandboxed"))
}

fn marks_in(place: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    place.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The mark of a sandbox that could write to `path` since that was made, if there has been one. It blocks briefly.
pub(crate) fn mark_of(user: &Env, path: &Path) -> Option<PathBuf> {
    let real = path.parent()?.canonicalize().ok()?.join(path.file_name()?);
    // A file system that keeps no time of birth gives `None`, which is before any time.
    let born =
        [path.symlink_metadata().ok()?, path.metadata().ok()?].map(|about| about.created().ok()).into_iter().min()?;
    let covers = |mark: &PathBuf| mark.read_link().is_ok_and(|folder| real.starts_with(folder));
    let all = || places(user).flat_map(|place| marks_in(&place)).filter(covers);
    for mark in all() {
        let host = mark.extension().and_then(|end| end.to_str()?.split_once('-')?.1.parse().ok());
        if host.is_some_and(|host| !is_running(host)) {
            // It was killed, at a time that nobody knows.
            end(&mark);
        }
    }
    all().find(|mark| {
        mark.extension().is_some() || mark.symlink_metadata().and_then(|about| about.modified()).ok() >= born
    })
}
