//! Variables outside a cell: their types, and the snapshots that hold them.

mod file;
pub(crate) mod portable;

use serde::{Deserialize, Serialize};

pub(crate) use self::file::Manifest;
pub use self::file::Snapshot;
pub(crate) use self::portable::plain_variables;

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
    pub(crate) fn new(name: impl Into<String>, reason: impl Into<String>) -> Self {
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
