//! Turns a static `import` into an awaited call that assigns its names.

use oxc::ast::ast::{ImportDeclaration, ImportDeclarationSpecifier as Specifier};
use oxc::span::GetSpan;

use super::rewrite::{CELL, MODULES};

/// The statement, on one line, and the names that it binds.
pub(super) fn as_statement(import: &ImportDeclaration<'_>, source: &str) -> (String, Vec<String>) {
    let mut names = Vec::new();
    let mut exports = Vec::new();
    let mut fields = Vec::new();
    let mut whole = String::new();
    for specifier in import.specifiers.iter().flatten() {
        let local = specifier.local().name;
        names.push(local.to_string());
        let export = match specifier {
            Specifier::ImportSpecifier(one) => quote(&one.imported.name()),
            Specifier::ImportDefaultSpecifier(_) => quote("default"),
            Specifier::ImportNamespaceSpecifier(_) => {
                whole = format!("{local}=");
                continue;
            }
        };
        fields.push(format!("{export}:{local}"));
        exports.push(export);
    }
    let options = import.with_clause.as_ref().map_or_else(
        || "void 0".to_owned(),
        |clause| {
            let entries = clause.with_entries.iter().map(|entry| entry.span().source_text(source).replace('\n', " "));
            format!("{{with:{{{}}}}}", entries.collect::<Vec<_>>().join(","))
        },
    );
    let fields = fields.join(",");
    let exports = exports.join(",");
    let from = quote(&import.source.value);
    let at = import.span.start;
    (format!("void({{{fields}}}={whole}await {CELL}.wait({at},{MODULES}.link({from},{options},[{exports}])));"), names)
}

fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
