//! One entry of the `mcp_servers` option.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::strings;
use crate::api::error::Error;

/// An MCP server that speaks over its standard streams, as in the usual `mcpServers` JSON.
///
/// It starts in the host's folder and environment, not the session's, since sessions share it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct McpServer {
    pub(crate) command: String,
    pub(crate) args: Vec<String>,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) cwd: Option<PathBuf>,
    #[serde(rename = "type", alias = "transportType")]
    transport: Option<String>,
    url: Option<String>,
    pub(crate) disabled: bool,
    pub(crate) allow: Option<Vec<String>>,
    pub(crate) parallel: Vec<String>,
    pub(crate) approval: Vec<String>,
    /// Keys that agents keep in the same object. Any other is refused, so that a mistyped `allow` allows nothing.
    #[serde(rename = "autoApprove", alias = "alwaysAllow", skip_serializing)]
    _approved_there: IgnoredAny,
    #[serde(rename = "timeout", skip_serializing)]
    _timeout_there: IgnoredAny,
    #[serde(rename = "description", skip_serializing)]
    _description: IgnoredAny,
    #[serde(rename = "headers", skip_serializing)]
    _headers: IgnoredAny,
    #[serde(rename = "trust", skip_serializing)]
    _trusted_there: IgnoredAny,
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

    pub(crate) fn check(&self, name: &str) -> Result<(), Error> {
        let is_stdio = self.url.is_none() && self.transport.as_deref().is_none_or(|transport| transport == "stdio");
        if !self.disabled && (name.is_empty() || self.command.is_empty() || !is_stdio) {
            return Err(Error::invalid(format!(
                "mcp_servers.{name}: only stdio servers are supported; give a name and a `command`, and no `url`"
            )));
        }
        Ok(())
    }
}

/// It leaves out the arguments, the variables and the address, which may hold secrets.
impl fmt::Debug for McpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("McpServer").field("command", &self.command).finish_non_exhaustive()
    }
}
