//! Mends JSON text that is not valid Unicode.

use std::borrow::Cow;

/// Turns each escape of half a surrogate pair, which Python and JavaScript clients write freely, into U+FFFD.
pub fn mend_surrogates(line: &str) -> Cow<'_, str> {
    let unit = |at: usize| line.get(at..at + 6)?.strip_prefix("\\u").and_then(|hex| u16::from_str_radix(hex, 16).ok());
    let mut mended = Cow::Borrowed(line);
    let mut skip_to = 0;
    for at in memchr::memchr_iter(b'\\', line.as_bytes()) {
        if at >= skip_to {
            skip_to = at + 2;
            match (unit(at), unit(at + 6)) {
                (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => skip_to = at + 12,
                (Some(0xd800..0xe000), _) => mended.to_mut().replace_range(at..at + 6, "\\ufffd"),
                _ => {}
            }
        }
    }
    mended
}
