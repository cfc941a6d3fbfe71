//! When and how the supervisor saves the variables in `state_dir`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::checkpoints::Loss;
use super::clock::{End, Ending, Stop};
use super::guard::{KILL_LIMIT, bounded};
use super::live::Live;
use super::memory::{BUSY_PERIOD, MemoryWatch};
use super::supervisor::Supervisor;
use super::variables::{Asker, Limits};
use crate::api::options::time_limit;
use crate::api::variables::{VariableReply, VariableRequest};
use crate::kernel::{Capability, Launch};
use crate::runtime::detach;
use crate::snapshot::{Manifest, scratch_file};
use crate::store::Shelf;

/// How long a kernel must be quiet before it is saved, so that a burst of cells causes one save.
const QUIET: Duration = Duration::from_millis(200);
/// Work that began this long ago is saved with no wait for quiet.
const MAX_AGE: Duration = Duration::from_secs(5);
/// How long a request waits for a save inside the kernel, which is then called off.
const SAVE_PATIENCE: Duration = Duration::from_millis(2);
/// The same for an overdue one, or a kernel that is never quiet would never be saved.
const OVERDUE_PATIENCE: Duration = Duration::from_millis(100);
/// The same for a fork. Calling it off would not free the kernel, unless a task of a cell is holding that.
const FORK_PATIENCE: Duration = Duration::from_secs(1);
/// A save that is called off must not cost the kernel, even if it is inside a slow built-in.
const MIN_GRACE: Duration = Duration::from_secs(10);

/// What one kernel has yet to save. Each change to the variables makes a new revision.
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub(super) struct Autosave {
    pub(super) shelf: Arc<Shelf>,
    revision: u64,
    /// The latest that a save was begun for, and the latest that the folder has.
    tried: u64,
    saved: u64,
    /// When the oldest work that no save was begun for did.
    unsaved_since: Option<Instant>,
    pub(super) last_cell: u64,
    /// The folder's file is from this session, and so has its cell numbers.
    pub(super) is_own: bool,
    /// The folder has variables for the next instance, as far as is known.
    pub(super) has_saved: bool,
    /// The next instance starts empty, whatever the folder has.
    pub(super) starts_afresh: bool,
    /// A save has ended the kernel, so it is saved only when it stops anyway.
    is_harmful: bool,
    /// The cause that was last told of.
    fault: Option<String>,
    saving: Option<Saving>,
}

/// A save that no longer needs the kernel. Dropping it calls it off.
struct Saving {
    revision: u64,
    task: JoinHandle<Result<(), String>>,
    _cancel: tokio_util::sync::DropGuard,
}

/// What a save has when it lets go of the kernel.
enum Begun {
    InCopy(Live),
    Written(VariableReply),
}

enum Setback {
    /// A request came first.
    CalledOff,
    Failed(String),
}

impl Autosave {
    pub(super) fn new(shelf: Arc<Shelf>) -> Self {
        Self {
            shelf,
            revision: 0,
            tried: 0,
            saved: 0,
            unsaved_since: None,
            last_cell: 0,
            is_own: false,
            has_saved: false,
            starts_afresh: false,
            is_harmful: false,
            fault: None,
            saving: None,
        }
    }

    /// For a new instance. Says whether the folder has all that the last one had.
    pub(super) fn start_over(&mut self) -> bool {
        let is_current = self.saved == self.revision;
        (self.revision, self.tried, self.saved) = (0, 0, 0);
        self.unsaved_since = None;
        self.starts_afresh = false;
        is_current
    }

    /// How long the kernel must stay quiet for a save to begin, if one should.
    pub(super) fn due_in(&self) -> Option<Duration> {
        (self.tried < self.revision && self.saving.is_none() && !self.is_harmful).then_some(QUIET)
    }

    pub(super) fn is_overdue(&self) -> bool {
        self.due_in().is_some() && self.unsaved_since.is_some_and(|since| since.elapsed() > MAX_AGE)
    }

    /// Whether an instance that started now would get variables.
    pub(super) fn will_restore(&self) -> bool {
        self.has_saved || self.saving.is_some()
    }

    /// Waits for the save that is under way, or for ever. Dropping the future loses nothing.
    pub(super) async fn finished(&mut self) -> Result<(), String> {
        let Some(saving) = &mut self.saving else { return std::future::pending().await };
        let result = (&mut saving.task).await.unwrap_or_else(|panic| Err(panic.to_string()));
        if result.is_ok() {
            self.saved = saving.revision;
            self.is_own = true;
            self.has_saved = true;
        }
        self.saving = None;
        result
    }
}

impl Supervisor {
    /// Work that took this long has changed the variables. `cell` is its number, if it was one.
    pub(super) fn note_change(&mut self, cell: Option<u64>, took: Duration) {
        let Some(autosave) = &mut self.autosave else { return };
        autosave.revision += 1;
        autosave.last_cell = cell.unwrap_or(autosave.last_cell);
        autosave.unsaved_since = autosave.unsaved_since.or_else(|| Instant::now().checked_sub(took));
    }

    /// Tells of a failure, unless the last save had the same.
    pub(super) fn report_save(&mut self, result: Result<(), String>) {
        let Some(autosave) = &mut self.autosave else { return };
        let fault = result.err().map(|cause| format!("{:.500}", self.config.redactor.of(cause)));
        if let Some(cause) = fault.as_ref().filter(|_| fault != autosave.fault) {
            tracing::warn!(session = self.config.options.name, kernel = self.entry.name, cause, "state not saved");
            let note = format!("The variables could not be saved in state_dir ({cause}). Any earlier save stands.");
            self.queue.unreported(|unreported| unreported.add_notes([note]));
        }
        autosave.fault = fault;
    }

    pub(super) async fn finish_saving(&mut self) {
        if let Some(autosave) = self.autosave.as_mut().filter(|autosave| autosave.saving.is_some()) {
            let result = autosave.finished().await;
            self.report_save(result);
        }
    }

    /// Saves even if no cell has run since the last save, since threads and timers may have.
    pub(super) async fn save_before_stop(&mut self) {
        self.finish_saving().await;
        if self.autosave.as_ref().is_some_and(|autosave| autosave.revision > 0) {
            self.begin_saving(true).await;
            self.finish_saving().await;
        }
    }

    /// For a reset.
    pub(super) async fn discard_saved(&mut self) {
        let Some(old) = self.autosave.take() else { return };
        let shelf = old.shelf.clone();
        let mut autosave = Autosave::new(shelf.clone());
        drop(old);
        if let Err(cause) = on_disk(KILL_LIMIT, move || shelf.clear()).await {
            autosave.starts_afresh = true;
            let note = format!("The reset could not delete the variables in state_dir ({cause}).");
            self.queue.unreported(|unreported| unreported.add_notes([note]));
        }
        self.autosave = Some(autosave);
    }

    /// Returns once the kernel is free again. Only the last save keeps a request waiting.
    pub(super) async fn begin_saving(&mut self, is_last: bool) {
        let Some(autosave) = self.autosave.as_mut().filter(|_| self.live.is_some()) else { return };
        let patience = if autosave.is_overdue() { OVERDUE_PATIENCE } else { SAVE_PATIENCE };
        let (shelf, revision) = (autosave.shelf.clone(), autosave.revision);
        let tried = std::mem::replace(&mut autosave.tried, revision);
        autosave.unsaved_since = None;
        let manifest = Manifest {
            language: self.entry.kernel.language().into(),
            origin: Some(shelf.origin(autosave.last_cell)),
            ..Manifest::default()
        };
        let folder = if self.config.sandbox.is_some() { self.config.exchange() } else { shelf.scratch_folder() };
        let records = match scratch_file(folder, None).await {
            Ok(file) => file,
            Err(error) => return self.report_save(Err(error.to_string())),
        };
        let draft = Draft { asker: self.asker(), shelf, manifest, records, cancel: CancellationToken::new() };
        let begun = match self.copy_for_saving(is_last).await {
            Some(copied) => copied,
            None => self.write_in_kernel(draft.request(), Some(patience).filter(|_| !is_last)).await,
        };
        let Some(autosave) = &mut self.autosave else { return };
        match begun {
            Err(Setback::CalledOff) => {
                autosave.tried = tried;
                autosave.unsaved_since = Some(Instant::now());
            }
            Ok(begun) => {
                let cancel = draft.cancel.clone().drop_guard();
                autosave.saving = Some(Saving { revision, task: tokio::spawn(draft.finish(begun)), _cancel: cancel });
            }
            Err(Setback::Failed(cause)) => self.report_save(Err(cause)),
        }
    }

    /// A copy spares the kernel the time, the memory, and whatever its objects do as they are saved. `None` if it can't fork.
    async fn copy_for_saving(&mut self, is_last: bool) -> Option<Result<Begun, Setback>> {
        let live = self.live.as_mut().filter(|_| self.entry.has(Capability::Fork))?;
        let launch = Launch { is_for_saving: true, ..self.entry.launch(&self.config, self.config.output()) };
        let limit = time_limit(self.config.options.start_timeout_ms).unwrap_or(KILL_LIMIT);
        let instance = tokio::select! {
            biased;
            forked = bounded(Some(limit), live.instance.fork(launch, false)) => forked.ok()?.ok()?,
            () = self.queue.wanted_for(FORK_PATIENCE), if !is_last => return Some(Err(Setback::CalledOff)),
        };
        let mut copy = Live::new(instance, &self.entry, &self.config, None);
        // Its gauge counts the pages that it shares with the kernel.
        let limit = self.config.options.max_memory_bytes.map(|bytes| bytes.saturating_mul(2));
        copy.memory = MemoryWatch::new(copy.instance.memory_gauge(), limit);
        Some(Ok(Begun::InCopy(copy)))
    }

    /// It is called off when a request has waited for `patience`, and stopped short of the memory limit.
    async fn write_in_kernel(
        &mut self,
        request: VariableRequest,
        patience: Option<Duration>,
    ) -> Result<Begun, Setback> {
        let asker = self.asker();
        let Some(live) = &mut self.live else { return Err(Setback::CalledOff) };
        let options = &self.config.options;
        let limits = Limits {
            timeout: Some(self.config.save_limit()),
            grace: Some(time_limit(options.grace_ms).unwrap_or_default().max(MIN_GRACE)),
            cancel: CancellationToken::new(),
        };
        let room = options.max_memory_bytes.filter(|_| patience.is_some()).map(|bytes| bytes - bytes / 8);
        let mut nearly_full = MemoryWatch::new(live.instance.memory_gauge(), room);
        let own_watch = std::mem::replace(&mut live.memory, MemoryWatch::new(None, None));
        let mut is_full = false;
        let cancel = limits.cancel.clone();
        let call_off = async {
            tokio::select! {
                () = self.queue.wanted_for(patience.unwrap_or_default()), if patience.is_some() => {}
                _ = nearly_full.exceeded(BUSY_PERIOD) => is_full = true,
            }
            cancel.cancel();
            std::future::pending().await
        };
        let ending = tokio::select! {
            ending = asker.ask(live, request, limits) => ending,
            never = call_off => never,
        };
        live.memory = own_watch;
        match ending {
            Ending { end: End::Replied(_), stop: Some(Stop::Cancel), .. } if is_full => {
                Err(Setback::Failed("that needs more memory than max_memory_bytes leaves".into()))
            }
            Ending { end: End::Replied(_), stop: Some(Stop::Cancel), .. } => Err(Setback::CalledOff),
            ending @ Ending { end: End::Replied(_), .. } => {
                ending.into_reply().map(Begun::Written).map_err(Setback::Failed)
            }
            ending => {
                let cause = ending.into_reply().err().unwrap_or_default();
                self.autosave.iter_mut().for_each(|autosave| autosave.is_harmful = true);
                self.lose(Loss::Crash(format!("the kernel ended as its variables were saved ({cause})"))).await;
                Err(Setback::Failed("that ended the kernel, so from now on they are saved only when it stops".into()))
            }
        }
    }
}

/// All that a save needs, apart from the supervisor.
struct Draft {
    asker: Asker,
    shelf: Arc<Shelf>,
    manifest: Manifest,
    records: NamedTempFile,
    cancel: CancellationToken,
}

impl Draft {
    fn request(&self) -> VariableRequest {
        let max_bytes = self.asker.config.options.max_snapshot_bytes;
        VariableRequest::Snapshot { file: self.records.path().into(), max_bytes }
    }

    async fn finish(self, begun: Begun) -> Result<(), String> {
        let config = self.asker.config.clone();
        let reply = match begun {
            Begun::InCopy(mut copy) => {
                let limits = Limits {
                    timeout: Some(config.save_limit()),
                    grace: Some(Duration::ZERO),
                    cancel: self.cancel.clone(),
                };
                let ending = self.asker.ask(&mut copy, self.request(), limits).await;
                copy.kill().await;
                ending.into_reply()?
            }
            Begun::Written(reply) => reply,
        };
        let VariableReply::Saved { names, mut skipped, copies } = reply else {
            return Err("this kernel has no snapshots".into());
        };
        super::variables::tidy(&mut skipped, &config);
        let Self { shelf, manifest, records, cancel, .. } = self;
        let manifest = Manifest { saved: names, skipped, copies, ..manifest };
        let max_bytes = config.options.max_snapshot_bytes;
        on_disk(config.save_limit(), move || shelf.save(&manifest, records.as_file(), max_bytes, &cancel)).await
    }
}

/// A disk may never answer, as a lost mount does not.
async fn on_disk(limit: Duration, work: impl FnOnce() -> std::io::Result<()> + Send + 'static) -> Result<(), String> {
    bounded(Some(limit), detach(work)).await.map_err(|exit| exit.to_string())?.map_err(|cause| cause.to_string())
}
