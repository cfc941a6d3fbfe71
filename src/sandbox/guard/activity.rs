//! What a sandbox's processes have written to, by which their change to a file is told from the user's.

use std::collections::{HashSet, VecDeque};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use super::record::{CLOCK_TICK, Entry};

#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux has a listener"))]
const MAX_CREATIONS: usize = 1024;
/// How long after the listener has heard of a call a busy machine may get to make it.
const MAX_DELAY: Duration = Duration::from_secs(2);

#[derive(Clone, Default)]
pub(super) struct Activity {
    /// The inodes of the protected files.
    protected: HashSet<u64>,
    /// Those that a process has opened for writing. It may write at any later time.
    touched: HashSet<u64>,
    /// When and where each new file was made, since the last look.
    creations: VecDeque<(SystemTime, PathBuf)>,
    /// The times of the first and the last that did not fit.
    forgotten: Option<(SystemTime, SystemTime)>,
}

#[cfg(target_os = "linux")]
impl Activity {
    pub(super) fn touch(&mut self, inode: u64) {
        if self.protected.contains(&inode) {
            self.touched.insert(inode);
        }
    }

    pub(super) fn create(&mut self, path: PathBuf) {
        self.creations.push_back((SystemTime::now(), path));
        if self.creations.len() > MAX_CREATIONS
            && let Some((time, _)) = self.creations.pop_front()
        {
            self.forgotten = Some((self.forgotten.map_or(time, |(first, _)| first), time));
        }
    }
}

impl Activity {
    /// Starts afresh after a look that `began` then, and that found these files.
    pub(super) fn renew(&mut self, began: SystemTime, protected: HashSet<u64>) {
        self.touched.retain(|inode| protected.contains(inode));
        // A call that was heard just before may not have been made yet.
        self.creations.retain(|(time, _)| *time + CLOCK_TICK > began);
        self.forgotten = self.forgotten.filter(|(_, last)| *last > began);
        self.protected = protected;
    }

    /// Whether a process of the sandbox can have written this file. It blocks briefly.
    pub(super) fn explains(&self, entry: &Entry) -> bool {
        let is_within = |first: SystemTime, last: SystemTime| {
            entry.born.is_none_or(|born| born + CLOCK_TICK >= first && born <= last + MAX_DELAY)
        };
        let may_be = |time: SystemTime, path: &PathBuf| loop {
            match path.symlink_metadata() {
                Ok(about) => return about.ino() == entry.inode,
                // The call may be under way.
                Err(_) if path.is_absolute() && time.elapsed().is_ok_and(|since| since < MAX_DELAY / 2) => {
                    std::thread::sleep(CLOCK_TICK / 4);
                }
                // A file that is no longer where it was made may have been moved here.
                Err(_) => return true,
            }
        };
        self.touched.contains(&entry.inode)
            || self.forgotten.is_some_and(|(first, last)| is_within(first, last))
            || self.creations.iter().any(|(time, path)| is_within(*time, *time) && may_be(*time, path))
    }
}
