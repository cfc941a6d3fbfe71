//! Text that keeps its head and tail, and counts what falls between them.

use std::io;

use super::screen::drop_covered;

/// Less room than this holds no bar anyway.
const MIN_SCREEN_BYTES: usize = 256;

/// Holds at most `limit` bytes of a stream of text, in a small multiple of that much memory.
///
/// It is how an outcome keeps its streams, for a host that gathers [`Chunks`](crate::Chunks) itself.
#[derive(Clone, Debug)]
pub struct BoundedText {
    limit: usize,
    head_limit: usize,
    head: String,
    tail: String,
    total: u64,
}

impl BoundedText {
    /// Keeps half from each end.
    pub fn head_and_tail(limit: usize) -> Self {
        Self { head_limit: limit / 2, ..Self::tail(limit) }
    }

    pub(crate) fn tail(limit: usize) -> Self {
        Self { limit, head_limit: 0, head: String::new(), tail: String::new(), total: 0 }
    }

    /// All the text so far, if `more` bytes would be the first to pass the limit.
    pub(crate) fn whole_before_cut(&self, more: usize) -> Option<String> {
        let limit = self.limit as u64;
        (self.total <= limit && self.total + more as u64 > limit).then(|| [&*self.head, &self.tail].concat())
    }

    pub(crate) fn total(&self) -> u64 {
        self.total
    }

    /// Adds text.
    pub fn push(&mut self, mut text: &str) {
        let head_is_open = self.total == self.head.len() as u64;
        self.total += text.len() as u64;
        if head_is_open {
            let (head, rest) = text.split_at(text.floor_char_boundary(self.head_limit - self.head.len()));
            self.head.push_str(head);
            text = rest;
        }
        let room = self.limit - self.head.len();
        // In pieces, so that the tail stays within its bound.
        while text.len() > room && memchr::memchr2(b'\r', 0x1b, text.as_bytes()).is_some() && room >= MIN_SCREEN_BYTES {
            let (piece, rest) = text.split_at(text.floor_char_boundary(room));
            self.append(piece, room);
            text = rest;
        }
        if text.len() > room {
            self.tail.clear();
            text = last(text, room);
        }
        self.append(text, room);
    }

    fn append(&mut self, text: &str, room: usize) {
        // Trimming only at twice the room keeps the copying linear.
        if self.tail.len() > room.saturating_mul(2) {
            self.trim(room);
        }
        self.tail.push_str(text);
    }

    /// What a progress bar has drawn over goes first.
    fn trim(&mut self, room: usize) {
        if self.tail.len() > room
            && let Some(shorter) = drop_covered(&self.tail)
        {
            self.tail = shorter;
        }
        self.tail.drain(..self.tail.len() - last(&self.tail, room).len());
    }

    /// The text, with one line that marks a cut, and the number of bytes cut.
    pub fn finish(mut self) -> (String, u64) {
        self.trim(self.limit - self.head.len());
        let mut text = self.head;
        let tail = &self.tail;
        let omitted = self.total.saturating_sub((text.len() + tail.len()) as u64);
        if omitted > 0 {
            if !text.is_empty() && !text.ends_with('\n') {
                text.push('\n');
            }
            text += &format!("[... {omitted} bytes omitted ...]\n");
        }
        (text + tail, omitted)
    }
}

fn last(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}

/// Cuts the middle out of `text`, so that it fits in `limit` bytes with the mark of the cut.
pub(crate) fn shorten(text: &mut String, limit: usize) {
    const MARK_BYTES: usize = 48;
    if text.len() > limit {
        let mut bounded = BoundedText::head_and_tail(limit.saturating_sub(MARK_BYTES));
        bounded.push(text);
        *text = bounded.finish().0;
    }
}

/// The start of a text that came from elsewhere. The dots let a redactor find a secret that the cut split.
#[cfg(feature = "mcp")]
pub(crate) fn excerpt(text: impl std::fmt::Display, max_chars: usize) -> String {
    let text = text.to_string();
    format!("{text:.max_chars$}{}", if text.chars().nth(max_chars).is_some() { "..." } else { "" })
}

/// The length of `value` as JSON, if it is at most `limit`. The cost is set by the limit.
pub(crate) fn json_bytes(value: &impl serde::Serialize, limit: u64) -> Option<u64> {
    let mut room = Room(limit);
    serde_json::to_writer(&mut room, value).ok().map(|()| limit - room.0)
}

/// A writer that only counts, and fails past its room.
struct Room(u64);

impl io::Write for Room {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 = self.0.checked_sub(bytes.len() as u64).ok_or(io::ErrorKind::FileTooLarge)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn any_pieces_give_the_longest_head_and_tail_that_fit(
            pieces in prop::collection::vec("[ab\né漢🙂]{0,12}", 0..30),
            limit in 0..80usize,
            keep_head: bool,
        ) {
            let mut bounded = if keep_head { BoundedText::head_and_tail(limit) } else { BoundedText::tail(limit) };
            for piece in &pieces {
                bounded.push(piece);
                prop_assert!(bounded.head.len() + bounded.tail.len() <= 3 * limit);
            }
            let (text, omitted) = bounded.finish();
            let whole = pieces.concat();
            if whole.len() <= limit {
                prop_assert_eq!((text, omitted), (whole, 0));
                return Ok(());
            }
            let cuts: Vec<usize> = (0..=whole.len()).filter(|&at| whole.is_char_boundary(at)).collect();
            let end = *cuts.iter().rfind(|&&at| at <= if keep_head { limit / 2 } else { 0 }).unwrap();
            let start = *cuts.iter().find(|&&at| end + whole.len() - at <= limit).unwrap();
            let (head, tail) = text.split_once(&format!("[... {omitted} bytes omitted ...]\n")).unwrap();
            prop_assert_eq!(omitted, (start - end) as u64);
            prop_assert_eq!(tail, &whole[start..]);
            prop_assert!(head == &whole[..end] || head.strip_suffix('\n') == Some(&whole[..end]));
            prop_assert!(head.is_empty() || head.ends_with('\n'));
        }

        #[test]
        fn a_shortened_text_fits_with_its_mark(mut text in "[a🙂]{0,300}", limit in 48..200usize) {
            shorten(&mut text, limit);
            prop_assert!(text.len() <= limit);
        }
    }
}
