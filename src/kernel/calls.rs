//! How a cell's calls leave a kernel, and how data comes in.

use std::fmt::Debug;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::api::json::RawJson;
use crate::api::tool::{ToolError, ToolErrorKind};
use crate::runtime::offload;

pub(crate) type CallResult = Result<RawJson, ToolError>;
pub(crate) type Deliver = Box<dyn FnOnce(CallResult) + Send>;

/// Takes the calls of one cell.
pub(crate) trait Host: Debug + Send + Sync {
    /// Returns the result now, or else later to `deliver`, which may block, and is dropped if the cell is stopped.
    fn request(self: Arc<Self>, call: Call, deliver: Deliver) -> Option<CallResult>;
}

/// A call as a driver makes it. Nothing in it is trusted.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Call {
    pub(crate) id: u64,
    pub(crate) via: Via,
    pub(crate) name: String,
    /// The one argument, or Python's keywords.
    #[serde(default)]
    pub(crate) args: RawJson,
    /// The arguments that have no names: for a tool, an object of them by their places; for a finisher, a list.
    pub(crate) positional: Option<RawJson>,
    /// The driver could not write the arguments.
    pub(crate) fault: Option<ToolErrorKind>,
    /// Which of them, and why.
    pub(crate) reason: Option<String>,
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
}

impl Call {
    pub(crate) fn by_name(name: String, args: RawJson) -> Self {
        Self { id: 0, via: Via::Name, name, args, positional: None, fault: None, reason: None, memory: None }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.args.len() + self.positional.as_ref().map_or(0, RawJson::len)
    }
}

pub(crate) fn no_cell() -> ToolError {
    ToolError::of(ToolErrorKind::Denied, "tools can only be called while a cell runs, and the cell has ended")
}

/// The names that a driver defines.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ToolNames {
    /// Paths under `tools`, such as `add` or `server.add`.
    pub(crate) attributes: Vec<String>,
    /// Identifiers, each with its tool's name.
    pub(crate) globals: Vec<(String, String)>,
    pub(crate) finishers: Vec<String>,
    /// Each way to call a `sync` tool: a `via`, a space and a name.
    pub(crate) sync: Vec<String>,
    /// Each way to call one of the host's own tools, which unlike a server's can take rich values.
    pub(crate) own: Vec<String>,
}

/// What a driver does before a cell.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Setup {
    /// Only when the driver may have another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) tool_names: Option<Arc<ToolNames>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) inputs: Option<Data>,
}

/// The tool names that one instance is known to have.
pub(crate) struct SetupTracker(Option<Arc<ToolNames>>);

impl SetupTracker {
    pub(crate) fn new() -> Self {
        Self(Some(Arc::default()))
    }

    pub(crate) async fn setup(
        &mut self,
        inputs: Option<RawJson>,
        tool_names: &Arc<ToolNames>,
        encode: Encode,
    ) -> Setup {
        let inputs = match inputs {
            Some(inputs) => Some(Data::plain(inputs).encoded(encode).await),
            None => None,
        };
        let known = self.0.replace(tool_names.clone());
        Setup { tool_names: Some(tool_names.clone()).filter(|names| known.as_ref() != Some(names)), inputs }
    }

    /// After a stop or a rollback, the last setup may not have taken effect.
    pub(crate) fn invalidate(&mut self) {
        self.0 = None;
    }
}

/// Plain data on its way into a kernel.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Data {
    pub(crate) value: RawJson,
    /// Each string that starts with this stands for the integer whose digits follow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) integer_mark: Option<String>,
}

/// Puts data in the form that one driver reads. Its time grows with the data.
pub(crate) type Encode = fn(RawJson) -> Data;

impl Data {
    pub(crate) fn plain(value: RawJson) -> Self {
        Self { value, integer_mark: None }
    }

    pub(crate) async fn encoded(self, encode: Encode) -> Self {
        offload(self.value.len(), move || encode(self.value)).await
    }
}

/// The JSON that tells a driver of a call's result.
pub(crate) fn answer(id: u64, result: CallResult, encode: Encode) -> String {
    #[derive(Serialize)]
    struct ResultLine {
        answer: u64,
        #[serde(flatten)]
        body: Body,
    }
    #[derive(Serialize)]
    #[serde(rename_all = "snake_case")]
    enum Body {
        Data(Data),
        Error(ToolError),
    }
    let body = result.map(encode).map_or_else(Body::Error, Body::Data);
    serde_json::to_string(&ResultLine { answer: id, body }).unwrap_or_default()
}

pub(crate) async fn call(host: Arc<dyn Host>, call: Call) -> CallResult {
    call_unless_stopped(host, call).await.unwrap_or_else(|| Err(ToolError::new("the cell was stopped during the call")))
}

/// `None` if the cell is being stopped.
pub(crate) async fn call_unless_stopped(host: Arc<dyn Host>, call: Call) -> Option<CallResult> {
    let (deliver, later) = tokio::sync::oneshot::channel();
    match host.request(call, Box::new(|result| drop(deliver.send(result)))) {
        Some(result) => Some(result),
        None => later.await.ok(),
    }
}

/// Passes a driver's call on, and has its answer go to `later` unless it is ready now.
pub(crate) fn relay(
    host: Option<&Arc<dyn Host>>,
    call: Call,
    encode: Encode,
    later: impl FnOnce(String) + Send + 'static,
) -> Option<String> {
    let id = call.id;
    let result = match host {
        Some(host) => host.clone().request(call, Box::new(move |result| later(answer(id, result, encode))))?,
        None => Err(no_cell()),
    };
    Some(answer(id, result, encode))
}
