//! Recognises databases, and the files beside them that are parts of them.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::root::Root;
use super::version::Version;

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

impl Database {
    pub(super) fn saved_as(version: &Version) -> Option<Self> {
        database_in(version.blob()?.reader().ok()?)
    }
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

/// Whether this is a journal that SQLite would play back. It zeroes the start of any other.
pub(super) fn is_hot_journal(path: &Path, version: &Version) -> bool {
    let mut first = [0];
    has_ending(path, ROLLBACK_JOURNAL)
        && version.blob().is_some_and(|blob| blob.reader().and_then(|mut file| file.read(&mut first)).is_ok())
        && first != [0]
}

pub(super) fn is_database(root: &Root, path: &Path) -> bool {
    root.read(path).ok().and_then(database_in).is_some()
}
