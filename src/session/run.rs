//! The caller's handle on one queued cell.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};

use tokio_util::sync::CancellationToken;

use super::Session;
use super::queue::{self, Queue, Ticket};
use crate::api::error::Error;
use crate::api::outcome::Outcome;

/// A queued or running cell. Await it for the [`Outcome`], or an [`Error`] if it could not run.
///
/// Dropping it cancels the cell. If that costs the state, the next outcome says so.
#[must_use = "dropping a Run cancels its cell"]
pub struct Run {
    ticket: Option<Ticket>,
    refusal: Option<Error>,
    _open: Option<Session>,
}

/// Cancels one cell, from any task or thread.
#[derive(Clone, Debug)]
pub struct Canceller(Option<(Weak<Queue>, CancellationToken)>);

impl Run {
    pub(super) fn queued(ticket: Ticket, session: Session) -> Self {
        Self { ticket: Some(ticket), refusal: None, _open: Some(session) }
    }

    pub(super) fn refused(error: Error) -> Self {
        Self { ticket: None, refusal: Some(error), _open: None }
    }

    /// A way to cancel the cell and still get its outcome.
    pub fn canceller(&self) -> Canceller {
        Canceller(self.ticket.as_ref().map(|ticket| (Arc::downgrade(&ticket.queue), ticket.cancel.clone())))
    }
}

impl Future for Run {
    type Output = Result<Outcome, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Some(ticket) = &mut self.ticket else {
            return self.refusal.take().map_or(Poll::Pending, |error| Poll::Ready(Err(error)));
        };
        let answer = ready!(Pin::new(&mut ticket.answer).poll(context));
        self.ticket = None;
        Poll::Ready(answer.unwrap_or_else(|_| Err(queue::closed())))
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.canceller().cancel();
        if let Some(ticket) = &mut self.ticket {
            ticket.answer.close();
            if let Ok(Ok(outcome)) = ticket.answer.try_recv() {
                ticket.queue.unheard(outcome, &ticket.reset);
            }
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
