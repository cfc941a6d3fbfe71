//! One pipe from a driver, read into its decoder.

use std::io::ErrorKind::WouldBlock;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::io::{Errno, read};
use tokio::net::unix::pipe::Receiver;
use tokio::time::{Instant, sleep_until};

use super::frame::Decoder;

const READ_BYTES: usize = 64 << 10;
/// Waking the reader is much of what a printed line costs its writer. So after this many small
/// reads in a row, the pipe is left to fill for a moment between reads.
const TRICKLE_READS: u32 = 32;
const SMALL_BYTES: usize = 16 << 10;
const REST: Duration = Duration::from_micros(200);

enum Pipe {
    Watched(Receiver),
    /// Out of the runtime's sight, since each write would still wake it.
    Resting(OwnedFd, Instant),
    Closed,
}

pub(super) struct Source {
    pipe: Pipe,
    pub(super) decoder: Decoder,
    pub(super) small_reads: u32,
}

impl Source {
    pub(super) fn new(pipe: Receiver, decoder: Decoder) -> Self {
        Self { pipe: Pipe::Watched(pipe), decoder, small_reads: 0 }
    }

    pub(super) fn is_open(&self) -> bool {
        !matches!(self.pipe, Pipe::Closed)
    }

    /// Dropping the future loses nothing.
    pub(super) async fn read(&mut self, may_rest: bool) {
        // A flood must leave the runtime's other tasks their turns.
        tokio::task::coop::consume_budget().await;
        if let Pipe::Resting(_, until) = self.pipe {
            if may_rest {
                sleep_until(until).await;
            }
            self.turn_over();
        }
        let Pipe::Watched(pipe) = &self.pipe else { return };
        let buffer = self.decoder.buffer();
        let mut length = None;
        buffer.reserve(READ_BYTES);
        let mut is_open = pipe.readable().await.is_ok();
        let _ = pipe.try_io(|| {
            match read(pipe, spare_capacity(buffer)) {
                Ok(READ_BYTES..) | Err(Errno::INTR) => return Ok(()),
                Ok(short @ 1..) => length = Some(short),
                Err(Errno::AGAIN) => {}
                _ => is_open = false,
            }
            // A short read has emptied the pipe too, so another would only fail.
            Err(WouldBlock.into())
        });
        self.small_reads =
            if length.is_some_and(|length| length < SMALL_BYTES) { self.small_reads.saturating_add(1) } else { 0 };
        if !is_open {
            self.pipe = Pipe::Closed;
        } else if may_rest && self.small_reads > TRICKLE_READS {
            self.turn_over();
        }
    }

    /// From watched to resting, or back.
    fn turn_over(&mut self) {
        let turned = match std::mem::replace(&mut self.pipe, Pipe::Closed) {
            Pipe::Watched(pipe) => pipe.into_nonblocking_fd().map(|pipe| Pipe::Resting(pipe, Instant::now() + REST)),
            Pipe::Resting(pipe, _) => Receiver::from_owned_fd_unchecked(pipe).map(Pipe::Watched),
            Pipe::Closed => return,
        };
        self.pipe = turned.unwrap_or(Pipe::Closed);
    }

    /// Reads what is there, whether or not the runtime has noticed it yet.
    pub(super) fn read_now(&mut self) -> bool {
        let pipe = match &self.pipe {
            Pipe::Watched(pipe) => pipe.as_fd(),
            Pipe::Resting(pipe, _) => pipe.as_fd(),
            Pipe::Closed => return false,
        };
        let buffer = self.decoder.buffer();
        buffer.reserve(READ_BYTES);
        matches!(read(pipe, spare_capacity(buffer)), Ok(1..))
    }
}
