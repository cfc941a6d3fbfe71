//! JSON-RPC 2.0: reads a message's envelope, and writes replies and notifications.

use std::borrow::Cow;

use evalcell::{Error, ErrorKind, ToolError};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::outbox::Outbox;
use crate::config::invalid;

pub const PARSE_ERROR: i32 = -32700;
pub const INVALID_REQUEST: i32 = -32600;
pub const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;
const SERVER_ERROR: i32 = -32000;
const MAX_ID_BYTES: usize = 1024;

/// The parts stay unparsed, so that a request with bad parameters is still answered by its id.
#[derive(Deserialize)]
pub struct Envelope<'a> {
    #[serde(borrow, default, deserialize_with = "present")]
    pub id: Option<&'a RawValue>,
    #[serde(borrow)]
    pub jsonrpc: Option<&'a RawValue>,
    #[serde(borrow)]
    pub method: Option<&'a RawValue>,
    #[serde(borrow)]
    pub params: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "present")]
    pub result: Option<&'a RawValue>,
    #[serde(borrow)]
    pub error: Option<&'a RawValue>,
}

/// Keeps a `null` that is there apart from a key that is not.
pub fn present<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    Deserialize::deserialize(from).map(Some)
}

/// A string, a number or null.
pub fn read_id(id: &RawValue) -> Option<Value> {
    let text = Some(id.get()).filter(|text| text.len() <= MAX_ID_BYTES)?;
    serde_json::from_str(text).ok().filter(|id| matches!(id, Value::String(_) | Value::Number(_) | Value::Null))
}

pub fn read_params<'a, T: Deserialize<'a>>(params: Option<&'a RawValue>) -> Result<T, Error> {
    let text = params.map_or("{}", RawValue::get);
    if !text.starts_with('{') {
        return Err(invalid("`params` must be an object, with the parameters by name"));
    }
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text)).map_err(invalid)
}

/// Turns each escape of half a surrogate pair, which Python and JavaScript clients write freely, into U+FFFD.
pub fn mend_surrogates(line: &str) -> Cow<'_, str> {
    let unit = |at: usize| line.get(at..at + 6)?.strip_prefix("\\u").and_then(|hex| u16::from_str_radix(hex, 16).ok());
    let (mut mended, mut skip_to) = (Cow::Borrowed(line), 0);
    for at in memchr::memchr_iter(b'\\', line.as_bytes()) {
        if at >= skip_to {
            skip_to = at + 2;
            match (unit(at), unit(at + 6)) {
                (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => skip_to = at + 12,
                (Some(0xd800..0xe000), _) => mended.to_mut().replace_range(at..at + 6, "\\ufffd"),
                _ => {}
            }
        }
    }
    mended
}

/// A reply's `error`.
#[derive(Serialize)]
pub struct Fault {
    code: i32,
    message: String,
    data: Value,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let code = if error.kind() == ErrorKind::InvalidParams { INVALID_PARAMS } else { SERVER_ERROR };
        Self { code, message: error.to_string(), data: json!({"kind": error.kind()}) }
    }
}

impl From<ToolError> for Fault {
    fn from(error: ToolError) -> Self {
        Self { code: SERVER_ERROR, message: error.message, data: json!({"kind": error.kind, "code": error.code}) }
    }
}

/// The way back to one request. A notification has no id, and gets no reply.
pub struct Responder {
    pub id: Option<Value>,
    pub outbox: Outbox,
}

impl Responder {
    pub fn reply(&self, result: Result<impl Serialize, Fault>) {
        #[derive(Serialize)]
        struct Success<'a, T> {
            jsonrpc: &'a str,
            id: &'a Value,
            result: T,
        }
        match (result, &self.id) {
            (Ok(result), Some(id)) => self.outbox.send(&Success { jsonrpc: "2.0", id, result }),
            (Err(fault), Some(id)) => self.outbox.send(&json!({"jsonrpc": "2.0", "id": id, "error": fault})),
            (_, None) => {}
        }
    }

    pub fn refuse(&self, error: &Error) {
        self.reply(Err::<(), _>(error.clone().into()));
    }

    pub fn fail(&self, code: i32, error: &Error) {
        self.reply(Err::<(), _>(Fault { code, ..error.clone().into() }));
    }
}

pub fn notify(outbox: &Outbox, method: &str, params: &Value) {
    outbox.send(&json!({"jsonrpc": "2.0", "method": method, "params": params}));
}
