//! A session's options, under the names that every front shares.

mod kernel;
mod mcp;
mod sandbox;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Deserializer};

pub use self::kernel::KernelOptions;
#[cfg(feature = "mcp")]
pub(crate) use self::mcp::McpLaunch;
pub use self::mcp::McpServer;
pub use self::sandbox::Sandbox;
use crate::api::error::Error;
use crate::api::tool::{Approval, Approver, Tool, ToolCall};
use crate::output::Redactor;
use crate::process::sandbox::{Cage, PrivateFolder};

const KIB: u64 = 1024;
const MIB: u64 = 1024 * KIB;

/// Variables to set, or with `None` to remove.
pub(crate) type Env = BTreeMap<String, Option<String>>;

/// How a session runs its cells. For a time, or for memory, 0 means no limit.
///
/// It deserialises from the object that `open` and `--config` take, and refuses unknown names.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct Options {
    #[serde(skip)]
    pub(crate) name: Option<String>,
    pub(crate) timeout_ms: u64,
    pub(crate) deadline_ms: Option<u64>,
    pub(crate) grace_ms: u64,
    pub(crate) start_timeout_ms: u64,
    pub(crate) idle_timeout_ms: u64,
    pub(crate) max_source_bytes: u64,
    pub(crate) max_stdout_bytes: u64,
    pub(crate) max_stderr_bytes: u64,
    pub(crate) max_value_bytes: u64,
    pub(crate) max_memory_bytes: Option<u64>,
    pub(crate) max_spill_bytes: u64,
    pub(crate) spill_dir: Option<PathBuf>,
    pub(crate) cwd: Option<PathBuf>,
    pub(crate) env: Env,
    pub(crate) kernels: BTreeMap<String, KernelOptions>,
    pub(crate) enabled_kernels: Option<Vec<String>>,
    pub(crate) checkpoint: bool,
    pub(crate) out_of_process: bool,
    #[serde(deserialize_with = "words")]
    pub(crate) worker_command: Option<Vec<String>>,
    #[serde(skip)]
    pub(crate) tools: Vec<Arc<dyn Tool>>,
    #[serde(skip)]
    pub(crate) approver: Option<Approver>,
    pub(crate) mcp_servers: BTreeMap<String, McpServer>,
    pub(crate) finishers: Vec<String>,
    pub(crate) call_log: Option<PathBuf>,
    pub(crate) call_timeout_ms: u64,
    pub(crate) max_calls: u64,
    pub(crate) max_concurrent_calls: u64,
    pub(crate) max_session_calls: Option<u64>,
    pub(crate) max_result_bytes: u64,
    pub(crate) max_total_result_bytes: u64,
    pub(crate) max_display_bytes: u64,
    pub(crate) max_snapshot_bytes: u64,
    pub(crate) globals: BTreeMap<String, serde_json::Value>,
    sandbox: Option<Sandbox>,
    redact: Vec<String>,
    /// What those two become when the session opens.
    #[serde(skip)]
    pub(crate) cage: Option<Arc<Cage>>,
    #[serde(skip)]
    pub(crate) redactor: Redactor,
    /// The environment of the command that a server opened the session for, in place of the server's own.
    #[serde(skip)]
    callers_env: Env,
    /// The `TMPDIR` of a private fork, and of its own forks.
    #[serde(skip)]
    private_folder: Option<Arc<PrivateFolder>>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            name: None,
            timeout_ms: 30_000,
            deadline_ms: None,
            grace_ms: 2_000,
            start_timeout_ms: 20_000,
            idle_timeout_ms: 0,
            max_source_bytes: 256 * KIB,
            max_stdout_bytes: 256 * KIB,
            max_stderr_bytes: 16 * KIB,
            max_value_bytes: 256 * KIB,
            max_memory_bytes: None,
            max_spill_bytes: 64 * MIB,
            spill_dir: None,
            cwd: None,
            env: Env::new(),
            kernels: BTreeMap::new(),
            enabled_kernels: None,
            checkpoint: false,
            out_of_process: false,
            worker_command: None,
            tools: Vec::new(),
            approver: None,
            mcp_servers: BTreeMap::new(),
            finishers: Vec::new(),
            call_log: None,
            call_timeout_ms: 300_000,
            max_calls: 200,
            max_concurrent_calls: 8,
            max_session_calls: None,
            max_result_bytes: 8 * MIB,
            max_total_result_bytes: 64 * MIB,
            max_display_bytes: 32 * MIB,
            max_snapshot_bytes: 1024 * MIB,
            globals: BTreeMap::new(),
            sandbox: None,
            redact: Vec::new(),
            cage: None,
            redactor: Redactor::default(),
            callers_env: Env::new(),
            private_folder: None,
        }
    }
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// How long a cell may run, without the queue, the kernel's start and tool calls. Default: 30,000.
        timeout_ms: u64,
        /// The same with tool calls, but not waits for approval. Default: the timeout and 600,000 more.
        deadline_ms: u64,
        /// How long an interrupted cell has to end before its kernel is killed. Default: 2,000.
        grace_ms: u64,
        /// How long a kernel has to start. Default: 20,000.
        start_timeout_ms: u64,
        /// How long a kernel may go without a cell before it is stopped. Default: no limit.
        idle_timeout_ms: u64,
        /// A longer cell ends as `limit`, unrun. Default: 256 KiB.
        max_source_bytes: u64,
        /// How much of stdout an outcome keeps, as a head and a tail. Default: 256 KiB.
        max_stdout_bytes: u64,
        /// How much of the tail of stderr an outcome keeps. Default: 16 KiB.
        max_stderr_bytes: u64,
        /// Past this a value's text is cut and its JSON left out. Default: 256 KiB.
        max_value_bytes: u64,
        /// The memory of a kernel and its child processes. Default: 256 MiB for QuickJS, else no limit.
        max_memory_bytes: u64,
        /// The size of one spill file. Default: 64 MiB.
        max_spill_bytes: u64,
        /// Goes on from just before a cell that crashed or was killed, in kernels that can.
        checkpoint: bool,
        /// Parses and runs QuickJS cells in a child process, which can be killed.
        out_of_process: bool,
        /// How long one tool call may take. Default: 300,000.
        call_timeout_ms: u64,
        /// How many tool calls a cell may make. Default: 200.
        max_calls: u64,
        /// How many of a cell's parallel calls run at once. Default: 8.
        max_concurrent_calls: u64,
        /// How many tool calls the whole session may make. Default: no limit.
        max_session_calls: u64,
        /// The size, as JSON, of one call's arguments or result. Default: 8 MiB.
        max_result_bytes: u64,
        /// The size of all the results of a cell. Default: 64 MiB.
        max_total_result_bytes: u64,
        /// The size of all the displays of a cell. Default: 32 MiB.
        max_display_bytes: u64,
        /// The size of a snapshot. Variables that don't fit are skipped. Default: 1 GiB.
        max_snapshot_bytes: u64,
        /// Confines the child kernels, or fails where that can't be done.
        sandbox: Sandbox,
    }

    /// Shows these exact strings as `[redacted]` in outcomes, streams, spill files and logs.
    pub fn redact(mut self, secrets: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.redact.extend(secrets.into_iter().map(Into::into));
        self
    }

    /// A name by which tools can tell this session's calls from those of its forks.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Defines a variable in each kernel at every start: an entry of the `globals` option.
    pub fn global(mut self, name: impl Into<String>, value: impl Into<serde_json::Value>) -> Self {
        self.globals.insert(name.into(), value.into());
        self
    }

    /// Adds a tool for cells to call.
    pub fn tool(mut self, tool: impl Tool) -> Self {
        self.tools.push(Arc::new(tool));
        self
    }

    /// Decides on each call of a tool that needs approval. With no approver, they are all denied.
    pub fn approver<Fut>(mut self, approver: impl Fn(ToolCall) -> Fut + Send + Sync + 'static) -> Self
    where
        Fut: Future<Output = Approval> + Send + 'static,
    {
        self.approver = Some(Approver(Arc::new(move |call| Box::pin(approver(call)))));
        self
    }

    /// Adds the tools of an MCP server, as `tools.NAME.TOOL`: an entry of the `mcp_servers` option.
    pub fn mcp_server(mut self, name: impl Into<String>, server: McpServer) -> Self {
        self.mcp_servers.insert(name.into(), server);
        self
    }

    /// Defines functions that end a cell as `ok`, and put their arguments in its outcome.
    pub fn finishers(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.finishers = names.into_iter().map(Into::into).collect();
        self
    }

    /// Appends each tool call, with its arguments and result, to this JSON Lines file.
    pub fn call_log(mut self, file: impl Into<PathBuf>) -> Self {
        self.call_log = Some(file.into());
        self
    }

    /// Saves streams that the bounds cut in this folder, which is made if need be.
    pub fn spill_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.spill_dir = Some(folder.into());
        self
    }

    /// The kernels' working folder. Default: the host's, when the session opens.
    pub fn cwd(mut self, folder: impl Into<PathBuf>) -> Self {
        self.cwd = Some(folder.into());
        self
    }

    /// Adds a variable to the environment that kernels inherit.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), Some(value.into()));
        self
    }

    /// Removes a variable from the environment that kernels inherit.
    pub fn env_remove(mut self, name: impl Into<String>) -> Self {
        self.env.insert(name.into(), None);
        self
    }

    /// Changes a kernel or adds one: an entry of the `kernels` option.
    pub fn kernel(mut self, name: impl Into<String>, kernel: KernelOptions) -> Self {
        self.kernels.insert(name.into(), kernel);
        self
    }

    /// Only these kernels can start, or are listed. Aliases such as `js` count. Default: all.
    pub fn enabled_kernels(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.enabled_kernels = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// The `evalcell` program that `out_of_process` runs. Default: the one on `PATH`.
    pub fn worker_command(mut self, command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.worker_command = Some(command.into_iter().map(Into::into).collect());
        self
    }

    /// Checks what the types can't, and makes paths absolute. It reads the file system.
    pub(crate) fn settled(mut self) -> Result<Self, Error> {
        check_env("env", &self.env)?;
        check_command("worker_command", self.worker_command.as_deref())?;
        for (name, kernel) in &self.kernels {
            check_env(&format!("kernels.{name}.env"), &kernel.env)?;
            check_command(&format!("kernels.{name}.command"), kernel.command.as_deref())?;
        }
        self.mcp_servers.iter().try_for_each(|(name, server)| server.check(name))?;
        if self.max_concurrent_calls == 0 {
            return Err(Error::invalid("max_concurrent_calls: no call could run with 0; give 1 or more"));
        }
        let cwd = absolute("cwd", self.cwd.as_deref().unwrap_or(Path::new(".")))?;
        if !cwd.is_dir() {
            return Err(Error::invalid(format!("cwd: {} is not a folder; create it or name another", cwd.display())));
        }
        match (&self.cage, &self.sandbox) {
            (Some(cage), _) => cage.check_cwd(&cwd)?,
            (None, Some(sandbox)) => self.cage = Some(Arc::new(Cage::new(sandbox, &cwd)?)),
            (None, None) => {}
        }
        self.redactor = Redactor::new(&self.redact)?;
        self.cwd = Some(cwd);
        self.spill_dir = self.spill_dir.map(|folder| absolute("spill_dir", &folder)).transpose()?;
        Ok(self)
    }

    /// For a private fork, from settled options. One that `moves` is confined to its `cwd`. It blocks briefly.
    pub(crate) fn made_private(mut self, moves: bool) -> Result<Self, Error> {
        let folder = Arc::new(PrivateFolder::new(self.cage.clone())?);
        if let Some(cage) = &self.cage {
            self.cage = Some(Arc::new(cage.for_private_fork(folder.clone(), self.cwd.as_deref().filter(|_| moves))?));
        }
        self.private_folder = Some(folder);
        Ok(self)
    }

    /// The variables that lead a private fork's kernels to its own folder.
    pub(crate) fn private_env(&self) -> BTreeMap<String, String> {
        let Some(folder) = &self.private_folder else { return BTreeMap::new() };
        let is_home = self.cage.is_some() && !self.env.contains_key("HOME");
        let names = ["TMPDIR"].into_iter().chain(is_home.then_some("HOME"));
        names.map(|name| (name.to_owned(), folder.path().display().to_string())).collect()
    }

    /// What the installer finds its settings by. A `HOME` in `env` is for cells, and may be theirs to write.
    pub(crate) fn installer_env(&self) -> Env {
        let given = self.env.iter().filter(|(name, _)| *name != "HOME");
        self.callers_env.iter().chain(given).map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    /// Where to put files that pass between the host and a kernel.
    pub(crate) fn exchange(&self) -> PathBuf {
        self.cage.as_ref().map_or_else(std::env::temp_dir, |cage| cage.exchange().into())
    }

    /// The limit on a cell's time with its tool calls, given the one without them.
    pub(crate) fn deadline(&self, timeout: Option<Duration>) -> Option<Duration> {
        self.deadline_ms.map_or_else(|| timeout?.checked_add(Duration::from_mins(10)), time_limit)
    }
}

/// Has the installer use the settings of a command that is not this process.
#[cfg(feature = "cli")]
pub fn on_behalf_of(options: Options, environment: &BTreeMap<String, String>) -> Options {
    Options {
        callers_env: environment.iter().map(|(name, value)| (name.clone(), Some(value.clone()))).collect(),
        ..options
    }
}

/// A variable as the kernel will see it.
pub(crate) fn variable(env: &Env, name: &str) -> Option<OsString> {
    env.get(name).map_or_else(|| std::env::var_os(name), |value| value.clone().map(OsString::from))
}

/// A time option as a limit, where 0 is none.
pub(crate) fn time_limit(ms: u64) -> Option<Duration> {
    (ms > 0).then(|| Duration::from_millis(ms))
}

/// A size option as a length in memory.
pub(crate) fn size(bytes: u64) -> usize {
    usize::try_from(bytes).unwrap_or(usize::MAX)
}

/// Reads a command, where a lone string is a program with no arguments.
fn words<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Vec<String>>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a program, or a list of a program and its arguments")]
    enum Command {
        Program(String),
        Words(Vec<String>),
    }
    Ok(Option::deserialize(from)?.map(|command| match command {
        Command::Program(program) => vec![program],
        Command::Words(words) => words,
    }))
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
