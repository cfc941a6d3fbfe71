//! Jupyter's messages: signs those that go out, and checks and reads those that come in.

use std::fmt::Write;

use jupyter_protocol::{ClearOutput, ExecutionState, JupyterMessage, JupyterMessageContent, Status, StreamContent};
use ring::hmac;
use serde::Deserialize;

use super::zmtp;
use crate::api::json::RawJson;

const DELIMITER: &[u8] = b"<IDS|MSG>";

#[derive(Clone)]
pub(super) struct Signer {
    key: hmac::Key,
    session: String,
}

pub(super) struct Incoming {
    /// The id of the request that it follows from.
    pub(super) parent: String,
    pub(super) content: Content,
}

/// Displays and replies are not read as the protocol crate's types, which would refuse or rewrite what they don't know.
pub(super) enum Content {
    Stream(StreamContent),
    Display(Shown),
    Update(Shown),
    Result(Shown),
    /// A result, once it has been shown: its text.
    Value(Option<String>),
    Clear(ClearOutput),
    Error(Failure),
    Busy,
    Idle,
    Reply(ExecuteReply),
    Info(KernelInfo),
    Interrupted,
    InputRequest,
    /// It was too large, or is not what its type says.
    Unreadable {
        is_reply: bool,
    },
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct KernelInfo {
    pub(super) implementation: String,
    pub(super) language_info: LanguageInfo,
}

#[derive(Default, Deserialize)]
pub(super) struct LanguageInfo {
    pub(super) version: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Shown {
    pub(super) data: RawJson,
    #[serde(default)]
    pub(super) metadata: RawJson,
    pub(super) transient: Option<jupyter_protocol::Transient>,
}

impl Shown {
    pub(super) fn of(data: RawJson) -> Self {
        Self { data, metadata: RawJson::default(), transient: None }
    }
}

#[derive(Deserialize)]
pub(super) struct Failure {
    pub(super) ename: Option<String>,
    pub(super) evalue: Option<String>,
    pub(super) traceback: Option<Vec<String>>,
}

#[derive(Deserialize)]
pub(super) struct ExecuteReply {
    pub(super) status: Option<String>,
    /// A help page comes as one of these.
    pub(super) payload: Option<Vec<Payload>>,
    #[serde(skip)]
    pub(super) failure: Option<Failure>,
}

#[derive(Deserialize)]
pub(super) struct Payload {
    pub(super) data: Option<RawJson>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Header {
    msg_id: String,
    msg_type: String,
}

impl Signer {
    pub(super) fn new(key: &str, session: String) -> Self {
        Self { key: hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()), session }
    }

    fn sign(&self, parts: &[impl AsRef<[u8]>]) -> String {
        let mut context = hmac::Context::with_key(&self.key);
        for part in parts {
            context.update(part.as_ref());
        }
        hex(context.sign().as_ref())
    }

    /// The request's id and its bytes.
    pub(super) fn request(&self, content: impl Into<JupyterMessageContent>) -> (String, Vec<u8>) {
        let JupyterMessage { mut header, content, .. } = JupyterMessage::new(content, None);
        header.session.clone_from(&self.session);
        header.username = "evalcell".into();
        // Neither these types nor a write to memory can fail.
        let [own, content] = [serde_json::to_vec(&header), serde_json::to_vec(&content)].map(Result::unwrap_or_default);
        let parts: [&[u8]; 4] = [&own, b"{}", b"{}", &content];
        (header.msg_id, zmtp::encode(&[&[DELIMITER, self.sign(&parts).as_bytes()], &parts[..]].concat()))
    }

    /// `None` if its signature is wrong. Its time grows with the message.
    pub(super) fn read(&self, frames: &[Vec<u8>]) -> Option<Incoming> {
        let start = frames.iter().position(|frame| frame == DELIMITER).map_or(frames.len(), |index| index + 1);
        let (signature, parts) =
            frames[start..].split_first().map_or((&[][..], &[][..]), |(first, rest)| (first, rest));
        let header = |index| parts.get(index).and_then(|part: &Vec<u8>| parse::<Header>(part)).unwrap_or_default();
        let kind = header(0).msg_type;
        // One that was cut for its size can't be checked, and nothing is taken from it.
        let content = match parts.get(..4) {
            Some(parts) if !signature.eq_ignore_ascii_case(self.sign(parts).as_bytes()) => return None,
            Some(parts) => content(&kind, &parts[3]),
            None => None,
        };
        let content = content.unwrap_or(Content::Unreadable { is_reply: kind == "execute_reply" });
        Some(Incoming { parent: header(1).msg_id, content })
    }
}

fn content(kind: &str, json: &[u8]) -> Option<Content> {
    Some(match kind {
        "stream" => Content::Stream(parse(json)?),
        "display_data" => Content::Display(parse(json)?),
        "update_display_data" => Content::Update(parse(json)?),
        "execute_result" => Content::Result(parse(json)?),
        "clear_output" => Content::Clear(parse(json)?),
        "error" => Content::Error(parse(json)?),
        "status" => match parse::<Status>(json)?.execution_state {
            ExecutionState::Busy => Content::Busy,
            ExecutionState::Idle => Content::Idle,
            _ => Content::Other,
        },
        "execute_reply" => Content::Reply(ExecuteReply { failure: parse(json), ..parse(json)? }),
        "kernel_info_reply" => Content::Info(parse(json).unwrap_or_default()),
        "interrupt_reply" => Content::Interrupted,
        "input_request" => Content::InputRequest,
        _ => Content::Other,
    })
}

/// A Python kernel passes on bytes that are not UTF-8.
fn parse<T: serde::de::DeserializeOwned>(json: &[u8]) -> Option<T> {
    serde_json::from_str(&String::from_utf8_lossy(json)).ok()
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}
