//! Turns top-level declarations into assignments to the names that `kernels/js/names.js` makes.

use std::collections::BTreeSet;

use oxc::ast::ast::{
    BindingIdentifier, BindingPattern, Class, Declaration, Expression, Function, Program, Statement,
    VariableDeclaration, VariableDeclarationKind as Kind,
};
use oxc::ast_visit::{Visit, walk};
use oxc::span::{GetSpan, Span};
use oxc::syntax::scope::ScopeFlags;

use super::super::hoisted::Hoisted;
use super::super::imports::{CELL, DECLARATION};
use super::rewriter::{Rewriter, Scope};
use crate::lang::javascript::names::is_reserved_if_strict;

pub(super) fn lexical_names(program: &Program<'_>) -> BTreeSet<String> {
    let declarations = program.body.iter().filter_map(|statement| match statement {
        Statement::ExportDeclaration(export) => Some(&export.declaration),
        _ => statement.as_declaration(),
    });
    let names = declarations.flat_map(|declaration| match declaration {
        Declaration::VariableDeclaration(variables) if variables.kind != Kind::Var => bound_names(variables),
        Declaration::ClassDeclaration(class) => class.id.iter().map(|id| id.name.to_string()).collect(),
        _ => Vec::new(),
    });
    names.collect()
}

pub(super) fn bound_names(declaration: &VariableDeclaration<'_>) -> Vec<String> {
    let names = declaration.declarations.iter().flat_map(|declarator| declarator.id.get_binding_identifiers());
    names.map(|id| id.name.to_string()).collect()
}

impl Rewriter<'_> {
    pub(super) fn declaration(&mut self, declaration: &Declaration<'_>) {
        match declaration {
            // `using` stays local, so that the cell's end disposes of it.
            Declaration::VariableDeclaration(variables) if !variables.kind.is_using() => self.assign(variables, ";"),
            Declaration::FunctionDeclaration(function) => self.hoist(function),
            Declaration::ClassDeclaration(class) => self.assign_class(class),
            _ => self.visit_declaration(declaration),
        }
    }

    pub(super) fn hoist(&mut self, function: &Function<'_>) {
        let Some(id) = &function.id else { return };
        self.names.insert(id.name.to_string());
        self.splice.insert(function.span.start, &Hoisted::room(id.span.source_text(self.splice.source)));
        let start = self.splice.text.len();
        let name = id.span.source_text(self.splice.source);
        let may_name_itself = Span::new(id.span.end, function.span.end).source_text(self.splice.source).contains(name);
        if may_name_itself {
            // As an expression it will have blanks here, and `toString` must still show the name.
            self.splice.replace_unseen(id.span.start, id.span.end, name);
        } else {
            self.splice.insert(id.span.end, "");
        }
        let name = self.splice.text.len() - name.len()..self.splice.text.len();
        self.visit_function(function, ScopeFlags::Function);
        self.splice.insert(function.span.end, "");
        self.functions.push(Hoisted { text: start..self.splice.text.len(), name, may_name_itself });
    }

    pub(super) fn assign_class(&mut self, class: &Class<'_>) {
        let Some(id) = &class.id else { return };
        self.splice.insert(class.span.start, &format!(";{}{}=", self.holder_of(id), id.name));
        self.names.insert(id.name.to_string());
        self.visit_class(class);
        self.splice.insert(class.span.end, ";");
    }

    /// `let a = 1, {b} = c` becomes `void(a = 1, {b} = c)`, which can't join the line above.
    pub(super) fn assign(&mut self, variables: &VariableDeclaration<'_>, end: &str) {
        let (Some(first), Some(last)) = (variables.declarations.first(), variables.declarations.last()) else { return };
        self.names.extend(bound_names(variables));
        self.splice.replace(variables.span.start, first.span.start, "void(");
        for declarator in &variables.declarations {
            self.assign_pattern(&declarator.id, declarator.init.as_ref());
            if declarator.init.is_none() && variables.kind != Kind::Var {
                self.splice.insert(declarator.span.end, "=void 0");
            }
        }
        if self.may_evaluate && variables.kind == Kind::Const {
            for name in bound_names(variables) {
                self.splice.insert(last.span.end, &format!(",{CELL}.seal('{name}')"));
            }
        }
        self.splice.replace(last.span.end, variables.span.end, &format!("){end}"));
    }

    /// What goes before a name in its declaration.
    fn holder_of(&self, id: &BindingIdentifier<'_>) -> String {
        let name = id.name.as_str();
        if !self.lexical.contains(name) {
            String::new()
        } else if is_reserved_if_strict(name) {
            // Any word can name a property, so only a real declaration lets the engine refuse this one.
            format!("(()=>{{let {name}}},{CELL}).{DECLARATION}.")
        } else {
            format!("{CELL}.{DECLARATION}.")
        }
    }

    /// Makes a declaration's pattern the target of an assignment. `value` is its initializer or default.
    fn assign_pattern(&mut self, pattern: &BindingPattern<'_>, value: Option<&Expression<'_>>) {
        match pattern {
            BindingPattern::BindingIdentifier(id) => {
                self.splice.insert(id.span.start, &self.holder_of(id));
                // An assignment to a property would leave a function with no name.
                if let Some(function) = value.filter(|value| value.is_anonymous_function_definition()) {
                    self.splice.insert(function.span().start, &format!("{{{}:", id.name));
                    self.visit_expression(function);
                    return self.splice.insert(function.span().end, &format!("}}.{}", id.name));
                }
            }
            BindingPattern::AssignmentPattern(default) => self.assign_pattern(&default.left, Some(&default.right)),
            BindingPattern::ArrayPattern(array) => {
                let rest = array.rest.iter().map(|rest| &rest.argument);
                array.elements.iter().flatten().chain(rest).for_each(|each| self.assign_pattern(each, None));
            }
            BindingPattern::ObjectPattern(object) => {
                for property in &object.properties {
                    match property.key.static_name().filter(|_| property.shorthand) {
                        Some(key) => self.splice.insert(property.span.start, &format!("{key}:")),
                        None => self.visit_property_key(&property.key),
                    }
                    self.assign_pattern(&property.value, None);
                }
                object.rest.iter().for_each(|rest| self.assign_pattern(&rest.argument, None));
            }
        }
        value.inspect(|value| self.visit_expression(value));
    }

    pub(super) fn is_global(&self, variables: &VariableDeclaration<'_>) -> bool {
        self.depth == 0 && variables.kind == Kind::Var
    }

    /// In sloppy mode a block's function is also a `var`. This gives its name, if that is a top-level one.
    pub(super) fn leaked_name(&self, statement: &Statement<'_>) -> Option<String> {
        let Statement::FunctionDeclaration(function) = statement else { return None };
        let leaks = self.depth == 0 && !self.is_strict && !function.r#async && !function.generator;
        function.id.as_ref().filter(|_| leaks).map(|id| id.name.to_string())
    }

    /// Visits the part of the cell that is between `start` and `end`, and has these statements of its own.
    ///
    /// Their functions would leak into the wrapper. A `let` of the same name in a block around them stops that.
    pub(super) fn contain_functions<'t, 'a: 't>(
        &mut self,
        (start, end): (u32, u32),
        statements: impl IntoIterator<Item = &'t Statement<'a>>,
        visit: impl FnOnce(&mut Self),
    ) {
        let names: BTreeSet<_> = statements.into_iter().filter_map(|statement| self.leaked_name(statement)).collect();
        if names.is_empty() {
            return visit(self);
        }
        let names = Vec::from_iter(names);
        self.splice.insert(start, &format!("{{let {};{{", names.join(",")));
        self.scopes.push(Scope::Names(names));
        visit(self);
        self.scopes.pop();
        self.splice.insert(end, "}}");
    }

    /// Visits a statement of such a part, and lets its function leak into the global object instead.
    pub(super) fn visit_contained(&mut self, statement: &Statement<'_>) {
        walk::walk_statement(self, statement);
        if let Some(name) = self.leaked_name(statement).filter(|name| !self.lexical.contains(name)) {
            self.splice.insert(statement.span().end, &format!("this.{name}={name};"));
            self.names.insert(name);
        }
    }
}
