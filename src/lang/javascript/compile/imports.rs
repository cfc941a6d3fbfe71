//! Turns a static `import` into an awaited call that binds its names.

use std::collections::HashSet;

use oxc::ast::ast::{ImportDeclarationSpecifier as Specifier, Program, Statement};
use oxc::semantic::Scoping;
use oxc::span::GetSpan;

/// The wrapper's parameter: this run's helpers, from `kernels/js/cells.js`.
pub(super) const CELL: &str = "__cell";
/// The helper whose properties take the first values of `let`, `const` and `class` names.
pub(super) const DECLARATION: &str = "let";
/// A hidden global that loads modules, for functions that outlive their cell.
pub(super) const MODULES: &str = "__evalcell";

/// The imported names of a TypeScript cell that it does not use as values.
///
/// Any may be a type, which does not exist when the cell runs, or a value that a later cell needs.
#[derive(Default)]
pub(super) struct TypeUses {
    optional: HashSet<String>,
    /// The optional imports that the cell uses as types.
    used: HashSet<String>,
}

impl TypeUses {
    pub(super) fn of(program: &Program<'_>, scoping: &Scoping) -> Self {
        let imports = program.body.iter().filter_map(|statement| match statement {
            Statement::ImportDeclaration(import) => import.specifiers.as_ref(),
            _ => None,
        });
        let mut found = Self::default();
        for local in imports.flatten().map(Specifier::local) {
            let uses = || scoping.get_resolved_references(local.symbol_id());
            if !uses().any(oxc::semantic::Reference::is_value) {
                found.optional.insert(local.name.to_string());
                found.used.extend(uses().next().map(|_| local.name.to_string()));
            }
        }
        found
    }
}

/// For a statement that loads a module: the call that stands for it, on one line, and the names that it binds.
pub(super) fn as_call(statement: &Statement<'_>, source: &str, types: &TypeUses) -> Option<(String, Vec<String>)> {
    let mut exports = Vec::new();
    let (from, clause, specifiers) = match statement {
        Statement::ImportDeclaration(import) => (&import.source, &import.with_clause, import.specifiers.as_ref()),
        Statement::ExportAllDeclaration(export) => (&export.source, &export.with_clause, None),
        Statement::ExportFromDeclaration(export) => {
            exports.extend(export.specifiers.iter().map(|one| quote(&one.local.name())));
            (&export.source, &export.with_clause, None)
        }
        _ => return None,
    };
    let mut names = Vec::new();
    let mut fields = Vec::new();
    let mut whole = String::new();
    for specifier in specifiers.into_iter().flatten() {
        let local = specifier.local().name;
        names.push(local.to_string());
        let export = match specifier {
            Specifier::ImportSpecifier(one) => quote(&one.imported.name()),
            Specifier::ImportDefaultSpecifier(_) => quote("default"),
            Specifier::ImportNamespaceSpecifier(_) => {
                whole = format!("{CELL}.{DECLARATION}.{local}=");
                continue;
            }
        };
        fields.push(format!("[{},{export}]", quote(&local)));
        if !types.optional.contains(local.as_str()) {
            exports.push(export);
        }
    }
    let options = clause.as_ref().map_or_else(
        || "void 0".to_owned(),
        |clause| {
            let entries = clause.with_entries.iter().map(|entry| entry.span().source_text(source).replace('\n', " "));
            format!("{{with:{{{}}}}}", entries.collect::<Vec<_>>().join(","))
        },
    );
    let fields = fields.join(",");
    let exports = exports.join(",");
    let from = quote(&from.value);
    let at = statement.span().start;
    let is_for_types = !names.is_empty() && names.iter().all(|name| types.used.contains(name));
    let link = format!("{MODULES}.link({from},{options},[{exports}],{is_for_types})");
    Some((format!("{MODULES}.bind([{fields}],{from},{options},{whole}await {CELL}.wait({at},{link}));"), names))
}

fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
