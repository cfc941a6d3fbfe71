//! `--snapshot`, which keeps the file that it replaces if that has a variable's only copy.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::cli::backend::Backend;
use crate::cli::console::terminal::Terminal;
use crate::cli::failure::Failure;
use crate::{Skipped, Snapshot, Stream};

pub struct Saving<'a> {
    pub lang: &'a str,
    pub path: &'a Path,
    /// The file of `--restore`, with what did not come back from it.
    pub restored: Option<(PathBuf, Vec<Skipped>)>,
    /// A cell failed, and so may not have made all its variables.
    pub has_failed: bool,
}

impl Saving<'_> {
    pub async fn run(self, backend: &mut Backend, terminal: &mut Terminal) -> Result<(), Failure> {
        let is_source = |path: &PathBuf| identity(path).is_some() && identity(path) == identity(self.path);
        let unrestored = self.restored.iter().filter(|(path, _)| is_source(path)).flat_map(|(_, skipped)| skipped);
        let unrestored: BTreeSet<_> = unrestored.map(|each| each.name.clone()).collect();
        // The old file gets its second name first, so that no crash can come between.
        let backup = self.path.is_file().then(|| back_up(self.path)).transpose().map_err(|cause| {
            Failure::new(format!("can't write beside the snapshot {} ({cause}); check the path", self.path.display()))
        })?;
        let saved = backend.snapshot(self.lang, self.path).await;
        let mut only_copies = Vec::new();
        if let (Some(backup), Ok(skipped)) = (&backup, &saved) {
            only_copies = self.only_copies(backup, unrestored, skipped);
        }
        match backup {
            Some(backup) if only_copies.is_empty() => fs::remove_file(backup)?,
            Some(backup) => {
                let (backup, names) = (backup.display(), only_copies.join(", "));
                let note = format!("note: the old snapshot is kept as {backup}, since only it has: {names:.1000}");
                terminal.line(Stream::Stderr, &note).await?;
            }
            None => {}
        }
        Ok(terminal.tell("saved", &saved?).await?)
    }

    /// The old file's variables that are missing from the new one through no wish of the user's.
    fn only_copies(&self, old: &Path, mut names: BTreeSet<String>, unsaved: &[Skipped]) -> Vec<String> {
        if self.has_failed || !unsaved.is_empty() {
            let new = names_in(self.path);
            let is_unwanted = |name: &String| self.has_failed || unsaved.iter().any(|each| each.name == *name);
            names.extend(names_in(old).into_iter().filter(|name| !new.contains(name) && is_unwanted(name)));
        }
        names.into_iter().collect()
    }
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}

fn names_in(path: &Path) -> BTreeSet<String> {
    let snapshot = fs::read(path).ok().and_then(|bytes| Snapshot::from_bytes(bytes).ok());
    snapshot.iter().flat_map(Snapshot::saved).map(Into::into).collect()
}

/// Gives the file a second name that no other has: `FILE.bak`, or else `FILE.2.bak` and so on.
fn back_up(path: &Path) -> io::Result<PathBuf> {
    let name = |number| path.with_added_extension(if number == 1 { "bak".into() } else { format!("{number}.bak") });
    let backup = (1..u32::MAX).map(name).find(|name| name.symlink_metadata().is_err()).unwrap_or_default();
    match fs::hard_link(path, &backup) {
        // Some file systems have no hard links. A link is never copied, since a sandboxed cell may have made it.
        Err(_) if !path.is_symlink() => fs::copy(path, &backup).map(drop),
        linked => linked,
    }?;
    Ok(backup)
}
