//! Keeps each session's requests in their order, while one that is slow to take effect holds up no other session.

use std::collections::HashSet;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio_util::bytes::Bytes;

use super::message::read_id;
use crate::service::DEFAULT;

const MAX_HELD: usize = 1 << 13;
const MAX_HELD_BYTES: usize = 256 << 20;

/// Two requests that have one in common take effect in their order.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Subject {
    Session(String),
    /// An `eval`, by its id, which a `cancel` must not overtake.
    Cell(String),
}

/// A line, and the little that is read of it to know its turn.
pub struct Arrival {
    pub line: Bytes,
    pub id: Option<Value>,
    pub subjects: Vec<Subject>,
}

/// What has been found of a message's own fields, and of its parameters.
#[derive(Default)]
struct Head {
    id: Option<Value>,
    method: Option<String>,
    session: Option<String>,
    into: Option<String>,
    cancelled_id: Option<Value>,
}

/// Fills a [`Head`], and fails on purpose once it has enough, which is usually ahead of any large data.
struct Scan<'a> {
    head: &'a mut Head,
    is_params: bool,
}

impl<'de> DeserializeSeed<'de> for Scan<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Scan<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let head = self.head;
        while let Some(key) = fields.next_key::<String>()? {
            match (self.is_params, &*key) {
                (false, "result" | "error") if head.method.is_none() => break,
                (false, "id") => head.id = read_id(fields.next_value::<&RawValue>()?.get()),
                (false, "method") => head.method = fields.next_value()?,
                (false, "params") => fields.next_value_seed(Scan { head, is_params: true })?,
                (true, "id") => head.cancelled_id = read_id(fields.next_value::<&RawValue>()?.get()),
                (true, "session") => head.session = fields.next_value()?,
                (true, "into") => head.into = fields.next_value()?,
                _ => _ = fields.next_value::<IgnoredAny>()?,
            }
            let needs_more = matches!(head.method.as_deref(), None | Some("fork" | "cancel"));
            if head.id.is_some() && head.session.is_some() && !needs_more {
                return Err(A::Error::custom("enough"));
            }
        }
        Ok(())
    }
}

impl Arrival {
    /// It takes at most one quick pass over the line.
    pub fn new(line: Bytes) -> Self {
        let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        let mut head = Head::default();
        // A line's real faults are found when it is parsed.
        let _ = Scan { head: &mut head, is_params: false }.deserialize(&mut serde_json::Deserializer::from_slice(text));
        let cell = |id: Option<Value>| id.map(|id| Subject::Cell(id.to_string()));
        let session = Some(Subject::Session(head.session.unwrap_or_else(|| DEFAULT.into())));
        let subjects = match head.method.as_deref() {
            None | Some("hello" | "sessions") => [None, None],
            Some("cancel") => [cell(head.cancelled_id), None],
            Some("eval" | "exec") => [session, cell(head.id.clone())],
            Some(_) => [session, head.into.map(Subject::Session)],
        };
        Self { id: head.id, subjects: subjects.into_iter().flatten().collect(), line }
    }
}

#[derive(Default)]
pub struct Order {
    /// The subjects of the requests that are being handled.
    busy: HashSet<Subject>,
    held: Vec<Arrival>,
    held_subjects: HashSet<Subject>,
    pub held_bytes: usize,
}

impl Order {
    /// Then a line can go on with no look at its subjects.
    pub fn is_clear(&self) -> bool {
        self.busy.is_empty()
    }

    pub fn must_wait(&self, request: &Arrival) -> bool {
        request.subjects.iter().any(|subject| self.busy.contains(subject) || self.held_subjects.contains(subject))
    }

    pub fn is_full(&self) -> bool {
        self.held.len() >= MAX_HELD || self.held_bytes > MAX_HELD_BYTES
    }

    pub fn hold(&mut self, request: Arrival) {
        self.held_subjects.extend(request.subjects.iter().cloned());
        self.held_bytes += request.line.len();
        self.held.push(request);
    }

    pub fn begin(&mut self, subjects: &[Subject]) {
        self.busy.extend(subjects.iter().cloned());
    }

    /// Returns all that was held, to be offered again in its order.
    pub fn end(&mut self, subjects: &[Subject]) -> Vec<Arrival> {
        for subject in subjects {
            self.busy.remove(subject);
        }
        self.held_subjects.clear();
        self.held_bytes = 0;
        std::mem::take(&mut self.held)
    }
}
