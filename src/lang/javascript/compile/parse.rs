//! From a cell's text to its rewrite: as an object literal, as JavaScript, or else as TypeScript.

use std::path::Path;

use oxc::allocator::Allocator;
use oxc::ast::ast::{Expression, Program, Statement};
use oxc::codegen::{Codegen, CodegenOptions};
use oxc::diagnostics::Diagnostics;
use oxc::parser::{ParseOptions, Parser};
use oxc::semantic::SemanticBuilder;
use oxc::span::SourceType;
use oxc::transformer::{TransformOptions, Transformer};

use super::imports::TypeUses;
use super::limits::is_too_nested;
use super::position::{Columns, Lines};
use super::references::References;
use super::rewrite::{Rewritten, Setting, rewrite};
use super::splice::{Origins, Splice};
use super::syntax;

/// A rewritten cell, and the steps that lead back from the rewrite's input to the cell.
pub(super) struct Parsed {
    pub(super) rewritten: Rewritten,
    pub(super) earlier: Vec<Origins>,
}

pub(super) enum Fault {
    Syntax {
        message: String,
        help: Option<String>,
        offset: usize,
    },
    /// It parses, but no engine would run it.
    Unsupported {
        message: &'static str,
        cure: &'static str,
        offset: usize,
    },
    TooNested,
}

impl Fault {
    fn offset(&self) -> usize {
        match self {
            Self::Syntax { offset, .. } => *offset,
            Self::Unsupported { .. } | Self::TooNested => usize::MAX,
        }
    }

    fn through(mut self, origins: &Origins) -> Self {
        if let Self::Syntax { offset, .. } | Self::Unsupported { offset, .. } = &mut self {
            *offset = origins.back(*offset);
        }
        self
    }
}

pub(super) fn parse(setting: Setting, source: &str, typescript: bool) -> Result<Parsed, Fault> {
    // A fence may have left blank lines above it.
    let commented = source.trim_start().starts_with("#!").then(|| source.replacen("#!", "//", 1));
    let source = commented.as_deref().unwrap_or(source);
    if typescript || has_type_arguments(source) {
        return parse_as(setting, source, true);
    }
    parse_as(setting, source, false).or_else(|plain| {
        // The attempt that got further is the language that was meant.
        parse_as(setting, source, true).map_err(|typed| if typed.offset() > plain.offset() { typed } else { plain })
    })
}

/// Such a cell may be valid JavaScript too, with another meaning.
fn has_type_arguments(source: &str) -> bool {
    syntax::may_have_type_arguments(source)
        && !is_too_nested(source, true)
        && read(&Allocator::default(), source, true).is_ok_and(|program| syntax::has_type_arguments(&program))
}

fn parse_as(setting: Setting, source: &str, typescript: bool) -> Result<Parsed, Fault> {
    if is_too_nested(source, typescript) {
        return Err(Fault::TooNested);
    }
    let allocator = Allocator::default();
    let program = read(&allocator, source, typescript);
    let is_block =
        |statement: &Statement<'_>| matches!(statement, Statement::BlockStatement(_) | Statement::EmptyStatement(_));
    if source.contains('{') && program.as_ref().ok().is_none_or(|program| program.body.iter().all(is_block)) {
        let end = source.trim_end_matches(|c: char| c == ';' || c.is_whitespace()).len();
        let mut splice = Splice::new(&source[..end]);
        splice.insert(0, "(");
        let (wrapped, origins) = splice.finish("\n)");
        if let Some(object) = read(&allocator, &wrapped, typescript).ok().filter(is_object_literal) {
            let mut parsed = finish(setting, &allocator, object).map_err(|fault| fault.through(&origins))?;
            parsed.earlier.push(origins);
            return Ok(parsed);
        }
    }
    finish(setting, &allocator, program?)
}

fn is_object_literal(program: &Program<'_>) -> bool {
    let [Statement::ExpressionStatement(statement)] = &program.body[..] else { return false };
    matches!(&statement.expression, Expression::ParenthesizedExpression(inner) if matches!(inner.expression, Expression::ObjectExpression(_)))
}

fn read<'a>(allocator: &'a Allocator, source: &'a str, typescript: bool) -> Result<Program<'a>, Fault> {
    // As a module, for `await` and `import`. The parser alone does not hold a module to strict mode.
    let kind = SourceType::mjs().with_typescript(typescript);
    let options =
        ParseOptions { allow_return_outside_function: true, parse_regular_expression: true, ..ParseOptions::default() };
    let parsed = Parser::new(allocator, source, kind).with_options(options).parse();
    check(&parsed.diagnostics)?;
    Ok(parsed.program)
}

fn check(diagnostics: &Diagnostics) -> Result<(), Fault> {
    let Some(error) = diagnostics.errors().next() else { return Ok(()) };
    // Where there are two labels, the earlier is the bracket that was left open.
    let offset = error.labels.iter().map(|label| label.offset() as usize).max().unwrap_or(0);
    Err(Fault::Syntax { message: error.message.to_string(), help: error.help.as_deref().map(str::to_owned), offset })
}

fn finish<'a>(setting: Setting, allocator: &'a Allocator, mut program: Program<'a>) -> Result<Parsed, Fault> {
    if let Some((message, cure, offset)) = syntax::unsupported(&program) {
        return Err(Fault::Unsupported { message, cure, offset: offset as usize });
    }
    if !program.source_type.is_typescript() {
        return Ok(Parsed {
            rewritten: rewrite(setting, &program, references(&program)?, &[], &TypeUses::default()),
            earlier: Vec::new(),
        });
    }
    let enums = enum_names(&program);
    let mut options = TransformOptions::default();
    // A later cell may use an import that this one does not.
    options.typescript.only_remove_type_imports = true;
    let scoping = SemanticBuilder::new().with_enum_eval(true).build(&program).semantic.into_scoping();
    let types = TypeUses::of(&program, &scoping);
    let path = Path::new("cell.ts");
    check(&Transformer::new(allocator, path, &options).build_with_scoping(scoping, &mut program).diagnostics)?;

    let options = CodegenOptions { source_map_path: Some(path.into()), indent_width: 0, ..CodegenOptions::default() };
    let printed = Codegen::new().with_options(options).build(&program);
    let mut origins = Origins::default();
    let mut generated = Lines::new(&printed.code, Columns::Utf16);
    let mut source = Lines::new(program.source_text, Columns::Utf16);
    let map = printed.map.unwrap_or_default();
    for token in map.get_tokens() {
        let to = generated.offset(token.get_dst_line() as usize, token.get_dst_col() as usize);
        origins.add(to, source.offset(token.get_src_line() as usize, token.get_src_col() as usize), false);
    }
    let plain = read(allocator, allocator.alloc_str(&printed.code), false).map_err(|fault| fault.through(&origins))?;
    let references = references(&plain).map_err(|fault| fault.through(&origins))?;
    Ok(Parsed { rewritten: rewrite(setting, &plain, references, &enums, &types), earlier: vec![origins] })
}

/// The engine will see no declarations, so it can't refuse a second one.
fn references(program: &Program<'_>) -> Result<References, Fault> {
    let references = References::of(program);
    let Some((at, name)) = &references.repeated else { return Ok(references) };
    Err(Fault::Syntax {
        message: format!("Identifier '{name}' has already been declared"),
        help: Some("Only a later cell can declare it again.".into()),
        offset: *at as usize,
    })
}

/// An enum merges into a value of its name, which must not be an earlier cell's.
fn enum_names(program: &Program<'_>) -> Vec<String> {
    use oxc::ast::ast::Declaration;
    let declarations = program.body.iter().filter_map(|statement| match statement {
        Statement::ExportDeclaration(export) => Some(&export.declaration),
        statement => statement.as_declaration(),
    });
    let names = declarations.filter_map(|declaration| match declaration {
        Declaration::TSEnumDeclaration(declared) if !declared.declare => Some(declared.id.name.to_string()),
        _ => None,
    });
    names.collect()
}
