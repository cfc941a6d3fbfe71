//! `list`, `search`, `describe` and `budget`, which cost no call.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::gate::Gate;
use super::help;
use super::search::{SearchTerms, rank};
use super::toolbox::{Entry, Toolbox};
use crate::api::json::RawJson;
use crate::api::language::Language;
use crate::api::tool::{ToolError, ToolErrorKind};
use crate::kernel::calls::{Call, CallResult};
use crate::runtime::LARGE_BYTES;

/// A reading of memory reads a file for each of the kernel's processes, so a loop of calls shares one.
const READING_LIFE: Duration = Duration::from_millis(10);

/// `None` if the call is not to a helper.
pub(super) fn answer(gate: &Gate, toolbox: &Toolbox, call: &Call) -> Option<CallResult> {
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
    let result = match &*call.name {
        "list" => Ok(toolbox.entries.iter().map(|entry| summary(entry)).collect()),
        "search" => text("text").map(|text| search(toolbox, text)),
        "describe" => text("name").and_then(|name| describe(toolbox, name, &gate.caller.language)),
        "budget" => Ok(budget(gate, call.memory)),
        _ => return None,
    };
    Some(result.map(|value| RawJson::from(&value)).map_err(|error| gate.redacted(error)))
}

fn summary(entry: &Entry) -> Value {
    json!({"name": entry.spec.name, "description": entry.spec.description.as_deref().unwrap_or_default()})
}

fn search(toolbox: &Toolbox, text: &str) -> Value {
    let terms = toolbox.entries.iter().map(|entry| entry.terms.get_or_init(|| SearchTerms::of(&entry.spec)));
    rank(&terms.collect::<Vec<_>>(), text).into_iter().map(|index| summary(&toolbox.entries[index])).collect()
}

/// A tool, or else a server.
fn describe(toolbox: &Toolbox, name: &str, language: &Language) -> Result<Value, ToolError> {
    if let Some(entry) = toolbox.find(name, false).or_else(|| toolbox.find(name.strip_prefix("tools.")?, true)) {
        let mut whole = json!(entry.spec);
        whole["signature"] = help::signature(entry, language).into();
        whole["help"] = help::of_tool(entry, language).into();
        return Ok(whole);
    }
    let offer = toolbox.server(name).filter(|offer| offer.failure.is_none()).ok_or_else(|| toolbox.unknown(name))?;
    Ok(json!({"name": offer.server, "help": help::of_server(offer, language)}))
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
