//! What the host sends for a cell. The shell reads no JSON, so it is fields that each end in NUL: an id, flags, any path
//! of the input, a name and a value for each variable, an empty name, and the code.

use std::path::PathBuf;

use crate::api::json::RawJson;

#[derive(Clone, Copy, Default)]
pub(super) enum Kind {
    /// A whole script, or its end.
    #[default]
    Last,
    /// The script goes on after this code, so its options, its streams and its `EXIT` trap stay.
    Part,
    /// The driver's own code. It leaves `$?` as it was, and a cell's traps print nothing for it.
    Quiet,
}

#[derive(Default)]
pub(super) struct Request<'a> {
    pub(super) code: &'a str,
    /// Each is from [`assignment`].
    pub(super) assignments: String,
    pub(super) input: Option<PathBuf>,
    pub(super) kind: Kind,
    /// The shell forgets where it has found programs.
    pub(super) searches_path: bool,
    /// See [`crate::workspace::bytecode`].
    pub(super) has_no_bytecode: bool,
}

impl Request<'_> {
    pub(super) fn text(&self, id: u64) -> String {
        let mut flags = String::from(match self.kind {
            Kind::Last => "",
            Kind::Part => "p",
            Kind::Quiet => "q",
        });
        flags.extend(self.searches_path.then_some('h'));
        flags.extend(self.has_no_bytecode.then_some('b'));
        let input = self.input.as_deref().unwrap_or("".as_ref()).display();
        // Without it, the shell misreads a last backslash.
        let end = if self.code.is_empty() || self.code.ends_with('\n') { "" } else { "\n" };
        format!("{id}\0{flags}\0{input}\0{}\0{}{end}\0", self.assignments, self.code)
    }
}

/// A string is assigned as its text, and any other value as JSON.
pub(super) fn assignment(name: &str, json: &RawJson) -> String {
    let text = serde_json::from_str::<String>(json.as_str()).ok().filter(|text| !text.contains('\0'));
    format!("{name}\0{}\0", text.as_deref().unwrap_or(json.as_str()))
}
