//! A direct `eval` outside any function. In sloppy code it would declare its names inside the cell's wrapper.
//!
//! So text that may declare any runs as global code instead, and sees the local names around it through objects.

use std::collections::BTreeSet;

use oxc::ast::ast::{CallExpression, WithStatement};
use oxc::ast_visit::{Visit, walk};
use oxc::span::GetSpan;

use super::super::imports::{CELL, MODULES};
use super::rewriter::{Rewriter, Scope};

impl Scope {
    fn names(&self) -> &[String] {
        if let Self::Names(names) = self { names } else { &[] }
    }

    /// The expression for an object that has its names as properties.
    fn object(&self) -> Option<String> {
        let accessors = |name| format!(",get {name}(){{return {name}}},set {name}({CELL}){{{name}={CELL}}}");
        match self {
            Self::Names(names) if names.is_empty() => None,
            Self::Names(names) => {
                Some(format!("{{__proto__:null{}}}", names.iter().map(accessors).collect::<String>()))
            }
            Self::Object(variable) => Some(variable.clone()),
        }
    }
}

impl Rewriter<'_> {
    pub(super) fn direct_eval(&mut self, call: &CallExpression<'_>) {
        self.splice.insert(call.span.start, &format!("{CELL}.verify("));
        if !self.is_strict {
            let objects = self.scopes.iter().filter_map(Scope::object).collect::<Vec<_>>().join(",");
            let names: BTreeSet<_> = self.scopes.iter().flat_map(Scope::names).cloned().collect();
            let names = Vec::from_iter(names).join(",");
            let evaluator = format!("{CELL}.evaluator([{objects}],'{names}',{CELL}=>eval({CELL}))");
            self.splice.replace(call.callee.span().start, call.callee.span().end, &evaluator);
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
