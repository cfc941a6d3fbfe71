//! JSON-RPC 2.0: reads a line as a message, and writes replies and notifications.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::outbox::Outbox;
use crate::api::json::present;
use crate::json_repair::prepared;
use crate::service::Refusal;
use crate::service::protocol::{METHODS, Request};
use crate::{Error, ErrorKind, RawJson};

const PARSE_ERROR: i32 = -32700;
pub const INVALID_REQUEST: i32 = -32600;
const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;
const SERVER_ERROR: i32 = -32000;
const MAX_ID_BYTES: usize = 1024;

#[expect(clippy::large_enum_variant, reason = "nearly all are requests, and each is taken apart at once")]
pub enum Message {
    Blank,
    /// A notification has no id.
    Request(Option<Value>, Result<Request, Fault>),
    /// The client's answer to a request of ours: its result, or its error.
    Answer(Value, serde_json::Result<Result<RawJson, RawJson>>),
}

/// The parts stay unparsed, so that a request with bad parameters is still answered by its id.
#[derive(Deserialize)]
#[serde(bound = "Part: Deserialize<'de>")]
struct Envelope<Part> {
    #[serde(default, deserialize_with = "present")]
    id: Option<Part>,
    jsonrpc: Option<Part>,
    method: Option<Part>,
    params: Option<Part>,
    #[serde(default, deserialize_with = "present")]
    result: Option<Part>,
    error: Option<Part>,
}

/// Its time grows with the line.
pub fn parse(line: &[u8]) -> Message {
    read(line).unwrap_or_else(|fault| Message::Request(Some(Value::Null), Err(fault)))
}

/// An error is one that has no id to go by.
fn read(line: &[u8]) -> Result<Message, Fault> {
    let text =
        str::from_utf8(line).map_err(|cause| Fault::new(PARSE_ERROR, format!("the line is not UTF-8: {cause}")))?;
    let text = prepared(text.trim_start_matches('\u{feff}').trim());
    if text.is_empty() {
        return Ok(Message::Blank);
    }
    if text.starts_with('{') {
        if let Ok(envelope) = serde_json::from_str::<Envelope<&RawValue>>(&text) {
            return open(&envelope, |part| part.get());
        }
        // This is slower, but takes the one key that `RawValue` reserves.
        if let Ok(envelope) = serde_json::from_str(&text) {
            return open(&envelope, RawJson::as_str);
        }
    }
    Err(match serde_json::from_str::<serde::de::IgnoredAny>(&text) {
        Err(cause) => Fault::new(PARSE_ERROR, format!("the line is not JSON: {cause}; send one message a line")),
        Ok(_) => Fault::new(INVALID_REQUEST, "a message is one JSON object; batches are not supported"),
    })
}

fn open<Part>(envelope: &Envelope<Part>, text: fn(&Part) -> &str) -> Result<Message, Fault> {
    let Envelope { id, jsonrpc, method, params, result, error } = envelope;
    let [id, jsonrpc, method, params, result, error] =
        [id, jsonrpc, method, params, result, error].map(|part| part.as_ref().map(text));
    let bad_id = || Fault::new(INVALID_REQUEST, "`id` must be a number or a short string");
    let id = id.map(|id| read_id(id).ok_or_else(bad_id)).transpose()?;
    let method = method.and_then(|method| serde_json::from_str::<String>(method).ok());
    Ok(match (id, method, error, result) {
        (Some(id), None, Some(error), _) => Message::Answer(id, serde_json::from_str(error).map(Err)),
        (Some(id), None, None, Some(result)) => Message::Answer(id, serde_json::from_str(result).map(Ok)),
        (id, Some(method), ..) if jsonrpc.is_none_or(|version| version == "\"2.0\"") => {
            Message::Request(id, request(&method, params.unwrap_or("{}")))
        }
        (id, ..) => {
            let fault = Fault::new(INVALID_REQUEST, "a request has `jsonrpc` \"2.0\" and a string `method`");
            Message::Request(id.or(Some(Value::Null)), Err(fault))
        }
    })
}

fn request(method: &str, params: &str) -> Result<Request, Fault> {
    let Some(request) = Request::parse(method, params) else {
        let message = format!("there is no method `{method:.80}`; use one of {}", METHODS.join(", "));
        return Err(Fault { code: METHOD_NOT_FOUND, ..Error::new(ErrorKind::Unsupported, message).into() });
    };
    Ok(request?)
}

/// A string, a number or null.
pub fn read_id(json: &str) -> Option<Value> {
    let text = Some(json).filter(|text| text.len() <= MAX_ID_BYTES)?;
    serde_json::from_str(text).ok().filter(|id| matches!(id, Value::String(_) | Value::Number(_) | Value::Null))
}

/// A reply's `error`.
#[derive(Serialize)]
pub struct Fault {
    code: i32,
    message: String,
    data: Value,
}

impl Fault {
    pub fn new(code: i32, message: impl std::fmt::Display) -> Self {
        Self { code, ..Error::invalid(message).into() }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let code = if error.kind() == ErrorKind::InvalidParams { INVALID_PARAMS } else { SERVER_ERROR };
        Self { code, message: error.to_string(), data: json!({"kind": error.kind()}) }
    }
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Request(error) => error.into(),
            Refusal::Call(error) => Self {
                code: SERVER_ERROR,
                message: error.message,
                data: json!({"kind": error.kind, "code": error.code}),
            },
        }
    }
}

/// The way back to one request. A notification has no id, and gets no reply.
pub struct Responder {
    pub id: Option<Value>,
    pub outbox: Outbox,
}

impl Responder {
    /// Returns whether anybody will get it.
    pub fn reply(&self, result: Result<impl Serialize, impl Into<Fault>>) -> bool {
        #[derive(Serialize)]
        struct Success<'a, T> {
            jsonrpc: &'a str,
            id: &'a Value,
            result: T,
        }
        match (result, &self.id) {
            (Ok(result), Some(id)) => self.outbox.send(&Success { jsonrpc: "2.0", id, result }),
            (Err(fault), Some(id)) => self.outbox.send(&json!({"jsonrpc": "2.0", "id": id, "error": fault.into()})),
            (_, None) => false,
        }
    }

    pub fn refuse(&self, fault: impl Into<Fault>) {
        self.reply(Err::<(), _>(fault));
    }
}

pub fn notify(outbox: &Outbox, method: &str, params: &impl Serialize) {
    outbox.send(&json!({"jsonrpc": "2.0", "method": method, "params": params}));
}
