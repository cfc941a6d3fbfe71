//! Takes the plain data out of a snapshot, for a kernel of another language.

use serde_json::{Map, Value};

use super::Snapshot;
use crate::api::json::RawJson;
use crate::api::language::{Language, Node};
use crate::api::variables::Skipped;

const MAX_DEPTH: usize = 100;
/// About what one value takes in memory.
const VALUE_BYTES: usize = 72;
/// Shared references become copies, which can be far larger than the snapshot.
const MAX_BYTES: usize = 1 << 30;

/// `language` is the snapshot's own.
pub(crate) fn plain_variables(snapshot: &Snapshot, language: &Language) -> (Vec<(String, RawJson)>, Vec<Skipped>) {
    let (nodes, roots) = (language.read_records)(snapshot.records());
    let mut plain = Vec::new();
    let mut skipped = Vec::new();
    let mut room = MAX_BYTES;
    for (index, name) in snapshot.manifest.saved.iter().enumerate() {
        let copy = snapshot.manifest.copies.get(name).and_then(|json| serde_json::from_str(json).ok());
        let mut left = room;
        if let Some(value) =
            copy.or_else(|| expand(&nodes, *roots.get(index)?, 0, &mut left).as_ref().map(RawJson::from))
        {
            room = left;
            plain.push((name.clone(), value));
        } else {
            let why = if left == 0 { "is too large to copy out of" } else { "is not plain data, so it only opens in" };
            skipped.push(Skipped::new(name, format!("it {why} {}", snapshot.language())));
        }
    }
    (plain, skipped)
}

fn expand(nodes: &[Node], index: usize, depth: usize, room: &mut usize) -> Option<Value> {
    let node = nodes.get(index)?;
    *room =
        room.saturating_sub(VALUE_BYTES + if let Node::Scalar(Value::String(text)) = node { text.len() } else { 0 });
    match node {
        _ if *room == 0 => None,
        Node::Scalar(value) => Some(value.clone()),
        Node::List(items) if depth < MAX_DEPTH => {
            items.iter().map(|&item| expand(nodes, item, depth + 1, room)).collect()
        }
        Node::Dict(items) if depth < MAX_DEPTH => {
            let fields = items.chunks_exact(2).map(|pair| match expand(nodes, pair[0], depth + 1, room)? {
                Value::String(key) => Some((key, expand(nodes, pair[1], depth + 1, room)?)),
                _ => None,
            });
            fields.collect::<Option<Map<_, _>>>().map(Value::Object)
        }
        _ => None,
    }
}

/// An integer of up to 64 bits.
pub(crate) fn integer(whole: i128) -> Option<Value> {
    i64::try_from(whole).map(Value::from).or(u64::try_from(whole).map(Value::from)).ok()
}
