//! Reads lines of bounded length, on a thread of its own.

use std::io::{BufRead, BufReader, Read};

use tokio::sync::mpsc;

pub const MAX_LINE_BYTES: u64 = 128 << 20;

pub enum Line {
    Whole(Vec<u8>),
    /// It was skipped, up to its end.
    TooLong,
}

/// The channel closes at the end of the input.
pub fn read_lines(input: impl Read + Send + 'static) -> mpsc::Receiver<Line> {
    let (lines, inbox) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut input = BufReader::with_capacity(64 << 10, input);
        std::iter::from_fn(|| next_line(&mut input)).try_for_each(|line| lines.blocking_send(line).ok())
    });
    inbox
}

fn next_line(input: &mut impl BufRead) -> Option<Line> {
    let mut line = Vec::new();
    let length = input.take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut line).ok().filter(|&length| length > 0)?;
    if length as u64 <= MAX_LINE_BYTES || line.ends_with(b"\n") {
        return Some(Line::Whole(line));
    }
    drop(line);
    input.skip_until(b'\n').ok().map(|_| Line::TooLong)
}
