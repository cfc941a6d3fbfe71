//! Finds the syntax for which Node would run a file as an ES module.

use oxc::ast::AstKind;
use oxc::ast::ast::{Program, Statement, VariableDeclarationKind};
use oxc::ast_visit::Visit;

#[derive(Default)]
pub(super) struct ModuleSyntax {
    /// It has an `import` or `export` statement, or `import.meta`.
    pub(super) links: bool,
    /// It has an `await` outside any function.
    pub(super) awaits: bool,
    /// `await` alone leaves it sloppy, as in Node's REPL.
    pub(super) is_strict: bool,
    /// How many functions the visit is inside.
    depth: usize,
}

impl ModuleSyntax {
    pub(super) fn of(program: &Program<'_>) -> Self {
        let mut found = Self { links: program.body.iter().any(Statement::is_module_declaration), ..Self::default() };
        found.visit_program(program);
        found.is_strict = found.links || program.has_use_strict_directive();
        found
    }
}

impl<'a> Visit<'a> for ModuleSyntax {
    fn enter_node(&mut self, kind: AstKind<'a>) {
        let awaits = match kind {
            AstKind::AwaitExpression(_) => true,
            AstKind::ForOfStatement(each) => each.r#await,
            AstKind::VariableDeclaration(variables) => variables.kind == VariableDeclarationKind::AwaitUsing,
            _ => false,
        };
        self.awaits |= awaits && self.depth == 0;
        self.links |= matches!(kind, AstKind::ImportMeta(_));
        self.depth += usize::from(kind.is_function_like());
    }

    fn leave_node(&mut self, kind: AstKind<'a>) {
        self.depth -= usize::from(kind.is_function_like());
    }
}
