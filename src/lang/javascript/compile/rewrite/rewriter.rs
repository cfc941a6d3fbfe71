//! What the walk over one cell knows, and has made so far.

use std::collections::BTreeSet;

use super::super::hoisted::Hoisted;
use super::super::references::References;
use super::super::splice::Splice;

/// What the rewrite needs to know beside a cell's own text.
#[derive(Clone, Copy, Default)]
pub(crate) struct Setting {
    /// The cell's number.
    pub(crate) cell: u64,
    /// This cell or an earlier one has code that may call `process.exit`.
    pub(crate) may_exit: bool,
}

/// One that surrounds the code that is being visited.
pub(super) enum Scope {
    Names(Vec<String>),
    /// That of a `with` statement, by the name of a variable that holds its object.
    Object(String),
}

#[expect(clippy::struct_excessive_bools, reason = "each is a separate fact about the cell")]
pub(super) struct Rewriter<'s> {
    pub(super) setting: Setting,
    pub(super) splice: Splice<'s>,
    pub(super) names: BTreeSet<String>,
    pub(super) lexical: BTreeSet<String>,
    pub(super) references: References,
    /// Where the latest statement that is an expression begins.
    pub(super) statement_start: Option<u32>,
    /// The names that a loop's head may assign too early, which the expression that follows must check.
    pub(super) loop_names: Vec<String>,
    /// The cell may run text, and so assign where the rewrite can't see it.
    pub(super) may_evaluate: bool,
    pub(super) functions: Vec<Hoisted>,
    /// How many functions and classes the visit is inside.
    pub(super) depth: usize,
    /// Those that it is inside. The first is the wrapper, whose only names are those of `using`.
    pub(super) scopes: Vec<Scope>,
    pub(super) is_strict: bool,
    /// The name `arguments` means here what it means in a script. In a module, it would be the wrapper's.
    pub(super) has_arguments: bool,
    pub(super) has_functions: bool,
    /// How many assignments the visit is inside, of something other than a call's result.
    pub(super) assigning: usize,
    pub(super) assigns_function: bool,
}
