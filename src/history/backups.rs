//! Lasting copies of what an undo replaces, since any program may have written to a file while the cell ran.
//!
//! # Backups of an undo
//!
//! Each undo has a folder in `~/.local/state/evalcell/undo`, named `MILLISECONDS-BYTES-RANDOM`. The files that it replaced
//! or removed are in `replaced`. Those that it left for another program's sake are in `earlier`, as they were before
//! the cell. It keeps the smallest 2,000, up to 256 MiB. A later session with `history` removes the folders past
//! 7 days, 200 undos or 1 GiB, and you may remove any. The sandbox hides them, where it can, even if you allow a folder
//! above them. A session makes none if its sandbox can write there, or if the home folder is not writable.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::contents::Blob;
use super::in_use::other_parts;
use super::index::Index;
use super::version::{Change, Version};
use crate::files::make_folder;
use crate::process::private_folder;

const MAX_AGE: Duration = Duration::from_hours(7 * 24);
const MAX_UNDOS: usize = 200;
const MAX_BYTES: u64 = 1 << 30;
/// For one undo, which keeps its smallest files.
const MAX_UNDO_BYTES: u64 = 256 << 20;
const MAX_UNDO_FILES: usize = 2000;

pub(super) struct Backups {
    folder: PathBuf,
}

fn now() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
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
    parts.iter().filter_map(|path| Some((Path::new(side).join(path), blob(path)?))).collect()
}

impl Backups {
    pub(super) fn open(folder: PathBuf) -> Self {
        let backups = Self { folder };
        backups.prune();
        backups
    }

    /// Keeps what `planned` replaces, and what the `disputed` paths had before `changes`, of which the latest is first.
    /// Returns a sentence on the disputed ones.
    pub(super) fn back_up(
        &self,
        planned: &[Change],
        disputed: &[&Path],
        changes: &[Change],
        index: &Index,
    ) -> Option<String> {
        let mut files = with_databases("replaced", planned.iter().map(Change::path), planned, index);
        let earlier = with_databases("earlier", disputed.iter().copied(), changes, index);
        let has_earlier = !earlier.is_empty();
        files.extend(earlier);
        if files.is_empty() {
            return None;
        }
        let kept = self.keep(files).inspect_err(|cause| tracing::warn!(%cause, "an undo has no backup"));
        let (folder, is_whole) = kept.ok().filter(|_| has_earlier)?;
        let which = if is_whole { "the files" } else { "the smallest files" };
        let place = folder.join("earlier");
        Some(format!(
            "The user can find the earlier contents of {which} that others may have written in {}.",
            place.display()
        ))
    }

    /// Returns the folder that has them, by their paths, and whether that is all of them.
    fn keep(&self, mut files: Vec<(PathBuf, &Blob)>) -> io::Result<(PathBuf, bool)> {
        let (count, mut bytes) = (files.len(), 0);
        files.sort_by_key(|(_, blob)| blob.len());
        files.truncate(MAX_UNDO_FILES);
        files.retain(|(_, blob)| {
            let fits = bytes + blob.len() <= MAX_UNDO_BYTES;
            bytes += if fits { blob.len() } else { 0 };
            fits
        });
        make_folder(&self.folder)?;
        let folder = private_folder(&self.folder, &format!("{}-{bytes}-", now().as_millis()))?;
        for (path, blob) in &files {
            let path = folder.path().join(path);
            std::fs::create_dir_all(path.with_file_name(""))?;
            blob.extract(&path)?;
        }
        self.prune();
        Ok((folder.keep(), files.len() == count))
    }

    fn prune(&self) {
        let about = |path: &Path| {
            let mut numbers = path.file_name()?.to_str()?.split('-').map(|number| number.parse::<u64>().ok());
            Some((Duration::from_millis(numbers.next()??), numbers.next()??))
        };
        let paths = self.folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let mut undos: Vec<_> = paths.filter_map(|path| Some((about(&path)?, path))).collect();
        undos.sort_unstable();
        let mut total: u64 = 0;
        for (newer, ((made, bytes), path)) in undos.into_iter().rev().enumerate() {
            total = total.saturating_add(bytes);
            if newer >= MAX_UNDOS || total > MAX_BYTES || now().saturating_sub(made) > MAX_AGE {
                let _ = std::fs::remove_dir_all(path);
            }
        }
    }
}
