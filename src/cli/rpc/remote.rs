//! Tools and approvals that the client provides: requests that go the other way.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::message;
use super::outbox::Outbox;
use crate::kernel::calls::CallResult;
use crate::service::protocol::{CallCancelled, ToolRequest, Verdict};
use crate::service::{Client, DEFAULT, Service, unknown};
use crate::{
    Approval, Error, Options, RawJson, Session, Tool, ToolCall, ToolError, ToolErrorKind, ToolOutput, ToolSpec,
    async_trait,
};

/// The client at the other end of a conversation.
#[derive(Clone)]
pub struct Remote {
    outbox: Outbox,
    attached: Option<Session>,
    waiting: Arc<Mutex<Waiting>>,
}

#[derive(Default)]
struct Waiting {
    last_id: u64,
    requests: HashMap<u64, oneshot::Sender<CallResult>>,
    /// The input has ended, so no answer can come.
    ended: bool,
}

/// Tells the client if the host stops waiting.
struct Asking<'a> {
    client: &'a Remote,
    id: u64,
    call_id: u64,
}

impl Drop for Asking<'_> {
    fn drop(&mut self) {
        if self.client.waiting.lock().requests.remove(&self.id).is_some() {
            message::notify(&self.client.outbox, "tool_cancelled", &CallCancelled { call_id: self.call_id });
        }
    }
}

impl Remote {
    pub fn new(outbox: Outbox, attached: Option<Session>) -> Self {
        Self { outbox, attached, waiting: Arc::default() }
    }

    async fn ask(&self, method: &str, call: ToolCall) -> CallResult {
        #[derive(Serialize)]
        struct Request<'a> {
            jsonrpc: &'a str,
            id: u64,
            method: &'a str,
            params: ToolRequest,
        }
        self.outbox.caught_up().await;
        let (answer, answered) = oneshot::channel();
        let asking = {
            let mut waiting = self.waiting.lock();
            if waiting.ended {
                return Err(ToolError::new("the client's input has ended").refused(true));
            }
            waiting.last_id += 1;
            let id = waiting.last_id;
            waiting.requests.insert(id, answer);
            Asking { client: self, id, call_id: call.call_id }
        };
        let args = call.raw_args().clone();
        let ToolCall { session, kernel, cell, call_id, name, .. } = call;
        let params = ToolRequest { session, kernel, cell, call_id, name, args };
        self.outbox.send(&Request { jsonrpc: "2.0", id: asking.id, method, params });
        answered.await.unwrap_or_else(|_| Err(ToolError::new("the client's input ended before it answered")))
    }

    /// Takes a response. One that nobody waits for any more goes nowhere.
    pub fn answer(&self, id: &Value, answer: serde_json::Result<Result<RawJson, RawJson>>) {
        let Some(waiter) = id.as_u64().and_then(|id| self.waiting.lock().requests.remove(&id)) else { return };
        let _ = waiter.send(match answer {
            Ok(answer) => answer.map_err(|error| tool_error(&small_tree(&error))),
            Err(cause) => Err(ToolError::new(format!("the client's answer can't be read: {cause}"))),
        });
    }

    pub fn end(&self) {
        *self.waiting.lock() = Waiting { ended: true, ..Waiting::default() };
    }

    async fn approve(self, call: ToolCall) -> Approval {
        match self.ask("approve", call).await.map(|answer| serde_json::from_str(answer.as_str()).ok()) {
            Ok(Some(Verdict { approved: Some(true), .. })) => Approval::Approved,
            Ok(verdict) => Approval::Denied(verdict.and_then(|it| it.reason).unwrap_or("no reason was given".into())),
            Err(error) => Approval::Denied(error.message),
        }
    }
}

impl Client for Remote {
    /// Only the default session opens by itself, so that a mistyped name never runs with other options.
    async fn session(&self, service: &Service, name: Option<&str>) -> Result<Session, Error> {
        let session = match (name.unwrap_or(DEFAULT), &self.attached) {
            (DEFAULT, Some(attached)) => attached.clone(),
            (DEFAULT, None) => service.get_or_open(DEFAULT, |options| self.with_approver(options)).await?,
            (name, _) => service.table.get(name).ok_or_else(|| unknown(name))?,
        };
        Ok(session.paused_while(self.outbox.is_behind()))
    }

    fn tool(&self, spec: ToolSpec) -> Result<Arc<dyn Tool>, Error> {
        Ok(Arc::new(RemoteTool { client: self.clone(), spec }))
    }

    fn with_approver(&self, options: Options) -> Options {
        let client = self.clone();
        options.approver(move |call| client.clone().approve(call))
    }
}

/// An error as a tree. Of a huge one, only the fields that are read are kept.
fn small_tree(json: &RawJson) -> Value {
    #[derive(Serialize, serde::Deserialize)]
    struct Fields {
        message: Option<String>,
        refused: Option<bool>,
        fatal: Option<bool>,
        data: Option<Box<Fields>>,
    }
    if json.as_str().len() < 1 << 20 {
        json.to_value()
    } else {
        json!(serde_json::from_str::<Fields>(json.as_str()).ok())
    }
}

fn tool_error(error: &Value) -> ToolError {
    let data = &error["data"];
    let mut failure = ToolError::new(error["message"].as_str().or(error.as_str()).unwrap_or("the tool failed"));
    if data["kind"] == "invalid_args" && data["refused"] == true {
        failure.kind = ToolErrorKind::InvalidArgs;
    }
    failure.code(data["code"].clone()).refused(data["refused"] == true).fatal(data["fatal"] == true)
}

struct RemoteTool {
    client: Remote,
    spec: ToolSpec,
}

#[async_trait]
impl Tool for RemoteTool {
    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    async fn call(&self, call: ToolCall) -> Result<ToolOutput, ToolError> {
        self.client.ask("tool", call).await.map(ToolOutput::raw)
    }

    fn takes_raw_args(&self) -> bool {
        true
    }
}
