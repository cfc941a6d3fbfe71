//! What a session's options resolve to: a workspace, full paths and a redactor.

mod env_file;
mod expand;
mod mcp;
mod secrets;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::mcp::Endpoint;
#[cfg(feature = "mcp")]
pub(crate) use self::mcp::Program;
#[cfg(feature = "mcp-http")]
pub(crate) use self::mcp::SignIn;
#[cfg(feature = "cli")]
pub(crate) use self::mcp::oauth_client;
use crate::api::error::Error;
use crate::api::options::{Command, Env, Options, time_limit};
use crate::output::{Output, Redactor, SpillFolder};
use crate::sandbox::{Policy, Rights};
use crate::workspace::{Workspace, absolute};

#[derive(derive_more::Debug, Clone)]
#[debug("{options:?}")]
pub(crate) struct Config {
    /// As they were given, and checked.
    pub(crate) options: Options,
    pub(crate) workspace: Workspace,
    pub(crate) redactor: Redactor,
    /// The MCP servers that are not disabled: how to reach each, or why that can't be done.
    pub(crate) endpoints: Arc<BTreeMap<String, Result<Endpoint, String>>>,
    pub(crate) state_dir: Option<PathBuf>,
    spill_dir: Option<PathBuf>,
}

impl Config {
    /// It reads the file system.
    pub(crate) fn new(mut options: Options) -> Result<Self, Error> {
        check(&options)?;
        let cwd = absolute("cwd", options.cwd.as_deref().unwrap_or(".".as_ref()))?;
        let servers = options.mcp_servers.iter().filter(|(_, server)| !server.disabled);
        let endpoints: BTreeMap<_, _> =
            servers.map(|(name, server)| (name.clone(), Endpoint::new(name, server, &options, &cwd))).collect();
        options.secret_files.extend(endpoints.values().flatten().filter_map(Endpoint::env_file));
        let workspace = Workspace::new(&options)?;
        let mut secrets = options.redact.clone();
        secrets.extend(endpoints.values().flatten().flat_map(Endpoint::secrets));
        Ok(Self {
            workspace,
            redactor: Redactor::new(&secrets)?,
            endpoints: Arc::new(endpoints),
            state_dir: options.state_dir.as_ref().map(|folder| absolute("state_dir", folder)).transpose()?,
            spill_dir: options.spill_dir.as_ref().map(|folder| absolute("spill_dir", folder)).transpose()?,
            options,
        })
    }

    pub(crate) fn sandbox(&self) -> Option<&Arc<Policy>> {
        self.workspace.sandbox.as_ref()
    }

    /// `None` with no sandbox. It blocks briefly.
    pub(crate) fn rights(&self) -> Option<Rights> {
        self.sandbox().map(|sandbox| sandbox.rights(self.spill_dir.as_deref()))
    }

    /// How long the variables may take to be saved in `state_dir`, or to come back. A close waits for it, so it is finite.
    pub(crate) fn save_limit(&self) -> Duration {
        let longer = time_limit(self.options.timeout_ms).zip(time_limit(self.options.start_timeout_ms));
        longer.map_or(Duration::from_mins(10), |(cell, start)| cell.max(start))
    }

    pub(crate) fn spill_folder(&self) -> Option<SpillFolder> {
        Some(SpillFolder {
            path: self.spill_dir.clone()?,
            sandbox: self.sandbox().cloned(),
            max_bytes: self.options.max_spill_bytes,
            max_total_bytes: self.options.max_total_spill_bytes,
        })
    }

    /// A place for one instance's output.
    pub(crate) fn output(&self) -> Output {
        Output::new(&self.options, self.redactor.clone(), self.spill_folder())
    }
}

/// Checks what the types can't.
fn check(options: &Options) -> Result<(), Error> {
    check_env("env", &options.env)?;
    check_env("inherit_env", &options.inherited_env)?;
    check_command("worker_command", options.worker_command.as_ref().map(Command::words))?;
    for (name, kernel) in &options.kernels {
        check_env(&format!("kernels.{name}.env"), &kernel.env)?;
        check_command(&format!("kernels.{name}.command"), kernel.command.as_ref().map(Command::words))?;
    }
    let is_mark =
        |mark: &String| (8..=64).contains(&mark.len()) && mark.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if !options.rich_mark.iter().all(is_mark) {
        return Err(Error::invalid("rich_mark: give 8 to 64 random letters and digits"));
    }
    if options.max_concurrent_calls == 0 {
        return Err(Error::invalid("max_concurrent_calls: no call could run with 0; give 1 or more"));
    }
    Ok(())
}

fn check_env(option: &str, env: &Env) -> Result<(), Error> {
    for (name, value) in env {
        if name.is_empty() || name.contains(['=', '\0']) || value.as_ref().is_some_and(|v| v.contains('\0')) {
            return Err(Error::invalid(format!(
                "{option}: can't set {name:?}; a name is not empty and has no `=`, and neither it nor a value has a NUL"
            )));
        }
    }
    Ok(())
}

fn check_command(option: &str, command: Option<&[String]>) -> Result<(), Error> {
    match command {
        Some(words) if words.first().is_none_or(String::is_empty) || words.iter().any(|w| w.contains('\0')) => {
            Err(Error::invalid(format!("{option}: give a program and then its arguments, with no NUL in them")))
        }
        _ => Ok(()),
    }
}
