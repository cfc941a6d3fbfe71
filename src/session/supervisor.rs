//! One task for each kernel of a session. It decides when the kernel starts and ends, and so it
//! alone knows what became of the state. It never asks which language it has.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;
use tracing::Instrument;
use tracing::field::display;

use super::autosave::Autosave;
use super::catalog::Entry;
use super::checkpoints::Loss;
use super::clock::{Clocks, End, Ending, Stop};
use super::guard::{self, KILL_LIMIT, bounded, catch_panic};
use super::live::Live;
use super::memory::IDLE_PERIOD;
use super::queue::{Answer, Next, OnClose, Queue, Request};
use super::slots::KernelSlots;
use super::unsaved::Unsaved;
use super::verdict;
use crate::api::cell::clean;
use crate::api::error::Error;
use crate::api::options::time_limit;
use crate::api::outcome::{Outcome, State, Status};
use crate::api::raw_outcome::RawOutcome;
use crate::api::variables::{VariableReply, VariableRequest};
use crate::calls::{Caller, CellCalls, Dispatcher, Gate, KeptCalls};
use crate::config::Config;
use crate::kernel::calls::ToolNames;
use crate::kernel::{Capability, Job, Reply};
use crate::output::Output;
use crate::runtime::{after, offload};

/// How long an idle kernel has to run its exit handlers and finish its files. A compressor may need seconds.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(5);
/// The same at a reset, which is the cure for a kernel that hangs.
const RESET_LIMIT: Duration = Duration::from_secs(1);

/// How long a reset or close waits for a snapshot or the like that came before it.
const OPERATION_LIMIT: Duration = Duration::from_secs(10);

pub(super) struct Supervisor {
    pub(super) entry: Entry,
    pub(super) config: Arc<Config>,
    pub(super) kernel_slots: KernelSlots,
    pub(super) dispatcher: Arc<Dispatcher>,
    pub(super) queue: Arc<Queue>,
    /// Those of the latest cell, for a prelude.
    pub(super) tool_names: Arc<ToolNames>,
    /// Whether to keep a checkpoint ready at all times.
    pub(super) checkpoints: bool,
    pub(super) output: Output,
    pub(super) live: Option<Live>,
    /// The variables were lost, and nothing has run since.
    pub(super) lost: bool,
    /// With `state_dir`.
    pub(super) autosave: Option<Autosave>,
    kept_calls: KeptCalls,
}

/// A cell that has ended.
struct Ran {
    ending: Ending,
    gate: Arc<Gate>,
    /// The variables before it, if it asked for its changes and they could be read.
    names: Option<Vec<String>>,
}

/// Waits until an instance that runs no cell dies or passes its memory limit.
async fn trouble(live: &mut Live) -> Loss {
    tokio::select! {
        biased;
        exit = catch_panic(live.instance.exited()) => {
            Loss::Crash(format!("the kernel died between cells ({})", exit.unwrap_or_else(|panic| panic)))
        }
        excess = live.memory.exceeded(IDLE_PERIOD) => Loss::Kill(format!("between cells, {}", verdict::over_memory(excess))),
    }
}

impl Supervisor {
    pub(super) fn new(
        entry: Entry,
        config: Arc<Config>,
        kernel_slots: KernelSlots,
        dispatcher: Arc<Dispatcher>,
        queue: Arc<Queue>,
        tool_names: Arc<ToolNames>,
    ) -> Self {
        let checkpoints = config.options.checkpoint && entry.has(Capability::Checkpoint);
        Self {
            output: config.output(),
            entry,
            config,
            kernel_slots,
            dispatcher,
            queue,
            tool_names,
            checkpoints,
            live: None,
            lost: false,
            autosave: None,
            kept_calls: KeptCalls::default(),
        }
    }

    pub(super) async fn serve(mut self) {
        loop {
            match self.idle().await {
                Next::Cell(mut request) => {
                    let span = request.span.clone();
                    let answer = if request.cell.fresh {
                        self.eval_apart(&mut request).instrument(span).await
                    } else {
                        self.eval(&mut request).instrument(span).await
                    };
                    if let Ok(RawOutcome { outcome, .. }) = &answer {
                        request.span.record("status", display(outcome.status)).record("state", display(outcome.state));
                    }
                    self.queue.answer(request, answer);
                    self.renew_checkpoint().await;
                }
                Next::Operation(operation, reset) => {
                    tokio::select! {
                        () = operation(&mut self) => {}
                        () = async { reset.cancelled().await; after(Some(OPERATION_LIMIT)).await } => {}
                    }
                    self.renew_checkpoint().await;
                }
                Next::Stop { done, close, reset } => {
                    let _done = done.drop_guard();
                    if reset {
                        self.discard_saved().await;
                    } else {
                        let saved = self.save_now().await;
                        self.queue.set_save_error(saved.err());
                    }
                    self.lost = false;
                    self.kept_calls = KeptCalls::default();
                    self.shut_down_within(if reset { RESET_LIMIT } else { SHUTDOWN_LIMIT }).await;
                    self.output = self.config.output();
                    if close {
                        // Its hold on the folder must go before the caller hears.
                        self.autosave = None;
                        return;
                    }
                }
            }
        }
    }

    /// Waits for a request, and meanwhile watches the kernel.
    async fn idle(&mut self) -> Next {
        let queue = self.queue.clone();
        let idle_ms = self.config.options.idle_timeout_ms;
        let mut since = Instant::now();
        if self.autosave.as_ref().is_some_and(Autosave::is_overdue) && !queue.is_stopping() {
            self.begin_saving(false).await;
        }
        while let Some(live) = &mut self.live {
            let save_due = self.autosave.as_ref().and_then(Autosave::due_in);
            // The kernel goes first, so that a death or output from before a cell is not put on it.
            tokio::select! {
                biased;
                reason = trouble(live) => self.lose(reason).await,
                Some(result) = async { Some(self.autosave.as_mut()?.finished().await) } => self.report_save(result).await,
                next = queue.next() => return next,
                () = after(save_due) => self.begin_saving(false).await,
                () = after(time_limit(idle_ms).map(|limit| limit.saturating_sub(since.elapsed()))) => {
                    if self.save_now().await.is_err() {
                        // It has the only copy of the variables. The next idle period ends in another try.
                        since = Instant::now();
                        continue;
                    }
                    self.shut_down().await;
                    let reason = format!("the kernel was stopped when it had been idle for {idle_ms} ms (idle_timeout_ms)");
                    queue.unreported(|unreported| unreported.add_loss(reason));
                    self.lost = true;
                }
            }
        }
        queue.next().await
    }

    /// Runs a `fresh` cell under a supervisor of its own, which has no losses to tell of and makes no checkpoints.
    async fn eval_apart(&mut self, request: &mut Request) -> Answer {
        let queue = Arc::new(Queue::new(&self.entry.name, 0, OnClose::Kill));
        let mut apart = Box::new(Self::new(
            self.entry.clone(),
            self.config.clone(),
            self.kernel_slots.clone(),
            self.dispatcher.clone(),
            queue,
            self.tool_names.clone(),
        ));
        apart.checkpoints = false;
        apart.kept_calls = std::mem::take(&mut self.kept_calls);
        request.cell.atomic = false;
        let ended = CancellationToken::new();
        let evaluating = async {
            let answer = apart.eval(request).await;
            apart.shut_down().await;
            ended.cancel();
            answer
        };
        // The session's own kernel may have threads at work.
        let watching = async {
            while let Some(live) = &mut self.live
                && let Some(reason) = ended.run_until_cancelled(trouble(live)).await
            {
                self.lose(reason).await;
            }
        };
        let (answer, ()) = tokio::join!(evaluating, watching);
        self.kept_calls = std::mem::take(&mut apart.kept_calls);
        answer
    }

    async fn eval(&mut self, request: &mut Request) -> Answer {
        if request.cell.changes && !self.entry.has(Capability::Variables) {
            return Err(self.unsupported());
        }
        self.tool_names = request.toolbox.tool_names.clone();
        let mut raw = RawOutcome::new(Outcome::blank(&self.entry.name, request.number));
        if request.cell.is_final {
            if self.live.is_none() || !self.entry.is_built_in {
                return Ok(raw);
            }
            request.cell.code = self.entry.language.final_cell.into();
        }
        let Some(ready) = self.prepare_for_cell(request).await else {
            let is_lost = request.reset.is_cancelled() || self.queue.is_discarding();
            return Ok(verdict::unrun(&self.entry.name, request.number, is_lost));
        };
        ready?;
        if !request.cell.is_final {
            self.track(|unsaved| unsaved.begin_cell(request.number)).await;
        }
        let Ran { mut ending, gate, names } = self.run_cell(request, &mut raw.outcome).await?;
        let is_partial = self.settle_state(request, &ending, &mut raw.outcome).await;
        if matches!(ending.stop, Some(Stop::Cancel)) && self.queue.is_discarding() {
            // A close has interrupted it, only so that the kernel can finish its files.
            ending.stop = Some(Stop::Reset);
            raw.outcome.state = State::Lost;
        }
        let calls = gate.report(&mut raw).await;
        self.keep_calls(calls, verdict::status(&ending), &mut raw.outcome);
        self.output.end(&mut raw).await;
        if request.cell.changes {
            self.report_changes(names, request, &mut raw.outcome).await;
        }
        let config = self.config.clone();
        let bytes = raw.data_bytes() + if let End::Replied(reply) = &ending.end { reply.bytes() } else { 0 };
        let will_restore = self.autosave.as_ref().is_some_and(Autosave::will_restore) && !request.reset.is_cancelled();
        let is_final = request.cell.is_final;
        let record = move || {
            verdict::record(&mut raw, ending, &config);
            match raw.outcome.state {
                State::Lost if will_restore => verdict::promise_return(&mut raw.outcome),
                State::RolledBack if is_partial => verdict::admit_gaps(&mut raw.outcome),
                _ => {}
            }
            if is_final {
                verdict::explain_final(&mut raw.outcome);
            }
            raw
        };
        Ok(offload(bytes, record).await)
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
        let mut offer = None;
        if request.cell.reuse_calls {
            let kept = self.kept_calls.clone();
            offer = Some(offload(kept.bytes(), || kept.into_offer()).await);
        }
        let Some(live) = &mut self.live else { return Err(self.lost_error()) };
        self.queue.unreported(std::mem::take).report(outcome);
        let installs = self.config.sandbox.as_ref().is_some_and(|sandbox| sandbox.installs());
        let download = self.entry.download.filter(|_| installs);
        let caller = Caller {
            kernel: Some(self.entry.name.clone()),
            cell: Some(request.number),
            language: self.entry.language.clone(),
            installer: download.and_then(|download| Some((download, live.instance.about().path?))),
            timeout,
            memory: live.instance.memory_gauge(),
            output: Some(self.output.clone()),
            offer,
        };
        let gate = Gate::new(self.dispatcher.clone(), request.toolbox.clone(), caller);
        tracing::trace!(target: "evalcell::source", code = self.config.redactor.of(request.cell.code.clone()));
        let job = Job {
            cell: request.number,
            code: clean(std::mem::take(&mut request.cell.code)).into(),
            typescript: request.cell.typescript,
            interrupt: live.new_interrupt(),
            inputs: request.cell.inputs.take(),
            parsed_inputs: OnceLock::new(),
            tool_names: request.toolbox.tool_names.clone(),
            host: gate.clone(),
        };
        let clocks = Clocks {
            timeout,
            deadline: self.config.options.deadline(timeout),
            grace: time_limit(self.config.options.grace_ms),
            cancel: &request.cancel,
            reset: &request.reset,
            gate: &gate,
            output: &self.output,
        };
        self.output.begin(request.number, request.reader.take());
        let mut names = None;
        if request.cell.changes {
            // A timer that spins would hold this up, so it is a part of the cell.
            let interrupt = live.new_interrupt();
            let Ending { stop, end, took } =
                clocks.ask(&mut *live.instance, &mut live.memory, VariableRequest::Mark, interrupt).await;
            let end = match end {
                End::Replied(VariableReply::Names(marked)) if stop.is_none() => {
                    names = Some(marked);
                    End::Replied(Reply::default())
                }
                End::Replied(_) => End::Replied(Reply::default()),
                End::Died(exit) => End::Died(exit),
                End::GivenUp => End::GivenUp,
            };
            if stop.is_some() || !matches!(end, End::Replied(_)) {
                outcome.notes.push("The cell itself did not begin.".into());
                return Ok(Ran { ending: Ending { stop, end, took }, gate, names });
            }
        }
        Ok(Ran { ending: clocks.run(&mut *live.instance, &mut live.memory, job).await, gate, names })
    }

    /// Keeps the instance, rolls it back or kills it, and says which. True if a rollback cost some variables.
    async fn settle_state(&mut self, request: &Request, ending: &Ending, outcome: &mut Outcome) -> bool {
        let Some(live) = &mut self.live else { return false };
        let status = verdict::status(ending);
        let undo = request.cell.atomic && status != Status::Ok;
        let mut is_partial = false;
        if matches!(&ending.end, End::Replied(reply) if !reply.spent) && !undo {
            live.saved = false;
            self.track(|unsaved| unsaved.end_cell(ending.took, !matches!(status, Status::Ok | Status::Error))).await;
        } else {
            live.saved &= !matches!(ending.stop, Some(Stop::Reset));
            self.output.stop_waiting();
            match &ending.end {
                End::Died(exit) => self.log_crash(&exit.to_string()),
                End::GivenUp => self.log_kill(&format!("its cell ended as {status}")),
                End::Replied(_) => {}
            }
            let recovery = self.recover().await;
            is_partial = recovery.is_partial;
            outcome.state = recovery.state;
            outcome.notes.extend(recovery.notes);
            self.queue.unreported(std::mem::take).report(outcome);
            // At a close, nobody may hear this outcome.
            if outcome.state == State::RolledBack && !self.queue.is_stopping() {
                self.track(Unsaved::undo_cell).await;
            }
        }
        if let Some(live) = self.live.as_mut().filter(|_| request.cell.atomic && !self.checkpoints) {
            live.saved = false;
            let _ = bounded(Some(KILL_LIMIT), live.instance.discard_checkpoint()).await;
        }
        self.lost = outcome.state == State::Lost;
        if request.cell.fresh && !request.reset.is_cancelled() {
            // What died was not the session's kernel.
            outcome.state = State::Kept;
        }
        is_partial
    }

    pub(super) fn log_crash(&self, cause: &str) {
        let cause = self.config.redactor.of(cause.into());
        tracing::warn!(session = self.config.options.name, kernel = self.entry.name, cause, "kernel crashed");
    }

    pub(super) fn log_kill(&self, cause: &str) {
        tracing::warn!(session = self.config.options.name, kernel = self.entry.name, cause, "kernel killed");
    }

    /// Makes sure of a live kernel.
    pub(super) async fn prepare(&mut self) -> Result<(), Error> {
        if self.live.is_none() {
            let (session, kernel) = (self.config.options.name.clone(), self.entry.name.clone());
            let log_failure = |error: &Error| tracing::warn!(session, kernel, %error, "kernel failed to start");
            // Boxed, since every cell's future would otherwise have room for it.
            let live = Box::pin(self.start_with_saved()).await.inspect_err(log_failure)?;
            tracing::info!(session, kernel, pid = live.instance.about().pid, "kernel started");
            self.queue.set_instance(Some(live.instance.about()));
            self.live = Some(live);
        }
        Ok(())
    }

    /// An instance with no variables, and with an output of its own.
    pub(super) async fn start(&mut self) -> Result<Live, Error> {
        // An abandoned thread of the last instance may still write to the old output.
        let last_output = std::mem::replace(&mut self.output, self.config.output()).take_background();
        let live = self.launch().await?;
        self.output.push(crate::Stream::Stdout, last_output.as_bytes());
        Ok(live)
    }

    /// An instance with no variables, which writes to the present output.
    pub(super) async fn launch(&mut self) -> Result<Live, Error> {
        let slot = self.kernel_slots.take()?;
        let instance = guard::start(&self.entry, self.entry.launch(&self.config, self.output.clone())).await?;
        Ok(Live::new(instance, &self.entry, &self.config, Some(slot)))
    }

    /// Defines `globals` and runs `prelude`, or kills the instance.
    pub(super) async fn furnish(&mut self, mut live: Live) -> Result<Live, Error> {
        let furnished = async {
            self.define_globals(&mut live).await?;
            self.run_prelude(&mut live).await
        };
        if let Err(error) = furnished.await {
            live.kill().await;
            return Err(error);
        }
        Ok(live)
    }

    pub(super) async fn shut_down(&mut self) {
        self.shut_down_within(SHUTDOWN_LIMIT).await;
    }

    async fn shut_down_within(&mut self, limit: Duration) {
        if let Some(live) = &mut self.live {
            let _ = bounded(Some(limit), live.instance.shutdown()).await;
            tracing::info!(session = self.config.options.name, kernel = self.entry.name, "kernel stopped");
        }
        self.kill().await;
    }

    pub(super) async fn kill(&mut self) {
        if let Some(live) = self.live.take()
            && !live.kill().await
        {
            self.queue.unreported(|unreported| unreported.add_notes([verdict::SURVIVORS.into()]));
        }
        self.queue.set_instance(None);
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.queue.end();
    }
}
