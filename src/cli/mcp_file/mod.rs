//! Finds the MCP servers in an agent's configuration file. The library reads each entry.

mod switches;
mod variables;

use std::path::{Path, PathBuf};

use jsonc_parser::ParseOptions;
use serde_json::{Map, Value, json};

use self::variables::Variables;
use crate::cli::failure::Failure;
use crate::cli::text_file;

/// The files whose servers led to this process. A gateway that is in its own file would start itself for ever.
pub const ANCESTORS: &str = "EVALCELL_MCP_FILES";
/// A file in one of these is for the folder above.
const AGENT_FOLDERS: [&str; 7] = [".vscode", ".cursor", ".gemini", ".codex", ".zed", ".opencode", ".roo"];
/// A file with one of these names is for its own folder.
const PROJECT_FILES: [&str; 3] = [".mcp.json", "opencode.json", "opencode.jsonc"];

/// Whose file it is. They differ in their variables, and in how they turn a tool off.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Agent {
    Claude,
    Codex,
    Gemini,
    Opencode,
    Zed,
    Other,
}

struct AgentFile {
    agent: Agent,
    /// A full path.
    path: PathBuf,
    content: Value,
    /// The folder that it is for, unless it is for all.
    project: Option<PathBuf>,
}

pub fn servers(path: &Path) -> Result<Map<String, Value>, Failure> {
    let fault = |cause: &str| Failure::new(format!("{}: {cause}", path.display()));
    let file = AgentFile::read(path)?;
    let mut servers = file.entries().ok_or_else(|| {
        fault("it has no servers; give it `mcpServers`, or Codex's `mcp_servers`, opencode's `mcp` or Zed's `context_servers`")
    })?;
    let own = path.canonicalize().unwrap_or(path.into());
    let mut ancestors: Vec<_> = std::env::split_paths(&std::env::var_os(ANCESTORS).unwrap_or_default()).collect();
    if ancestors.contains(&own) {
        return Err(fault("one of its servers is this gateway; remove that entry, or add \"disabled\": true"));
    }
    // People write comments as keys.
    servers.retain(|_, entry| !entry.is_string() && !reads(entry, &own));
    ancestors.push(own);
    let ancestors = ancestors.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>().join(":");

    let variables = Variables::of(&file);
    for (name, entry) in servers.iter_mut().filter(|(_, entry)| entry.is_object()) {
        variables.fill_in(entry).map_err(|cause| fault(&format!("the server `{name}`: {cause}")))?;
        if let Some(project) = &file.project {
            start_in(entry, project);
        }
        if entry["env"].is_null() || entry["env"].is_object() {
            entry["env"][ANCESTORS] = json!(ancestors);
        }
        entry["definedIn"] = json!(file.path.to_string_lossy());
    }
    switches::apply(&file, &mut servers)?;
    Ok(servers)
}

impl AgentFile {
    fn read(path: &Path) -> Result<Self, Failure> {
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
            () => Agent::Other,
        };
        let depth = if AGENT_FOLDERS.into_iter().any(is_in) { Some(2) } else { is_named(&PROJECT_FILES).then_some(1) };
        // A file in the home folder, or in the user's settings, is for every project.
        let is_project =
            |folder: &&Path| std::env::home_dir().as_deref() != Some(folder) && !folder.ends_with(".config/opencode");
        let project = depth.and_then(|depth| path.ancestors().nth(depth)).filter(is_project).map(Into::into);
        Ok(Self { agent, path, content, project })
    }

    fn entries(&self) -> Option<Map<String, Value>> {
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
fn claudes_project<'a>(file: &'a Value, folder: &Path) -> &'a Value {
    folder.ancestors().find_map(|folder| file["projects"].get(folder.to_str()?)).unwrap_or(&Value::Null)
}

/// Reads TOML, or JSON with comments.
fn parse(path: &Path) -> Result<Value, Failure> {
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

/// A project's entries name files relative to it.
fn start_in(entry: &mut Value, project: &Path) {
    for (key, usual) in [("envFile", None), ("cwd", Some(""))] {
        if let Some(path) = entry[key].as_str().or(usual).filter(|path| !path.starts_with(['$', '~'])) {
            let path: PathBuf = project.join(path).components().collect();
            entry[key] = json!(path.to_string_lossy());
        }
    }
}

/// People write one name with no brackets.
fn items(list: &Value) -> &[Value] {
    match list {
        Value::Null => &[],
        Value::Array(items) => items,
        one => std::slice::from_ref(one),
    }
}

/// Whether the entry is a gateway to this file.
fn reads(entry: &Value, file: &Path) -> bool {
    let command = if entry["command"].is_object() {
        [&entry["command"]["path"], &entry["command"]["args"]]
    } else {
        [&entry["command"], &entry["args"]]
    };
    let words: Vec<_> =
        command.into_iter().flat_map(items).filter_map(Value::as_str).flat_map(|word| word.splitn(2, '=')).collect();
    words.first().is_some_and(|command| command.ends_with("evalcell"))
        && words.windows(2).any(|pair| {
            ["--gateway", "--mcp-config"].contains(&pair[0])
                && Path::new(pair[1]).canonicalize().is_ok_and(|path| path == file)
        })
}
