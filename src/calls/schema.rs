//! Checks arguments against a JSON Schema. The validator reads their text in place, since a tree of them may not fit.

use std::borrow::Cow;
use std::hash::{DefaultHasher, Hash, Hasher};

use indexmap::IndexMap;
use jsonschema::json::{Array, Json, Node, NodeIdentity, Object, cmp, unique};
use jsonschema::{JsonType, ValidationError, Validator};
use serde::Deserialize;
use serde_json::{Number, Value};

use crate::api::json::{Parts, RawJson, tree};
use crate::runtime::LARGE_BYTES;

const MAX_FAULTS: usize = 5;
/// A message does not quote a longer value.
const MAX_QUOTED_BYTES: usize = 80;

pub(super) struct Schema(Validator<Text>);

impl Schema {
    pub(super) fn new(schema: &Value) -> Result<Self, String> {
        jsonschema::options_for().offline().build(schema).map(Self).map_err(|cause| cause.to_string())
    }

    /// What is wrong with `args`, if anything. Its time grows with their size.
    pub(super) fn faults(&self, args: &RawJson) -> Option<String> {
        let root = Span(args.as_str());
        if self.0.is_valid(root) {
            return None;
        }
        // The validator gathers all the faults at once, and there may be one in each item.
        if args.len() >= LARGE_BYTES {
            return self.0.validate(root).err().as_ref().map(describe);
        }
        Some(self.0.iter_errors(root).take(MAX_FAULTS).map(|fault| describe(&fault)).collect::<Vec<_>>().join("; "))
    }
}

fn describe(fault: &ValidationError<'_>) -> String {
    let place = fault.instance_path().to_string();
    let is_short = fault.instance().to_string().len() <= MAX_QUOTED_BYTES;
    let text = if is_short { fault.to_string() } else { fault.masked().to_string() };
    if place.is_empty() { format!("{text:.300}") } else { format!("{place:.100}: {text:.300}") }
}

/// The validator's view of compact JSON text.
struct Text;

/// The text of one whole value.
#[derive(Clone, Copy)]
struct Span<'a>(&'a str);

/// As in a tree, the last of two equal keys counts.
struct Members<'a>(IndexMap<String, Span<'a>>);

impl Json for Text {
    type Node<'a> = Span<'a>;
    type PreparedKey = String;
    type StringBuffer = String;
    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.into()
    }

    fn with_string_node<T>(buffer: &mut String, string: &str, read: impl FnOnce(Span<'_>) -> T) -> T {
        *buffer = Value::from(string).to_string();
        read(Span(buffer))
    }
}

impl<'a> Span<'a> {
    fn read<T: Deserialize<'a>>(self, kind: JsonType) -> Option<T> {
        (self.json_type() == kind).then(|| serde_json::from_str(self.0).ok())?
    }
}

impl<'a> Node<'a, Text> for Span<'a> {
    type Object = Members<'a>;
    type Array = Parts<'a>;
    type Number = Number;

    fn as_object(&self) -> Option<Members<'a>> {
        let members = || Parts::of(self.0).members().map(|(name, value)| (name, Span(value))).collect();
        self.0.starts_with('{').then(|| Members(members()))
    }

    fn as_array(&self) -> Option<Parts<'a>> {
        self.0.starts_with('[').then(|| Parts::of(self.0))
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        self.read(JsonType::String)
    }

    fn as_number(&self) -> Option<Number> {
        self.read(JsonType::Number)
    }

    fn as_boolean(&self) -> Option<bool> {
        self.read(JsonType::Boolean)
    }

    fn is_null(&self) -> bool {
        self.json_type() == JsonType::Null
    }

    fn json_type(&self) -> JsonType {
        match self.0.as_bytes()[0] {
            b'{' => JsonType::Object,
            b'[' => JsonType::Array,
            b'"' => JsonType::String,
            b't' | b'f' => JsonType::Boolean,
            b'n' => JsonType::Null,
            _ => JsonType::Number,
        }
    }

    fn equals_value(&self, expected: &Value) -> bool {
        // Equal numbers can differ in length, but not by this much.
        let can_equal = self.0.len() < LARGE_BYTES || self.0.len() / 32 <= expected.to_string().len();
        can_equal && cmp::equal(&tree(self.0), expected)
    }

    /// Only errors use it, and they don't quote what is large.
    fn to_value(&self) -> Cow<'a, Value> {
        Cow::Owned(if self.0.len() < LARGE_BYTES { tree(self.0) } else { format!("{:.200}", self.0).into() })
    }

    fn identity(&self) -> Option<NodeIdentity> {
        Some(NodeIdentity::new(self.0.as_ptr().addr()))
    }
}

impl<'a> Object<'a, Text> for Members<'a> {
    type Node = Span<'a>;
    type MemberName = String;
    type MembersIter = indexmap::map::IntoIter<String, Span<'a>>;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn get(&self, key: &String) -> Option<Span<'a>> {
        self.0.get(key).copied()
    }

    fn members(&self) -> Self::MembersIter {
        self.0.clone().into_iter()
    }
}

impl<'a> Array<'a, Text> for Parts<'a> {
    type Node = Span<'a>;
    type ElementsIter = std::iter::Map<Self, fn(&'a str) -> Span<'a>>;

    fn len(&self) -> usize {
        self.clone().count()
    }

    fn elements(&self) -> Self::ElementsIter {
        self.clone().map(Span)
    }

    /// Only items with one hash are trees at one time.
    fn is_unique(&self) -> bool {
        let mut hashed: Vec<_> = self.clone().map(|item| (hash(&tree(item)), item)).collect();
        hashed.sort_unstable();
        let alike = hashed.chunk_by(|a, b| a.0 == b.0).filter(|group| group.len() > 1);
        !hashed.windows(2).any(|pair| pair[0] == pair[1])
            && alike
                .into_iter()
                .all(|group| unique::is_unique(&group.iter().map(|(_, text)| tree(text)).collect::<Vec<_>>()))
    }
}

/// It is the same for values that JSON Schema calls equal: 1 and 1.0, or objects with their keys in any order.
fn hash(value: &Value) -> u64 {
    fn of(part: impl Hash) -> u64 {
        let mut hasher = DefaultHasher::new();
        part.hash(&mut hasher);
        hasher.finish()
    }
    match value {
        Value::Number(number) => of(number.as_f64().map(|float| (float + 0.0).to_bits())),
        Value::Array(items) => items.iter().fold(0, |earlier, item| of((earlier, hash(item)))),
        Value::Object(fields) => fields.iter().fold(1, |earlier, (name, field)| earlier ^ of((name, hash(field)))),
        other => of(other),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn values() -> impl Strategy<Value = Value> {
        let scalars = json!([null, true, false, 0, -0.0, 1, 1.0, 2.5, u64::MAX, "", "a", "é\"]", "\\,"]);
        let scalars = prop::sample::select(scalars.as_array().unwrap().clone());
        scalars.prop_recursive(3, 12, 3, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::vec(("[ab\"]", inner), 0..3).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(crate::seeded(64))]

        #[test]
        fn text_fits_a_schema_just_if_its_tree_does(values in prop::collection::vec(values(), 40)) {
            let schemas = json!([
                {"uniqueItems": true, "minItems": 2},
                {"enum": [1, "a", [1], {"a": null}, []]},
                {"type": ["integer", "boolean", "null"], "maximum": 1},
                {"required": ["a"], "properties": {"b": {"type": "array"}}, "propertyNames": {"pattern": "^[ab]"}},
                {"prefixItems": [{"type": "string", "minLength": 2}], "contains": {"const": 1}, "unevaluatedItems": false},
                {"anyOf": [{"type": "number"}, {"type": "array", "items": {"$ref": "#"}}, {"maxProperties": 1, "type": "object"}]},
            ]);
            for schema in schemas.as_array().unwrap() {
                let of_text = Schema::new(schema).unwrap();
                let of_tree = jsonschema::validator_for(schema).unwrap();
                for value in &values {
                    prop_assert_eq!(of_text.faults(&value.into()).is_none(), of_tree.is_valid(value), "{} {}", schema, value);
                }
            }
        }
    }
}
