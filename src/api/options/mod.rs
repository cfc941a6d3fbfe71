//! A session's options. The library, the command line and the protocol all use these names.

#[macro_use]
mod table;
mod kernel;
mod mcp;
mod sandbox;
mod values;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::kernel::KernelOptions;
pub use self::mcp::McpServer;
#[cfg(feature = "cli")]
pub(crate) use self::mcp::OAuthClient;
pub use self::sandbox::Sandbox;
pub(crate) use self::table::{OptionInfo, OptionKind};
use self::values::strings;
pub(crate) use self::values::{Command, Env, apply, size, time_limit, variable};
use super::tool::{Approval, Approver, Tool, ToolCall};

const KIB: u64 = 1024;
const MIB: u64 = 1024 * KIB;

options! {
    simple {
        /// Time limit for a cell, not counting time in the queue, kernel start-up or tool calls.
        Milliseconds timeout_ms: u64 = 30_000;
        /// Wall-clock limit for a cell, including tool calls but not approval waits. Default: timeout + 10 min.
        Milliseconds deadline_ms: Option<u64> = None;
        /// How long an interrupted cell may take to stop before its kernel is killed. With 0 it may run on.
        Milliseconds grace_ms: u64 = 2_000;
        /// Time limit for starting a kernel or an MCP server, or for making a checkpoint.
        Milliseconds start_timeout_ms: u64 = 20_000;
        /// Stop a kernel that has been idle for this long. With `state_dir` it keeps its variables.
        Milliseconds idle_timeout_ms: u64 = 0;
        /// Size limit for a cell's source. A larger cell does not run, and has the status `limit`.
        Bytes max_source_bytes: u64 = 256 * KIB;
        /// How much stdout an outcome keeps. The middle of longer output is cut.
        Bytes max_stdout_bytes: u64 = 256 * KIB;
        /// How much stderr an outcome keeps. The start of longer output is cut.
        Bytes max_stderr_bytes: u64 = 16 * KIB;
        /// Size limit for a cell's value. A larger value has its text cut and its JSON left out.
        Bytes max_value_bytes: u64 = 256 * KIB;
        /// Total size limit for a cell's displays, such as images. Past it, or past 100,000, they are dropped.
        Bytes max_display_bytes: u64 = 32 * MIB;
        /// Memory limit for a kernel and its child processes. By default only QuickJS has one, of 256 MiB.
        Bytes max_memory_bytes: Option<u64> = None;
        /// Total size limit for data waiting in the host: tool arguments, and queued cells' inputs (at most half).
        Bytes max_pending_bytes: u64 = 256 * MIB;
        /// Size limit for a snapshot. Variables that don't fit are skipped.
        Bytes max_snapshot_bytes: u64 = 1024 * MIB;
        /// Save the session's variables in this folder, and restore them when a session of that name reopens.
        Folder state_dir: Option<PathBuf> = None;
        /// If another process is using this saved session, use a separate one with a number in its name.
        Switch state_fallback: bool = false;
        /// When output is cut, save the full text in this folder, with mode 0600. It is created if it is missing.
        Folder spill_dir: Option<PathBuf> = None;
        /// Size limit for one file in `spill_dir`.
        Bytes max_spill_bytes: u64 = 64 * MIB;
        /// Delete the oldest spill files in `spill_dir` above this total size. By default none are deleted.
        Bytes max_total_spill_bytes: Option<u64> = None;
        /// The kernels' working folder. Default: the host's working folder when the session opens.
        Folder cwd: Option<PathBuf> = None;
        /// Allow only these kernels. Aliases such as `js` are accepted. A client of `serve` can give another list.
        Names enabled_kernels: Option<Vec<String>> = None;
        /// Python modules that are already imported when a kernel starts. It binds no names.
        Names preload: Vec<String> = Vec::new();
        /// After a crash or a kill, roll back to just before the cell, in kernels that support checkpoints.
        Switch checkpoint: bool = false;
        /// How many of the latest cells can be undone. Above 0, outcomes name changed files, and `export` works.
        Count history: u64 = 0;
        /// Size limit for the old contents of files that `history` keeps on disk.
        Bytes max_history_bytes: u64 = 2048 * MIB;
        /// Parse and run QuickJS cells in a child process, which can be killed.
        Switch out_of_process: bool = false;
        /// Reload an edited project file the next time it is imported, even through another module.
        Switch reload_modules: bool = true;
        /// Make Python print, order and update its output as Jupyter does, and Bash take its cells for one script.
        Switch notebook_output: bool = false;
        /// Define functions that end a cell with the status `ok` and put their arguments in its outcome.
        Names finishers: Vec<String> = Vec::new();
        /// Append each tool call, with its arguments and result, to this JSON Lines file.
        File call_log: Option<PathBuf> = None;
        /// Parse an MCP result into data if it is a single text block that holds a JSON object or list.
        Switch parse_json_text: bool = false;
        /// Time limit for one tool call.
        Milliseconds call_timeout_ms: u64 = 300_000;
        /// How many tool calls a cell may make.
        Count max_calls: u64 = 200;
        /// How many of a cell's parallel calls run at once.
        Count max_concurrent_calls: u64 = 8;
        /// How many tool calls the whole session may make.
        Count max_session_calls: Option<u64> = None;
        /// Size limit for the arguments or the result of one tool call, as JSON.
        Bytes max_result_bytes: u64 = 8 * MIB;
        /// Total size limit for the tool results of one cell, and for those that a kernel keeps for reuse.
        Bytes max_total_result_bytes: u64 = 64 * MIB;
        /// When a tool budget runs out, end the cell with the status `limit` instead of raising a catchable error.
        Switch fatal_budgets: bool = false;
    }
    other {
        /// Variables to add to the host's. Null removes one.
        env: Env;
        /// Changes the kernel of each name, or with a `driver` adds one.
        kernels: BTreeMap<String, KernelOptions>;
        /// The program for `out_of_process`. It is `evalcell` on `PATH`, or the `evalcell` program itself.
        worker_command: Option<Command>;
        /// MCP servers whose tools cells can call, as in an agent's configuration.
        #[cfg_attr(feature = "schemars", schemars(with = "BTreeMap<String, serde_json::Map<String, serde_json::Value>>"))]
        mcp_servers: BTreeMap<String, McpServer>;
        /// JSON values, which are defined in each kernel at every start.
        globals: Arc<BTreeMap<String, serde_json::Value>>;
        /// Code by language, which runs after `globals` at each start. It is no cell, calls no tools, and has
        /// `start_timeout_ms`. A failure is `start_failed`.
        prelude: BTreeMap<String, String>;
        /// Turns on rich values. The Python package sets it.
        rich_mark: Option<String>;
        /// Confines the kernels: `true`, `false`, or what they may use.
        #[serde(deserialize_with = "sandbox::table_or_switch")]
        #[cfg_attr(feature = "schemars", schemars(with = "Option<sandbox::TableOrSwitch>"))]
        sandbox: Option<Sandbox>;
        /// Files that sandboxed cells can't change or read.
        protected_files: Vec<PathBuf>;
        /// As `protected_files`. If one can't be hidden, the session does not open.
        secret_files: Vec<PathBuf>;
        /// Strings to keep out of outcomes.
        redact: Vec<String>;
        #[serde(skip)]
        name: Option<String>;
        #[serde(skip)]
        tools: Vec<Arc<dyn Tool>>;
        #[serde(skip)]
        approver: Option<Approver>;
        #[serde(skip)]
        inherited_env: Env;
        #[serde(skip)]
        server_start: ServerStart;
        /// The host has just made `cwd`, for this session alone.
        #[serde(skip)]
        is_cwd_new: bool;
    }
}

impl Options {
    /// Returns the default options.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// Confines the child kernels. A kernel that can't be confined does not start.
        sandbox: Sandbox,
    }

    /// Keeps sandboxed cells from changing this file, and from reading it where the system can hide one.
    pub fn protected_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.protected_files.push(path.into());
        self
    }

    /// Keeps sandboxed cells from reading or changing this file. If the system can't, the session does not open.
    pub fn secret_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.secret_files.push(path.into());
        self
    }

    /// Shows these exact strings as `[redacted]` in outcomes, streams, spill files and logs.
    pub fn redact(mut self, secrets: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.redact.extend(secrets.into_iter().map(Into::into));
        self
    }

    /// Names the session. `state_dir` saves it under this name, and tools see the name in each call.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Defines a variable each time that a kernel starts. This adds an entry to the `globals` option.
    pub fn global(mut self, name: impl Into<String>, value: impl Into<serde_json::Value>) -> Self {
        Arc::make_mut(&mut self.globals).insert(name.into(), value.into());
        self
    }

    /// Runs code each time that a kernel of `language` starts, after `globals` are set.
    pub fn prelude(mut self, language: impl Into<String>, code: impl Into<String>) -> Self {
        self.prelude.insert(language.into(), code.into());
        self
    }

    /// Adds a tool for cells to call.
    pub fn tool(mut self, tool: impl Tool) -> Self {
        self.tools.push(Arc::new(tool));
        self
    }

    /// Sets the function that approves or denies calls which need approval. Without one, they are denied.
    pub fn approver<Fut>(mut self, approver: impl Fn(ToolCall) -> Fut + Send + Sync + 'static) -> Self
    where
        Fut: Future<Output = Approval> + Send + 'static,
    {
        self.approver = Some(Approver(Arc::new(move |call| Box::pin(approver(call)))));
        self
    }

    /// Adds the tools of an MCP server, which cells call as `tools.NAME.TOOL`.
    pub fn mcp_server(mut self, name: impl Into<String>, server: McpServer) -> Self {
        self.mcp_servers.insert(name.into(), server);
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

    /// Configures a kernel, or adds one. This adds an entry to the `kernels` option.
    pub fn kernel(mut self, name: impl Into<String>, kernel: KernelOptions) -> Self {
        self.kernels.insert(name.into(), kernel);
        self
    }

    /// Treats these variables as the host's own, for a server that opens the session for another process.
    ///
    /// Unlike those of [`env`](Self::env), a sandbox keeps most of them from its cells.
    pub(crate) fn inherit_env(mut self, variables: impl IntoIterator<Item = (String, String)>) -> Self {
        self.inherited_env.extend(variables.into_iter().map(|(name, value)| (name, Some(value))));
        self
    }

    /// Sets the command that `out_of_process` runs, with `worker` appended. Default: `evalcell` on `PATH`.
    ///
    /// It can be a program of your own that calls [`run_worker`](crate::run_worker).
    pub fn worker_command(mut self, command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.worker_command = Some(Command::Words(strings(command)));
        self
    }

    /// The limit on a cell's time with its tool calls, given the one without them.
    pub(crate) fn deadline(&self, timeout: Option<Duration>) -> Option<Duration> {
        self.deadline_ms.map_or_else(|| timeout?.checked_add(Duration::from_mins(10)), time_limit)
    }

    /// `grace_ms`, for a wait that needs an end even where that option has none.
    pub(crate) fn finite_grace(&self) -> Duration {
        time_limit(self.grace_ms).unwrap_or(Duration::from_secs(2))
    }
}

/// How a session that opens treats its MCP servers.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(not(feature = "mcp"), expect(dead_code))]
pub(crate) struct ServerStart {
    /// It does not wait for those that are not `required`.
    pub(crate) is_in_background: bool,
    /// It will call none, and only keeps them ready for the next session.
    pub(crate) is_for_next: bool,
}
