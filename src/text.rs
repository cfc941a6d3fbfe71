//! Turns bytes into text: every text file that users write, and the output of kernels.

use std::io;

use encoding_rs::{Decoder, Encoding, UTF_8};

/// Decodes the bytes as `encoding`, unless a byte order mark names another.
pub(crate) fn decode(bytes: &[u8], encoding: &'static Encoding) -> io::Result<String> {
    let (text, used, has_errors) = encoding.decode(bytes);
    let Some(fault) = text.find(|each| each == '\0' || (has_errors && each == char::REPLACEMENT_CHARACTER)) else {
        return Ok(text.into());
    };
    let line = text[..fault].split('\n').count();
    let cause = if text[fault..].starts_with('\0') {
        format!("line {line} has a NUL byte, as in UTF-32, UTF-16 with no byte order mark, or a binary file")
    } else {
        format!("line {line} is not valid {}, so it has another encoding, such as Latin-1", used.name())
    };
    Err(io::Error::other(format!("{cause}; save it as UTF-8")))
}

pub(crate) fn stream_decoder() -> Decoder {
    UTF_8.new_decoder_without_bom_handling()
}

/// Decodes one read of a stream. A character that the read splits is held back for the next.
pub(crate) fn decode_piece(decoder: &mut Decoder, bytes: &[u8], is_last: bool) -> String {
    let mut text = String::with_capacity(decoder.max_utf8_buffer_length(bytes.len()).unwrap_or(0));
    let _ = decoder.decode_to_string(bytes, &mut text, is_last);
    text
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{decode_piece, stream_decoder};

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn any_split_decodes_as_the_whole_does(
            bytes in prop::collection::vec(prop::sample::select(b"a\xc3\xa9\xe6\xbc\xa2\xf0\x9f\x99\x82\xff\xed".to_vec()), 0..40),
            step in 1..7usize,
        ) {
            let mut decoder = stream_decoder();
            let text: String = bytes.chunks(step).map(|piece| decode_piece(&mut decoder, piece, false)).collect();
            prop_assert_eq!(text + &decode_piece(&mut decoder, b"", true), String::from_utf8_lossy(&bytes));
        }
    }
}
