//! Variables outside a cell: what is known of them, and the requests that reach them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::error::Error;
use super::json::RawJson;
use super::outcome::Changes;

/// One of the user's variables, from [`Session::inspect`](crate::Session::inspect).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Variable {
    /// Its name.
    pub name: String,
    /// Its type or class, in its own language.
    #[serde(rename = "type")]
    pub type_name: String,
    /// How it prints, in at most 1 KiB.
    pub preview: String,
}

impl Variable {
    /// The session cuts a long preview.
    pub fn new(name: impl Into<String>, type_name: impl Into<String>, preview: impl Into<String>) -> Self {
        Self { name: name.into(), type_name: type_name.into(), preview: preview.into() }
    }
}

/// A variable that could not be saved, or could not come back right.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Skipped {
    /// Its kernel, in the result of a fork.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel: Option<String>,
    /// Its name.
    pub name: String,
    /// Why.
    pub reason: String,
}

impl Skipped {
    /// The session adds the kernel.
    pub fn new(name: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { kernel: None, name: name.into(), reason: reason.into() }
    }
}

/// What a restore did. Both lists are sorted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Restored {
    /// The names that came back.
    pub restored: Vec<String>,
    /// Those in the snapshot that did not.
    pub skipped: Vec<Skipped>,
}

/// What a session asks of [`Instance::variables`](crate::Instance::variables).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum VariableRequest {
    /// List them, as [`VariableReply::Variables`].
    Inspect,
    /// Give the [`Names`](VariableReply::Names) that can follow this dotted path, or with none, the global ones.
    Complete(Vec<String>),
    /// Give the [`Value`](VariableReply::Value) of this one.
    Get(String),
    /// The same, for [`Session::get_rich`](crate::Session::get_rich).
    #[non_exhaustive]
    GetRich {
        /// The variable's.
        name: String,
        /// For its bulk.
        file: Option<PathBuf>,
    },
    /// Assign these, and say [`Done`](VariableReply::Done).
    Set(Vec<(String, RawJson)>),
    /// Remember what each is bound to, and give their [`Names`](VariableReply::Names).
    Mark,
    /// Give the [`Changes`](VariableReply::Changes) since the last `Mark`.
    Changes,
    /// Write them in a format of the kernel's own, and say what was [`Saved`](VariableReply::Saved).
    #[non_exhaustive]
    Snapshot {
        /// It exists, and a sandboxed child can write to it.
        file: PathBuf,
        /// Skip the variables that don't fit.
        max_bytes: u64,
        /// It is for the same session, so the kernel may add its folder, environment and settings, and answer
        /// [`SavedWhole`](VariableReply::SavedWhole).
        is_whole: bool,
    },
    /// Read what `Snapshot` wrote, and give those that were [`Skipped`](VariableReply::Skipped).
    #[non_exhaustive]
    Restore {
        /// A sandboxed child can read it.
        file: PathBuf,
        /// The names that were saved, in their order.
        names: Vec<String>,
        /// What [`SavedWhole`](VariableReply::SavedWhole) gave, if more than the variables should come back.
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
    /// The instance does not know this request.
    Unsupported,
    /// It could not be done, as for [`UnknownVariable`](crate::ErrorKind::UnknownVariable).
    Failed(Error),
    /// It was done.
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
        /// Those that are in the file.
        names: Vec<String>,
        /// Those that are not.
        skipped: Vec<Skipped>,
        /// By name, the JSON of any that kernels of other languages should be able to restore.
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
        /// Whether threads or timers may change the variables with no request.
        may_change: bool,
    },
    /// Those that did not come back.
    Skipped(Vec<Skipped>),
}
