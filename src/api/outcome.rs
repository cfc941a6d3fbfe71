//! The result of running a cell.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::chunk::Bundle;
use super::error::{Error, ErrorKind};
use super::history::FileChanges;
use super::json::{present, small, typed};
use super::tool::ToolErrorKind;

/// What is said of lost variables in place of their loss, if `state_dir` has them.
pub(crate) const WILL_RESTORE: &str = "The kernel is gone, with all that it started. The next cell starts a new one, with the variables last saved in state_dir.";

/// The result of one cell. It serialises to the JSON that `evalcell serve` sends.
///
/// ```
/// # use evalcell::*;
/// let session = BlockingSession::open(Options::new())?;
/// let outcome = session.eval(Cell::new("js", "console.log('hi'); missing"))?;
/// assert_eq!((outcome.status, outcome.state, &*outcome.stdout), (Status::Error, State::Kept, "hi\n"));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Outcome {
    /// The kernel's own name, whichever alias the cell used.
    pub kernel: String,
    /// The cell's number in this kernel. It starts at 1 and continues across restarts.
    pub cell: u64,
    /// How the cell ended.
    pub status: Status,
    /// What happened to the kernel's variables.
    pub state: State,
    /// Set if the variables were lost before this cell, other than by `reset`, and no earlier outcome reported that.
    pub restarted: Option<Restarted>,
    /// The value of the last expression. It is absent if there is none, or it is `None` or `undefined`.
    pub value: Option<Value>,
    /// What the cell and its children wrote to standard output. Bytes that are not UTF-8 become U+FFFD. The middle
    /// is cut if it is too long, beginning with what a progress bar has drawn over.
    pub stdout: String,
    /// What the cell wrote to standard error. The start is cut if it is too long.
    pub stderr: String,
    /// The last 16 KiB of any output that arrived while no cell was running.
    pub background: String,
    /// How many bytes were cut by the size limits.
    pub omitted: Omitted,
    /// Why the cell failed. It is set for every status except [`Status::Ok`].
    pub error: Option<CellError>,
    /// Messages that the caller should see, such as which variables a rollback could not restore.
    pub notes: Vec<String>,
    /// MIME bundles, as in Jupyter, with binary data in base64.
    #[serde(default)]
    pub displays: Vec<Bundle>,
    /// For each display, how many bytes of standard output came before it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub display_offsets: Vec<u64>,
    /// Where standard error came among standard output: for each stretch, how many bytes of each came before it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stderr_offsets: Vec<[u64; 2]>,
    /// Whether the cell ended by `sys.exit`, `process.exit` or `exit`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub exited: bool,
    /// The cell's tool calls, in order. The host records them, so a cell can't forge one.
    pub calls: Vec<CallRecord>,
    /// The finisher that ended the cell.
    pub finish: Option<Finish>,
    /// The variables that the cell changed, if `changes` was set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changes: Option<Changes>,
    /// The files that the cell added, changed and removed. It is there only with the `history` option.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub files: Option<FileChanges>,
    /// The files in `spill_dir` that hold the full text of output that was cut.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spill: Option<Spill>,
    /// The cell's running time, not counting time in the queue or kernel start-up.
    pub duration_ms: f64,
}

/// The default is an empty `ok` outcome with no kernel name.
impl Default for Outcome {
    fn default() -> Self {
        Self::blank("", 0)
    }
}

impl Outcome {
    /// Deserializes the cell's result: the finisher's first argument if there is one, else the value, else null.
    ///
    /// # Errors
    /// [`ErrorKind::NotTransferable`] if the status is not `ok`, or the result does not fit `T`.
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

    /// Says what happened to the variables. A hint that the host writes starts with this sentence.
    pub(crate) fn state_sentence(&self) -> &'static str {
        let hint = self.error.iter().flat_map(|error| &error.hint);
        match self.state {
            State::Kept => "The variables are kept.",
            State::RolledBack if self.notes.is_empty() => "The variables are as they were before this cell.",
            State::RolledBack => "The variables are as they were before this cell, except as noted.",
            State::Lost if self.notes.iter().chain(hint).any(|text| text.starts_with(WILL_RESTORE)) => WILL_RESTORE,
            State::Lost => "All variables are gone.",
        }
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
            stderr_offsets: Vec::new(),
            exited: false,
            calls: Vec::new(),
            finish: None,
            changes: None,
            files: None,
            spill: None,
            duration_ms: 0.0,
        }
    }
}

/// How a cell ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// The cell ran to its end.
    Ok,
    /// The cell raised an exception, or had a syntax error.
    Error,
    /// The cell ran out of time.
    Timeout,
    /// The cell was cancelled, or its kernel was reset or closed.
    Cancelled,
    /// The cell exceeded a size or memory limit.
    Limit,
    /// The kernel died.
    Crashed,
}

/// What happened to a kernel's variables during a cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum State {
    /// The variables remain, with any changes that the cell made.
    Kept,
    /// Memory is as it was just before the cell. Effects outside the process stay.
    RolledBack,
    /// The variables are gone, and the next cell starts a fresh kernel.
    Lost,
}

/// Reports a loss of variables that no earlier outcome reported.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Restarted {
    /// Why the earlier kernel ended.
    pub reason: String,
}

/// The value of a cell's last expression.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Value {
    /// Python's `repr`, or what Node's `util.inspect` prints.
    pub text: String,
    /// The value itself, if all of it is plain data within `max_value_bytes`.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub json: Option<serde_json::Value>,
}

impl Value {
    /// Returns a value that has only a text form.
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

/// How many bytes were cut by the size limits. A line in the text marks each cut, and does not count in its limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Omitted {
    /// Exactly how much is missing from the middle of `stdout`.
    pub stdout: u64,
    /// Exactly how much is missing from the start of `stderr`.
    pub stderr: u64,
    /// Nonzero if the value was cut. It may not be an exact count.
    pub value: u64,
}

/// The files that hold the full text of output that was cut.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Spill {
    /// Standard output, if it was cut.
    pub stdout: Option<PathBuf>,
    /// Standard error, if it was cut.
    pub stderr: Option<PathBuf>,
}

/// Why a cell did not end as `ok`. Each text is at most 16 KiB.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct CellError {
    /// The exception's class, or `Timeout`, `Cancelled`, `LimitExceeded` or `KernelDied`.
    pub name: String,
    /// What went wrong.
    pub message: String,
    /// The stack trace, with the source lines of cells.
    pub traceback: Option<String>,
    /// The line of the innermost frame in this cell, from 1. For an error in destructuring, in a loop's head or in
    /// a chain over several lines, QuickJS can name an earlier line.
    pub line: Option<u32>,
    /// The column on that line, in characters from 1.
    pub column: Option<u32>,
    /// The name of the option whose limit was exceeded.
    pub limit: Option<String>,
    /// What to do next.
    pub hint: Option<String>,
    /// The tool's own error code, if a tool raised this error and gave one.
    #[serde(default, deserialize_with = "small", skip_serializing_if = "Option::is_none")]
    pub code: Option<serde_json::Value>,
}

impl CellError {
    /// Returns an error with no position. Set the other fields if you know them.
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

/// The variables that a cell added, reassigned or removed. Changes inside an object are not detected.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Changes {
    /// The new variables.
    pub added: BTreeSet<String>,
    /// The variables that now refer to a different object.
    pub rebound: BTreeSet<String>,
    /// The variables that were deleted.
    pub removed: BTreeSet<String>,
}

/// The record of one tool call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct CallRecord {
    /// The tool's name.
    pub name: String,
    /// Whether the call took effect.
    pub status: CallStatus,
    /// The kind of error that the cell received, if any.
    pub kind: Option<ToolErrorKind>,
    /// The error's message, cut to 1 KiB.
    pub message: Option<String>,
    /// The tool's own error code, if it gave one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<serde_json::Value>,
    /// How long the call took, including waits.
    pub duration_ms: f64,
}

/// Whether a tool call took effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CallStatus {
    /// The tool ran, even if its result was too large to deliver.
    Ok,
    /// The tool ran and failed, and may have had some effects.
    Failed,
    /// The call had no effect.
    Refused,
    /// The tool was called but did not answer in time, so its effect is unknown.
    Unsettled,
    /// The tool was not called. [`Cell::reuse_calls`](crate::Cell::reuse_calls) supplied an earlier result.
    Reused,
}

/// A call of one of the session's `finishers`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Finish {
    /// The finisher's name.
    pub name: String,
    /// The positional arguments.
    pub args: Vec<serde_json::Value>,
    /// The keyword arguments, in Python.
    #[serde(default, skip_serializing_if = "serde_json::Map::is_empty")]
    pub kwargs: serde_json::Map<String, serde_json::Value>,
}

display_as_json!(Status, State, CallStatus);

/// A time as outcomes give it, to the microsecond.
pub(crate) fn milliseconds(time: std::time::Duration) -> f64 {
    (time.as_secs_f64() * 1e6).round() / 1e3
}
