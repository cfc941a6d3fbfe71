//! Writes messages in order, on a thread of its own, so that a slow client stops no clock.

use std::io::Write;
use std::sync::mpsc;

use serde::Serialize;
use tokio::sync::watch;

#[derive(Clone)]
pub struct Outbox {
    lines: mpsc::Sender<Vec<u8>>,
    /// The bytes that the client has yet to take, or `None` once it has gone.
    backlog: watch::Sender<Option<usize>>,
}

impl Outbox {
    pub fn new(mut output: impl Write + Send + 'static) -> Self {
        let ((lines, queued), backlog) = (mpsc::channel::<Vec<u8>>(), watch::Sender::new(Some(0)));
        let shared = backlog.clone();
        std::thread::spawn(move || {
            for line in queued {
                let written = output.write_all(&line).and_then(|()| output.flush());
                shared.send_modify(|backlog| {
                    *backlog = backlog.filter(|_| written.is_ok()).map(|bytes| bytes - line.len());
                });
            }
        });
        Self { lines, backlog }
    }

    /// Never waits. A sender that could go on without end calls [`below`](Self::below) first.
    pub fn send(&self, message: &impl Serialize) {
        let Ok(mut line) = serde_json::to_vec(message) else { return };
        line.push(b'\n');
        self.backlog.send_if_modified(|backlog| {
            *backlog = backlog.map(|bytes| bytes + line.len());
            false
        });
        let _ = self.lines.send(line);
    }

    /// Waits until the client has taken all but `bytes`, or has gone.
    pub async fn below(&self, bytes: usize) {
        let _ = self.backlog.subscribe().wait_for(|backlog| backlog.is_none_or(|backlog| backlog <= bytes)).await;
    }

    pub fn give_up(&self) {
        self.backlog.send_replace(None);
    }

    pub async fn gone(&self) {
        let _ = self.backlog.subscribe().wait_for(Option::is_none).await;
    }
}
