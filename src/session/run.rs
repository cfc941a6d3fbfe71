//! The caller's handle on one queued cell.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::Session;
use super::queue::{self, Answer, Queue, Ticket};
use crate::api::error::Error;
use crate::api::outcome::Outcome;
use crate::api::raw_outcome::RawOutcome;
use crate::runtime::LARGE_BYTES;

/// A queued or running cell. Await it for the [`Outcome`], or an [`Error`] if it could not run.
///
/// Dropping it cancels the cell. If that costs the state, the next outcome says so.
#[must_use = "dropping a Run cancels its cell"]
pub struct Run {
    ticket: Option<Ticket>,
    refusal: Option<Error>,
    /// Large data is parsed on another thread. Meanwhile the rest of the outcome is not yet heard.
    parsing: Option<Box<(JoinHandle<Outcome>, Outcome)>>,
    session: Option<Session>,
}

/// Cancels one cell, from any task or thread.
#[derive(Clone, Debug)]
pub struct Canceller(Option<(Weak<Queue>, CancellationToken)>);

impl Run {
    pub(super) fn queued(ticket: Ticket, session: Session) -> Self {
        Self { ticket: Some(ticket), refusal: None, parsing: None, session: Some(session) }
    }

    pub(super) fn refused(error: Error) -> Self {
        Self { ticket: None, refusal: Some(error), parsing: None, session: None }
    }

    /// A way to cancel the cell and still get its outcome.
    pub fn canceller(&self) -> Canceller {
        Canceller(self.ticket.as_ref().map(|ticket| (Arc::downgrade(&ticket.queue), ticket.cancel.clone())))
    }

    /// Gives the outcome with its data unparsed. Call it in place of awaiting this.
    ///
    /// # Errors
    /// If the cell could not run.
    pub async fn raw(mut self) -> Result<RawOutcome, Error> {
        let answer = std::future::poll_fn(|context| self.poll_answer(context)).await;
        self.ticket = None;
        answer
    }

    fn poll_answer(&mut self, context: &mut Context<'_>) -> Poll<Answer> {
        let Some(ticket) = &mut self.ticket else {
            return self.refusal.take().map_or(Poll::Pending, |error| Poll::Ready(Err(error)));
        };
        Pin::new(&mut ticket.answer).poll(context).map(|answer| answer.unwrap_or_else(|_| Err(queue::closed())))
    }
}

impl Future for Run {
    type Output = Result<Outcome, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let result = loop {
            if let Some(parsing) = &mut self.parsing {
                break ready!(Pin::new(&mut parsing.0).poll(context)).map_err(|_| queue::closed());
            }
            match (ready!(self.poll_answer(context)), &self.session) {
                (Ok(raw), Some(session)) if raw.data_bytes() >= LARGE_BYTES => {
                    let rest = raw.outcome.clone();
                    self.parsing = Some(Box::new((session.inner.runtime.spawn_blocking(|| raw.into_outcome()), rest)));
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
        if let Some(parsing) = &self.parsing {
            return ticket.queue.unheard(&parsing.1);
        }
        ticket.answer.close();
        if let Ok(Ok(raw)) = ticket.answer.try_recv() {
            ticket.queue.unheard(&raw.outcome);
        }
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").finish_non_exhaustive()
    }
}

impl Canceller {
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
