//! Reads the plain data in a JavaScript snapshot's records.

use serde::Deserialize;
use serde_json::Value;

use crate::api::language::{Graph, Node};
use crate::snapshot::integer;

#[derive(Default, Deserialize)]
struct Line {
    root: Value,
    nodes: Vec<Value>,
}

pub(super) fn read(records: &[u8]) -> Graph {
    // A line that can't be read would put every later id out of step.
    let lines: Vec<Line> =
        records.split(|&byte| byte == b'\n').map_while(|line| serde_json::from_slice(line).ok()).collect();
    let objects: Vec<_> = lines.iter().flat_map(|line| &line.nodes).collect();
    let mut nodes: Vec<_> = objects.iter().map(|_| Node::Other).collect();
    for (id, object) in objects.iter().enumerate() {
        nodes[id] = container(object, &mut nodes).unwrap_or(Node::Other);
    }
    let roots = lines.iter().map(|line| index(&line.root, &mut nodes)).collect();
    (nodes, roots)
}

fn container(object: &Value, nodes: &mut Vec<Node>) -> Option<Node> {
    // A prototype that is given is not the usual one, unless it is null.
    object["p"].as_null()?;
    if object["t"] == "Array" {
        return Some(Node::List(object["v"].as_array()?.iter().map(|item| index(item, nodes)).collect()));
    }
    let mut items = Vec::new();
    for field in object["k"].as_array().into_iter().flatten() {
        match field[2].as_str().unwrap_or("e") {
            flags if flags.contains('a') => return None,
            flags if flags.contains('e') && field[1][0] != "undefined" => {
                items.extend([index(&field[0], nodes), index(&field[1], nodes)]);
            }
            _ => {}
        }
    }
    (object["t"] == "Object").then_some(Node::Dict(items))
}

fn index(encoded: &Value, nodes: &mut Vec<Node>) -> usize {
    if let Some(id) = encoded[0].as_u64() {
        return crate::api::options::size(id);
    }
    let scalar = match (encoded, encoded[0].as_str(), encoded[1].as_str()) {
        (_, Some("text"), Some(text)) => Some(text.into()),
        (_, Some("number"), Some("-0")) => Some(0.into()),
        (_, Some("bigint"), Some(digits)) => digits.parse().ok().and_then(integer),
        (Value::Array(_), ..) => None,
        // The shortest form of a large whole number ends in zeros that it does not have.
        (Value::Number(number), ..) => number
            .as_f64()
            .and_then(|float| format!("{float:.0}").parse().ok().filter(|_| float.fract() == 0.0))
            .and_then(integer)
            .or(Some(encoded.clone())),
        _ => Some(encoded.clone()),
    };
    nodes.push(scalar.map_or(Node::Other, Node::Scalar));
    nodes.len() - 1
}
