//! Types for reading and writing variables between cells.
//!
//! # Rich values in the protocol
//!
//! `mark` is the option `rich_mark`, and `python/evalcell/_rich` defines each kind.
//!
//! A rich value has these forms:
//!
//! - **One value:** `[mark, kind, plain]`, such as `[mark, "date", "2026-01-31"]`. A tool's schema is checked against
//!   `plain`, and some kinds have more items after it.
//! - **From a cell:** The arguments of the client's tools and of finishers may hold those anywhere. So may the result
//!   of `get` with `rich: true`.
//! - **To a cell:** `set`, `inputs` and a tool's result wrap the whole of such a value: `[mark, "value", data]`, or
//!   `[mark, "file", path]`.
//! - **In a file:** The raw buffers, then the JSON, in which a buffer is `[offset, length]`, then the JSON's offset in
//!   8 little-endian bytes.
//!
//! In a message a buffer is base64. A file spares that: make an empty one in `exchange`'s `folder`, where a sandboxed
//! kernel can reach it. `has_file` says whether the server sees the `file`, and so is on your machine. Given that
//! `file`, `get` writes a rich value there, and answers `[mark, "file", null]`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::error::Error;
use super::json::RawJson;
use super::outcome::Changes;

/// One of the user's variables, from [`Session::inspect`](crate::Session::inspect).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Variable {
    /// The variable's name.
    pub name: String,
    /// The variable's type or class, as its language names it.
    #[serde(rename = "type")]
    pub type_name: String,
    /// The printed value, cut to 1 KiB.
    pub preview: String,
    /// Its shape or length, such as `1000 x 5` or `3 items`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<String>,
}

impl Variable {
    /// Describes a variable. The session cuts a preview that is too long.
    pub fn new(name: impl Into<String>, type_name: impl Into<String>, preview: impl Into<String>) -> Self {
        Self { name: name.into(), type_name: type_name.into(), preview: preview.into(), size: None }
    }
}

/// A variable that could not be saved, or could not be restored correctly.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Skipped {
    /// The variable's kernel. It is set in the result of a fork.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel: Option<String>,
    /// The variable's name.
    pub name: String,
    /// Why the variable was skipped.
    pub reason: String,
}

impl Skipped {
    /// Describes a skipped variable. The session fills in the kernel.
    pub fn new(name: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { kernel: None, name: name.into(), reason: reason.into() }
    }
}

/// What a restore did. Both lists are sorted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Restored {
    /// The variables that were restored.
    pub restored: Vec<String>,
    /// The variables in the snapshot that could not be restored.
    pub skipped: Vec<Skipped>,
}

/// What a session asks of [`Instance::variables`](crate::Instance::variables).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum VariableRequest {
    /// List the variables. Reply with [`VariableReply::Variables`].
    Inspect,
    /// List the attributes of this dotted path, or the globals if it is empty. Reply with [`VariableReply::Names`].
    Complete(Vec<String>),
    /// Read one variable. Reply with [`VariableReply::Value`].
    Get(String),
    /// Return one variable with its rich values, in the form that this module describes.
    #[non_exhaustive]
    GetRich {
        /// The variable's name.
        name: String,
        /// A file for the large binary parts of the value.
        file: Option<PathBuf>,
    },
    /// Assign these variables. Reply with [`VariableReply::Done`].
    Set(Vec<(String, RawJson)>),
    /// Remember the object that each variable refers to. Reply with [`VariableReply::Names`].
    Mark,
    /// Compare the variables with the last `Mark`. Reply with [`VariableReply::Changes`].
    Changes,
    /// Write the variables to a file in the kernel's own format. Reply with [`VariableReply::Saved`].
    #[non_exhaustive]
    Snapshot {
        /// The file to write. It already exists, and a sandboxed child can write to it.
        file: PathBuf,
        /// Skip the variables that don't fit.
        max_bytes: u64,
        /// True if the snapshot is for the same session. The kernel may then add its folder, environment and settings,
        /// and reply with [`VariableReply::SavedWhole`].
        is_whole: bool,
    },
    /// Read a file that `Snapshot` wrote. Reply with [`VariableReply::Skipped`].
    #[non_exhaustive]
    Restore {
        /// The file to read. A sandboxed child can read it.
        file: PathBuf,
        /// The names that were saved, in their order.
        names: Vec<String>,
        /// The `context` from [`VariableReply::SavedWhole`], if the kernel should restore more than its variables.
        context: Option<RawJson>,
    },
}

impl VariableRequest {
    pub(crate) fn verb(&self) -> &'static str {
        match self {
            Self::Inspect => "inspect",
            Self::Complete(_) => "complete",
            Self::Get(_) | Self::GetRich { .. } => "get",
            Self::Set(_) => "set",
            Self::Mark => "mark",
            Self::Changes => "changes",
            Self::Snapshot { .. } => "snapshot",
            Self::Restore { .. } => "restore",
        }
    }
}

/// The answer to a [`VariableRequest`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum VariableReply {
    /// The instance does not support this request.
    Unsupported,
    /// The request failed, for example with [`UnknownVariable`](crate::ErrorKind::UnknownVariable).
    Failed(Error),
    /// The request succeeded.
    Done,
    /// The user's variables, in any order.
    Variables(Vec<Variable>),
    /// Names, in any order.
    Names(Vec<String>),
    /// A variable, as plain data.
    Value(RawJson),
    /// What has changed.
    Changes(Changes),
    /// What a snapshot holds.
    Saved {
        /// The variables that are in the file.
        names: Vec<String>,
        /// The variables that were left out.
        skipped: Vec<Skipped>,
        /// The JSON of each variable that kernels of other languages should be able to restore.
        copies: BTreeMap<String, String>,
    },
    /// What a snapshot of a whole kernel holds.
    SavedWhole {
        /// The variables that are in the file.
        names: Vec<String>,
        /// The variables and settings that are not.
        skipped: Vec<Skipped>,
        /// As in [`Saved`](Self::Saved).
        copies: BTreeMap<String, String>,
        /// Whatever else the kernel needs in order to restore itself.
        context: RawJson,
        /// True if threads or timers may change the variables between cells.
        may_change: bool,
    },
    /// The variables that could not be restored.
    Skipped(Vec<Skipped>),
}
