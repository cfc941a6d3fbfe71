//! Finds the functions and classes of a cell that can be made again from their text alone.
//!
//! A driver knows a function only by its text. One that captures a local can't be made again, so a
//! text that does so anywhere is ruled out everywhere.

use std::collections::HashMap;

use oxc::allocator::Allocator;
use oxc::ast::AstKind;
use oxc::ast::ast::{Class, ClassElement, Expression, PropertyKey, PropertyKind};
use oxc::parser::Parser;
use oxc::semantic::{AstNode, Semantic, SemanticBuilder};
use oxc::span::{GetSpan, SourceType, Span};
use serde::Serialize;

use super::rewrite::Rewritten;
use super::splice::Splice;

/// Each level of nesting copies its text again.
const MAX_DEPTH: usize = 6;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Recipe {
    /// An arrow function that makes it, given a class's parent.
    source: String,
    form: &'static str,
    /// Its instances have private fields.
    hidden: bool,
}

/// By text. `None` rules a text out.
pub(super) type Recipes = HashMap<String, Option<Recipe>>;

pub(super) fn find(rewritten: &Rewritten) -> Recipes {
    let allocator = Allocator::default();
    let program = Parser::new(&allocator, &rewritten.text, SourceType::cjs()).parse().program;
    let semantic = SemanticBuilder::new().with_build_nodes(true).build(&program).semantic;
    let captures = captures(&semantic, rewritten);
    let nodes = semantic.nodes();
    let mut recipes = Recipes::new();
    let mut open: Vec<Span> = Vec::new();
    for node in nodes.iter() {
        let Some(span) = span_of(&semantic, node) else { continue };
        open.truncate(open.partition_point(|outer| outer.end > span.start));
        open.push(span);
        if open.len() > 1 && open.len() <= 2 * MAX_DEPTH {
            let inside = &captures[captures.partition_point(|(at, _)| *at < span.start)..];
            let is_closed =
                inside.iter().take_while(|(at, _)| *at < span.end).all(|(_, from)| span.contains_inclusive(*from));
            let recipe =
                (is_closed && open.len() <= MAX_DEPTH).then(|| recipe(&semantic, rewritten, node, span)).flatten();
            merge(&mut recipes, span.source_text(&rewritten.text).to_owned(), recipe);
        }
    }
    // Any of these may have been made by an assignment.
    for function in &rewritten.functions {
        let recipe = recipes.get(&rewritten.text[function.text.clone()]).cloned().flatten();
        merge(&mut recipes, function.as_expression(&rewritten.text), recipe);
    }
    recipes
}

pub(super) fn merge(recipes: &mut Recipes, text: String, recipe: Option<Recipe>) {
    let differs = recipes.get(&text).is_some_and(|known| *known != recipe);
    recipes.insert(text, if differs { None } else { recipe });
}

/// What `toString` gives of a function or class.
fn span_of(semantic: &Semantic<'_>, node: &AstNode<'_>) -> Option<Span> {
    match (node.kind(), semantic.nodes().parent_kind(node.id())) {
        (AstKind::Function(_), AstKind::MethodDefinition(_)) => None,
        (AstKind::Function(_), AstKind::ObjectProperty(property))
            if property.method || property.kind != PropertyKind::Init =>
        {
            Some(property.span)
        }
        (kind @ (AstKind::Function(_) | AstKind::ArrowFunctionExpression(_) | AstKind::Class(_)), _) => {
            Some(kind.span())
        }
        _ => None,
    }
}

/// Each use of something that is not global, in order, with the place that provides it.
fn captures(semantic: &Semantic<'_>, rewritten: &Rewritten) -> Vec<(u32, Span)> {
    let nodes = semantic.nodes();
    let scoping = semantic.scoping();
    let everywhere = Span::new(0, u32::MAX);
    let provider = |node: &AstNode<'_>| {
        nodes.ancestor_kinds(node.id()).find(|kind| matches!(kind, AstKind::Function(_) | AstKind::ClassBody(_)))
    };
    let uses = nodes.iter().filter_map(|node| {
        let from = match node.kind() {
            AstKind::IdentifierReference(name) => match scoping.get_reference(name.reference_id()).symbol_id() {
                Some(symbol) => {
                    let declaration = nodes.kind(scoping.symbol_declaration(symbol));
                    // The parser lets a block's function leak into the wrapper, though the rewrite has stopped that.
                    let has_leaked = || {
                        let block = nodes.parent_kind(scoping.symbol_declaration(symbol)).span();
                        scoping.scope_parent_id(scoping.symbol_scope_id(symbol)) == Some(scoping.root_scope_id())
                            && !block.contains_inclusive(name.span)
                    };
                    let is_global = matches!(declaration, AstKind::Function(_))
                        && (rewritten.function_at(declaration.span().start).is_some() || has_leaked());
                    (!is_global).then(|| scoping.symbol_span(symbol))?
                }
                None if name.name == "arguments" => provider(node)?.span(),
                None if name.name == "eval"
                    || nodes.ancestor_kinds(node.id()).any(|kind| matches!(kind, AstKind::WithStatement(_))) =>
                {
                    everywhere
                }
                None => return None,
            },
            AstKind::ThisExpression(_) | AstKind::NewTarget(_) => provider(node)?.span(),
            AstKind::Super(_) | AstKind::PrivateIdentifier(_) => {
                let home = nodes.ancestor_kinds(node.id()).find(|kind| {
                    matches!(
                        kind,
                        AstKind::ClassBody(_)
                            | AstKind::ObjectProperty(oxc::ast::ast::ObjectProperty { method: true, .. })
                    )
                });
                if let Some(AstKind::ClassBody(body)) = home { body.span } else { everywhere }
            }
            _ => return None,
        };
        Some((node.kind().span().start, from))
    });
    let mut uses: Vec<_> = uses.collect();
    uses.sort_by_key(|(at, _)| *at);
    uses
}

fn recipe(semantic: &Semantic<'_>, rewritten: &Rewritten, node: &AstNode<'_>, span: Span) -> Option<Recipe> {
    let hoisted = rewritten.function_at(span.start).map(|function| function.as_expression(&rewritten.text));
    let mut splice = Splice::new(hoisted.as_deref().unwrap_or(span.source_text(&rewritten.text)));
    let mut cut = |part: Span, text| splice.replace_unseen(part.start - span.start, part.end - span.start, text);
    let (form, hidden) = match (node.kind(), semantic.nodes().parent_kind(node.id())) {
        (AstKind::Class(class), _) => ("class", strip(class, &mut cut)?),
        (_, AstKind::ObjectProperty(property)) if property.span == span => {
            is_inert(&property.key).then_some(("method", false))?
        }
        (AstKind::Function(function), _) if function.is_declaration() && hoisted.is_none() => {
            // As an expression it would bind its own name, and miss a later definition.
            cut(function.id.as_ref()?.span, "");
            ("expression", false)
        }
        _ => ("expression", false),
    };
    let text = splice.finish("").0;
    // A class is strict wherever it is.
    let is_strict = form == "class" || semantic.scoping().scope_flags(node.scope_id()).is_strict_mode();
    let strict = if is_strict { "'use strict';" } else { "" };
    let text = if form == "method" { format!("{{{text}}}") } else { text };
    Some(Recipe { source: format!("(__parent)=>{{{strict}return({text})}}"), form, hidden })
}

/// Cuts what defining the class would run. Returns whether its instances have private members.
fn strip(class: &Class<'_>, cut: &mut impl FnMut(Span, &'static str)) -> Option<bool> {
    if let Some(heritage) = &class.heritage {
        cut(heritage.expression.span(), "__parent");
    }
    let mut hidden = false;
    for element in &class.body.body {
        let is_private = element.property_key().is_some_and(PropertyKey::is_private_identifier);
        hidden |= is_private && !element.r#static();
        match element {
            _ if !element.property_key().is_none_or(is_inert) => return None,
            ClassElement::PropertyDefinition(field) if field.r#static && is_private => return None,
            ClassElement::PropertyDefinition(field) if field.r#static => cut(field.span, ";"),
            ClassElement::StaticBlock(block) => cut(block.span, ";"),
            _ => {}
        }
    }
    Some(hidden)
}

/// Whether a key is the same whenever it is evaluated.
fn is_inert(key: &PropertyKey<'_>) -> bool {
    match key.as_expression() {
        Some(Expression::StaticMemberExpression(member)) => member.object.is_specific_id("Symbol"),
        computed => computed.is_none_or(Expression::is_literal),
    }
}
