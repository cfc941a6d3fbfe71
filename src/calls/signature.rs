//! Writes a tool's schemas as a TypeScript or Python signature.

use serde_json::{Map, Value};

use super::names::{identifier, is_python_keyword};
use super::toolbox::Entry;

const MAX_DEPTH: usize = 6;
/// References can make a schema that is endless, or far larger than its text.
const MAX_NODES: usize = 300;

pub(super) fn signature(entry: &Entry, python: bool) -> String {
    let spec = &entry.spec;
    let mut params = spec.input_schema.as_ref().map_or_else(
        || if python { "**args" } else { "args?" }.to_owned(),
        |schema| Writer::new(schema, python).params(),
    );
    let callee = if let Some(path) =
        entry.attribute.as_ref().filter(|path| !python || !path.split('.').any(is_python_keyword))
    {
        format!("tools.{path}")
    } else {
        params = format!("{}{}{params}", Value::from(&*spec.name), if params.is_empty() { "" } else { ", " });
        "tools.call".into()
    };
    match (spec.output_schema.as_ref().map(|schema| Writer::new(schema, python).write(schema, 0)), python) {
        (Some(result), true) => format!("{callee}({params}) -> {result}"),
        (None, true) => format!("{callee}({params})"),
        (result, false) => format!("{callee}({params}): Promise<{}>", result.as_deref().unwrap_or("unknown")),
    }
}

/// The name and description of each parameter that has one.
pub(super) fn parameter_notes(entry: &Entry) -> impl Iterator<Item = (&str, &str)> {
    let properties =
        entry.spec.input_schema.as_ref().and_then(|schema| resolve(schema, schema)["properties"].as_object());
    properties.into_iter().flatten().filter_map(|(name, property)| Some((&**name, property["description"].as_str()?)))
}

fn resolve<'a>(root: &'a Value, schema: &'a Value) -> &'a Value {
    schema["$ref"].as_str().and_then(|target| root.pointer(target.strip_prefix('#')?)).unwrap_or(schema)
}

fn is_required(schema: &Value, name: &str) -> bool {
    schema["required"].as_array().is_some_and(|names| names.iter().any(|required| required == name))
}

struct Writer<'a> {
    root: &'a Value,
    python: bool,
    nodes: usize,
}

impl<'a> Writer<'a> {
    fn new(root: &'a Value, python: bool) -> Self {
        Self { root, python, nodes: 0 }
    }

    fn pick(&self, python: &str, typescript: &str) -> String {
        if self.python { python } else { typescript }.into()
    }

    fn params(&mut self) -> String {
        let schema = resolve(self.root, self.root);
        let is_keyword = |name: &String| *name == identifier(name) && !is_python_keyword(name);
        match schema["properties"].as_object() {
            Some(properties) if properties.is_empty() => String::new(),
            Some(properties) if self.python && properties.keys().all(is_keyword) => {
                let params = properties.iter().map(|(name, property)| {
                    let default = property.get("default").map_or_else(|| "...".into(), |value| self.literal(value));
                    let default = if is_required(schema, name) { String::new() } else { format!(" = {default:.60}") };
                    format!("{name}: {}{default}", self.write(property, 1))
                });
                format!("*, {}", params.collect::<Vec<_>>().join(", "))
            }
            _ => format!("args: {}", self.write(schema, 0)),
        }
    }

    fn literal(&self, value: &Value) -> String {
        match value {
            Value::Null => self.pick("None", "null"),
            Value::Bool(true) => self.pick("True", "true"),
            Value::Bool(false) => self.pick("False", "false"),
            _ => value.to_string(),
        }
    }

    fn write(&mut self, schema: &'a Value, depth: usize) -> String {
        self.nodes += 1;
        let schema = resolve(self.root, schema);
        if depth > MAX_DEPTH || self.nodes > MAX_NODES {
            return self.pick("Any", "unknown");
        }
        if let Some(values) =
            schema["enum"].as_array().map(Vec::as_slice).or(schema.get("const").map(std::slice::from_ref))
        {
            let values: Vec<_> = values.iter().map(|value| self.literal(value)).collect();
            return if self.python { format!("Literal[{}]", values.join(", ")) } else { values.join(" | ") };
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
        match (kind, schema["properties"].as_object().filter(|properties| !properties.is_empty())) {
            (Some("string"), _) => self.pick("str", "string"),
            (Some("integer"), _) => self.pick("int", "number"),
            (Some("number"), _) => self.pick("float", "number"),
            (Some("boolean"), _) => self.pick("bool", "boolean"),
            (Some("null"), _) => self.pick("None", "null"),
            (Some("array"), _) => {
                let item = self.write(&schema["items"], depth + 1);
                self.pick(
                    &format!("list[{item}]"),
                    &if item.contains(" | ") { format!("Array<{item}>") } else { format!("{item}[]") },
                )
            }
            (Some("object") | None, Some(properties)) => self.fields(schema, properties, depth),
            (Some("object"), None) => {
                let item = self.write(&schema["additionalProperties"], depth + 1);
                self.pick(&format!("dict[str, {item}]"), &format!("Record<string, {item}>"))
            }
            _ => self.pick("Any", "unknown"),
        }
    }

    fn fields(&mut self, schema: &Value, properties: &'a Map<String, Value>, depth: usize) -> String {
        let fields = properties.iter().map(|(name, property)| {
            let (kind, quoted) = (self.write(property, depth + 1), Value::from(&**name).to_string());
            match (self.python, is_required(schema, name)) {
                (true, true) => format!("{quoted}: {kind}"),
                (true, false) => format!("{quoted}: NotRequired[{kind}]"),
                (false, required) => format!(
                    "{}{}: {kind}",
                    if *name == identifier(name) { name } else { &quoted },
                    if required { "" } else { "?" }
                ),
            }
        });
        let fields = fields.collect::<Vec<_>>();
        if self.python { format!("{{{}}}", fields.join(", ")) } else { format!("{{ {} }}", fields.join("; ")) }
    }
}
