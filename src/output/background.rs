//! Output that arrives while no cell is running.

use super::BoundedText;
use crate::api::chunk::Stream;

const TAIL_BYTES: usize = 16 << 10;
/// A file's output may pass through `tee` or a thread, and must come out whole.
const NOTEBOOK_BYTES: usize = 4 << 20;
/// What a piece costs beside its text, so that many tiny ones count too.
const PIECE_BYTES: usize = 64;

pub(super) struct Background {
    /// The end of both streams.
    tail: BoundedText,
    /// All of it, until there is no more room.
    pieces: Option<Vec<(Stream, String)>>,
    room: usize,
}

impl Background {
    pub(super) fn new(is_notebook: bool) -> Self {
        let room = if is_notebook { NOTEBOOK_BYTES } else { TAIL_BYTES };
        Self { tail: BoundedText::tail(TAIL_BYTES), pieces: Some(Vec::new()), room }
    }

    pub(super) fn push(&mut self, stream: Stream, text: &str) {
        self.tail.push(text);
        let Some(pieces) = &mut self.pieces else { return };
        if let Some((_, earlier)) = pieces.last_mut().filter(|(last, _)| *last == stream) {
            earlier.push_str(text);
        } else {
            pieces.push((stream, text.into()));
        }
        if self.tail.total() + (pieces.len() * PIECE_BYTES) as u64 > self.room as u64 {
            self.pieces = None;
        }
    }

    /// The end of both streams, after a line that marks any cut.
    pub(super) fn text(&self) -> String {
        self.tail.clone().finish().0
    }

    /// Each stretch with its stream. If there was too much, it is [`text`](Self::text) as standard output.
    pub(super) fn into_pieces(self) -> Vec<(Stream, String)> {
        self.pieces.unwrap_or_else(|| vec![(Stream::Stdout, self.tail.finish().0)])
    }
}
