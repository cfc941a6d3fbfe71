//! Gives a cell compiler semantics, by edits to its text that leave each line where it was.
//!
//! Top-level declarations become assignments to names that `kernels/js/names.js` makes.
//! The whole goes into an async function that returns the last expression. The text of the
//! user's functions is left alone, but for `import`, an assignment to a constant, a use of a name that may come
//! before its declaration, and a `catch` near `process.exit`.

use std::collections::BTreeSet;

use oxc::ast::ast::{
    ArrowFunctionExpression, AssignmentExpression, AssignmentTargetPropertyIdentifier, AwaitExpression,
    BindingIdentifier, BindingPattern, BlockStatement, CallExpression, CatchClause, Class, Declaration,
    ExportDefaultDeclarationKind, Expression, ExpressionStatement, ForOfStatement, ForStatementInit, ForStatementLeft,
    Function, IdentifierReference, ImportExpression, ImportMeta, ObjectProperty, Program, Statement, ThrowStatement,
    TryStatement, VariableDeclaration, VariableDeclarationKind as Kind,
};
use oxc::ast_visit::{Visit, walk};
use oxc::span::{GetSpan, Span};
use oxc::syntax::scope::ScopeFlags;

use super::hoisted::Hoisted;
use super::imports::{self, CELL, DECLARATION, MODULES};
use super::module::ModuleSyntax;
use super::properties::Properties;
use super::references::References;
use super::splice::{Origins, Splice};

#[expect(clippy::struct_excessive_bools, reason = "each is a separate fact about the cell")]
pub(super) struct Rewritten {
    pub(super) text: String,
    pub(super) origins: Origins,
    /// The names that it declares.
    pub(super) names: Vec<String>,
    /// Those of `let`, `const`, `class` and `import`, which can't be used before their declarations.
    pub(super) lexical: Vec<String>,
    pub(super) properties: Properties,
    /// The top-level function declarations in `text`. They run as a global script of their own:
    /// inside the wrapper, one would keep calling the old version of another.
    pub(super) functions: Vec<Hoisted>,
    pub(super) strict: bool,
    /// It has no syntax of an ES module, not even a top-level `await`.
    pub(super) is_script: bool,
    /// Code of this cell may run again after it.
    pub(super) has_functions: bool,
    /// It stores one by an assignment, as in `Point.prototype.norm = function () {}`.
    pub(super) assigns_function: bool,
}

/// `cleared` names are set to `undefined` first.
pub(super) fn rewrite(
    program: &Program<'_>,
    references: References,
    cleared: &[String],
    types: &imports::TypeUses,
) -> Rewritten {
    let source = program.source_text;
    let module = ModuleSyntax::of(program);
    // `await` alone leaves it sloppy, as in Node's REPL.
    let strict = module.links || program.has_use_strict_directive();
    let mut lexical = lexical_names(program);
    lexical.retain(|name| !cleared.contains(name));
    let mut rewriter = Rewriter {
        splice: Splice::new(source),
        names: BTreeSet::new(),
        lexical,
        references,
        statement_start: None,
        loop_names: Vec::new(),
        may_exit: source.contains("process.exit"),
        may_evaluate: ["eval", "Function"].iter().any(|word| source.contains(word)),
        functions: Vec::new(),
        depth: 0,
        strict,
        has_functions: false,
        assigning: 0,
        assigns_function: false,
    };
    // A module's `this` is undefined.
    let mut head = if module.links { format!("(async function({CELL}){{") } else { format!("(async({CELL})=>{{") };
    head += if strict { "'use strict';" } else { "" };
    head.extend(cleared.iter().map(|name| format!("{name}=void 0;")));
    for statement in &program.body {
        if let Statement::ImportDeclaration(import) = statement {
            let (statement, names) = imports::as_statement(import, source, types);
            head += &statement;
            rewriter.lexical.extend(names.clone());
            rewriter.names.extend(names);
        }
    }
    rewriter.splice.insert(0, &head);

    let counts = |statement: &Statement<'_>| {
        !matches!(statement, Statement::EmptyStatement(_) | Statement::ExportNamedDeclaration(_))
    };
    let last = program.body.iter().rposition(counts);
    if let (None, Some(lone_string)) = (last, program.directives.last()) {
        rewriter.splice.insert(lone_string.span.start, "return ");
    }
    for (index, statement) in program.body.iter().enumerate() {
        rewriter.top_level(statement, Some(index) == last);
    }
    let Rewriter { splice, names, lexical, functions, has_functions, assigns_function, .. } = rewriter;
    let (text, origins) = splice.finish("\n})");
    let [names, lexical] = [names, lexical].map(Vec::from_iter);
    let properties = Properties::of(program);
    let is_script = !module.links && !module.awaits;
    Rewritten {
        text,
        origins,
        names,
        lexical,
        properties,
        functions,
        strict,
        is_script,
        has_functions,
        assigns_function,
    }
}

fn lexical_names(program: &Program<'_>) -> BTreeSet<String> {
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

fn bound_names(declaration: &VariableDeclaration<'_>) -> Vec<String> {
    let names = declaration.declarations.iter().flat_map(|declarator| declarator.id.get_binding_identifiers());
    names.map(|id| id.name.to_string()).collect()
}

#[expect(clippy::struct_excessive_bools, reason = "each is a separate fact about the cell")]
struct Rewriter<'s> {
    splice: Splice<'s>,
    names: BTreeSet<String>,
    lexical: BTreeSet<String>,
    references: References,
    /// Where the latest statement that is an expression begins.
    statement_start: Option<u32>,
    /// The names that a loop's head may assign too early, which the expression that follows must check.
    loop_names: Vec<String>,
    may_exit: bool,
    /// The cell may run text, and so assign where the rewrite can't see it.
    may_evaluate: bool,
    functions: Vec<Hoisted>,
    /// How many functions and classes the visit is inside.
    depth: usize,
    strict: bool,
    has_functions: bool,
    /// How many assignments the visit is inside, of something other than a call's result.
    assigning: usize,
    assigns_function: bool,
}

impl Rewriter<'_> {
    fn top_level(&mut self, statement: &Statement<'_>, is_last: bool) {
        let span = statement.span();
        match statement {
            Statement::ExpressionStatement(inner) if is_last => self.expression(span, &inner.expression, true),
            Statement::ExportDeclaration(export) => {
                self.splice.replace(span.start, export.declaration.span().start, ";");
                self.declaration(&export.declaration);
            }
            Statement::ExportDefaultDeclaration(export) => self.default_export(span, &export.declaration, is_last),
            _ if statement.is_module_declaration() => self.splice.replace(span.start, span.end, ";"),
            _ => match statement.as_declaration() {
                Some(declaration) => self.declaration(declaration),
                None => self.visit_statement(statement),
            },
        }
    }

    /// The statement at `span`, of which only `expression` matters.
    fn expression(&mut self, span: Span, expression: &Expression<'_>, is_value: bool) {
        let inner = expression.span();
        let open = if is_value { format!("return({CELL}.last({}),(", inner.start) } else { "void((".to_owned() };
        self.splice.replace(span.start, inner.start, &open);
        self.visit_expression(expression);
        self.splice.replace(inner.end, span.end, "));");
    }

    fn default_export(&mut self, span: Span, exported: &ExportDefaultDeclarationKind<'_>, is_last: bool) {
        if let Some(expression) = exported.as_expression() {
            return self.expression(span, expression, is_last);
        }
        self.splice.replace(span.start, exported.span().start, ";");
        match exported {
            ExportDefaultDeclarationKind::FunctionDeclaration(function) if function.id.is_some() => {
                self.hoist(function);
            }
            ExportDefaultDeclarationKind::ClassDeclaration(class) if class.id.is_some() => self.assign_class(class),
            _ => self.splice.replace(exported.span().start, span.end, ""),
        }
    }

    fn declaration(&mut self, declaration: &Declaration<'_>) {
        match declaration {
            // `using` stays local, so that the cell's end disposes of it.
            Declaration::VariableDeclaration(variables) if !variables.kind.is_using() => self.assign(variables, ";"),
            Declaration::FunctionDeclaration(function) => self.hoist(function),
            Declaration::ClassDeclaration(class) => self.assign_class(class),
            _ => self.visit_declaration(declaration),
        }
    }

    fn hoist(&mut self, function: &Function<'_>) {
        let Some(id) = &function.id else { return };
        self.names.insert(id.name.to_string());
        self.splice.insert(function.span.start, &Hoisted::room(id.span.source_text(self.splice.source)));
        let start = self.splice.text.len();
        self.visit_function(function, ScopeFlags::Function);
        self.splice.insert(function.span.end, "");
        let place = |at: u32| start + (at - function.span.start) as usize;
        let name = place(id.span.start)..place(id.span.end);
        self.functions.push(Hoisted { text: start..self.splice.text.len(), name });
    }

    fn assign_class(&mut self, class: &Class<'_>) {
        let Some(id) = &class.id else { return };
        self.splice.insert(class.span.start, &format!(";{}{}=", self.holder_of(id), id.name));
        self.names.insert(id.name.to_string());
        self.visit_class(class);
        self.splice.insert(class.span.end, ";");
    }

    /// `let a = 1, {b} = c` becomes `void(a = 1, {b} = c)`, which can't join the line above.
    fn assign(&mut self, variables: &VariableDeclaration<'_>, end: &str) {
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
        if self.lexical.contains(id.name.as_str()) { format!("{CELL}.{DECLARATION}.") } else { String::new() }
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

    /// Where the engine can't end the code, `process.exit` throws. This keeps a handler from running then.
    fn pass_exit_on(&mut self, handler: &BlockStatement<'_>) {
        if self.may_exit {
            // The function's text may be run elsewhere, as in a worker.
            self.splice.insert(handler.span.start + 1, &format!("globalThis.{MODULES}?.passExitOn();"));
        }
    }

    fn is_global(&self, variables: &VariableDeclaration<'_>) -> bool {
        self.depth == 0 && variables.kind == Kind::Var
    }

    /// Passes `expression` through one of the cell's helpers, with the place to blame for an error.
    fn pass_through(&mut self, helper: &str, at: u32, expression: &Expression<'_>) {
        self.splice.insert(expression.span().start, &format!(" {CELL}.{helper}({at},("));
        self.visit_expression(expression);
        self.splice.insert(expression.span().end, "))");
    }

    fn inside(&mut self, visit: impl FnOnce(&mut Self)) {
        self.has_functions = true;
        self.assigns_function |= self.assigning > 0;
        self.depth += 1;
        visit(self);
        self.depth -= 1;
    }
}

impl<'a> Visit<'a> for Rewriter<'_> {
    fn visit_function(&mut self, function: &Function<'a>, flags: ScopeFlags) {
        self.inside(|this| walk::walk_function(this, function, flags));
    }

    fn visit_arrow_function_expression(&mut self, arrow: &ArrowFunctionExpression<'a>) {
        self.inside(|this| walk::walk_arrow_function_expression(this, arrow));
    }

    fn visit_class(&mut self, class: &Class<'a>) {
        self.inside(|this| walk::walk_class(this, class));
    }

    fn visit_variable_declaration(&mut self, variables: &VariableDeclaration<'a>) {
        if self.is_global(variables) {
            self.assign(variables, ";");
        } else {
            walk::walk_variable_declaration(self, variables);
        }
    }

    fn visit_for_statement_init(&mut self, init: &ForStatementInit<'a>) {
        match init {
            ForStatementInit::VariableDeclaration(variables) if self.is_global(variables) => self.assign(variables, ""),
            _ => walk::walk_for_statement_init(self, init),
        }
    }

    fn visit_for_statement_left(&mut self, left: &ForStatementLeft<'a>) {
        if let ForStatementLeft::VariableDeclaration(variables) = left
            && self.is_global(variables)
            && let Some(declarator) = variables.declarations.first()
        {
            self.names.extend(bound_names(variables));
            self.splice.replace(variables.span.start, declarator.span.start, "");
            return self.visit_variable_declarator(declarator);
        }
        walk::walk_for_statement_left(self, left);
        self.loop_names =
            left.as_assignment_target().map(|target| self.references.early_in_target(target)).unwrap_or_default();
    }

    /// In sloppy mode a block's function is also a `var`. Left alone it would be the wrapper's.
    fn visit_block_statement(&mut self, block: &BlockStatement<'a>) {
        let hoisted = |statement: &Statement<'_>| match statement {
            Statement::FunctionDeclaration(function) if !function.r#async && !function.generator => {
                function.id.as_ref().map(|id| id.name.to_string())
            }
            _ => None,
        };
        let is_sloppy_top = self.depth == 0 && !self.strict;
        let names: BTreeSet<_> = block.body.iter().filter(|_| is_sloppy_top).filter_map(hoisted).collect();
        if names.is_empty() {
            return walk::walk_block_statement(self, block);
        }
        // A `let` of the same name in a block around it stops the hoisting.
        self.splice.insert(block.span.start + 1, &format!("let {};{{", Vec::from_iter(names).join(",")));
        for statement in &block.body {
            self.visit_statement(statement);
            if let Some(name) = hoisted(statement).filter(|name| !self.lexical.contains(name)) {
                self.splice.insert(statement.span().end, &format!("this.{name}={name};"));
                self.names.insert(name);
            }
        }
        self.splice.insert(block.span.end - 1, "}");
    }

    fn visit_assignment_expression(&mut self, assignment: &AssignmentExpression<'a>) {
        let is_result = matches!(assignment.right, Expression::CallExpression(_) | Expression::AwaitExpression(_));
        self.assigning += usize::from(!is_result);
        walk::walk_assignment_expression(self, assignment);
        self.assigning -= usize::from(!is_result);
    }

    fn visit_await_expression(&mut self, awaited: &AwaitExpression<'a>) {
        if self.depth > 0 {
            return walk::walk_await_expression(self, awaited);
        }
        self.pass_through("wait", awaited.span.start, &awaited.argument);
    }

    fn visit_for_of_statement(&mut self, each: &ForOfStatement<'a>) {
        if self.depth > 0 || !each.r#await {
            return walk::walk_for_of_statement(self, each);
        }
        self.visit_for_statement_left(&each.left);
        self.pass_through("each", each.span.start, &each.right);
        self.visit_statement(&each.body);
    }

    fn visit_throw_statement(&mut self, thrown: &ThrowStatement<'a>) {
        if self.depth > 0 {
            return walk::walk_throw_statement(self, thrown);
        }
        self.pass_through("blame", thrown.span.start, &thrown.argument);
    }

    fn visit_catch_clause(&mut self, clause: &CatchClause<'a>) {
        if let Some(parameter) = &clause.param {
            self.visit_catch_parameter(parameter);
        }
        if self.depth == 0 {
            self.splice.insert(clause.body.span.start + 1, &format!("{CELL}.caught();"));
        } else {
            self.pass_exit_on(&clause.body);
        }
        self.visit_block_statement(&clause.body);
    }

    fn visit_try_statement(&mut self, attempt: &TryStatement<'a>) {
        self.visit_block_statement(&attempt.block);
        if let Some(clause) = &attempt.handler {
            self.visit_catch_clause(clause);
        }
        if let Some(last) = &attempt.finalizer {
            self.pass_exit_on(last);
            self.visit_block_statement(last);
        }
    }

    fn visit_identifier_reference(&mut self, name: &IdentifierReference<'a>) {
        if self.references.is_forbidden(name) {
            self.splice.insert(name.span.start, &format!("{MODULES}.constant."));
        }
    }

    /// Checks first, if the expression may come before the declaration of a name that it uses.
    fn visit_expression(&mut self, expression: &Expression<'a>) {
        let mut early = std::mem::take(&mut self.loop_names);
        early.extend(self.references.early_in(expression));
        if early.is_empty() {
            return walk::walk_expression(self, expression);
        }
        let span = expression.span();
        // A statement that began with a parenthesis would join the line above.
        self.splice.insert(span.start, if self.statement_start.take() == Some(span.start) { "0,(" } else { "(" });
        for name in early {
            // A function's text may be run elsewhere, as in a worker.
            self.splice.insert(span.start, &format!("globalThis.{MODULES}?.need('{name}'),"));
        }
        walk::walk_expression(self, expression);
        self.splice.insert(span.end, ")");
    }

    fn visit_expression_statement(&mut self, statement: &ExpressionStatement<'a>) {
        self.statement_start = Some(statement.span.start);
        self.visit_expression(&statement.expression);
    }

    /// `{a}` has no place for a check.
    fn visit_object_property(&mut self, property: &ObjectProperty<'a>) {
        if property.shorthand && !self.references.early_in(&property.value).is_empty() {
            self.splice.insert(property.span.start, &format!("{}:", property.span.source_text(self.splice.source)));
        }
        walk::walk_object_property(self, property);
    }

    fn visit_call_expression(&mut self, call: &CallExpression<'a>) {
        if self.depth > 0 || call.optional || !call.callee.is_specific_id("eval") {
            return walk::walk_call_expression(self, call);
        }
        self.splice.insert(call.span.start, &format!("{CELL}.verify("));
        walk::walk_call_expression(self, call);
        self.splice.insert(call.span.end, ")");
    }

    /// `({a} = b)` has no place for another target.
    fn visit_assignment_target_property_identifier(&mut self, short: &AssignmentTargetPropertyIdentifier<'a>) {
        if self.references.is_forbidden(&short.binding) {
            self.splice.insert(short.span.start, &format!("{}:", short.binding.name));
        }
        walk::walk_assignment_target_property_identifier(self, short);
    }

    fn visit_import_expression(&mut self, import: &ImportExpression<'a>) {
        self.splice.insert(import.span.start, &format!("{MODULES}."));
        walk::walk_import_expression(self, import);
    }

    fn visit_import_meta(&mut self, meta: &ImportMeta) {
        self.splice.replace(meta.span.start, meta.span.end, &format!("{MODULES}.meta"));
    }
}
