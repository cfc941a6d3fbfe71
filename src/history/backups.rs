//! Lasting copies of what an undo replaces, since any program may have written to a file while the cell ran.
//!
//! # Backups of an undo
//!
//! Each undo that needs one has a folder in `~/.local/state/evalcell/undo`, named `v1-MILLISECONDS-BYTES-RANDOM`. The files
//! that it replaced or removed are in `replaced`. Those that it left for another program's sake are in `earlier`, as
//! they were before the cell. If that folder can't be written, or a sandboxed cell could write there, they go to
//! `evalcell-undo-UID` beside the history. The sandbox hides them, where it can, even if you allow your home folder.
//!
//! You may remove any. Later undos and programs remove those past 7 days or 2,000 undos, and the oldest of those over
//! 1 MiB once all have 2 GiB.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::contents::Blob;
use super::databases::other_parts;
use super::index::Index;
use super::lasting::{Lasting, VERSION};
use super::version::{Change, Version};
use crate::process::private_folder;

const MAX_AGE: Duration = Duration::from_hours(7 * 24);
const MAX_UNDOS: usize = 2000;
const MAX_BYTES: u64 = 2 << 30;
/// What people write by hand is small, and must not make way for a job's output.
const SMALL_BYTES: u64 = 1 << 20;

pub(super) struct Backup {
    /// It goes unless it is kept.
    pub(super) folder: tempfile::TempDir,
    /// A sentence on the earlier contents of the disputed files, if any had some.
    pub(super) note: Option<String>,
}

/// Copies what `planned` replaces, and what the `disputed` paths had before `changes`, of which the latest is first.
pub(super) fn back_up(
    lasting: &Lasting,
    planned: &[Change],
    disputed: &[&Path],
    changes: &[Change],
    index: &Index,
) -> io::Result<Option<Backup>> {
    let mut files = with_databases("replaced", planned.iter().map(Change::path), planned, index);
    let earlier = with_databases("earlier", disputed.iter().copied(), changes, index);
    let has_earlier = !earlier.is_empty();
    files.extend(earlier);
    if files.is_empty() {
        return Ok(None);
    }
    prune(lasting);
    let bytes: u64 = files.iter().map(|(_, blob)| blob.len()).sum();
    let folder = lasting.write(|place| {
        let folder = private_folder(place, &format!("{VERSION}-{}-{bytes}-", now().as_millis()))?;
        for (path, blob) in &files {
            let path = folder.path().join(path);
            std::fs::create_dir_all(path.with_file_name(""))?;
            blob.extract(&path)?;
        }
        Ok(folder)
    })?;
    let place = folder.path().join("earlier");
    let note =
        format!("The user can find the earlier contents of what others may have written in {}.", place.display());
    Ok(Some(Backup { folder, note: has_earlier.then_some(note) }))
}

/// The files at `paths` as they were before `changes`, under `side`. A database is of no use without its other parts.
fn with_databases<'a>(
    side: &str,
    paths: impl Iterator<Item = &'a Path>,
    changes: &'a [Change],
    index: &'a Index,
) -> Vec<(PathBuf, &'a Blob)> {
    let before: BTreeMap<_, _> = changes.iter().map(|change| (change.path(), change.before.as_ref())).collect();
    let blob = |path: &Path| before.get(path).copied().unwrap_or_else(|| index.get(path)).and_then(Version::blob);
    let parts: BTreeSet<_> = paths.flat_map(|path| other_parts(path).into_iter().chain([path.to_owned()])).collect();
    let files = parts.iter().filter_map(|path| Some((Path::new(side).join(path), blob(path)?)));
    files.filter(|(_, blob)| blob.is_whole()).collect()
}

fn now() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

pub(super) fn prune(lasting: &Lasting) {
    let about = |path: &Path| {
        let name = path.file_name()?.to_str()?.strip_prefix(VERSION)?.strip_prefix('-')?;
        let mut numbers = name.split('-').map(|number| number.parse::<u64>().ok());
        Some((Duration::from_millis(numbers.next()??), numbers.next()??))
    };
    let entries = lasting.folders().flat_map(|folder| folder.read_dir().into_iter().flatten().flatten());
    let mut undos: Vec<_> = entries.filter_map(|entry| Some((about(&entry.path())?, entry.path()))).collect();
    undos.sort_unstable();
    let mut total: u64 = 0;
    for (newer, ((made, bytes), path)) in undos.into_iter().rev().enumerate() {
        total = total.saturating_add(bytes);
        if newer >= MAX_UNDOS || (total > MAX_BYTES && bytes > SMALL_BYTES) || now().saturating_sub(made) > MAX_AGE {
            let _ = std::fs::remove_dir_all(path);
        }
    }
}
