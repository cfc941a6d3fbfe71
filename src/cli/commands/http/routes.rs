//! Checks each request, reads its body within bounds, and passes it to its route.

use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::{Method, Request, StatusCode};
use rmcp::model::ClientJsonRpcMessage;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::json;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use super::super::mcp::Handler;
use super::access::Token;
use super::reply::{self, Refusal, Response};
use super::rooms::Rooms;
use super::run_code::RunCode;
use super::visitor::{SESSION_HEADER, Visitor};
use crate::Error;
use crate::json_repair::repair_message;
use crate::runtime::offload;

const MAX_BODY_BYTES: usize = 32 << 20;
/// The bodies of all the requests that are waiting or running.
const MAX_HELD_BYTES: usize = 512 << 20;
const BODY_LIMIT: Duration = Duration::from_mins(1);
/// At a stop, the server must have been idle for this long, so that a model can fetch its last result.
const QUIET: Duration = Duration::from_millis(250);

pub struct Routes {
    token: Token,
    rooms: Arc<Rooms>,
    scripts: RunCode,
    mcp: StreamableHttpService<Handler<Visitor>, LocalSessionManager>,
    clients: Arc<LocalSessionManager>,
    room_for_bodies: Arc<Semaphore>,
    /// Ends the clients' streams.
    closed: CancellationToken,
}

impl Routes {
    pub fn new(token: Token, rooms: Arc<Rooms>, scripts: RunCode) -> Self {
        let closed = CancellationToken::new();
        let mut clients = LocalSessionManager::default();
        clients.session_config.keep_alive = rooms.idle_limit;
        let clients = Arc::new(clients);
        // A reverse proxy may give any `Host`, and a page that rebinds its name has no token.
        let config = StreamableHttpServerConfig::default().disable_allowed_hosts();
        let config = config.with_max_request_body_bytes(2 * MAX_BODY_BYTES).with_cancellation_token(closed.clone());
        let shared = rooms.clone();
        let greet = move || Ok(Handler::new(shared.catalog.for_other_client(), Visitor::new(shared.clone())?));
        let mcp = StreamableHttpService::new(greet, clients.clone(), config);
        Self { token, rooms, scripts, mcp, clients, room_for_bodies: Arc::new(Semaphore::new(MAX_HELD_BYTES)), closed }
    }

    pub async fn respond(&self, request: Request<Incoming>) -> Response {
        self.route(request).await.unwrap_or_else(Into::into)
    }

    async fn route(&self, request: Request<Incoming>) -> Result<Response, Refusal> {
        self.token.check(request.headers())?;
        let (head, body) = request.into_parts();
        let is_stopping = self.rooms.stopping.is_cancelled();
        match (head.uri.path().trim_end_matches('/'), &head.method) {
            ("/health" | "/run_code", _) if is_stopping => {
                Err(Refusal(StatusCode::SERVICE_UNAVAILABLE, "the server is stopping".into()))
            }
            ("/health", &Method::GET | &Method::HEAD) => Ok(reply::json(StatusCode::OK, &json!({"status": "ok"}))),
            ("/run_code", &Method::POST) => {
                let (body, _held) = self.read(body).await?;
                self.scripts.respond(body).await
            }
            ("/mcp", _) => {
                let (body, _held) = self.read(body).await?;
                let is_handshake = !head.headers.contains_key(SESSION_HEADER) && is_initialize(&body);
                if is_handshake && self.clients.sessions.read().await.len() >= self.rooms.max_open {
                    return Err(Refusal(StatusCode::TOO_MANY_REQUESTS, "too many clients; see --max-sessions".into()));
                }
                let body = offload(body.len(), || repaired(body)).await;
                let is_goodbye = head.method == Method::DELETE;
                let mut response =
                    self.mcp.handle(Request::from_parts(head, Full::<hyper::body::Bytes>::from(body))).await;
                // The official Python client warns of the library's 202.
                if is_goodbye && response.status().is_success() {
                    *response.status_mut() = StatusCode::NO_CONTENT;
                }
                Ok(response)
            }
            ("/health" | "/run_code", _) => {
                Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, "use GET for /health, and POST for /run_code".into()))
            }
            _ => Err(Refusal(StatusCode::NOT_FOUND, "the routes are /mcp, /run_code and /health".into())),
        }
    }

    /// The permit stands for the body's memory.
    async fn read(&self, mut body: Incoming) -> Result<(Vec<u8>, Option<OwnedSemaphorePermit>), Refusal> {
        let too_large = || Refusal(StatusCode::PAYLOAD_TOO_LARGE, format!("a body has at most {MAX_BODY_BYTES} bytes"));
        let reading = async {
            let (mut bytes, mut held) = (Vec::new(), None::<OwnedSemaphorePermit>);
            if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
                return Err(too_large());
            }
            while let Some(frame) = body.frame().await {
                let frame = frame.map_err(|cause| Refusal(StatusCode::BAD_REQUEST, cause.to_string()))?;
                let Ok(data) = frame.into_data() else { continue };
                let length = u32::try_from(data.len()).ok().filter(|_| bytes.len() + data.len() <= MAX_BODY_BYTES);
                let more = self.room_for_bodies.clone().try_acquire_many_owned(length.ok_or_else(too_large)?);
                let more =
                    more.map_err(|_| Refusal(StatusCode::TOO_MANY_REQUESTS, "too much data is waiting".into()))?;
                match &mut held {
                    Some(held) => held.merge(more),
                    None => held = Some(more),
                }
                bytes.extend(data);
            }
            Ok((bytes, held))
        };
        let late = |_| Refusal(StatusCode::REQUEST_TIMEOUT, "the body took too long to arrive".into());
        tokio::time::timeout(BODY_LIMIT, reading).await.map_err(late)?
    }

    /// Refuses new work, and waits for the rest to end.
    pub async fn drain(&self) {
        self.rooms.stopping.cancel();
        let is_busy = || self.rooms.is_busy() || self.scripts.is_busy();
        while is_busy() {
            while is_busy() {
                tokio::time::sleep(QUIET / 10).await;
            }
            tokio::time::sleep(QUIET).await;
        }
    }

    /// The error is that of a save which failed.
    pub async fn close(&self) -> Result<(), Error> {
        let (saved, ()) = tokio::join!(self.rooms.close_all(), self.scripts.close());
        self.closed.cancel();
        saved
    }
}

fn is_initialize(body: &[u8]) -> bool {
    #[derive(serde::Deserialize)]
    struct Message {
        method: String,
    }
    serde_json::from_slice::<Message>(body).is_ok_and(|message| message.method == "initialize")
}

/// As over standard input, a large integer stays exact, and a request that can't be read gets an answer.
fn repaired(body: Vec<u8>) -> Vec<u8> {
    let text = str::from_utf8(&body).ok().map(|text| text.trim_start_matches('\u{feff}').trim());
    text.and_then(repair_message::<ClientJsonRpcMessage>).map(|text| text.into_owned().into()).unwrap_or(body)
}
