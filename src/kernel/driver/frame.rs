//! Separates a driver's frames from the cell's own bytes. A pure function of the bytes.
//!
//! A frame is `MARKER flag payload LF`, written at once and within `PIPE_BUF`, so that nothing
//! else that writes to the pipe can split it. A long message is several frames.

use memchr::memmem::Finder;

/// The longest frame, marker and all.
pub(crate) const FRAME_BYTES: usize = rustix::pipe::PIPE_BUF;

const WHOLE: u8 = b'=';
const FIRST: u8 = b'<';
const MIDDLE: u8 = b'+';
const LAST: u8 = b'>';

/// A marker for one process. Its first byte is rare in text, so output is seldom held back.
pub(crate) fn marker() -> String {
    format!("\x1e{:016x}", crate::random())
}

/// The frames that carry `message`, which has no LF.
pub(crate) fn encode<'a>(marker: &'a str, message: &'a [u8]) -> impl Iterator<Item = Vec<u8>> + 'a {
    let pieces = message.chunks(FRAME_BYTES - marker.len() - 2);
    let last = pieces.len().saturating_sub(1);
    pieces.enumerate().map(move |(index, piece)| {
        let flag = match (index == 0, index == last) {
            (true, true) => WHOLE,
            (true, false) => FIRST,
            (false, false) => MIDDLE,
            (false, true) => LAST,
        };
        [marker.as_bytes(), &[flag], piece, b"\n"].concat()
    })
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Piece<'a> {
    Text(&'a [u8]),
    Message(Vec<u8>),
    /// The driver does not keep to the format.
    Broken(&'static str),
}

pub(super) struct Decoder {
    marker: Finder<'static>,
    max_message: usize,
    /// Bytes that were read, of which those before `taken` are done with.
    buffer: Vec<u8>,
    taken: usize,
    /// A long message so far. An interrupt may leave it unfinished; the next long one replaces it.
    partial: Option<Vec<u8>>,
}

impl Decoder {
    pub(super) fn new(marker: &str, max_message: usize) -> Self {
        Self { marker: Finder::new(marker).into_owned(), max_message, buffer: Vec::new(), taken: 0, partial: None }
    }

    /// Where to append the bytes of the next read.
    pub(super) fn buffer(&mut self) -> &mut Vec<u8> {
        self.buffer.drain(..std::mem::take(&mut self.taken));
        &mut self.buffer
    }

    /// The next piece, or `None` until more bytes come.
    pub(super) fn next(&mut self) -> Option<Piece<'_>> {
        let marker = self.marker.needle();
        loop {
            let start = self.taken;
            let rest = &self.buffer[start..];
            let text = self.marker.find(rest).unwrap_or_else(|| {
                let nearest = rest.len().saturating_sub(marker.len() - 1);
                (nearest..rest.len()).find(|&at| marker.starts_with(&rest[at..])).unwrap_or(rest.len())
            });
            if text > 0 {
                self.taken += text;
                return Some(Piece::Text(&self.buffer[start..self.taken]));
            }
            let Some(end) = memchr::memchr(b'\n', &rest[..rest.len().min(FRAME_BYTES)]) else {
                if rest.len() < FRAME_BYTES {
                    return None;
                }
                self.taken += FRAME_BYTES;
                return Some(Piece::Broken("a frame that does not end"));
            };
            self.taken += end + 1;
            match (rest[marker.len()..end].split_first(), &mut self.partial) {
                (Some((&WHOLE, payload)), _) => return Some(Piece::Message(payload.to_vec())),
                (Some((&FIRST, payload)), partial) => *partial = Some(payload.to_vec()),
                (Some((&flag @ (MIDDLE | LAST), payload)), Some(message)) => {
                    if message.len() + payload.len() > self.max_message {
                        self.partial = None;
                        return Some(Piece::Broken("a message that is too long"));
                    }
                    message.extend_from_slice(payload);
                    if flag == LAST {
                        return self.partial.take().map(Piece::Message);
                    }
                }
                _ => return Some(Piece::Broken("a frame with a wrong flag")),
            }
        }
    }

    /// At the end of the stream: the text that was held back in case it began a marker.
    pub(super) fn rest(&mut self) -> &[u8] {
        let rest = &self.buffer[std::mem::replace(&mut self.taken, self.buffer.len())..];
        if rest.starts_with(self.marker.needle()) { &[] } else { rest }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MARKER: &str = "\x1e0123456789abcdef";

    /// The text, and each message or fault with the length of the text before it.
    type Decoded = (Vec<u8>, Vec<(usize, Result<Vec<u8>, &'static str>)>);

    fn decode(mut bytes: &[u8], steps: &[usize], max_message: usize) -> Decoded {
        let mut decoder = Decoder::new(MARKER, max_message);
        let (mut text, mut messages) = Decoded::default();
        for step in steps.iter().cycle() {
            let Some(read) = bytes.split_off(..bytes.len().min(*step)).filter(|read| !read.is_empty()) else { break };
            assert!(decoder.buffer().len() < FRAME_BYTES, "the decoder holds on to too much");
            decoder.buffer().extend_from_slice(read);
            while let Some(piece) = decoder.next() {
                match piece {
                    Piece::Text(more) => text.extend_from_slice(more),
                    Piece::Message(message) => messages.push((text.len(), Ok(message))),
                    Piece::Broken(fault) => messages.push((text.len(), Err(fault))),
                }
            }
        }
        text.extend_from_slice(decoder.rest());
        (text, messages)
    }

    fn noise() -> impl Strategy<Value = String> {
        "(x|\n|=|\x1e|\x1e0123|\x1e0123456789abcde){0,5}"
    }

    fn steps() -> impl Strategy<Value = Vec<usize>> {
        prop::collection::vec(prop_oneof![1..20usize, 1..6000usize], 1..6)
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn any_split_gives_the_text_and_the_messages_in_order(
            parts in prop::collection::vec((noise(), prop_oneof![1..9usize, 4070..4085usize, 1..13_000usize], any::<bool>()), 0..5),
            last in noise(),
            steps in steps(),
        ) {
            let mut bytes = Vec::new();
            let mut want = Decoded::default();
            for (noise, length, cut_short) in parts {
                let message: Vec<u8> = (b' '..b'~').cycle().take(length).collect();
                let mut frames: Vec<_> = encode(MARKER, &message).collect();
                frames.truncate(frames.len() - usize::from(cut_short));
                for frame in frames {
                    prop_assert!(frame.len() <= FRAME_BYTES);
                    bytes.extend(noise.bytes().chain(frame));
                    want.0.extend(noise.bytes());
                }
                want.1.extend((!cut_short).then_some((want.0.len(), Ok(message))));
            }
            bytes.extend(last.bytes());
            want.0.extend(last.bytes());
            prop_assert_eq!(decode(&bytes, &steps, usize::MAX), want);
        }

        #[test]
        fn garbage_decodes_the_same_however_it_is_split(
            bytes in "(\x1e0123456789abcdef[=<+>?\n]|\n|abc|y{3000}){0,12}",
            steps in steps(),
        ) {
            prop_assert_eq!(decode(bytes.as_bytes(), &steps, 5000), decode(bytes.as_bytes(), &[usize::MAX], 5000));
        }
    }

    #[test]
    fn a_message_past_the_bound_is_a_fault() {
        let bytes: Vec<u8> = encode(MARKER, &[b'm'; 9000]).flatten().collect();
        assert_eq!(decode(&bytes, &[100], 8999).1, [(0, Err("a message that is too long"))]);
    }
}
