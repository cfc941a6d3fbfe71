//! The tools' descriptions and schemas, which a model reads at every turn, and so are short.

use evalcell::{KernelInfo, Session};
use serde_json::{Value, json};

pub const NAMES: [&str; 5] = ["eval", "wait", "interrupt", "inspect", "reset"];
/// Past this, a gateway's tools are listed by name, or only searched for.
const MAX_INSTRUCTION_CHARACTERS: usize = 7_500;

const OPENING: &str = "Run code as a notebook cell. Variables last from cell to cell, apart for each `lang`, and the last \
    expression is the value. `display(x)` and matplotlib figures give images. A cell that outlasts `wait_ms` runs on: call `wait`.";

/// It names only the kernels that start.
pub async fn tools(session: &Session) -> Value {
    let mut kernels = session.kernels().await;
    kernels.retain(|kernel| kernel.available);
    let names: Vec<_> = kernels.iter().map(|kernel| &*kernel.name).collect();
    let wait_ms = json!({"type": "integer", "minimum": 0, "description": "How long to wait before answering with the output so far. Default: 30000"});
    let tool = |name: &str, description: &str, own: Value, required: &[&str], read_only: bool| {
        let mut properties = json!({"lang": {"type": "string", "enum": names}});
        own.as_object().into_iter().flatten().for_each(|(name, schema)| properties[name] = schema.clone());
        properties["session"] = json!({"type": "string", "description": "A name, for a separate set of variables"});
        let schema =
            json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
        json!({"name": name, "description": description, "inputSchema": schema, "annotations": {"readOnlyHint": read_only}})
    };
    let cell = json!({
        "code": {"type": "string"},
        "inputs": {"type": "object", "description": "Data to assign to the variable `inputs`, so that it needs no quoting"},
        "timeout_ms": {"type": "integer", "minimum": 0, "description": "When to stop the cell"},
        "wait_ms": wait_ms,
    });
    json!([
        tool("eval", &describe(session, &kernels), cell, &["lang", "code"], false),
        tool(
            "wait",
            "Wait for a cell that is still running. Gives only what is new.",
            json!({"wait_ms": wait_ms}),
            &["lang"],
            true
        ),
        tool(
            "interrupt",
            "Stop the running cell, and any queued behind it. Variables are kept if possible.",
            json!({}),
            &["lang"],
            false
        ),
        tool("inspect", "List the variables, with types and previews.", json!({}), &["lang"], true),
        tool(
            "reset",
            "Discard all variables and stop all cells of one `lang`, or without it of every one.",
            json!({}),
            &[],
            false
        ),
    ])
}

/// Joins the kernels' instructions, and says once what they share.
fn describe(session: &Session, kernels: &[KernelInfo]) -> String {
    let parts_of = |name| session.instruction_parts(name, Some(MAX_INSTRUCTION_CHARACTERS)).ok();
    let all: Vec<_> = kernels.iter().filter_map(|kernel| Some((kernel, parts_of(&kernel.name)?))).collect();
    let mut text = format!("{OPENING} {}\n", all.first().map_or("", |(_, parts)| &parts.session));
    for (KernelInfo { name, language, version, .. }, parts) in &all {
        text += &format!("\n{name} ({language} {}): {}", version.as_deref().unwrap_or_default(), parts.kernel);
    }
    for (index, (_, parts)) in all.iter().enumerate() {
        if !parts.tools.is_empty() && all[..index].iter().all(|(_, earlier)| earlier.tools != parts.tools) {
            let users = all.iter().filter(|(_, other)| other.tools == parts.tools).map(|(kernel, _)| &*kernel.name);
            text += &format!("\n\nIn {}: {}", users.collect::<Vec<_>>().join(", "), parts.tools);
        }
    }
    text
}
