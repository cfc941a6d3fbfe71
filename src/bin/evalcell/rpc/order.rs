//! Keeps each session's requests in their order, while one that is slow to take effect holds up no other session.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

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
    pub line: Vec<u8>,
    pub id: Option<Value>,
    pub subjects: Vec<Subject>,
}

#[derive(Default, Deserialize)]
struct Head<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<About<'a>>,
}

#[derive(Default, Deserialize)]
struct About<'a> {
    session: Option<String>,
    into: Option<String>,
    #[serde(borrow)]
    id: Option<&'a RawValue>,
}

impl Arrival {
    /// It takes one quick pass over the line. A malformed one has no subjects, and is refused at once.
    pub fn new(line: Vec<u8>) -> Self {
        let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        let Head { id, method, params } = serde_json::from_slice(text).unwrap_or_default();
        let about = params.unwrap_or_default();
        let id = id.and_then(|id| read_id(id.get()));
        let cell = |id: Option<Value>| id.map(|id| Subject::Cell(id.to_string()));
        let session = Some(Subject::Session(about.session.unwrap_or_else(|| DEFAULT.into())));
        let subjects = match method.as_deref() {
            None | Some("hello" | "sessions") => [None, None],
            Some("cancel") => [cell(about.id.and_then(|id| read_id(id.get()))), None],
            Some("eval") => [session, cell(id.clone())],
            Some(_) => [session, about.into.map(Subject::Session)],
        };
        Self { id, subjects: subjects.into_iter().flatten().collect(), line }
    }
}

#[derive(Default)]
pub struct Order {
    /// Those of the requests that are taking effect.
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

    /// Gives back all that was held, to be offered again in its order.
    pub fn end(&mut self, subjects: &[Subject]) -> Vec<Arrival> {
        for subject in subjects {
            self.busy.remove(subject);
        }
        self.held_subjects.clear();
        self.held_bytes = 0;
        std::mem::take(&mut self.held)
    }
}
