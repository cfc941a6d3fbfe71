//! Passes a kernel's streams and displays on to the session, as they are read.
//!
//! # A Jupyter kernel's messages
//!
//! What the kernel sends goes into the outcome as follows:
//!
//! - **A stream:** `stdout` or `stderr`. What the kernel's children print comes after it.
//! - **A result:** `value.text`, with no JSON, and a display if it has richer forms. R sends its values as displays.
//! - **A display, or a help page:** `displays`.
//! - **An error:** `error`, with no colour codes.
//! - **A request for input:** A note. The kernel is told that there is none.
//! - **A message that is malformed or too large:** A note.
//! - **A result after it said "idle":** The value. From then on, as in Deno, a cell with no value waits 200 ms for one.
//!   One that is missed is a note in the next outcome.
//! - **A wrong signature:** `crashed`: the kernel is killed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use jupyter_protocol::Stdio;
use parking_lot::Mutex;
use serde::Serialize;

use super::log::Sent;
use super::message::{Content, Incoming, Shown};
use crate::api::chunk::{DisplayKind, Stream};
use crate::api::json::{Parts, RawJson};
use crate::kernel::Launch;
use crate::output::{Display, Output, plain_text};

#[derive(Clone)]
pub(super) struct Outputs {
    pub(super) output: Output,
    pub(super) sent: Arc<Mutex<Sent>>,
    is_notebook: bool,
    /// The id of the latest cell's request.
    pub(super) latest: Arc<Mutex<String>>,
    count: Arc<AtomicU64>,
}

/// A [`DisplayInfo`](crate::DisplayInfo) whose metadata is still text.
#[derive(Serialize)]
struct Info {
    kind: DisplayKind,
    id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    metadata: Option<RawJson>,
}

impl Outputs {
    pub(super) fn new(launch: &Launch) -> Self {
        let is_notebook = launch.config.options.notebook_output;
        Self {
            output: launch.output().clone(),
            sent: Arc::default(),
            is_notebook,
            latest: Arc::default(),
            count: Arc::default(),
        }
    }

    /// How many messages have passed.
    pub(super) fn count(&self) -> u64 {
        self.count.load(Ordering::Relaxed)
    }

    /// Returns what bears on how a cell ends. Its time grows with the message.
    ///
    /// Output goes to the running cell whoever asked for it, as a thread's does in every kernel.
    pub(super) fn pass(&self, Incoming { parent, mut content }: Incoming) -> Option<Incoming> {
        self.count.fetch_add(1, Ordering::Relaxed);
        let is_latest = *self.latest.lock() == parent;
        match &mut content {
            Content::Stream(stream) => {
                let name = if matches!(stream.name, Stdio::Stderr) { Stream::Stderr } else { Stream::Stdout };
                self.sent.lock().add(name, &stream.text);
                self.output.push(name, stream.text.as_bytes());
            }
            Content::Display(shown) => self.show(shown, DisplayKind::New, false),
            Content::Update(shown) => self.show(shown, DisplayKind::Update, false),
            Content::Clear(clear) => self.mark(if clear.wait { DisplayKind::ClearAtNext } else { DisplayKind::Clear }),
            Content::Result(shown) => {
                let text = plain_text(&shown.data).map(|text| uncoloured(&text));
                if is_latest && is_object(&shown.data) {
                    let is_plain = Parts::of(shown.data.as_str()).members().count() == usize::from(text.is_some());
                    self.show(shown, DisplayKind::Result, is_plain);
                }
                content = Content::Value(text);
            }
            Content::Error(_) if is_latest => self.mark(DisplayKind::Result),
            Content::Reply(reply) => {
                for data in reply.payload.take().into_iter().flatten().filter_map(|payload| payload.data) {
                    self.show(&Shown::of(data), DisplayKind::New, false);
                }
            }
            _ => {}
        }
        let is_only_output =
            matches!(content, Content::Stream(_) | Content::Display(_) | Content::Update(_) | Content::Clear(_));
        (!is_only_output).then_some(Incoming { parent, content })
    }

    /// A marker only keeps a place among a notebook's outputs.
    fn show(&self, shown: &Shown, kind: DisplayKind, is_marker: bool) {
        if is_object(&shown.data) && (self.is_notebook || !is_marker) {
            let id = shown.transient.as_ref().and_then(|transient| transient.display_id.clone());
            let info = Info { kind, id, metadata: Some(shown.metadata.clone()).filter(is_object) };
            self.output.push_display(Display::described(shown.data.clone(), &info, is_marker));
        }
    }

    fn mark(&self, kind: DisplayKind) {
        self.show(&Shown::of(RawJson::written("{}".into())), kind, true);
    }
}

pub(super) fn uncoloured(text: &str) -> String {
    anstream::adapter::strip_str(text).to_string()
}

fn is_object(json: &RawJson) -> bool {
    json.as_str().starts_with('{')
}
