//! Reads lines of bounded length.

use rustix::io::Errno;

use super::link::End;

pub const MAX_LINE_BYTES: usize = 128 << 20;
const READ_BYTES: usize = 64 << 10;

pub enum Line {
    Whole(Vec<u8>),
    /// It was skipped, up to its end.
    TooLong,
}

pub struct Inbox {
    end: End,
    buffer: Vec<u8>,
    /// Where the next line begins, and how far it is known to go.
    start: usize,
    scanned: usize,
    skipping: bool,
    ended: bool,
}

impl Inbox {
    pub fn new(end: End) -> Self {
        Self { end, buffer: Vec::new(), start: 0, scanned: 0, skipping: false, ended: false }
    }

    /// `None` at the end of the input. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Line> {
        loop {
            // A client that never pauses must not starve the cells.
            tokio::task::coop::consume_budget().await;
            if let Some(line) = self.take_line() {
                return Some(line);
            }
            if self.ended {
                return None;
            }
            self.make_room();
            match self.end.read(&mut self.buffer) {
                Ok(1..) | Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => self.end.descriptor.readable().await.ok()?.clear_ready(),
                _ => {
                    self.ended = true;
                    self.buffer.push(b'\n');
                }
            }
        }
    }

    fn take_line(&mut self) -> Option<Line> {
        let Some(found) = memchr::memchr(b'\n', &self.buffer[self.scanned..]) else {
            self.scanned = self.buffer.len();
            return None;
        };
        let line = self.start..self.scanned + found;
        self.start = line.end + 1;
        self.scanned = line.end + 1;
        let is_too_long = std::mem::take(&mut self.skipping) || line.len() > MAX_LINE_BYTES;
        if is_too_long {
            return Some(Line::TooLong);
        }
        if line.start > 0 || line.len() <= READ_BYTES {
            return Some(Line::Whole(self.buffer[line].to_vec()));
        }
        // A long line takes the buffer, in place of a copy.
        let rest = self.buffer.split_off(self.start);
        self.start = 0;
        self.scanned = 0;
        Some(Line::Whole(std::mem::replace(&mut self.buffer, rest)))
    }

    fn make_room(&mut self) {
        self.skipping |= self.buffer.len() - self.start > MAX_LINE_BYTES;
        self.buffer.drain(..if self.skipping { self.buffer.len() } else { self.start });
        self.start = 0;
        self.scanned = self.buffer.len();
        if self.buffer.is_empty() {
            self.buffer.shrink_to(READ_BYTES);
        }
        self.buffer.reserve(READ_BYTES);
    }
}
