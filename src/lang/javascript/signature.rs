//! A tool's signature, in TypeScript.

use serde_json::Value;

use crate::api::language::identifier;
use crate::api::tool::ToolSpec;
use crate::lang::signature::{Field, Notation, call};

const TYPES: Notation = Notation {
    any: "unknown",
    scalars: ["string", "number", "number", "boolean", "null"],
    choices: |values| values.iter().map(Value::to_string).collect::<Vec<_>>().join(" | "),
    list: |item| if item.contains(" | ") { format!("Array<{item}>") } else { format!("{item}[]") },
    map: |item| format!("Record<string, {item}>"),
    record: |fields| format!("{{ {} }}", fields.iter().map(property).collect::<Vec<_>>().join("; ")),
};

pub(super) fn signature(spec: &ToolSpec, attribute: Option<&str>) -> String {
    let params = match &spec.input_schema {
        None => "args?".into(),
        Some(schema) if TYPES.fields_of(schema).is_some_and(|fields| fields.is_empty()) => String::new(),
        Some(schema) => format!("args: {}", TYPES.type_of(schema)),
    };
    let result = spec.output_schema.as_ref().map_or(TYPES.any.into(), |schema| TYPES.type_of(schema));
    let result = if spec.sync { result } else { format!("Promise<{result}>") };
    format!("{}: {result}", call(spec, attribute, &params))
}

fn property(Field { name, kind, is_required, default }: &Field<'_>) -> String {
    let key = if *name == identifier(name) { (*name).to_owned() } else { Value::from(*name).to_string() };
    let default = default.map(|value| format!(" /* = {:.60} */", value.to_string())).unwrap_or_default();
    format!("{key}{}: {kind}{default}", if *is_required { "" } else { "?" })
}
