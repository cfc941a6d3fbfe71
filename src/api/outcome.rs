//! What running a cell gave.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::chunk::Bundle;
use super::error::{Error, ErrorKind};
use super::json::{present, small, typed};
use super::tool::ToolErrorKind;

/// The result of one cell. It serialises to the JSON that `evalcell serve` sends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outcome {
    /// The kernel's own name, whichever alias the cell used.
    pub kernel: String,
    /// Counts this kernel's cells in this session from 1, across restarts.
    pub cell: u64,
    /// How the cell ended.
    pub status: Status,
    /// What the cell left of the kernel's names.
    pub state: State,
    /// Set when the cell ran on a fresh kernel because of a loss that no outcome has reported.
    pub restarted: Option<Restarted>,
    /// The last expression, unless there is none or it is `None` or `undefined`.
    pub value: Option<Value>,
    /// The head and tail of what reached standard output during the cell.
    pub stdout: String,
    /// The tail of what reached standard error during the cell.
    pub stderr: String,
    /// The tail of the output that arrived while no cell ran.
    pub background: String,
    /// How many bytes the bounds cut.
    pub omitted: Omitted,
    /// Set for every status but [`Status::Ok`].
    pub error: Option<CellError>,
    /// Sentences that the caller should see.
    pub notes: Vec<String>,
    /// MIME bundles, as in Jupyter, with binary data in base64.
    #[serde(default)]
    pub displays: Vec<Bundle>,
    /// For each display, how many bytes of standard output came before it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub display_offsets: Vec<u64>,
    /// Each tool call, in call order. Only the host writes this.
    pub calls: Vec<CallRecord>,
    /// The finisher that ended the cell.
    pub finish: Option<Finish>,
    /// The names that the cell changed, if it asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changes: Option<Changes>,
    /// Where cut streams were saved, under `spill_dir`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spill: Option<Spill>,
    /// The cell's running time, without the queue and the kernel's start.
    pub duration_ms: f64,
}

/// An `ok` outcome with nothing in it, of no kernel.
impl Default for Outcome {
    fn default() -> Self {
        Self::blank("", 0)
    }
}

impl Outcome {
    /// What the cell gave, as a type: its finisher's first argument, or else its value, or else null.
    ///
    /// # Errors
    /// [`ErrorKind::NotTransferable`] if the cell did not end as `ok`, or gave something else.
    pub fn value_as<T: serde::de::DeserializeOwned>(&self) -> Result<T, Error> {
        let failed = |fault| Error::new(ErrorKind::NotTransferable, fault);
        if let Some(CellError { name, message, .. }) = &self.error {
            return Err(failed(format!("the cell ended as {}, with {name}: {message}", self.status)));
        }
        let data = match (&self.finish, &self.value) {
            (Some(finish), _) => finish.args.first().or(finish.kwargs.values().next()),
            (None, Some(Value { json: None, text })) => {
                return Err(failed(format!("the value is not plain data within max_value_bytes: {text:.200}")));
            }
            (None, value) => value.as_ref().and_then(|value| value.json.as_ref()),
        };
        typed(data.unwrap_or(&serde_json::Value::Null))
            .map_err(|fault| failed(format!("the cell's value is of another type: {fault}")))
    }

    /// An `ok` outcome with nothing in it.
    pub(crate) fn blank(kernel: &str, cell: u64) -> Self {
        Self {
            kernel: kernel.to_owned(),
            cell,
            status: Status::Ok,
            state: State::Kept,
            restarted: None,
            value: None,
            stdout: String::new(),
            stderr: String::new(),
            background: String::new(),
            omitted: Omitted::default(),
            error: None,
            notes: Vec::new(),
            displays: Vec::new(),
            display_offsets: Vec::new(),
            calls: Vec::new(),
            finish: None,
            changes: None,
            spill: None,
            duration_ms: 0.0,
        }
    }
}

/// How a cell ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// It ran to its end.
    Ok,
    /// It raised, or did not parse.
    Error,
    /// It ran out of time.
    Timeout,
    /// It was cancelled, or its kernel was reset or closed.
    Cancelled,
    /// It passed a limit on size or memory.
    Limit,
    /// Its kernel died.
    Crashed,
}

/// What a cell left of its kernel's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum State {
    /// They are there, with whatever the cell did to them.
    Kept,
    /// Memory is as it was just before the cell. Effects outside the process stay.
    RolledBack,
    /// They are gone, and the next cell starts a fresh kernel.
    Lost,
}

/// A loss of state that happened outside any delivered outcome.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Restarted {
    /// What ended the earlier kernel.
    pub reason: String,
}

/// The value of a cell's last expression.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Value {
    /// Python's `repr`, or what Node's `util.inspect` prints.
    pub text: String,
    /// The value itself, if all of it is plain data within `max_value_bytes`.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub json: Option<serde_json::Value>,
}

impl Value {
    /// A value that has only a text form.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), json: None }
    }

    /// Adds the value as data.
    #[must_use]
    pub fn with_json(mut self, json: impl Into<serde_json::Value>) -> Self {
        self.json = Some(json.into());
        self
    }
}

/// Byte counts of what the bounds cut.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Omitted {
    /// Exactly how much is missing from the middle of `stdout`.
    pub stdout: u64,
    /// Exactly how much is missing from the start of `stderr`.
    pub stderr: u64,
    /// At least 1 if the value was cut.
    pub value: u64,
}

/// The files that hold cut streams.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Spill {
    /// Standard output, if it was cut.
    pub stdout: Option<PathBuf>,
    /// Standard error, if it was cut.
    pub stderr: Option<PathBuf>,
}

/// Why a cell did not end as `ok`. Each text is at most 16 KiB.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CellError {
    /// The exception's class, or `Timeout`, `Cancelled`, `LimitExceeded` or `KernelDied`.
    pub name: String,
    /// What went wrong.
    pub message: String,
    /// The frames that led there, with the source of cells.
    pub traceback: Option<String>,
    /// The line of the innermost frame in this cell, from 1.
    pub line: Option<u32>,
    /// The column on that line, in characters from 1.
    pub column: Option<u32>,
    /// The option whose limit was hit.
    pub limit: Option<String>,
    /// What to do next.
    pub hint: Option<String>,
    /// The tool's own category, if this is the error of a tool that gave one.
    #[serde(default, deserialize_with = "small", skip_serializing_if = "Option::is_none")]
    pub code: Option<serde_json::Value>,
}

impl CellError {
    /// An error with no position. Set the other fields where they are known.
    pub fn new(name: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            message: message.into(),
            traceback: None,
            line: None,
            column: None,
            limit: None,
            hint: None,
            code: None,
        }
    }

    pub(crate) fn limit_exceeded(option: Option<&str>, message: impl Into<String>) -> Self {
        Self { limit: option.map(str::to_owned), ..Self::new("LimitExceeded", message) }
    }

    pub(crate) fn hinted(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }
}

/// How a cell changed the kernel's names. A change inside an object is not seen.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Changes {
    /// Those that are new.
    pub added: BTreeSet<String>,
    /// Those that now name another object.
    pub rebound: BTreeSet<String>,
    /// Those that are gone.
    pub removed: BTreeSet<String>,
}

/// One tool call, in an outcome's ledger.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CallRecord {
    /// The tool's name.
    pub name: String,
    /// Whether it had its effect.
    pub status: CallStatus,
    /// The kind of error that the cell was given, if any.
    pub kind: Option<ToolErrorKind>,
    /// That error's message, in at most 1 KiB.
    pub message: Option<String>,
    /// The tool's own category, if it gave one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<serde_json::Value>,
    /// From the call to its end, waits included.
    pub duration_ms: f64,
}

/// Whether a tool call had its effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CallStatus {
    /// It ran, even if its result was too large to deliver.
    Ok,
    /// It ran and failed, perhaps after some effects.
    Failed,
    /// It had no effect.
    Refused,
    /// It was dispatched and did not answer in time, so its effect is unknown.
    Unsettled,
    /// It was not dispatched: it got the result of an earlier cell's call, through [`Cell::reuse_calls`](crate::Cell::reuse_calls).
    Reused,
}

/// A call of one of the session's `finishers`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finish {
    /// Which one.
    pub name: String,
    /// Its arguments.
    pub args: Vec<serde_json::Value>,
    /// Those that Python gave by keyword.
    #[serde(default, skip_serializing_if = "serde_json::Map::is_empty")]
    pub kwargs: serde_json::Map<String, serde_json::Value>,
}

display_as_json!(Status, State, CallStatus);

/// A time as outcomes give it, to the microsecond.
pub(crate) fn milliseconds(time: std::time::Duration) -> f64 {
    (time.as_secs_f64() * 1e6).round() / 1e3
}
