//! A cell's output, piece by piece.

use serde::{Deserialize, Serialize};

/// One display in its several forms, by MIME type.
pub(crate) type Bundle = serde_json::Map<String, serde_json::Value>;

/// One of a cell's two output streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Stream {
    /// Descriptor 1.
    Stdout,
    /// Descriptor 2.
    Stderr,
}

/// A piece of a cell's output, as it happens.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Chunk {
    /// Where the cell wrote it.
    pub stream: Stream,
    /// Whole characters, but not always whole lines.
    pub text: String,
    /// A display, in its place among the output. Its chunk has no text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub display: Option<Bundle>,
    /// What a notebook does with that display, under the `notebook_output` option.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub display_info: Option<DisplayInfo>,
}

/// What a notebook keeps of a display beside its data.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct DisplayInfo {
    /// What it does to the cell's outputs.
    pub kind: DisplayKind,
    /// Jupyter's `display_id`.
    pub id: Option<String>,
    /// Such as an image's size.
    pub metadata: Bundle,
}

/// What a display does to its cell's outputs in a notebook.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DisplayKind {
    /// It is one more.
    #[default]
    New,
    /// It replaces the last one that has its id.
    Update,
    /// It is the cell's value, or with no data the place of the cell's error.
    Result,
    /// It has no data, and removes those before it.
    Clear,
    /// The same, but only when the next output comes.
    ClearAtNext,
}
