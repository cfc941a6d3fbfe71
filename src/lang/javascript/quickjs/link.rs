//! What an instance and its engine's thread share, and the commands that pass between them.

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::alarm::Alarm;
use crate::api::chunk::Stream;
use crate::api::options::size;
use crate::kernel::Reply;
use crate::kernel::calls::{Host, Setup};
use crate::kernel::driver::task::Task;
use crate::lang::javascript::compile::Scripts;
use crate::output::{Display, Output};

pub(super) const DEFAULT_MEMORY_BYTES: u64 = 256 << 20;

pub(super) static ABANDONED: AtomicUsize = AtomicUsize::new(0);

/// Where an engine's output goes. Both methods may block.
pub(super) trait Sink: Send + Sync {
    fn write(&self, stream: Stream, bytes: &[u8]);
    fn display(&self, display: Display);
}

impl Sink for Output {
    fn write(&self, stream: Stream, bytes: &[u8]) {
        self.blocking_write(stream, bytes);
    }

    fn display(&self, display: Display) {
        self.push_display(display);
        futures_executor::block_on(self.room());
    }
}

/// What an instance shares with its thread.
pub(super) struct EngineLink {
    /// Stops whatever runs, until the engine has taken a [`Command::Stop`].
    pub(super) halt: AtomicBool,
    pub(super) alarm: Alarm,
    pub(super) dead: AtomicBool,
    /// Counted in [`ABANDONED`] until the thread drops its share.
    pub(super) abandoned: AtomicBool,
    pub(super) sink: Box<dyn Sink>,
    pub(super) commands: mpsc::Sender<Command>,
    pub(super) limits: Limits,
}

/// In bytes.
pub(super) struct Limits {
    pub(super) value: u64,
    pub(super) result: u64,
    pub(super) display: u64,
    pub(super) memory: Option<u64>,
}

impl Limits {
    pub(super) fn new(value: u64, result: u64, display: u64, max_memory_bytes: Option<u64>) -> Self {
        Self {
            value,
            result,
            display,
            memory: Some(max_memory_bytes.unwrap_or(DEFAULT_MEMORY_BYTES)).filter(|&bytes| bytes > 0),
        }
    }

    pub(super) fn heap(&self) -> usize {
        self.memory.map_or(usize::MAX, size)
    }
}

impl EngineLink {
    pub(super) fn is_dead(&self) -> bool {
        self.dead.load(SeqCst)
    }

    /// Waits for `halted`, and meanwhile has the engine look at [`halt`](Self::halt) again and again.
    pub(super) async fn ringing<T>(&self, halted: impl Future<Output = T>) -> T {
        let mut halted = std::pin::pin!(halted);
        loop {
            self.alarm.ring();
            if let Ok(done) = tokio::time::timeout(Duration::from_millis(5), &mut halted).await {
                return done;
            }
        }
    }
}

impl Drop for EngineLink {
    fn drop(&mut self) {
        if *self.abandoned.get_mut() {
            ABANDONED.fetch_sub(1, SeqCst);
        }
    }
}

pub(super) enum Work {
    Cell { scripts: Scripts, setup: Setup, host: Arc<dyn Host> },
    Variables(Task),
}

pub(super) struct Run {
    pub(super) work: Work,
    pub(super) reply: oneshot::Sender<Reply>,
}

pub(super) enum Command {
    Run(Box<Run>),
    /// The JSON of a tool call's result.
    Answer(String),
    /// Wakes a dead engine, so that it ends.
    End,
    /// Follows each setting of [`EngineLink::halt`]. Answered once the cell can never resume.
    Stop(oneshot::Sender<()>),
}

pub(super) struct Inbox {
    pub(super) commands: Receiver<Command>,
    /// It came while a script waited for an answer.
    pub(super) early: Cell<Option<Command>>,
}

impl Inbox {
    pub(super) fn next(&self, due: Option<Instant>) -> Result<Command, RecvTimeoutError> {
        match (self.early.take(), due) {
            (Some(command), _) => Ok(command),
            (None, Some(due)) => self.commands.recv_timeout(due.saturating_duration_since(Instant::now())),
            (None, None) => self.commands.recv().map_err(RecvTimeoutError::from),
        }
    }

    /// For a `sync` call. `None` once any other command has come, which means that the cell must stop.
    pub(super) fn next_answer(&self) -> Option<String> {
        match self.next(None).ok()? {
            Command::Answer(answer) => Some(answer),
            other => {
                self.early.set(Some(other));
                None
            }
        }
    }
}
