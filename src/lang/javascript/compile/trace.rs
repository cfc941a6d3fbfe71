//! Turns an engine's stack into a traceback of the cells as they were submitted.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Range;
use std::sync::Arc;

use super::position::{Columns, Lines, Place};
use super::rewrite::Rewritten;
use super::splice::Origins;
use crate::api::outcome::CellError;

/// Each frame costs a pass over its cell, and a cell can make a stack of any length.
const MAX_FRAMES: usize = 100;
/// Marks of a frame that belongs to a driver or an engine.
const INTERNAL: [&str; 12] = [
    "evalcell:",
    "node:internal",
    "(internal:",
    "<parse>",
    "node:vm",
    "[eval]",
    "/[cell]:",
    "data:text/javascript;base64,",
    "(native)",
    "native:",
    "(unknown",
    "(<anonymous>)",
];

/// What is kept of a cell.
pub(super) struct Record {
    source: Arc<str>,
    pub(super) rewritten: Arc<Rewritten>,
    earlier: Vec<Origins>,
}

impl Record {
    pub(super) fn new(source: Arc<str>, rewritten: Rewritten, earlier: Vec<Origins>) -> Self {
        Self { source, rewritten: Arc::new(rewritten), earlier }
    }

    pub(super) fn has_functions(&self) -> bool {
        self.rewritten.has_functions
    }

    pub(super) fn bytes(&self) -> usize {
        let maps: usize = self.earlier.iter().chain([&self.rewritten.origins]).map(Origins::bytes).sum();
        // The small allocations around the texts take more than a small cell does.
        512 + self.source.len() + self.rewritten.text.len() + maps
    }

    /// The place of an offset in the rewrite's input.
    fn place(&self, offset: usize) -> Place<'_> {
        Place::new(&self.source, self.earlier.iter().fold(offset, |offset, origins| origins.back(offset)))
    }
}

/// `<cell 3>:2:7` in a line of a stack.
struct Mention {
    cell: u64,
    line: usize,
    column: Option<usize>,
    /// Where the line and column are in the text.
    numbers: Range<usize>,
}

fn mention(frame: &str) -> Option<Mention> {
    let (cell, rest) = frame.split_once("<cell ")?.1.split_once(">:")?;
    let numbers = rest.split(|c: char| !c.is_ascii_digit() && c != ':').next()?;
    let start = frame.len() - rest.len();
    let mut parts = numbers.split(':').map(|part| part.parse().ok());
    Some(Mention {
        cell: cell.parse().ok()?,
        line: parts.next()??,
        column: parts.next().flatten(),
        numbers: start..start + numbers.len(),
    })
}

/// `error.traceback` comes as the frames of the error, then each cause's heading and frames, a NUL, and its properties.
pub(super) fn explain(
    error: &mut CellError,
    cell: u64,
    raised_at: Option<usize>,
    history: &BTreeMap<u64, Record>,
    columns: Columns,
) {
    let Some(stack) = error.traceback.take() else { return };
    let (stack, details) = stack.split_once('\0').unwrap_or((&stack, ""));
    let (own, causes) = stack.split_at(stack.find("Caused by: ").unwrap_or(stack.len()));
    let mut text = if error.message.is_empty() {
        format!("{}\n", error.name)
    } else {
        format!("{}: {}\n", error.name, error.message)
    };
    let mut found = write_frames(&mut text, own, cell, history, columns);
    if let (None, Some(offset), Some(record)) = (found, raised_at, history.get(&cell)) {
        let place = record.place(offset);
        let _ = writeln!(text, "    at <cell {cell}>:{}:{}\n        {}", place.line, place.column, place.excerpt());
        found = Some((place.line, Some(place.column)));
    }
    text += details;
    write_frames(&mut text, causes, cell, history, columns);
    (error.line, error.column) = found.map_or((None, None), |(line, column)| (Some(line), column));
    error.traceback = Some(text);
}

/// Returns the line and column of the first frame that is in `cell`.
fn write_frames(
    text: &mut String,
    stack: &str,
    cell: u64,
    history: &BTreeMap<u64, Record>,
    columns: Columns,
) -> Option<(u32, Option<u32>)> {
    let lines: Vec<_> = stack.lines().collect();
    let mut found = None;
    for repeats in lines.chunk_by(|a, b| a == b).take(MAX_FRAMES) {
        let frame = repeats[0];
        let is_frame = frame.starts_with("    at ");
        match mention(frame).filter(|_| is_frame).and_then(|mention| Some((history.get(&mention.cell)?, mention))) {
            Some((record, Mention { cell: within, line, column, numbers })) => {
                let offset = Lines::new(&record.rewritten.text, columns)
                    .offset(line.saturating_sub(1), column.unwrap_or(1).saturating_sub(1));
                let place = record.place(record.rewritten.origins.back(offset));
                let column = column.map(|_| place.column);
                let shown = column.map_or_else(|| place.line.to_string(), |column| format!("{}:{column}", place.line));
                let _ = writeln!(
                    text,
                    "{}{shown}{}\n        {}",
                    &frame[..numbers.start],
                    &frame[numbers.end..],
                    place.excerpt()
                );
                found = found.or((within == cell).then_some((place.line, column)));
            }
            None if is_frame && INTERNAL.iter().any(|mark| frame.contains(mark)) => continue,
            None => drop(writeln!(text, "{frame}")),
        }
        if repeats.len() > 1 {
            let _ = writeln!(text, "    [the same again, {} or more times]", repeats.len() - 1);
        }
    }
    found
}
