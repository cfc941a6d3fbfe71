//! Finds the MCP servers in an agent's configuration file. The library reads each entry.

use std::path::{Path, PathBuf};

use jsonc_parser::ParseOptions;
use serde_json::{Map, Value, json};

use crate::cli::failure::Failure;
use crate::cli::text_file;

/// The files whose servers led to this process. A gateway that is in its own file would start itself for ever.
pub const ANCESTORS: &str = "EVALCELL_MCP_FILES";
/// A file in one of these is for the folder above.
const AGENT_FOLDERS: [&str; 3] = [".vscode", ".cursor", ".gemini"];

pub fn servers(path: &Path) -> Result<Value, Failure> {
    let fault = |cause: &dyn std::fmt::Display| Failure::new(format!("{}: {cause}", path.display()));
    let text = text_file::read(path, None, text_file::MAX_BYTES)?;
    let file: Value = jsonc_parser::parse_to_serde_value(
        &crate::json_repair::replace_lone_surrogates(&text),
        &ParseOptions::default(),
    )
    .map_err(|cause| fault(&format!("it is not JSON: {cause}")))?;
    let cwd = std::env::current_dir()?;
    let mut servers = enabled(&file, &cwd).ok_or_else(|| fault(&"it has no `mcpServers` object"))?;

    let own = path.canonicalize().unwrap_or(path.into());
    let mut ancestors: Vec<_> = std::env::split_paths(&std::env::var_os(ANCESTORS).unwrap_or_default()).collect();
    if ancestors.contains(&own) {
        return Err(fault(&"one of its servers is this gateway; remove that entry, or add \"disabled\": true"));
    }
    servers.retain(|_, entry| !reads(entry, &own));
    ancestors.push(own);
    let ancestors = ancestors.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>().join(":");

    let workspace = workspace_of(&std::path::absolute(path)?);
    let is_geminis = std::path::absolute(path)?.parent().is_some_and(|folder| folder.ends_with(".gemini"))
        || path.ends_with("gemini-extension.json");
    let known = known_variables(&file, workspace.as_deref());
    for entry in servers.values_mut().filter(|entry| entry.is_object()) {
        fill_in(entry, &known, is_geminis);
        if let Some((workspace, file)) = workspace.as_ref().zip(entry["envFile"].as_str())
            && !file.starts_with(['$', '~'])
        {
            entry["envFile"] = json!(workspace.join(file).to_string_lossy());
        }
        if entry["env"].is_null() || entry["env"].is_object() {
            entry["env"][ANCESTORS] = json!(ancestors);
        }
    }
    Ok(servers.into())
}

/// Without those that the rest of the file turns off.
fn enabled(file: &Value, cwd: &Path) -> Option<Map<String, Value>> {
    // Claude Code keeps a project's servers apart, and VS Code's settings have them under `mcp`.
    let project = cwd.ancestors().find_map(|folder| file["projects"].get(folder.to_str()?)).unwrap_or(&Value::Null);
    let places = [&file["mcp.servers"], &file["mcp"]["servers"], &file["servers"], &file["mcpServers"]];
    let mut found = places.into_iter().chain([&project["mcpServers"]]).filter_map(Value::as_object).peekable();
    found.peek()?;
    let mut servers: Map<_, _> = found.flat_map(Clone::clone).collect();

    let only = [&file["mcp"]["allowed"], &file["allowMCPServers"]];
    let never = [
        &file["mcp"]["excluded"],
        &file["excludeMCPServers"],
        &file["disabledMcpServers"],
        &file["disabledMcpjsonServers"],
        &project["disabledMcpServers"],
    ];
    servers.retain(|name, entry| {
        let lists = |list: &&Value| (!list.is_null()).then(|| items(list).iter().any(|each| each == name));
        // People write comments as keys.
        !entry.is_string()
            && only.iter().filter_map(lists).all(|is_in| is_in)
            && !never.iter().filter_map(lists).any(|is_in| is_in)
    });
    // Gemini CLI has a list for all servers.
    let excluded = [items(&file["excludeTools"]), items(&file["tools"]["exclude"])].concat();
    for entry in servers.values_mut().filter(|entry| entry.is_object() && !excluded.is_empty()) {
        entry["excludeTools"] = [items(&entry["excludeTools"]), &excluded].concat().into();
    }
    Some(servers)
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
    let args = entry["args"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let words: Vec<_> = args.flat_map(|arg| arg.splitn(2, '=')).collect();
    entry["command"].as_str().is_some_and(|command| command.ends_with("evalcell"))
        && words.windows(2).any(|pair| {
            ["--gateway", "--mcp-config"].contains(&pair[0])
                && Path::new(pair[1]).canonicalize().is_ok_and(|path| path == file)
        })
}

/// The variables whose values only the file or its place gives.
fn known_variables(file: &Value, workspace: Option<&Path>) -> Vec<(String, String)> {
    let inputs = [&file["inputs"], &file["mcp"]["inputs"]].into_iter().filter_map(Value::as_array).flatten();
    let default =
        |input: &Value| Some((format!("${{input:{}}}", input["id"].as_str()?), input["default"].as_str()?.into()));
    let mut known: Vec<_> = inputs.filter_map(default).collect();
    if let Some(workspace) = workspace {
        known.push(("${workspaceFolder}".into(), workspace.display().to_string()));
        known.push((
            "${workspaceFolderBasename}".into(),
            workspace.file_name().unwrap_or_default().display().to_string(),
        ));
    }
    known
}

fn workspace_of(path: &Path) -> Option<PathBuf> {
    let folder = path.parent().filter(|folder| AGENT_FOLDERS.iter().any(|name| folder.ends_with(name)))?;
    // The file in the home folder is for every workspace.
    folder.parent().map(Into::into).filter(|workspace| std::env::home_dir().as_ref() != Some(workspace))
}

/// Gemini CLI alone takes `$NAME` for a variable, if that is set. In any other file it may be a part of a password.
fn with_braces(text: &str) -> String {
    let mut pieces = text.split('$');
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |whole, piece| {
        let (name, rest) = piece
            .split_at(piece.find(|each: char| !each.is_ascii_alphanumeric() && each != '_').unwrap_or(piece.len()));
        let is_name = name.starts_with(|first: char| !first.is_ascii_digit());
        whole + &if is_name { format!("${{{name}:-${name}}}{rest}") } else { format!("${piece}") }
    })
}

fn fill_in(value: &mut Value, known: &[(String, String)], is_geminis: bool) {
    match value {
        Value::String(text) => {
            if is_geminis {
                *text = with_braces(text);
            }
            known.iter().for_each(|(variable, value)| *text = text.replace(variable, value));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| fill_in(item, known, is_geminis)),
        Value::Object(fields) => fields.values_mut().for_each(|field| fill_in(field, known, is_geminis)),
        _ => {}
    }
}
