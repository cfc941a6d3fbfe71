//! What a kernel has done that `state_dir` does not have yet. It does no I/O.

use std::time::{Duration, Instant, SystemTime};

use crate::snapshot::Origin;
use crate::store::Progress;

/// Each change to the variables makes a new revision. An instance that starts empty is at revision 0.
#[derive(Default)]
pub(super) struct Unsaved {
    progress: Progress,
    /// The last cell that changed the variables was stopped before its end.
    is_cut_short: bool,
    /// The latest revision that a save was begun for.
    tried: u64,
    /// The latest revision that the folder has.
    saved: u64,
    /// When the oldest change that no save was begun for began.
    since: Option<Instant>,
    /// At the last save, threads or timers could still change the variables.
    may_change: bool,
}

impl Unsaved {
    /// For an instance that has just got the variables of `origin`. Cell numbers start again in each run.
    pub(super) fn restored(origin: &Origin, is_same_run: bool) -> Self {
        let revision = origin.revision;
        let own = is_same_run.then_some(origin);
        Self {
            progress: Progress { revision, cell: own.map_or(0, |origin| origin.cell), ..Progress::default() },
            is_cut_short: own.is_some_and(|origin| origin.is_cut_short),
            tried: revision,
            saved: revision,
            ..Self::default()
        }
    }

    pub(super) fn progress(&self) -> &Progress {
        &self.progress
    }

    pub(super) fn begin_cell(&mut self, cell: u64) {
        self.progress.unfinished = Some(cell);
    }

    /// The variables are as they were before the cell, and its caller has been told.
    pub(super) fn undo_cell(&mut self) {
        self.progress.unfinished = None;
    }

    /// The variables are as the cell left them.
    pub(super) fn end_cell(&mut self, took: Duration, is_cut_short: bool) {
        if let Some(cell) = self.progress.unfinished.take() {
            self.progress.cell = cell;
            self.is_cut_short = is_cut_short;
        }
        self.change(took);
    }

    /// Work that took this long has changed the variables.
    pub(super) fn change(&mut self, took: Duration) {
        // By the clock, so that a kernel which started empty never reaches the number of an older one's save.
        let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_micros().try_into().unwrap_or(0));
        self.progress.revision = now.max(self.progress.revision.saturating_add(1));
        self.since = self.since.or_else(|| Instant::now().checked_sub(took));
    }

    /// The age of the oldest change that no save was begun for.
    pub(super) fn untried_for(&self) -> Option<Duration> {
        (self.tried < self.progress.revision).then(|| self.since.map(|since| since.elapsed()).unwrap_or_default())
    }

    /// Whether the kernel may hold anything that the folder lacks.
    pub(super) fn is_ahead(&self) -> bool {
        self.saved < self.progress.revision || self.may_change
    }

    /// Completes the origin of a save that begins now.
    pub(super) fn begin_save(&mut self, origin: Origin) -> Origin {
        self.tried = self.progress.revision;
        self.since = None;
        Origin { cell: self.progress.cell, revision: self.tried, is_cut_short: self.is_cut_short, ..origin }
    }

    /// The save gave way to a request, and is due again.
    pub(super) fn call_off_save(&mut self) {
        self.tried = self.saved;
        self.since = Some(Instant::now());
    }

    pub(super) fn end_save(&mut self, revision: u64, may_change: bool) {
        self.saved = revision;
        self.may_change = may_change;
    }

    /// Records how the latest save went. Returns whether that is news.
    pub(super) fn set_error(&mut self, error: Option<String>) -> bool {
        std::mem::replace(&mut self.progress.save_error, error) != self.progress.save_error
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::Unsaved;
    use crate::snapshot::Origin;

    fn origin() -> Origin {
        serde_json::from_str(r#"{"cell": 0, "time_ms": 0, "setup": 0}"#).unwrap()
    }

    fn after_cell(is_cut_short: bool) -> Unsaved {
        let mut unsaved = Unsaved::default();
        unsaved.begin_cell(7);
        unsaved.end_cell(Duration::ZERO, is_cut_short);
        unsaved
    }

    #[test]
    fn saved_variables_are_saved_again_only_if_they_can_change_unasked() {
        for may_change in [false, true] {
            let mut unsaved = after_cell(false);
            let saved = unsaved.begin_save(origin());
            assert!(unsaved.is_ahead() && unsaved.untried_for().is_none());
            unsaved.end_save(saved.revision, may_change);
            assert_eq!(unsaved.is_ahead(), may_change);
        }
    }

    #[test]
    fn a_change_during_a_save_is_not_counted_as_saved() {
        let mut unsaved = after_cell(false);
        let saved = unsaved.begin_save(origin());
        unsaved.change(Duration::ZERO);
        unsaved.end_save(saved.revision, false);
        assert!(unsaved.is_ahead() && unsaved.untried_for().is_some());
    }

    #[test]
    fn revisions_go_on_in_the_next_run_and_cell_numbers_do_not() {
        let saved = after_cell(true).begin_save(origin());
        assert_eq!((saved.cell, saved.is_cut_short), (7, true));
        let mut next = Unsaved::restored(&saved, false);
        assert!(!next.is_ahead());
        next.change(Duration::ZERO);
        let again = next.begin_save(origin());
        assert_eq!((again.cell, again.revision > saved.revision, again.is_cut_short), (0, true, false));
    }
}
