//! The tools' descriptions and schemas, which a model reads at every turn, and so are short.

use evalcell::Session;
use serde_json::{Value, json};

pub const NAMES: [&str; 5] = ["eval", "wait", "interrupt", "inspect", "reset"];
/// Past this, a gateway's tools are listed by name, or only searched for.
const MAX_INSTRUCTION_CHARACTERS: usize = 8_000;

const OPENING: &str = "Run code as a notebook cell. Variables last from cell to cell, apart for each `lang`, and the last \
    expression is the value. `display(x)` and matplotlib figures give images. A cell that outlasts `wait_ms` runs on: call `wait`.";

/// It names only the kernels that start.
pub async fn tools(session: &Session) -> Value {
    let mut kernels = session.kernels().await;
    kernels.retain(|kernel| kernel.available);
    let names: Vec<_> = kernels.iter().map(|kernel| &*kernel.name).collect();
    let texts: Vec<_> = kernels
        .iter()
        .map(|kernel| {
            let text = session.instructions(&kernel.name, Some(MAX_INSTRUCTION_CHARACTERS)).unwrap_or_default();
            (format!("{} ({} {})", kernel.name, kernel.language, kernel.version.as_deref().unwrap_or_default()), text)
        })
        .collect();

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
        tool("eval", &describe(&texts), cell, &["lang", "code"], false),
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
fn describe(texts: &[(String, String)]) -> String {
    let parts: Vec<(Vec<&str>, &str)> = texts
        .iter()
        .map(|(_, text)| {
            let (usage, tools) = text.split_once('\n').unwrap_or((text, ""));
            // The first two sentences say what the opening and the kernel's label do.
            (usage.split_inclusive(". ").skip(2).map(str::trim).collect(), tools.trim())
        })
        .collect();
    let is_shared = |sentence: &&str| parts.iter().all(|(usage, _)| usage.contains(sentence));
    let shared = parts.iter().take(1).flat_map(|(usage, _)| usage.iter().copied().filter(is_shared));
    let mut text = [OPENING].into_iter().chain(shared).collect::<Vec<_>>().join(" ") + "\n";
    for ((label, _), (usage, _)) in texts.iter().zip(&parts) {
        text += &format!(
            "\n{label}: {}",
            usage.iter().copied().filter(|sentence| !is_shared(sentence)).collect::<Vec<_>>().join(" ")
        );
    }
    for (index, (_, tools)) in parts.iter().enumerate() {
        if !tools.is_empty() && parts[..index].iter().all(|(_, earlier)| earlier != tools) {
            let users = texts
                .iter()
                .zip(&parts)
                .filter(|(_, part)| part.1 == *tools)
                .filter_map(|((label, _), _)| label.split(' ').next());
            text += &format!("\n\nIn {}: {tools}", users.collect::<Vec<_>>().join(", "));
        }
    }
    text
}
