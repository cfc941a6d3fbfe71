//! A history of the files in a session's folder, and a record of its cells.
//!
//! Changes are found by scanning. To trap each write would make a cell's system calls fail with `EINTR`, and would
//! need a sandbox. In a large tree on Linux, the scan before a cell is skipped if inotify has heard of no change.
//! Everything here blocks.

mod anchors;
mod apply;
mod backups;
mod claims;
mod contents;
mod copy;
mod databases;
mod environments;
mod exclusion;
mod export;
mod in_use;
mod index;
mod lasting;
mod plan;
mod record;
mod root;
mod sqlite;
mod tracker;
mod version;
#[cfg_attr(not(target_os = "linux"), path = "no_watcher.rs")]
mod watcher;

pub(crate) use self::copy::FolderCopy;
pub(crate) use self::export::{MARK as EXPORT_MARK, export};
pub(crate) use self::record::{Line, Record, RecordedCell};
pub(crate) use self::root::{Root, create_file};
pub(crate) use self::tracker::Tracker;
pub(crate) use self::version::{Change, combine, summary};

const MAX_NAMED: usize = 10;

/// Names a few, and counts the rest.
pub(crate) fn listed<T: std::fmt::Display>(names: impl IntoIterator<Item = T>) -> String {
    let mut names = names.into_iter();
    let first: Vec<_> = names.by_ref().take(MAX_NAMED).map(|name| format!("{:.200}", name.to_string())).collect();
    match names.count() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}
