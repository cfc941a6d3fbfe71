//! When and how the supervisor saves the variables in `state_dir`.

use std::sync::Arc;
use std::time::Duration;

use tempfile::NamedTempFile;
use tokio_util::sync::CancellationToken;

use super::autosave::Autosave;
use super::clock::{Attempt, Limits, Response, StopCause};
use super::guard::{KILL_LIMIT, bounded};
use super::live::Live;
use super::memory::{BUSY_PERIOD, MemoryWatch};
use super::recovery::Death;
use super::supervisor::Supervisor;
use super::unsaved::Unsaved;
use super::variables::{Asker, NO_SNAPSHOTS, tidy};
use crate::api::options::time_limit;
use crate::api::variables::{VariableReply, VariableRequest};
use crate::kernel::{Capability, Launch};
use crate::runtime::{detach, unblock};
use crate::snapshot::{Manifest, Origin, scratch_file};
use crate::store::Shelf;

/// How long a request waits for a save inside the kernel, which is then called off.
const SAVE_PATIENCE: Duration = Duration::from_millis(2);
/// An overdue save gets longer, or a kernel that is never idle would never be saved.
const OVERDUE_PATIENCE: Duration = Duration::from_millis(100);
/// How long a request waits for the fork that makes a save. Cancelling rarely frees the kernel any sooner.
const FORK_PATIENCE: Duration = Duration::from_secs(1);
/// A save that is called off must not cost the kernel, even if it is inside a slow built-in.
const MIN_GRACE: Duration = Duration::from_secs(10);
/// A cell does not wait longer than this for its record in the folder.
const PROGRESS_LIMIT: Duration = Duration::from_secs(1);

/// What a save has when it lets go of the kernel.
enum Begun {
    InCopy(Live),
    Written(VariableReply),
}

enum SaveError {
    /// A request came first.
    CalledOff,
    Failed(String),
}

impl Supervisor {
    /// Updates what is unsaved, and writes that down in the folder, so that the next run knows it even after SIGKILL.
    pub(super) async fn track(&mut self, update: impl FnOnce(&mut Unsaved)) {
        let Some(autosave) = &mut self.autosave else { return };
        update(&mut autosave.unsaved);
        let (shelf, progress) = (autosave.shelf.clone(), autosave.unsaved.progress().clone());
        // With no record, the next run says that it does not know.
        let _ = bounded(Some(PROGRESS_LIMIT), unblock(move || shelf.record(&progress))).await;
    }

    /// Tells of a failure, unless the last save had the same.
    pub(super) async fn report_save(&mut self, result: Result<(), String>) {
        let error = result.err().map(|cause| format!("{:.300}", self.config.redactor.of(cause)));
        if !self.autosave.as_mut().is_some_and(|autosave| autosave.unsaved.set_error(error.clone())) {
            return;
        }
        if let Some(cause) = error {
            tracing::warn!(session = self.config.options.name, kernel = self.entry.name, cause, "state not saved");
            self.tell([format!("The variables could not be saved in state_dir ({cause}). Any earlier save stands.")]);
        }
        self.track(|_| {}).await;
    }

    pub(super) async fn finish_saving(&mut self) {
        if let Some(autosave) = self.autosave.as_mut().filter(|autosave| autosave.is_saving()) {
            let result = autosave.finished().await;
            self.report_save(result).await;
        }
    }

    /// Returns once the folder has all that the kernel holds, or with the reason why it does not.
    pub(super) async fn save_now(&mut self) -> Result<(), String> {
        self.finish_saving().await;
        if self.live.is_none() || !self.autosave.as_ref().is_some_and(|autosave| autosave.unsaved.is_ahead()) {
            return Ok(());
        }
        self.begin_saving(true).await;
        self.finish_saving().await;
        let error = self.autosave.as_ref().and_then(|autosave| autosave.unsaved.progress().save_error.clone());
        error.map_or(Ok(()), Err)
    }

    /// For a reset.
    pub(super) async fn discard_saved(&mut self) {
        let Some(old) = self.autosave.take() else { return };
        let shelf = old.shelf.clone();
        let mut autosave = Autosave::new(shelf.clone());
        drop(old);
        if let Err(cause) = on_disk(KILL_LIMIT, move || shelf.clear()).await {
            autosave.start_afresh();
            self.tell([format!("The reset could not delete the variables in state_dir ({cause}).")]);
        }
        self.autosave = Some(autosave);
    }

    /// Returns once the kernel is free again. Only the last save keeps a request waiting.
    pub(super) async fn begin_saving(&mut self, is_last: bool) {
        let Some(autosave) = self.autosave.as_mut().filter(|_| self.live.is_some()) else { return };
        let patience = if autosave.is_overdue() { OVERDUE_PATIENCE } else { SAVE_PATIENCE };
        let shelf = autosave.shelf.clone();
        let origin = autosave.unsaved.begin_save(shelf.origin());
        let revision = origin.revision;
        let folder =
            if self.config.sandbox().is_some() { self.config.workspace.exchange() } else { shelf.scratch_folder() };
        let records = match scratch_file(folder, None).await {
            Ok(file) => file,
            Err(error) => return self.report_save(Err(error.to_string())).await,
        };
        let language = self.entry.kernel.language().into();
        let draft = Draft { asker: self.asker(), shelf, language, origin, records, cancel: CancellationToken::new() };
        let begun = match self.copy_for_saving(is_last).await {
            Some(copied) => copied,
            None => self.write_in_kernel(draft.request(), Some(patience).filter(|_| !is_last)).await,
        };
        let Some(autosave) = &mut self.autosave else { return };
        match begun {
            Err(SaveError::CalledOff) => autosave.unsaved.call_off_save(),
            Ok(begun) => {
                let cancel = draft.cancel.clone().drop_guard();
                autosave.follow(revision, tokio::spawn(draft.finish(begun)), cancel);
            }
            Err(SaveError::Failed(cause)) => self.report_save(Err(cause)).await,
        }
    }

    /// A copy spares the kernel the time, the memory, and whatever its objects do as they are saved. `None` if it can't fork.
    async fn copy_for_saving(&mut self, is_last: bool) -> Option<Result<Begun, SaveError>> {
        let live = self.live.as_mut().filter(|_| self.entry.has(Capability::Fork))?;
        let launch = Launch { is_for_saving: true, ..self.entry.launch(&self.config, self.config.output()) };
        let limit = time_limit(self.config.options.start_timeout_ms).unwrap_or(KILL_LIMIT);
        let instance = tokio::select! {
            biased;
            forked = bounded(Some(limit), live.instance.fork(launch, false)) => forked.ok()?.ok()?,
            () = self.queue.wanted_for(FORK_PATIENCE), if !is_last => return Some(Err(SaveError::CalledOff)),
        };
        let mut copy = Live::new(instance, &self.entry, &self.config, None);
        copy.allow_saving(&self.config);
        Some(Ok(Begun::InCopy(copy)))
    }

    /// It is called off when a request has waited for `patience`, and stopped short of the memory limit.
    async fn write_in_kernel(
        &mut self,
        request: VariableRequest,
        patience: Option<Duration>,
    ) -> Result<Begun, SaveError> {
        let asker = self.asker();
        let Some(live) = &mut self.live else { return Err(SaveError::CalledOff) };
        let options = &self.config.options;
        let limits = Limits {
            timeout: Some(self.config.save_limit()),
            grace: Some(time_limit(options.grace_ms).unwrap_or_default().max(MIN_GRACE)),
            ..Limits::default()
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
        let attempt = tokio::select! {
            attempt = asker.ask(live, request, limits) => attempt,
            never = call_off => never,
        };
        live.memory = own_watch;
        match attempt {
            // It finished though it was called off.
            Attempt { end: Response::Replied(reply @ VariableReply::SavedWhole { .. }), .. } => {
                Ok(Begun::Written(reply))
            }
            Attempt { end: Response::Replied(_), stop: Some(StopCause::Cancel), .. } if is_full => {
                Err(SaveError::Failed("that needs more memory than max_memory_bytes leaves".into()))
            }
            Attempt { end: Response::Replied(_), stop: Some(StopCause::Cancel), .. } => Err(SaveError::CalledOff),
            attempt @ Attempt { end: Response::Replied(_), .. } => {
                attempt.into_reply().map(Begun::Written).map_err(SaveError::Failed)
            }
            attempt => {
                let cause = attempt.into_reply().err().unwrap_or_default();
                self.autosave.iter_mut().for_each(Autosave::mark_harmful);
                self.lose(Death::Crash(format!("the kernel ended as its variables were saved ({cause})"))).await;
                Err(SaveError::Failed("that ended the kernel, so from now on they are saved only when it stops".into()))
            }
        }
    }
}

/// All that a save needs, apart from the supervisor.
struct Draft {
    asker: Asker,
    shelf: Arc<Shelf>,
    language: String,
    origin: Origin,
    records: NamedTempFile,
    cancel: CancellationToken,
}

impl Draft {
    fn request(&self) -> VariableRequest {
        let max_bytes = self.asker.config.options.max_snapshot_bytes;
        VariableRequest::Snapshot { file: self.records.path().into(), max_bytes, is_whole: true }
    }

    async fn finish(self, begun: Begun) -> Result<bool, String> {
        let config = self.asker.config.clone();
        let reply = match begun {
            Begun::InCopy(mut copy) => {
                let (timeout, cancel) = (Some(config.save_limit()), self.cancel.clone());
                let limits = Limits { timeout, grace: Some(Duration::ZERO), cancel, ..Limits::default() };
                let attempt = self.asker.ask(&mut copy, self.request(), limits).await;
                copy.kill().await;
                attempt.into_reply()?
            }
            Begun::Written(reply) => reply,
        };
        let Self { shelf, language, origin, records, cancel, .. } = self;
        let (mut manifest, may_change) = Manifest::from_reply(&language, reply).ok_or(NO_SNAPSHOTS)?;
        tidy(&mut manifest.skipped, &config);
        manifest.origin = Some(origin);
        let max_bytes = config.options.max_snapshot_bytes;
        on_disk(config.save_limit(), move || shelf.save(&manifest, records.as_file(), max_bytes, &cancel)).await?;
        Ok(may_change)
    }
}

/// A disk may never answer, as a lost mount does not.
async fn on_disk(limit: Duration, work: impl FnOnce() -> std::io::Result<()> + Send + 'static) -> Result<(), String> {
    bounded(Some(limit), detach(work)).await.map_err(|exit| exit.to_string())?.map_err(|cause| cause.to_string())
}
