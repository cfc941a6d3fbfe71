//! A queue of output from a kernel to one reader, which slows the kernel when the reader lags.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;
use futures_util::task::AtomicWaker;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Display;
use crate::api::chunk::{Bundle, Chunk, Stream};
use crate::api::json::RawJson;
use crate::api::raw_outcome::{abridged_bundle, bundle};
use crate::runtime::offload;

/// Past this much unread output the kernel waits.
const WAIT_BYTES: usize = 64 << 10;
/// A cell that is being stopped can't wait for the reader. Past this much, its output is dropped.
const DROP_BYTES: usize = 4 << 20;
/// What a chunk costs beside its text, so that many tiny ones count too.
pub(super) const CHUNK_BYTES: usize = 64;

#[derive(Debug, Default)]
struct FeedInner {
    state: Mutex<State>,
    reader: AtomicWaker,
    drained: Notify,
}

#[derive(Debug)]
enum Piece {
    Text(Stream, String),
    Display(Display),
}

impl Piece {
    fn bytes(&self) -> usize {
        match self {
            Self::Text(_, text) => text.len(),
            Self::Display(display) => display.bytes(),
        }
    }
}

#[derive(Debug, Default)]
struct State {
    pieces: VecDeque<Piece>,
    bytes: usize,
    dropped: u64,
    never_waits: bool,
    closed: bool,
}

/// The writing end. Dropping it ends the reader's stream.
#[derive(Debug)]
pub(crate) struct Feed(Arc<FeedInner>);

/// A cell's output as it happens, from [`Session::stream`](crate::Session::stream).
///
/// It is also a `Stream`. The cell waits while this is not read. Dropping it lets the cell run on.
#[derive(derive_more::Debug)]
#[debug("Chunks {{ .. }}")]
pub struct Chunks {
    feed: Arc<FeedInner>,
    read_bundle: fn(&RawJson) -> Bundle,
    /// A display that has left the queue. The lock is only to make this `Sync`.
    parsing: Mutex<Option<BoxFuture<'static, Chunk>>>,
}

/// A full queue to wait on, with no lock held.
pub(super) struct Full(Arc<FeedInner>);

pub(crate) fn feed() -> (Feed, Chunks) {
    let shared = Arc::<FeedInner>::default();
    (Feed(shared.clone()), Chunks { feed: shared, read_bundle: bundle, parsing: Mutex::new(None) })
}

impl State {
    fn is_full(&self) -> bool {
        self.bytes > WAIT_BYTES && !self.never_waits && !self.closed
    }
}

impl FeedInner {
    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.reader.wake();
        self.drained.notify_waiters();
    }

    fn poll_piece(&self, context: &Context<'_>) -> Poll<Option<Piece>> {
        self.reader.register(context.waker());
        let mut state = self.state.lock();
        let Some(piece) = state.pieces.pop_front() else {
            return if state.closed { Poll::Ready(None) } else { Poll::Pending };
        };
        state.bytes -= piece.bytes() + CHUNK_BYTES;
        self.drained.notify_waiters();
        Poll::Ready(Some(piece))
    }
}

impl Feed {
    pub(super) fn push(&self, stream: Stream, text: &str) {
        let mut state = self.0.state.lock();
        if state.closed {
            return;
        }
        if state.never_waits && (state.dropped > 0 || state.bytes > DROP_BYTES) {
            state.dropped += text.len() as u64;
            return;
        }
        state.bytes += text.len();
        match state.pieces.back_mut() {
            Some(Piece::Text(last, earlier)) if *last == stream && earlier.len() < WAIT_BYTES => earlier.push_str(text),
            _ => {
                state.bytes += CHUNK_BYTES;
                state.pieces.push_back(Piece::Text(stream, text.to_owned()));
            }
        }
        drop(state);
        self.0.reader.wake();
    }

    /// `max_display_bytes` bounds these, so none is dropped.
    pub(super) fn push_display(&self, display: Display) {
        self.0.update(|state| {
            if !state.closed {
                state.bytes += display.bytes() + CHUNK_BYTES;
                state.pieces.push_back(Piece::Display(display));
            }
        });
    }

    pub(super) fn full(&self) -> Option<Full> {
        self.0.state.lock().is_full().then(|| Full(self.0.clone()))
    }

    /// From now on the kernel never waits for the reader.
    pub(super) fn stop_waiting(&self) {
        self.0.update(|state| state.never_waits = true);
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
    /// Returns displays as [`RawOutcome::abridged`](crate::RawOutcome::abridged) does, which takes far less memory.
    #[must_use]
    pub fn abridged(mut self) -> Self {
        self.read_bundle = abridged_bundle;
        self
    }

    /// The next piece, or `None` once the cell has ended and all of its output has been read.
    ///
    /// Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Chunk> {
        StreamExt::next(self).await
    }
}

impl futures_util::Stream for Chunks {
    type Item = Chunk;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Chunk>> {
        loop {
            if let Some(parsing) = self.parsing.get_mut() {
                let chunk = ready!(parsing.poll_unpin(context));
                *self.parsing.get_mut() = None;
                return Poll::Ready(Some(chunk));
            }
            let display = match ready!(self.feed.poll_piece(context)) {
                Some(Piece::Display(display)) => display,
                Some(Piece::Text(stream, text)) => {
                    return Poll::Ready(Some(Chunk { stream, text, display: None, display_info: None }));
                }
                None => return Poll::Ready(None),
            };
            let read_bundle = self.read_bundle;
            let parsing = offload(display.bytes(), move || Chunk {
                stream: Stream::Stdout,
                text: String::new(),
                display: Some(read_bundle(&display.bundle)),
                display_info: display.info.and_then(|info| serde_json::from_str(info.as_str()).ok()),
            });
            *self.parsing.get_mut() = Some(parsing.boxed());
        }
    }
}

impl Drop for Chunks {
    fn drop(&mut self) {
        self.feed.update(|state| state.closed = true);
    }
}
