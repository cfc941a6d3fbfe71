//! Rewrites each agent's own variables in an entry to the `${NAME}` that the library expands.
//!
//! # Variables in an MCP configuration
//!
//! These are replaced in a value:
//!
//! - **`${NAME}`, `${env:NAME}`:** The variable. If it is unset, the server is left out. In `args`, a script keeps a
//!   name that it assigns, or an unset one in lower case.
//! - **`${NAME:-default}`:** The default, if the variable is unset or empty.
//! - **`$NAME`:** In Gemini CLI's files, the variable if it is set. In any other, it stays as it is.
//! - **`~`, at the start of a path:** The home folder.
//! - **`${$}`:** A `$` that begins no variable.
//! - **`${workspaceFolder}`:** The file's project, or else the session's `cwd`.
//! - **`${workspaceFolderBasename}`, `${userHome}`, `${pathSeparator}`:** As in VS Code.
//! - **`${input:id}`:** The input's `default`. With none, the server is left out: write `${env:NAME}`.
//!
//! Nothing is expanded in an `envFile`. Codex's and Zed's files have only `~`, and opencode's also `{env:NAME}` and
//! `{file:PATH}`.

use std::path::Path;

use serde_json::Value;

use super::agent_file::{Agent, AgentFile};
use crate::cli::text_file;

/// The library turns this into a `$`, and does not read on from it.
const DOLLAR: &str = "${$}";
const MAX_FILE_BYTES: u64 = 1 << 20;

pub(super) struct Variables<'a> {
    file: &'a AgentFile,
    /// Those whose values only the file or its place gives.
    known: Vec<(String, String)>,
}

impl<'a> Variables<'a> {
    pub(super) fn of(file: &'a AgentFile) -> Self {
        let inputs =
            [&file.content["inputs"], &file.content["mcp"]["inputs"]].into_iter().filter_map(Value::as_array).flatten();
        let default =
            |input: &Value| Some((format!("${{input:{}}}", input["id"].as_str()?), input["default"].as_str()?.into()));
        let mut known: Vec<_> = inputs.filter_map(default).collect();
        if let Some(project) = &file.project {
            known.push(("${workspaceFolder}".into(), project.display().to_string()));
            known.push((
                "${workspaceFolderBasename}".into(),
                project.file_name().unwrap_or_default().display().to_string(),
            ));
        }
        Self { file, known }
    }

    pub(super) fn fill_in(&self, value: &mut Value) -> Result<(), String> {
        match value {
            Value::String(text) => {
                *text = match self.file.agent {
                    Agent::Gemini => with_braces(text),
                    // These expand no `${NAME}`, so it may be a part of a password or a script.
                    Agent::Codex | Agent::Zed => literal(text),
                    Agent::Opencode => from_opencode(&literal(text), &self.file.path)?,
                    Agent::Claude | Agent::Cursor | Agent::Other => std::mem::take(text),
                };
                self.known.iter().for_each(|(variable, value)| *text = text.replace(variable, &literal(value)));
                Ok(())
            }
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.fill_in(item)),
            Value::Object(fields) => fields.values_mut().try_for_each(|field| self.fill_in(field)),
            _ => Ok(()),
        }
    }
}

fn literal(text: &str) -> String {
    text.replace("${", &format!("{DOLLAR}{{"))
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

/// opencode has `{env:NAME}`, which is empty if it is unset, and `{file:PATH}`.
fn from_opencode(text: &str, config: &Path) -> Result<String, String> {
    let mut pieces = text.split('{');
    let mut whole = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (inside, rest) = piece.split_once('}').unwrap_or_default();
        whole += &match inside.split_once(':') {
            Some(("env", name)) => format!("${{env:{name}:-}}{rest}"),
            Some(("file", path)) => {
                let in_home = path.strip_prefix("~/").and_then(|path| Some(std::env::home_dir()?.join(path)));
                let path = in_home.unwrap_or_else(|| config.with_file_name(path));
                literal(text_file::read(&path, None, MAX_FILE_BYTES).map_err(|failure| failure.message)?.trim()) + rest
            }
            _ => format!("{{{piece}"),
        };
    }
    Ok(whole)
}
