//! Finds where a cell may reach one of its own `let`, `const` and `class` names through the global object.
//!
//! A script's `let x` and its `globalThis.x` are two things, while a cell keeps `x` as that very property.
//! So at these places the rewrite swaps the global object for a view of it, which `kernels/js/names.js` makes.

use std::collections::{BTreeSet, HashSet};

use oxc::ast::ast::{
    BinaryExpression, CallExpression, Class, ComputedMemberExpression, Expression, IdentifierReference, Program,
    StaticMemberExpression, UnaryExpression,
};
use oxc::ast_visit::{Visit, walk};
use oxc::semantic::ReferenceId;
use oxc::span::{GetSpan, Span};

/// What the global object is called.
pub(super) const NAMES: [&str; 3] = ["globalThis", "global", "self"];
/// The functions of `Object` and `Reflect` that use the properties of their first argument.
const REFLECTIVE: &str = "assign defineProperties defineProperty deleteProperty entries get getOwnPropertyDescriptor \
                          getOwnPropertyNames has hasOwn keys ownKeys set values";

/// The expressions that may give the global object there. `references` are the uses of its names.
pub(super) fn uses(
    program: &Program<'_>,
    lexical: &BTreeSet<String>,
    references: &HashSet<ReferenceId>,
) -> HashSet<Span> {
    let mut finder =
        Finder { lexical, references, likely: HashSet::new(), possible: Vec::new(), has_alias: false, classes: 0 };
    if !lexical.is_empty() {
        finder.visit_program(program);
    }
    if finder.has_alias {
        finder.likely.extend(finder.possible);
    }
    finder.likely
}

struct Finder<'s> {
    lexical: &'s BTreeSet<String>,
    references: &'s HashSet<ReferenceId>,
    /// The global object by its name, and `this`, which is that in a sloppy function that is called plainly.
    likely: HashSet<Span>,
    /// Any other expression, which matters only if the cell passes the global object on.
    possible: Vec<Span>,
    has_alias: bool,
    /// How many classes the visit is inside.
    classes: usize,
}

impl Finder<'_> {
    fn is_global(&self, expression: &Expression<'_>) -> bool {
        matches!(expression.without_parentheses(), Expression::Identifier(name) if self.is_reference(name))
    }

    fn is_reference(&self, name: &IdentifierReference<'_>) -> bool {
        name.reference_id.get().is_some_and(|id| self.references.contains(&id))
    }

    /// Visits an expression that is only looked at, and so makes no alias.
    fn look_at(&mut self, object: &Expression<'_>) {
        if !self.is_global(object) {
            self.visit_expression(object);
        }
    }

    /// The code uses a property of `object` that may be one of the cell's names.
    fn note(&mut self, object: &Expression<'_>) {
        if self.is_global(object) {
            self.likely.insert(object.span());
        } else if !object.is_super() && !is_optional(object) {
            self.possible.push(object.span());
        }
    }
}

/// Whether it is part of a chain that `?.` may cut short, which parentheses would change.
fn is_optional(mut expression: &Expression<'_>) -> bool {
    loop {
        let (is_optional, inner) = match (expression, expression.as_member_expression()) {
            (Expression::CallExpression(call), _) => (call.optional, &call.callee),
            (_, Some(member)) => (member.optional(), member.object()),
            _ => return false,
        };
        if is_optional {
            return true;
        }
        expression = inner;
    }
}

impl<'a> Visit<'a> for Finder<'_> {
    fn visit_identifier_reference(&mut self, name: &IdentifierReference<'a>) {
        self.has_alias |= self.is_reference(name);
    }

    fn visit_class(&mut self, class: &Class<'a>) {
        self.classes += 1;
        walk::walk_class(self, class);
        self.classes -= 1;
    }

    fn visit_static_member_expression(&mut self, member: &StaticMemberExpression<'a>) {
        let name = member.property.name.as_str();
        let is_lexical = self.lexical.contains(name);
        if is_lexical && self.classes == 0 && matches!(member.object, Expression::ThisExpression(_)) {
            self.likely.insert(member.object.span());
        } else if is_lexical || name == "hasOwnProperty" {
            self.note(&member.object);
        }
        self.look_at(&member.object);
    }

    fn visit_computed_member_expression(&mut self, member: &ComputedMemberExpression<'a>) {
        if !member.expression.is_number_literal() {
            self.note(&member.object);
        }
        self.look_at(&member.object);
        self.visit_expression(&member.expression);
    }

    fn visit_unary_expression(&mut self, unary: &UnaryExpression<'a>) {
        self.look_at(&unary.argument);
    }

    fn visit_binary_expression(&mut self, binary: &BinaryExpression<'a>) {
        if binary.operator.is_in() {
            self.note(&binary.right);
        }
        self.look_at(&binary.left);
        self.look_at(&binary.right);
    }

    fn visit_call_expression(&mut self, call: &CallExpression<'a>) {
        let calls = |owner, name| call.callee.is_specific_member_access(owner, name);
        let is_reflective = REFLECTIVE.split_whitespace().any(|name| calls("Object", name) || calls("Reflect", name));
        let target = call.arguments.first().and_then(|first| first.as_expression()).filter(|_| is_reflective);
        self.visit_expression(&call.callee);
        if let Some(target) = target {
            self.note(target);
            self.look_at(target);
        }
        for argument in call.arguments.iter().skip(target.is_some().into()) {
            self.visit_argument(argument);
        }
    }
}
