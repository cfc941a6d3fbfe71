//! Finds the properties of the global object that a cell names, which the driver has no cheap way to notice.

use std::collections::BTreeSet;

use oxc::ast::AstKind;
use oxc::ast::ast::{Argument, BindingPattern, CallExpression, Expression, MemberExpression, Program};
use oxc::ast_visit::{Visit, walk};
use serde::Serialize;

const GLOBAL_OBJECT: [&str; 2] = ["globalThis", "global"];
const WRITERS: [(&str, &str); 3] = [("Object", "defineProperty"), ("Reflect", "defineProperty"), ("Reflect", "set")];

#[derive(Clone, Default, Serialize)]
pub(crate) struct Properties {
    /// Those that it asks for, where it must not find an import.
    pub(crate) asked: BTreeSet<String>,
    /// Those that it may assign to. A built-in one that changes is then a variable.
    pub(crate) assigned: BTreeSet<String>,
}

impl Properties {
    pub(super) fn of(program: &Program<'_>) -> Self {
        let mut found = Self::default();
        found.visit_program(program);
        found
    }

    fn note_call(&mut self, call: &CallExpression<'_>) {
        let mut arguments = call.arguments.iter().map_while(Argument::as_expression);
        if !arguments.next().is_some_and(is_global_object) {
            return;
        }
        let calls = |(object, method)| call.callee.is_specific_member_access(object, method);
        match arguments.next() {
            Some(Expression::StringLiteral(key)) => {
                self.asked.insert(key.value.to_string());
                self.assigned.extend(WRITERS.into_iter().any(calls).then(|| key.value.to_string()));
            }
            Some(Expression::ObjectExpression(object)) if calls(("Object", "assign")) => {
                let keys = object.properties.iter().filter_map(|each| each.as_property()?.key.static_name());
                self.assigned.extend(keys.map(String::from));
            }
            _ => {}
        }
    }
}

fn is_global_object(expression: &Expression<'_>) -> bool {
    GLOBAL_OBJECT.iter().any(|name| expression.is_specific_id(name))
}

fn property_in(member: &MemberExpression<'_>) -> Option<String> {
    member.static_property_name().filter(|_| is_global_object(member.object())).map(String::from)
}

impl<'a> Visit<'a> for Properties {
    fn visit_member_expression(&mut self, member: &MemberExpression<'a>) {
        self.asked.extend(property_in(member));
        walk::walk_member_expression(self, member);
    }

    fn enter_node(&mut self, node: AstKind<'a>) {
        match node {
            AstKind::AssignmentExpression(assignment) => match assignment.left.as_member_expression() {
                Some(member) => self.assigned.extend(property_in(member)),
                None => self.assigned.extend(assignment.left.get_identifier_name().map(String::from)),
            },
            AstKind::BinaryExpression(test) if test.operator.is_in() && is_global_object(&test.right) => {
                if let Expression::StringLiteral(key) = &test.left {
                    self.asked.insert(key.value.to_string());
                }
            }
            AstKind::CallExpression(call) => self.note_call(call),
            AstKind::VariableDeclarator(declarator) if declarator.init.as_ref().is_some_and(is_global_object) => {
                if let BindingPattern::ObjectPattern(pattern) = &declarator.id {
                    let keys = pattern.properties.iter().filter_map(|property| property.key.static_name());
                    self.asked.extend(keys.map(String::from));
                }
            }
            _ => {}
        }
    }
}
