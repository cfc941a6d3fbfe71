//! What a session's options resolve to: full paths, a live sandbox, a redactor.

mod env_file;
mod expand;
mod mcp;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::mcp::Endpoint;
#[cfg(feature = "mcp")]
pub(crate) use self::mcp::Program;
use crate::api::error::Error;
use crate::api::options::{Env, Options, time_limit};
use crate::output::{Output, Redactor, SpillFolder};
use crate::process::sandbox::{Confinement, PrivateFolder, Rights, is_inherited};

#[derive(Clone)]
pub(crate) struct Config {
    /// As they were given, and checked.
    pub(crate) options: Options,
    pub(crate) cwd: PathBuf,
    /// Changes to this process's environment, for every kernel.
    pub(crate) env: Env,
    pub(crate) sandbox: Option<Arc<Confinement>>,
    pub(crate) redactor: Redactor,
    /// The MCP servers that are not disabled: how to reach each, or why that can't be done.
    pub(crate) endpoints: Arc<BTreeMap<String, Result<Endpoint, String>>>,
    pub(crate) state_dir: Option<PathBuf>,
    spill_dir: Option<PathBuf>,
    /// The `TMPDIR` of a private fork, and of its own forks.
    private_folder: Option<Arc<PrivateFolder>>,
}

impl Config {
    /// It reads the file system.
    pub(crate) fn new(options: Options) -> Result<Self, Error> {
        check(&options)?;
        let cwd = working_folder(options.cwd.as_deref().unwrap_or(Path::new(".")))?;
        let sandbox = options.sandbox.as_ref().map(|sandbox| Confinement::new(sandbox, &cwd)).transpose()?;
        let mut env = options.inherited_env.clone();
        if let Some(sandbox) = &options.sandbox {
            env.retain(|name, _| is_inherited(name, sandbox.network));
        }
        env.extend(options.env.clone());
        let servers = options.mcp_servers.iter().filter(|(_, server)| !server.disabled);
        let endpoints: BTreeMap<_, _> =
            servers.map(|(name, server)| (name.clone(), Endpoint::new(server, &options, &cwd))).collect();
        let mut secrets = options.redact.clone();
        secrets.extend(endpoints.values().flatten().flat_map(Endpoint::secrets));
        Ok(Self {
            cwd,
            env,
            sandbox: sandbox.map(Arc::new),
            redactor: Redactor::new(&secrets)?,
            endpoints: Arc::new(endpoints),
            state_dir: options.state_dir.as_ref().map(|folder| absolute("state_dir", folder)).transpose()?,
            spill_dir: options.spill_dir.as_ref().map(|folder| absolute("spill_dir", folder)).transpose()?,
            private_folder: None,
            options,
        })
    }

    /// A private fork that has a `cwd` is confined to it. It blocks briefly.
    pub(crate) fn for_fork(&self, name: Option<String>, cwd: Option<&Path>, is_private: bool) -> Result<Self, Error> {
        let mut fork = self.clone();
        fork.options.name = name.or(fork.options.name);
        fork.cwd = working_folder(cwd.unwrap_or(&self.cwd))?;
        if let Some(sandbox) = &self.sandbox {
            sandbox.check_cwd(&fork.cwd)?;
        }
        if is_private {
            let folder = Arc::new(PrivateFolder::new(self.sandbox.clone())?);
            if let Some(sandbox) = &self.sandbox {
                fork.sandbox = Some(Arc::new(sandbox.for_private_fork(folder.clone(), cwd.and(Some(&fork.cwd)))?));
            }
            fork.private_folder = Some(folder);
        }
        Ok(fork)
    }

    /// The same, with a sandbox whose `HOME` and `TMPDIR` are this folder.
    pub(crate) fn with_home(&self, home: PathBuf) -> Self {
        Self { sandbox: self.sandbox.as_ref().map(|sandbox| Arc::new(sandbox.with_home(home))), ..self.clone() }
    }

    /// The variables that lead a private fork's kernels to its own folder.
    pub(crate) fn private_env(&self) -> BTreeMap<String, String> {
        let Some(folder) = &self.private_folder else { return BTreeMap::new() };
        let is_home = self.sandbox.is_some() && !self.env.contains_key("HOME");
        let names = ["TMPDIR"].into_iter().chain(is_home.then_some("HOME"));
        names.map(|name| (name.to_owned(), folder.path().display().to_string())).collect()
    }

    /// What the installer finds its settings by. A `HOME` in `env` is for cells, and may be theirs to write.
    pub(crate) fn installer_env(&self) -> Env {
        let given = self.options.env.iter().filter(|(name, _)| *name != "HOME");
        self.options.inherited_env.iter().chain(given).map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    /// Where to put files that pass between the host and a kernel.
    pub(crate) fn exchange(&self) -> PathBuf {
        self.sandbox.as_ref().map_or_else(std::env::temp_dir, |sandbox| sandbox.exchange().into())
    }

    /// `None` with no sandbox. It blocks briefly.
    pub(crate) fn rights(&self) -> Option<Rights> {
        self.sandbox.as_ref().map(|sandbox| sandbox.rights(self.spill_dir.as_deref()))
    }

    /// How long the variables may take to be saved in `state_dir`, or to come back. A close waits for it, so it is finite.
    pub(crate) fn save_limit(&self) -> Duration {
        let longer = time_limit(self.options.timeout_ms).zip(time_limit(self.options.start_timeout_ms));
        longer.map_or(Duration::from_mins(10), |(cell, start)| cell.max(start))
    }

    pub(crate) fn spill_folder(&self) -> Option<SpillFolder> {
        Some(SpillFolder {
            path: self.spill_dir.clone()?,
            sandbox: self.sandbox.clone(),
            max_bytes: self.options.max_spill_bytes,
            max_total_bytes: self.options.max_total_spill_bytes,
        })
    }

    /// A place for one instance's output.
    pub(crate) fn output(&self) -> Output {
        Output::new(&self.options, self.redactor.clone(), self.spill_folder())
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.options.fmt(f)
    }
}

/// Checks what the types can't.
fn check(options: &Options) -> Result<(), Error> {
    check_env("env", &options.env)?;
    check_env("inherit_env", &options.inherited_env)?;
    check_command("worker_command", options.worker_command.as_deref())?;
    for (name, kernel) in &options.kernels {
        check_env(&format!("kernels.{name}.env"), &kernel.env)?;
        check_command(&format!("kernels.{name}.command"), kernel.command.as_deref())?;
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

fn working_folder(path: &Path) -> Result<PathBuf, Error> {
    let cwd = absolute("cwd", path)?;
    if !cwd.is_dir() {
        return Err(Error::invalid(format!("cwd: {} is not a folder; create it or name another", cwd.display())));
    }
    Ok(cwd)
}

fn absolute(option: &str, path: &Path) -> Result<PathBuf, Error> {
    std::path::absolute(path).map_err(|cause| {
        Error::invalid(format!("{option}: can't resolve `{}` ({cause}); give a full path", path.display()))
    })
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
