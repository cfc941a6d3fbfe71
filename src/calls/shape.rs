//! The shape of a tool's results so far, as a JSON Schema, for a tool that declares none.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use indexmap::IndexMap;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use crate::api::json::{Parts, RawJson};
use crate::runtime::offload;

/// Later results are read only now and then, so that a loop of calls does not pay for this.
const FIRST_RESULTS: usize = 32;
const LATER_PERIOD: usize = 64;
const MAX_DEPTH: usize = 5;
const MAX_ITEMS: usize = 20;
const MAX_NODES: usize = 300;
/// An object with more keys, or longer ones, is taken for a map whose keys are data.
const MAX_FIELDS: usize = 60;
const MAX_KEY_BYTES: usize = 80;

#[derive(Default)]
pub(super) struct SeenResults {
    count: AtomicUsize,
    /// With the number of its nodes.
    shape: Mutex<(Arc<Shape>, usize)>,
}

#[derive(Clone, Default)]
struct Shape {
    kinds: Vec<&'static str>,
    /// How many values this place has had, and how many of those were objects.
    count: usize,
    objects: usize,
    items: Option<Box<Self>>,
    fields: IndexMap<String, Self>,
    is_map: bool,
}

impl SeenResults {
    pub(super) async fn add(self: &Arc<Self>, result: &RawJson) {
        let count = self.count.fetch_add(1, Relaxed);
        if count < FIRST_RESULTS || count.is_multiple_of(LATER_PERIOD) {
            let seen = self.clone();
            let bytes = result.len();
            let result = result.clone();
            // A large result is read with no lock held. One that ends meanwhile may then go uncounted.
            let read = move || {
                let (mut shape, mut nodes) = seen.shape.lock().clone();
                Arc::make_mut(&mut shape).add(result.as_str(), 0, &mut nodes);
                *seen.shape.lock() = (shape, nodes);
            };
            offload(bytes, read).await;
        }
    }

    pub(super) fn schema(&self) -> Option<Value> {
        Some(self.shape.lock().0.clone()).filter(|shape| shape.count > 0).map(|shape| shape.schema())
    }
}

impl Shape {
    fn add(&mut self, json: &str, depth: usize, nodes: &mut usize) {
        let kind = match json.as_bytes()[0] {
            b'{' => "object",
            b'[' => "array",
            b'"' => "string",
            b't' | b'f' => "boolean",
            b'n' => "null",
            _ if json.contains(['.', 'e']) => "number",
            _ => "integer",
        };
        *nodes += usize::from(self.count == 0);
        self.count += 1;
        if !self.kinds.contains(&kind) {
            self.kinds.push(kind);
        }
        if depth < MAX_DEPTH && kind == "array" {
            Parts::of(json)
                .take(MAX_ITEMS)
                .for_each(|item| self.items.get_or_insert_default().add(item, depth + 1, nodes));
        } else if depth < MAX_DEPTH && kind == "object" {
            self.objects += 1;
            for (name, value) in Parts::of(json).members() {
                let is_new = !self.fields.contains_key(&name);
                self.is_map |= is_new && (self.fields.len() == MAX_FIELDS || name.len() > MAX_KEY_BYTES);
                if self.is_map {
                    break;
                } else if !is_new || *nodes < MAX_NODES {
                    self.fields.entry(name).or_default().add(value, depth + 1, nodes);
                }
            }
        }
    }

    fn schema(&self) -> Value {
        let kinds = self.kinds.iter().filter(|kind| **kind != "integer" || !self.kinds.contains(&"number"));
        let kinds: Vec<_> = kinds.collect();
        let mut schema = if let [kind] = kinds[..] { json!({"type": kind}) } else { json!({"type": kinds}) };
        if let Some(items) = &self.items {
            schema["items"] = items.schema();
        }
        if !self.is_map && !self.fields.is_empty() {
            let fields = self.fields.iter();
            schema["properties"] =
                fields.clone().map(|(name, field)| (name.clone(), field.schema())).collect::<Map<_, _>>().into();
            schema["required"] =
                fields.filter(|(_, field)| field.count == self.objects).map(|(name, _)| &**name).collect();
        }
        schema
    }
}
