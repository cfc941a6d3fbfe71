//! The supervisor's work on variables, between cells.

use std::fs::File;
use std::sync::Arc;

use super::autosave::Autosave;
use super::clock::{Attempt, Clocks, Limits, Response, StopCause};
use super::fate::Fate;
use super::live::Live;
use super::queue::Request;
use super::recovery::Death;
use super::supervisor::Supervisor;
use crate::api::error::{Error, ErrorKind};
use crate::api::json::RawJson;
use crate::api::options::time_limit;
use crate::api::outcome::{Changes, Outcome, State};
use crate::api::variables::{Restored, Skipped, Variable, VariableReply, VariableRequest};
use crate::calls::{Caller, Dispatcher, Gate};
use crate::config::Config;
use crate::kernel::Capability;
use crate::lang;
use crate::output::{Output, shorten};
use crate::runtime::unblock;
use crate::snapshot::{Manifest, Snapshot, plain_variables, scratch_failed, scratch_file};

const MAX_PREVIEW_BYTES: usize = 1024;
pub(super) const NO_SNAPSHOTS: &str = "this kernel has no snapshots";

/// What a restore does beside assigning the snapshot's variables.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RestoreMode {
    Add,
    /// It starts the kernel afresh first.
    Replace,
    /// It brings back the folder, environment and settings too.
    Whole,
}

impl RestoreMode {
    pub(super) fn replacing(replace: bool) -> Self {
        if replace { Self::Replace } else { Self::Add }
    }
}

/// What it takes to make a request of an instance.
pub(super) struct Asker {
    pub(super) config: Arc<Config>,
    dispatcher: Arc<Dispatcher>,
    output: Output,
}

impl Asker {
    /// Has an instance answer, under the clocks that a cell has.
    pub(super) async fn ask(
        &self,
        live: &mut Live,
        request: VariableRequest,
        limits: Limits,
    ) -> Attempt<VariableReply> {
        let gate = Gate::new(self.dispatcher.clone(), Arc::default(), Caller::default());
        Clocks { limits, output: &self.output, gate: &gate }.ask(live, request).await
    }
}

pub(super) fn tidy(skipped: &mut [Skipped], config: &Config) {
    for each in &mut *skipped {
        config.redactor.cut_text(&mut each.reason);
    }
    skipped.sort();
}

/// Sends a request, and takes its one right kind of reply apart.
macro_rules! ask {
    ($supervisor:expr, $request:expr, $reply:pat => $taken:expr) => {
        match $supervisor.ask_within($request, $supervisor.usual_limits()).await {
            Ok($reply) => Ok($taken),
            Ok(_) => Err($supervisor.unsupported()),
            Err(error) => Err(error),
        }
    };
}

impl Supervisor {
    pub(super) fn asker(&self) -> Asker {
        Asker { config: self.config.clone(), dispatcher: self.dispatcher.clone(), output: self.output.clone() }
    }

    /// In a new instance. One that takes no requests can read them from its launch.
    pub(super) async fn define_globals(&mut self, live: &mut Live) -> Result<(), Error> {
        let globals = &self.config.options.globals;
        if globals.is_empty() || !self.entry.can_resume() {
            return Ok(());
        }
        let config = self.config.clone();
        let values = move || config.options.globals.iter().map(|(name, value)| (name.clone(), value.into())).collect();
        let request = VariableRequest::Set(unblock(values).await);
        match self.asker().ask(live, request, self.usual_limits()).await {
            Attempt {
                stop: None, end: Response::Replied(VariableReply::Done | VariableReply::Unsupported), ..
            } => Ok(()),
            _ => Err(Error::new(
                ErrorKind::StartFailed,
                "`globals` could not be defined within the limits; make them smaller",
            )),
        }
    }

    pub(super) fn usual_limits(&self) -> Limits {
        let options = &self.config.options;
        let (timeout, grace) = (time_limit(options.timeout_ms), time_limit(options.grace_ms));
        Limits { timeout, grace, ..Limits::default() }
    }

    /// For saving or restoring all of a kernel.
    pub(super) fn save_limits(&self) -> Limits {
        Limits { timeout: Some(self.config.save_limit()), ..self.usual_limits() }
    }

    async fn ask_within(&mut self, request: VariableRequest, limits: Limits) -> Result<VariableReply, Error> {
        let verb = request.verb();
        let writes = matches!(request, VariableRequest::Set(_) | VariableRequest::Restore { .. });
        let Some(mut live) = self.live.take() else { return Err(self.lost_error()) };
        let Attempt { stop, end, took } = self.asker().ask(&mut live, request, limits).await;
        let has_changed = writes && matches!(end, Response::Replied(_));
        live.has_checkpoint &= !has_changed;
        self.live = Some(live);
        if has_changed {
            self.track(|unsaved| unsaved.change(took)).await;
        }
        let kernel = self.entry.name.clone();
        let failed =
            |cause| Error::new(ErrorKind::NotTransferable, format!("`{verb}` failed in the {kernel} kernel: {cause}"));
        let (loss, cause): (fn(String) -> Death, _) = match (stop, end) {
            (Some(StopCause::Timeout(option, _)), Response::Replied(_)) => {
                return Err(failed(format!("it took longer than {option}; raise that, or delete the slow variable")));
            }
            (_, Response::Replied(VariableReply::Failed(error))) => {
                return Err(Error::new(error.kind(), format!("{:.2000}", self.config.redactor.of(error.to_string()))));
            }
            (_, Response::Replied(reply)) => return Ok(reply),
            (_, Response::Died(exit)) => (Death::Crash, exit.to_string()),
            (_, Response::GivenUp) => (Death::Kill, "it passed a limit on time or memory".into()),
        };
        self.lose(loss(format!("the kernel ended during `{verb}` ({cause})"))).await;
        Err(if self.queue.fate().is_lost() {
            self.lost_error()
        } else {
            failed(format!("{cause}, and a checkpoint took over"))
        })
    }

    pub(super) fn lost_error(&self) -> Error {
        let message = format!(
            "the {} kernel's variables were lost, so there is nothing to read or copy; run a cell, or restore a snapshot",
            self.entry.name
        );
        Error::new(ErrorKind::StateLost, message)
    }

    pub(super) fn unsupported(&self) -> Error {
        Error::new(
            ErrorKind::Unsupported,
            format!("the {} kernel can't do that with its variables; use a cell", self.entry.name),
        )
    }

    /// Starts the kernel if need be. An empty new kernel must never be read as the one that was lost.
    async fn ready_to_read(&mut self) -> Result<(), Error> {
        self.wake().await?;
        if self.queue.fate().is_lost() && self.entry.has(Capability::Variables) {
            return Err(self.lost_error());
        }
        self.ready_to_write().await
    }

    async fn ready_to_write(&mut self) -> Result<(), Error> {
        if !self.entry.has(Capability::Variables) {
            return Err(self.unsupported());
        }
        self.prepare().await?;
        self.renew_checkpoint().await;
        self.queue.fate().set_lost(false);
        Ok(())
    }

    pub(super) async fn inspect(&mut self) -> Result<Vec<Variable>, Error> {
        self.ready_to_read().await?;
        let mut variables = ask!(self, VariableRequest::Inspect, VariableReply::Variables(all) => all)?;
        let redactor = &self.config.redactor;
        for Variable { preview, type_name, size, .. } in &mut variables {
            redactor.preview(preview);
            redactor.cut_text(preview);
            if preview.len() > MAX_PREVIEW_BYTES {
                preview.truncate(preview.floor_char_boundary(MAX_PREVIEW_BYTES - 3));
                *preview += "...";
            }
            for text in [type_name].into_iter().chain(size) {
                redactor.text(text);
                shorten(text, MAX_PREVIEW_BYTES);
            }
        }
        variables.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(variables)
    }

    pub(super) async fn complete(&mut self, path: Vec<String>) -> Result<Vec<String>, Error> {
        self.ready_to_read().await?;
        ask!(self, VariableRequest::Complete(path), VariableReply::Names(names) => names)
    }

    /// The request is one for a value.
    pub(super) async fn get(&mut self, request: VariableRequest) -> Result<RawJson, Error> {
        self.ready_to_read().await?;
        ask!(self, request, VariableReply::Value(value) => value)
    }

    fn check_name(&self, name: &str) -> Result<(), String> {
        if (self.entry.language.is_variable_name)(name) {
            return Ok(());
        }
        Err(format!("`{name:.80}` can't be a variable's name in {}", self.entry.kernel.language()))
    }

    pub(super) async fn set(&mut self, name: String, value: RawJson) -> Result<(), Error> {
        self.check_name(&name)
            .map_err(|fault| Error::invalid(format!("{fault}; give an identifier that is not reserved")))?;
        self.ready_to_write().await?;
        ask!(self, VariableRequest::Set(vec![(name, value)]), VariableReply::Done => ())
    }

    /// With `is_whole`, it has the kernel's folder, environment and settings too.
    pub(super) async fn snapshot(&mut self, is_whole: bool) -> Result<Snapshot, Error> {
        self.ready_to_read().await?;
        let file = scratch_file(self.config.workspace.exchange(), None).await?;
        let max_bytes = self.config.options.max_snapshot_bytes;
        let request = VariableRequest::Snapshot { file: file.path().into(), max_bytes, is_whole };
        let reply = self.ask_within(request, self.usual_limits()).await?;
        let (mut manifest, _) =
            Manifest::from_reply(self.entry.kernel.language(), reply).ok_or_else(|| self.unsupported())?;
        tidy(&mut manifest.skipped, &self.config);
        unblock(move || Snapshot::assemble(manifest, &File::open(&file)?, max_bytes)).await.map_err(scratch_failed)
    }

    pub(super) async fn restore(&mut self, snapshot: Snapshot, mode: RestoreMode) -> Result<Restored, Error> {
        if !snapshot.manifest.allows(self.config.rights().as_ref()) {
            let message =
                "the snapshot is from the state_dir of a sandbox that allowed less; restore it in one like that";
            return Err(Error::new(ErrorKind::BadSnapshot, message));
        }
        let mut restored = snapshot.manifest.saved.clone();
        let is_native = snapshot.language() == self.entry.kernel.language();
        let file = scratch_file(self.config.workspace.exchange(), Some(snapshot.clone()).filter(|_| is_native)).await?;
        if mode == RestoreMode::Replace && self.entry.has(Capability::Variables) {
            self.shut_down().await;
            self.autosave.iter_mut().for_each(Autosave::start_afresh);
            *self.queue.fate() = Fate::default();
            self.queue.fate().set_lost(true);
        }
        self.ready_to_write().await?;
        let mut skipped = if is_native {
            let context = snapshot.manifest.context.clone().filter(|_| mode == RestoreMode::Whole);
            let request = VariableRequest::Restore { file: file.path().into(), names: restored.clone(), context };
            ask!(self, request, VariableReply::Skipped(skipped) => skipped)?
        } else {
            let (mut plain, mut skipped) =
                unblock(move || plain_variables(&snapshot, lang::find(snapshot.language()))).await;
            plain.retain(|(name, _)| {
                self.check_name(name).map_err(|fault| skipped.push(Skipped::new(name, fault))).is_ok()
            });
            ask!(self, VariableRequest::Set(plain), VariableReply::Done => skipped)?
        };
        tidy(&mut skipped, &self.config);
        restored.retain(|name| skipped.binary_search_by(|each| each.name.cmp(name)).is_err());
        restored.sort();
        Ok(Restored { restored, skipped })
    }

    /// `before` has the names that the kernel marked.
    pub(super) async fn report_changes(
        &mut self,
        before: Option<Vec<String>>,
        request: &Request,
        outcome: &mut Outcome,
    ) {
        let mut changes = None;
        if outcome.state == State::Kept && before.is_some() {
            // Even a cell that was cancelled, or had very little time, gets to tell its changes.
            let grace = self.config.options.finite_grace();
            let limits = if request.cancel.is_cancelled() {
                Limits { timeout: Some(grace), ..self.usual_limits() }
            } else {
                let timeout = self.timeout_of(request).map(|timeout| timeout.max(grace));
                Limits { timeout, cancel: request.cancel.clone(), ..self.usual_limits() }
            };
            let asking = self.ask_within(VariableRequest::Changes, limits);
            if let Some(Ok(VariableReply::Changes(read))) = request.reset.run_until_cancelled(asking).await {
                changes = Some(read);
            } else if !request.cell.fresh && (self.queue.fate().is_lost() || request.reset.is_cancelled()) {
                outcome.state = State::Lost;
            }
        }
        if changes.is_none() && outcome.state == State::Kept {
            outcome.notes.push("The changes to the variables could not be read.".into());
        }
        let removed = before.into_iter().flatten().filter(|_| outcome.state == State::Lost).collect();
        outcome.changes = Some(changes.unwrap_or(Changes { removed, ..Changes::default() }));
    }
}
