//! `list`, `search`, `describe` and `budget`, which cost no call.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::gate::Gate;
use super::toolbox::Entry;
use crate::api::json::RawJson;
use crate::api::tool::{ToolError, ToolErrorKind};
use crate::kernel::calls::{Call, CallResult};
use crate::runtime::LARGE_BYTES;

/// A reading of memory takes a pass over the system's processes, so a loop of calls shares one.
const READING_LIFE: Duration = Duration::from_millis(10);

/// `None` if the call is not to a helper.
pub(super) fn answer(gate: &Gate, call: &Call) -> Option<CallResult> {
    let args = if call.args.len() < LARGE_BYTES { call.args.to_value() } else { Value::Null };
    let text = |parameter| {
        let wrong = || {
            ToolError::of(
                ToolErrorKind::InvalidArgs,
                format!("the signature is tools.{}({parameter}), with a string", call.name),
            )
        };
        args.as_str().or(args[parameter].as_str()).ok_or_else(wrong)
    };
    let entries = gate.toolbox.entries.iter().map(|entry| &**entry);
    let result = match &*call.name {
        "list" => Ok(entries.map(summary).collect()),
        "search" => text("text").map(|text| search(entries, text)),
        "describe" => text("name").and_then(|name| {
            let entry = gate.toolbox.find(name, false).ok_or_else(|| gate.toolbox.unknown(name))?;
            let mut whole = json!(entry.spec);
            whole["signature"] = entry.signature(&gate.caller.language).into();
            Ok(whole)
        }),
        "budget" => Ok(budget(gate, call.memory)),
        _ => return None,
    };
    Some(result.map(|value| RawJson::from(&value)))
}

fn summary(entry: &Entry) -> Value {
    json!({"name": entry.spec.name, "description": entry.spec.description.as_deref().unwrap_or_default()})
}

/// The tools that have every word of `text`, and first those that have it in their name.
fn search<'a>(entries: impl Iterator<Item = &'a Entry>, text: &str) -> Value {
    let text = text.to_lowercase();
    let has_all = |about: String| text.split_whitespace().all(|word| about.contains(word));
    let mut found: Vec<_> = entries
        .filter(|entry| {
            has_all(
                format!("{} {}", entry.spec.name, entry.spec.description.as_deref().unwrap_or_default()).to_lowercase(),
            )
        })
        .collect();
    found.sort_by_key(|entry| !has_all(entry.spec.name.to_lowercase()));
    found.into_iter().map(summary).collect()
}

fn budget(gate: &Gate, own_memory: Option<(u64, Option<u64>)>) -> Value {
    let options = &gate.dispatcher.config.options;
    let (memory, memory_limit) = own_memory.unwrap_or_else(|| {
        let mut reading = gate.memory.lock();
        reading.take_if(|(at, _)| at.elapsed() > READING_LIFE);
        let (_, used) =
            reading.get_or_insert_with(|| (Instant::now(), gate.caller.memory.as_ref().map_or(0, |gauge| gauge())));
        (*used, options.max_memory_bytes.filter(|&bytes| bytes > 0))
    });
    let time = gate.own_time().0;
    let ledger = gate.ledger.lock();
    let left_in_session =
        options.max_session_calls.map_or(u64::MAX, |limit| limit.saturating_sub(*gate.dispatcher.calls_used.lock()));
    json!({
        "calls": {"used": ledger.calls_used, "limit": options.max_calls.min(ledger.calls_used.saturating_add(left_in_session))},
        "result_bytes": {"used": ledger.result_bytes, "limit": options.max_total_result_bytes},
        "time_ms": {"used": whole_ms(time), "limit": gate.caller.timeout.map(whole_ms)},
        "memory_bytes": {"used": Some(memory).filter(|&bytes| bytes < u64::MAX), "limit": memory_limit},
    })
}

fn whole_ms(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}
