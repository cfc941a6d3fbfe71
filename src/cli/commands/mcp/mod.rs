//! `evalcell mcp`: sessions as the tools of an MCP server, on standard input and output.

mod approvals;
mod arguments;
mod catalog;
mod cells;
mod confinement;
mod fork_marks;
mod handler;
mod history;
mod listing;
pub(super) mod loose;
mod reply;
mod reports;
mod tools;
mod variables;

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rmcp::model::ClientJsonRpcMessage;
use rmcp::service::ServerInitializeError;
use rmcp::transport::async_rw::DEFAULT_MAX_LINE_LENGTH;
use serde_json::{Map, Value, json};
use tokio::io::AsyncRead;
use tokio_util::sync::CancellationToken;

pub(super) use self::catalog::Catalog;
pub(super) use self::fork_marks::ForkMarks;
pub(super) use self::handler::{Calls, Handler};
pub(super) use self::reply::Reply;
pub(super) use self::tools::Tools;
use crate::cli::console::signals::Signals;
use crate::cli::failure::Failure;
use crate::cli::flags::Flags;
use crate::json_repair::repaired_lines;
use crate::process::lifeline::Lifeline;
use crate::process::{TemporaryFolder, machine_memory};
use crate::service::Service;
use crate::service::settings::Settings;

/// What a rendering can show whole. More is spilled, so that the model can still reach it.
const MAX_STDOUT_BYTES: u64 = 24_000;
const HISTORY: u64 = 10;
const TIMEOUT_MS: u64 = 600_000;
const MAX_TOTAL_SPILL_BYTES: u64 = 1 << 30;
/// How long to wait for `required` servers once the input has ended, since it may hold requests.
const START_PATIENCE: Duration = Duration::from_secs(2);
/// A client that kills the server closes its input too, and that may be seen first.
const KILL_LAG: Duration = Duration::from_millis(100);
/// How much longer the requests in flight get, once the input has ended.
const LAST_REQUESTS: Duration = Duration::from_millis(900);

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Let cells call the MCP servers in this file. Short for --mcp-config FILE --parse-json-text
    #[arg(long, value_name = "FILE", conflicts_with = "mcp_config")]
    gateway: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
}

/// Corrects the help of a flag whose default is not the library's.
pub fn show_own_default(flag: clap::Arg) -> clap::Arg {
    let default = match flag.get_id().as_str() {
        "history" => HISTORY.to_string(),
        "timeout_ms" => TIMEOUT_MS.to_string(),
        "max_stdout_bytes" => MAX_STDOUT_BYTES.to_string(),
        "max_memory_bytes" => "half of the machine's memory".into(),
        "sandbox" | "checkpoint" | "out_of_process" | "state_fallback" => "on".into(),
        _ => return flag,
    };
    let help = flag.get_help().map(ToString::to_string).unwrap_or_default();
    let meaning = help.split(['.', '[']).next().unwrap_or_default().trim_end();
    flag.help(format!("{meaning} [default: {default}]"))
}

impl Args {
    /// The options that the flags set.
    pub(super) fn given(self) -> Result<Map<String, Value>, Failure> {
        let is_gateway = self.gateway.is_some();
        let mut given = self.flags.with_mcp_config(self.gateway).given()?;
        given.extend(is_gateway.then(|| ("parse_json_text".into(), true.into())));
        Ok(given)
    }
}

/// The settings for a model's sessions: the `given` options, over defaults that suit one.
pub(super) fn settings(given: Map<String, Value>, spills: &std::path::Path) -> Result<Settings, crate::Error> {
    let usual = json!({
        "checkpoint": true,
        "history": HISTORY,
        "out_of_process": true,
        "state_fallback": true,
        "spill_dir": spills.to_string_lossy(),
        "max_total_spill_bytes": MAX_TOTAL_SPILL_BYTES,
        "timeout_ms": TIMEOUT_MS,
        "max_memory_bytes": machine_memory().map(|bytes| bytes / 2),
        "max_stdout_bytes": MAX_STDOUT_BYTES,
    });
    Ok(Settings { starts_servers_in_background: true, ..Settings::new(usual, given)? })
}

pub async fn run(args: Args, lifeline: Lifeline) -> Result<u8, Failure> {
    let spills = TemporaryFolder::new(&std::env::temp_dir(), "evalcell-spill-")?;
    let mut signals = Signals::catch()?;
    let ended = CancellationToken::new();
    let mut given = args.given()?;
    let notice = confinement::confine(&mut given, spills.path())?;
    let fork_marks = ForkMarks::new(&given);
    let service = Service::new(settings(given, spills.path())?, sessions_runtime()?);
    let serving = async {
        let input = Input(tokio::io::stdin(), ended.clone());
        // The library ignores what is not JSON, but answers what is no message.
        let input = repaired_lines::<ClientJsonRpcMessage>(input, DEFAULT_MAX_LINE_LENGTH, |_| "{}");
        let given_up = async {
            ended.cancelled().await;
            tokio::time::sleep(START_PATIENCE).await;
        };
        let catalog = tokio::select! {
            catalog = Catalog::open(&service, notice) => catalog?,
            () = given_up => return Ok(0),
        };
        catalog.keep_kernel_ready(&service);
        let handler = Handler::new(catalog, Tools::new(service.clone(), fork_marks));
        match Box::pin(rmcp::serve_server(handler, (input, tokio::io::stdout()))).await {
            Ok(server) => server.waiting().await.map(|_| 0).map_err(|cause| Failure::new(cause.to_string())),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(0),
            Err(cause) => Err(Failure::new(format!("{cause:.500}; `evalcell mcp` is for an MCP client to run"))),
        }
    };
    let was_asked_to_stop = AtomicBool::new(false);
    let closing = async {
        // That is how a client says to stop. Requests in flight are then answered as cancelled.
        ended.cancelled().await;
        tokio::time::sleep(KILL_LAG).await;
        was_asked_to_stop.store(true, Relaxed);
        tokio::time::sleep(LAST_REQUESTS).await;
        let _ = service.close_all().await;
        std::future::pending().await
    };
    let result = tokio::select! {
        biased;
        () = lifeline.cut() => None,
        code = signals.next() => Some(Ok(code)),
        result = serving => Some(result),
        result = closing => Some(result),
    };
    if result.is_none() && !was_asked_to_stop.load(Relaxed) {
        lifeline.bound(service.abort_all()).await;
        return Ok(0);
    }
    Failure::after(result.unwrap_or(Ok(0)), lifeline.bound(service.shut_down()).await.unwrap_or(Ok(())))
}

/// The protocol's library parses each message where it reads it, which must not hold up the sessions' clocks.
pub(super) fn sessions_runtime() -> std::io::Result<tokio::runtime::Handle> {
    crate::runtime::on_own_thread(
        "evalcell-sessions",
        tokio::runtime::Builder::new_current_thread().enable_all().build()?,
    )
}

/// Standard input, with a token that fires at its end.
struct Input(tokio::io::Stdin, CancellationToken);

impl AsyncRead for Input {
    fn poll_read(
        mut self: std::pin::Pin<&mut Self>,
        context: &mut std::task::Context<'_>,
        buffer: &mut tokio::io::ReadBuf<'_>,
    ) -> std::task::Poll<std::io::Result<()>> {
        let before = buffer.filled().len();
        let polled = std::pin::Pin::new(&mut self.0).poll_read(context, buffer);
        if polled.is_ready() && buffer.filled().len() == before {
            self.1.cancel();
        }
        polled
    }
}
