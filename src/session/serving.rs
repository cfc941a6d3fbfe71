//! The supervisor's loop: it takes requests in order, and watches the kernel between them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;
use tracing::Instrument;
use tracing::field::display;

use super::autosave::Autosave;
use super::guard::catch_panic;
use super::live::Live;
use super::memory::IDLE_PERIOD;
use super::queue::{CellResult, Next, OnClose, Queue, Request};
use super::recovery::Death;
use super::supervisor::{SHUTDOWN_LIMIT, Supervisor, Work};
use super::verdict;
use crate::api::options::time_limit;
use crate::api::raw_outcome::RawOutcome;
use crate::calls::KeptCalls;
use crate::runtime::after;

/// How long a kernel has to finish its files at a reset. It is short, since a reset is the cure for a hang.
const RESET_LIMIT: Duration = Duration::from_secs(1);

/// How long a reset or close waits for a snapshot or the like that came before it.
const OPERATION_LIMIT: Duration = Duration::from_secs(10);

/// Waits until an instance that runs no cell dies or passes its memory limit.
async fn trouble(live: &mut Live) -> Death {
    tokio::select! {
        biased;
        exit = catch_panic(live.instance.exited()) => {
            Death::Crash(format!("the kernel died between cells ({})", exit.unwrap_or_else(|panic| panic)))
        }
        excess = live.memory.exceeded(IDLE_PERIOD) => Death::Kill(format!("between cells, {}", verdict::over_memory(excess))),
    }
}

impl Supervisor {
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
                    let Ok(work) = operation.downcast::<Work>() else { continue };
                    tokio::select! {
                        () = work(&mut self) => {}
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
                    let reason = format!("the kernel was stopped when it had been idle for {idle_ms} ms (idle_timeout_ms)");
                    queue.fate().kernel_ended(reason);
                    self.shut_down().await;
                }
            }
        }
        queue.next().await
    }

    /// Runs a `fresh` cell under a supervisor of its own, which has no losses to tell of and makes no checkpoints.
    async fn eval_apart(&mut self, request: &mut Request) -> CellResult {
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
        apart.timeline.clone_from(&self.timeline);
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
}
