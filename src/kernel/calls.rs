//! How a cell's calls leave a kernel, and how data comes in.

use std::fmt::Debug;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::tool::{ToolError, ToolErrorKind};

pub(crate) type CallResult = Result<Value, ToolError>;
pub(crate) type Deliver = Box<dyn FnOnce(CallResult) + Send>;

/// Takes the calls of one cell.
pub(crate) trait Host: Debug + Send + Sync {
    /// Gives the result now, or else later to `deliver`, which is dropped if the cell is stopped.
    fn request(self: Arc<Self>, call: Call, deliver: Deliver) -> Option<CallResult>;
}

/// A call as a driver makes it. Nothing in it is trusted.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Call {
    pub(crate) id: u64,
    pub(crate) via: Via,
    pub(crate) name: String,
    #[serde(default)]
    pub(crate) args: Value,
    /// The driver could not write the arguments.
    pub(crate) fault: Option<ToolErrorKind>,
    /// Used and allowed bytes, from a kernel that counts its own memory.
    pub(crate) memory: Option<(u64, Option<u64>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Via {
    /// `tools.call(name)`, or a global.
    Name,
    /// `tools.name`: a tool, or else a helper.
    Attribute,
    /// `tools.meta.name`: a helper.
    Meta,
    Finisher,
    /// Python's `%pip install`, for the wheels.
    Download,
}

impl Call {
    pub(crate) fn by_name(name: String, args: Value) -> Self {
        Self { id: 0, via: Via::Name, name, args, fault: None, memory: None }
    }
}

pub(crate) fn no_cell() -> ToolError {
    ToolError::of(ToolErrorKind::Denied, "tools can only be called while a cell runs, and the cell has ended")
}

/// The names that a driver defines.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Roster {
    /// Paths under `tools`, such as `add` or `server.add`.
    pub(crate) attributes: Vec<String>,
    /// Identifiers, each with its tool's name.
    pub(crate) globals: Vec<(String, String)>,
    pub(crate) finishers: Vec<String>,
}

/// What a driver does before a cell.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Setup {
    /// Only when the driver may have another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) roster: Option<Arc<Roster>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) inputs: Option<Arc<Data>>,
}

/// The roster that one instance is known to have.
pub(crate) struct Briefing(Option<Arc<Roster>>);

impl Briefing {
    pub(crate) fn new() -> Self {
        Self(Some(Arc::default()))
    }

    pub(crate) fn setup(&mut self, job: &super::Job) -> Setup {
        let known = self.0.replace(job.roster.clone());
        Setup {
            roster: Some(job.roster.clone()).filter(|roster| known.as_ref() != Some(roster)),
            inputs: job.inputs.clone(),
        }
    }

    /// After a stop or a rollback, the last setup may not have taken effect.
    pub(crate) fn doubt(&mut self) {
        self.0 = None;
    }
}

/// Plain data on its way into a kernel.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Data {
    pub(crate) value: Value,
    /// The path and digits of each integer that `JSON.parse` would round.
    bigs: Vec<(Vec<Value>, String)>,
}

impl Data {
    pub(crate) fn new(value: Value) -> Self {
        let mut bigs = Vec::new();
        find_bigs(&value, &mut Vec::new(), &mut bigs);
        Self { value, bigs }
    }
}

enum Key<'a> {
    Index(usize),
    Name(&'a str),
}

fn find_bigs<'a>(value: &'a Value, path: &mut Vec<Key<'a>>, bigs: &mut Vec<(Vec<Value>, String)>) {
    let mut visit = |key, inner| {
        path.push(key);
        find_bigs(inner, path, bigs);
        path.pop();
    };
    match value {
        Value::Array(items) => items.iter().enumerate().for_each(|(index, item)| visit(Key::Index(index), item)),
        Value::Object(fields) => fields.iter().for_each(|(name, field)| visit(Key::Name(name), field)),
        Value::Number(number) if number.as_i128().is_some_and(|whole| whole.abs() >= 1 << 53) => {
            let keys = path.iter().map(|key| match key {
                Key::Index(index) => json!(index),
                Key::Name(name) => json!(name),
            });
            bigs.push((keys.collect(), number.to_string()));
        }
        _ => {}
    }
}

/// How each line that [`answer`] makes begins.
pub(crate) const ANSWER_START: &str = "{\"answer\":";

/// The JSON that tells a driver of a call's result.
pub(crate) fn answer(id: u64, result: CallResult) -> String {
    let (key, json) = match result {
        Ok(value) => ("data", serde_json::to_string(&Data::new(value))),
        Err(error) => ("error", serde_json::to_string(&error)),
    };
    format!("{ANSWER_START}{id},\"{key}\":{}}}", json.unwrap_or_default())
}

pub(crate) async fn call(host: Arc<dyn Host>, call: Call) -> CallResult {
    let (deliver, later) = tokio::sync::oneshot::channel();
    match host.request(call, Box::new(|result| drop(deliver.send(result)))) {
        Some(result) => result,
        None => later.await.unwrap_or_else(|_| Err(ToolError::new("the cell was stopped during the call"))),
    }
}

/// Passes a driver's call on, and has its answer go to `later` unless it is ready now.
pub(crate) fn relay(
    host: Option<&Arc<dyn Host>>,
    call: Call,
    later: impl FnOnce(String) + Send + 'static,
) -> Option<String> {
    let id = call.id;
    let result = match host {
        Some(host) => host.clone().request(call, Box::new(move |result| later(answer(id, result))))?,
        None => Err(no_cell()),
    };
    Some(answer(id, result))
}
