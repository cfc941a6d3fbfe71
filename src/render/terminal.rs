//! Text as a terminal would leave it on the screen.

/// Applies carriage returns, backspaces and moves up, and drops the other control codes.
pub(super) fn as_seen(text: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for line in text.split('\n') {
        let mut seen = String::new();
        for (index, rest) in line.split("\x1b[").enumerate() {
            // Bars on several lines are drawn again after a move up.
            let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
            if index > 0 && rest[digits..].starts_with(['A', 'F']) {
                lines.truncate(lines.len().saturating_sub(rest[..digits].parse().unwrap_or(1)));
            }
        }
        // A progress line is drawn whole each time, so the last drawing is the one that counts.
        for drawing in line.rsplit('\r') {
            seen = strip(drawing);
            if !seen.trim().is_empty() {
                break;
            }
        }
        lines.push(seen);
    }
    lines.join("\n").trim_end_matches('\n').into()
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
