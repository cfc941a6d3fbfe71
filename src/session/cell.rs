//! Runs one cell, and settles what became of the variables.

use std::sync::Arc;
use std::time::Duration;

use super::autosave::Autosave;
use super::clock::{Attempt, Clocks, Limits, Response, StopCause};
use super::guard::{KILL_LIMIT, bounded};
use super::queue::{CellResult, Request};
use super::supervisor::Supervisor;
use super::unsaved::Unsaved;
use super::verdict::{self, Aftermath};
use crate::api::cell::clean;
use crate::api::error::Error;
use crate::api::options::time_limit;
use crate::api::outcome::{Outcome, State, Status};
use crate::api::raw_outcome::RawOutcome;
use crate::api::variables::{VariableReply, VariableRequest};
use crate::calls::{Caller, CellCalls, Gate, KeptCalls};
use crate::kernel::{Capability, Job, Reply};
use crate::output::Flow;
use crate::runtime::{offload, unblock};
use crate::workspace::bytecode;

/// A cell that has ended.
struct Ran {
    attempt: Attempt,
    gate: Arc<Gate>,
    /// The variables before it, if it asked for its changes and they could be read.
    names: Option<Vec<String>>,
}

impl Supervisor {
    pub(super) async fn eval(&mut self, request: &mut Request) -> CellResult {
        if request.cell.changes && !self.entry.has(Capability::Variables) {
            return Err(self.unsupported());
        }
        self.tool_names = request.toolbox.tool_names.clone();
        let mut raw = RawOutcome::new(Outcome::blank(&self.entry.name, request.number));
        if request.cell.is_final {
            if self.live.is_none() || !self.entry.is_built_in || request.cell.only_reads {
                if request.cell.includes_background {
                    self.output.begin(request.number, request.reader.take(), Flow::Last);
                    self.output.end(&mut raw).await;
                }
                return Ok(raw);
            }
            request.cell.code = self.entry.language.final_cell.into();
        }
        if let Some(file_calls) = request.cell.after.take() {
            request.cancel.run_until_cancelled(file_calls.cancelled()).await;
        }
        let watch = self.watch_files().await;
        let Some(ready) = self.prepare_for_cell(request).await else {
            let is_lost = request.reset.is_cancelled() || self.queue.is_discarding();
            return Ok(verdict::unrun(&self.entry.name, request.number, is_lost));
        };
        ready?;
        if !request.cell.is_final {
            self.track(|unsaved| unsaved.begin_cell(request.number)).await;
        }
        // Boxed, since every cell's future would otherwise have room for it.
        let step = if self.timeline.is_some() { Box::pin(self.begin_step(request)).await } else { None };
        self.remove_stale_bytecode(&request.cell.code).await;
        let Ran { mut attempt, gate, names } = self.run_cell(request, &mut raw.outcome).await?;
        let has_survivors = self.settle_state(request, &attempt, &mut raw.outcome).await;
        if matches!(attempt.stop, Some(StopCause::Cancel)) && self.queue.is_discarding() {
            // A close has interrupted it, only so that the kernel can finish its files.
            attempt.stop = Some(StopCause::Reset);
            raw.outcome.state = State::Lost;
        }
        if let Some(watch) = watch {
            raw.outcome.notes.extend(unblock(|| watch.end()).await);
        }
        let calls = gate.report(&mut raw).await;
        self.keep_calls(calls, verdict::status(&attempt), &mut raw.outcome);
        self.output.end(&mut raw).await;
        if request.cell.changes {
            self.report_changes(names, request, &mut raw.outcome).await;
        }
        let config = self.config.clone();
        let bytes = raw.data_bytes() + if let Response::Replied(reply) = &attempt.end { reply.bytes() } else { 0 };
        let will_restore = self.autosave.as_ref().is_some_and(Autosave::will_restore) && !request.reset.is_cancelled();
        let is_final = request.cell.is_final;
        let is_unparsed = matches!(&attempt.end, Response::Replied(reply) if reply.unparsed);
        let record = move || {
            verdict::record(&mut raw, attempt, Aftermath { will_restore, has_survivors }, &config);
            if is_final {
                verdict::explain_final(&mut raw.outcome);
            }
            raw
        };
        let mut raw = offload(bytes, record).await;
        if let Some(step) = step {
            Box::pin(self.end_step(step, is_unparsed, &mut raw)).await;
        }
        Ok(raw)
    }

    /// Python's own driver does this before each child, and QuickJS starts none.
    async fn remove_stale_bytecode(&mut self, code: &str) {
        let starts_children = self.entry.kernel.language() != "python" && self.entry.name != "quickjs";
        if starts_children && bytecode::may_run_python(code) {
            let folder = self.config.workspace.cwd.clone();
            unblock(move || bytecode::remove_stale(&folder)).await;
        }
    }

    /// For `reuse_calls`.
    fn keep_calls(&mut self, calls: CellCalls, status: Status, outcome: &mut Outcome) {
        if status == Status::Ok {
            self.kept_calls = KeptCalls::default();
        } else if let count @ 1.. = self.kept_calls.add(calls, self.config.options.max_total_result_bytes) {
            outcome.notes.push(format!("The results of {count} completed calls are too large to keep for reuse."));
        }
    }

    pub(super) fn timeout_of(&self, request: &Request) -> Option<Duration> {
        request.cell.timeout.or(time_limit(self.config.options.timeout_ms)).filter(|time| !time.is_zero())
    }

    async fn run_cell(&mut self, request: &mut Request, outcome: &mut Outcome) -> Result<Ran, Error> {
        let timeout = self.timeout_of(request);
        let (cancel, reset) = (request.cancel.clone(), request.reset.clone());
        let limits =
            Limits { timeout, deadline: self.config.options.deadline(timeout), cancel, reset, ..self.usual_limits() };
        let mut offer = None;
        if request.cell.reuse_calls {
            let kept = self.kept_calls.clone();
            offer = Some(offload(kept.bytes(), || kept.into_offer()).await);
        }
        let Some(live) = &mut self.live else { return Err(self.lost_error()) };
        self.queue.fate().report(outcome);
        let caller = Caller {
            kernel: Some(self.entry.name.clone()),
            cell: Some(request.number),
            language: self.entry.language.clone(),
            timeout,
            memory: live.instance.memory_gauge(),
            output: Some(self.output.clone()),
            offer,
        };
        let gate = Gate::new(self.dispatcher.clone(), request.toolbox.clone(), caller);
        tracing::trace!(target: "evalcell::source", code = self.config.redactor.of(request.cell.code.clone()));
        let code = clean(std::mem::take(&mut request.cell.code));
        let job = Job::new(code, request.cell.typescript, live.new_interrupt(), self.tool_names.clone(), gate.clone());
        let mut job = job.for_cell(request.number, request.cell.inputs.take(), request.cell.stdin.take());
        job.ends_file = request.cell.ends_file;
        let clocks = Clocks { limits, gate: &gate, output: &self.output };
        let flow = match (request.cell.includes_background, request.cell.is_final) {
            (false, _) => Flow::Apart,
            (true, false) => Flow::Joined,
            (true, true) => Flow::Last,
        };
        self.output.begin(request.number, request.reader.take(), flow);
        let mut names = None;
        if request.cell.changes {
            // A timer that spins would hold this up, so it is a part of the cell.
            let Attempt { stop, end, took } = clocks.ask(live, VariableRequest::Mark).await;
            let end = match end {
                Response::Replied(VariableReply::Names(marked)) if stop.is_none() => {
                    names = Some(marked);
                    Response::Replied(Reply::default())
                }
                Response::Replied(_) => Response::Replied(Reply::default()),
                Response::Died(exit) => Response::Died(exit),
                Response::GivenUp => Response::GivenUp,
            };
            if stop.is_some() || !matches!(end, Response::Replied(_)) {
                outcome.notes.push("The cell itself did not begin.".into());
                return Ok(Ran { attempt: Attempt { stop, end, took }, gate, names });
            }
        }
        Ok(Ran { attempt: clocks.run(live, job).await, gate, names })
    }

    /// Keeps the instance, rolls it back or kills it, and says which. Returns true if processes survived a kill.
    async fn settle_state(&mut self, request: &Request, attempt: &Attempt, outcome: &mut Outcome) -> bool {
        let Some(live) = &mut self.live else { return false };
        let status = verdict::status(attempt);
        let undo = request.cell.atomic && status != Status::Ok;
        let mut has_survivors = false;
        if matches!(&attempt.end, Response::Replied(reply) if !reply.spent) && !undo {
            live.has_checkpoint = false;
            self.track(|unsaved| unsaved.end_cell(attempt.took, !matches!(status, Status::Ok | Status::Error))).await;
        } else {
            live.has_checkpoint &= !matches!(attempt.stop, Some(StopCause::Reset));
            self.output.stop_waiting();
            match &attempt.end {
                Response::Died(exit) => self.log_crash(&exit.to_string()),
                Response::GivenUp => self.log_kill(&format!("its cell ended as {status}")),
                Response::Replied(_) => {}
            }
            let (state, notes) = self.recover().await;
            outcome.state = state;
            outcome.notes.extend(notes);
            has_survivors = self.queue.fate().report(outcome);
            // At a close, nobody may hear this outcome.
            if outcome.state == State::RolledBack && !self.queue.is_stopping() {
                self.track(Unsaved::undo_cell).await;
            }
        }
        if let Some(live) = self.live.as_mut().filter(|_| request.cell.atomic && !self.checkpoints) {
            live.has_checkpoint = false;
            let _ = bounded(Some(KILL_LIMIT), live.instance.discard_checkpoint()).await;
        }
        self.queue.fate().set_lost(outcome.state == State::Lost);
        if request.cell.fresh && !request.reset.is_cancelled() {
            // What died was not the session's kernel.
            outcome.state = State::Kept;
        }
        has_survivors
    }
}
