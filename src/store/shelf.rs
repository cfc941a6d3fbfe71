//! One kernel's folder in a session's: a snapshot for each sandbox that it was saved under. Every method blocks.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::files::encoded;
use super::{Progress, Store};
use crate::files::is_ours;
use crate::files::{SCRATCH_PREFIX, make_folder};
use crate::snapshot::{Manifest, Origin, Snapshot};

/// How many files of other sandboxes are looked at.
const MAX_OTHERS: usize = 8;
const MAX_BACKUPS: usize = 4;
/// The extension of the record beside each snapshot.
const PROGRESS: &str = "progress";

pub(crate) struct Shelf {
    store: Arc<Store>,
    folder: PathBuf,
    /// The file that this session writes.
    file: PathBuf,
    /// Another that the variables came from, which the next save replaces. Its lock orders saves and `clear`.
    source: Mutex<Option<PathBuf>>,
}

/// What a kernel that starts finds.
#[derive(Default)]
pub(crate) enum Found {
    #[default]
    Nothing,
    Saved(Snapshot),
    /// With the reason.
    Unreadable(String),
    /// Only what was saved with fewer rights than this session has.
    Confined,
}

impl Shelf {
    /// It does not block.
    pub(crate) fn new(store: Arc<Store>, kernel: &str) -> Self {
        let folder = store.folder.join(encoded(kernel));
        let name = store.rights.as_ref().map_or_else(
            || "variables.snap".into(),
            |rights| format!("sandbox-{:08x}.snap", crc32fast::hash(&serde_json::to_vec(rights).unwrap_or_default())),
        );
        Self { file: folder.join(name), folder, store, source: Mutex::default() }
    }

    /// For variables that are saved now, with no cell or change counted yet. It does not block.
    pub(crate) fn origin(&self) -> Origin {
        let time_ms = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis().try_into().unwrap_or(0));
        Origin {
            cell: 0,
            time_ms,
            setup: self.store.setup,
            sandbox: self.store.rights.clone(),
            revision: 0,
            is_cut_short: false,
            cwd: Some(self.store.cwd.clone()),
            home: self.store.home.as_ref().map(|home| home.display().to_string()),
        }
    }

    /// How far the last run got beyond the file that [`find`](Self::find) gave, if that is known.
    pub(crate) fn progress(&self) -> Option<Progress> {
        let read = |file: &PathBuf| Progress::read(&file.with_extension(PROGRESS));
        read(&self.file).or_else(|| read(self.source.lock().as_ref()?))
    }

    pub(crate) fn record(&self, progress: &Progress) -> io::Result<()> {
        make_folder(&self.folder)?;
        progress.write(&self.file.with_extension(PROGRESS))
    }

    /// A folder for scratch files, which are cleared away if the process is killed. It does not block.
    pub(crate) fn scratch_folder(&self) -> PathBuf {
        self.store.folder.clone()
    }

    pub(crate) fn is_empty(&self) -> bool {
        !self.folder.exists()
    }

    /// This session's own file, or else the newest that it may restore.
    pub(crate) fn find(&self, max_bytes: u64) -> Found {
        let files = self.folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let mut files: Vec<_> = files.filter(|path| path.extension().is_some_and(|end| end == "snap")).collect();
        files.sort_by_cached_key(|path| (*path == self.file, path.metadata().and_then(|file| file.modified()).ok()));
        let mut found = Found::Nothing;
        for path in files.into_iter().rev().take(1 + MAX_OTHERS) {
            found = match read(&path, max_bytes) {
                Ok(snapshot) if !snapshot.manifest.allows(self.store.rights.as_ref()) => Found::Confined,
                Ok(snapshot) => {
                    *self.source.lock() = Some(path).filter(|path| *path != self.file);
                    return Found::Saved(snapshot);
                }
                Err(reason) if path == self.file => return Found::Unreadable(reason),
                Err(reason) => Found::Unreadable(reason),
            };
        }
        found
    }

    /// Gives the file that was found a second name, which later saves leave alone.
    ///
    /// An earlier backup may be a variable's only copy, so only the last name is ever used again.
    pub(crate) fn back_up(&self) -> Option<PathBuf> {
        let found = self.source.lock().clone().unwrap_or(self.file.clone());
        let inode = found.symlink_metadata().ok()?.ino();
        let name = |number| found.with_extension(if number == 1 { "bak".into() } else { format!("{number}.bak") });
        let is_free = |path: &PathBuf| !path.symlink_metadata().is_ok_and(|other| other.ino() != inode);
        let backup = (1..MAX_BACKUPS).map(name).find(is_free).unwrap_or_else(|| name(MAX_BACKUPS));
        let _ = fs::remove_file(&backup);
        fs::hard_link(found, &backup).ok().map(|()| backup)
    }

    /// Replaces the file whole or not at all, and not after `cancel` has fired.
    pub(crate) fn save(
        &self,
        manifest: &Manifest,
        records: &File,
        max_bytes: u64,
        cancel: &CancellationToken,
    ) -> io::Result<()> {
        make_folder(&self.store.folder)?;
        let mut file = tempfile::Builder::new().prefix(SCRATCH_PREFIX).tempfile_in(&self.store.folder)?;
        manifest.write(records, max_bytes, file.as_file_mut())?;
        file.as_file().sync_all()?;
        let mut source = self.source.lock();
        if cancel.is_cancelled() {
            return Err(io::ErrorKind::Interrupted.into());
        }
        make_folder(&self.folder)?;
        file.persist(&self.file)?;
        if let Some(replaced) = source.take() {
            let _ = fs::remove_file(replaced.with_extension(PROGRESS));
            let _ = fs::remove_file(replaced);
        }
        Ok(())
    }

    pub(crate) fn clear(&self) -> io::Result<()> {
        let mut source = self.source.lock();
        *source = None;
        if self.is_empty() { Ok(()) } else { fs::remove_dir_all(&self.folder) }
    }
}

fn read(path: &Path, max_bytes: u64) -> Result<Snapshot, String> {
    if path.symlink_metadata().is_ok_and(|about| !is_ours(&about)) {
        return Err("the file is another user's".into());
    }
    Snapshot::read(path, max_bytes, None).map_err(|error| error.to_string())
}
