//! Output that arrives while no cell is running.

use super::BoundedText;
use super::feed::CHUNK_BYTES;
use crate::api::chunk::Stream;

const TAIL_BYTES: usize = 16 << 10;
/// Only a command's own session keeps this much.
const WHOLE_BYTES: u64 = 64 << 20;

pub(super) struct Background {
    /// The end of both streams.
    tail: BoundedText,
    /// All of it, if that was asked for and while it fits.
    pieces: Option<Vec<(Stream, String)>>,
}

impl Default for Background {
    fn default() -> Self {
        Self { tail: BoundedText::tail(TAIL_BYTES), pieces: None }
    }
}

impl Background {
    /// For a script, whose output may pass through `tee` or a thread.
    pub(super) fn whole() -> Self {
        Self { pieces: Some(Vec::new()), ..Self::default() }
    }

    pub(super) fn push(&mut self, stream: Stream, text: &str) {
        self.tail.push(text);
        let Some(pieces) = &mut self.pieces else { return };
        if let Some((_, earlier)) = pieces.last_mut().filter(|(last, _)| *last == stream) {
            earlier.push_str(text);
        } else {
            pieces.push((stream, text.into()));
        }
        if self.tail.total() + (pieces.len() * CHUNK_BYTES) as u64 > WHOLE_BYTES {
            self.pieces = None;
        }
    }

    /// The end of both streams, after a line that marks any cut.
    pub(super) fn text(&self) -> String {
        self.tail.clone().finish().0
    }

    /// Each stretch with its stream. If it was not kept whole, it is [`text`](Self::text) as standard output.
    pub(super) fn into_pieces(self) -> Vec<(Stream, String)> {
        self.pieces.unwrap_or_else(|| vec![(Stream::Stdout, self.tail.finish().0)])
    }
}
