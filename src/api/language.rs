//! All that the host knows of a language, as one value.

use serde_json::Value;

use super::chunk::Bundle;
use super::tool::ToolSpec;

/// Describes the language of a kernel's cells, for the session and the command line.
///
/// Start from [`Language::new`], and set the fields that apply.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Language {
    /// The value of `lang` that selects this language, such as `js`.
    pub lang: &'static str,
    /// The extensions of source files, in lower case and with no dot.
    pub extensions: &'static [&'static str],
    /// The text that starts a line comment, such as `#`.
    pub line_comment: Option<&'static str>,
    /// Returns the name of the encoding that a source file declares, if any.
    pub declared_encoding: fn(&[u8]) -> Option<String>,
    /// Returns true if code typed at a prompt needs another line. It may block.
    pub is_unfinished: fn(&str) -> bool,
    /// Returns true if a cell could assign to this name.
    pub is_variable_name: fn(&str) -> bool,
    /// A sentence for a model's prompt, on how a cell calls a tool.
    pub tool_usage: &'static str,
    /// Formats a tool's signature for a model. The second argument is the tool's attribute on `tools`, if any.
    pub signature: fn(&ToolSpec, Option<&str>) -> String,
    /// True if fenced blocks of this language in Markdown are usually samples, and so do not run by default.
    pub is_quoted_in_prose: bool,
    /// Whether a cell's last expression is its value.
    pub(crate) has_values: bool,
    /// The code of [`Cell::finish`](crate::Cell::finish) in a built-in kernel.
    pub(crate) final_cell: &'static str,
    /// What goes before a call such as `tools.search(text)`, if cells have those helpers.
    pub(crate) helper_prefix: Option<&'static str>,
    /// Whether a bare function of this name would hide a keyword or a built-in.
    pub(crate) is_built_in: fn(&str) -> bool,
    /// For a display that only a browser can draw: how to get a PNG, if a library of this language made it.
    pub(crate) png_recipe: fn(&Bundle) -> Option<&'static str>,
    /// The package of a traceback's line, if that begins a frame which is not the user's.
    pub(crate) library_of: fn(&str) -> Option<&str>,
    /// Reads a snapshot's records, and runs nothing.
    pub(crate) read_records: fn(&[u8]) -> Graph,
}

/// A saved object of any language. Containers hold the indices of others.
pub(crate) enum Node {
    Scalar(Value),
    List(Vec<usize>),
    /// Keys and values in turn.
    Dict(Vec<usize>),
    Other,
}

/// The nodes, and the index of each record's root.
pub(crate) type Graph = (Vec<Node>, Vec<usize>);

impl Language {
    /// Returns a language with defaults: each line is a whole cell, and any name is a valid variable name.
    pub const fn new(lang: &'static str) -> Self {
        Self {
            lang,
            extensions: &[],
            line_comment: None,
            declared_encoding: |_| None,
            is_unfinished: |_| false,
            is_variable_name: |name| !name.is_empty(),
            tool_usage: "A cell can call the tools below by name.",
            signature: plain_signature,
            is_quoted_in_prose: false,
            has_values: true,
            final_cell: "",
            helper_prefix: None,
            is_built_in: |_| false,
            png_recipe: |_| None,
            library_of: |_| None,
            read_records: |_| Graph::default(),
        }
    }
}

fn plain_signature(spec: &ToolSpec, _attribute: Option<&str>) -> String {
    match &spec.input_schema {
        Some(schema) => format!("{}, whose argument fits {schema}", spec.name),
        None => spec.name.clone(),
    }
}

/// `name` with `_` for each character that an identifier can't hold, a first digit among them.
pub(crate) fn identifier(name: &str) -> String {
    let holds = |at: usize, c: char| c.is_alphabetic() || (at > 0 && c.is_ascii_digit());
    name.char_indices().map(|(at, c)| if holds(at, c) { c } else { '_' }).collect()
}
