//! A cell's output, piece by piece.

use serde::{Deserialize, Serialize};

/// One display in its several forms, by MIME type.
pub(crate) type Bundle = serde_json::Map<String, serde_json::Value>;

/// One of a cell's two output streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Stream {
    /// Standard output.
    Stdout,
    /// Standard error.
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
    /// A display, such as an image, in order with the text. A chunk with a display has no text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub display: Option<Bundle>,
    /// How a notebook should show the display. It is set with the `notebook_output` option.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub display_info: Option<DisplayInfo>,
}

/// Details of a display that a notebook stores beside its data.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct DisplayInfo {
    /// How the display changes the cell's outputs.
    pub kind: DisplayKind,
    /// Jupyter's `display_id`.
    pub id: Option<String>,
    /// Jupyter's metadata, such as an image's size.
    pub metadata: Bundle,
}

/// What a display does to its cell's outputs in a notebook.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DisplayKind {
    /// Adds an output.
    #[default]
    New,
    /// Replaces the last output that has the same id.
    Update,
    /// Shows the cell's value. With no data, it marks where the cell's error belongs.
    Result,
    /// Removes the earlier outputs. It has no data.
    Clear,
    /// Removes the earlier outputs when the next output arrives.
    ClearAtNext,
}
