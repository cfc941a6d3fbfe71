//! Every cell of a session with its outputs, as JSON lines in a file.
//!
//! # The record of a session
//!
//! With `state_dir` the record outlives a restart, as `record.jsonl` in the session's folder. Its first line is
//! `{"version": 1}`. Each other is `{"cell": {id, kernel, language, code, inputs, status, is_rolled_back, stdout,
//! stderr, displays, value, error}}`, `{"undo": [id]}` or `{"redo": [id]}`. Past 128 MiB only code is kept, and past
//! 256 MiB `export` fails.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::contents::private_place;
use crate::api::json::RawJson;
use crate::api::outcome::{CellError, Status};
use crate::workspace::Workspace;

const VERSION: u64 = 1;
/// Past the first size only code is kept, and past the second nothing.
const MAX_BYTES_WITH_OUTPUTS: u64 = 128 << 20;
const MAX_BYTES: u64 = 256 << 20;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Line {
    Version(u64),
    Cell(Box<RecordedCell>),
    /// With the ids of cells.
    Undo(Vec<u64>),
    Redo(Vec<u64>),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct RecordedCell {
    pub(crate) id: u64,
    pub(crate) kernel: String,
    pub(crate) language: String,
    pub(crate) code: String,
    /// As JSON text.
    pub(crate) inputs: Option<String>,
    pub(crate) status: Status,
    pub(crate) is_rolled_back: bool,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
    pub(crate) displays: Vec<RawJson>,
    pub(crate) value: Option<String>,
    pub(crate) error: Option<CellError>,
}

pub(crate) struct Record {
    /// With none, it is a temporary file that has no name.
    lasting: Option<PathBuf>,
    file: Option<Arc<File>>,
    /// For a fork that has yet to write: its parent's file, and the length that it had.
    inherited: Option<(Arc<File>, u64)>,
    /// Why a line is missing.
    gap: Option<String>,
}

impl Record {
    pub(crate) fn new(lasting: Option<PathBuf>) -> Self {
        Self { lasting, file: None, inherited: None, gap: None }
    }

    pub(crate) fn begin_with(&mut self, parent: &Self) {
        let own = parent.file.clone().or_else(|| File::open(parent.lasting.as_ref()?).ok().map(Arc::new));
        let own = own.and_then(|file| Some((file.metadata().ok()?.len(), file)));
        self.inherited = parent.inherited.clone().or(own.map(|(length, file)| (file, length)));
        self.gap.clone_from(&parent.gap);
    }

    fn open(&mut self, workspace: &Workspace) -> io::Result<Arc<File>> {
        if let Some(file) = &self.file {
            return Ok(file.clone());
        }
        let mut file = match &self.lasting {
            Some(path) => File::options().read(true).append(true).create(true).mode(0o600).open(path)?,
            None => File::options()
                .read(true)
                .append(true)
                .create_new(true)
                .open(private_place(workspace)?.path().join("record"))?,
        };
        if let Some((parent, length)) = &self.inherited {
            file.set_len(0)?;
            io::copy(&mut Part { file: parent, at: 0 }.take(*length), &mut file)?;
        }
        let first = BufReader::new(Part { file: &file, at: 0 }.take(100)).lines().next().transpose()?;
        match first.map(|line| serde_json::from_str(&line)) {
            None => writeln!(file, "{}", serde_json::to_string(&Line::Version(VERSION))?)?,
            // A kill may have cut the last line short.
            Some(Ok(Line::Version(VERSION))) => writeln!(file)?,
            Some(_) => return Err(io::Error::other("the record in state_dir is damaged, or from a newer release")),
        }
        self.inherited = None;
        Ok(self.file.insert(Arc::new(file)).clone())
    }

    /// Returns a note at the first line that can't be written.
    pub(crate) fn add(&mut self, mut line: Line, workspace: &Workspace) -> Option<String> {
        let mut write = || {
            let file = self.open(workspace)?;
            let size = (&*file).seek(io::SeekFrom::End(0))?;
            if let Line::Cell(cell) = &mut line {
                if size > MAX_BYTES {
                    return Err(io::Error::other("the record is full"));
                } else if size > MAX_BYTES_WITH_OUTPUTS {
                    (cell.stdout, cell.displays, cell.value) = (String::new(), Vec::new(), None);
                    cell.stderr = "[The record was too large to keep this cell's outputs.]\n".into();
                }
            }
            (&*file)
                .write_all((serde_json::to_string(&line)? + "\n").as_bytes())
                .inspect_err(|_| drop(file.set_len(size)))
        };
        let cause = write().err().filter(|_| self.gap.is_none())?;
        Some(format!("A cell could not be recorded ({}), so `export` will fail.", self.gap.insert(cause.to_string())))
    }

    /// The cells that were not undone.
    pub(crate) fn cells(&mut self, workspace: &Workspace) -> io::Result<Vec<RecordedCell>> {
        if let Some(gap) = &self.gap {
            return Err(io::Error::other(format!("a cell could not be recorded ({gap})")));
        }
        let (mut cells, mut undone) = (Vec::new(), HashSet::new());
        for line in BufReader::new(Part { file: &*self.open(workspace)?, at: 0 }).split(b'\n') {
            match serde_json::from_slice(&line?) {
                Ok(Line::Cell(cell)) => cells.push(*cell),
                Ok(Line::Undo(ids)) => undone.extend(ids),
                Ok(Line::Redo(ids)) => undone.retain(|id| !ids.contains(id)),
                Ok(Line::Version(_)) | Err(_) => {}
            }
        }
        cells.retain(|cell| !undone.contains(&cell.id));
        Ok(cells)
    }
}

/// Reads a file that others are using, and so leaves its position alone.
struct Part<'a> {
    file: &'a File,
    at: u64,
}

impl Read for Part<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.at).inspect(|&length| self.at += length as u64)
    }
}
