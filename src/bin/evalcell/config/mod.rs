//! Session options from flags and a `--config` file, kept as JSON so that they can be layered.

use std::path::{Path, PathBuf};

use evalcell::{Error, ErrorKind, Options, Registry, Session};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::commands::Failure;
use crate::text_file;

/// The flags that are options by the same name.
#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "Session options (for a time or memory, 0 means no limit)")]
#[expect(clippy::struct_excessive_bools, reason = "they are independent flags")]
pub struct Flags {
    /// A TOML file of options, which flags override
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    config: Option<PathBuf>,
    /// How long a cell may run, such as 500ms, 30s or 2m [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = milliseconds, conflicts_with = "timeout_ms")]
    #[serde(skip)]
    timeout: Option<u64>,
    /// The same, in milliseconds
    #[arg(long, value_name = "MS")]
    timeout_ms: Option<u64>,
    /// The same with its tool calls [default: the timeout and 10 minutes]
    #[arg(long, value_name = "MS")]
    deadline_ms: Option<u64>,
    /// From an interrupt to the kill [default: 2000]
    #[arg(long, value_name = "MS")]
    grace_ms: Option<u64>,
    /// For a kernel to start [default: 20000]
    #[arg(long, value_name = "MS")]
    start_timeout_ms: Option<u64>,
    /// Stop a kernel that has been idle this long
    #[arg(long, value_name = "MS")]
    idle_timeout_ms: Option<u64>,
    /// Refuse a longer cell [default: 262144]
    #[arg(long, value_name = "BYTES")]
    max_source_bytes: Option<u64>,
    /// The head and tail of stdout that an outcome keeps [default: 262144]
    #[arg(long, value_name = "BYTES")]
    max_stdout_bytes: Option<u64>,
    /// The tail of stderr that an outcome keeps [default: 16384]
    #[arg(long, value_name = "BYTES")]
    max_stderr_bytes: Option<u64>,
    /// Cut a larger value [default: 262144]
    #[arg(long, value_name = "BYTES")]
    max_value_bytes: Option<u64>,
    /// For a kernel and its child processes [default: 268435456 for QuickJS, else 0]
    #[arg(long, value_name = "BYTES")]
    max_memory_bytes: Option<u64>,
    /// Save streams that were cut in this folder
    #[arg(long, value_name = "DIR")]
    spill_dir: Option<String>,
    /// The size of one such file [default: 67108864]
    #[arg(long, value_name = "BYTES")]
    max_spill_bytes: Option<u64>,
    /// How many kernels may run at once [default: 1024]
    #[arg(long, value_name = "COUNT")]
    max_kernels: Option<u64>,
    /// Start and list only these kernels [default: all]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    enabled_kernels: Option<Vec<String>>,
    /// The kernels' working folder
    #[arg(long, value_name = "DIR")]
    cwd: Option<String>,
    /// Set a variable for the kernels
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    #[serde(skip)]
    env: Vec<(String, String)>,
    /// Confine cells to their folder, with no network and none of your environment
    #[arg(long)]
    #[serde(skip)]
    sandbox: bool,
    /// Let sandboxed cells read this too. It implies --sandbox, as the next three do
    #[arg(long, value_name = "PATH")]
    #[serde(skip)]
    allow_read: Vec<String>,
    /// Let sandboxed cells write this too
    #[arg(long, value_name = "PATH")]
    #[serde(skip)]
    allow_write: Vec<String>,
    /// Let sandboxed cells use the network
    #[arg(long)]
    #[serde(skip)]
    allow_net: bool,
    /// Let sandboxed Python cells use `%pip install NAME`, with no network of their own
    #[arg(long)]
    #[serde(skip)]
    allow_install: bool,
    /// Show this as `[redacted]`. A command line is public, so put a real secret in --config
    #[arg(long, value_name = "TEXT")]
    #[serde(skip)]
    redact: Vec<String>,
    /// Python: after a crash or kill, go on from just before that cell
    #[arg(long)]
    checkpoint: bool,
    /// Run QuickJS in a child process, which can be killed
    #[arg(long)]
    out_of_process: bool,
    /// A JSON file with the usual `mcpServers`, whose tools cells can call
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    mcp_config: Option<PathBuf>,
    /// Functions that end a cell, and put their arguments in its outcome
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    finishers: Option<Vec<String>>,
    /// Append each tool call to this JSON Lines file
    #[arg(long, value_name = "FILE")]
    call_log: Option<String>,
    /// For one tool call [default: 300000]
    #[arg(long, value_name = "MS")]
    call_timeout_ms: Option<u64>,
    /// Tool calls in one cell [default: 200]
    #[arg(long, value_name = "COUNT")]
    max_calls: Option<u64>,
    /// Parallel tool calls of one cell [default: 8]
    #[arg(long, value_name = "COUNT")]
    max_concurrent_calls: Option<u64>,
    /// Tool calls in one session
    #[arg(long, value_name = "COUNT")]
    max_session_calls: Option<u64>,
    /// One call's arguments or result [default: 8388608]
    #[arg(long, value_name = "BYTES")]
    max_result_bytes: Option<u64>,
    /// All the results of a cell [default: 67108864]
    #[arg(long, value_name = "BYTES")]
    max_total_result_bytes: Option<u64>,
    /// All the displays of a cell [default: 33554432]
    #[arg(long, value_name = "BYTES")]
    max_display_bytes: Option<u64>,
    /// For a snapshot, which skips the variables that don't fit [default: 1073741824]
    #[arg(long, value_name = "BYTES")]
    max_snapshot_bytes: Option<u64>,
    /// The Python to run
    #[arg(long, value_name = "PATH")]
    #[serde(skip)]
    python: Option<String>,
    /// The Node to run
    #[arg(long, value_name = "PATH")]
    #[serde(skip)]
    node: Option<String>,
    /// The Bun to run
    #[arg(long, value_name = "PATH")]
    #[serde(skip)]
    bun: Option<String>,
}

/// A registry, and the options that its sessions start from.
#[derive(Clone)]
pub struct Settings {
    pub registry: Registry,
    pub defaults: Map<String, Value>,
}

impl Flags {
    pub fn settings(self) -> Result<Settings, Failure> {
        Settings::new(json!({}), self.given()?)
    }

    /// The options that the file and the flags set.
    pub fn given(mut self) -> Result<Map<String, Value>, Failure> {
        let mut options = Map::new();
        if let Some(path) = &self.config {
            let text = text_file::read(path, false, text_file::MAX_BYTES)?;
            layer(
                &mut options,
                toml::from_str(&text).map_err(|error| Failure::new(format!("{}: {error}", path.display())))?,
            );
        }
        if let Some(path) = &self.mcp_config {
            layer(&mut options, Map::from_iter([("mcp_servers".into(), mcp_servers(path)?)]));
        }
        self.timeout_ms = self.timeout_ms.or(self.timeout);
        let mut given: Map<_, _> = from_json(json!(self))?;
        given.retain(|_, value| !matches!(value, Value::Null | Value::Bool(false)));
        given.insert("env".into(), self.env.into_iter().collect());
        for (name, program) in [("python", self.python), ("node", self.node), ("bun", self.bun)] {
            if let Some(mut program) = program {
                if program.contains('/') {
                    // It was typed here, and the kernel may start in another folder.
                    program = std::path::absolute(&program)?.to_string_lossy().into();
                }
                given.entry("kernels").or_insert(json!({}))[name] = json!({"command": [program]});
            }
        }
        // These add to the file's lists.
        extend(&mut options, &["redact"], self.redact);
        extend(&mut options, &["sandbox", "read"], self.allow_read);
        extend(&mut options, &["sandbox", "write"], self.allow_write);
        if self.sandbox {
            given.insert("sandbox".into(), json!({}));
        }
        for (name, is_allowed) in [("network", self.allow_net), ("install", self.allow_install)] {
            if is_allowed {
                given.entry("sandbox").or_insert(json!({}))[name] = true.into();
            }
        }
        layer(&mut options, given);
        Ok(options)
    }
}

impl Settings {
    /// `usual` has a command's own defaults, which the `given` options override.
    pub fn new(usual: Value, given: Map<String, Value>) -> Result<Self, Failure> {
        let mut options: Map<_, _> = from_json(usual)?;
        if let Ok(program) = std::env::current_exe() {
            options.insert("worker_command".into(), program.to_string_lossy().into());
        }
        layer(&mut options, given);
        let mut registry = Registry::new();
        if let Some(count) = options.remove("max_kernels") {
            registry =
                registry.max_kernels(from_json(count).map_err(|error| Failure::new(format!("max_kernels: {error}")))?);
        }
        drop(from_json::<Options>(options.clone().into())?);
        Ok(Self { registry, defaults: options })
    }

    /// The defaults, with `changes` on top.
    pub fn options(&self, mut changes: Map<String, Value>) -> Map<String, Value> {
        // A session's secrets add to the server's.
        let secrets = self.defaults.get("redact").and_then(Value::as_array).into_iter().flatten();
        extend(&mut changes, &["redact"], secrets.filter_map(Value::as_str).map(Into::into));
        let mut options = self.defaults.clone();
        layer(&mut options, changes);
        options
    }

    pub async fn open(&self, changes: Map<String, Value>) -> Result<Session, Error> {
        self.registry.open(from_json(self.options(changes).into())?).await
    }
}

/// The servers of an agent's configuration.
fn mcp_servers(path: &Path) -> Result<Value, Failure> {
    let fault = |cause: &dyn std::fmt::Display| Failure::new(format!("{}: {cause}", path.display()));
    let mut file: Value =
        serde_json::from_str(&text_file::read(path, false, text_file::MAX_BYTES)?).map_err(|cause| fault(&cause))?;
    let key = if file.get("mcpServers").is_some() { "mcpServers" } else { "servers" };
    file.get_mut(key).map(Value::take).filter(Value::is_object).ok_or_else(|| fault(&"it has no `mcpServers` object"))
}

/// Adds to the list at `path`, which is made if need be. One of another type is left for the check to name.
pub fn extend(options: &mut Map<String, Value>, path: &[&str], items: impl IntoIterator<Item = String>) {
    let mut items = items.into_iter().peekable();
    let (Some(_), Some((name, rest))) = (items.peek(), path.split_first()) else { return };
    match options.entry(*name).or_insert(if rest.is_empty() { json!([]) } else { json!({}) }) {
        Value::Array(list) => list.extend(items.map(Value::from)),
        Value::Object(table) => extend(table, rest, items.collect::<Vec<_>>()),
        _ => {}
    }
}

/// Tables merge, key by key. Anything else replaces.
pub fn layer(base: &mut Map<String, Value>, top: Map<String, Value>) {
    for (name, value) in top {
        match (base.entry(name).or_insert(Value::Null), value) {
            (Value::Object(base), Value::Object(top)) => layer(base, top),
            (base, value) => *base = value,
        }
    }
}

pub fn from_json<T: DeserializeOwned>(json: Value) -> Result<T, Error> {
    serde_path_to_error::deserialize(json).map_err(invalid)
}

/// Names the parameter that was wrong, without repeating a huge one.
pub fn invalid(error: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidParams, format!("{:.2000}", error.to_string()))
}

fn milliseconds(text: &str) -> Result<u64, String> {
    let with_unit = if text.parse::<f64>().is_ok() { format!("{text}s") } else { text.to_owned() };
    let time = humantime::parse_duration(&with_unit)
        .map_err(|cause| format!("{cause}; write a time such as 500ms, 30s or 2m"))?;
    // Rounded up, since 0 would mean no limit.
    Ok(time.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX))
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("write NAME=VALUE")
}
