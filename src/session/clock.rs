//! Runs one cell against its clocks: interrupt first, and give up only after the grace.

use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::guard::{after, unpanicked};
use super::memory::{BUSY_PERIOD, Excess, MemoryWatch};
use crate::kernel::{Exit, Instance, Job, Reply};
use crate::output::Output;

/// Most races live at a cell's edges, so a cancelled cell gets a moment to end by itself.
const CANCEL_DELAY: Duration = Duration::from_millis(3);

/// Why the supervisor stopped a cell.
#[derive(Clone, Copy)]
pub(super) enum Stop {
    Timeout(Duration),
    Cancel,
    Reset,
    Memory(Excess),
}

/// What became of the instance.
#[expect(clippy::large_enum_variant, reason = "a reply is the usual case")]
pub(super) enum End {
    Replied(Reply),
    Died(Exit),
    /// It has to be killed.
    GivenUp,
}

pub(super) struct Ending {
    pub(super) stop: Option<Stop>,
    pub(super) end: End,
    pub(super) took: Duration,
}

pub(super) struct Clocks<'a> {
    pub(super) timeout: Option<Duration>,
    pub(super) grace: Option<Duration>,
    pub(super) cancel: &'a CancellationToken,
    pub(super) reset: &'a CancellationToken,
    pub(super) memory: &'a mut MemoryWatch,
    pub(super) output: &'a Output,
}

impl Clocks<'_> {
    pub(super) async fn run(self, instance: &mut dyn Instance, job: Job) -> Ending {
        let Self { timeout, grace, cancel, reset, memory, output } = self;
        let (started, interrupt) = (Instant::now(), job.interrupt.clone());
        let run = async { unpanicked(instance.run(job)).await.flatten().map_or_else(End::Died, End::Replied) };
        let mut run = std::pin::pin!(run);
        let soft_stop = async {
            let stop = tokio::select! {
                () = after(timeout) => Stop::Timeout(timeout.unwrap_or_default()),
                () = async { cancel.cancelled().await; after(Some(CANCEL_DELAY)).await } => Stop::Cancel,
            };
            output.hurry();
            interrupt.cancel();
            stop
        };
        let mut stop = None;
        let end = tokio::select! {
            biased;
            () = reset.cancelled() => { stop = Some(Stop::Reset); End::GivenUp }
            end = &mut run => end,
            // Interrupted, it would still be over the limit.
            excess = memory.exceeded(BUSY_PERIOD) => { stop = Some(Stop::Memory(excess)); End::GivenUp }
            () = async { stop = Some(soft_stop.await); after(grace).await } => End::GivenUp,
        };
        let took = started.elapsed();
        if matches!(end, End::Replied(_))
            && let Some(excess) = memory.after_cell(took).await
        {
            return Ending { stop: Some(Stop::Memory(excess)), end: End::GivenUp, took };
        }
        Ending { stop, end, took }
    }
}
