//! Reads lines of bounded length.

use rustix::io::Errno;
use tokio_util::bytes::{Bytes, BytesMut};
use tokio_util::codec::{AnyDelimiterCodec, Decoder};

use super::link::Port;

pub const MAX_LINE_BYTES: usize = 128 << 20;
const READ_BYTES: usize = 64 << 10;

pub enum Line {
    Whole(Bytes),
    /// The rest of it will be skipped.
    TooLong,
}

pub struct Inbox {
    end: Port,
    lines: AnyDelimiterCodec,
    unsplit: BytesMut,
    chunk: Vec<u8>,
    has_ended: bool,
}

impl Inbox {
    pub fn new(end: Port) -> Self {
        let lines = AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), MAX_LINE_BYTES);
        Self { end, lines, unsplit: BytesMut::new(), chunk: Vec::with_capacity(READ_BYTES), has_ended: false }
    }

    /// Returns `None` at the end of the input. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Line> {
        loop {
            // A client that never pauses must not starve the cells.
            tokio::task::coop::consume_budget().await;
            match self.lines.decode(&mut self.unsplit) {
                Ok(Some(line)) => {
                    if line.len() > READ_BYTES {
                        // The rest would keep the long line's memory.
                        self.unsplit = self.unsplit[..].into();
                    }
                    return Some(Line::Whole(line));
                }
                Ok(None) if self.has_ended => return None,
                Ok(None) => self.chunk.clear(),
                Err(_) => return Some(Line::TooLong),
            }
            match self.end.read(&mut self.chunk) {
                Ok(1..) | Err(Errno::INTR) => self.unsplit.extend_from_slice(&self.chunk),
                Err(Errno::AGAIN) => self.end.descriptor.readable().await.ok()?.clear_ready(),
                _ => {
                    self.has_ended = true;
                    self.unsplit.extend_from_slice(b"\n");
                }
            }
        }
    }
}
