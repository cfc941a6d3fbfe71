//! Runs one cell against its clocks: interrupt first, and give up only after the grace.

use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::guard::catch_panic;
use super::live::Live;
use super::memory::{Excess, MemoryWatch};
use crate::api::error::Exit;
use crate::api::tool::ToolError;
use crate::api::variables::{VariableReply, VariableRequest};
use crate::calls::{EndingCall, Gate};
use crate::kernel::{Interrupt, Job, Reply};
use crate::output::Output;
use crate::runtime::{after, catch_up, time_out};

/// Most races live at a cell's edges, so a cancelled cell gets a moment to end by itself.
const CANCEL_DELAY: Duration = Duration::from_millis(3);
/// A finisher unwinds its cell. The interrupt is for one that catches that, or runs in another thread.
const FINISH_DELAY: Duration = Duration::from_millis(250);
/// How often to look at a clock that is stopped just short of its limit.
const STOPPED_CLOCK_PERIOD: Duration = Duration::from_millis(5);

/// Why the supervisor stopped a cell.
#[derive(Clone)]
pub(super) enum StopCause {
    /// With the name of the option.
    Timeout(&'static str, Duration),
    Cancel,
    Reset,
    Memory(Excess),
    Finish,
    /// A tool's fatal error, or one that has the limit of a spent budget.
    Fatal(Box<ToolError>),
}

impl From<EndingCall> for StopCause {
    fn from(halt: EndingCall) -> Self {
        match halt {
            EndingCall::Finished { .. } => Self::Finish,
            EndingCall::Fatal(error) => Self::Fatal(error.into()),
        }
    }
}

/// What became of the instance.
pub(super) enum Response<T = Reply> {
    Replied(T),
    Died(Exit),
    /// It has to be killed.
    GivenUp,
}

pub(super) struct Attempt<T = Reply> {
    pub(super) stop: Option<StopCause>,
    pub(super) end: Response<T>,
    pub(super) took: Duration,
}

impl<T> Attempt<T> {
    /// An instance that has answered may still hold too much.
    async fn checked(self, memory: &mut MemoryWatch) -> Self {
        if matches!(self.end, Response::Replied(_))
            && let Some(excess) = memory.after_cell(self.took).await
        {
            return Self { stop: Some(StopCause::Memory(excess)), end: Response::GivenUp, ..self };
        }
        self
    }
}

impl Attempt<VariableReply> {
    /// The reply, or else the cause of there being none.
    pub(super) fn into_reply(self) -> Result<VariableReply, String> {
        match (self.stop, self.end) {
            (None, Response::Replied(VariableReply::Failed(error))) => Err(error.to_string()),
            (None, Response::Replied(reply)) => Ok(reply),
            (Some(StopCause::Memory(_)), _) => Err("that needs more memory than max_memory_bytes allows".into()),
            (Some(StopCause::Timeout(option, limit)), _) => {
                Err(format!("that took more than {} ms; raise {option}", limit.as_millis()))
            }
            (_, Response::Died(exit)) => Err(format!("its process died of {exit}")),
            _ => Err("it did not stop when it was told to".into()),
        }
    }
}

/// When a request is stopped, and how long it then has to answer. The default never stops one.
#[derive(Default)]
pub(super) struct Limits {
    pub(super) timeout: Option<Duration>,
    pub(super) deadline: Option<Duration>,
    pub(super) grace: Option<Duration>,
    pub(super) cancel: CancellationToken,
    pub(super) reset: CancellationToken,
}

pub(super) struct Clocks<'a> {
    pub(super) limits: Limits,
    pub(super) output: &'a Output,
    pub(super) gate: &'a Gate,
}

impl Clocks<'_> {
    pub(super) async fn run(&self, Live { instance, memory, .. }: &mut Live, job: Job) -> Attempt {
        let started = Instant::now();
        let interrupt = job.interrupt.clone();
        let (mut stop, mut end) = self.watch(async { instance.run(job).await }, &interrupt, memory).await;
        if matches!((&stop, &end), (None | Some(StopCause::Finish), Response::Replied(_))) {
            // A cell that has ended by itself waits for its calls in flight.
            tokio::select! {
                biased;
                () = self.gate.idle() => stop = self.gate.halt().map(StopCause::from),
                () = self.limits.reset.cancelled() => {
                    stop = Some(StopCause::Reset);
                    end = Response::GivenUp;
                }
                exit = catch_panic(instance.exited()) => end = Response::Died(exit.unwrap_or_else(|panic| panic)),
                late = self.out_of_time() => stop = Some(late),
            }
        }
        self.gate.close();
        Attempt { stop, end, took: started.elapsed() }.checked(memory).await
    }

    pub(super) async fn ask(&self, live: &mut Live, request: VariableRequest) -> Attempt<VariableReply> {
        let interrupt = live.new_interrupt();
        let Live { instance, memory, .. } = live;
        let started = Instant::now();
        let answer = async { instance.variables(request, interrupt.clone()).await };
        let (stop, end) = self.watch(answer, &interrupt, memory).await;
        Attempt { stop, end, took: started.elapsed() }.checked(memory).await
    }

    async fn watch<T>(
        &self,
        work: impl Future<Output = Result<T, Exit>>,
        interrupt: &Interrupt,
        memory: &mut MemoryWatch,
    ) -> (Option<StopCause>, Response<T>) {
        let run = async { catch_panic(work).await.flatten().map_or_else(Response::Died, Response::Replied) };
        let mut stop = None;
        let interrupt_and_wait = async {
            let why = tokio::select! {
                late = self.out_of_time() => late,
                halt = self.halted() => halt,
            };
            if !matches!(why, StopCause::Finish) {
                self.gate.close();
            }
            stop = Some(why);
            self.output.stop_waiting();
            interrupt.token.cancel();
            time_out(self.limits.grace).await;
        };
        let end = tokio::select! {
            biased;
            () = self.limits.reset.cancelled() => return (Some(StopCause::Reset), Response::GivenUp),
            end = run => end,
            // Interrupted, it would still be over the limit.
            excess = memory.exceeded_in_cell() => return (Some(StopCause::Memory(excess)), Response::GivenUp),
            () = interrupt_and_wait => Response::GivenUp,
        };
        (stop, end)
    }

    async fn out_of_time(&self) -> StopCause {
        tokio::select! {
            biased;
            late = self.passed() => late,
            () = async { self.limits.cancel.cancelled().await; after(Some(CANCEL_DELAY)).await } => StopCause::Cancel,
        }
    }

    /// Waits until either clock has passed its limit. They can stop, but not outrun real time.
    async fn passed(&self) -> StopCause {
        loop {
            let clocks = [
                ("timeout_ms", self.limits.timeout, self.gate.own_time()),
                ("deadline_ms", self.limits.deadline, self.gate.whole_time()),
            ];
            let mut soonest = None;
            for (option, limit, (time, is_stopped)) in clocks {
                let Some(limit) = limit else { continue };
                if time >= limit {
                    catch_up(time.saturating_sub(limit)).await;
                    return StopCause::Timeout(option, limit);
                }
                let wait =
                    limit.saturating_sub(time).max(if is_stopped { STOPPED_CLOCK_PERIOD } else { Duration::ZERO });
                soonest = Some(soonest.map_or(wait, |other| wait.min(other)));
            }
            after(soonest).await;
        }
    }

    async fn halted(&self) -> StopCause {
        let stop = self.gate.halted().await.into();
        if matches!(stop, StopCause::Finish) {
            after(Some(FINISH_DELAY)).await;
        }
        stop
    }
}
