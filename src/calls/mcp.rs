//! Tools from MCP servers, which run as children and speak over their standard streams.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, ClientCapabilities, ClientConfig, ClientRequest, Implementation,
    ProtocolVersion,
};
use rmcp::service::{
    ClientLifecycleMode, ClientServiceExt, Peer, PeerRequestOptions, RoleClient, RunningService, ServiceError,
};
use rmcp::transport::async_rw::AsyncRwTransport;
use serde_json::{Map, Value, json};
use tokio::io::AsyncReadExt;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::names::nearest;
use super::toolbox::Offer;
use crate::api::chunk::Stream;
use crate::api::error::{Error, ErrorKind};
use crate::api::options::{McpServer, Options, time_limit};
use crate::api::tool::{Tool, ToolCall, ToolError, ToolErrorKind, ToolOutput, ToolSpec};
use crate::output::{Output, Redactor};
use crate::process::{Child, Pipes};

/// Room for a result that is over `max_result_bytes`, so that it can be reported and spilled.
const MAX_LINE_BYTES: usize = 128 << 20;
/// How long a server has to exit by itself once its input or its connection has closed.
const EXIT_LIMIT: Duration = Duration::from_millis(500);
const KILL_LIMIT: Duration = Duration::from_secs(10);

/// A registry's servers. Sessions that define one alike share it, until the last of them closes.
#[derive(Clone, Default)]
pub(crate) struct Servers {
    shared: Arc<Mutex<HashMap<McpLaunch, Weak<SharedServer>>>>,
    /// The servers that are ending.
    ending: TaskTracker,
}

/// What makes two definitions one server.
#[derive(Clone, PartialEq, Eq, Hash)]
struct McpLaunch {
    command: String,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    cwd: Option<PathBuf>,
}

impl McpLaunch {
    fn new(server: &McpServer, options: &Options) -> Self {
        let inherited = options.inherited_env.iter().filter_map(|(name, value)| Some((name.clone(), value.clone()?)));
        let env = inherited.chain(server.env.clone()).collect();
        Self { command: server.command.clone(), args: server.args.clone(), env, cwd: server.cwd.clone() }
    }
}

struct SharedServer {
    launch: McpLaunch,
    ending: TaskTracker,
    /// Its stderr.
    output: Output,
    live: tokio::sync::Mutex<Option<Arc<Connection>>>,
}

/// A running server. It has a thread and a runtime of its own, since the sessions that share it may be on
/// different ones, and since its messages, of any size, are parsed where they are read.
struct Connection {
    peer: Peer<RoleClient>,
    child: Arc<Child>,
    runtime: Handle,
    /// As the server lists them.
    tools: Vec<Value>,
    ending: TaskTracker,
    /// Has the thread end the server, and then drop the token.
    end: Option<oneshot::Sender<TaskTrackerToken>>,
}

/// With whether the server was still running.
type Fault = (String, bool);

impl Servers {
    /// Starts the servers of `options` that are not running, and gives their tools.
    pub(crate) async fn tools(&self, options: &Options) -> Result<Vec<Offer>, Error> {
        let lists = options
            .mcp_servers
            .iter()
            .filter(|(_, server)| !server.disabled)
            .map(|(name, server)| self.offers(name, server, options));
        Ok(futures_util::future::try_join_all(lists).await?.concat())
    }

    /// Waits for the servers that no session uses any more to be gone.
    pub(crate) async fn ended(&self) {
        self.ending.close();
        self.ending.wait().await;
    }

    fn shared(&self, launch: McpLaunch) -> Arc<SharedServer> {
        let mut servers = self.shared.lock();
        servers.retain(|_, server| server.strong_count() > 0);
        servers.get(&launch).and_then(Weak::upgrade).unwrap_or_else(|| {
            let server = Arc::new(SharedServer {
                launch: launch.clone(),
                ending: self.ending.clone(),
                output: Output::new(&Options::new(), Redactor::default(), None),
                live: None.into(),
            });
            servers.insert(launch, Arc::downgrade(&server));
            server
        })
    }

    async fn offers(&self, name: &str, defined: &McpServer, options: &Options) -> Result<Vec<Offer>, Error> {
        let server = self.shared(McpLaunch::new(defined, options));
        let start_limit = time_limit(options.start_timeout_ms);
        let connection =
            server.connect(name, start_limit).await.map_err(|message| Error::new(ErrorKind::StartFailed, message))?;
        let known = || connection.tools.iter().filter_map(|tool| tool["name"].as_str());
        for (list, names) in [
            ("allow", defined.allow.as_ref().unwrap_or(&Vec::new())),
            ("parallel", &defined.parallel),
            ("approval", &defined.approval),
        ] {
            if let Some(unknown) = names.iter().find(|wanted| !known().any(|name| name == *wanted)) {
                let near = nearest(unknown, known()).join(", ");
                return Err(Error::invalid(format!(
                    "mcp_servers.{name}.{list}: the server has no tool `{unknown}`; the nearest are {near}"
                )));
            }
        }
        let offers = connection.tools.iter().filter_map(|listed| {
            let mut spec = ToolSpec::new(listed["name"].as_str()?);
            spec.description = listed["description"].as_str().map(str::to_owned);
            spec.input_schema = listed.get("inputSchema").cloned();
            spec.output_schema = listed.get("outputSchema").cloned();
            spec.parallel = listed["annotations"]["readOnlyHint"] == true || defined.parallel.contains(&spec.name);
            spec.approval = defined.approval.contains(&spec.name);
            let allowed = defined.allow.as_ref().is_none_or(|allowed| allowed.contains(&spec.name));
            let tool = Served { server: server.clone(), server_name: name.to_owned(), spec, start_limit };
            allowed.then(|| (Some(name.to_owned()), Arc::new(tool) as Arc<dyn Tool>))
        });
        Ok(offers.collect())
    }
}

impl SharedServer {
    /// The connection, after starting the server if it is not running.
    async fn connect(&self, name: &str, limit: Option<Duration>) -> Result<Arc<Connection>, String> {
        let mut live = self.live.lock().await;
        if let Some(connection) =
            live.as_ref().filter(|connection| !connection.peer.is_transport_closed() && !connection.child.is_gone())
        {
            return Ok(connection.clone());
        }
        *live = None;
        self.output.take_background();
        let starting = async {
            // Old servers can die of a request that they don't know, so the old handshake goes first.
            match self.start(ClientLifecycleMode::Initialize).await {
                Err((fault, true)) => self
                    .start(ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] })
                    .await
                    .map_err(|_| fault),
                started => started.map_err(|(fault, _)| fault),
            }
        };
        let started = tokio::select! {
            started = starting => started,
            () = crate::runtime::after(limit) => Err(format!("no answer in {} ms, which is start_timeout_ms", limit.unwrap_or_default().as_millis())),
        };
        let failed = |fault| {
            format!(
                "the MCP server `{name}` did not start ({fault}); check its command, `{}`{}",
                self.launch.command,
                self.output.last_output()
            )
        };
        Ok(live.insert(Arc::new(started.map_err(failed)?)).clone())
    }

    /// Dropping the future kills the server.
    async fn start(&self, mode: ClientLifecycleMode) -> Result<Connection, Fault> {
        let (started, connection) = oneshot::channel();
        let serving = serve(self.launch.clone(), self.output.clone(), mode, self.ending.clone(), started);
        let failed = |cause: &dyn std::fmt::Display| (cause.to_string(), false);
        let thread = std::thread::Builder::new().name("evalcell-mcp".into()).spawn(move || {
            // Without a runtime, the receiver hears that the sender has gone.
            tokio::runtime::Builder::new_current_thread().enable_all().build().map(|runtime| runtime.block_on(serving))
        });
        thread.map_err(|cause| failed(&cause))?;
        connection.await.map_err(|_| failed(&"the host is short of descriptors"))?
    }
}

/// The whole life of one connection, on its thread.
async fn serve(
    launch: McpLaunch,
    output: Output,
    mode: ClientLifecycleMode,
    ending: TaskTracker,
    mut started: oneshot::Sender<Result<Connection, Fault>>,
) {
    let (service, child, tools) = tokio::select! {
        () = started.closed() => return,
        opened = open(&launch, output, mode) => match opened {
            Ok(opened) => opened,
            Err(fault) => return drop(started.send(Err(fault))),
        },
    };
    let child = Arc::new(child);
    let (end, ended) = oneshot::channel();
    let peer = service.peer().clone();
    drop(started.send(Ok(Connection {
        peer,
        child: child.clone(),
        runtime: Handle::current(),
        tools,
        ending,
        end: Some(end),
    })));
    let _token = ended.await;
    // Its input closes with the service. It may then tidy up, before it is killed.
    drop(service);
    let _ = tokio::time::timeout(EXIT_LIMIT, child.gone()).await;
    let _ = tokio::time::timeout(KILL_LIMIT, child.kill()).await;
}

async fn open(
    launch: &McpLaunch,
    output: Output,
    mode: ClientLifecycleMode,
) -> Result<(RunningService<RoleClient, ClientConfig>, Child, Vec<Value>), Fault> {
    let mut command = Command::new(&launch.command);
    command.args(&launch.args).envs(&launch.env);
    launch.cwd.iter().for_each(|cwd| _ = command.current_dir(cwd));
    let (child, Pipes { stdin, stdout, mut stderr }) =
        Child::spawn(command, None).await.map_err(|cause| (cause.to_string(), false))?;
    let reading = tokio::spawn(async move {
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = stderr.read(&mut buffer).await {
            output.push(Stream::Stderr, &buffer[..length]);
        }
    });
    let config =
        ClientConfig::new(ClientCapabilities::default(), Implementation::new("evalcell", env!("CARGO_PKG_VERSION")));
    let connecting = async {
        let transport = AsyncRwTransport::new_client(stdout, stdin).with_max_line_length(MAX_LINE_BYTES);
        let service = config
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
            .serve_with_lifecycle(transport, mode)
            .await;
        let service = service.map_err(|cause| {
            (cause.to_string(), matches!(cause, rmcp::service::ClientInitializeError::JsonRpcError(_)))
        })?;
        let tools = service.list_all_tools().await.map_err(|cause| (cause.to_string(), false))?;
        Ok((service, tools.iter().map(|tool| json!(tool)).collect()))
    };
    match connecting.await {
        Ok((service, tools)) => Ok((service, child, tools)),
        Err((fault, true)) => Err((fault, true)),
        Err((fault, false)) => {
            let exit = tokio::time::timeout(EXIT_LIMIT, async { (child.gone().await, reading.await).0 }).await;
            Err((exit.map_or(fault, |exit| exit.to_string()), false))
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let Some(end) = self.end.take() {
            drop(end.send(self.ending.token()));
        }
    }
}

/// One tool of one server.
struct Served {
    server: Arc<SharedServer>,
    server_name: String,
    spec: ToolSpec,
    start_limit: Option<Duration>,
}

#[async_trait]
impl Tool for Served {
    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    async fn call(&self, call: ToolCall) -> Result<ToolOutput, ToolError> {
        let cancelled = call.cancelled();
        let Value::Object(args) = call.args else {
            return Err(ToolError::of(ToolErrorKind::InvalidArgs, "they must be an object").refused(true));
        };
        let connection = self
            .server
            .connect(&self.server_name, self.start_limit)
            .await
            .map_err(|message| ToolError::new(message).refused(true))?;
        let request = ClientRequest::CallToolRequest(CallToolRequest::new(
            CallToolRequestParams::new(self.spec.name.clone()).with_arguments(args),
        ));
        // Sent from here, calls keep their order.
        let sent = connection.peer.send_cancellable_request(request, PeerRequestOptions::no_options()).await;
        let child = connection.child.clone();
        let name = self.server_name.clone();
        let output = self.server.output.clone();
        let answering = connection.runtime.spawn(async move {
            let answer = async {
                let mut handle = sent?;
                tokio::select! {
                    answer = &mut handle.rx => answer.unwrap_or(Err(ServiceError::TransportClosed)),
                    () = cancelled => handle.cancel(None).await.and(Err(ServiceError::Cancelled { reason: None })),
                }
            };
            match answer.await {
                Ok(result) => convert(json!(result)),
                Err(ServiceError::McpError(error)) => Err(ToolError::new(error.message).code(error.code.0)),
                Err(ServiceError::TransportClosed | ServiceError::TransportSend(_)) => {
                    let exit = tokio::time::timeout(EXIT_LIMIT, child.gone()).await;
                    let exit = exit.map_or_else(|_| "it closed its output".into(), |exit| exit.to_string());
                    // Its last words are in another pipe.
                    tokio::task::yield_now().await;
                    Err(ToolError::new(format!(
                        "the MCP server `{name}` died during the call ({exit}), which may have had effects. The next call starts it again.{}",
                        output.last_output()
                    )))
                }
                Err(other) => Err(other.into()),
            }
        });
        answering.await?
    }

    fn diagnostics(&self) -> Option<String> {
        Some(self.server.output.last_output())
    }
}

/// The structured content, or else the text. Images go to displays.
fn convert(mut result: Value) -> Result<ToolOutput, ToolError> {
    let mut texts = Vec::new();
    let mut displays = Vec::new();
    for block in result["content"].as_array().into_iter().flatten() {
        let block = block.get("resource").unwrap_or(block);
        match (block["text"].as_str(), block["mimeType"].as_str(), block.get("data").or(block.get("blob"))) {
            (Some(text), ..) => texts.push(text),
            (_, Some(kind), Some(data)) => displays.push(Map::from_iter([(kind.to_owned(), data.clone())])),
            _ => texts.extend(block["uri"].as_str()),
        }
    }
    let text = texts.join("\n");
    if result["isError"] == true {
        return Err(ToolError::new(if text.is_empty() {
            "the tool reported an error, with no text".into()
        } else {
            text
        }));
    }
    if result.get("content").is_none() && result.get("structuredContent").is_none() {
        return Err(ToolError::new("the MCP server asked for input or began a task, which cells don't support"));
    }
    Ok(ToolOutput { value: result.get_mut("structuredContent").map_or(text.into(), Value::take), displays, raw: None })
}
