//! Finds the MCP servers in an agent's configuration file. The library reads each entry.

mod agent_file;
mod switches;
mod variables;

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use self::agent_file::{AgentFile, items};
use self::variables::Variables;
use crate::cli::failure::Failure;

/// The files whose servers led to this process. A gateway that is in its own file would start itself for ever.
pub const ANCESTORS: &str = "EVALCELL_MCP_FILES";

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

/// A project's entries name files relative to it.
fn start_in(entry: &mut Value, project: &Path) {
    for (key, usual) in [("envFile", None), ("cwd", Some(""))] {
        if let Some(path) = entry[key].as_str().or(usual).filter(|path| !path.starts_with(['$', '~'])) {
            let path: PathBuf = project.join(path).components().collect();
            entry[key] = json!(path.to_string_lossy());
        }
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
