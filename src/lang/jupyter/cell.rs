//! Gathers a cell's reply from a kernel's messages, which come on several sockets and in no fixed order.

use super::message::{Content, Failure, Incoming};
use super::outputs::uncoloured;
use crate::api::outcome::{CellError, Value};
use crate::kernel::Reply;

const MAX_NOTES: usize = 8;

/// What is known of the running cell. Between cells it has no id, and gathers notes for the next.
#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a message, and they come in any order")]
pub(super) struct Cell {
    pub(super) id: Option<String>,
    pub(super) has_begun: bool,
    pub(super) is_idle: bool,
    /// Once the kernel has replied: whether the cell succeeded.
    pub(super) is_ok: Option<bool>,
    /// A result or an error has come.
    pub(super) has_result: bool,
    /// The id of a request that was sent after `idle`. What the kernel had queued before it comes first.
    pub(super) fence: Option<String>,
    pub(super) is_fence_answered: bool,
    pub(super) is_fenced: bool,
    /// A result or an error has come for a cell that had ended.
    pub(super) missed_result: bool,
    value: Option<String>,
    failure: Option<Failure>,
    notes: Vec<String>,
}

impl Cell {
    pub(super) fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if self.notes.len() < MAX_NOTES && !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub(super) fn take(&mut self, Incoming { parent, content }: Incoming) {
        let is_fence = self.fence.as_ref() == Some(&parent);
        let is_own = self.id == Some(parent);
        match content {
            Content::Value(text) if is_own => {
                self.has_result = true;
                self.value = text;
            }
            Content::Error(failure) if is_own => {
                self.has_result = true;
                self.failure = Some(failure);
            }
            Content::Value(text) => self.miss("result", &text.unwrap_or_default()),
            Content::Error(failure) => {
                let CellError { name, message, .. } = cell_error(failure);
                self.miss("error", &format!("{name:.80}: {message:.500}"));
            }
            Content::Reply(reply) if is_own => {
                self.is_ok = Some(reply.status.is_none_or(|status| status == "ok"));
                self.failure = self.failure.take().or(reply.failure.filter(|failure| failure.ename.is_some()));
            }
            Content::Busy => self.has_begun |= is_own,
            Content::Info(_) => self.is_fence_answered |= is_fence,
            Content::Idle if is_fence => self.is_fenced = true,
            Content::Idle => self.is_idle |= is_own,
            Content::InputRequest => self.note("The cell asked for input, and there is none."),
            Content::Unreadable { is_reply } => {
                self.note("A message from the kernel was too large or malformed, and was dropped. Print less at once.");
                if is_reply && is_own {
                    self.is_ok = Some(false);
                }
            }
            _ => {}
        }
    }

    fn miss(&mut self, what: &str, text: &str) {
        self.missed_result = true;
        self.note(format!("An earlier cell's {what} came after it had ended: {text:.600}"));
    }

    pub(super) fn into_reply(self) -> Reply {
        let reply = match (self.is_ok, self.failure) {
            // A widget's error is published too, and is not the cell's.
            (Some(true), _) => Reply::ok(self.value.map(Value::new)),
            (_, Some(failure)) => Reply::error(cell_error(failure)),
            (_, None) => Reply::error(CellError::new("Error", "the kernel did not say that the cell succeeded")),
        };
        Reply { notes: self.notes, ..reply }
    }
}

fn cell_error(Failure { ename, evalue, traceback }: Failure) -> CellError {
    let name = ename.filter(|name| !name.is_empty()).unwrap_or("Error".into());
    let traceback = traceback.filter(|lines| !lines.is_empty()).map(|lines| lines.join("\n"));
    CellError { traceback, ..CellError::new(name, uncoloured(evalue.unwrap_or_default().trim_end())) }
}
