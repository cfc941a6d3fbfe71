//! Tools and approvals that the client provides: requests that go the other way.

use std::collections::HashMap;
use std::sync::Arc;

use evalcell::{Approval, Tool, ToolCall, ToolError, ToolOutput, ToolSpec, async_trait};
use parking_lot::Mutex;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::message;
use super::outbox::Outbox;

type Answer = Result<Value, ToolError>;

#[derive(Clone)]
pub struct Client {
    outbox: Outbox,
    waiting: Arc<Mutex<Waiting>>,
}

#[derive(Default)]
struct Waiting {
    last_id: u64,
    requests: HashMap<u64, oneshot::Sender<Answer>>,
    /// The input has ended, so no answer can come.
    ended: bool,
}

/// Tells the client if the host stops waiting.
struct Asking<'a> {
    client: &'a Client,
    id: u64,
    call_id: u64,
}

impl Drop for Asking<'_> {
    fn drop(&mut self) {
        if self.client.waiting.lock().requests.remove(&self.id).is_some() {
            message::notify(&self.client.outbox, "tool_cancelled", &json!({"call_id": self.call_id}));
        }
    }
}

impl Client {
    pub fn new(outbox: Outbox) -> Self {
        Self { outbox, waiting: Arc::default() }
    }

    async fn ask(&self, method: &str, mut call: ToolCall) -> Answer {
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
        let (args, mut params) = (call.args.take(), json!(call));
        params["args"] = args;
        self.outbox.send(&json!({"jsonrpc": "2.0", "id": asking.id, "method": method, "params": params}));
        answered.await.unwrap_or_else(|_| Err(ToolError::new("the client's input ended before it answered")))
    }

    /// Takes a response. One that nobody waits for any more goes nowhere.
    pub fn answer(&self, id: &Value, result: Option<&RawValue>, error: Option<&RawValue>) {
        let Some(waiter) = id.as_u64().and_then(|id| self.waiting.lock().requests.remove(&id)) else { return };
        let read = |json: &RawValue| {
            serde_json::from_str::<Value>(json.get())
                .map_err(|cause| ToolError::new(format!("the client's answer can't be read: {cause}")))
        };
        let _ = waiter.send(match error {
            Some(error) => read(error).and_then(|error| Err(tool_error(&error))),
            None => result.map_or(Ok(Value::Null), read),
        });
    }

    pub fn end(&self) {
        *self.waiting.lock() = Waiting { ended: true, ..Waiting::default() };
    }

    pub fn tools(&self, specs: Vec<ToolSpec>) -> Vec<Arc<dyn Tool>> {
        specs.into_iter().map(|spec| Arc::new(Remote { client: self.clone(), spec }) as _).collect()
    }

    pub async fn approve(self, call: ToolCall) -> Approval {
        match self.ask("approve", call).await {
            Ok(answer) if answer["approved"] == true => Approval::Approved,
            Ok(answer) => Approval::Denied(answer["reason"].as_str().unwrap_or("no reason was given").into()),
            Err(error) => Approval::Denied(error.message),
        }
    }
}

fn tool_error(error: &Value) -> ToolError {
    let data = &error["data"];
    let failure = ToolError::new(error["message"].as_str().or(error.as_str()).unwrap_or("the tool failed"));
    failure.code(data["code"].clone()).refused(data["refused"] == true).fatal(data["fatal"] == true)
}

struct Remote {
    client: Client,
    spec: ToolSpec,
}

#[async_trait]
impl Tool for Remote {
    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    async fn call(&self, call: ToolCall) -> Result<ToolOutput, ToolError> {
        Ok(self.client.ask("tool", call).await?.into())
    }
}
