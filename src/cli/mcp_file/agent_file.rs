//! Reads an agent's file, and tells whose it is.

use std::path::{Path, PathBuf};

use jsonc_parser::ParseOptions;
use serde_json::{Map, Value};

use crate::cli::failure::Failure;
use crate::cli::text_file;

/// A file in one of these is for the folder above.
const AGENT_FOLDERS: [&str; 7] = [".vscode", ".cursor", ".gemini", ".codex", ".zed", ".opencode", ".roo"];

/// A file with one of these names is for its own folder.
const PROJECT_FILES: [&str; 3] = [".mcp.json", "opencode.json", "opencode.jsonc"];

/// Whose file it is. They differ in their variables, and in how they turn a tool off.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Agent {
    Claude,
    Codex,
    Cursor,
    Gemini,
    Opencode,
    Zed,
    Other,
}

pub(super) struct AgentFile {
    pub(super) agent: Agent,
    /// A full path.
    pub(super) path: PathBuf,
    pub(super) content: Value,
    /// The folder that it is for, unless it is for all.
    pub(super) project: Option<PathBuf>,
}

impl AgentFile {
    pub(super) fn read(path: &Path) -> Result<Self, Failure> {
        let content = parse(path)?;
        let path = std::path::absolute(path)?;
        let is_in = |name| path.parent().is_some_and(|folder| folder.ends_with(name));
        let is_named = |names: &[&str]| names.iter().any(|name| path.ends_with(name));
        let is_opencodes = [&content["mcp"], &content["mcp"]["servers"]]
            .into_iter()
            .filter_map(Value::as_object)
            .flat_map(Map::values)
            .any(|entry| entry["type"] == "local" || entry["type"] == "remote");
        let agent = match () {
            () if content["mcp_servers"].is_object() => Agent::Codex,
            () if content["context_servers"].is_object() => Agent::Zed,
            () if is_opencodes && content["mcpServers"].is_null() && !is_in(".vscode") => Agent::Opencode,
            () if is_in(".gemini") || is_named(&["gemini-extension.json"]) => Agent::Gemini,
            () if is_named(&[".mcp.json", ".claude.json"]) => Agent::Claude,
            () if is_in(".cursor") => Agent::Cursor,
            () => Agent::Other,
        };
        let depth = if AGENT_FOLDERS.into_iter().any(is_in) { Some(2) } else { is_named(&PROJECT_FILES).then_some(1) };
        // A file in the home folder, or in the user's settings, is for every project.
        let is_project =
            |folder: &&Path| std::env::home_dir().as_deref() != Some(folder) && !folder.ends_with(".config/opencode");
        let project = depth.and_then(|depth| path.ancestors().nth(depth)).filter(is_project).map(Into::into);
        Ok(Self { agent, path, content, project })
    }

    pub(super) fn entries(&self) -> Option<Map<String, Value>> {
        let file = &self.content;
        let here = std::env::current_dir().unwrap_or_default();
        let places = match self.agent {
            Agent::Codex => vec![&file["mcp_servers"]],
            Agent::Zed => vec![&file["context_servers"]],
            Agent::Opencode if !file["mcp"]["servers"].is_object() => vec![&file["mcp"]],
            _ => {
                let own = &claudes_project(file, &here)["mcpServers"];
                vec![&file["mcp.servers"], &file["mcp"]["servers"], &file["servers"], &file["mcpServers"], own]
            }
        };
        let mut found = places.into_iter().filter_map(Value::as_object).peekable();
        found.peek()?;
        Some(found.flat_map(Clone::clone).collect())
    }
}

/// Claude Code keeps each project's servers and switches in the user's file.
pub(super) fn claudes_project<'a>(file: &'a Value, folder: &Path) -> &'a Value {
    folder.ancestors().find_map(|folder| file["projects"].get(folder.to_str()?)).unwrap_or(&Value::Null)
}

/// Reads TOML, or JSON with comments.
pub(super) fn parse(path: &Path) -> Result<Value, Failure> {
    let text = text_file::read(path, None, text_file::MAX_BYTES)?;
    let parsed = if path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml")) {
        // The parser's full message quotes the line, which may hold a key.
        toml::from_str(&text).map_err(|cause: toml::de::Error| {
            let line =
                cause.span().and_then(|span| text.get(..span.start)).map_or(1, |before| before.split('\n').count());
            format!("it is not TOML: {} on line {line}", cause.message())
        })
    } else {
        let text = crate::json_repair::replace_lone_surrogates(&text);
        jsonc_parser::parse_to_serde_value(&text, &ParseOptions::default())
            .map_err(|cause| format!("it is not JSON: {cause}"))
    };
    parsed.map_err(|cause| Failure::new(format!("{}: {cause}", path.display())))
}

/// People write one name with no brackets.
pub(super) fn items(list: &Value) -> &[Value] {
    match list {
        Value::Null => &[],
        Value::Array(items) => items,
        one => std::slice::from_ref(one),
    }
}
