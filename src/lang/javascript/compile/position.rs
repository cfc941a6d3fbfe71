//! Lines and columns, as each engine and as users count them.

/// How an engine counts along a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Columns {
    /// QuickJS, whose lines end at LF alone.
    Bytes,
    /// V8, JavaScriptCore and source maps, whose lines end at any of JavaScript's terminators.
    Utf16,
}

impl Columns {
    fn width(self, c: char) -> usize {
        if self == Self::Bytes { c.len_utf8() } else { c.len_utf16() }
    }

    fn ends_line(self, c: char) -> bool {
        c == '\n' || (self == Self::Utf16 && matches!(c, '\r' | '\u{2028}' | '\u{2029}'))
    }

    /// Appends white space that takes the same lines and columns as `text`.
    pub(super) fn blank(self, text: &str, into: &mut String) {
        for c in text.chars() {
            if self.ends_line(c) {
                into.push('\n');
            } else {
                into.extend(std::iter::repeat_n(' ', self.width(c)));
            }
        }
    }
}

/// Finds byte offsets in one text.
pub(super) struct Lines<'a> {
    text: &'a str,
    columns: Columns,
    starts: Vec<usize>,
    /// The last line, column and offset found, from which a later column of that line goes on.
    last: (usize, usize, usize),
}

impl<'a> Lines<'a> {
    pub(super) fn new(text: &'a str, columns: Columns) -> Self {
        let ends = text.char_indices().filter(|&(_, c)| columns.ends_line(c)).map(|(at, c)| at + c.len_utf8());
        Self { text, columns, starts: std::iter::once(0).chain(ends).collect(), last: (0, 0, 0) }
    }

    /// `line` and `column` count from 0.
    pub(super) fn offset(&mut self, line: usize, column: usize) -> usize {
        if line != self.last.0 || column < self.last.1 {
            self.last = (line, 0, self.starts.get(line).copied().unwrap_or(self.text.len()));
        }
        for c in self.text[self.last.2..].chars() {
            if self.last.1 >= column || self.columns.ends_line(c) {
                break;
            }
            self.last = (line, self.last.1 + self.columns.width(c), self.last.2 + c.len_utf8());
        }
        self.last.2
    }
}

/// A place in a cell as it was submitted.
pub(super) struct Place<'a> {
    pub(super) line: u32,
    /// In characters, from 1.
    pub(super) column: u32,
    before: &'a str,
    after: &'a str,
}

impl<'a> Place<'a> {
    pub(super) fn new(source: &'a str, offset: usize) -> Self {
        let (above, below) = source.split_at(source.floor_char_boundary(offset));
        let before = above.rsplit('\n').next().unwrap_or(above);
        let after = below.split('\n').next().unwrap_or(below);
        let count = |n: usize| u32::try_from(n + 1).unwrap_or(u32::MAX);
        Self { line: count(above.matches('\n').count()), column: count(before.chars().count()), before, after }
    }

    /// The line's text, or of a long one the part around this place.
    pub(super) fn excerpt(&self) -> String {
        const REACH: usize = 120;
        let before = &self.before[self.before.ceil_char_boundary(self.before.len().saturating_sub(REACH))..];
        [before, &self.after[..self.after.floor_char_boundary(REACH)]].concat().trim().to_owned()
    }
}
