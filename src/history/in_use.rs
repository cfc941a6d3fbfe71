//! Files that a plain replacement would harm: those that a process is writing, and databases with their journals.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::root::Root;
use super::version::Change;
use crate::process::system::{self, Writer};

const JOURNALS: [&str; 3] = ["-journal", "-wal", ".wal"];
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

/// The files that hold one database's contents together with `path`, if that is a part of one.
pub(super) fn other_parts(path: &Path) -> Vec<PathBuf> {
    let name = path.to_string_lossy();
    let base = JOURNALS.iter().chain([&SHARED_INDEX]).find_map(|ending| name.strip_suffix(ending)).unwrap_or(&name);
    let parts = JOURNALS.iter().chain([&""]).map(|ending| PathBuf::from(format!("{base}{ending}")));
    parts.filter(|part| part != path).collect()
}

/// Processes that are at the end of files which are about to change.
pub(super) struct Followers(Vec<File>);

impl Followers {
    /// The error has the paths where a process would write old contents over the new.
    pub(super) fn of(root: &Root, changes: &[Change]) -> Result<Self, Vec<PathBuf>> {
        let find = |full: &Path| {
            let path = full.strip_prefix(&root.path).ok()?;
            Some(&changes[changes.binary_search_by(|change| (*change.path).cmp(path)).ok()?])
        };
        let (mut followers, mut blocked) = (Vec::new(), Vec::new());
        for Writer { path, appends, has_lock, shared } in system::writers(|path| find(path).is_some()) {
            let Some((change, old)) = find(&path).and_then(|change| Some((change, change.before.as_ref()?))) else {
                continue;
            };
            // With no lock, SQLite reads the file afresh.
            let is_sqlite = || root.read(&change.path).ok().and_then(database_in) == Some(Database::Sqlite);
            let at_end = shared.filter(|file| (&*file).stream_position().is_ok_and(|at| at == old.stamp.size));
            if has_lock || !(appends || at_end.is_some() || is_sqlite()) {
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
