//! Writes messages in order, and holds what a slow client has yet to take, so that it stops no clock.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::io::Errno;
use serde::Serialize;
use tokio::sync::{Notify, watch};

use super::link::Port;

/// With this much unread, the client is behind: its requests wait, and so do its queued cells.
const MAX_BACKLOG_BYTES: usize = 64 << 20;
/// Shorter lines are joined, to be written at once.
const BLOCK_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Outbox(Arc<OutboxInner>);

struct OutboxInner {
    end: Port,
    /// `None` once the client has gone.
    backlog: Mutex<Option<Backlog>>,
    is_behind: watch::Sender<bool>,
    drained: Notify,
}

#[derive(Default)]
struct Backlog {
    blocks: VecDeque<VecDeque<u8>>,
    bytes: usize,
}

impl Outbox {
    pub fn new(end: Port) -> Self {
        let backlog = Mutex::new(Some(Backlog::default()));
        Self(Arc::new(OutboxInner { end, backlog, is_behind: watch::Sender::new(false), drained: Notify::new() }))
    }

    /// Returns whether the client is still there.
    ///
    /// It never waits. A sender that could go on without end calls [`below`](Self::below) first.
    pub fn send(&self, message: &impl Serialize) -> bool {
        let mut line = Vec::with_capacity(512);
        if serde_json::to_writer(&mut line, message).is_err() {
            return false;
        }
        line.push(b'\n');
        let mut guard = self.0.backlog.lock();
        let Some(backlog) = &mut *guard else { return false };
        backlog.bytes += line.len();
        match backlog.blocks.back_mut() {
            Some(block) if block.len() + line.len() <= BLOCK_BYTES => block.extend(line),
            _ => backlog.blocks.push_back(line.into()),
        }
        self.flush(&mut guard);
        guard.is_some()
    }

    fn flush(&self, guard: &mut Option<Backlog>) {
        while let Some(Backlog { blocks, bytes }) = guard
            && let Some(block) = blocks.front_mut()
        {
            match self.0.end.write(block.as_slices().0) {
                Ok(written) => {
                    block.drain(..written);
                    *bytes -= written;
                    blocks.pop_front_if(|block| block.is_empty());
                }
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => break,
                Err(_) => *guard = None,
            }
        }
        let is_behind = guard.as_ref().is_some_and(|backlog| backlog.bytes > MAX_BACKLOG_BYTES);
        self.0.is_behind.send_if_modified(|flag| std::mem::replace(flag, is_behind) != is_behind);
        self.0.drained.notify_waiters();
    }

    pub fn is_behind(&self) -> watch::Receiver<bool> {
        self.0.is_behind.subscribe()
    }

    /// Waits while the client is behind.
    pub async fn caught_up(&self) {
        self.below(MAX_BACKLOG_BYTES).await;
    }

    /// Writes the backlog as the client takes it, until the client has gone.
    pub async fn deliver(&self) {
        while let Ok(mut ready) = self.0.end.descriptor.writable().await {
            if ready.ready().is_write_closed() {
                break;
            }
            ready.clear_ready();
            self.flush(&mut self.0.backlog.lock());
        }
        let mut backlog = self.0.backlog.lock();
        *backlog = None;
        self.flush(&mut backlog);
    }

    /// Waits until the client has taken all but `bytes`, or has gone. Something must run [`deliver`](Self::deliver).
    pub async fn below(&self, bytes: usize) {
        loop {
            let drained = self.0.drained.notified();
            if self.0.backlog.lock().as_ref().is_none_or(|backlog| backlog.bytes <= bytes) {
                return;
            }
            drained.await;
        }
    }

    /// Waits until all has been written, and ends a socket's output.
    pub async fn close(&self) {
        tokio::select! {
            () = self.deliver() => {}
            () = self.below(0) => {}
        }
        let _ = rustix::net::shutdown(&self.0.end.descriptor, rustix::net::Shutdown::Write);
    }
}
