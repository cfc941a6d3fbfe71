//! Writes messages in order, and holds what a slow client has yet to take, so that it stops no clock.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::io::Errno;
use serde::Serialize;
use tokio::sync::Notify;

use super::link::End;

const KEPT_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Outbox(Arc<Shared>);

struct Shared {
    end: End,
    /// `None` once the client has gone.
    backlog: Mutex<Option<VecDeque<u8>>>,
    drained: Notify,
}

impl Outbox {
    pub fn new(end: End) -> Self {
        Self(Arc::new(Shared { end, backlog: Mutex::new(Some(VecDeque::new())), drained: Notify::new() }))
    }

    /// Never waits. A sender that could go on without end calls [`below`](Self::below) first.
    pub fn send(&self, message: &impl Serialize) {
        let mut line = Vec::with_capacity(512);
        if serde_json::to_writer(&mut line, message).is_err() {
            return;
        }
        line.push(b'\n');
        let mut backlog = self.0.backlog.lock();
        match &mut *backlog {
            Some(bytes) if bytes.is_empty() => {
                *bytes = line.into();
                self.flush(&mut backlog);
            }
            Some(bytes) => bytes.extend(line),
            None => {}
        }
    }

    fn flush(&self, backlog: &mut Option<VecDeque<u8>>) {
        while let Some(bytes) = backlog.as_mut().filter(|bytes| !bytes.is_empty()) {
            match self.0.end.write(bytes.as_slices().0) {
                Ok(written) => drop(bytes.drain(..written)),
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => return,
                Err(_) => *backlog = None,
            }
        }
        if let Some(bytes) = backlog {
            bytes.shrink_to(KEPT_BYTES);
        }
    }

    /// Writes the backlog as the client takes it, until the client has gone.
    pub async fn deliver(&self) {
        while let Ok(mut ready) = self.0.end.descriptor.writable().await {
            if ready.ready().is_write_closed() {
                break;
            }
            ready.clear_ready();
            self.flush(&mut self.0.backlog.lock());
            self.0.drained.notify_waiters();
        }
        *self.0.backlog.lock() = None;
        self.0.drained.notify_waiters();
    }

    /// Waits until the client has taken all but `bytes`, or has gone. Something must run [`deliver`](Self::deliver).
    pub async fn below(&self, bytes: usize) {
        loop {
            let drained = self.0.drained.notified();
            if self.0.backlog.lock().as_ref().is_none_or(|backlog| backlog.len() <= bytes) {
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
