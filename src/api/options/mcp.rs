//! One entry of the `mcp_servers` option.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use super::values::strings;

/// An MCP server, as in the usual `mcpServers` JSON: a program on its standard streams, or a Streamable HTTP address.
///
/// A program starts in the host's folder and environment, not the session's, since sessions share it.
///
/// Deserializing never fails: an invalid entry is skipped when a session opens. Variables such as `${TOKEN}`
/// are expanded in a deserialized entry, but not in one built with these methods.
///
/// ```
/// let files = evalcell::McpServer::new("mcp-server-filesystem").args(["."]).approval(["write_file"]);
/// let options = evalcell::Options::new().mcp_server("files", files);
/// ```
#[derive(derive_more::Debug, Clone, Default, Serialize)]
#[must_use]
// The other fields may hold secrets.
#[debug("McpServer {{ command: {command:?}, .. }}")]
pub struct McpServer {
    pub(crate) command: String,
    pub(crate) args: Vec<String>,
    pub(crate) env: BTreeMap<String, String>,
    #[serde(rename = "envFile")]
    pub(crate) env_file: Option<String>,
    pub(crate) cwd: Option<PathBuf>,
    #[serde(rename = "type")]
    pub(crate) transport: Option<String>,
    pub(crate) url: Option<String>,
    pub(crate) headers: BTreeMap<String, String>,
    pub(crate) disabled: bool,
    pub(crate) required: bool,
    pub(crate) allow: Option<Vec<String>>,
    /// Unlike `allow`, these two may name tools that the server lacks.
    #[serde(rename = "includeTools")]
    pub(crate) include: Option<Vec<String>>,
    #[serde(rename = "excludeTools")]
    pub(crate) exclude: Vec<String>,
    pub(crate) parallel: Vec<String>,
    pub(crate) approval: Vec<String>,
    #[serde(skip)]
    pub(crate) has_variables: bool,
    /// Why it can't be used as it was written.
    #[serde(skip)]
    pub(crate) flaw: Option<String>,
}

impl McpServer {
    /// Describes a server that runs as a program and speaks on its standard streams.
    pub fn new(command: impl Into<String>) -> Self {
        Self { command: command.into(), ..Self::default() }
    }

    /// Describes a server at an HTTP address. This needs the `mcp-http` feature.
    pub fn http(url: impl Into<String>) -> Self {
        Self { url: Some(url.into()), ..Self::default() }
    }

    /// Adds a header to each request. Its value is redacted as a secret.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.insert(name.into(), value.into());
        self
    }

    /// Sets the program's arguments.
    pub fn args(self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { args: strings(args), ..self }
    }

    /// Sets an environment variable for the program.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Sets the program's working folder.
    pub fn cwd(self, folder: impl Into<PathBuf>) -> Self {
        Self { cwd: Some(folder.into()), ..self }
    }

    /// Offers only these tools of the server.
    pub fn allow(self, tools: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { allow: Some(strings(tools)), ..self }
    }

    /// Lets calls of these tools run at the same time. Read-only tools always can.
    pub fn parallel(self, tools: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { parallel: strings(tools), ..self }
    }

    /// Makes calls of these tools wait for approval.
    pub fn approval(self, tools: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { approval: strings(tools), ..self }
    }

    /// Makes `open` fail if the server can't be used. By default the server is skipped, with a note.
    pub fn required(self, required: bool) -> Self {
        Self { required, ..self }
    }

    #[cfg(feature = "mcp")]
    pub(crate) fn offers(&self, server: &str, tool: &str) -> bool {
        let prefixes = [String::new(), format!("{server}."), format!("{server}__"), format!("mcp__{server}__")];
        let names = prefixes.map(|prefix| prefix + tool);
        let is_included = |pattern: &String| names.iter().any(|name| is_match(pattern, name));
        // An exclusion counts even if it was typed carelessly, since no error would tell of the slip.
        let is_excluded =
            |pattern: &String| names.iter().any(|name| is_match(&pattern.to_lowercase(), &name.to_lowercase()));
        self.allow.iter().all(|names| names.iter().any(|name| name == tool))
            && self.include.iter().all(|patterns| patterns.iter().any(is_included))
            && !self.exclude.iter().any(is_excluded)
    }

    /// Takes one key, under any of the names that agents give it.
    fn read(&mut self, key: &str, value: &Value) -> Result<(), &'static str> {
        match &*key.replace(['_', '-'], "").to_lowercase() {
            _ if value.is_null() => {}
            "command" => self.command = text(value)?,
            "args" => self.args = texts(value)?,
            "env" => self.env.extend(table(value)?),
            "envfile" => self.env_file = Some(text(value)?),
            "cwd" => self.cwd = Some(text(value)?.into()),
            "transport" if value.is_object() => {
                value.as_object().into_iter().flatten().try_for_each(|(key, value)| self.read(key, value))?;
            }
            "type" | "transport" | "transporttype" => self.transport = Some(text(value)?),
            "httpurl" => self.url = Some(text(value)?),
            "url" | "serverurl" => _ = self.url.get_or_insert(text(value)?),
            "headers" => self.headers.extend(table(value)?),
            "disabled" => self.disabled |= switch(value)?,
            "enabled" => self.disabled |= !switch(value)?,
            "required" => self.required = switch(value)?,
            "allow" => self.allow = Some(texts(value)?),
            "parallel" => self.parallel = texts(value)?,
            "approval" => self.approval = texts(value)?,
            "includetools" | "allowedtools" | "enabledtools" | "tools" => {
                let earlier = self.include.replace(texts(value)?);
                if earlier.is_some() {
                    return Err("is a second list of tools to include; keep one");
                }
            }
            "excludetools" | "disabledtools" => self.exclude.extend(texts(value)?),
            "sandboxenabled" if switch(value)? => return Err("asks for a sandbox, which servers don't have here"),
            other if may_narrow(other) => {
                return Err(
                    "is not known, and may be meant to limit its tools; write `allow`, `excludeTools` or `approval`",
                );
            }
            // Such as `timeout` and `autoApprove`, which are for another agent.
            _ => {}
        }
        Ok(())
    }
}

/// A `*` is any text. Gemini CLI's patterns may end in arguments, which it ignores too.
#[cfg(feature = "mcp")]
fn is_match(pattern: &str, tool: &str) -> bool {
    let pattern = pattern.split('(').next().unwrap_or_default().trim();
    match pattern.split('*').collect::<Vec<_>>()[..] {
        [start, ref inner @ .., end] => {
            let middle = tool.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
            middle
                .and_then(|middle| inner.iter().try_fold(middle, |rest, part| Some(rest.split_once(part)?.1)))
                .is_some()
        }
        _ => pattern == tool,
    }
}

/// To ignore such a key, as a mistyped `allow`, would offer tools that the user meant to hold back.
fn may_narrow(key: &str) -> bool {
    const KEYS: [&str; 9] = [
        "allow",
        "approval",
        "deny",
        "disabled",
        "include",
        "exclude",
        "includetools",
        "excludetools",
        "disabledtools",
    ];
    const OTHER_NAMES: [&str; 9] =
        ["allow", "black", "block", "deni", "deny", "requireapproval", "toolfilter", "toolconfiguration", "white"];
    let is_near = |known: &&str| strsim::damerau_levenshtein(key, known) <= 1 + known.len() / 8;
    let is_other_name = OTHER_NAMES.contains(&key.trim_end_matches("ed").trim_end_matches("list"));
    key.len() < 40 && (key.ends_with("tools") || is_other_name || KEYS.iter().any(is_near))
}

/// People write a port or a switch with no quotes.
fn text(value: &Value) -> Result<String, &'static str> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err("has something else where a string belongs"),
    }
}

fn texts(value: &Value) -> Result<Vec<String>, &'static str> {
    value.as_array().ok_or("must be a list of strings")?.iter().map(text).collect()
}

fn table(value: &Value) -> Result<BTreeMap<String, String>, &'static str> {
    let entries = value.as_object().ok_or("must be an object of strings")?.iter();
    entries.filter(|(_, value)| !value.is_null()).map(|(name, value)| Ok((name.clone(), text(value)?))).collect()
}

fn switch(value: &Value) -> Result<bool, &'static str> {
    text(value).ok().and_then(|text| text.parse().ok()).ok_or("must be true or false")
}

impl<'de> Deserialize<'de> for McpServer {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let entry = Value::deserialize(from)?;
        let mut server = Self { has_variables: true, ..Self::default() };
        let mut flaw = None;
        for (key, value) in entry.as_object().unwrap_or(&Map::new()) {
            if let Err(fault) = server.read(key, value) {
                flaw.get_or_insert(format!("its key `{key:.80}` {fault}"));
            }
        }
        // Nothing else of it is kept, so that it can't start even if it is serialised and read again.
        let Self { disabled, required, .. } = server;
        Ok(if flaw.is_some() { Self { disabled, required, flaw, ..Self::default() } } else { server })
    }
}
