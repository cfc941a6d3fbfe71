//! One task for each kernel of a session. It decides when the kernel starts and ends, and so it
//! alone knows what became of the state. It never asks which language it has.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::chores::assignment;
use super::clock::{Clocks, End, Stop};
use super::guard::{self, KILL_LIMIT, bounded, unpanicked};
use super::memory::{IDLE_PERIOD, MemoryWatch};
use super::queue::{Answer, Next, Queue, Request};
use super::verdict;
use crate::after;
use crate::api::cell::clean;
use crate::api::error::{Error, ErrorKind};
use crate::api::options::{Options, time_limit};
use crate::api::outcome::{Outcome, Restarted, State, Status, word};
use crate::calls::{Caller, Desk, Gate};
use crate::kernel::calls::Data;
use crate::kernel::{Capability, Instance, Job};
use crate::output::Output;
use crate::session::catalog::Entry;
use crate::session::registry::Seats;

/// How long an idle kernel has to flush its files and run its exit handlers.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(1);

/// How long a reset or close waits for a snapshot or the like that came before it.
const CHORE_LIMIT: Duration = Duration::from_secs(10);

pub(super) struct Supervisor {
    pub(super) entry: Entry,
    pub(super) options: Arc<Options>,
    pub(super) seats: Seats,
    pub(super) desk: Arc<Desk>,
    pub(super) queue: Arc<Queue>,
    /// Whether to keep a checkpoint ready at all times.
    pub(super) checkpoints: bool,
    pub(super) output: Output,
    pub(super) live: Option<Live>,
    /// The variables were lost, and nothing has run since.
    pub(super) lost: bool,
}

pub(super) struct Live {
    pub(super) instance: Box<dyn Instance>,
    pub(super) memory: MemoryWatch,
    /// There is a checkpoint, and no cell has finished since it was made.
    pub(super) saved: bool,
    _seat: OwnedSemaphorePermit,
}

impl Live {
    pub(super) fn new(instance: Box<dyn Instance>, options: &Options, seat: OwnedSemaphorePermit) -> Self {
        Self {
            memory: MemoryWatch::new(instance.memory_gauge(), options.max_memory_bytes),
            instance,
            saved: false,
            _seat: seat,
        }
    }
}

impl Supervisor {
    pub(super) fn new(entry: Entry, options: Arc<Options>, seats: Seats, desk: Arc<Desk>, queue: Arc<Queue>) -> Self {
        let checkpoints = options.checkpoint && entry.kernel.capabilities().contains(&Capability::Checkpoint);
        Self { output: Output::new(&options), entry, options, seats, desk, queue, checkpoints, live: None, lost: false }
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
                    if let Ok(outcome) = &answer {
                        request.span.record("status", word(outcome.status)).record("state", word(outcome.state));
                    }
                    self.queue.answer(request, answer);
                    self.renew_checkpoint().await;
                }
                Next::Chore(chore, reset) => {
                    tokio::select! {
                        () = chore(&mut self) => {}
                        () = async { reset.cancelled().await; after(Some(CHORE_LIMIT)).await } => {}
                    }
                    self.renew_checkpoint().await;
                }
                Next::Stop { done, close } => {
                    self.lost = false;
                    let _done = done.drop_guard();
                    self.shut_down().await;
                    self.output = Output::new(&self.options);
                    if close {
                        return;
                    }
                }
            }
        }
    }

    /// Waits for a request, and meanwhile watches the kernel.
    async fn idle(&mut self) -> Next {
        while let Some(Live { instance, memory, .. }) = &mut self.live {
            let idle_ms = self.options.idle_timeout_ms;
            // The kernel goes first, so that a death or output from before a cell is not put on it.
            let death = tokio::select! {
                biased;
                exit = unpanicked(instance.exited()) => Some(format!("the kernel died between cells ({})", exit.unwrap_or_else(|panic| panic))),
                next = self.queue.next() => return next,
                excess = memory.exceeded(IDLE_PERIOD) => Some(format!("between cells, {}", verdict::over_memory(excess))),
                () = after(time_limit(idle_ms)) => None,
            };
            let Some(reason) = death else {
                self.shut_down().await;
                let reason = format!("the kernel was stopped when it had been idle for {idle_ms} ms (idle_timeout_ms)");
                self.queue.news(|news| news.loss = Some(reason));
                self.lost = true;
                break;
            };
            self.lose(reason).await;
        }
        self.queue.next().await
    }

    /// Runs a `fresh` cell under a supervisor of its own, which has no news to tell and makes no checkpoints.
    async fn eval_apart(&mut self, request: &mut Request) -> Answer {
        let queue = Arc::new(Queue::new(&self.entry.name, 0));
        let mut apart =
            Box::new(Self::new(self.entry.clone(), self.options.clone(), self.seats.clone(), self.desk.clone(), queue));
        (apart.checkpoints, request.cell.atomic) = (false, false);
        let answer = apart.eval(request).await;
        apart.shut_down().await;
        answer
    }

    async fn eval(&mut self, request: &mut Request) -> Answer {
        tokio::select! {
            biased;
            () = request.reset.cancelled() => return Ok(verdict::unrun(&self.entry.name, request.number, true)),
            () = request.cancel.cancelled() => return Ok(verdict::unrun(&self.entry.name, request.number, false)),
            ready = self.prepare_for_cell(request.cell.atomic) => ready?,
        }
        let mut names = None;
        if request.cell.changes {
            // A timer that spins would hold this up, and a reset must not wait for that.
            names = request.reset.run_until_cancelled(self.mark()).await.transpose()?;
            if names.is_none() {
                return Ok(verdict::unrun(&self.entry.name, request.number, true));
            }
        }
        let Some(live) = &mut self.live else { return Err(self.lost_error()) };

        let mut outcome = Outcome::blank(&self.entry.name, request.number);
        let news = self.queue.news(std::mem::take);
        (outcome.restarted, outcome.notes) = (news.loss.map(|reason| Restarted { reason }), news.notes);
        let timeout = request.cell.timeout.or(time_limit(self.options.timeout_ms)).filter(|time| !time.is_zero());
        let caller = Caller {
            kernel: Some(self.entry.name.clone()),
            cell: Some(request.number),
            language: self.entry.kernel.language().to_owned(),
            interpreter: live.instance.about().path,
            timeout,
            memory: live.instance.memory_gauge(),
            output: Some(self.output.clone()),
        };
        let gate = Gate::new(self.desk.clone(), request.toolbox.clone(), caller);
        tracing::trace!(target: "evalcell::source", code = self.options.redactor.of(request.cell.code.clone()));
        let job = Job {
            cell: request.number,
            code: clean(std::mem::take(&mut request.cell.code)).into(),
            typescript: request.cell.typescript,
            interrupt: CancellationToken::new(),
            inputs: request.cell.inputs.take().map(|inputs| Arc::new(Data::new(inputs))),
            roster: request.toolbox.roster.clone(),
            host: gate.clone(),
            chore: None,
        };
        let clocks = Clocks {
            timeout,
            deadline: self.options.deadline(timeout),
            grace: time_limit(self.options.grace_ms),
            cancel: &request.cancel,
            reset: &request.reset,
            gate: &gate,
            output: &self.output,
        };
        self.output.begin(request.number, request.reader.take());
        let ending = clocks.run(&mut *live.instance, &mut live.memory, job).await;

        let undo = request.cell.atomic && verdict::status(&ending) != Status::Ok;
        if matches!(&ending.end, End::Replied(reply) if !reply.spent) && !undo {
            live.saved = false;
        } else {
            live.saved &= !matches!(ending.stop, Some(Stop::Reset));
            self.output.hurry();
            let notes = self.recover().await;
            outcome.state = if notes.is_some() { State::RolledBack } else { State::Lost };
            outcome.notes.extend(notes.into_iter().flatten());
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
        gate.report(&mut outcome).await;
        self.output.end(&mut outcome).await;
        if let Some(names) = names {
            self.report_changes(names, request, &mut outcome).await;
        }
        verdict::record(&mut outcome, ending, &self.options);
        Ok(outcome)
    }

    /// Makes sure of a live kernel.
    pub(super) async fn prepare(&mut self) -> Result<(), Error> {
        if self.live.is_none() {
            let seat = self.seats.take()?;
            // An abandoned thread of the last instance may still write to the old output.
            let last_words = std::mem::replace(&mut self.output, Output::new(&self.options)).take_background();
            let instance = guard::start(&self.entry, self.entry.launch(&self.options, self.output.clone())).await?;
            self.output.push(crate::Stream::Stdout, last_words.as_bytes());
            let mut live = Live::new(instance, &self.options, seat);
            if !self.options.globals.is_empty() && self.has_variables() {
                let ending = self.run_chore(&mut live, assignment(self.options.globals.clone())).await;
                if verdict::status(&ending) != Status::Ok {
                    guard::kill(&mut *live.instance).await;
                    return Err(Error::new(
                        ErrorKind::StartFailed,
                        "`globals` could not be defined within the limits; make them smaller",
                    ));
                }
            }
            self.queue.set_instance(Some(live.instance.about()));
            self.live = Some(live);
        }
        Ok(())
    }

    pub(super) async fn shut_down(&mut self) {
        if let Some(live) = &mut self.live {
            let _ = bounded(Some(SHUTDOWN_LIMIT), live.instance.shutdown()).await;
        }
        self.kill().await;
    }

    pub(super) async fn kill(&mut self) {
        if let Some(mut live) = self.live.take() {
            guard::kill(&mut *live.instance).await;
        }
        self.queue.set_instance(None);
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.queue.end();
    }
}
