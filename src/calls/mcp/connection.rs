//! One connection to a server, from its handshake to its end.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rmcp::model::{CallToolRequest, CallToolRequestParams, ClientRequest, ErrorData};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, ClientServiceExt, Peer, PeerRequestOptions, RoleClient, RunningService,
    ServiceError,
};
use serde_json::{Map, Value, json};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::flood::Bounded;
use super::listing::{Latest, Lister, Listing};
use super::stdio::Process;
use crate::api::tool::{ToolError, ToolOutput};
use crate::config::Endpoint;
use crate::output::{Output, Redactor, excerpt};

/// For closing an input, or an HTTP session.
const CLOSE_LIMIT: Duration = Duration::from_secs(1);

/// It has a thread and a runtime of its own, since the sessions that share it may be on different ones, and
/// since its messages, of any size, are parsed where they are read.
pub(super) struct Connection {
    remote: Arc<Remote>,
    runtime: Handle,
    ending: TaskTracker,
    /// Has the thread end the server, and then drop the token.
    end: Option<oneshot::Sender<TaskTrackerToken>>,
}

/// The other end.
struct Remote {
    peer: Peer<RoleClient>,
    lister: Arc<Lister>,
    /// An HTTP server has none.
    process: Option<Process>,
    is_broken: AtomicBool,
    login: Login,
}

/// The OAuth tokens of a connection, if it can have any.
#[derive(Default)]
struct Login {
    #[cfg(feature = "mcp-http")]
    tokens: Option<Arc<super::oauth::Tokens>>,
}

#[cfg_attr(not(feature = "mcp-http"), expect(clippy::unused_self))]
impl Login {
    /// A session knows only the tokens from its start, so later ones are taken out here.
    fn redactor(&self) -> Redactor {
        #[cfg(feature = "mcp-http")]
        if let Some(tokens) = &self.tokens {
            return Redactor::default().with(&tokens.seen());
        }
        Redactor::default()
    }

    fn cause_of(&self, fault: &(dyn std::error::Error + 'static)) -> String {
        #[cfg(feature = "mcp-http")]
        if let Some(cause) = super::http::explain(fault, self.tokens.as_deref()) {
            return self.redactor().of(cause);
        }
        self.redactor().of(excerpt(fault, 500))
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum StartFault {
    /// It is running, and may take another handshake.
    #[error("it refused the handshake: {}", excerpt(.0, 500))]
    Refused(String),
    #[error("no answer in {} ms, which is start_timeout_ms", .0.as_millis())]
    TooSlow(Duration),
    #[error("{}", excerpt(.0, 1000))]
    Other(String),
}

/// How a call ended.
pub(super) enum CallResponse {
    Result(Value),
    Error(ErrorData),
    /// What became of the server, to read on from its name.
    None(String),
}

type Service = RunningService<RoleClient, Arc<Lister>>;

impl Connection {
    /// Dropping the future kills the server.
    pub(super) async fn start(
        endpoint: Endpoint,
        mode: ClientLifecycleMode,
        output: Output,
        listing: Latest,
        ending: TaskTracker,
    ) -> Result<Self, StartFault> {
        let (mut started, connection) = oneshot::channel();
        let life = async move {
            let (service, remote) = tokio::select! {
                () = started.closed() => return,
                opened = open(&endpoint, mode, output, listing) => match opened {
                    Ok(opened) => opened,
                    Err(fault) => return drop(started.send(Err(fault))),
                },
            };
            let (end, ended) = oneshot::channel();
            drop(started.send(Ok(Self { remote: remote.clone(), runtime: Handle::current(), ending, end: Some(end) })));
            tokio::spawn(remote.lister.clone().subscribe(remote.peer.clone()));
            let _token = ended.await;
            let _ = tokio::time::timeout(CLOSE_LIMIT, service.cancel()).await;
            if let Some(process) = &remote.process {
                process.end().await;
            }
        };
        let thread = std::thread::Builder::new().name("evalcell-mcp".into()).spawn(move || {
            // Without a runtime, the receiver hears that the sender has gone.
            tokio::runtime::Builder::new_current_thread().enable_all().build().map(|runtime| runtime.block_on(life))
        });
        thread.map_err(|cause| StartFault::Other(cause.to_string()))?;
        connection.await.map_err(|_| StartFault::Other("the host is short of descriptors".into()))?
    }

    pub(super) fn is_open(&self) -> bool {
        let Remote { peer, process, is_broken, .. } = &*self.remote;
        !(peer.is_transport_closed() || is_broken.load(Relaxed) || process.as_ref().is_some_and(Process::is_gone))
    }

    pub(super) fn listing(&self) -> Arc<Listing> {
        self.remote.lister.latest.get()
    }

    /// `read` runs on the connection's thread.
    pub(super) async fn call(
        &self,
        tool: &str,
        args: Map<String, Value>,
        cancelled: impl Future<Output = ()> + Send + 'static,
        read: impl FnOnce(CallResponse) -> Result<ToolOutput, ToolError> + Send + 'static,
    ) -> Result<ToolOutput, ToolError> {
        let remote = self.remote.clone();
        let params = CallToolRequestParams::new(tool.to_owned()).with_arguments(args);
        let request = ClientRequest::CallToolRequest(CallToolRequest::new(params));
        // Sent from here, calls keep their order.
        let sent = remote.peer.send_cancellable_request(request, PeerRequestOptions::no_options()).await;
        let answering = self.runtime.spawn(async move {
            let answer = async {
                let mut handle = sent?;
                tokio::select! {
                    answer = &mut handle.rx => answer.unwrap_or(Err(ServiceError::TransportClosed)),
                    () = cancelled => handle.cancel(None).await.and(Err(ServiceError::Cancelled { reason: None })),
                }
            };
            let answer = match answer.await {
                Ok(result) => CallResponse::Result(remote.login.redactor().value(json!(result))),
                Err(ServiceError::McpError(error)) => CallResponse::Error(error),
                #[cfg(feature = "mcp-http")]
                Err(fault) if super::http::is_status(&fault) => {
                    CallResponse::None(format!("answered the call with {}", remote.login.cause_of(&fault)))
                }
                Err(fault @ (ServiceError::TransportClosed | ServiceError::TransportSend(_))) => {
                    remote.is_broken.store(true, Relaxed);
                    CallResponse::None(remote.loss(&fault).await)
                }
                Err(other) => CallResponse::None(format!("gave no answer ({other})")),
            };
            // The call may have changed the list, and the cell may use that next.
            remote.lister.catch_up(&remote.peer).await;
            read(answer).map_err(|error| ToolError { message: remote.login.redactor().of(error.message), ..error })
        });
        answering.await?
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let Some(end) = self.end.take() {
            drop(end.send(self.ending.token()));
        }
    }
}

impl Remote {
    async fn loss(&self, fault: &ServiceError) -> String {
        match &self.process {
            Some(process) => format!(
                "died during the call ({}), which may have had effects. The next call starts it again.{}",
                process.exit().await,
                process.output.last_output()
            ),
            None => format!(
                "gave no answer ({}), and the call may have had effects. The next call connects again.",
                self.login.cause_of(fault)
            ),
        }
    }
}

async fn open(
    endpoint: &Endpoint,
    mode: ClientLifecycleMode,
    output: Output,
    listing: Latest,
) -> Result<(Service, Arc<Remote>), StartFault> {
    let lister = Arc::new(Lister::new(listing));
    let (service, process, login) = match endpoint {
        Endpoint::Program(program) => {
            let (process, transport) = Process::start(program, output).await.map_err(StartFault::Other)?;
            (lister.clone().serve_with_lifecycle(Bounded::new(transport), mode).await, Some(process), Login::default())
        }
        #[cfg(feature = "mcp-http")]
        Endpoint::Http { url, headers, sign_in } => {
            let tokens = sign_in.as_ref().map(|sign_in| super::oauth::Tokens::new(url, sign_in));
            let transport =
                super::http::transport(url, headers, lister.clone(), tokens.clone()).map_err(StartFault::Other)?;
            (lister.clone().serve_with_lifecycle(Bounded::new(transport), mode).await, None, Login { tokens })
        }
        #[cfg(not(feature = "mcp-http"))]
        Endpoint::Http { .. } => return Err(StartFault::Other("a `url` needs the crate's `mcp-http` feature".into())),
    };
    // A server exits when we close its input, so its exit is the cause only if it hung up first.
    let service = match (service, &process) {
        (Ok(service), _) => service,
        (Err(ClientInitializeError::JsonRpcError(error)), _) => return Err(StartFault::Refused(error.message.into())),
        (
            Err(ClientInitializeError::ConnectionClosed(_) | ClientInitializeError::TransportError { .. }),
            Some(process),
        ) => {
            return Err(StartFault::Other(process.exit().await));
        }
        // One that has only the newest revision may refuse the old handshake with no JSON.
        #[cfg(feature = "mcp-http")]
        (Err(ClientInitializeError::TransportError { error, .. }), None)
            if login.cause_of(&error).starts_with("HTTP 400") =>
        {
            return Err(StartFault::Refused(login.cause_of(&error)));
        }
        (Err(ClientInitializeError::TransportError { error, .. }), None) => {
            return Err(StartFault::Other(login.cause_of(&error)));
        }
        (Err(other), _) => return Err(StartFault::Other(login.cause_of(&other))),
    };
    match (lister.read(service.peer()).await, &process) {
        (Ok(()), _) => {}
        (Err(ServiceError::TransportClosed), Some(process)) => return Err(StartFault::Other(process.exit().await)),
        (Err(fault), _) => {
            return Err(StartFault::Other(format!("it did not list its tools: {}", login.cause_of(&fault))));
        }
    }
    let remote = Remote { peer: service.peer().clone(), lister, process, is_broken: false.into(), login };
    Ok((service, Arc::new(remote)))
}
