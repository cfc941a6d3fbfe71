//! `evalcell serve`: JSON-RPC on standard input and output.

mod inbox;
mod methods;
mod outbox;
mod remote;
mod rpc;
mod sessions;

use rustix::event::{PollFd, PollFlags, poll};
use serde_json::{Map, Value};

use self::inbox::{Line, MAX_LINE_BYTES, read_lines};
use self::methods::Server;
use self::outbox::Outbox;
use self::remote::Client;
use self::rpc::{Envelope, INVALID_REQUEST, PARSE_ERROR, Responder};
use self::sessions::{Held, Sessions};
use crate::cli::Failure;
use crate::cli::settings::{Settings, invalid};
use crate::cli::signals::Signals;

/// With this much of its replies unread, a client's further requests wait.
const MAX_BACKLOG_BYTES: usize = 64 << 20;

pub async fn run(settings: Settings) -> Result<u8, Failure> {
    // A bad default would fail every `open`, so say so now.
    let template = settings.open(Map::new()).await?;
    let mut signals = Signals::catch()?;
    let outbox = Outbox::new(std::io::stdout());
    let client = Client::new(outbox.clone());
    let mut server = Server::new(Sessions::new(settings, client.clone()), client, template);
    let code = tokio::select! {
        code = signals.next() => code,
        () = converse(&mut server, &outbox) => 0,
    };
    server.close_all().await;
    if code == 0 {
        tokio::select! {
            code = signals.next() => return Ok(code),
            () = outbox.below(0) => {}
        }
    }
    Ok(code)
}

/// Serves until the input has ended and every request has its reply, or until the client has gone.
async fn converse(server: &mut Server, outbox: &Outbox) {
    let mut lines = read_lines(std::io::stdin());
    watch_for_hang_up(outbox.clone());
    let requests = async {
        let mut reading = true;
        loop {
            tokio::select! {
                Some(held) = server.sessions.next_opened() => {
                    for Held { method, params, responder } in held {
                        server.dispatch(&method, params.as_deref(), responder).await;
                    }
                }
                line = lines.recv(), if reading => if let Some(line) = line {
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
        () = outbox.gone() => {}
    }
}

/// A cell with no timeout must not keep the server alive after its client has died.
fn watch_for_hang_up(outbox: Outbox) {
    std::thread::spawn(move || {
        let stdout = std::io::stdout();
        let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
        if rustix::io::retry_on_intr(|| poll(&mut watched, None)).is_ok()
            && watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
        {
            outbox.give_up();
        }
    });
}

async fn handle(server: &mut Server, outbox: &Outbox, line: Line) {
    let mut responder = Responder { id: Some(Value::Null), outbox: outbox.clone() };
    let Line::Whole(bytes) = line else {
        return responder
            .fail(INVALID_REQUEST, &invalid(format!("a line has at most {MAX_LINE_BYTES} bytes; send less at once")));
    };
    let text = match str::from_utf8(&bytes) {
        Ok(text) => rpc::mend_surrogates(text.trim_start_matches('\u{feff}').trim()),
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
    let id = envelope.id.map(rpc::read_id);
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
