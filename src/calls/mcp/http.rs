//! A server over Streamable HTTP. No message has its path or query, which may hold a key.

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
use crate::json_repair::repair_message;
use crate::output::excerpt;

const MAX_REDIRECTS: usize = 5;
/// The transport sets these itself.
const OWN_HEADERS: [&str; 4] = ["accept", "content-type", "mcp-protocol-version", "mcp-session-id"];
const NO_OAUTH: &str =
    "OAuth is not supported, so give a valid token in `headers`, or use a stdio bridge that signs in";
const NO_SSE: &str = "check its `url`, which often ends in /mcp; the older SSE transport is not supported";

type Headers = HashMap<HeaderName, HeaderValue>;
type Fault = StreamableHttpError<reqwest::Error>;
type Events = BoxStream<'static, Result<sse_stream::Sse, SseError>>;

pub(super) fn transport(
    url: &Url,
    headers: &BTreeMap<String, String>,
    lister: Arc<Lister>,
) -> Result<impl Transport<RoleClient> + use<>, String> {
    let header = |(name, value): (&String, &String)| {
        let fault = || format!("its header `{name:.80}` has a character that a header can't");
        let mut value = HeaderValue::from_str(value).map_err(|_| fault())?;
        value.set_sensitive(true);
        Ok((name.parse().map_err(|_| fault())?, value))
    };
    let given = headers.iter().filter(|(name, _)| !OWN_HEADERS.contains(&&*name.to_lowercase()));
    let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
        .custom_headers(given.map(header).collect::<Result<_, String>>()?)
        .max_sse_event_size(MAX_MESSAGE_BYTES)
        .max_json_response_size(MAX_MESSAGE_BYTES);
    let client = client(url).map_err(|cause| format!("no HTTP client could be made: {}", root_cause(&*cause)))?;
    Ok(StreamableHttpClientTransport::with_client(Repairing { client, lister }, config))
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
    let is_local = match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    let builder = reqwest::Client::builder()
        .user_agent(concat!("evalcell/", env!("CARGO_PKG_VERSION")))
        .tls_backend_preconfigured(tls.with_no_client_auth())
        // A server may close an idle connection just as a call is sent on it, and a call can't be sent twice.
        .pool_idle_timeout(std::time::Duration::from_secs(1))
        .redirect(redirects);
    Ok(if is_local { builder.no_proxy() } else { builder }.build()?)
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
        other => matches!(other, Some(Fault::HttpStatus(_) | Fault::AuthRequired(_) | Fault::InsufficientScope(_))),
    }
}

/// The cause and its cure, if the fault is one of HTTP.
pub(super) fn explain(fault: &(dyn Error + 'static)) -> Option<String> {
    let has_status = |text: &str, codes: [&str; 2]| codes.iter().any(|code| text.starts_with(&format!("HTTP {code}")));
    Some(match fault_of(fault)? {
        Fault::AuthRequired(_) => format!("HTTP 401: it wants a sign-in; {NO_OAUTH}"),
        Fault::InsufficientScope(_) => format!("HTTP 403: the token lacks a scope; {NO_OAUTH}"),
        Fault::UnexpectedServerResponse(said) if has_status(said, ["401", "403"]) => {
            format!("{}; {NO_OAUTH}", excerpt(said, 200))
        }
        Fault::UnexpectedServerResponse(said) if has_status(said, ["404", "405"]) => {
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

/// The library's client, with each event repaired, and with an answer for each request.
#[derive(Clone)]
struct Repairing {
    client: reqwest::Client,
    lister: Arc<Lister>,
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
        token: Option<String>,
        headers: Headers,
    ) -> Result<Response, Fault> {
        let id = if let JsonRpcMessage::Request(request) = &message { Some(request.id.clone()) } else { None };
        let has_session = session.is_some();
        let mut limits = StreamableHttpResponseLimits::default();
        limits.max_sse_event_size = MAX_MESSAGE_BYTES;
        limits.max_json_response_size = MAX_MESSAGE_BYTES;
        let response = self.client.post_message_with_response_limits(uri, message, session, token, headers, limits);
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
        token: Option<String>,
        headers: Headers,
    ) -> Result<(), Fault> {
        self.client.delete_session(uri, session, token, headers).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<Events, Fault> {
        self.client
            .get_stream_with_max_sse_event_size(uri, session, last_event, token, headers, MAX_MESSAGE_BYTES)
            .await
            .map(repaired)
    }
}
