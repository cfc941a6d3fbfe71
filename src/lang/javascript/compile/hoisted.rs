//! A top-level function declaration, in a cell's rewritten text.

use std::ops::Range;

pub(super) struct Hoisted {
    pub(super) text: Range<usize>,
    pub(super) name: Range<usize>,
    pub(super) may_name_itself: bool,
}

impl Hoisted {
    /// What the rewrite puts before one, as room for `;name=`.
    pub(super) fn room(name: &str) -> String {
        format!(";{} ", " ".repeat(name.chars().count()))
    }

    /// Its text as an expression. If that may use its own name it has none, or it would miss a later definition.
    pub(super) fn as_expression(&self, text: &str) -> String {
        let (name, rest) = (&text[self.name.clone()], &text[self.name.end..self.text.end]);
        let shown = if self.may_name_itself { " ".repeat(name.chars().count()) } else { name.to_owned() };
        format!("{}{shown}{rest}", &text[self.text.start..self.name.start])
    }
}
