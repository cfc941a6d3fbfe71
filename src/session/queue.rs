//! The requests that wait for one kernel of one session, and what its callers have yet to hear.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;
use tracing::field::Empty;

use super::supervisor::Supervisor;
use super::{RunningKernel, verdict};
use crate::api::cell::Cell;
use crate::api::error::{Error, ErrorKind};
use crate::api::outcome::{Outcome, State};
use crate::calls::Toolbox;
use crate::kernel::About;
use crate::output::Feed;
use futures_util::future::BoxFuture;

const MAX_QUEUED: usize = 1024;

pub(super) type Answer = Result<Outcome, Error>;

pub(super) type Chore = Box<dyn for<'a> FnOnce(&'a mut Supervisor) -> BoxFuture<'a, ()> + Send>;

pub(super) struct Queue {
    kernel: String,
    max_source_bytes: u64,
    shared: Mutex<Shared>,
    wake: Notify,
}

#[derive(Default)]
struct Shared {
    waiting: VecDeque<Next>,
    /// How many of those go before the stop that is pending.
    ahead_of_stop: usize,
    last_numbered: u64,
    last_taken: u64,
    /// Fires at the next reset or close, for everything that came before it.
    reset: CancellationToken,
    /// A reset or close that the supervisor has yet to finish. It fires this when it has.
    stopping: Option<CancellationToken>,
    closed: bool,
    ended: bool,
    busy: bool,
    instance: Option<About>,
    news: News,
}

/// What happened to the state since the last outcome that a caller saw.
#[derive(Default)]
pub(super) struct News {
    pub(super) loss: Option<String>,
    pub(super) notes: Vec<String>,
}

pub(super) struct Request {
    pub(super) cell: Cell,
    pub(super) number: u64,
    pub(super) reader: Option<Feed>,
    pub(super) toolbox: Arc<Toolbox>,
    pub(super) span: tracing::Span,
    pub(super) cancel: CancellationToken,
    pub(super) reset: CancellationToken,
    reply: oneshot::Sender<Answer>,
}

/// The caller's end of a [`Request`].
pub(super) struct Ticket {
    pub(super) queue: Arc<Queue>,
    pub(super) answer: oneshot::Receiver<Answer>,
    pub(super) cancel: CancellationToken,
    pub(super) reset: CancellationToken,
}

#[expect(clippy::large_enum_variant, reason = "a cell is the usual case")]
pub(super) enum Next {
    Cell(Request),
    /// With the token of the next reset or close.
    Chore(Chore, CancellationToken),
    /// Stop the kernel, then fire `done`.
    Stop {
        done: CancellationToken,
        close: bool,
    },
}

pub(super) fn closed() -> Error {
    Error::new(ErrorKind::UnknownSession, "the session is closed; open a new one")
}

impl Queue {
    pub(super) fn new(kernel: &str, max_source_bytes: u64) -> Self {
        Self { kernel: kernel.to_owned(), max_source_bytes, shared: Mutex::default(), wake: Notify::new() }
    }

    fn room(&self) -> Result<parking_lot::MutexGuard<'_, Shared>, Error> {
        let shared = self.shared.lock();
        if shared.closed {
            return Err(closed());
        }
        if shared.waiting.len() >= MAX_QUEUED {
            let message =
                format!("{MAX_QUEUED} requests are queued for {}; wait for some, or cancel them", self.kernel);
            return Err(Error::new(ErrorKind::TooMany, message));
        }
        Ok(shared)
    }

    pub(super) fn push_chore(&self, chore: Chore) -> Result<(), Error> {
        let mut shared = self.room()?;
        let reset = shared.reset.clone();
        shared.waiting.push_back(Next::Chore(chore, reset));
        self.wake.notify_one();
        Ok(())
    }

    pub(super) fn push(
        self: &Arc<Self>,
        cell: Cell,
        reader: Option<Feed>,
        toolbox: Arc<Toolbox>,
    ) -> Result<Ticket, Error> {
        let mut shared = self.room()?;
        shared.last_numbered += 1;
        let (number, cancel, reset) = (shared.last_numbered, CancellationToken::new(), shared.reset.clone());
        let (reply, answer) = oneshot::channel();
        let ticket = Ticket { queue: self.clone(), answer, cancel: cancel.clone(), reset: reset.clone() };
        let length = cell.code.len() as u64;
        if length > self.max_source_bytes {
            // Answered here, so that the queue never holds more than its bound of text.
            let _ = reply.send(Ok(verdict::too_long(&self.kernel, number, length, self.max_source_bytes)));
        } else {
            let span = tracing::info_span!("cell", kernel = self.kernel, cell = number, status = Empty, state = Empty);
            shared.waiting.push_back(Next::Cell(Request { cell, number, reader, toolbox, span, cancel, reset, reply }));
            self.wake.notify_one();
        }
        Ok(ticket)
    }

    /// Answers the cells that were cancelled while they waited.
    pub(super) fn withdraw_cancelled(&self) {
        let mut shared = self.shared.lock();
        while let Some(index) =
            shared.waiting.iter().position(|next| matches!(next, Next::Cell(request) if request.cancel.is_cancelled()))
        {
            if let Some(Next::Cell(request)) = shared.waiting.remove(index) {
                let _ = request.reply.send(Ok(verdict::unrun(&self.kernel, request.number, false)));
            }
        }
    }

    /// Cancels every cell and asks for the kernel's end. The token fires when it is gone.
    pub(super) fn stop(&self, close: bool) -> CancellationToken {
        let mut shared = self.shared.lock();
        shared.closed |= close;
        std::mem::take(&mut shared.reset).cancel();
        // A snapshot that was asked for just before a close is still taken, unless it would lack a cancelled cell.
        if shared.stopping.is_none() || shared.ended {
            shared.ahead_of_stop =
                shared.waiting.iter().take_while(|next| matches!(next, Next::Chore(..)) && !shared.ended).count();
        }
        let kept = shared.ahead_of_stop;
        for next in shared.waiting.drain(kept..) {
            if let Next::Cell(request) = next {
                let _ = request.reply.send(Ok(verdict::unrun(&self.kernel, request.number, true)));
            }
        }
        self.wake.notify_one();
        let done = shared.stopping.get_or_insert_default().clone();
        if shared.ended {
            done.cancel();
        }
        done
    }

    /// The supervisor has gone, perhaps with its runtime: nobody may wait for it.
    pub(super) fn end(&self) {
        self.shared.lock().ended = true;
        self.set_instance(None);
        self.stop(true);
    }

    /// Dropping the future loses nothing.
    pub(super) async fn next(&self) -> Next {
        loop {
            {
                let mut shared = self.shared.lock();
                let is_due = shared.ahead_of_stop == 0;
                if let Some(done) = shared.stopping.take_if(|_| is_due) {
                    shared.news = News::default();
                    return Next::Stop { done, close: shared.closed };
                }
                if let Some(next) = shared.waiting.pop_front() {
                    shared.ahead_of_stop = shared.ahead_of_stop.saturating_sub(1);
                    if let Next::Cell(request) = &next {
                        (shared.busy, shared.last_taken) = (true, request.number);
                    }
                    return next;
                }
            }
            self.wake.notified().await;
        }
    }

    pub(super) fn answer(&self, request: Request, answer: Answer) {
        let Request { number, reader, reset, reply, .. } = request;
        drop(reader);
        {
            let mut shared = self.shared.lock();
            shared.busy = false;
            if answer.is_err() && shared.last_numbered == number {
                // A request that could not run is not a cell.
                shared.last_numbered -= 1;
            }
        }
        if let Err(Ok(outcome)) = reply.send(answer) {
            self.unheard(outcome, &reset);
        }
    }

    /// Keeps, for the next cell, what an outcome that nobody received said of the state.
    pub(super) fn unheard(&self, outcome: Outcome, reset: &CancellationToken) {
        let mut shared = self.shared.lock();
        if reset.is_cancelled() || outcome.cell != shared.last_taken {
            return;
        }
        let why = outcome.error.map_or_else(String::new, |error| error.message);
        match outcome.state {
            State::Lost => shared.news.loss = Some(format!("abandoned cell {} ended the kernel: {why}", outcome.cell)),
            State::RolledBack => {
                shared.news.notes =
                    [vec![format!("Abandoned cell {} was rolled back.", outcome.cell)], outcome.notes].concat();
            }
            State::Kept => {}
        }
        if let Some(restarted) = outcome.restarted {
            shared.news.loss.get_or_insert(restarted.reason);
        }
    }

    pub(super) fn news<T>(&self, change: impl FnOnce(&mut News) -> T) -> T {
        change(&mut self.shared.lock().news)
    }

    /// The token that the next reset or close will fire, or has fired if one is under way.
    pub(super) fn reset_token(&self) -> CancellationToken {
        let shared = self.shared.lock();
        let token = shared.reset.child_token();
        if shared.stopping.is_some() {
            token.cancel();
        }
        token
    }

    pub(super) fn set_instance(&self, about: Option<About>) {
        self.shared.lock().instance = about;
    }

    pub(super) fn running(&self) -> Option<RunningKernel> {
        let shared = self.shared.lock();
        let busy = shared.busy || !shared.waiting.is_empty();
        let pid = shared.instance.as_ref().and_then(|about| about.pid);
        (busy || shared.instance.is_some()).then(|| RunningKernel { name: self.kernel.clone(), pid, busy })
    }
}
