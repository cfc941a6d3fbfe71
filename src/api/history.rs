//! What a cell did to files, and what an undo took back.

use serde::{Deserialize, Serialize};

/// The files and links that changed, as sorted paths relative to `cwd`. Folders are not listed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct FileChanges {
    /// Files that did not exist before.
    pub added: Vec<String>,
    /// Files with new contents or a new mode.
    pub changed: Vec<String>,
    /// Files that no longer exist.
    pub removed: Vec<String>,
    /// How many paths were cut from those lists, each of which has at most 200.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub omitted: u64,
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// One cell of a session's history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct HistoryCell {
    /// The cell's kernel, or `merge` for a fork's files.
    pub kernel: String,
    /// The cell's number in that kernel.
    pub cell: u64,
}

/// What an undo or a redo did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Undone {
    /// The cells, with the latest first.
    pub undone: Vec<HistoryCell>,
    /// The files that it wrote or removed, sorted.
    pub files: Vec<String>,
    /// A sentence for each effect that stays, such as a tool call.
    pub not_undone: Vec<String>,
    /// The folder with copies of the files that it replaced, since another program may have written to one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backup: Option<String>,
}

/// What a merge did to the parent's folder.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Merged {
    /// The changes that it applied.
    pub files: FileChanges,
    /// A sentence for each change that stays in the fork, such as a commit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}
