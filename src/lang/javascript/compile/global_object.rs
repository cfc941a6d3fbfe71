//! Finds where a cell may reach one of its own `let`, `const` and `class` names through the global object.
//!
//! A script's `let x` and its `globalThis.x` are two things, while a cell keeps `x` as that very property.
//! So at these places the rewrite swaps the global object for a view of it, which `kernels/js/names.js` makes.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use oxc::ast::ast::{
    BinaryExpression, BindingPattern, CallExpression, Class, ComputedMemberExpression, Expression, ForInStatement,
    IdentifierReference, Program, SpreadElement, StaticMemberExpression, ThisExpression, UnaryExpression,
    VariableDeclarator,
};
use oxc::ast_visit::{Visit, walk};
use oxc::semantic::ReferenceId;
use oxc::span::{GetSpan, Span};

/// What the global object is called.
pub(super) const NAMES: [&str; 3] = ["globalThis", "global", "self"];
/// The functions of `Object` and `Reflect` that use the properties of their first argument.
const REFLECTIVE: &str = "assign defineProperties defineProperty deleteProperty entries get getOwnPropertyDescriptor \
                          getOwnPropertyNames has hasOwn keys ownKeys set values";

/// The expressions that may give the global object, by their starts and ends, each with the name of its view.
pub(super) type Uses = BTreeMap<(u32, u32), &'static str>;

/// `references` are the uses of the global object's names.
pub(super) fn uses(program: &Program<'_>, lexical: &BTreeSet<String>, references: &HashSet<ReferenceId>) -> Uses {
    if lexical.is_empty() {
        return Uses::new();
    }
    let passed_on = if program.source_text.contains("return this") { Reach::ThisAlias } else { Reach::Itself };
    let mut finder = Finder { lexical, references, found: Vec::new(), passed_on, called: HashSet::new(), classes: 0 };
    finder.visit_program(program);
    let view = |span| if finder.called.contains(span) { "methods" } else { "property" };
    let found = finder.found.iter().filter(|(_, reach)| *reach <= finder.passed_on);
    found.map(|(span, _)| ((span.start, span.end), view(span))).collect()
}

/// What a cell must do for an expression to give the global object. Swapping all would slow every cell.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    /// Nothing: it is the object's name, or `this`, which is that object in a sloppy function that is called plainly.
    Itself,
    /// Pass `this` on.
    ThisAlias,
    /// Pass the global object on by its name.
    Alias,
}

struct Finder<'s> {
    lexical: &'s BTreeSet<String>,
    references: &'s HashSet<ReferenceId>,
    found: Vec<(Span, Reach)>,
    /// The most that the cell does.
    passed_on: Reach,
    /// The objects whose methods are called, which must get the real global object as their `this`.
    called: HashSet<Span>,
    /// How many classes the visit is inside.
    classes: usize,
}

impl Finder<'_> {
    fn is_itself(&self, expression: &Expression<'_>) -> bool {
        match expression.without_parentheses() {
            Expression::Identifier(name) => self.is_reference(name),
            Expression::ThisExpression(_) => self.classes == 0,
            _ => false,
        }
    }

    fn is_reference(&self, name: &IdentifierReference<'_>) -> bool {
        name.reference_id.get().is_some_and(|id| self.references.contains(&id))
    }

    /// Visits an expression that is only looked at, and so makes no alias.
    fn look_at(&mut self, object: &Expression<'_>) {
        if !self.is_itself(object) {
            self.visit_expression(object);
        }
    }

    /// Visits an object of which the code may use a property that is one of the cell's names.
    fn note(&mut self, object: &Expression<'_>, reach: Reach) {
        if !object.is_super() && !is_optional(object) {
            self.found.push((object.span(), if self.is_itself(object) { Reach::Itself } else { reach }));
        }
        self.look_at(object);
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
        if self.is_reference(name) {
            self.passed_on = Reach::Alias;
        }
    }

    fn visit_this_expression(&mut self, _: &ThisExpression) {
        if self.classes == 0 {
            self.passed_on = self.passed_on.max(Reach::ThisAlias);
        }
    }

    fn visit_class(&mut self, class: &Class<'a>) {
        self.classes += 1;
        walk::walk_class(self, class);
        self.classes -= 1;
    }

    fn visit_static_member_expression(&mut self, member: &StaticMemberExpression<'a>) {
        let name = member.property.name.as_str();
        let is_own_object = self.classes > 0 && matches!(member.object, Expression::ThisExpression(_));
        if self.lexical.contains(name) && !is_own_object {
            self.note(&member.object, Reach::ThisAlias);
        } else if name == "hasOwnProperty" {
            self.called.remove(&member.object.span());
            self.note(&member.object, Reach::Alias);
        } else {
            self.look_at(&member.object);
        }
    }

    fn visit_computed_member_expression(&mut self, member: &ComputedMemberExpression<'a>) {
        self.note(&member.object, Reach::Alias);
        self.visit_expression(&member.expression);
    }

    fn visit_unary_expression(&mut self, unary: &UnaryExpression<'a>) {
        self.look_at(&unary.argument);
    }

    fn visit_binary_expression(&mut self, binary: &BinaryExpression<'a>) {
        self.look_at(&binary.left);
        if binary.operator.is_in() { self.note(&binary.right, Reach::Alias) } else { self.look_at(&binary.right) }
    }

    fn visit_spread_element(&mut self, spread: &SpreadElement<'a>) {
        self.note(&spread.argument, Reach::Alias);
    }

    fn visit_for_in_statement(&mut self, each: &ForInStatement<'a>) {
        self.visit_for_statement_left(&each.left);
        self.note(&each.right, Reach::Alias);
        self.visit_statement(&each.body);
    }

    fn visit_variable_declarator(&mut self, declarator: &VariableDeclarator<'a>) {
        let (BindingPattern::ObjectPattern(_), Some(object)) = (&declarator.id, &declarator.init) else {
            return walk::walk_variable_declarator(self, declarator);
        };
        self.visit_binding_pattern(&declarator.id);
        self.note(object, Reach::Alias);
    }

    fn visit_call_expression(&mut self, call: &CallExpression<'a>) {
        let callee = call.callee.get_member_expr();
        self.called.extend(callee.map(|member| member.object().span()));
        self.visit_expression(&call.callee);
        let calls = |owner, name| call.callee.is_specific_member_access(owner, name);
        let borrowed = callee.and_then(|member| member.object().get_member_expr()?.static_property_name());
        let is_reflective = borrowed == Some("hasOwnProperty")
            || REFLECTIVE.split_whitespace().any(|name| calls("Object", name) || calls("Reflect", name));
        let target = call.arguments.first().and_then(|first| first.as_expression()).filter(|_| is_reflective);
        if let Some(target) = target {
            self.note(target, Reach::Alias);
        }
        for argument in call.arguments.iter().skip(target.is_some().into()) {
            self.visit_argument(argument);
        }
    }
}
