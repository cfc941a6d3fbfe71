//! Finds the uses of a cell's top-level names that a script would refuse, or might.

use std::collections::HashSet;

use oxc::ast::ast::{AssignmentTarget, Expression, IdentifierReference, Program};
use oxc::ast_visit::Visit;
use oxc::semantic::{ReferenceId, SemanticBuilder, SymbolFlags};
use oxc::span::{GetSpan, Span};

#[derive(Default)]
pub(super) struct References {
    /// Those that assign to a constant or an import.
    forbidden: HashSet<ReferenceId>,
    /// Those of a `let`, `const` or `class` name that may run before its declaration has.
    early: HashSet<ReferenceId>,
}

impl References {
    pub(super) fn of(program: &Program<'_>) -> Self {
        let mut found = Self::default();
        if !["const", "let", "class", "import"].iter().any(|word| program.source_text.contains(word)) {
            return found;
        }
        let semantic = SemanticBuilder::new().with_build_nodes(true).build(program).semantic;
        let (scoping, nodes) = (semantic.scoping(), semantic.nodes());
        let top = |kinds: SymbolFlags| {
            let all = scoping.get_bindings(scoping.root_scope_id()).values().copied();
            all.filter(move |&symbol| scoping.symbol_flags(symbol).intersects(kinds))
        };
        let uses = |symbol| scoping.get_resolved_reference_ids(symbol).iter().copied();
        let declaration = |symbol| nodes.kind(scoping.symbol_declaration(symbol)).span();
        let place = |id| nodes.kind(scoping.get_reference(id).node_id()).span().start;

        let constants = top(SymbolFlags::ConstVariable | SymbolFlags::Import);
        found.forbidden = constants.flat_map(uses).filter(|&id| scoping.get_reference(id).is_write()).collect();

        let mut functions: Vec<Span> = top(SymbolFlags::Function).map(declaration).collect();
        functions.sort_unstable();
        let is_hoisted = |at: u32| {
            functions.get(functions.partition_point(|span| span.end <= at)).is_some_and(|span| span.start <= at)
        };
        // A function's code can run as soon as other code names any function, wherever its own text is.
        let mentions = top(SymbolFlags::Function).flat_map(uses).map(place);
        let first_call = mentions.filter(|&at| !is_hoisted(at)).min().unwrap_or(u32::MAX);
        let runs_at = |id| if is_hoisted(place(id)) { first_call } else { place(id) };
        for symbol in top(SymbolFlags::BlockScopedVariable | SymbolFlags::Class) {
            let span = declaration(symbol);
            // Inside a class, its name is a binding of the class's own.
            let ready_at = if scoping.symbol_flags(symbol).is_class() { span.start } else { span.end };
            found.early.extend(uses(symbol).filter(|&id| runs_at(id) < ready_at));
        }
        found
    }

    pub(super) fn is_forbidden(&self, name: &IdentifierReference<'_>) -> bool {
        name.reference_id.get().is_some_and(|id| self.forbidden.contains(&id))
    }

    /// The names that an expression itself may use too early. A plain read counts only `with_reads`.
    pub(super) fn early_in(&self, expression: &Expression<'_>, with_reads: bool) -> Vec<String> {
        let mut finder = EarlyNames { references: self, found: Vec::new() };
        match expression {
            Expression::Identifier(name) if with_reads => finder.visit_identifier_reference(name),
            Expression::UpdateExpression(update) if with_reads => {
                finder.visit_simple_assignment_target(&update.argument);
            }
            Expression::AssignmentExpression(assignment) if with_reads || assignment.operator.is_assign() => {
                finder.visit_assignment_target(&assignment.left);
            }
            Expression::UnaryExpression(unary) if unary.operator.is_typeof() => {
                if let Expression::Identifier(name) = unary.argument.without_parentheses() {
                    finder.visit_identifier_reference(name);
                }
            }
            _ => {}
        }
        finder.found
    }

    pub(super) fn early_in_target(&self, target: &AssignmentTarget<'_>) -> Vec<String> {
        let mut finder = EarlyNames { references: self, found: Vec::new() };
        finder.visit_assignment_target(target);
        finder.found
    }
}

struct EarlyNames<'s> {
    references: &'s References,
    found: Vec<String>,
}

impl<'a> Visit<'a> for EarlyNames<'_> {
    fn visit_identifier_reference(&mut self, name: &IdentifierReference<'a>) {
        if name.reference_id.get().is_some_and(|id| self.references.early.contains(&id)) {
            self.found.push(name.name.to_string());
        }
    }

    /// An object or a default in a target has a check of its own.
    fn visit_expression(&mut self, _: &Expression<'a>) {}
}
