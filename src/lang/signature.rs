//! Reads a tool's JSON Schemas as types, for a language to write in its own notation.

use serde_json::{Map, Value};

use crate::api::tool::ToolSpec;

const MAX_DEPTH: usize = 6;
/// References can make a schema that is endless, or far larger than its text.
const MAX_NODES: usize = 300;

/// How one language writes types.
pub(super) struct Notation {
    pub(super) any: &'static str,
    /// For `string`, `integer`, `number`, `boolean` and `null`.
    pub(super) scalars: [&'static str; 5],
    /// The type of these values alone.
    pub(super) choices: fn(&[Value]) -> String,
    pub(super) list: fn(&str) -> String,
    pub(super) map: fn(&str) -> String,
    pub(super) record: fn(&[Field<'_>]) -> String,
}

pub(super) struct Field<'a> {
    pub(super) name: &'a str,
    pub(super) kind: String,
    pub(super) is_required: bool,
    pub(super) default: Option<&'a Value>,
}

/// What a schema says of one parameter, beside its type.
pub(crate) struct ParameterNote<'a> {
    /// Such as `edits[].oldText`.
    pub(crate) path: String,
    pub(crate) description: &'a str,
    pub(crate) default: Option<&'a Value>,
}

/// One for each parameter, and for each field inside one.
pub(crate) fn parameter_notes(spec: &ToolSpec) -> Vec<ParameterNote<'_>> {
    let Some(root) = &spec.input_schema else { return Vec::new() };
    let mut notes = Vec::new();
    let mut waiting = std::collections::VecDeque::from([(String::new(), root, 0)]);
    while let Some((path, schema, depth)) = waiting.pop_front().filter(|_| notes.len() + waiting.len() < MAX_NODES) {
        let schema = resolve(root, schema);
        let mut inner = Vec::from_iter(schema.get("items").map(|items| (format!("{path}[]"), items)));
        let choices = ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
        inner.extend(choices.map(|choice| (path.clone(), choice)));
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
            let get = |key| property.get(key).or(resolve(root, property).get(key));
            let description = get("description").and_then(Value::as_str).unwrap_or_default();
            notes.push(ParameterNote { path: path.clone(), description, default: get("default") });
            inner.push((path, property));
        }
        waiting.extend(inner.into_iter().filter(|_| depth < MAX_DEPTH).map(|(path, schema)| (path, schema, depth + 1)));
    }
    notes
}

/// The names that positional arguments fill, in their order.
pub(crate) fn parameter_names(spec: &ToolSpec) -> Vec<&str> {
    let schema = spec.input_schema.as_ref().map(|root| resolve(root, root));
    let schema = schema.filter(|schema| schema.get("type").is_none_or(|kind| kind == "object"));
    let properties = schema.and_then(|schema| schema["properties"].as_object()).into_iter().flatten();
    properties.filter(|(_, property)| **property != false).map(|(name, _)| &**name).collect()
}

/// A call by the tool's attribute, or else by its name.
pub(super) fn call(spec: &ToolSpec, attribute: Option<&str>, params: &str) -> String {
    let comma = if params.is_empty() { "" } else { ", " };
    match attribute {
        Some(path) => format!("tools.{path}({params})"),
        None => format!("tools.call({}{comma}{params})", Value::from(&*spec.name)),
    }
}

fn resolve<'a>(root: &'a Value, schema: &'a Value) -> &'a Value {
    schema["$ref"].as_str().and_then(|target| root.pointer(target.strip_prefix('#')?)).unwrap_or(schema)
}

impl Notation {
    pub(super) fn type_of(&self, schema: &Value) -> String {
        Writer { root: schema, notation: self, nodes: 0 }.write(schema, 0)
    }

    /// The schema's properties, if it lists any.
    pub(super) fn fields_of<'a>(&'a self, root: &'a Value) -> Option<Vec<Field<'a>>> {
        let schema = resolve(root, root);
        Some(Writer { root, notation: self, nodes: 0 }.fields(schema, schema["properties"].as_object()?, 0))
    }
}

struct Writer<'a> {
    root: &'a Value,
    notation: &'a Notation,
    nodes: usize,
}

impl<'a> Writer<'a> {
    fn write(&mut self, schema: &'a Value, depth: usize) -> String {
        self.nodes += 1;
        let schema = resolve(self.root, schema);
        if depth > MAX_DEPTH || self.nodes > MAX_NODES {
            return self.notation.any.into();
        }
        if let Some(values) =
            schema["enum"].as_array().map(Vec::as_slice).or(schema.get("const").map(std::slice::from_ref))
        {
            return (self.notation.choices)(values);
        }
        let choices = ["anyOf", "oneOf"].iter().find_map(|key| schema[key].as_array());
        let mut kinds: Vec<_> = match (choices, &schema["type"], schema["allOf"].as_array()) {
            (Some(choices), Value::Null, _) => choices.iter().map(|choice| self.write(choice, depth + 1)).collect(),
            (_, Value::Array(kinds), _) => {
                kinds.iter().map(|kind| self.of_kind(kind.as_str(), schema, depth)).collect()
            }
            (_, Value::Null, Some(parts)) => {
                return parts.iter().map(|part| self.write(part, depth + 1)).collect::<Vec<_>>().join(" & ");
            }
            (_, kind, _) => vec![self.of_kind(kind.as_str(), schema, depth)],
        };
        kinds.dedup();
        kinds.join(" | ")
    }

    fn of_kind(&mut self, kind: Option<&str>, schema: &'a Value, depth: usize) -> String {
        let [string, integer, number, boolean, null] = self.notation.scalars;
        match (kind, schema["properties"].as_object().filter(|properties| !properties.is_empty())) {
            (Some("string"), _) => string.into(),
            (Some("integer"), _) => integer.into(),
            (Some("number"), _) => number.into(),
            (Some("boolean"), _) => boolean.into(),
            (Some("null"), _) => null.into(),
            (Some("array"), _) => (self.notation.list)(&self.write(&schema["items"], depth + 1)),
            (Some("object") | None, Some(properties)) => {
                (self.notation.record)(&self.fields(schema, properties, depth))
            }
            (Some("object"), None) => (self.notation.map)(&self.write(&schema["additionalProperties"], depth + 1)),
            _ => self.notation.any.into(),
        }
    }

    fn fields(&mut self, schema: &Value, properties: &'a Map<String, Value>, depth: usize) -> Vec<Field<'a>> {
        let required = schema["required"].as_array().map_or(&[][..], Vec::as_slice);
        let fields = properties.iter().map(|(name, property)| Field {
            name,
            kind: self.write(property, depth + 1),
            is_required: required.iter().any(|each| each == name),
            default: property.get("default"),
        });
        fields.collect()
    }
}
