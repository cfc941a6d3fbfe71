//! Text as a terminal would leave it on the screen.

use crate::output::Screen;

/// Applies carriage returns, backspaces and moves up, and drops the other control codes.
pub(super) fn as_seen(text: &str) -> String {
    let rows: Vec<_> = Screen::new(text).rows.into_iter().map(strip).collect();
    rows.join("\n").trim_end_matches('\n').into()
}

fn strip(text: &str) -> String {
    let mut kept = String::new();
    for (index, piece) in text.split('\x08').enumerate() {
        if index > 0 {
            kept.pop();
        }
        kept.extend(anstream::adapter::strip_str(piece));
    }
    kept
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_what_stays_on_the_screen_is_kept() {
        for (written, seen) in [
            ("a\r\nb\r\n", "a\nb"),
            ("10%\r99%\r\x1b[K", "99%"),
            ("step 1\x082 \x1b[1mok\x1b[0m\n", "step 2 ok"),
            ("top\na 1\nb 1\n\x1b[2Aa 2\nb 2\n", "top\na 2\nb 2"),
            ("\x1b]8;;file:///x\x07link\x1b]8;;\x07\tend", "link\tend"),
        ] {
            assert_eq!(super::as_seen(written), seen);
        }
    }
}
