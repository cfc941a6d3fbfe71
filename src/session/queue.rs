//! The requests that wait for one kernel of one session, and what its callers have yet to hear.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use serde::Serialize;
use tokio::sync::{Notify, oneshot, watch};
use tokio_util::sync::CancellationToken;
use tracing::field::Empty;

use super::fate::Fate;
use super::verdict;
use crate::api::cell::Cell;
use crate::api::error::{Error, ErrorKind};
use crate::api::raw_outcome::RawOutcome;
use crate::calls::{Reservation, Toolbox};
use crate::kernel::About;
use crate::output::Feed;
use crate::runtime::after;

const MAX_QUEUED: usize = 1024;

pub(super) type CellResult = Result<RawOutcome, Error>;

/// A request that is not a cell, such as one about variables. Only the supervisor knows its type.
pub(super) type Operation = Box<dyn Any + Send>;

/// A kernel that is running in a session.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct RunningKernel {
    /// The kernel's name.
    pub name: String,
    /// Its process, unless it runs in the host or is still starting.
    pub pid: Option<u32>,
    /// Whether a cell is running or queued.
    pub busy: bool,
}

/// What a request holds while it waits.
pub(super) struct QueuePermit {
    pub(super) _reservation: Reservation,
    /// It does not start while this is true.
    pub(super) is_paused: Option<watch::Receiver<bool>>,
}

/// What a close does with a cell that is running.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OnClose {
    Kill,
    /// So that the kernel can finish its open files. The variables are lost all the same.
    Interrupt,
    InterruptAndSave,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum StopKind {
    Reset,
    Close,
    /// A close that kills a running cell.
    Abort,
}

pub(super) struct Queue {
    kernel: String,
    max_source_bytes: u64,
    on_close: OnClose,
    state: Mutex<QueueState>,
    wake: Notify,
}

#[derive(Default)]
struct QueueState {
    waiting: VecDeque<(Next, QueuePermit)>,
    /// How many of those go before the stop that is pending.
    ahead_of_stop: usize,
    last_numbered: u64,
    /// What the cells up to this one did to the state no longer matters.
    last_before_reset: u64,
    /// Fires at the next reset or close, for everything that came before it.
    reset: CancellationToken,
    /// A reset or close that the supervisor has yet to finish. It fires this when it has.
    stopping: Option<CancellationToken>,
    /// True if the pending stop was requested by `reset`, even if a close has followed.
    is_resetting: bool,
    closed: bool,
    /// What the latest reset or close does with a running cell.
    stops_by: Option<OnClose>,
    /// Why the save at the close failed.
    save_error: Option<String>,
    ended: bool,
    /// Cancels the cell that is running.
    running: Option<CancellationToken>,
    instance: Option<About>,
    fate: Fate,
}

pub(super) struct Request {
    pub(super) cell: Cell,
    pub(super) number: u64,
    pub(super) reader: Option<Feed>,
    pub(super) toolbox: Arc<Toolbox>,
    pub(super) span: tracing::Span,
    pub(super) cancel: CancellationToken,
    pub(super) reset: CancellationToken,
    reply: oneshot::Sender<CellResult>,
}

/// The caller's end of a [`Request`].
pub(super) struct Ticket {
    pub(super) queue: Arc<Queue>,
    pub(super) answer: oneshot::Receiver<CellResult>,
    pub(super) cancel: CancellationToken,
}

pub(super) enum Next {
    Cell(Request),
    /// With the token of the next reset or close.
    Operation(Operation, CancellationToken),
    /// Stop the kernel, then fire `done`.
    Stop {
        done: CancellationToken,
        close: bool,
        reset: bool,
    },
}

pub(super) fn not_saved(kernel: &str, cause: &str) -> Error {
    let message = format!(
        "the {kernel} kernel's variables could not be saved in state_dir ({cause}); only its earlier save stands, if any"
    );
    Error::new(ErrorKind::Io, message)
}

impl Request {
    /// Returns `None` if the cell is cancelled, or its kernel is reset, before `work` is done.
    pub(super) async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.reset.cancelled() => None,
            () = self.cancel.cancelled() => None,
            done = work => Some(done),
        }
    }
}

impl Queue {
    pub(super) fn new(kernel: &str, max_source_bytes: u64, on_close: OnClose) -> Self {
        Self { kernel: kernel.to_owned(), max_source_bytes, on_close, state: Mutex::default(), wake: Notify::new() }
    }

    fn room(&self) -> Result<MutexGuard<'_, QueueState>, Error> {
        let state = self.state.lock();
        if state.closed {
            return Err(Error::closed());
        }
        if state.waiting.len() >= MAX_QUEUED {
            let message =
                format!("{MAX_QUEUED} requests are queued for {}; wait for some, or cancel them", self.kernel);
            return Err(Error::new(ErrorKind::TooMany, message));
        }
        Ok(state)
    }

    pub(super) fn push_operation(&self, operation: Operation, permit: QueuePermit) -> Result<(), Error> {
        let mut state = self.room()?;
        let reset = state.reset.clone();
        state.waiting.push_back((Next::Operation(operation, reset), permit));
        self.wake.notify_one();
        Ok(())
    }

    pub(super) fn push(
        self: &Arc<Self>,
        cell: Cell,
        reader: Option<Feed>,
        toolbox: Arc<Toolbox>,
        permit: QueuePermit,
    ) -> Result<Ticket, Error> {
        let mut state = self.room()?;
        state.last_numbered += 1;
        let number = state.last_numbered;
        let cancel = CancellationToken::new();
        let reset = state.reset.clone();
        let (reply, answer) = oneshot::channel();
        let ticket = Ticket { queue: self.clone(), answer, cancel: cancel.clone() };
        let length = cell.code.len() as u64;
        if length > self.max_source_bytes {
            // Answered here, so that the queue never holds more than its bound of text.
            let _ = reply.send(Ok(verdict::too_long(&self.kernel, number, length, self.max_source_bytes)));
        } else {
            let span = tracing::info_span!("cell", kernel = self.kernel, cell = number, status = Empty, state = Empty);
            state
                .waiting
                .push_back((Next::Cell(Request { cell, number, reader, toolbox, span, cancel, reset, reply }), permit));
            self.wake.notify_one();
        }
        Ok(ticket)
    }

    /// Answers the cells that were cancelled while they waited.
    pub(super) fn withdraw_cancelled(&self) {
        let mut state = self.state.lock();
        while let Some(index) = state
            .waiting
            .iter()
            .position(|(next, _)| matches!(next, Next::Cell(request) if request.cancel.is_cancelled()))
        {
            if let Some((Next::Cell(request), _)) = state.waiting.remove(index) {
                let _ = request.reply.send(Ok(verdict::unrun(&self.kernel, request.number, false)));
                self.wake.notify_one();
            }
        }
    }

    /// Cancels every cell and asks for the kernel's end. The token fires when it is gone.
    pub(super) fn stop(&self, kind: StopKind) -> CancellationToken {
        let mut state = self.state.lock();
        state.closed |= kind != StopKind::Reset;
        state.is_resetting |= !state.closed;
        state.last_before_reset = state.last_numbered;
        let way = if state.is_resetting || kind == StopKind::Abort { OnClose::Kill } else { self.on_close };
        state.stops_by = Some(way);
        match &state.running {
            Some(cell) if way != OnClose::Kill => cell.cancel(),
            _ => std::mem::take(&mut state.reset).cancel(),
        }
        // A snapshot that was asked for just before a close is still taken, unless it would lack a cancelled cell.
        if state.stopping.is_none() || state.ended {
            state.ahead_of_stop = state
                .waiting
                .iter()
                .take_while(|(next, _)| matches!(next, Next::Operation(..)) && !state.ended)
                .count();
        }
        let kept = state.ahead_of_stop;
        for (next, _) in state.waiting.drain(kept..) {
            if let Next::Cell(request) = next {
                let _ = request.reply.send(Ok(verdict::unrun(
                    &self.kernel,
                    request.number,
                    way != OnClose::InterruptAndSave,
                )));
            }
        }
        self.wake.notify_one();
        let done = state.stopping.get_or_insert_default().clone();
        if state.ended {
            done.cancel();
        }
        done
    }

    /// The supervisor has gone, perhaps with its runtime: nobody may wait for it.
    pub(super) fn end(&self) {
        self.state.lock().ended = true;
        self.set_instance(None);
        self.stop(StopKind::Abort);
    }

    /// Dropping the future loses nothing.
    pub(super) async fn next(&self) -> Next {
        loop {
            match self.take() {
                Ok(next) => return next,
                Err(None) => self.wake.notified().await,
                Err(Some(mut is_paused)) => tokio::select! {
                    () = self.wake.notified() => {}
                    _ = is_paused.wait_for(|is_paused| !is_paused) => {}
                },
            }
        }
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.state.lock().stopping.is_some()
    }

    /// Waits until a request or a stop has waited for `patience`. Only the supervisor may call it.
    pub(super) async fn wanted_for(&self, patience: Duration) {
        while !self.is_stopping() && self.state.lock().waiting.is_empty() {
            self.wake.notified().await;
        }
        after(Some(patience)).await;
    }

    /// The request that is due, or else the flag that pauses the first one.
    fn take(&self) -> Result<Next, Option<watch::Receiver<bool>>> {
        let mut state = self.state.lock();
        let is_due = state.ahead_of_stop == 0;
        if let Some(done) = state.stopping.take_if(|_| is_due) {
            state.fate = Fate::default();
            return Ok(Next::Stop { done, close: state.closed, reset: std::mem::take(&mut state.is_resetting) });
        }
        // A stop waits for no reader, and a flag whose sender has gone would never change.
        let flag = state.waiting.front().and_then(|(_, permit)| permit.is_paused.as_ref());
        if let Some(flag) = flag.filter(|flag| state.stopping.is_none() && *flag.borrow() && flag.has_changed().is_ok())
        {
            return Err(Some(flag.clone()));
        }
        let (next, _) = state.waiting.pop_front().ok_or(None)?;
        state.ahead_of_stop = state.ahead_of_stop.saturating_sub(1);
        state.running = if let Next::Cell(request) = &next { Some(request.cancel.clone()) } else { None };
        Ok(next)
    }

    pub(super) fn answer(&self, request: Request, mut answer: CellResult) {
        let Request { cell, number, reader, reply, .. } = request;
        drop(reader);
        {
            let mut state = self.state.lock();
            state.running = None;
            match &mut answer {
                Ok(raw) if !cell.fresh && number > state.last_before_reset => state.fate.answer(&mut raw.outcome),
                // A request that could not run is not a cell.
                Err(_) if state.last_numbered == number && number > state.last_before_reset => state.last_numbered -= 1,
                _ => {}
            }
        }
        if let Err(Ok(_)) = reply.send(answer) {
            self.fate().requeue_undelivered(number);
        }
    }

    /// Don't hold it across an `await`, or across another call to the queue.
    pub(super) fn fate(&self) -> MappedMutexGuard<'_, Fate> {
        MutexGuard::map(self.state.lock(), |state| &mut state.fate)
    }

    /// The token that the next reset or close will fire, or has fired if one is under way.
    pub(super) fn reset_token(&self) -> CancellationToken {
        let state = self.state.lock();
        let token = state.reset.child_token();
        if state.stopping.is_some() {
            token.cancel();
        }
        token
    }

    /// Whether a reset or close is under way that will not save the variables.
    pub(super) fn is_discarding(&self) -> bool {
        let state = self.state.lock();
        state.stopping.is_some() && state.stops_by != Some(OnClose::InterruptAndSave)
    }

    /// As [`reset_token`](Self::reset_token), but not for a close that is waiting to save the variables.
    pub(super) fn discard_token(&self) -> CancellationToken {
        let token = self.state.lock().reset.child_token();
        if self.is_discarding() {
            token.cancel();
        }
        token
    }

    pub(super) fn set_save_error(&self, cause: Option<String>) {
        self.state.lock().save_error = cause;
    }

    pub(super) fn save_error(&self) -> Option<Error> {
        self.state.lock().save_error.as_ref().map(|cause| not_saved(&self.kernel, cause))
    }

    pub(super) fn set_instance(&self, about: Option<About>) {
        self.state.lock().instance = about;
    }

    pub(super) fn running(&self) -> Option<RunningKernel> {
        let state = self.state.lock();
        let busy = state.running.is_some() || !state.waiting.is_empty();
        let pid = state.instance.as_ref().and_then(|about| about.pid);
        (busy || state.instance.is_some()).then(|| RunningKernel { name: self.kernel.clone(), pid, busy })
    }
}
