//! The walk over a cell's syntax tree, with the edit that each kind of node needs.

use oxc::ast::ast::{
    ArrowFunctionBody, ArrowFunctionExpression, AssignmentExpression, AssignmentTargetPropertyIdentifier,
    AwaitExpression, BlockStatement, CallExpression, CatchClause, Class, Expression, ExpressionStatement,
    ForOfStatement, ForStatementInit, ForStatementLeft, Function, FunctionBody, IdentifierReference, ImportExpression,
    ImportMeta, ObjectProperty, Statement, SwitchStatement, ThrowStatement, TryStatement, UnaryExpression,
    VariableDeclaration, WithStatement,
};
use oxc::ast_visit::{Visit, walk};
use oxc::span::GetSpan;
use oxc::syntax::scope::{ScopeFlags, ScopeId};

use super::super::imports::{CELL, MODULES};
use super::declarations::bound_names;
use super::rewriter::{Rewriter, Scope};

impl Rewriter<'_> {
    /// Adds text that is not the user's, and that a function's `toString` must leave out.
    fn add(&mut self, at: u32, text: &str) {
        if self.depth > 0 { self.splice.replace_unseen(at, at, text) } else { self.splice.insert(at, text) }
    }

    /// A statement that began with one would join the line above.
    fn open_parenthesis(&mut self, at: u32) {
        let open = if self.statement_start.take() == Some(at) { "0,(" } else { "(" };
        self.add(at, open);
    }

    /// The start of a call of one of the helpers that keep a cell's code from running after its `process.exit`.
    fn exit_check(&self, helper: &str) -> Option<String> {
        self.setting.may_exit.then(|| format!("{MODULES}.{helper}({}", self.setting.cell))
    }

    /// Where the engine can't end the code, `process.exit` throws. This keeps a handler from running then.
    fn pass_exit_on(&mut self, handler: &BlockStatement<'_>) {
        if let Some(check) = self.exit_check("passExitOn") {
            self.add(handler.span.start + 1, &format!("{check});"));
        }
    }

    /// A snapshot knows a function by its text, which must therefore differ from the same words in sloppy code.
    fn mark_if_strict(&mut self, body_start: u32) {
        if self.is_strict {
            self.add(body_start, "");
        }
    }

    /// Passes `expression` through one of the cell's helpers, with the place to blame for an error.
    fn pass_through(&mut self, helper: &str, at: u32, expression: &Expression<'_>) {
        self.splice.insert(expression.span().start, &format!(" {CELL}.{helper}({at},("));
        self.visit_expression(expression);
        self.splice.insert(expression.span().end, "))");
    }

    fn inside(&mut self, is_strict: bool, visit: impl FnOnce(&mut Self)) {
        let was_strict = self.is_strict;
        self.has_functions = true;
        self.assigns_function |= self.assigning > 0;
        self.is_strict |= is_strict;
        self.depth += 1;
        visit(self);
        self.depth -= 1;
        self.is_strict = was_strict;
    }
}

impl<'a> Visit<'a> for Rewriter<'_> {
    fn visit_function(&mut self, function: &Function<'a>, flags: ScopeFlags) {
        let had_arguments = std::mem::replace(&mut self.has_arguments, true);
        self.inside(function.has_use_strict_directive(), |this| walk::walk_function(this, function, flags));
        self.has_arguments = had_arguments;
    }

    fn visit_arrow_function_expression(&mut self, arrow: &ArrowFunctionExpression<'a>) {
        self.inside(arrow.has_use_strict_directive(), |this| walk::walk_arrow_function_expression(this, arrow));
    }

    fn visit_function_body(&mut self, body: &FunctionBody<'a>) {
        self.mark_if_strict(body.span.start);
        if let Some(check) = self.exit_check("resumed") {
            let start = body.directives.last().map_or(body.span.start + 1, |last| last.span.end);
            self.add(start, &format!(";{check});"));
        }
        walk::walk_function_body(self, body);
    }

    fn visit_arrow_function_body(&mut self, body: &ArrowFunctionBody<'a>) {
        let Some(value) = body.as_expression() else { return walk::walk_arrow_function_body(self, body) };
        self.mark_if_strict(value.span().start);
        let Some(check) = self.exit_check("resumed") else { return self.visit_expression(value) };
        self.add(value.span().start, &format!("({check}),"));
        self.visit_expression(value);
        self.add(value.span().end, ")");
    }

    fn visit_class(&mut self, class: &Class<'a>) {
        self.inside(true, |this| walk::walk_class(this, class));
    }

    fn enter_scope(&mut self, _: ScopeFlags, id: &std::cell::Cell<Option<ScopeId>>) {
        self.scopes.push(Scope::Names(self.references.take_locals(id.get())));
    }

    fn leave_scope(&mut self) {
        self.scopes.pop();
    }

    fn visit_with_statement(&mut self, statement: &WithStatement<'a>) {
        if self.depth > 0 || !self.may_evaluate {
            return walk::walk_with_statement(self, statement);
        }
        self.keep_object(statement);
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

    fn visit_block_statement(&mut self, block: &BlockStatement<'a>) {
        let inner = (block.span.start + 1, block.span.end - 1);
        self.contain_functions(inner, &block.body, |this| walk::walk_block_statement(this, block));
    }

    fn visit_switch_statement(&mut self, switch: &SwitchStatement<'a>) {
        let statements = switch.cases.iter().flat_map(|case| &case.consequent);
        let whole = (switch.span.start, switch.span.end);
        self.contain_functions(whole, statements, |this| walk::walk_switch_statement(this, switch));
    }

    fn visit_statements(&mut self, statements: &oxc::allocator::Vec<'a, Statement<'a>>) {
        statements.iter().for_each(|statement| self.visit_contained(statement));
    }

    /// This one is in no list. It may be a function, after an `if` or a label.
    fn visit_statement(&mut self, statement: &Statement<'a>) {
        let span = statement.span();
        self.contain_functions((span.start, span.end), [statement], |this| this.visit_contained(statement));
    }

    fn visit_assignment_expression(&mut self, assignment: &AssignmentExpression<'a>) {
        let is_result = matches!(assignment.right, Expression::CallExpression(_) | Expression::AwaitExpression(_));
        self.assigning += usize::from(!is_result);
        walk::walk_assignment_expression(self, assignment);
        self.assigning -= usize::from(!is_result);
    }

    fn visit_await_expression(&mut self, awaited: &AwaitExpression<'a>) {
        if self.depth == 0 {
            return self.pass_through("wait", awaited.span.start, &awaited.argument);
        }
        let Some(check) = self.exit_check("resumed") else { return walk::walk_await_expression(self, awaited) };
        // V8's messages would quote a bare call, but have only "intermediate value" for a conditional.
        self.open_parenthesis(awaited.span.start);
        self.add(awaited.span.start, &format!("1?{check},"));
        walk::walk_await_expression(self, awaited);
        self.add(awaited.span.end, "):0)");
    }

    fn visit_for_of_statement(&mut self, each: &ForOfStatement<'a>) {
        if !each.r#await {
            return walk::walk_for_of_statement(self, each);
        }
        self.enter_scope(ScopeFlags::empty(), &each.scope_id);
        self.visit_for_statement_left(&each.left);
        if self.depth == 0 {
            self.pass_through("each", each.span.start, &each.right);
        } else {
            self.visit_expression(&each.right);
            if let Some(check) = self.exit_check("resumed") {
                self.add(each.body.span().start, &format!("if({check}));else "));
            }
        }
        self.visit_statement(&each.body);
        self.leave_scope();
    }

    fn visit_throw_statement(&mut self, thrown: &ThrowStatement<'a>) {
        if self.depth > 0 {
            return walk::walk_throw_statement(self, thrown);
        }
        self.pass_through("blame", thrown.span.start, &thrown.argument);
    }

    fn visit_catch_clause(&mut self, clause: &CatchClause<'a>) {
        self.enter_scope(ScopeFlags::CatchClause, &clause.scope_id);
        if let Some(parameter) = &clause.param {
            self.visit_catch_parameter(parameter);
        }
        if self.depth == 0 {
            self.splice.insert(clause.body.span.start + 1, &format!("{CELL}.caught();"));
        } else {
            self.pass_exit_on(&clause.body);
        }
        self.visit_block_statement(&clause.body);
        self.leave_scope();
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
            self.add(name.span.start, &format!("{MODULES}.constant."));
        }
        if name.name == "arguments" && !self.has_arguments {
            self.add(name.span.start, &format!("{MODULES}."));
        }
    }

    fn visit_unary_expression(&mut self, unary: &UnaryExpression<'a>) {
        if self.has_arguments || !unary.operator.is_typeof() || !unary.argument.is_specific_id("arguments") {
            return walk::walk_unary_expression(self, unary);
        }
        self.add(unary.argument.span().start, "void ");
    }

    /// Checks first, if the expression may come before the declaration of a name that it uses.
    fn visit_expression(&mut self, expression: &Expression<'a>) {
        let mut early = std::mem::take(&mut self.loop_names);
        early.extend(self.references.early_in(expression));
        if early.is_empty() {
            return walk::walk_expression(self, expression);
        }
        let span = expression.span();
        self.open_parenthesis(span.start);
        for name in early {
            self.add(span.start, &format!("{MODULES}.need('{name}'),"));
        }
        walk::walk_expression(self, expression);
        self.add(span.end, ")");
    }

    fn visit_expression_statement(&mut self, statement: &ExpressionStatement<'a>) {
        self.statement_start = Some(statement.span.start);
        self.visit_expression(&statement.expression);
    }

    /// `{a}` has no place for a check.
    fn visit_object_property(&mut self, property: &ObjectProperty<'a>) {
        let is_checked = |value: &Expression<'_>| {
            !self.references.early_in(value).is_empty() || (!self.has_arguments && value.is_specific_id("arguments"))
        };
        if property.shorthand && is_checked(&property.value) {
            self.add(property.span.start, &format!("{}:", property.span.source_text(self.splice.source)));
        }
        walk::walk_object_property(self, property);
    }

    fn visit_call_expression(&mut self, call: &CallExpression<'a>) {
        if self.depth > 0 || call.optional || !call.callee.is_specific_id("eval") {
            return walk::walk_call_expression(self, call);
        }
        self.direct_eval(call);
    }

    /// `({a} = b)` has no place for another target.
    fn visit_assignment_target_property_identifier(&mut self, short: &AssignmentTargetPropertyIdentifier<'a>) {
        if self.references.is_forbidden(&short.binding) {
            self.add(short.span.start, &format!("{}:", short.binding.name));
        }
        walk::walk_assignment_target_property_identifier(self, short);
    }

    fn visit_import_expression(&mut self, import: &ImportExpression<'a>) {
        self.add(import.span.start, &format!("{MODULES}."));
        walk::walk_import_expression(self, import);
    }

    fn visit_import_meta(&mut self, meta: &ImportMeta) {
        self.splice.replace_unseen(meta.span.start, meta.span.end, &format!("{MODULES}.meta"));
    }
}
