//! What the protected paths hold at one moment.

use std::collections::{BTreeMap, HashSet};
use std::fs::{Metadata, OpenOptions};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::paths::Protected;
use crate::sandbox::links::is_inside;

const MAX_FILES: usize = 20_000;
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_TOTAL_BYTES: u64 = 32 << 20;
/// A file that changed this recently could change again and keep its time.
pub(super) const CLOCK_TICK: Duration = Duration::from_millis(20);

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Content {
    File {
        bytes: Arc<[u8]>,
        mode: u32,
    },
    Link(PathBuf),
    /// It is too large, or can't be read, and so can't be put back.
    Unknown(Stamp),
}

/// The inode, the size and the time of the last change.
type Stamp = (u64, u64, i64, i64);

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) content: Content,
    pub(super) inode: u64,
    /// On a file system that keeps no such time, that of its last write.
    pub(super) born: Option<SystemTime>,
    /// While this stays the same, the content need not be read again.
    stamp: Option<Stamp>,
}

/// Files and links. A folder does nothing by itself.
#[derive(Default)]
pub(super) struct Record {
    pub(super) entries: BTreeMap<PathBuf, Entry>,
    /// There are more files than it has.
    pub(super) is_cut: bool,
}

impl Record {
    /// It blocks.
    pub(super) fn new(protected: &Protected, earlier: &Self) -> Self {
        let mut record = Self::default();
        let mut pending: Vec<_> = protected.matches().into_iter().collect();
        let (mut room, mut count) = (MAX_TOTAL_BYTES, 0);
        while let Some(path) = pending.pop() {
            count += 1;
            if count > MAX_FILES {
                record.is_cut = true;
                break;
            }
            let Ok(about) = path.symlink_metadata() else { continue };
            let is_inert = !about.is_dir() && path.extension().is_some_and(|ending| ending == "sample");
            if is_inert || is_inside(&path, &protected.named) {
                continue;
            }
            if about.is_dir()
                && let Ok(listing) = path.read_dir()
            {
                pending.extend(listing.flatten().take(MAX_FILES).map(|entry| entry.path()));
                continue;
            }
            let is_kept = about.len() <= MAX_FILE_BYTES.min(room);
            room -= if is_kept { about.len() } else { 0 };
            let known = earlier.entries.get(&path).filter(|entry| entry.stamp == Some(stamp(&about))).cloned();
            let entry = known.unwrap_or_else(|| Entry::read(&path, &about, is_kept));
            record.entries.insert(path, entry);
        }
        record
    }

    pub(super) fn inodes(&self) -> HashSet<u64> {
        self.entries.values().map(|entry| entry.inode).collect()
    }

    pub(super) fn content(&self, path: &Path) -> Option<&Content> {
        self.entries.get(path).map(|entry| &entry.content)
    }
}

fn stamp(about: &Metadata) -> Stamp {
    (about.ino(), about.len(), about.ctime(), about.ctime_nsec())
}

impl Entry {
    fn read(path: &Path, about: &Metadata, is_kept: bool) -> Self {
        let file = || {
            let file =
                OpenOptions::new().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path).ok()?;
            // A cell may have made the path lead to another file since, which must not be copied in.
            file.metadata().ok().filter(|now| now.is_file() && (now.dev(), now.ino()) == (about.dev(), about.ino()))?;
            let mut bytes = Vec::new();
            file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
            Some(Content::File { bytes: bytes.into(), mode: about.mode() & 0o777 })
        };
        let content = path.read_link().ok().map(Content::Link).or_else(|| is_kept.then(file).flatten());
        let changed = Duration::new(about.ctime().try_into().unwrap_or(0), about.ctime_nsec().try_into().unwrap_or(0));
        let is_settled = SystemTime::UNIX_EPOCH.elapsed().is_ok_and(|now| now > changed + CLOCK_TICK);
        Self {
            content: content.unwrap_or(Content::Unknown(stamp(about))),
            inode: about.ino(),
            born: about.created().or_else(|_| about.modified()).ok(),
            stamp: is_settled.then(|| stamp(about)),
        }
    }
}
