//! The latest cells of a session, across its kernels, each with what it takes to undo it.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use parking_lot::Mutex;

use crate::api::history::FileChanges;
use crate::api::options::size;
use crate::config::Config;
use crate::history::{Change, FolderCopy, Line, Record, RecordedCell, Tracker, combine, summary};
use crate::kernel::KeptCheckpoint;
use crate::sandbox::CellWrites;

/// What an undo of a cell does to its kernel's variables.
pub(super) enum Variables {
    /// The cell left them as they were.
    Unchanged,
    GoBackTo(KeptCheckpoint),
    /// The kernel has no checkpoints, or could not make one.
    Stay,
}

pub(super) struct Step {
    /// Its number in the record.
    pub(super) id: u64,
    pub(super) kernel: String,
    pub(super) cell: u64,
    pub(super) files: Vec<Change>,
    /// The names of the tools that it called.
    pub(super) calls: Vec<String>,
    pub(super) variables: Variables,
    /// Another cell or command ran at the same time, so its files may be counted as that one's.
    pub(super) has_overlapped: bool,
}

impl Step {
    pub(super) fn new(kernel: String, cell: u64, calls: Vec<String>, variables: Variables) -> Self {
        // JSON's readers keep 53 bits.
        Self { id: crate::random() >> 11, kernel, cell, files: Vec::new(), calls, variables, has_overlapped: false }
    }
}

/// What one undo took away.
pub(super) struct Redo {
    /// The oldest is first.
    pub(super) steps: Vec<Step>,
    /// What the undo did to files.
    pub(super) files: Vec<Change>,
    /// By kernel: the variables as they were before the undo.
    pub(super) variables: Vec<(String, KeptCheckpoint)>,
}

/// What a fork with `files` knows of its parent.
pub(super) struct Origin {
    pub(super) copy: Mutex<FolderCopy>,
    pub(super) timeline: Weak<Mutex<Timeline>>,
}

/// What is known so far of a cell that is running.
#[derive(Default)]
pub(super) struct Running {
    changes: Vec<Change>,
    has_overlapped: bool,
    began: Option<SystemTime>,
    writes: Option<CellWrites>,
}

pub(super) type Found = Arc<Mutex<Running>>;

/// Its methods block.
pub(super) struct Timeline {
    config: Arc<Config>,
    /// It is made at the first cell. The error says why files have no history.
    tracker: Option<Result<Tracker, String>>,
    notes: Vec<String>,
    running: Vec<Weak<Mutex<Running>>>,
    pub(super) done: VecDeque<Step>,
    pub(super) undone: Vec<Redo>,
    pub(super) record: Record,
}

impl Timeline {
    pub(super) fn new(config: Arc<Config>, record: Option<PathBuf>) -> Self {
        let (done, record) = (VecDeque::new(), Record::new(record));
        Self { config, tracker: None, notes: Vec::new(), running: Vec::new(), done, undone: Vec::new(), record }
    }

    pub(super) fn is_on(&self) -> bool {
        self.config.options.history > 0
    }

    pub(super) fn tracker(&mut self) -> Option<&mut Tracker> {
        self.tracker.as_mut()?.as_mut().ok()
    }

    /// Frees its files and checkpoints.
    pub(super) fn clear(&mut self) {
        *self = Self::new(self.config.clone(), None);
    }

    fn scan(&mut self) -> Vec<Change> {
        let tracker = self.tracker.get_or_insert_with(|| {
            let tell = |why: &String| self.notes.push(format!("Undo does not cover files here, since {why}."));
            Tracker::new(self.config.clone()).inspect_err(tell)
        });
        let Ok(tracker) = tracker else { return Vec::new() };
        let mut oldest_first = self.done.iter_mut();
        let mut make_room =
            || oldest_first.any(|step| step.files.iter_mut().map(Change::drop_contents).filter(|&had| had).count() > 0);
        let changes = tracker.scan(&mut make_room);
        self.notes.append(&mut tracker.notes);
        changes
    }

    /// Gives the changes so far to the oldest cell that is running, if any is. The host's own write is not among them.
    fn scan_between(&mut self, written: Option<&Path>) {
        let mut changes =
            if self.tracker().is_some_and(|tracker| tracker.is_quiet()) { Vec::new() } else { self.scan() };
        let root = self.config.workspace.cwd.canonicalize().unwrap_or_default();
        if let Some(written) =
            written.and_then(|path| Some(path.canonicalize().ok()?.strip_prefix(root).ok()?.to_owned()))
        {
            changes.retain(|change| !written.starts_with(change.path()));
        }
        self.running.retain(|found| found.strong_count() > 0);
        if let Some(oldest) = self.running.iter().find_map(Weak::upgrade) {
            oldest.lock().changes.extend(changes);
        }
    }

    /// Before and after `write_file`, so that an undo of a cell that runs meanwhile leaves the file alone.
    pub(super) fn catch_up(&mut self, written: Option<&Path>) {
        if self.running.iter().any(|found| found.strong_count() > 0) {
            self.scan_between(written);
        }
    }

    /// Before a cell. What has changed until now was done by a cell that is running, or else by someone else.
    pub(super) fn begin(&mut self) -> Found {
        self.undone.clear();
        self.scan_between(None);
        let writes = self.config.sandbox().and_then(|sandbox| sandbox.follow_writes());
        let found = Found::new(Running { began: Some(SystemTime::now()), writes, ..Running::default() }.into());
        self.running.push(Arc::downgrade(&found));
        if self.running.len() > 1 {
            self.running.iter().filter_map(Weak::upgrade).for_each(|each| each.lock().has_overlapped = true);
        }
        found
    }

    /// After a cell: finds its files, adds it, and returns what its outcome must say.
    pub(super) fn end(
        &mut self,
        found: &Found,
        mut step: Step,
        cell: Option<RecordedCell>,
    ) -> (Option<FileChanges>, Vec<String>) {
        let changes = self.scan();
        self.running.retain(|other| !other.ptr_eq(&Arc::downgrade(found)));
        let found = std::mem::take(&mut *found.lock());
        step.has_overlapped = found.has_overlapped;
        step.files = combine(found.changes.into_iter().chain(changes));
        // A tool and a merge write from outside the sandbox, for the cell.
        let writes = found.writes.filter(|_| cell.is_some() && step.calls.is_empty());
        if let Some((tracker, writes)) = self.tracker().zip(writes) {
            tracker.mark_others(&mut step.files, &writes);
        }
        if let Some((tracker, began)) = self.tracker().zip(found.began) {
            tracker.claim(&mut step.files, began);
        }
        let files = summary(&step.files, |name| self.config.redactor.of(name));
        let has_effects =
            !step.files.is_empty() || !step.calls.is_empty() || !matches!(step.variables, Variables::Unchanged);
        if let Some(cell) = cell.filter(|cell| has_effects || cell.error.is_none()) {
            self.write(Line::Cell(Box::new(cell)));
        }
        self.done.push_back(step);
        if self.done.len() > size(self.config.options.history) {
            self.done.pop_front();
        }
        let is_followed = self.tracker().is_some_and(|tracker| !tracker.has_given_up());
        (is_followed.then_some(files), std::mem::take(&mut self.notes))
    }

    pub(super) fn write(&mut self, line: Line) {
        self.notes.extend(self.record.add(line, &self.config.workspace));
    }
}
