//! Finds the uses of a cell's top-level names that a script would refuse, or might, and the names that `eval` sees.

use std::collections::{HashMap, HashSet};

use oxc::ast::ast::{AssignmentTarget, Expression, IdentifierReference, Program};
use oxc::ast_visit::Visit;
use oxc::semantic::{ReferenceId, ScopeId, SemanticBuilder, SymbolFlags};
use oxc::span::GetSpan;

use super::order::Order;

#[derive(Default)]
pub(super) struct References {
    /// Those that assign to a constant or an import.
    forbidden: HashSet<ReferenceId>,
    /// Those of a `let`, `const` or `class` name that may run before its declaration has.
    early: HashSet<ReferenceId>,
    /// The first such name that is declared twice, and the place of its second declaration.
    pub(super) repeated: Option<(u32, String)>,
    /// The names of each inner scope, if the cell may call `eval`.
    locals: HashMap<ScopeId, Vec<String>>,
}

impl References {
    pub(super) fn of(program: &Program<'_>) -> Self {
        let mut found = Self::default();
        if !["const", "let", "class", "import", "eval"].iter().any(|word| program.source_text.contains(word)) {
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

        let lexical = SymbolFlags::BlockScopedVariable | SymbolFlags::Class | SymbolFlags::Import;
        let repeat =
            |symbol| Some((scoping.symbol_redeclarations(symbol).get(1)?.span.start, scoping.symbol_name(symbol)));
        found.repeated = top(lexical).filter_map(repeat).min().map(|(at, name)| (at, name.to_owned()));

        if program.source_text.contains("eval") {
            let inner = scoping.iter_bindings().filter(|(scope, _)| *scope != scoping.root_scope_id());
            found.locals = inner.map(|(scope, all)| (scope, all.keys().map(ToString::to_string).collect())).collect();
        }

        let order = Order::of(&semantic);
        for symbol in top(SymbolFlags::BlockScopedVariable | SymbolFlags::Class) {
            let span = declaration(symbol);
            // Inside a class, its name is a binding of the class's own.
            let is_own = |at: u32| scoping.symbol_flags(symbol).is_class() && (span.start..span.end).contains(&at);
            found.early.extend(uses(symbol).filter(|&id| !is_own(place(id)) && order.runs_at(place(id)) < span.end));
        }
        found
    }

    pub(super) fn take_locals(&mut self, scope: Option<ScopeId>) -> Vec<String> {
        scope.and_then(|scope| self.locals.remove(&scope)).unwrap_or_default()
    }

    pub(super) fn is_forbidden(&self, name: &IdentifierReference<'_>) -> bool {
        name.reference_id.get().is_some_and(|id| self.forbidden.contains(&id))
    }

    /// The names that an expression itself may use too early.
    pub(super) fn early_in(&self, expression: &Expression<'_>) -> Vec<String> {
        self.early_names(|finder| match expression {
            Expression::Identifier(name) => finder.visit_identifier_reference(name),
            Expression::UpdateExpression(update) => finder.visit_simple_assignment_target(&update.argument),
            Expression::AssignmentExpression(assignment) => finder.visit_assignment_target(&assignment.left),
            _ => {}
        })
    }

    pub(super) fn early_in_target(&self, target: &AssignmentTarget<'_>) -> Vec<String> {
        self.early_names(|finder| finder.visit_assignment_target(target))
    }

    fn early_names(&self, visit: impl FnOnce(&mut EarlyNames<'_>)) -> Vec<String> {
        let mut finder = EarlyNames { references: self, found: Vec::new() };
        visit(&mut finder);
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
