//! The tools' descriptions and schemas, which a model reads at every turn, and so are short.
//!
//! # What the model reads from `mcp`
//!
//! `eval`'s description and the server's `instructions` each have at most 2,048 bytes, since hosts cut them there. They
//! give the tools' signatures if those fit, or else their names, or else the servers. The instructions also pass on
//! what those servers say of themselves.
//!
//! The handshake waits 0.3 seconds for a gateway's servers, unless one is `required`. A slower one is only named, and a
//! changed list of tools is announced when it is up. A cell that names it waits up to 30 seconds for it.

use std::path::Path;

use serde_json::{Value, json};

use crate::calls::Instructions;
use crate::{KernelInfo, Session};

pub const NAMES: [&str; 8] = ["eval", "wait", "interrupt", "inspect", "reset", "undo", "export", "fork"];
/// Hosts cut a description, and a server's instructions, at about this length.
const MAX_BYTES: usize = 2_048;
/// For the list of what there is to call, however much else there is to say.
const MIN_OVERVIEW_BYTES: usize = 200;

const OPENING: &str = "Run code as a notebook cell. Each `lang` keeps its own variables, and the last expression is the \
    value. Plots and `display(image or path)` give images. A cell that outlasts `wait_ms` runs on: call `wait`.";
const FINDING: &str = "`tools.search(\"words\")` finds tools, and `tools.describe(\"server.tool\")` shows how to call one \
    (`await` both in JavaScript). Loop and filter in the cell, and return only the answer.";

/// It names only the kernels that start.
pub fn tools(session: &Session, kernels: &[KernelInfo], cwd: Option<&Path>, notice: Option<&str>) -> Value {
    let kernels: Vec<_> = kernels.iter().filter(|kernel| kernel.available).collect();
    let names: Vec<_> = kernels.iter().map(|kernel| &*kernel.name).collect();
    let tool = |name: &str, description: &str, own: Value, required: &[&str]| {
        let mut properties = match name {
            "eval" => json!({"lang": {"type": "string", "enum": names}}),
            "undo" | "export" | "fork" => json!({}),
            _ => json!({"lang": {"type": "string"}}),
        };
        properties["session"] = json!({"type": "string"});
        own.as_object().into_iter().flatten().for_each(|(name, schema)| properties[name] = schema.clone());
        // Some hosts add arguments of their own, so the schema forbids none.
        let schema = json!({"type": "object", "properties": properties, "required": required});
        json!({"name": name, "description": description, "inputSchema": schema, "annotations": annotations(name, session)})
    };
    // The other tools don't repeat what their arguments mean.
    let mut cell = json!({
        "session": {"type": "string", "description": "A name, for a separate set of variables"},
        "code": {"type": "string"},
        "inputs": {"type": "object", "description": "Data to assign to the variable `inputs`, so that it needs no quoting"},
        "timeout_ms": {"type": "integer", "minimum": 0, "description": "Time limit for the cell"},
        "wait_ms": {"type": "integer", "minimum": 0, "description": "Return the output so far after this long. Default: 30000, at most 50000"},
    });
    if has_tools(session) {
        let description = "When retrying a failed cell, reuse the results of tool calls that already succeeded";
        cell["reuse_calls"] = json!({"type": "boolean", "description": description});
    }
    let number = json!({"type": "integer"});
    let (switch, text) = (json!({"type": "boolean"}), json!({"type": "string"}));
    let mut tools = vec![
        tool("eval", &describe(session, &kernels, cwd, notice), cell, &["lang", "code"]),
        tool(
            "wait",
            "Wait for a cell that is still running. Returns only new output.",
            json!({"wait_ms": {"type": "integer", "minimum": 0}, "cell": number}),
            &["lang"],
        ),
        tool(
            "interrupt",
            "Stop one `cell`, or else the running cell and any queued behind it. Variables are kept if possible.",
            json!({"cell": number}),
            &["lang"],
        ),
        tool(
            "inspect",
            "List the variables, with sizes and previews. With no `lang`, list the sessions.",
            json!({}),
            &[],
        ),
        tool("reset", "Discard all variables and stop all cells. With `lang`, reset only that kernel.", json!({}), &[]),
        tool(
            "fork",
            "Copy a session's variables and files `into` a new session, to try something there. With `merge` true, apply that `session`'s files to its parent. Unmerged files end with the server.",
            json!({"into": text, "files": switch, "merge": switch}),
            &[],
        ),
    ];
    if session.has_history() {
        let undo = "Take back the last `cells` (default 1): their files and Python's variables, but not .git or packages. With `redo`, reverse the last undo.";
        tools.push(tool("undo", undo, json!({"cells": number, "redo": switch}), &[]));
        tools.push(tool(
            "export",
            "Write the cells so far as a notebook (.ipynb), Markdown or a script.",
            json!({"path": text}),
            &["path"],
        ));
    }
    tools.into()
}

/// Hosts decide from these whether to ask the user. A hint that is left out counts as the more dangerous value.
fn annotations(tool: &str, session: &Session) -> Value {
    match tool {
        "wait" | "inspect" => json!({"readOnlyHint": true, "openWorldHint": false}),
        "eval" => {
            let is_open = has_tools(session) || session.reaches_network();
            json!({"readOnlyHint": false, "destructiveHint": true, "openWorldHint": is_open})
        }
        // An export replaces only an earlier one.
        "export" => json!({"readOnlyHint": false, "destructiveHint": false, "openWorldHint": false}),
        _ => json!({"readOnlyHint": false, "destructiveHint": true, "openWorldHint": false}),
    }
}

fn has_tools(session: &Session) -> bool {
    !session.tools().is_empty() || !session.starting_servers().is_empty()
}

/// What matters most comes first, in case even the shortest list of tools does not fit.
fn describe(session: &Session, kernels: &[&KernelInfo], cwd: Option<&Path>, notice: Option<&str>) -> String {
    let folder = cwd.map_or("the session's own".into(), |cwd| cwd.display().to_string());
    let mut text = format!("{OPENING} The working folder is {folder:.200}.");
    text.extend(notice.map(|notice| format!(" {notice}")));
    let Some(first) = kernels.first() else { return text };
    let parts = |name: &str| session.instruction_parts(name, Some(0)).ok();
    if has_tools(session) {
        let usage = |kernel: &KernelInfo| {
            session.describe_language(&kernel.name).ok().map(|language| language.tool_usage.into())
        };
        text += &format!("{}\n{FINDING}", grouped(kernels, usage, |kernel| kernel.name.clone()));
    }
    let label = |kernel: &KernelInfo| format!("{} {:.12}", kernel.name, kernel.version.as_deref().unwrap_or_default());
    let rest = grouped(kernels, |kernel| Some(parts(&kernel.name)?.kernel), label)
        + "\n"
        + &parts(&first.name).map(|parts| parts.session).unwrap_or_default();
    let room = MAX_BYTES.saturating_sub(text.len() + rest.len() + 1).max(MIN_OVERVIEW_BYTES);
    let overview = fitted(session, &first.name, room, |parts| parts.overview);
    if !overview.is_empty() {
        text += &format!("\n{overview}");
    }
    text += &rest;
    text.truncate(text.floor_char_boundary(MAX_BYTES));
    text
}

/// A line for each different text, after the kernels that have it.
fn grouped(
    kernels: &[&KernelInfo],
    text_of: impl Fn(&KernelInfo) -> Option<String>,
    label: impl Fn(&KernelInfo) -> String,
) -> String {
    let mut groups = indexmap::IndexMap::<_, Vec<_>>::new();
    for kernel in kernels {
        groups.entry(text_of(kernel).unwrap_or_default()).or_default().push(label(kernel));
    }
    groups.iter().map(|(text, labels)| format!("\n{}: {text}", labels.join(", "))).collect::<Vec<_>>().concat()
}

/// The fullest form of one part that has at most `room` bytes. The library counts characters.
fn fitted(session: &Session, lang: &str, room: usize, part: fn(Instructions) -> String) -> String {
    let forms = (1..=4).filter_map(|bytes_each| session.instruction_parts(lang, Some(room / bytes_each)).ok());
    forms.map(part).find(|text| text.len() <= room).unwrap_or_default()
}

/// For a host's system prompt: that the servers' tools are behind `eval`, and what those servers say of themselves.
pub fn instructions(session: &Session) -> String {
    let mut text =
        "`eval` runs code in kernels whose variables persist. Use it to compute, and to work with data and files."
            .to_owned();
    let lang = ["python", "js", "node", "bun"].into_iter().find(|lang| session.kernel_name(lang).is_ok());
    if let Some(lang) = lang.filter(|_| has_tools(session)) {
        text += &format!(" Its cells also call the tools below, as `tools.SERVER.TOOL(...)`. {FINDING} ");
        text += "`tools.describe(\"server\")` gives all of a server's instructions.\n";
        let room = MAX_BYTES - text.len() - 1;
        let said = fitted(session, lang, room / 2, |parts| parts.servers);
        text += &format!("{}\n{said}", fitted(session, lang, room - said.len(), |parts| parts.overview));
    }
    text.trim_end().into()
}
