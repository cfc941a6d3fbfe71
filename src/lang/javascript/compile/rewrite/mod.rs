//! Gives a cell compiler semantics, by edits to its text that leave each line where it was.
//!
//! Top-level declarations become assignments to names that `kernels/js/names.js` makes.
//! The whole goes into an async function that returns the last expression. Each edit inside one of the user's
//! functions is marked, so that `toString` can give the text as it was written.

mod declarations;
mod evals;
mod rewriter;
mod visit;

use std::collections::BTreeSet;

use oxc::ast::ast::{ExportDefaultDeclarationKind, Expression, Program, Statement};
use oxc::ast_visit::Visit;
use oxc::span::{GetSpan, Span};

use self::declarations::{bound_names, lexical_names};
pub(super) use self::rewriter::Setting;
use self::rewriter::{Rewriter, Scope};
use super::hoisted::Hoisted;
use super::imports::{self, CELL};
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

impl Rewritten {
    /// The top-level function declaration that begins at this place in `text`.
    pub(super) fn function_at(&self, start: u32) -> Option<&Hoisted> {
        let index = self.functions.binary_search_by_key(&(start as usize), |function| function.text.start).ok()?;
        self.functions.get(index)
    }
}

/// `cleared` names are set to `undefined` first.
pub(super) fn rewrite(
    setting: Setting,
    program: &Program<'_>,
    references: References,
    cleared: &[String],
    types: &imports::TypeUses,
) -> Rewritten {
    let source = program.source_text;
    let module = ModuleSyntax::of(program);
    let strict = module.is_strict;
    let mut lexical = lexical_names(program);
    lexical.retain(|name| !cleared.contains(name));
    let mut rewriter = Rewriter {
        setting,
        splice: Splice::new(source),
        names: BTreeSet::new(),
        lexical,
        references,
        statement_start: None,
        loop_names: Vec::new(),
        may_evaluate: ["eval", "Function"].iter().any(|word| source.contains(word)),
        functions: Vec::new(),
        depth: 0,
        scopes: vec![Scope::Names(program.body.iter().flat_map(names_of_using).collect())],
        is_strict: strict,
        has_arguments: !module.links,
        has_functions: false,
        assigning: 0,
        assigns_function: false,
    };
    // A module's `this` is undefined.
    let mut head = if module.links { format!("(async function({CELL}){{") } else { format!("(async({CELL})=>{{") };
    head += if strict { "'use strict';" } else { "" };
    head.extend(cleared.iter().map(|name| format!("{name}=void 0;")));
    for (statement, names) in program.body.iter().filter_map(|statement| imports::as_call(statement, source, types)) {
        head += &statement;
        rewriter.lexical.extend(names.clone());
        rewriter.names.extend(names);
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

fn names_of_using(statement: &Statement<'_>) -> Vec<String> {
    match statement {
        Statement::VariableDeclaration(variables) if variables.kind.is_using() => bound_names(variables),
        _ => Vec::new(),
    }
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
            // Defining a class can run code.
            ExportDefaultDeclarationKind::ClassDeclaration(class) => {
                self.splice.insert(class.span.start, "void{default:");
                self.visit_class(class);
                self.splice.insert(class.span.end, "};");
            }
            _ => self.splice.replace(exported.span().start, span.end, ""),
        }
    }
}
