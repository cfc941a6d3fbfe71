//! A session's options, as a user gives them, under the names that every front shares.

#[macro_use]
mod table;
mod kernel;
mod mcp;
mod sandbox;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};

pub use self::kernel::KernelOptions;
pub use self::mcp::McpServer;
pub use self::sandbox::Sandbox;
pub use self::table::{OptionInfo, OptionKind};
use super::tool::{Approval, Approver, Tool, ToolCall};

const KIB: u64 = 1024;
const MIB: u64 = 1024 * KIB;

/// Variables to set, or with `None` to remove.
pub(crate) type Env = BTreeMap<String, Option<String>>;

options! {
    simple {
        /// How long a cell may run, without the queue, the kernel's start and tool calls.
        Milliseconds timeout_ms: u64 = 30_000;
        /// The same with tool calls, but not waits for approval. Unset, it is the timeout and 10 minutes.
        Milliseconds deadline_ms: Option<u64> = None;
        /// How long an interrupted cell has to end before its kernel is killed.
        Milliseconds grace_ms: u64 = 2_000;
        /// How long a kernel or an MCP server has to start.
        Milliseconds start_timeout_ms: u64 = 20_000;
        /// How long a kernel may go without a cell before it is stopped.
        Milliseconds idle_timeout_ms: u64 = 0;
        /// A longer cell ends as `limit`, unrun.
        Bytes max_source_bytes: u64 = 256 * KIB;
        /// How much of stdout an outcome keeps, as a head and a tail.
        Bytes max_stdout_bytes: u64 = 256 * KIB;
        /// How much of the tail of stderr an outcome keeps.
        Bytes max_stderr_bytes: u64 = 16 * KIB;
        /// Past this a value's text is cut and its JSON left out.
        Bytes max_value_bytes: u64 = 256 * KIB;
        /// The size of all the displays of a cell.
        Bytes max_display_bytes: u64 = 32 * MIB;
        /// The memory of a kernel and its child processes. Unset, only QuickJS has a limit, of 256 MiB.
        Bytes max_memory_bytes: Option<u64> = None;
        /// The data that waits in the host: the arguments of tool calls, and up to half as much of queued inputs.
        Bytes max_pending_bytes: u64 = 256 * MIB;
        /// The size of a snapshot. Variables that don't fit are skipped.
        Bytes max_snapshot_bytes: u64 = 1024 * MIB;
        /// Keeps the session's variables in this folder, under its name, and brings them back in a later process.
        Folder state_dir: Option<PathBuf> = None;
        /// If another process has this session of `state_dir` open, use a numbered one instead of failing.
        Switch state_fallback: bool = false;
        /// Saves streams that the bounds cut in this folder, which is made if need be.
        Folder spill_dir: Option<PathBuf> = None;
        /// The size of one spill file.
        Bytes max_spill_bytes: u64 = 64 * MIB;
        /// Past this, the oldest spill files in `spill_dir` are deleted. Unset, none ever is.
        Bytes max_total_spill_bytes: Option<u64> = None;
        /// The kernels' working folder. Unset, it is the host's when the session opens.
        Folder cwd: Option<PathBuf> = None;
        /// Only these kernels can start, or are listed. Aliases such as `js` count.
        Names enabled_kernels: Option<Vec<String>> = None;
        /// Goes on from just before a cell that crashed or was killed, in kernels that can.
        Switch checkpoint: bool = false;
        /// Parses and runs QuickJS cells in a child process, which can be killed.
        Switch out_of_process: bool = false;
        /// After a project's file changes, the next import of it, or of a module that leads to it, runs the new code.
        Switch reload_modules: bool = false;
        /// Python prints, orders and updates its output as in Jupyter, for a notebook file.
        Switch notebook_output: bool = false;
        /// Defines functions that end a cell as `ok`, and put their arguments in its outcome.
        Names finishers: Vec<String> = Vec::new();
        /// Appends each tool call, with its arguments and result, to this JSON Lines file.
        File call_log: Option<PathBuf> = None;
        /// An MCP result that is one block of text, with a JSON object or list in it, arrives as data.
        Switch parse_json_text: bool = false;
        /// How long one tool call may take.
        Milliseconds call_timeout_ms: u64 = 300_000;
        /// How many tool calls a cell may make.
        Count max_calls: u64 = 200;
        /// How many of a cell's parallel calls run at once.
        Count max_concurrent_calls: u64 = 8;
        /// How many tool calls the whole session may make.
        Count max_session_calls: Option<u64> = None;
        /// The size, as JSON, of one call's arguments or result.
        Bytes max_result_bytes: u64 = 8 * MIB;
        /// The size of all the results of a cell.
        Bytes max_total_result_bytes: u64 = 64 * MIB;
        /// A spent budget of calls or bytes ends the cell as `limit`, and can't be caught.
        Switch fatal_budgets: bool = false;
    }
    other {
        env: Env;
        kernels: BTreeMap<String, KernelOptions>;
        #[serde(deserialize_with = "words")]
        worker_command: Option<Vec<String>>;
        mcp_servers: BTreeMap<String, McpServer>;
        globals: Arc<BTreeMap<String, serde_json::Value>>;
        prelude: BTreeMap<String, String>;
        rich_mark: Option<String>;
        sandbox: Option<Sandbox>;
        redact: Vec<String>;
        #[serde(skip)]
        name: Option<String>;
        #[serde(skip)]
        tools: Vec<Arc<dyn Tool>>;
        #[serde(skip)]
        approver: Option<Approver>;
        #[serde(skip)]
        inherited_env: Env;
    }
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// Confines the child kernels, or fails where that can't be done.
        sandbox: Sandbox,
    }

    /// Shows these exact strings as `[redacted]` in outcomes, streams, spill files and logs.
    pub fn redact(mut self, secrets: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.redact.extend(secrets.into_iter().map(Into::into));
        self
    }

    /// The name under which `state_dir` keeps the session, and by which tools can tell its calls from its forks'.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Defines a variable in each kernel at every start: an entry of the `globals` option.
    pub fn global(mut self, name: impl Into<String>, value: impl Into<serde_json::Value>) -> Self {
        Arc::make_mut(&mut self.globals).insert(name.into(), value.into());
        self
    }

    /// Runs code in each kernel of a language at every start, after `globals`: an entry of the `prelude` option.
    pub fn prelude(mut self, language: impl Into<String>, code: impl Into<String>) -> Self {
        self.prelude.insert(language.into(), code.into());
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

    /// Treats these variables as the host's own, for a server that opens the session for another process.
    ///
    /// Unlike those of [`env`](Self::env), a sandbox keeps most of them from its cells.
    pub fn inherit_env(mut self, variables: impl IntoIterator<Item = (String, String)>) -> Self {
        self.inherited_env.extend(variables.into_iter().map(|(name, value)| (name, Some(value))));
        self
    }

    /// The program that `out_of_process` runs, with one more argument, `worker`. Default: `evalcell` on `PATH`.
    ///
    /// It can be a program of your own that calls [`run_worker`](crate::run_worker).
    pub fn worker_command(mut self, command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.worker_command = Some(strings(command));
        self
    }

    /// The limit on a cell's time with its tool calls, given the one without them.
    pub(crate) fn deadline(&self, timeout: Option<Duration>) -> Option<Duration> {
        self.deadline_ms.map_or_else(|| timeout?.checked_add(Duration::from_mins(10)), time_limit)
    }
}

fn strings(items: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    items.into_iter().map(Into::into).collect()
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
