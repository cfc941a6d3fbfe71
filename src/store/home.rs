//! The lasting home and temporary folder of a sandboxed session.
//!
//! Variables hold its path, so it never moves. Programs run code from a home folder, so it follows the rule for
//! snapshots: no sandbox gets one that was written with fewer rights.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::files::{make_folder, replace_file};
use crate::sandbox::{PRIVATE_TMP, Rights};

const MAX_HOMES: usize = 64;

/// Finds or makes the one for these rights in a session's folder, and gives its real path. It blocks.
pub(super) fn claim(session: &Path, rights: &Rights) -> io::Result<PathBuf> {
    let homes: Vec<_> = all(session).map(|home| (rights_of(&home), home)).collect();
    let own = homes.iter().find(|(saved, _)| saved.as_ref() == Some(rights));
    let wider = || homes.iter().find(|(saved, _)| saved.as_ref().is_some_and(|saved| saved.cover(Some(rights))));
    let unused = || homes.iter().find(|(saved, home)| saved.is_none() && !home.exists());
    let found = own.or_else(wider).or_else(unused);
    let (saved, home) = found.ok_or_else(|| io::Error::other("the session has been in too many sandboxes"))?;
    if saved.as_ref() != Some(rights) {
        replace_file(&record_of(home), &serde_json::to_vec(rights)?)?;
    }
    make_folder(home)?;
    remove_mount_points(&home.join(PRIVATE_TMP));
    home.canonicalize()
}

/// An earlier run's kernels left these in their `/tmp`. They are empty, and nobody may use them.
fn remove_mount_points(folder: &Path) {
    let entries = folder.read_dir().into_iter().filter(|_| !folder.is_symlink()).flatten().flatten();
    let is_closed = |about: &fs::Metadata| about.mode().trailing_zeros() >= 9;
    for entry in entries {
        let _ = match entry.metadata() {
            Ok(about) if is_closed(&about) && about.is_dir() => fs::remove_dir(entry.path()),
            Ok(about) if is_closed(&about) && about.len() == 0 => fs::remove_file(entry.path()),
            _ => Ok(()),
        };
    }
}

/// For a session that has no variables. It blocks.
pub(super) fn remove_all(session: &Path) {
    for home in all(session).take_while(|home| home.exists()) {
        if fs::remove_dir_all(&home).is_ok() {
            let _ = fs::remove_file(record_of(&home));
        }
    }
}

fn all(session: &Path) -> impl Iterator<Item = PathBuf> {
    (1..=MAX_HOMES).map(|number| session.join(format!("home.{number}")))
}

fn record_of(home: &Path) -> PathBuf {
    home.with_added_extension("json")
}

fn rights_of(home: &Path) -> Option<Rights> {
    serde_json::from_slice(&fs::read(record_of(home)).ok()?).ok()
}
