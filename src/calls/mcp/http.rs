//! A server over Streamable HTTP. No message has its path or query, which may hold a key.

use rmcp::transport::auth::{AuthError, WWWAuthenticateParams};
use rmcp::transport::common::client_side_sse::ExponentialBackoff;
use std::collections::{BTreeMap, HashMap};
use std::error::Error;
use std::sync::Arc;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use reqwest::header::{HeaderName, HeaderValue};
use reqwest::redirect::Policy;
use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpClientTransportConfig, StreamableHttpError,
    StreamableHttpPostResponse as Response, StreamableHttpResponseLimits,
};
use rmcp::transport::{StreamableHttpClientTransport, Transport};
use rustls_platform_verifier::BuilderVerifierExt;
use url::{Host, Url};

use super::listing::{Lister, MAX_MESSAGE_BYTES};
use super::oauth::Tokens;
use crate::json_repair::repair_message;
use crate::output::excerpt;

const MAX_REDIRECTS: usize = 5;
/// The transport sets these itself.
const OWN_HEADERS: [&str; 4] = ["accept", "content-type", "mcp-protocol-version", "mcp-session-id"];
/// After 1 and 2 seconds. A reply that was cut off is resumed, but a server that is gone must fail its call.
const MAX_RECONNECTS: usize = 3;
const NO_SSE: &str = "check its `url`, which often ends in /mcp; the older SSE transport is not supported";

type Headers = HashMap<HeaderName, HeaderValue>;
type Fault = StreamableHttpError<reqwest::Error>;
type Events = BoxStream<'static, Result<sse_stream::Sse, SseError>>;

pub(super) fn transport(
    url: &Url,
    headers: &BTreeMap<String, String>,
    lister: Arc<Lister>,
    tokens: Option<Arc<Tokens>>,
) -> Result<impl Transport<RoleClient> + use<>, String> {
    let header = |(name, value): (&String, &String)| {
        let fault = || format!("its header `{name:.80}` has a character that a header can't");
        let mut value = HeaderValue::from_str(value).map_err(|_| fault())?;
        value.set_sensitive(true);
        Ok((name.parse().map_err(|_| fault())?, value))
    };
    let given = headers.iter().filter(|(name, _)| !OWN_HEADERS.contains(&&*name.to_lowercase()));
    let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
        .custom_headers(given.map(header).collect::<Result<_, String>>()?)
        .max_sse_event_size(MAX_MESSAGE_BYTES)
        .max_json_response_size(MAX_MESSAGE_BYTES);
    let mut retries = ExponentialBackoff::default();
    retries.max_times = Some(MAX_RECONNECTS);
    config.retry_config = Arc::new(retries);
    let client = client(url).map_err(|cause| format!("no HTTP client could be made: {}", root_cause(&*cause)))?;
    Ok(StreamableHttpClientTransport::with_client(Repairing { client, lister, tokens }, config))
}

fn client(url: &Url) -> Result<reqwest::Client, Box<dyn Error>> {
    // With a provider of its own, it leaves the process's default to the embedder.
    #[allow(deprecated, reason = "it lacks post-quantum key exchange, but the other provider takes minutes to build")]
    let provider = rustls::crypto::ring::default_provider();
    let tls = rustls::ClientConfig::builder_with_provider(Arc::new(provider));
    let tls = tls.with_safe_default_protocol_versions()?;
    let tls = match url.scheme() {
        "https" => tls.with_platform_verifier()?,
        // This works on a machine with no certificates.
        _ => tls.with_root_certificates(rustls::RootCertStore::empty()),
    };
    let origin = url.origin();
    // Another origin must not get the headers.
    let redirects = Policy::custom(move |attempt| {
        if attempt.url().origin() == origin && attempt.previous().len() <= MAX_REDIRECTS {
            attempt.follow()
        } else {
            attempt.error("it redirects to another host, or too often; put the new address in `url`")
        }
    });
    let builder = reqwest::Client::builder()
        .user_agent(concat!("evalcell/", env!("CARGO_PKG_VERSION")))
        .tls_backend_preconfigured(tls.with_no_client_auth())
        // A server may close an idle connection just as a call is sent on it, and a call can't be sent twice.
        .pool_idle_timeout(std::time::Duration::from_secs(1))
        .redirect(redirects);
    Ok(if is_local(url) { builder.no_proxy() } else { builder }.build()?)
}

/// Whether its host is this machine's loopback.
pub(crate) fn is_local(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

/// What the server answers a client that has no token, if that is a `WWW-Authenticate`. Some say it only to a POST.
#[cfg(feature = "cli")]
pub(super) async fn challenge(url: &Url) -> Option<String> {
    let request = client(url).ok()?.post(url.clone()).timeout(std::time::Duration::from_secs(30));
    let request =
        request.header("accept", "application/json, text/event-stream").header("content-type", "application/json");
    let response = request.body(r#"{"jsonrpc": "2.0", "id": 0, "method": "tools/list"}"#).send().await.ok()?;
    Some(response.headers().get("www-authenticate")?.to_str().ok()?.into())
}

fn causes<'a>(fault: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(fault), |fault| (*fault).source())
}

fn root_cause(fault: &(dyn Error + 'static)) -> String {
    match causes(fault).last().unwrap_or(fault) {
        root if root.is::<reqwest::Error>() => "the request failed".into(),
        root => root.to_string(),
    }
}

fn fault_of<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a Fault> {
    causes(error).find_map(|cause| cause.downcast_ref())
}

/// Whether the server answered one request with an error's status, which leaves its session as it was.
pub(super) fn is_status(error: &(dyn Error + 'static)) -> bool {
    match fault_of(error) {
        Some(Fault::UnexpectedServerResponse(said)) => said.starts_with("HTTP "),
        other => matches!(
            other,
            Some(Fault::HttpStatus(_) | Fault::AuthRequired(_) | Fault::InsufficientScope(_) | Fault::Auth(_))
        ),
    }
}

fn has_status(text: &str, codes: &[&str]) -> bool {
    codes.iter().any(|code| text.starts_with(&format!("HTTP {code}")))
}

fn is_unauthorized(fault: &Fault) -> bool {
    match fault {
        Fault::UnexpectedServerResponse(said) => has_status(said, &["401"]),
        Fault::HttpStatus(refusal) => refusal.status == 401,
        other => matches!(other, Fault::AuthRequired(_)),
    }
}

/// What the user must do about a refusal. `challenge` is the server's `WWW-Authenticate`.
fn how_to_sign_in(tokens: Option<&Tokens>, challenge: &str) -> String {
    let Some(Tokens { command, .. }) = tokens else { return "check the token in its `headers`".into() };
    let scope =
        Url::parse("http://localhost").ok().and_then(|base| WWWAuthenticateParams::parse(challenge, &base).scope);
    let flag = scope
        .filter(|scope| scope.len() < 500)
        .and_then(|scope| Some(format!(" --scope={}", shlex::try_quote(&scope).ok()?)));
    format!("the user must run `{command}{}`", flag.unwrap_or_default())
}

/// The cause and its cure, if the fault is one of HTTP.
pub(super) fn explain(fault: &(dyn Error + 'static), tokens: Option<&Tokens>) -> Option<String> {
    Some(match fault_of(fault)? {
        Fault::AuthRequired(asked) => {
            format!("HTTP 401: it wants a sign-in; {}", how_to_sign_in(tokens, &asked.www_authenticate_header))
        }
        Fault::InsufficientScope(asked) => {
            format!("HTTP 403: the token lacks a scope; {}", how_to_sign_in(tokens, &asked.www_authenticate_header))
        }
        other if is_unauthorized(other) => format!("HTTP 401: it wants a sign-in; {}", how_to_sign_in(tokens, "")),
        Fault::Auth(AuthError::CredentialStoreError(fault)) => {
            format!("{fault}. If that lasts, {}", how_to_sign_in(tokens, ""))
        }
        Fault::UnexpectedServerResponse(said) if has_status(said, &["404", "405"]) => {
            format!("{}; {NO_SSE}", said.split(':').next().unwrap_or_default())
        }
        Fault::UnexpectedServerResponse(said) => excerpt(said, 500),
        Fault::HttpStatus(refusal) => {
            let advice = refusal.retry_after.as_ref().map(|after| format!(" (Retry-After: {after})"));
            format!("HTTP {}{}", refusal.status, advice.unwrap_or_default())
        }
        other @ Fault::UnexpectedContentType(_) => format!("{other}; {NO_SSE}"),
        Fault::Client(cause) => {
            let origin = cause.url().map(|url| url.origin().ascii_serialization()).unwrap_or_default();
            format!("can't reach {origin}: {}", root_cause(cause))
        }
        other => excerpt(other, 500),
    })
}

/// The library's client, with a token for each request, each event repaired, and an answer for each request.
#[derive(Clone)]
struct Repairing {
    client: reqwest::Client,
    lister: Arc<Lister>,
    tokens: Option<Arc<Tokens>>,
}

impl Repairing {
    /// A request that is refused with 401 had no effect, so it is sent once more with a new token.
    async fn signed<T, F>(&self, send: impl Fn(Option<String>) -> F) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        let Some(tokens) = &self.tokens else { return send(None).await };
        let token = async |refused| tokens.get(refused).await.map_err(AuthError::CredentialStoreError);
        let first = token(None).await?;
        match send(first.clone()).await {
            Err(fault) if first.is_some() && is_unauthorized(&fault) => match token(first).await? {
                None => Err(fault),
                second => send(second).await,
            },
            other => other,
        }
    }
}

fn repaired(events: Events) -> Events {
    let repair = |data: String| repair_message::<ServerJsonRpcMessage>(&data).map(Into::into).or(Some(data));
    events.map_ok(move |event| sse_stream::Sse { data: event.data.and_then(repair), ..event }).boxed()
}

impl StreamableHttpClient for Repairing {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<Response, Fault> {
        let id = if let JsonRpcMessage::Request(request) = &message { Some(request.id.clone()) } else { None };
        let has_session = session.is_some();
        let mut limits = StreamableHttpResponseLimits::default();
        limits.max_sse_event_size = MAX_MESSAGE_BYTES;
        limits.max_json_response_size = MAX_MESSAGE_BYTES;
        let response = self.signed(|token| {
            let (message, session, headers) = (message.clone(), session.clone(), headers.clone());
            self.client.post_message_with_response_limits(uri.clone(), message, session, token, headers, limits)
        });
        let response = response.await.and_then(|response| match (response, id) {
            (Response::Sse(events, session), _) => Ok(Response::Sse(repaired(events), session)),
            (Response::Json(JsonRpcMessage::Error(mut error), session), id) if error.id != id => {
                // A server that has restarted should say 404, but many refuse the old session in this way.
                if has_session && error.error.message.to_lowercase().contains("session") {
                    return Err(Fault::SessionExpired);
                }
                error.id = id;
                Ok(Response::Json(JsonRpcMessage::Error(error), session))
            }
            // Whatever id it has, the body answers this request.
            (Response::Json(JsonRpcMessage::Response(mut answer), session), Some(id)) => {
                answer.id = id;
                Ok(Response::Json(JsonRpcMessage::Response(answer), session))
            }
            (other, _) => Ok(other),
        });
        if matches!(response, Err(Fault::SessionExpired)) {
            // It may have come back with other tools.
            self.lister.doubt();
        }
        response
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<(), Fault> {
        self.signed(|token| self.client.delete_session(uri.clone(), session.clone(), token, headers.clone())).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<Events, Fault> {
        let events = self.signed(|token| {
            let (uri, session, last_event) = (uri.clone(), session.clone(), last_event.clone());
            self.client.get_stream_with_max_sse_event_size(
                uri,
                session,
                last_event,
                token,
                headers.clone(),
                MAX_MESSAGE_BYTES,
            )
        });
        events.await.map(repaired)
    }
}
