//! The tools that a case gets with `options.tools = true`, as a client of `serve` provides them.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use serde_json::{Value, json};

pub fn specs() -> Value {
    let number = json!({"type": "number"});
    json!([
        {"name": "echo", "description": "Return the arguments", "parallel": true},
        {"name": "add", "description": "Sum two numbers", "global": true,
         "input_schema": {"type": "object", "properties": {"a": number, "b": number}, "required": ["a", "b"]}},
        {"name": "nap", "description": "Wait for ms, beside other calls", "parallel": true},
        {"name": "nap_alone", "description": "Wait for ms, one call at a time"},
        {"name": "fail", "description": "Always fail"},
        {"name": "blob", "description": "Return a string of n bytes"},
        {"name": "guarded", "description": "Approved only when ok is true", "approval": true},
    ])
}

/// Counts the naps that overlap.
#[derive(Default)]
pub struct Naps {
    now: AtomicU64,
    pub peak: AtomicU64,
}

/// The response to a `tool` or `approve` request. It blocks for a nap.
pub fn respond(request: &Value, naps: &Naps) -> Value {
    let args = &request["params"]["args"];
    let count = |name| args[name].as_u64().unwrap_or(0);
    let result = match request["params"]["name"].as_str().unwrap_or_default() {
        _ if request["method"] == "approve" => json!({"approved": *args == json!({"ok": true}), "reason": "not today"}),
        "fail" => {
            return json!({"jsonrpc": "2.0", "id": request["id"], "error": {"code": 1, "message": "the tool broke", "data": args}});
        }
        "add" => match args["a"].as_i64().zip(args["b"].as_i64()) {
            Some((a, b)) => json!(a.saturating_add(b)),
            None => json!(args["a"].as_f64().zip(args["b"].as_f64()).map(|(a, b)| a + b)),
        },
        "blob" => "b".repeat(count("n").min(1 << 26).try_into().unwrap_or(0)).into(),
        "nap" | "nap_alone" => {
            naps.peak.fetch_max(naps.now.fetch_add(1, SeqCst) + 1, SeqCst);
            std::thread::sleep(Duration::from_millis(count("ms")));
            naps.now.fetch_sub(1, SeqCst);
            args["ms"].clone()
        }
        _ => args.clone(),
    };
    json!({"jsonrpc": "2.0", "id": request["id"], "result": result})
}
