//! Keeps cells from leaving behind what would run outside the sandbox, such as a Git hook.
//!
//! A read-only mount does that for a path that exists, where there are mounts. Any other path is compared with a
//! record, and put back. The user edits these files too, so a change is put back only if a cell can have made it.
//!
//! # How files are protected
//!
//! One that exists when a kernel starts is read-only, where there are namespaces. Any other is compared after each cell
//! and at the end, and put back. The changed version goes to `.evalcell-rejected`, and a note says so. `git init`
//! works, and until a mount covers the configuration, so do settings that run nothing, such as `git remote add`. A
//! checkout or a rebase can't change a protected file that Git tracks, and may stop halfway. If your project tracks
//! one, give its full path to `--allow-write`.
//!
//! Your own edits stay, since the host hears which files a sandbox's processes open for writing. It can't tell who
//! moved an older file to such a path, or removed one during a cell, so it undoes those. On macOS it undoes any change
//! during a cell, and none between cells.
//!
//! A sandbox marks its folders in `evalcell/sandboxed` under `XDG_STATE_HOME`. With no sandbox, evalcell then runs a
//! `.venv` that it could have changed only if you activate it, give it to `--python`, or delete the mark.

mod activity;
mod harmless;
mod paths;
mod put_back;
mod record;

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use parking_lot::Mutex;
use rustix::process::Pid;

use self::activity::Activity;
pub(super) use self::paths::Protected;
use self::put_back::REJECTED;
use self::record::{CLOCK_TICK, Entry, Record};
use crate::process::system;

const MAX_NAMED: usize = 5;
/// A cell that has made very many files needs more than one pass.
const MAX_PASSES: usize = 8;

/// An inode and its time of birth, which tell one file from its successor.
type Identity = (u64, Option<SystemTime>);

#[derive(derive_more::Debug)]
#[debug("Guard")]
pub(crate) struct Guard {
    protected: Protected,
    state: Mutex<State>,
    /// How many cells are running, and whether any has been since the last look. No disk is read under this lock.
    cells: Mutex<(usize, bool)>,
    activity: Mutex<Activity>,
}

struct State {
    record: Record,
    looked_at: SystemTime,
    /// The first processes of the kernels.
    leaders: Vec<Pid>,
    /// The paths that every running kernel has read-only. `None` before the first starts.
    mounted: Option<Vec<(PathBuf, Identity)>>,
    /// What has been put back since the last outcome, and what could not be.
    undone: BTreeSet<String>,
}

/// A cell is running while this lives.
pub(crate) struct Watch(Arc<Guard>);

impl Guard {
    /// Sessions in the same folders share one, or each would put back what the other has put back. It blocks.
    pub(super) fn of(protected: Protected) -> Arc<Self> {
        static ALL: Mutex<Vec<Weak<Guard>>> = Mutex::new(Vec::new());
        let mut all = ALL.lock();
        all.retain(|guard| guard.strong_count() > 0);
        if let Some(guard) = all.iter().filter_map(Weak::upgrade).find(|guard| guard.protected == protected) {
            return guard;
        }
        let state = State {
            record: Record::new(&protected, &Record::default()),
            looked_at: SystemTime::now(),
            leaders: Vec::new(),
            mounted: None,
            undone: BTreeSet::new(),
        };
        let mut activity = Activity::default();
        activity.renew(state.looked_at, state.record.inodes());
        let (state, activity) = (Mutex::new(state), Mutex::new(activity));
        let guard = Arc::new(Self { protected, state, cells: Mutex::default(), activity });
        all.push(Arc::downgrade(&guard));
        guard
    }

    pub(super) fn protects(&self, real: &Path) -> bool {
        self.protected.has(real)
    }

    /// Hears of a kernel that has started.
    #[cfg(target_os = "linux")]
    pub(super) fn follow(&self, leader: Pid) {
        let mut state = self.state.lock();
        state.leaders.retain(|&old| system::is_alive(old));
        state.leaders.push(leader);
    }

    /// Hears that a process is about to change the file that has this inode.
    #[cfg(target_os = "linux")]
    pub(super) fn touch(&self, inode: u64) {
        self.activity.lock().touch(inode);
    }

    /// Hears that a process is about to make a file or a link.
    #[cfg(target_os = "linux")]
    pub(super) fn create(&self, path: PathBuf) {
        self.activity.lock().create(path);
    }

    /// The paths that a new kernel must get read-only. It blocks briefly.
    pub(super) fn paths_to_mount(&self) -> Vec<PathBuf> {
        let paths = self.protected.to_mount();
        let mut state = self.state.lock();
        if !state.leaders.is_empty() && !state.leaders.iter().any(|&leader| system::is_alive(leader)) {
            (state.leaders, state.mounted) = (Vec::new(), None);
        }
        let now: Vec<_> = paths.iter().filter_map(|path| Some((path.clone(), identity(path)?))).collect();
        state.mounted.get_or_insert_with(|| now.clone()).retain(|mount| now.contains(mount));
        paths
    }

    /// Takes in the user's changes, before a kernel runs anything. It blocks.
    pub(crate) fn watch(self: &Arc<Self>) -> Watch {
        self.look();
        let mut cells = self.cells.lock();
        *cells = (cells.0 + 1, true);
        Watch(self.clone())
    }

    /// Puts back what cells have changed. It blocks.
    fn look(&self) {
        let mut state = self.state.lock();
        let had_cell = {
            let mut cells = self.cells.lock();
            let is_running = cells.0 > 0;
            std::mem::replace(&mut cells.1, is_running)
        };
        let began = SystemTime::now();
        let mut now = Record::new(&self.protected, &state.record);
        for _ in 0..MAX_PASSES {
            if !self.put_back(&mut state, &now, had_cell) {
                break;
            }
            now = Record::new(&self.protected, &now);
        }
        // A mount goes with the file that it covers, when the user's editor replaces that.
        state.mounted.iter_mut().for_each(|mounts| mounts.retain(|(path, old)| identity(path) == Some(*old)));
        self.activity.lock().renew(began, now.inodes());
        (state.record, state.looked_at) = (now, began);
    }

    /// Returns whether it has changed anything.
    fn put_back(&self, state: &mut State, now: &Record, had_cell: bool) -> bool {
        let paths: BTreeSet<_> = state.record.entries.keys().chain(now.entries.keys()).cloned().collect();
        let mut has_changed = false;
        for path in &paths {
            let (old, new) = (state.record.content(path), now.content(path));
            let is_mounted = state.mounted.iter().flatten().any(|(mount, _)| path.starts_with(mount));
            let is_uncertain =
                (old.is_none() && state.record.is_cut) || (new.is_none() && (now.is_cut || is_repository_gone(path)));
            if old == new || is_mounted || is_uncertain || harmless::is_harmless(path, old, new) {
                continue;
            }
            if !self.may_be_cells(state, state.record.entries.get(path), now.entries.get(path), had_cell) {
                continue;
            }
            let Some(root) = self.protected.root_of(path) else { continue };
            let removed = new.map_or(Ok(()), |_| put_back::set_aside(root, path));
            let result = removed.and_then(|()| old.map_or(Ok(()), |old| put_back::restore(path, old)));
            has_changed |= result.is_ok();
            let shown = path.strip_prefix(root).unwrap_or(path).display();
            if state.undone.len() < MAX_NAMED {
                state.undone.insert(
                    result.map_or_else(|cause| format!("{shown} (which failed: {cause})"), |()| shown.to_string()),
                );
            }
        }
        has_changed
    }

    /// Whether a cell can have made this change. The listener hears of no removal and no move, and macOS has none.
    fn may_be_cells(&self, state: &State, old: Option<&Entry>, new: Option<&Entry>, had_cell: bool) -> bool {
        let Some(new) = new.filter(|_| cfg!(target_os = "linux")) else { return had_cell };
        let is_same_file = old.is_some_and(|old| (old.inode, old.born) == (new.inode, new.born));
        let is_moved_in = !is_same_file && new.born < state.looked_at.checked_sub(CLOCK_TICK);
        let activity = self.activity.lock().clone();
        (is_moved_in && !state.leaders.is_empty()) || activity.explains(new)
    }
}

impl Watch {
    /// Puts back what the cell has changed, for a later outcome to name. It blocks.
    pub(crate) fn leave(self) {
        let guard = self.0.clone();
        drop(self);
        guard.look();
    }

    /// As [`leave`](Self::leave), and returns a note if anything has been put back.
    pub(crate) fn end(self) -> Option<String> {
        let guard = self.0.clone();
        self.leave();
        let undone = Vec::from_iter(std::mem::take(&mut guard.state.lock().undone));
        (!undone.is_empty()).then(|| {
            format!(
                "The sandbox protects files that would later run outside it, so it put these back as they were: {}. \
                If Git changed one, leave it out of your commit. The changed versions are in {REJECTED}. Only the user can allow such a change, by naming the full path \
                with --allow-write (sandbox.write).",
                undone.join(", ")
            )
        })
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.cells.lock().0 -= 1;
    }
}

/// For a session that is dropped with no `close`.
impl Drop for Guard {
    fn drop(&mut self) {
        self.look();
    }
}

fn identity(path: &Path) -> Option<Identity> {
    path.symlink_metadata().ok().map(|about| (about.ino(), about.created().ok()))
}

/// A cell may delete a whole repository, or a submodule or worktree of one. Its settings are then of no use.
fn is_repository_gone(path: &Path) -> bool {
    let is_gits = path.iter().any(|part| part.to_string_lossy().ends_with(".git"));
    let own = path.ancestors().find(|folder| folder.ends_with("hooks")).unwrap_or(path).parent();
    is_gits && !path.ends_with(".git") && own.is_some_and(|folder| !folder.join("HEAD").exists())
}
