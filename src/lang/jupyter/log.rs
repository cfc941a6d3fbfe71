//! What a kernel's process and its children write to their own streams. Some kernels send the same as messages too.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::net::unix::pipe::Receiver;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::api::chunk::Stream;
use crate::kernel::driver::EXIT_LIMIT;
use crate::output::{BoundedText, Output};
use crate::process::Pipes;

const MAX_BYTES: usize = 1 << 20;
const MAX_SENT_LINES: usize = 100_000;

/// The lines that the kernel has sent as messages in this cell and the one before, by their hashes.
#[derive(Default)]
pub(super) struct Sent {
    hasher: RandomState,
    cells: [HashMap<u64, u32>; 2],
    /// For each stream, the start of a line that has not ended.
    open: [String; 2],
    /// It has sent too many to remember, and so is taken to send them all.
    is_flooded: bool,
}

impl Sent {
    pub(super) fn add(&mut self, stream: Stream, text: &str) {
        let open = &mut self.open[stream as usize];
        for piece in text.split_inclusive('\n') {
            self.is_flooded |= self.cells[0].len() >= MAX_SENT_LINES || open.len() >= MAX_BYTES;
            if self.is_flooded {
                return;
            }
            open.push_str(piece);
            if piece.ends_with('\n') {
                *self.cells[0].entry(self.hasher.hash_one(std::mem::take(open))).or_default() += 1;
            }
        }
    }

    /// Leaves out the lines of `text` that have been sent.
    fn others(&mut self, stream: Stream, text: &str) -> String {
        let mut is_sent = |line: &str| {
            let hash = self.hasher.hash_one(line);
            let count = self.cells.iter_mut().filter_map(|cell| cell.get_mut(&hash)).find(|count| **count > 0);
            count.map(|count| *count -= 1).is_some() || self.is_flooded || self.open[stream as usize].ends_with(line)
        };
        text.split_inclusive('\n').filter(|line| !is_sent(line)).collect()
    }
}

struct Pipe {
    stream: Stream,
    receiver: Receiver,
    text: Mutex<BoundedText>,
}

impl Pipe {
    /// Reads what is there. Returns false at the end.
    fn drain(&self) -> bool {
        let (mut text, mut buffer) = (self.text.lock(), vec![0; 64 << 10]);
        match rustix::io::read(&self.receiver, &mut buffer) {
            Ok(0) => return false,
            Ok(length) => text.push(&String::from_utf8_lossy(&buffer[..length])),
            Err(_) => {}
        }
        true
    }

    async fn follow(self: Arc<Self>) {
        while self.receiver.readable().await.is_ok() {
            let read = || match rustix::io::ioctl_fionread(&self.receiver) {
                _ if !self.drain() => Ok(false),
                Ok(1..) => Ok(true),
                _ => Err(std::io::ErrorKind::WouldBlock.into()),
            };
            if matches!(self.receiver.try_io(read), Ok(false)) {
                return;
            }
            tokio::task::coop::consume_budget().await;
        }
    }

    fn take(&self) -> String {
        self.drain();
        std::mem::replace(&mut *self.text.lock(), BoundedText::head_and_tail(MAX_BYTES)).finish().0
    }
}

/// When it is dropped, as by a start that takes too long, its text goes to the output.
pub(super) struct Log {
    pipes: [Arc<Pipe>; 2],
    readers: JoinSet<()>,
    sent: Arc<Mutex<Sent>>,
    output: Output,
}

impl Log {
    /// The process's input is left empty.
    pub(super) fn new(pipes: Pipes, sent: Arc<Mutex<Sent>>, output: Output) -> Self {
        let pipe = |(stream, receiver)| {
            Arc::new(Pipe { stream, receiver, text: Mutex::new(BoundedText::head_and_tail(MAX_BYTES)) })
        };
        let pipes = [(Stream::Stdout, pipes.stdout), (Stream::Stderr, pipes.stderr)].map(pipe);
        Self { readers: pipes.iter().cloned().map(Pipe::follow).collect(), pipes, sent, output }
    }

    /// For what a kernel says of itself as it starts and stops.
    pub(super) fn discard(&self) {
        self.pipes.iter().for_each(|pipe| drop(pipe.take()));
    }

    /// After the process has ended: reads the rest, and passes it on.
    pub(super) async fn finish(&mut self) {
        drop(timeout(EXIT_LIMIT, async { while self.readers.join_next().await.is_some() {} }).await);
        self.pass_on();
    }

    /// At a cell's end: outputs what did not come as a message.
    pub(super) fn pass_on(&self) {
        let mut sent = self.sent.lock();
        for pipe in &self.pipes {
            self.output.push(pipe.stream, sent.others(pipe.stream, &pipe.take()).as_bytes());
        }
        let latest = std::mem::take(&mut sent.cells[0]);
        (sent.cells[1], sent.open, sent.is_flooded) = (latest, Default::default(), false);
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.pass_on();
    }
}
