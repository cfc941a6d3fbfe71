//! Asks the person behind the client about a call that needs approval.
//!
//! With a handshake, the server sends an elicitation request. Without one it can't: it answers the pending
//! request with its questions, and the client sends that request again with the answers.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::model::{InputRequiredResult, InputResponses, ProtocolVersion, ServerRequest};
use rmcp::service::{PeerRequestOptions, RequestContext};
use rmcp::{Peer, RoleServer};
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot};

use crate::{Approval, BoundedText, ToolCall};

/// A cell's deadline stops for approvals, and it must still end.
const ANSWER_LIMIT: Duration = Duration::from_mins(10);
const MAX_SHOWN_BYTES: usize = 4_000;
const MAX_SHOWN_FIELDS: usize = 40;
const MAX_QUESTIONS_A_ROUND: usize = 16;
const MAX_OPEN_ROUNDS: usize = 64;

/// A session's name and a kernel's.
pub type Place = (String, String);

#[derive(Clone, Default)]
enum Route {
    #[default]
    None,
    Request(Peer<RoleServer>, Handle),
    Result,
}

struct Question {
    place: Place,
    request: Value,
    /// None while it is out as a request.
    answer: Option<oneshot::Sender<Value>>,
}

/// `T` is what a request needs to go on after a round of questions.
pub struct Approvals<T> {
    route: Mutex<Route>,
    /// By call id.
    open: Mutex<BTreeMap<u64, Question>>,
    /// Each has its token, and the ids of its questions.
    rounds: Mutex<VecDeque<(String, Vec<u64>, T)>>,
    changed: Notify,
}

/// Each argument is cut by itself, so that a long one hides no other.
fn shown(args: &Value) -> String {
    let cut = |text: String, limit| {
        let mut bounded = BoundedText::head_and_tail(limit);
        bounded.push(&text);
        bounded.finish().0
    };
    match (args.to_string(), args.as_object()) {
        (whole, Some(fields)) if whole.len() > MAX_SHOWN_BYTES && fields.len() <= MAX_SHOWN_FIELDS => {
            let line = |(name, value)| cut(format!("{}: {value}", json!(name)), MAX_SHOWN_BYTES / fields.len());
            fields.iter().map(line).collect::<Vec<_>>().join("\n")
        }
        (whole, _) => cut(whole, MAX_SHOWN_BYTES),
    }
}

fn request_for(call: &ToolCall) -> Value {
    let message = format!("Allow this call of {}?\n{}", call.name, shown(&call.args));
    // Codex accepts a form with no fields by itself.
    let form = json!({"type": "object", "properties": {"allow": {"type": "boolean", "title": "Allow"}}, "required": ["allow"]});
    let params = json!({"mode": "form", "message": message, "requestedSchema": form});
    json!({"method": "elicitation/create", "params": params})
}

fn verdict(answer: &Value) -> Approval {
    let says_no = answer["content"]
        .as_object()
        .is_some_and(|fields| fields.values().any(|field| field == false || field == "false"));
    match answer["action"].as_str() {
        Some("accept") if !says_no => Approval::Approved,
        Some("accept" | "decline") => Approval::Denied("the user declined".into()),
        Some(_) => Approval::Denied("the user dismissed the question".into()),
        None => Approval::Denied("the client could not ask its user".into()),
    }
}

/// Withdraws the question if nobody waits for its answer any more.
async fn elicit(peer: Peer<RoleServer>, request: Value, mut answer: oneshot::Sender<Value>) -> Option<()> {
    let request: ServerRequest = serde_json::from_value(request).ok()?;
    let mut sent = peer.send_cancellable_request(request, PeerRequestOptions::no_options()).await.ok()?;
    tokio::select! {
        result = &mut sent.rx => answer.send(json!(result.ok()?.ok()?)).ok(),
        () = answer.closed() => sent.cancel(None).await.ok(),
    }
}

impl<T> Approvals<T> {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            route: Mutex::default(),
            open: Mutex::default(),
            rounds: Mutex::default(),
            changed: Notify::new(),
        })
    }

    /// Learns from a request whether and how the client can ask.
    pub fn meet(&self, context: &RequestContext<RoleServer>) {
        let can = &json!(context.client_capabilities())["elicitation"];
        let has_forms = can.is_object() && (can.get("form").is_some() || can.get("url").is_none());
        let has_handshake =
            context.protocol_version().is_none_or(|version| version <= ProtocolVersion::LATEST_WITH_INITIALIZE);
        *self.route.lock() = match (has_forms, has_handshake) {
            (false, _) => Route::None,
            (true, true) => Route::Request(context.peer.clone(), Handle::current()),
            (true, false) => Route::Result,
        };
    }

    pub async fn approve(self: Arc<Self>, call: ToolCall) -> Approval {
        struct Asking<T>(Arc<Approvals<T>>, u64);
        impl<T> Drop for Asking<T> {
            fn drop(&mut self) {
                self.0.open.lock().remove(&self.1);
                self.0.changed.notify_waiters();
            }
        }
        let request = request_for(&call);
        let (answer, answered) = oneshot::channel();
        let route = self.route.lock().clone();
        let answer = match route {
            Route::None => {
                return Approval::Denied(
                    "it needs approval, and this MCP client can't ask its user (elicitation)".into(),
                );
            }
            Route::Request(peer, runtime) => {
                runtime.spawn(elicit(peer, request.clone(), answer));
                None
            }
            Route::Result => Some(answer),
        };
        let place = (call.session.unwrap_or_default(), call.kernel.unwrap_or_default());
        self.open.lock().insert(call.call_id, Question { place, request, answer });
        self.changed.notify_waiters();
        let _asking = Asking(self, call.call_id);
        match tokio::time::timeout(ANSWER_LIMIT, answered).await {
            Ok(answer) => verdict(&answer.unwrap_or_default()),
            Err(_) => Approval::Denied("nobody answered in 10 minutes".into()),
        }
    }

    async fn until(&self, holds: impl Fn(&BTreeMap<u64, Question>) -> bool) {
        loop {
            let changed = self.changed.notified();
            if holds(&self.open.lock()) {
                return;
            }
            changed.await;
        }
    }

    pub fn is_asking(&self, place: &Place) -> bool {
        self.open.lock().values().any(|question| question.place == *place)
    }

    /// Waits until the person has no question before them from this place.
    pub async fn answered(&self, place: &Place) {
        self.until(|open| open.values().all(|question| question.place != *place)).await;
    }

    /// Waits for a question that only a result can carry.
    pub async fn unasked(&self, place: &Place) {
        self.until(|open| open.values().any(|question| question.place == *place && question.answer.is_some())).await;
    }

    /// Returns the open questions as an MCP result. They stay open, so that a later request can ask them again.
    pub fn round(&self, place: &Place, rest: T) -> Option<InputRequiredResult> {
        let open = self.open.lock();
        let due = open.iter().filter(|(_, question)| question.place == *place && question.answer.is_some());
        let requests = due.take(MAX_QUESTIONS_A_ROUND).map(|(id, question)| (*id, question.request.clone()));
        let requests: BTreeMap<_, _> = requests.collect();
        let token = format!("{}-{:x}", requests.keys().next()?, getrandom::u64().ok()?);
        let mut rounds = self.rounds.lock();
        rounds.truncate(MAX_OPEN_ROUNDS - 1);
        rounds.push_front((token.clone(), requests.keys().copied().collect(), rest));
        Some(InputRequiredResult::new(serde_json::from_value(json!(requests)).ok(), Some(token)))
    }

    pub fn has_round(&self, token: &str) -> bool {
        self.rounds.lock().iter().any(|(known, ..)| known == token)
    }

    /// Gives a round's answers to their calls. A token works once.
    pub fn resume(&self, token: &str, mut answers: InputResponses) -> Option<T> {
        let (_, ids, rest) = {
            let mut rounds = self.rounds.lock();
            let index = rounds.iter().position(|(known, ..)| known == token)?;
            rounds.remove(index)?
        };
        let mut open = self.open.lock();
        for id in ids {
            if let Some(Question { answer: Some(sender), .. }) = open.remove(&id) {
                drop(sender.send(answers.remove(&id.to_string()).unwrap_or_default()));
            }
        }
        Some(rest)
    }
}
