//! The state of one kernel's saves in `state_dir`, and when the next is due.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio_util::sync::DropGuard;

use super::unsaved::Unsaved;
use crate::snapshot::Origin;
use crate::store::Shelf;

/// How long a kernel must be quiet before it is saved, so that a burst of cells causes one save.
const QUIET: Duration = Duration::from_millis(200);
/// Work that began this long ago is saved with no wait for quiet.
const MAX_AGE: Duration = Duration::from_secs(5);

pub(super) struct Autosave {
    pub(super) shelf: Arc<Shelf>,
    pub(super) unsaved: Unsaved,
    on_disk: OnDisk,
    /// An instance has started in this run, so `unsaved` knows more than the folder does.
    has_started: bool,
    /// A save has ended the kernel, so from now on it is saved only when it stops anyway.
    is_harmful: bool,
    saving: Option<Saving>,
}

/// What the folder has for the next instance, as far as is known.
#[derive(Clone, Copy, PartialEq, Eq)]
enum OnDisk {
    Nothing,
    /// A save from an earlier run, with that run's cell numbers.
    Earlier,
    Own,
    /// Whatever is there must not be restored.
    Obsolete,
}

/// A save that no longer needs the kernel. Dropping it cancels it.
struct Saving {
    revision: u64,
    /// Returns whether the variables may change with no request.
    task: JoinHandle<Result<bool, String>>,
    _cancel: DropGuard,
}

impl Autosave {
    pub(super) fn new(shelf: Arc<Shelf>) -> Self {
        let unsaved = Unsaved::default();
        Self { shelf, unsaved, on_disk: OnDisk::Nothing, has_started: false, is_harmful: false, saving: None }
    }

    /// An instance has started, with the variables of `origin` or else with none from the folder.
    pub(super) fn started(&mut self, origin: Option<&Origin>) {
        self.unsaved = origin.map(|origin| Unsaved::restored(origin, self.is_own())).unwrap_or_default();
        self.has_started = true;
        if origin.is_none() || !self.is_own() {
            self.on_disk = if origin.is_some() { OnDisk::Earlier } else { OnDisk::Nothing };
        }
    }

    pub(super) fn has_started(&self) -> bool {
        self.has_started
    }

    pub(super) fn is_own(&self) -> bool {
        self.on_disk == OnDisk::Own
    }

    /// The next instance starts empty, whatever the folder has.
    pub(super) fn start_afresh(&mut self) {
        self.on_disk = OnDisk::Obsolete;
    }

    pub(super) fn may_restore(&self) -> bool {
        self.on_disk != OnDisk::Obsolete
    }

    /// Whether an instance that started now would get variables.
    pub(super) fn will_restore(&self) -> bool {
        matches!(self.on_disk, OnDisk::Earlier | OnDisk::Own) || self.is_saving()
    }

    pub(super) fn mark_harmful(&mut self) {
        self.is_harmful = true;
    }

    pub(super) fn is_saving(&self) -> bool {
        self.saving.is_some()
    }

    pub(super) fn follow(&mut self, revision: u64, task: JoinHandle<Result<bool, String>>, cancel: DropGuard) {
        self.saving = Some(Saving { revision, task, _cancel: cancel });
    }

    /// How long the kernel must stay quiet for a save to begin, if one should.
    pub(super) fn due_in(&self) -> Option<Duration> {
        (self.unsaved.untried_for().is_some() && self.saving.is_none() && !self.is_harmful).then_some(QUIET)
    }

    pub(super) fn is_overdue(&self) -> bool {
        self.due_in().is_some() && self.unsaved.untried_for() > Some(MAX_AGE)
    }

    /// Waits for the save that is under way, or for ever. Dropping the future loses nothing.
    pub(super) async fn finished(&mut self) -> Result<(), String> {
        let Some(saving) = &mut self.saving else { return std::future::pending().await };
        let result = (&mut saving.task).await.unwrap_or_else(|panic| Err(panic.to_string()));
        if let Ok(may_change) = result {
            self.unsaved.end_save(saving.revision, may_change);
            if self.may_restore() {
                self.on_disk = OnDisk::Own;
            }
        }
        self.saving = None;
        result.map(drop)
    }
}
