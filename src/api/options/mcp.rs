//! One entry of the `mcp_servers` option.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use super::values::strings;

/// An MCP server, as in the usual `mcpServers` JSON: a program on its standard streams, or a Streamable HTTP address.
///
/// A program starts in the host's folder and environment, not the session's. Each session, with its forks, has its own.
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
#[expect(clippy::struct_excessive_bools, reason = "each is a key of the entry")]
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
    /// Like `approval`, with patterns as in `exclude`.
    #[serde(rename = "askTools")]
    pub(crate) ask: Vec<String>,
    pub(crate) shared: bool,
    pub(crate) oauth: OAuthClient,
    /// The file that it was read from, for the command that signs in.
    #[serde(rename = "definedIn")]
    pub(crate) defined_in: Option<String>,
    #[serde(skip)]
    pub(crate) has_variables: bool,
    /// Why it can't be used as it was written.
    #[serde(skip)]
    pub(crate) flaw: Option<String>,
}

/// For a server that does not register its clients by itself.
#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct OAuthClient {
    pub(crate) client_id: Option<String>,
    pub(crate) client_secret: Option<String>,
    pub(crate) client_metadata_url: Option<String>,
    pub(crate) redirect_uri: Option<String>,
    pub(crate) scopes: Vec<String>,
}

impl OAuthClient {
    fn read(&mut self, key: &str, value: &Value) -> Result<(), &'static str> {
        match &*plain_key(key) {
            _ if value.is_null() => {}
            "clientid" => self.client_id = Some(text(value)?),
            "clientsecret" => self.client_secret = Some(text(value)?),
            "clientmetadataurl" => self.client_metadata_url = Some(text(value)?),
            "redirecturi" | "callbackurl" => self.redirect_uri = Some(text(value)?),
            "callbackport" => self.redirect_uri = Some(format!("http://localhost:{}/callback", text(value)?)),
            "scope" | "scopes" => {
                let lists = texts(value).or_else(|_| text(value).map(|one| vec![one]))?;
                self.scopes.extend(lists.iter().flat_map(|list| list.split_whitespace()).map(String::from));
            }
            _ => {}
        }
        Ok(())
    }
}

fn plain_key(key: &str) -> String {
    key.replace(['_', '-'], "").to_lowercase()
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

    /// Lets all sessions that define the program alike use one process, and so see each other's state in it.
    pub fn shared(self, shared: bool) -> Self {
        Self { shared, ..self }
    }

    #[cfg(feature = "mcp")]
    pub(crate) fn offers(&self, server: &str, tool: &str) -> bool {
        let names = names_of(server, tool);
        let is_included = |pattern: &String| names.iter().any(|name| is_match(pattern, name));
        self.allow.iter().all(|names| names.iter().any(|name| name == tool))
            && self.include.iter().all(|patterns| patterns.iter().any(is_included))
            && !is_held_back(&self.exclude, &names)
    }

    #[cfg(feature = "mcp")]
    pub(crate) fn needs_approval(&self, server: &str, tool: &str) -> bool {
        self.approval.iter().any(|name| name == tool) || is_held_back(&self.ask, &names_of(server, tool))
    }

    /// Takes one key, under any of the names that agents give it.
    fn read(&mut self, key: &str, value: &Value) -> Result<(), &'static str> {
        match &*plain_key(key) {
            _ if value.is_null() => {}
            "command" if value.is_array() => {
                let mut words = texts(value)?.into_iter();
                self.command = words.next().unwrap_or_default();
                self.args.splice(..0, words);
            }
            "command" | "transport" if let Some(inner) = value.as_object() => {
                inner
                    .iter()
                    .try_for_each(|(key, value)| self.read(if key == "path" { "command" } else { key }, value))?;
            }
            "command" => self.command = text(value)?,
            "args" => self.args.extend(texts(value)?),
            "env" | "environment" => self.env.extend(table(value)?),
            "envfile" => self.env_file = Some(text(value)?),
            "cwd" => self.cwd = Some(text(value)?.into()),
            "type" | "transport" | "transporttype" => self.transport = Some(text(value)?),
            "httpurl" => self.url = Some(text(value)?),
            "url" | "serverurl" => _ = self.url.get_or_insert(text(value)?),
            "headers" | "httpheaders" => self.headers.extend(table(value)?),
            "bearertokenenvvar" => {
                self.headers.insert("Authorization".into(), format!("Bearer ${{env:{}}}", text(value)?));
            }
            "envhttpheaders" => {
                self.headers
                    .extend(table(value)?.into_iter().map(|(header, name)| (header, format!("${{env:{name}:-}}"))));
            }
            "oauth" | "auth" => {
                value.as_object().into_iter().flatten().try_for_each(|(key, value)| self.oauth.read(key, value))?;
            }
            "scopes" => self.oauth.read(key, value)?,
            "definedin" => self.defined_in = Some(text(value)?),
            "shared" => self.shared = switch(value)?,
            "asktools" => self.ask.extend(texts(value)?),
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

/// What the agents call a tool. Each but ours puts `_` for what is no letter or digit.
#[cfg(feature = "mcp")]
fn names_of(server: &str, tool: &str) -> Vec<String> {
    let prefixes = [
        format!("{server}."),
        format!("{server}_"),
        format!("{server}__"),
        format!("mcp_{server}_"),
        format!("mcp__{server}__"),
    ];
    let names = prefixes.map(|prefix| prefix + tool);
    let plain = names.clone().map(|name| name.replace(|each: char| !each.is_ascii_alphanumeric() && each != '-', "_"));
    [tool.into()].into_iter().chain(names).chain(plain).collect()
}

/// A pattern counts even if it was typed carelessly, since no error would tell of the slip.
#[cfg(feature = "mcp")]
fn is_held_back(patterns: &[String], names: &[String]) -> bool {
    patterns.iter().any(|pattern| names.iter().any(|name| is_match(&pattern.to_lowercase(), &name.to_lowercase())))
}

/// A `*` is any text, and a `?` any character. Gemini CLI's patterns may end in arguments, which it ignores too.
#[cfg(feature = "mcp")]
fn is_match(pattern: &str, tool: &str) -> bool {
    wildmatch::WildMatch::new(pattern.split('(').next().unwrap_or_default().trim()).matches(tool)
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
