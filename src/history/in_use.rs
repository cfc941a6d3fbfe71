//! Files that a plain replacement would harm, since a process is writing them or is connected to them.
//!
//! # A database that another process has open
//!
//! The connections of another kernel, session or program keep their caches at an undo or a merge. On Linux:
//!
//! - **An idle SQLite connection, not in WAL mode:** The file changes, and its header gets higher counters, so the
//!   connection reads it afresh.
//! - **One in WAL mode or in a transaction, and DuckDB's:** An undo leaves the database, and names a copy of its earlier
//!   contents. It does that too if it would reopen a transaction or a cursor beside an idle connection. A merge or a
//!   redo is refused. A database that was only deleted or moved does come back if the session's Python has it open.
//!   If that Python has a database open that is left, its variables stay too, and so keep their connections.
//!
//! A database is locked while it is written. If a transaction comes just before that, the request fails and changes
//! nothing. The last connection to close rewrites the file. Outside a cell, that counts as a later change, which no
//! undo takes back. Other users' idle connections are not seen, nor any connection on macOS.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use rustix::process::Pid;

use super::anchors::Anchors;
use super::databases::{Database, is_database, is_hot_journal, main_part, other_parts, shared_index};
use super::root::{Root, open_file};
use super::version::{Change, Version};
use crate::process::system::{self, Holder};

const MAX_LOCKED_VERSIONS: usize = 1000;
/// SQLite passes through a lock on this byte before it takes any other.
const PENDING_BYTE: i32 = 1 << 30;

/// The databases that a checkpoint has a lock on, each with its time of writing then.
///
/// Such a connection counts on from the header that it has cached, whatever the file's says.
#[derive(Default)]
pub(super) struct LockedVersions(VecDeque<(PathBuf, (i64, i64))>);

impl LockedVersions {
    pub(super) fn add(&mut self, root: &Root, process: Pid) {
        let is_wanted = |full: &Path| full.strip_prefix(&root.path).is_ok_and(|path| is_database(root, path));
        let locks = system::holders_among(vec![process], is_wanted).into_iter().filter(|holder| holder.has_lock);
        let describe = |holder: Holder| {
            let path = holder.path.strip_prefix(&root.path).ok()?;
            Some((path.to_owned(), root.stamp(path).ok()??.modified))
        };
        self.0.extend(locks.filter_map(describe));
        self.0.drain(..self.0.len().saturating_sub(MAX_LOCKED_VERSIONS));
    }

    fn has(&self, path: &Path, version: &Version) -> bool {
        self.0.iter().any(|(locked, time)| locked == path && *time == version.stamp.modified)
    }
}

/// The databases that are about to change while other processes have them open.
#[derive(Default)]
pub(super) struct Connections {
    /// Those whose connections would not notice, with all of their parts.
    busy: BTreeSet<PathBuf>,
    /// Those whose connections look at the header before they next use their cache.
    idle: BTreeSet<PathBuf>,
    /// Those that the exempt processes have open, each with whether they have a lock on it.
    own: BTreeMap<PathBuf, bool>,
    exempt: Vec<Pid>,
}

/// Keeps transactions out of the databases that are being written.
pub(super) struct Locks {
    _files: Vec<File>,
    /// Those that have an idle connection, now that no more can read them.
    pub(super) idle: BTreeSet<PathBuf>,
}

impl Connections {
    /// Processes in the Unix sessions `exempt` don't count, since their memory changes with the files.
    pub(super) fn of(root: &Root, changes: &[Change], exempt: &[Pid]) -> Self {
        let mains: BTreeSet<_> = changes.iter().map(|change| main_part(&change.path)).collect();
        let mut found = Self { exempt: exempt.into(), ..Self::default() };
        for (path, holder) in holders_of(root, &mains) {
            if found.is_exempt(&holder) {
                *found.own.entry(path.into()).or_default() |= holder.has_lock;
                continue;
            }
            let now = is_database(root, path).then_some(path);
            // DuckDB always holds one, as SQLite does in WAL mode or in a transaction.
            if !holder.has_lock {
                found.idle.extend(now.map(Path::to_owned));
                continue;
            }
            let took_it_away = |change: &&Change| {
                inodes(change).0 == Some(holder.inode)
                    && inodes(change).1 != Some(holder.inode)
                    && change.before.as_ref().and_then(Database::saved_as).is_some()
            };
            for name in changes.iter().filter(took_it_away).map(Change::path).chain(now) {
                found.busy.extend(other_parts(name).into_iter().chain([name.into(), shared_index(name)]));
            }
        }
        found
    }

    /// Whether an exempt process has open the database that `path` is a part of.
    pub(super) fn is_own(&self, path: &Path) -> bool {
        self.own.contains_key(&main_part(path))
    }

    fn is_exempt(&self, holder: &Holder) -> bool {
        system::session_of(holder.process).is_some_and(|id| self.exempt.contains(&id))
    }

    /// Locks the databases that `planned` writes. It fails if one has come into use since the plan was made.
    pub(super) fn lock(&self, root: &Root, planned: &[Change]) -> io::Result<Locks> {
        let in_use = |path: &Path| {
            io::Error::other(format!("{} is in use as a database; try again. No file has changed", path.display()))
        };
        let mut mains: BTreeSet<_> = planned.iter().map(|change| main_part(&change.path)).collect();
        mains.retain(|path| !self.busy.contains(path) && is_database(root, path));
        let mut files = Vec::new();
        for path in &mains {
            // No connection can write to a read-only one either.
            let opened = root.place(path, false).and_then(|(folder, name)| open_file(folder, name, OFlags::WRONLY));
            let Ok(file) = opened else { continue };
            // A checkpoint's lock leaves only one byte to take, or else keeps the others out by itself.
            let is_own = self.own.get(path) == Some(&true);
            let locked = system::lock_out_others(&file, is_own.then_some(PENDING_BYTE));
            if !is_own && locked.is_err_and(|cause| cause.kind() == io::ErrorKind::WouldBlock) {
                return Err(in_use(path));
            }
            files.push(file);
        }
        for change in planned.iter().filter(|change| mains.contains(&main_part(&change.path))) {
            if !root.is_as(&change.path, change.before.as_ref().map(|version| version.stamp)) {
                return Err(in_use(&change.path));
            }
        }
        let mut idle = BTreeSet::new();
        for (path, holder) in holders_of(root, &mains).into_iter().filter(|(_, holder)| !self.is_exempt(holder)) {
            if !holder.has_lock {
                idle.insert(path.into());
            } else if holder.process != rustix::process::getpid() {
                return Err(in_use(path));
            }
        }
        Ok(Locks { _files: files, idle })
    }

    /// Whether to reverse this change would mislead a connection.
    pub(super) fn forbid_reversing(&self, change: &Change, anchors: &Anchors, locked: &LockedVersions) -> bool {
        let path = change.path();
        if self.busy.contains(path) {
            // An anchor undoes a deletion or a move with the very file that the connection has.
            let (old, new) = inodes(change);
            let is_anchored = old.map_or(new.is_some_and(|inode| anchors.has_moved(path, inode)), |inode| {
                anchors.of(path, inode).is_some()
            });
            return old == new || !is_anchored;
        }
        // Either would take the header's counters back.
        self.idle.contains(&main_part(path))
            && change.before.as_ref().is_some_and(|old| locked.has(path, old) || is_hot_journal(path, old))
    }
}

/// The descriptors of the files at `paths`, each with its path.
fn holders_of<'a>(root: &Root, paths: &'a BTreeSet<PathBuf>) -> Vec<(&'a Path, Holder)> {
    if paths.is_empty() {
        return Vec::new();
    }
    let find = |full: &Path| paths.get(full.strip_prefix(&root.path).ok()?).map(PathBuf::as_path);
    let holders = system::holders(|full| find(full).is_some());
    holders.into_iter().filter_map(|holder| Some((find(&holder.path)?, holder))).collect()
}

/// Before and after the change.
fn inodes(change: &Change) -> (Option<u64>, Option<u64>) {
    let inode = |version: &Version| version.stamp.inode;
    (change.before.as_ref().map(inode), change.after.as_ref().map(inode))
}

/// Processes that are at the end of files which are about to change.
pub(super) struct Followers(Vec<File>);

impl Followers {
    /// The error has the paths where a process would take old contents for the new, or write them over those.
    pub(super) fn of(root: &Root, changes: &[Change], connections: &Connections) -> Result<Self, Vec<PathBuf>> {
        let find = |full: &Path| {
            let path = full.strip_prefix(&root.path).ok()?;
            Some(&changes[changes.binary_search_by(|change| (*change.path).cmp(path)).ok()?])
        };
        let mut followers = Vec::new();
        let mut blocked: Vec<_> = changes.iter().map(|change| change.path.clone()).collect();
        blocked.retain(|path| connections.busy.contains(path));
        let writers = system::holders(|path| find(path).is_some()).into_iter().filter(|holder| holder.writes);
        for Holder { path, appends, has_lock, shared, .. } in writers {
            let Some((change, old)) = find(&path).and_then(|change| Some((change, change.before.as_ref()?))) else {
                continue;
            };
            let at_end = shared.filter(|file| (&*file).stream_position().is_ok_and(|at| at == old.stamp.size));
            if has_lock || !(appends || at_end.is_some() || connections.idle.contains(&change.path)) {
                blocked.push(change.path.clone());
            }
            followers.extend(at_end);
        }
        blocked.sort();
        blocked.dedup();
        if blocked.is_empty() { Ok(Self(followers)) } else { Err(blocked) }
    }

    pub(super) fn move_to_ends(self) {
        for mut file in self.0 {
            let _ = file.seek(SeekFrom::End(0));
        }
    }
}
