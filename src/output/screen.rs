//! The rows that text leaves on a terminal, where progress bars are drawn over and over.

pub(crate) struct Screen<'a> {
    /// Each has its last drawing, with any colour codes.
    pub(crate) rows: Vec<&'a str>,
    cursor: usize,
    is_redrawn: bool,
}

/// The text before the first control that moves the cursor, how many rows up that goes, and the text after it.
fn next_move(text: &str) -> Option<(&str, isize, &str)> {
    memchr::memchr3_iter(b'\n', b'\r', 0x1b, text.as_bytes()).find_map(|at| {
        let (before, control) = text.split_at(at);
        let Some(code) = control.strip_prefix('\x1b') else {
            return Some((before, -isize::from(control.starts_with('\n')), &control[1..]));
        };
        let code = code.strip_prefix('[')?;
        let (count, rest) = code.split_at(code.bytes().take_while(u8::is_ascii_digit).count());
        Some((before, count.parse().unwrap_or(1), rest.strip_prefix(['A', 'F'])?))
    })
}

impl<'a> Screen<'a> {
    pub(crate) fn new(mut text: &'a str) -> Self {
        let mut screen = Self { rows: vec![""], cursor: 0, is_redrawn: false };
        while let Some((drawing, up, rest)) = next_move(text) {
            screen.draw(drawing);
            screen.cursor = screen.cursor.saturating_add_signed(-up);
            if screen.cursor == screen.rows.len() {
                screen.rows.push("");
            }
            text = rest;
        }
        screen.draw(text);
        screen
    }

    /// A progress line is drawn whole each time, so the last drawing is the one that counts.
    fn draw(&mut self, drawing: &'a str) {
        if drawing.contains("\x1b[J") || drawing.contains("\x1b[0J") {
            self.rows.truncate(self.cursor + 1);
        }
        let row = &mut self.rows[self.cursor];
        let is_visible = || anstream::adapter::strip_str(drawing).any(|piece| !piece.trim().is_empty());
        if row.is_empty() || drawing.contains("\x1b[2K") || is_visible() {
            self.is_redrawn |= !row.is_empty();
            *row = drawing;
        }
    }
}

/// The text without the drawings that later ones covered, if there are any. More text can follow it as before.
pub(super) fn drop_covered(text: &str) -> Option<String> {
    memchr::memchr2(b'\r', 0x1b, text.as_bytes())?;
    let (whole, unfinished) = text.split_at(text.rfind(['\r', '\n'])? + 1);
    let Screen { rows, cursor, is_redrawn } = Screen::new(whole);
    let back = match rows.len() - 1 - cursor {
        0 if rows[cursor].is_empty() => String::new(),
        0 => "\r".into(),
        up => format!("\x1b[{up}A\r"),
    };
    is_redrawn.then(|| [&rows.join("\n"), &back, unfinished].concat())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn dropping_covered_drawings_leaves_the_same_screen(
            [first, rest] in prop::array::uniform2("(a|bé|\n|\r|\r\n|\x1b\\[A|\x1b\\[2A|\x1b\\[1m){0,14}"),
        ) {
            let shorter = drop_covered(&first).unwrap_or(first.clone()) + &rest;
            let whole = first + &rest;
            prop_assert_eq!(Screen::new(&shorter).rows, Screen::new(&whole).rows);
        }
    }
}
