//! A queue of output from a kernel to one reader, which slows the kernel when the reader lags.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::api::outcome::{Bundle, Chunk, Stream};

/// Past this much unread output the kernel waits.
const WAIT_BYTES: usize = 64 << 10;
/// A cell that is being stopped can't wait for the reader. Past this much, its output is dropped.
const DROP_BYTES: usize = 4 << 20;
/// What a chunk costs beside its text, so that many tiny ones count too.
const CHUNK_BYTES: usize = 64;

#[derive(Debug, Default)]
struct Shared {
    state: Mutex<State>,
    filled: Notify,
    drained: Notify,
}

#[derive(Debug, Default)]
struct State {
    /// Each with what it counts for in `bytes`.
    chunks: VecDeque<(Chunk, usize)>,
    bytes: usize,
    dropped: u64,
    hurried: bool,
    closed: bool,
}

/// The writing end. Dropping it ends the reader's stream.
#[derive(Debug)]
pub(crate) struct Feed(Arc<Shared>);

/// A cell's output as it happens, from [`Session::stream`](crate::Session::stream).
///
/// The cell waits while this is not read. Dropping it lets the cell run on.
#[derive(Debug)]
pub struct Chunks(Arc<Shared>);

/// A full queue to wait on, with no lock held.
pub(super) struct Full(Arc<Shared>);

pub(crate) fn feed() -> (Feed, Chunks) {
    let shared = Arc::<Shared>::default();
    (Feed(shared.clone()), Chunks(shared))
}

impl State {
    fn is_full(&self) -> bool {
        self.bytes > WAIT_BYTES && !self.hurried && !self.closed
    }
}

impl Shared {
    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.filled.notify_one();
        self.drained.notify_waiters();
    }
}

impl Feed {
    pub(super) fn push(&self, stream: Stream, text: &str) {
        let mut state = self.0.state.lock();
        if state.closed {
            return;
        }
        if state.hurried && (state.dropped > 0 || state.bytes > DROP_BYTES) {
            state.dropped += text.len() as u64;
            return;
        }
        state.bytes += text.len();
        match state.chunks.back_mut() {
            Some((last, bytes)) if last.stream == stream && last.display.is_none() && *bytes < WAIT_BYTES => {
                last.text.push_str(text);
                *bytes += text.len();
            }
            _ => {
                state.bytes += CHUNK_BYTES;
                state.chunks.push_back((Chunk { stream, text: text.to_owned(), display: None }, text.len()));
            }
        }
        drop(state);
        self.0.filled.notify_one();
    }

    /// `max_display_bytes` bounds these, so none is dropped.
    pub(super) fn push_display(&self, bundle: &Bundle, bytes: usize) {
        self.0.update(|state| {
            if !state.closed {
                state.bytes += bytes + CHUNK_BYTES;
                state.chunks.push_back((
                    Chunk { stream: Stream::Stdout, text: String::new(), display: Some(bundle.clone()) },
                    bytes,
                ));
            }
        });
    }

    pub(super) fn full(&self) -> Option<Full> {
        self.0.state.lock().is_full().then(|| Full(self.0.clone()))
    }

    /// From now on the kernel never waits for the reader.
    pub(super) fn hurry(&self) {
        self.0.update(|state| state.hurried = true);
    }

    /// Ends the stream, and gives the number of bytes that the reader will never see.
    pub(super) fn close(self) -> u64 {
        self.0.state.lock().dropped
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.0.update(|state| state.closed = true);
    }
}

impl Full {
    pub(super) async fn drained(self) {
        loop {
            let drained = self.0.drained.notified();
            if !self.0.state.lock().is_full() {
                return;
            }
            drained.await;
        }
    }
}

impl Chunks {
    /// The next piece, or `None` once the cell has ended and all of its output has been read.
    ///
    /// Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Chunk> {
        loop {
            {
                let mut state = self.0.state.lock();
                if let Some((chunk, bytes)) = state.chunks.pop_front() {
                    state.bytes -= bytes + CHUNK_BYTES;
                    self.0.drained.notify_waiters();
                    return Some(chunk);
                }
                if state.closed {
                    return None;
                }
            }
            self.0.filled.notified().await;
        }
    }
}

impl Drop for Chunks {
    fn drop(&mut self) {
        self.0.update(|state| state.closed = true);
    }
}
