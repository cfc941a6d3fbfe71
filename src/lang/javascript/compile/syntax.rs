//! Finds what parses, but means something else than it seems or runs in no engine.

use oxc::ast::ast::{
    AccessorProperty, CallExpression, Decorator, NewExpression, Program, TSType, TSTypeParameterInstantiation,
    TaggedTemplateExpression,
};
use oxc::ast_visit::{Visit, walk};
use oxc::span::GetSpan;

/// Whether the text has the shape of `f<T>(x)`, which JavaScript reads as two comparisons.
pub(super) fn may_have_type_arguments(source: &str) -> bool {
    let is_close = |(at, _): (usize, &str)| !source[..at].ends_with('=') && source[at + 1..].starts_with(['(', '`']);
    source.contains('<') && source.match_indices('>').any(is_close)
}

/// `program` is the cell as TypeScript, and it is valid JavaScript too.
pub(super) fn has_type_arguments(program: &Program<'_>) -> bool {
    let mut finder = TypeArguments { source: program.source_text, is_found: false };
    finder.visit_program(program);
    finder.is_found
}

struct TypeArguments<'s> {
    source: &'s str,
    is_found: bool,
}

impl TypeArguments<'_> {
    /// Nobody writes `a<b>(c)` for a comparison, but `f(a<b, c>(d))` and `a<b|c>(d)` may well be.
    fn judge(&mut self, arguments: Option<&TSTypeParameterInstantiation<'_>>) {
        self.is_found |= match arguments.map(|arguments| &arguments.params[..]) {
            None => false,
            Some([TSType::TSTypeReference(_)]) => true,
            Some(types) => types.iter().all(|each| self.is_plainly_a_type(each)),
        };
    }

    fn is_plainly_a_type(&self, kind: &TSType<'_>) -> bool {
        let text = kind.span().source_text(self.source);
        match kind {
            TSType::TSUnionType(union) => union.types.iter().all(|each| self.is_plainly_a_type(each)),
            TSType::TSIntersectionType(both) => both.types.iter().all(|each| self.is_plainly_a_type(each)),
            TSType::TSTypeReference(_) | TSType::TSIndexedAccessType(_) => {
                text.rsplit('.').next().is_some_and(|name| name.starts_with(char::is_uppercase))
            }
            TSType::TSLiteralType(_) => text.starts_with(['\'', '"']),
            TSType::TSParenthesizedType(inner) => self.is_plainly_a_type(&inner.type_annotation),
            _ => true,
        }
    }
}

impl<'a> Visit<'a> for TypeArguments<'_> {
    fn visit_new_expression(&mut self, new: &NewExpression<'a>) {
        self.is_found |= new.type_arguments.is_some();
        walk::walk_new_expression(self, new);
    }

    fn visit_call_expression(&mut self, call: &CallExpression<'a>) {
        self.judge(call.type_arguments.as_deref());
        walk::walk_call_expression(self, call);
    }

    fn visit_tagged_template_expression(&mut self, tagged: &TaggedTemplateExpression<'a>) {
        self.judge(tagged.type_arguments.as_deref());
        walk::walk_tagged_template_expression(self, tagged);
    }
}

/// What can't be compiled, the cure, and the offset.
pub(super) type Unsupported = (&'static str, &'static str, u32);

pub(super) fn unsupported(program: &Program<'_>) -> Option<Unsupported> {
    let mut finder = FirstUnsupported(None);
    if program.source_text.contains('@') || program.source_text.contains("accessor") {
        finder.visit_program(program);
    }
    finder.0
}

struct FirstUnsupported(Option<Unsupported>);

impl<'a> Visit<'a> for FirstUnsupported {
    fn visit_decorator(&mut self, decorator: &Decorator<'a>) {
        let cure = "Call the decorator as a function, or put the class in a file and import that in the bun kernel.";
        self.0.get_or_insert(("decorators can't be compiled in a cell", cure, decorator.span.start));
    }

    fn visit_accessor_property(&mut self, property: &AccessorProperty<'a>) {
        let cure = "Write a plain field, or a getter and a setter.";
        self.0.get_or_insert(("`accessor` fields can't be compiled in a cell", cure, property.span.start));
    }
}
