//! One entry of the `mcp_servers` option.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::api::error::Error;

/// An MCP server that speaks over its standard streams, as in the usual `mcpServers` JSON.
///
/// It starts in the host's folder and environment, not the session's, since sessions share it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct McpServer {
    command: String,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    cwd: Option<PathBuf>,
    #[serde(rename = "type", alias = "transportType")]
    transport: Option<String>,
    url: Option<String>,
    pub(crate) disabled: bool,
    pub(crate) allow: Option<Vec<String>>,
    pub(crate) parallel: Vec<String>,
    pub(crate) approval: Vec<String>,
    /// Keys that agents keep in the same object. Any other is refused, so that a mistyped `allow` allows nothing.
    #[serde(rename = "autoApprove", alias = "alwaysAllow")]
    _approved_there: IgnoredAny,
    #[serde(rename = "timeout")]
    _timeout_there: IgnoredAny,
    #[serde(rename = "description")]
    _description: IgnoredAny,
    #[serde(rename = "headers")]
    _headers: IgnoredAny,
    #[serde(rename = "trust")]
    _trusted_there: IgnoredAny,
}

/// What makes two definitions one server.
#[cfg(feature = "mcp")]
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct McpLaunch {
    pub(crate) command: String,
    pub(crate) args: Vec<String>,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) cwd: Option<PathBuf>,
}

fn strings(items: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    items.into_iter().map(Into::into).collect()
}

impl McpServer {
    /// The server that this program is.
    pub fn new(command: impl Into<String>) -> Self {
        Self { command: command.into(), ..Self::default() }
    }

    /// The program's arguments.
    pub fn args(self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { args: strings(args), ..self }
    }

    /// Adds a variable to its environment.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Its working folder.
    pub fn cwd(self, folder: impl Into<PathBuf>) -> Self {
        Self { cwd: Some(folder.into()), ..self }
    }

    /// Offers only these of its tools.
    pub fn allow(self, tools: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { allow: Some(strings(tools)), ..self }
    }

    /// Lets calls of these tools overlap, as those of its read-only tools do.
    pub fn parallel(self, tools: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { parallel: strings(tools), ..self }
    }

    /// Makes calls of these tools wait for approval.
    pub fn approval(self, tools: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { approval: strings(tools), ..self }
    }

    pub(super) fn check(&self, name: &str) -> Result<(), Error> {
        let is_stdio = self.url.is_none() && self.transport.as_deref().is_none_or(|transport| transport == "stdio");
        if !self.disabled && (name.is_empty() || self.command.is_empty() || !is_stdio) {
            return Err(Error::invalid(format!(
                "mcp_servers.{name}: only stdio servers are supported; give a name and a `command`, and no `url`"
            )));
        }
        Ok(())
    }

    #[cfg(feature = "mcp")]
    pub(crate) fn launch(&self) -> McpLaunch {
        McpLaunch {
            command: self.command.clone(),
            args: self.args.clone(),
            env: self.env.clone(),
            cwd: self.cwd.clone(),
        }
    }
}
