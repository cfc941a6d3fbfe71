//! A direct `eval` outside any function. In sloppy code it would declare its names inside the cell's wrapper.
//!
//! So it runs as global code instead, and sees the local names around it through objects.

use oxc::ast::ast::{CallExpression, WithStatement};
use oxc::ast_visit::{Visit, walk};
use oxc::span::GetSpan;

use super::super::imports::{CELL, MODULES};
use super::rewriter::{Rewriter, Scope};

impl Scope {
    /// The expression for an object that has its names as properties.
    fn object(&self) -> Option<String> {
        let accessors = |name| format!(",get {name}(){{return {name}}},set {name}({CELL}){{{name}={CELL}}}");
        match self {
            Self::Names(names) if names.is_empty() => None,
            Self::Names(names) => Some(format!("{{__proto__:null{}}}", String::from_iter(names.iter().map(accessors)))),
            Self::Object(variable) => Some(variable.clone()),
        }
    }
}

impl Rewriter<'_> {
    pub(super) fn direct_eval(&mut self, call: &CallExpression<'_>) {
        self.splice.insert(call.span.start, &format!("{CELL}.verify("));
        if !self.is_strict {
            let objects = Vec::from_iter(self.scopes.iter().filter_map(Scope::object)).join(",");
            let callee = call.callee.span();
            self.splice.replace(callee.start, callee.end, &format!("{CELL}.evaluator([{objects}])"));
        }
        walk::walk_call_expression(self, call);
        self.splice.insert(call.span.end, ")");
    }

    /// Keeps the statement's object for any `eval` in its body.
    pub(super) fn keep_object(&mut self, statement: &WithStatement<'_>) {
        let name = format!("{MODULES}_with{}", statement.span.start);
        self.splice.insert(statement.span.start, &format!("{{let {name};"));
        self.splice.insert(statement.object.span().start, &format!("{name}=("));
        self.visit_expression(&statement.object);
        self.splice.insert(statement.object.span().end, ")");
        self.scopes.push(Scope::Object(name));
        self.visit_statement(&statement.body);
        self.scopes.pop();
        self.splice.insert(statement.span.end, "}");
    }
}
