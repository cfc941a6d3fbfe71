//! Estimates how early each part of a cell can run.

use oxc::ast::AstKind;
use oxc::ast::ast::{Class, ClassElement};
use oxc::semantic::{Semantic, SymbolId};
use oxc::span::{GetSpan, Span};

const NEVER: u32 = u32::MAX;

/// The top-level functions and classes whose code can't run until other code names them.
pub(super) struct Order {
    /// Sorted.
    bodies: Vec<Span>,
    /// For each, the first place in the rest of the cell that may lead to it.
    reached_at: Vec<u32>,
}

impl Order {
    pub(super) fn of(semantic: &Semantic<'_>) -> Self {
        let scoping = semantic.scoping();
        let symbols = scoping.get_bindings(scoping.root_scope_id()).values();
        let mut named: Vec<_> = symbols.filter_map(|&symbol| Some((body_of(semantic, symbol)?, symbol))).collect();
        named.sort_unstable();
        let bodies = named.iter().map(|(span, _)| *span).collect();
        let mut order = Self { bodies, reached_at: vec![NEVER; named.len()] };

        let mut starts = Vec::new();
        let mut callees = vec![Vec::new(); named.len()];
        for (callee, (_, symbol)) in named.iter().enumerate() {
            for mention in scoping.get_resolved_references(*symbol) {
                let at = semantic.reference_span(mention).start;
                match order.body_around(at) {
                    Some(caller) => callees[caller].push(callee),
                    None => starts.push((at, callee)),
                }
            }
        }
        starts.sort_unstable();
        for (at, first) in starts {
            let mut to_visit = vec![first];
            while let Some(body) = to_visit.pop() {
                if order.reached_at[body] == NEVER {
                    order.reached_at[body] = at;
                    to_visit.append(&mut callees[body]);
                }
            }
        }
        order
    }

    /// The earliest place that the cell may have reached when the code at `at` runs.
    pub(super) fn runs_at(&self, at: u32) -> u32 {
        self.body_around(at).map_or(at, |body| self.reached_at[body])
    }

    fn body_around(&self, at: u32) -> Option<usize> {
        let next = self.bodies.partition_point(|span| span.end <= at);
        self.bodies.get(next).is_some_and(|span| span.start <= at).then_some(next)
    }
}

fn body_of(semantic: &Semantic<'_>, symbol: SymbolId) -> Option<Span> {
    match semantic.symbol_declaration(symbol).kind() {
        AstKind::Function(function) => Some(function.span),
        AstKind::Class(class) if is_inert(class) => Some(class.body.span),
        AstKind::VariableDeclarator(declarator) if declarator.id.is_binding_identifier() => {
            declarator.init.as_ref().filter(|value| value.is_function()).map(GetSpan::span)
        }
        _ => None,
    }
}

/// Whether defining it runs none of its body.
fn is_inert(class: &Class<'_>) -> bool {
    let runs = |element: &ClassElement<'_>| match element {
        ClassElement::MethodDefinition(method) => method.computed,
        ClassElement::PropertyDefinition(field) => field.computed || field.r#static,
        _ => true,
    };
    !class.body.body.iter().any(runs)
}
