//! A tool's signature, with Python's type hints.

use serde_json::Value;

use super::names::is_keyword;
use crate::api::language::identifier;
use crate::api::tool::ToolSpec;
use crate::lang::signature::{Field, Notation, call};

const HINTS: Notation = Notation {
    any: "Any",
    scalars: ["str", "int", "float", "bool", "None"],
    choices: |values| format!("Literal[{}]", values.iter().map(literal).collect::<Vec<_>>().join(", ")),
    list: |item| format!("list[{item}]"),
    map: |item| format!("dict[str, {item}]"),
    record: |fields| format!("{{{}}}", fields.iter().map(key).collect::<Vec<_>>().join(", ")),
};

pub(super) fn signature(spec: &ToolSpec, attribute: Option<&str>) -> String {
    let params = spec.input_schema.as_ref().map_or_else(|| "**args".into(), params);
    let call = call(spec, attribute.filter(|path| !path.split('.').any(is_keyword)), &params);
    match &spec.output_schema {
        Some(schema) => format!("{call} -> {}", HINTS.type_of(schema)),
        None => call,
    }
}

fn params(schema: &Value) -> String {
    let can_be_keyword = |field: &Field<'_>| field.name == identifier(field.name) && !is_keyword(field.name);
    match HINTS.fields_of(schema) {
        Some(fields) if fields.is_empty() => String::new(),
        Some(fields) if fields.iter().all(can_be_keyword) => {
            format!("*, {}", fields.iter().map(keyword).collect::<Vec<_>>().join(", "))
        }
        _ => format!("args: {}", HINTS.type_of(schema)),
    }
}

fn keyword(Field { name, kind, is_required, default }: &Field<'_>) -> String {
    let default = default.map_or_else(|| "...".into(), literal);
    if *is_required { format!("{name}: {kind}") } else { format!("{name}: {kind} = {default:.60}") }
}

fn key(Field { name, kind, is_required, .. }: &Field<'_>) -> String {
    let quoted = Value::from(*name);
    if *is_required { format!("{quoted}: {kind}") } else { format!("{quoted}: NotRequired[{kind}]") }
}

fn literal(value: &Value) -> String {
    match value {
        Value::Null => "None".into(),
        Value::Bool(true) => "True".into(),
        Value::Bool(false) => "False".into(),
        _ => value.to_string(),
    }
}
