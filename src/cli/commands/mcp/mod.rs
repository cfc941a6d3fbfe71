//! `evalcell mcp`: sessions as the tools of an MCP server, on standard input and output.

mod approvals;
mod arguments;
mod catalog;
mod cells;
mod confinement;
mod fork_marks;
mod history;
mod listing;
mod loose;
mod reply;
mod reports;
mod tools;
mod variables;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CancelledNotificationParam, ClientJsonRpcMessage, CustomRequest,
    CustomResult, ErrorCode, Implementation, ListToolsResult, PaginatedRequestParams, ServerCapabilities,
    SubscriptionFilter,
};
use rmcp::service::{NotificationContext, RequestContext, ServerInitializeError, SubscriptionContext};
use rmcp::transport::async_rw::DEFAULT_MAX_LINE_LENGTH;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::json;
use tokio::io::AsyncRead;
use tokio_util::sync::CancellationToken;

use self::catalog::Catalog;
use self::tools::Tools;
use crate::cli::console::signals::Signals;
use crate::cli::failure::Failure;
use crate::cli::flags::Flags;
use crate::json_repair::{UNREADABLE, repaired_lines};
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

struct Handler {
    catalog: Arc<Catalog>,
    tools: Tools,
}

#[derive(clap::Args)]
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

pub async fn run(Args { gateway, flags }: Args, lifeline: Lifeline) -> Result<u8, Failure> {
    let spills = TemporaryFolder::new(&std::env::temp_dir(), "evalcell-spill-")?;
    let usual = json!({
        "checkpoint": true,
        "history": HISTORY,
        "out_of_process": true,
        "state_fallback": true,
        "spill_dir": spills.path().to_string_lossy(),
        "max_total_spill_bytes": MAX_TOTAL_SPILL_BYTES,
        "timeout_ms": TIMEOUT_MS,
        "max_memory_bytes": machine_memory().map(|bytes| bytes / 2),
        "max_stdout_bytes": MAX_STDOUT_BYTES,
    });
    let mut signals = Signals::catch()?;
    let ended = CancellationToken::new();
    let is_gateway = gateway.is_some();
    let mut given = flags.with_mcp_config(gateway).given()?;
    given.extend(is_gateway.then(|| ("parse_json_text".into(), true.into())));
    let notice = confinement::confine(&mut given, spills.path())?;
    let fork_marks = fork_marks::ForkMarks::new(&given);
    let settings = Settings { starts_servers_in_background: true, ..Settings::new(usual, given)? };
    let service = Service::new(settings, sessions_runtime()?);
    let serving = async {
        let input = Input(tokio::io::stdin(), ended.clone());
        // The library ignores what is not JSON, but answers what is no message.
        let input = repaired_lines::<ClientJsonRpcMessage>(input, DEFAULT_MAX_LINE_LENGTH, |_| "{}");
        let given_up = async {
            ended.cancelled().await;
            tokio::time::sleep(START_PATIENCE).await;
        };
        let catalog = tokio::select! {
            catalog = Catalog::open(&service, notice) => Arc::new(catalog?),
            () = given_up => return Ok(0),
        };
        let handler = Handler { catalog, tools: Tools::new(service.clone(), fork_marks) };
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
    Failure::after(result.unwrap_or(Ok(0)), lifeline.bound(service.close_all()).await.unwrap_or(Ok(())))
}

/// The protocol's library parses each message where it reads it, which must not hold up the sessions' clocks.
fn sessions_runtime() -> std::io::Result<tokio::runtime::Handle> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name("evalcell-sessions".into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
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

impl ServerHandler for Handler {
    fn get_info(&self) -> rmcp::model::ServerConfig {
        rmcp::model::ServerConfig::new(ServerCapabilities::builder().enable_tools().enable_tool_list_changed().build())
            .with_server_info(Implementation::new("evalcell", env!("CARGO_PKG_VERSION")))
            .with_instructions(self.catalog.instructions())
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        let catalog = self.catalog.clone();
        tokio::spawn(async move { catalog.follow(|| context.peer.notify_tool_list_changed()).await });
    }

    /// In the revisions with no handshake, a client asks to hear of changes.
    fn accepted_subscription_filter(&self, _: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        Some(SubscriptionFilter::builder().tools_list_changed().build())
    }

    async fn listen(&self, context: SubscriptionContext) -> Result<(), ErrorData> {
        tokio::select! {
            () = context.cancelled() => {}
            () = self.catalog.follow(|| context.sink().notify_tool_list_changed()) => {}
        }
        Ok(())
    }

    async fn on_custom_request(
        &self,
        request: CustomRequest,
        _: RequestContext<RoleServer>,
    ) -> Result<CustomResult, ErrorData> {
        let CustomRequest { method, params, .. } = request;
        Err(match params.as_ref().and_then(|params| params["reason"].as_str()) {
            Some(reason) if method == UNREADABLE => ErrorData::invalid_params(reason.to_owned(), None),
            _ if method == "tools/call" => {
                ErrorData::invalid_params("give a string `name`, and an object of `arguments`", None)
            }
            _ => ErrorData::new(ErrorCode::METHOD_NOT_FOUND, format!("{method:.80}"), None),
        })
    }

    async fn on_cancelled(&self, notification: CancelledNotificationParam, _: NotificationContext<RoleServer>) {
        if let Some(request) = notification.request_id {
            self.tools.requeue_undelivered(&request);
        }
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = serde_json::from_value(self.catalog.tools().await);
        Ok(ListToolsResult::with_all_items(tools.map_err(|cause| ErrorData::internal_error(cause.to_string(), None))?))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if !listing::NAMES.contains(&&*request.name) {
            let message = format!("there is no tool `{:.80}`; use one of {}", request.name, listing::NAMES.join(", "));
            return Err(ErrorData::invalid_params(message, None));
        }
        // A model can fix a mistake that comes as a result, but may never see a protocol error.
        let reply =
            self.tools.call(request, &context).await.unwrap_or_else(|error| reply::Reply::error(error.to_string()));
        let response = tokio::task::spawn_blocking(|| reply.into_response()).await;
        response.map_err(|cause| ErrorData::internal_error(cause.to_string(), None))
    }
}
