//! Turns a stream of bytes into text, wherever the reads happen to split it.

use std::borrow::Cow;

/// Holds back a character that is not yet whole. Bytes that are not UTF-8 become U+FFFD.
#[derive(Debug, Default)]
pub(super) struct Decoder {
    partial: Vec<u8>,
}

impl Decoder {
    pub(super) fn decode<'a>(&mut self, bytes: &'a [u8]) -> Cow<'a, str> {
        if self.partial.is_empty()
            && let Ok(text) = str::from_utf8(bytes)
        {
            return text.into();
        }
        self.partial.extend_from_slice(bytes);
        let last = self.partial.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let may_go_on = str::from_utf8(last).is_err_and(|error| error.error_len().is_none());
        let rest = self.partial.split_off(self.partial.len() - if may_go_on { last.len() } else { 0 });
        String::from_utf8_lossy(&std::mem::replace(&mut self.partial, rest)).into_owned().into()
    }

    /// Gives up on a character that never became whole.
    pub(super) fn flush(&mut self) -> &'static str {
        if std::mem::take(&mut self.partial).is_empty() { "" } else { "\u{fffd}" }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn any_split_decodes_as_the_whole_does(
            bytes in prop::collection::vec(prop::sample::select(b"a\xc3\xa9\xe6\xbc\xa2\xf0\x9f\x99\x82\xff\xed".to_vec()), 0..40),
            step in 1..7usize,
        ) {
            let mut decoder = super::Decoder::default();
            let text: String = bytes.chunks(step).map(|piece| decoder.decode(piece)).collect();
            prop_assert_eq!(text + decoder.flush(), String::from_utf8_lossy(&bytes));
        }
    }
}
