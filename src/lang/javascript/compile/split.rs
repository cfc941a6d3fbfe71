//! Makes an engine's scripts of one rewrite. Each has blanks where another has text, so all share lines and columns.

use serde::Serialize;

use super::hoisted::Hoisted;
use super::position::Columns;
use super::properties::Properties;
use super::rewrite::Rewritten;

const STRICT: &str = "'use strict';";

/// A cell as an engine takes it.
#[derive(Serialize)]
pub(crate) struct Scripts {
    pub(crate) cell: u64,
    pub(crate) file: String,
    /// The names that it declares.
    pub(crate) names: Vec<String>,
    /// Those of them that are no properties of the global object, and can't be used before their declarations.
    pub(crate) lexical: Vec<String>,
    pub(crate) properties: Properties,
    /// The top-level function declarations, if any.
    pub(crate) functions: String,
    /// The same as assignments, since no script can declare a name that an earlier one's `let` has.
    pub(crate) assignments: String,
    /// An expression: the async function that runs the rest.
    pub(crate) body: String,
    /// Node would run it as a script, and not as an ES module.
    pub(crate) is_script: bool,
}

pub(super) fn split(rewritten: &Rewritten, cell: u64, file: String, columns: Columns) -> Scripts {
    let Rewritten { text, names, lexical, properties, .. } = rewritten;
    let (mut functions, mut assignments) = (String::new(), String::new());
    let mut body = String::with_capacity(text.len());
    let mut done = 0;
    for function in &rewritten.functions {
        let (before, own) = (&text[done..function.text.start], &text[function.text.clone()]);
        let name = &text[function.name.clone()];
        body += before;
        columns.blank(own, &mut body);
        columns.blank(before, &mut functions);
        functions += own;
        columns.blank(&before[..before.len() - Hoisted::room(name).len()], &mut assignments);
        assignments += &format!(";{name}={}", function.as_expression(text));
        done = function.text.end;
    }
    body += &text[done..];
    if rewritten.strict && !functions.is_empty() {
        // It takes the place of the wrapper's head, which is longer.
        functions.replace_range(..STRICT.len(), STRICT);
        assignments.replace_range(..STRICT.len(), STRICT);
    }
    let (names, lexical, properties) = (names.clone(), lexical.clone(), properties.clone());
    Scripts { cell, file, names, lexical, properties, functions, assignments, body, is_script: rewritten.is_script }
}
