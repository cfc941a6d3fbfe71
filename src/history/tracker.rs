//! Keeps a copy of each file in a session's folder, so that any change to one can be taken back.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use rustix::process::Pid;

use super::apply::{Uses, abandoned_rescues, apply};
use super::backups::{Backup, back_up, prune};
use super::claims::Claims;
use super::contents::{Blob, Contents, OpenPack, SMALL_BYTES};
use super::exclusion::Exclusion;
use super::in_use::Connections;
use super::index::{Index, Rules};
use super::lasting::Lasting;
use super::listed;
use super::plan::{Left, Plan, explain};
use super::root::{Kind, Root, is_absent};
use super::version::{Change, Content, Version, is_same};
use super::watcher::Watcher;
use crate::config::Config;
use crate::process::system::{mapped_paths, paths_open_in};
use crate::sandbox::{CellWrites, holds_home, undo_folder};

const MAX_ENTRIES: usize = 200_000;
/// What one scan may spend on new folders, and then on copies. Past that a file is only held, or is left out.
const LISTING_TIME: Duration = Duration::from_secs(2);
const COPYING_TIME: Duration = Duration::from_secs(3);
const COPIED_BYTES: u64 = 512 << 20;
const MIN_WATCHED_ENTRIES: usize = 2000;
const MAX_REMEMBERED: usize = 10_000;
const HELD: &str = "Another kernel or program has these open as a database";
const RETRY: &str = "To take that database back, redo now, have a cell of this session close it there, and undo \
    again with that cell. If no cell can, the user can close it, and put its earlier contents in place of all its files.";

/// Old backups must go even if the user never undoes again.
static FIRST_PRUNING: Once = Once::new();

pub(crate) struct Tracker {
    config: Arc<Config>,
    contents: Arc<Contents>,
    index: Index,
    /// The paths that a note has named as not covered.
    told: BTreeSet<PathBuf>,
    uses: Uses,
    lasting: Lasting,
    claims: Claims,
    /// It is made when the tree has grown large. `None` inside means that it can't be had.
    watcher: OnceLock<Option<Watcher>>,
    /// For the next outcome.
    pub(crate) notes: Vec<String>,
}

/// What [`Tracker::take_back`] did.
pub(crate) struct TakenBack {
    pub(crate) applied: Vec<Change>,
    /// Sentences on what it left.
    pub(crate) left: Vec<String>,
    /// The files that it changed while a process had them open.
    pub(crate) open: Vec<String>,
    /// It left a database that the resuming kernels have open. To go back would cost them all their connections.
    pub(crate) must_memory_stay: bool,
    pub(crate) backup: Option<PathBuf>,
}

/// The host's own files in the folder, relative to it.
pub(super) fn hosts_files(config: &Config, root: &Path) -> Vec<PathBuf> {
    let options = &config.options;
    let undo = undo_folder(&options.inherited_env);
    let own = [&options.state_dir, &options.spill_dir, &options.call_log, &undo].into_iter().flatten();
    let real =
        |path: &PathBuf| Some(std::path::absolute(path).ok()?.parent()?.canonicalize().ok()?.join(path.file_name()?));
    own.filter_map(real).filter_map(|path| Some(path.strip_prefix(root).ok()?.into())).collect()
}

impl Tracker {
    /// The error says why files have no history.
    pub(crate) fn new(config: Arc<Config>) -> Result<Self, String> {
        let root = config.workspace.cwd.canonicalize().map_err(|cause| cause.to_string())?;
        if holds_home(&root) {
            return Err("the working folder is, or contains, the home folder".into());
        }
        let contents = Contents::new(&config.workspace).map_err(|cause| cause.to_string())?;
        let rescues = abandoned_rescues(&root, &contents.path().with_file_name(""));
        let rescued = |folder: &PathBuf| {
            format!(
                "An undo or a merge in this folder was cut off. Both versions of its files are in {}, for the user to remove.",
                folder.display()
            )
        };
        let rules = Rules {
            ignored: hosts_files(&config, &root),
            enters_repositories: false,
            max_entries: MAX_ENTRIES,
            time: LISTING_TIME,
        };
        let lasting = Lasting::new(&config, &contents.path().with_file_name(""));
        FIRST_PRUNING.call_once(|| prune(&lasting));
        Ok(Self {
            claims: Claims::new(lasting.clone()),
            lasting,
            config,
            contents,
            index: Index::new(rules),
            told: BTreeSet::new(),
            uses: Uses::default(),
            watcher: OnceLock::new(),
            notes: rescues.iter().take(3).map(rescued).collect(),
        })
    }

    fn root(&self) -> io::Result<Root> {
        Root::open(&self.config.workspace.cwd, self.config.workspace.sandbox.as_deref())
    }

    /// Whether the folder itself has too many files, so that none is followed.
    pub(crate) fn has_given_up(&self) -> bool {
        self.index.has_given_up()
    }

    /// Takes the files that a kernel with checkpoints has open, locked and mapped at the end of a cell.
    pub(crate) fn note_uses(&mut self, process: Pid) {
        let Ok(root) = self.root() else { return };
        let (open, mapped) = (paths_open_in(process), mapped_paths(process));
        let open: Vec<_> = open.iter().filter_map(|path| path.strip_prefix(&root.path).ok()).collect();
        let room = MAX_REMEMBERED.saturating_sub(self.uses.once_open.len());
        self.uses.once_open.extend(open.iter().take(room).map(|path| root.path.join(path)));
        self.uses.anchors.renew(&root, &open, &self.contents, self.config.options.max_history_bytes);
        if !open.is_empty() {
            self.uses.locked.add(&root, process);
        }
        // A write to a mapped file need not change its times.
        for path in mapped.iter().filter_map(|path| path.strip_prefix(&root.path).ok()) {
            self.index.doubt(path);
        }
    }

    /// Returns what has changed since the last scan. `make_room` drops the oldest contents, and says if there were any.
    pub(crate) fn scan(&mut self, make_room: &mut dyn FnMut() -> bool) -> Vec<Change> {
        self.scan_knowing(&[], make_room)
    }

    /// Whether a scan would find nothing, as far as that can be told without one.
    pub(crate) fn is_quiet(&self) -> bool {
        self.watcher.get().and_then(Option::as_ref).is_some_and(Watcher::is_quiet)
            && self.root().is_ok_and(|root| self.index.seems_current(&root))
    }

    fn scan_index(&mut self, root: &Root) -> Vec<Change> {
        if self.index.len() >= MIN_WATCHED_ENTRIES {
            self.watcher.get_or_init(|| Watcher::new().inspect(|_| self.index.doubt_folders()));
        }
        let Some(watcher) = self.watcher.get_mut() else { return self.index.scan(root) };
        watcher.as_ref().inspect(|watcher| watcher.clear());
        self.index.scan_with(root, &mut |folder| drop(watcher.take_if(|watcher| !watcher.add(folder))))
    }

    /// `written` are changes of our own, whose contents need no second copy.
    fn scan_knowing(&mut self, written: &[Change], make_room: &mut dyn FnMut() -> bool) -> Vec<Change> {
        let root = match self.root() {
            Ok(root) => root,
            Err(cause) if is_absent(&cause) => return self.index.clear(),
            Err(_) => return Vec::new(),
        };
        let mut changes = self.scan_index(&root);
        let known: BTreeMap<_, _> =
            written.iter().filter_map(|change| Some((&change.path, change.after.as_ref()?.blob()?))).collect();
        let is_new = |version: &&mut Version| matches!(version.content, Content::Unsaved);
        let mut unsaved: Vec<_> = changes
            .iter_mut()
            .filter_map(|change| Some((&change.path, change.after.as_mut().filter(is_new)?)))
            .collect();
        unsaved.sort_by_key(|(_, version)| version.stamp.size.max(SMALL_BYTES));
        let mut saver = Saver::new(&root, &self.contents, Some(Instant::now() + COPYING_TIME));
        let budget = self.config.options.max_history_bytes;
        let mut current_bytes = None;
        for (path, version) in unsaved {
            let size = version.stamp.size;
            if size > SMALL_BYTES {
                version.stamp.settle();
            }
            let since = SystemTime::now();
            let is_it = |blob: &&&Blob| !blob.is_link() && root.read(path).is_ok_and(|file| blob.has_bytes_of(file));
            let mut blob = known.get(path).filter(is_it).map(|blob| (*blob).clone());
            if blob.is_none() && self.contents.used() + size > budget {
                // To drop old contents is of use only if the file then fits beside the folder's others.
                let sum = || self.index.all().filter_map(|(_, version)| version.blob()).map(Blob::len).sum::<u64>();
                let current = *current_bytes.get_or_insert_with(sum);
                while current + size <= budget && self.contents.used() + size > budget && make_room() {}
            }
            if blob.is_none() && self.contents.used() + size <= budget {
                blob = saver.save(path, version).ok();
            }
            if let Some(blob) = blob {
                current_bytes = current_bytes.map(|bytes| bytes + size);
                version.content = Content::Saved(blob);
                self.index.set(path, version.clone(), since);
            }
        }
        self.tell_of_gaps(&changes);
        changes
    }

    fn tell_of_gaps(&mut self, changes: &[Change]) {
        let mut gaps = [Vec::new(), Vec::new(), Vec::new()];
        for Change { path, after, .. } in changes {
            let kind = match after.as_ref().map(|version| &version.content) {
                Some(Content::Unsaved) => 0,
                Some(Content::Saved(blob)) if blob.is_link() => 1,
                Some(Content::Excluded(Exclusion::TooMany, _)) => 2,
                _ => continue,
            };
            if self.told.len() < MAX_REMEMBERED && self.told.insert(path.clone()) {
                gaps[kind].push(path.display());
            }
        }
        let sentences = [
            "Undo does not cover these files, which are too large or too many for max_history_bytes, or can't be read",
            "Undo can bring these large files back if they are deleted or replaced, but not if they are written to",
            "Undo does not cover these folders, since the tree has too many files",
        ];
        for (sentence, paths) in sentences.into_iter().zip(gaps).filter(|(_, paths)| !paths.is_empty()) {
            self.notes.push(format!("{sentence}: {}.", listed(paths)));
        }
        if self.has_given_up() && self.told.insert(PathBuf::new()) {
            self.notes.push("Undo does not cover files here, since the working folder has too many.".into());
        }
    }

    /// Marks those of a cell's changes that came from outside its sandbox, as from an editor or a second window.
    pub(crate) fn mark_others(&self, changes: &mut [Change], writes: &CellWrites) {
        let Ok(root) = self.root() else { return };
        let mut folders = BTreeSet::new();
        // They are sorted, so this meets a folder after its files.
        for change in changes.iter_mut().rev() {
            let old_inode = change.before.as_ref().map(|version| version.stamp.inode);
            let about = || root.read(&change.path)?.metadata();
            change.is_anothers = match change.after.as_ref().map(|version| version.stamp.kind) {
                Some(Kind::File) => about().is_ok_and(|file| writes.is_anothers(&file, old_inode)),
                Some(Kind::Folder) => folders.contains(&change.path),
                Some(Kind::Link) | None => false,
            };
            folders.extend(change.path.parent().filter(|_| change.is_anothers).map(Path::to_owned));
        }
    }

    /// Tells other sessions of changes that this one may have made since `began`.
    pub(crate) fn claim(&self, changes: &mut [Change], began: SystemTime) {
        if !changes.is_empty()
            && let Err(cause) = self.root().and_then(|root| self.claims.add(&root.path, changes, began))
        {
            tracing::debug!(%cause, "other sessions can't be told of these changes");
        }
    }

    /// Returns the changes that reverse `steps`, and the paths that can't go all the way back.
    fn plan<'a>(
        &self,
        root: &Root,
        steps: &'a [Vec<Change>],
        contested: &BTreeSet<&Path>,
        held: &BTreeSet<&Path>,
    ) -> (Vec<Change>, Left<'a>) {
        let mut unkept = BTreeSet::new();
        loop {
            let Plan { wanted, left } = Plan::new(steps, &self.index, |path| {
                if self.config.sandbox().is_some_and(|sandbox| sandbox.is_protected(&root.path.join(path))) {
                    Some("The sandbox protects these")
                } else if contested.contains(path) {
                    Some("Another session's cell ran at the same time and may have written these")
                } else if held.contains(path) {
                    Some(HELD)
                } else {
                    unkept.contains(path).then_some("These could not be kept for a redo")
                }
            });
            let mut saver = Saver::new(root, &self.contents, None);
            let (mut planned, mut failed) = (Vec::new(), Vec::new());
            for (path, after) in wanted {
                let mut before = self.index.get(path).cloned();
                if is_same(before.as_ref(), after) {
                    continue;
                }
                // Whatever is replaced, a redo must be able to bring back.
                if let Some(now) = before.as_mut().filter(|now| !now.can_be_restored()) {
                    let fits = self.contents.used() + now.stamp.size <= self.config.options.max_history_bytes;
                    let Some(blob) = fits.then(|| saver.save(path, now).ok()).flatten() else {
                        failed.push(path);
                        continue;
                    };
                    now.content = Content::Saved(blob);
                }
                planned.push(Change::new(path, before, after.cloned()));
            }
            if failed.is_empty() {
                return (planned, left);
            }
            // Other files may have to stay with those, such as a database's journal.
            unkept.extend(failed);
        }
    }

    /// Reverses the changes of `steps`, the latest step first, except where a file is no longer as they left it.
    ///
    /// `resuming` has the Unix sessions of the kernels whose memory goes back too.
    pub(crate) fn take_back(
        &mut self,
        steps: &[Vec<Change>],
        resuming: &[Pid],
        is_redo: bool,
    ) -> io::Result<TakenBack> {
        let root = Root::made(&self.config.workspace.cwd, self.config.workspace.sandbox.as_deref())?;
        self.scan(&mut || false);
        let began = SystemTime::now();
        let changes = &steps.concat();
        let mut contested = self.claims.contested(&root.path, changes);
        contested.retain(|path| !self.index.is_shared_index(path));
        let connections = Connections::of(&root, changes, resuming);
        let is_held = |change: &&Change| connections.forbid_reversing(change, &self.uses.anchors, &self.uses.locked);
        let held: BTreeSet<_> = changes.iter().filter(is_held).map(Change::path).collect();
        let (planned, left) = self.plan(&root, steps, &contested, &held);
        let left_held: Vec<_> = left.iter().filter(|(_, why)| **why == HELD).map(|(path, _)| *path).collect();
        let must_memory_stay = left_held.iter().any(|path| connections.is_own(path));
        // What a redo leaves out, no later one could bring back.
        if is_redo && !left_held.is_empty() {
            let paths = listed(left_held.iter().map(|path| path.display()));
            return Err(io::Error::other(format!("{HELD}: {paths}. Close them there, and redo again")));
        }
        let is_disputed =
            |change: &&Change| change.is_anothers || contested.contains(change.path()) || held.contains(change.path());
        let mut disputed: Vec<_> = changes.iter().filter(is_disputed).map(Change::path).collect();
        disputed.retain(|path| left.contains_key(path));
        // A redo replaces only what its undo brought back.
        let backup = if is_redo { None } else { back_up(&self.lasting, &planned, &disputed, changes, &self.index)? };
        let applied = apply(&root, &planned, &self.contents.path().with_file_name(""), &self.uses, &connections, false);
        let mut written = self.scan_knowing(&planned, &mut || false);
        self.claim(&mut written, began);
        let applied = applied?;
        let mut left = explain(&left, &planned);
        left.extend((!left_held.is_empty()).then(|| RETRY.into()));
        let backup = backup.map(|Backup { folder, note }| {
            left.extend(note);
            folder.keep()
        });
        let failed = listed(applied.failed.iter().map(|(path, cause)| format!("{} ({cause})", path.display())));
        left.extend((!failed.is_empty()).then(|| format!("These could not be written: {failed}.")));
        let paths = applied.done.iter().filter_map(Change::file_name);
        let open = paths.filter(|path| applied.open.contains(&root.path.join(path))).collect();
        Ok(TakenBack { applied: applied.done, left, open, must_memory_stay, backup })
    }
}

/// Puts files' contents in the history.
pub(super) struct Saver<'a> {
    root: &'a Root,
    contents: &'a Arc<Contents>,
    pack: OpenPack,
    /// With none, it copies whatever it is given.
    deadline: Option<Instant>,
    copied: u64,
}

impl<'a> Saver<'a> {
    pub(super) fn new(root: &'a Root, contents: &'a Arc<Contents>, deadline: Option<Instant>) -> Self {
        Self { root, contents, pack: OpenPack::default(), deadline, copied: 0 }
    }

    pub(super) fn save(&mut self, path: &Path, version: &Version) -> io::Result<Blob> {
        let size = version.stamp.size;
        let is_late =
            self.deadline.is_some_and(|deadline| Instant::now() > deadline || self.copied + size > COPIED_BYTES);
        if version.stamp.kind != Kind::File || (is_late && size <= SMALL_BYTES) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        let file = self.root.read(path)?;
        if is_late {
            return self.contents.hold(&file, self.root.place(path, false)?, &version.stamp);
        }
        self.copied += size;
        self.contents.copy(&file, size, &mut self.pack)
    }
}
