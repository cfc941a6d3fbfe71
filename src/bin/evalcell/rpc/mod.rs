//! `evalcell serve`: JSON-RPC on standard input and output.

mod inbox;
mod link;
pub mod message;
mod outbox;
pub mod remote;

use evalcell::Session;
use serde_json::{Map, Value};

use self::inbox::MAX_LINE_BYTES;
pub use self::inbox::{Inbox, Line};
pub use self::link::End;
pub use self::message::mend_surrogates;
use self::message::{Envelope, INVALID_REQUEST, PARSE_ERROR, Responder};
pub use self::outbox::Outbox;
use self::remote::Client;
use crate::commands::Failure;
use crate::config::{Settings, invalid};
use crate::console::signals::Signals;
use crate::service::methods::Server;
use crate::service::sessions::Held;

/// With this much of its replies unread, a client's further requests wait.
const MAX_BACKLOG_BYTES: usize = 64 << 20;

pub async fn run(settings: Settings) -> Result<u8, Failure> {
    // A bad default would fail every `open`, so say so now.
    let template = settings.open(Map::new()).await?;
    let mut signals = Signals::catch()?;
    let (inbox, (output, writer)) = (Inbox::new(End::stdin()?), End::stdout()?);
    let outbox = Outbox::new(output);
    let mut server = Server::new(settings, Client::new(outbox.clone()), template);
    let code = tokio::select! {
        code = signals.next() => code,
        () = converse(&mut server, inbox, &outbox) => 0,
    };
    server.close_all().await;
    let written = async {
        outbox.close().await;
        let _ = tokio::task::spawn_blocking(|| writer.map(std::thread::JoinHandle::join)).await;
    };
    tokio::select! {
        code = signals.next(), if code == 0 => Ok(code),
        () = written, if code == 0 => Ok(0),
        else => Ok(code),
    }
}

/// Serves one client, whose default session is `session`. It stays open when the client goes.
pub async fn attend(settings: Settings, session: Session, inbox: Inbox, outbox: &Outbox) {
    let mut server = Server::new(settings, Client::new(outbox.clone()), session.clone());
    server.sessions.open.insert(crate::service::sessions::DEFAULT.into(), session);
    converse(&mut server, inbox, outbox).await;
}

/// Serves until the input has ended and every request has its reply, or until the client has gone.
async fn converse(server: &mut Server, mut inbox: Inbox, outbox: &Outbox) {
    let requests = async {
        let mut reading = true;
        loop {
            tokio::select! {
                Some(held) = server.sessions.next_opened() => {
                    for Held { method, params, responder } in held {
                        server.dispatch(&method, params.as_deref(), responder).await;
                    }
                }
                line = inbox.next(), if reading => if let Some(line) = line {
                    handle(server, outbox, line).await;
                    outbox.below(MAX_BACKLOG_BYTES).await;
                } else {
                    reading = false;
                    server.client.end();
                },
                else => break,
            }
        }
        server.finish().await;
    };
    tokio::select! {
        () = requests => {}
        // A cell with no timeout must not keep the server alive after its client has died.
        () = outbox.deliver() => {}
    }
}

async fn handle(server: &mut Server, outbox: &Outbox, line: Line) {
    let mut responder = Responder { id: Some(Value::Null), outbox: outbox.clone() };
    let Line::Whole(bytes) = line else {
        return responder
            .fail(INVALID_REQUEST, &invalid(format!("a line has at most {MAX_LINE_BYTES} bytes; send less at once")));
    };
    let text = match str::from_utf8(&bytes) {
        Ok(text) => message::mend_surrogates(text.trim_start_matches('\u{feff}').trim()),
        Err(cause) => return responder.fail(PARSE_ERROR, &invalid(format!("the line is not UTF-8: {cause}"))),
    };
    if text.is_empty() {
        return;
    }
    let envelope = match serde_json::from_str::<Envelope<'_>>(&text) {
        Ok(envelope) if text.starts_with('{') => envelope,
        Err(cause) if serde_json::from_str::<serde::de::IgnoredAny>(&text).is_err() => {
            return responder
                .fail(PARSE_ERROR, &invalid(format!("the line is not JSON: {cause}; send one message a line")));
        }
        _ => {
            return responder
                .fail(INVALID_REQUEST, &invalid("a message is one JSON object; batches are not supported"));
        }
    };
    let id = envelope.id.map(message::read_id);
    let method = envelope.method.and_then(|method| serde_json::from_str::<String>(method.get()).ok());
    match (id, method) {
        (Some(None), _) => responder.fail(INVALID_REQUEST, &invalid("`id` must be a number or a short string")),
        (Some(Some(id)), None) if envelope.result.is_some() || envelope.error.is_some() => {
            server.client.answer(&id, envelope.result, envelope.error);
        }
        (id, Some(method)) if envelope.jsonrpc.is_none_or(|version| version.get() == "\"2.0\"") => {
            responder.id = id.flatten();
            server.dispatch(&method, envelope.params, responder).await;
        }
        (id, _) => {
            responder.id = id.flatten().or(responder.id);
            responder.fail(INVALID_REQUEST, &invalid("a request has `jsonrpc` \"2.0\" and a string `method`"));
        }
    }
}
