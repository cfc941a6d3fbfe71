//! Files that a plain replacement would harm: those that a process is writing, and databases with their journals.
//!
//! # A database that another process has open
//!
//! The connections of another kernel, session or program keep their caches at an undo or a merge. On Linux:
//!
//! - **An idle SQLite connection, not in WAL mode:** The file changes, and its header gets higher counters, so the
//!   connection reads it afresh. A transaction that begins during that write is not guarded against.
//! - **One in WAL mode or in a transaction, and DuckDB's:** An undo leaves the database, and names a copy of its earlier
//!   contents. It does that too if it would reopen a transaction beside an idle connection. A merge is refused.
//!
//! Other users' processes are not seen, nor any on macOS.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use rustix::process::Pid;

use super::root::Root;
use super::version::{Change, Version};
use crate::process::system::{self, Holder};

const ROLLBACK_JOURNAL: &str = "-journal";
const LOGS: [&str; 2] = ["-wal", ".wal"];
const JOURNALS: [&str; 3] = [ROLLBACK_JOURNAL, LOGS[0], LOGS[1]];
/// SQLite's readers write to it too, and make it again if it is missing.
const SHARED_INDEX: &str = "-shm";

#[derive(PartialEq, Eq)]
pub(super) enum Database {
    Sqlite,
    DuckDb,
}

pub(super) fn database_in(mut reader: impl Read) -> Option<Database> {
    let mut start = [0; 12];
    reader.read_exact(&mut start).ok()?;
    start
        .starts_with(b"SQLite form")
        .then_some(Database::Sqlite)
        .or(start.ends_with(b"DUCK").then_some(Database::DuckDb))
}

/// The database's own file, if `path` is beside one as its journal or index. Otherwise it is `path`.
pub(super) fn main_part(path: &Path) -> PathBuf {
    let name = path.to_string_lossy();
    JOURNALS.iter().chain([&SHARED_INDEX]).find_map(|ending| name.strip_suffix(ending)).unwrap_or(&name).into()
}

fn has_ending(path: &Path, ending: &str) -> bool {
    path.as_os_str().as_encoded_bytes().ends_with(ending.as_bytes())
}

fn with_ending(main: &Path, ending: &str) -> PathBuf {
    format!("{}{ending}", main.display()).into()
}

/// The files that hold one database's contents together with `path`, if that is a part of one.
pub(super) fn other_parts(path: &Path) -> Vec<PathBuf> {
    let main = main_part(path);
    JOURNALS.iter().chain([&""]).map(|ending| with_ending(&main, ending)).filter(|part| part != path).collect()
}

/// Where SQLite would index the log of the database that `path` is a part of.
pub(super) fn shared_index(path: &Path) -> PathBuf {
    with_ending(&main_part(path), SHARED_INDEX)
}

pub(super) fn has_index_name(path: &Path) -> bool {
    has_ending(path, SHARED_INDEX)
}

/// Whether this is a log with commits in it. Once it is gone or empty, those are in the database's own file.
pub(super) fn has_commits(path: &Path, version: Option<&Version>) -> bool {
    LOGS.iter().any(|ending| has_ending(path, ending)) && version.is_some_and(|version| version.stamp.size > 0)
}

pub(super) fn is_database(root: &Root, path: &Path) -> bool {
    root.read(path).ok().and_then(database_in).is_some()
}

/// The databases that are about to change while other processes have them open.
#[derive(Default)]
pub(super) struct Connections {
    /// Those whose connections would not notice, with all of their parts.
    pub(super) busy: BTreeSet<PathBuf>,
    /// Those whose connections look at the header before they next use their cache.
    pub(super) idle: BTreeSet<PathBuf>,
}

impl Connections {
    /// Processes in the Unix sessions `exempt` don't count, since their memory changes with the files.
    pub(super) fn of<'a>(root: &Root, paths: impl Iterator<Item = &'a Path>, exempt: &[Pid]) -> Self {
        let mains: BTreeSet<_> = paths.map(main_part).collect();
        let mut found = Self::default();
        for holder in system::holders(|full| full.strip_prefix(&root.path).is_ok_and(|path| mains.contains(path))) {
            let Ok(path) = holder.path.strip_prefix(&root.path) else { continue };
            if system::session_of(holder.process).is_some_and(|id| exempt.contains(&id)) || !is_database(root, path) {
                continue;
            }
            // DuckDB always holds one, as SQLite does in WAL mode or in a transaction.
            if holder.has_lock {
                found.busy.extend(other_parts(path).into_iter().chain([path.into(), shared_index(path)]));
            } else {
                found.idle.insert(path.into());
            }
        }
        found
    }

    /// Whether to reverse this change would mislead a connection.
    pub(super) fn forbid_reversing(&self, change: &Change) -> bool {
        // A transaction that comes back would count on from the header that it has cached.
        let reopens_transaction = has_ending(&change.path, ROLLBACK_JOURNAL)
            && change.before.as_ref().is_some_and(|journal| journal.stamp.size > 0);
        // A part that was only removed can come back, since its holder still has it.
        (self.busy.contains(&change.path) && change.after.is_some())
            || (reopens_transaction && self.idle.contains(&main_part(&change.path)))
    }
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
