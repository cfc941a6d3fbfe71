//! The caller's handle on one queued cell.

use std::any::Any;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};

use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::queue::{CellResult, Queue, Ticket};
use crate::api::error::Error;
use crate::api::outcome::Outcome;
use crate::api::raw_outcome::RawOutcome;
use crate::runtime::LARGE_BYTES;

/// A queued or running cell. Await it for the [`Outcome`], or an [`Error`] if it could not run.
///
/// Dropping it cancels the cell. If that loses the variables, the next outcome reports the loss.
#[derive(derive_more::Debug)]
#[must_use = "dropping a Run cancels its cell"]
#[debug("Run {{ .. }}")]
pub struct Run {
    ticket: Option<Ticket>,
    refusal: Option<Error>,
    /// The cell's number, and the task that parses its large data on another thread.
    parsing: Option<(u64, JoinHandle<Outcome>)>,
    /// The session's runtime, and the session itself, which stays open while this lives.
    session: Option<(Handle, Arc<dyn Any + Send + Sync>)>,
}

/// Cancels one cell or command, from any task or thread.
#[derive(Clone, Debug)]
pub struct Canceller(Option<(Weak<Queue>, CancellationToken)>);

impl Run {
    pub(super) fn queued(ticket: Ticket, runtime: Handle, session: Arc<dyn Any + Send + Sync>) -> Self {
        Self { ticket: Some(ticket), refusal: None, parsing: None, session: Some((runtime, session)) }
    }

    pub(super) fn refused(error: Error) -> Self {
        Self { ticket: None, refusal: Some(error), parsing: None, session: None }
    }

    /// Returns a handle that cancels the cell, while this `Run` still returns its outcome.
    pub fn canceller(&self) -> Canceller {
        Canceller(self.ticket.as_ref().map(|ticket| (Arc::downgrade(&ticket.queue), ticket.cancel.clone())))
    }

    /// Returns the outcome with its data unparsed. Call this instead of awaiting the `Run`.
    ///
    /// # Errors
    /// If the cell could not run.
    pub async fn raw(mut self) -> Result<RawOutcome, Error> {
        let answer = std::future::poll_fn(|context| self.poll_answer(context)).await;
        self.ticket = None;
        answer
    }

    fn poll_answer(&mut self, context: &mut Context<'_>) -> Poll<CellResult> {
        let Some(ticket) = &mut self.ticket else {
            return self.refusal.take().map_or(Poll::Pending, |error| Poll::Ready(Err(error)));
        };
        Pin::new(&mut ticket.answer).poll(context).map(|answer| answer.unwrap_or_else(|_| Err(Error::closed())))
    }
}

impl Future for Run {
    type Output = Result<Outcome, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let result = loop {
            if let Some(parsing) = &mut self.parsing {
                break ready!(Pin::new(&mut parsing.1).poll(context)).map_err(|_| Error::closed());
            }
            match (ready!(self.poll_answer(context)), &self.session) {
                (Ok(raw), Some((runtime, _))) if raw.data_bytes() >= LARGE_BYTES => {
                    self.parsing = Some((raw.outcome.cell, runtime.spawn_blocking(|| raw.into_outcome())));
                }
                (answer, _) => break answer.map(RawOutcome::into_outcome),
            }
        };
        self.ticket = None;
        self.parsing = None;
        Poll::Ready(result)
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.canceller().cancel();
        let Some(ticket) = &mut self.ticket else { return };
        ticket.answer.close();
        let unread = ticket.answer.try_recv().ok().and_then(Result::ok).map(|raw| raw.outcome.cell);
        if let Some(cell) = unread.or(self.parsing.as_ref().map(|(cell, _)| *cell)) {
            ticket.queue.fate().requeue_undelivered(cell);
        }
    }
}

impl Canceller {
    /// For work that is in no queue.
    pub(super) fn of(cancel: CancellationToken) -> Self {
        Self(Some((Weak::new(), cancel)))
    }

    /// Interrupts the cell, or takes it off the queue. It does nothing once the cell has ended.
    pub fn cancel(&self) {
        if let Some((queue, cancel)) = &self.0 {
            cancel.cancel();
            if let Some(queue) = queue.upgrade() {
                queue.withdraw_cancelled();
            }
        }
    }
}

/// Stands for an outcome that said something about the variables, which must be repeated if it never arrived.
#[derive(Clone)]
pub(crate) struct Receipt(pub(super) Weak<Queue>, pub(super) u64);

impl Receipt {
    pub(crate) fn requeue_undelivered(&self) {
        if let Some(queue) = self.0.upgrade() {
            queue.fate().requeue_undelivered(self.1);
        }
    }
}
