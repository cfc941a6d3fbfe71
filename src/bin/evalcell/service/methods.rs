//! The methods of `serve`. Each takes effect in the order of arrival; only its waiting overlaps.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use evalcell::{Canceller, Cell, Error, ErrorKind, Outcome, Session, ToolSpec};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::sessions::{self, Sessions};
use crate::config::{Settings, invalid};
use crate::rpc::message::{self, Fault, METHOD_NOT_FOUND, Responder, present, read_params};
use crate::rpc::remote::Client;

const METHODS: [&str; 19] = [
    "hello",
    "kernels",
    "open",
    "eval",
    "cancel",
    "reset",
    "close",
    "sessions",
    "tools",
    "set_tools",
    "call",
    "instructions",
    "inspect",
    "get",
    "set",
    "copy",
    "snapshot",
    "restore",
    "fork",
];
const MAX_IN_FLIGHT: usize = 1 << 16;
/// With this much unread, a streaming cell waits for the client.
const STREAM_BACKLOG_BYTES: usize = 64 << 10;

pub struct Server {
    pub sessions: Sessions,
    pub client: Client,
    /// A session with the defaults, which runs no cell. It keeps their MCP servers running.
    template: Session,
    /// By the request's id, and a serial number in case a client uses an id twice.
    cells: Arc<Mutex<BTreeMap<(String, u64), Canceller>>>,
    serial: u64,
    tasks: JoinSet<()>,
    /// Listing kernels starts them all, so one listing runs at a time.
    probing: Arc<Semaphore>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Eval {
    session: Option<String>,
    lang: String,
    code: String,
    timeout_ms: Option<u64>,
    stream: Option<bool>,
    typescript: Option<bool>,
    atomic: Option<bool>,
    fresh: Option<bool>,
    changes: Option<bool>,
    render: Option<bool>,
    #[serde(default, deserialize_with = "present")]
    inputs: Option<Value>,
}

#[derive(Serialize)]
struct Rendered {
    #[serde(flatten)]
    outcome: Outcome,
    rendered: String,
}

/// The parameters of the other methods of a session. Each method takes those that it knows.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Params {
    session: Option<String>,
    lang: Option<String>,
    tools: Option<Vec<ToolSpec>>,
    name: Option<String>,
    #[serde(default, deserialize_with = "present")]
    args: Option<Value>,
    max_chars: Option<usize>,
    #[serde(default, deserialize_with = "present")]
    value: Option<Value>,
    from: Option<String>,
    to: Option<String>,
    path: Option<std::path::PathBuf>,
    replace: Option<bool>,
}

fn required<T>(name: &str, given: Option<T>) -> Result<T, Error> {
    given.ok_or_else(|| invalid(format!("missing field `{name}`")))
}

#[derive(Deserialize)]
struct Cancel<'a> {
    #[serde(borrow)]
    id: &'a RawValue,
}

/// A method's result, or the work that will give it.
enum Step {
    Done(Value),
    Later(BoxFuture<'static, Result<Value, Fault>>),
}

fn later<E: Into<Fault>>(work: impl Future<Output = Result<Value, E>> + Send + 'static) -> Step {
    Step::Later(work.map(|result| result.map_err(Into::into)).boxed())
}

/// Gives `work`'s result the shape that `reply` makes of it.
fn then<T: 'static, E: Into<Fault>>(
    work: impl Future<Output = Result<T, E>> + Send + 'static,
    reply: fn(T) -> Value,
) -> Step {
    later(work.map(move |result| result.map(reply)))
}

fn when_done(work: impl Future<Output = ()> + Send + 'static) -> Step {
    later(work.map(|()| Ok::<_, Error>(json!({}))))
}

impl Server {
    pub fn new(settings: Settings, client: Client, template: Session) -> Self {
        Self {
            sessions: Sessions::new(settings, client.clone()),
            client,
            template,
            cells: Arc::default(),
            serial: 0,
            tasks: JoinSet::new(),
            probing: Arc::new(Semaphore::new(1)),
        }
    }

    pub async fn dispatch(&mut self, method: &str, params: Option<&RawValue>, responder: Responder) {
        while self.tasks.try_join_next().is_some() {}
        let Some(responder) = self.sessions.hold(method, params, responder) else { return };
        let step = match method {
            "hello" => Ok(Step::Done(json!({"version": env!("CARGO_PKG_VERSION"), "methods": METHODS}))),
            "open" => return self.sessions.start_opening(params, responder).await,
            "cancel" => self.cancel(params),
            "close" => self.close(params),
            "sessions" => Ok(self.list()),
            _ if !METHODS.contains(&method) => {
                let message = format!("there is no method `{method:.80}`; use one of {}", METHODS.join(", "));
                return responder.fail(METHOD_NOT_FOUND, &Error::new(ErrorKind::Unsupported, message));
            }
            _ if self.tasks.len() >= MAX_IN_FLIGHT => Err(Error::new(
                ErrorKind::TooMany,
                format!("{MAX_IN_FLIGHT} requests are in flight; wait for some replies"),
            )),
            "eval" => return self.eval(params, responder).await,
            "fork" => return self.sessions.start_fork(params, responder).await,
            "kernels" => self.kernels(params).await,
            _ => self.in_session(method, params).await,
        };
        match step {
            Ok(Step::Done(result)) => responder.reply(Ok(result)),
            Ok(Step::Later(work)) => drop(self.tasks.spawn(async move { responder.reply(work.await) })),
            Err(error) => responder.refuse(&error),
        }
    }

    /// Waits for the replies to all that was accepted.
    pub async fn finish(&mut self) {
        while self.tasks.join_next().await.is_some() {}
    }

    pub async fn close_all(&mut self) {
        futures_util::future::join_all(self.sessions.open.values().map(Session::close)).await;
        self.template.close().await;
    }

    async fn in_session(&mut self, method: &str, params: Option<&RawValue>) -> Result<Step, Error> {
        let params: Params = read_params(params)?;
        let session = self.sessions.get(params.session.as_deref()).await?;
        Ok(match (method, params.lang) {
            ("reset", None) => when_done(session.reset_all()),
            ("reset", Some(lang)) => then(session.reset(&lang), |()| json!({})),
            ("tools", _) => Step::Done(json!({"tools": session.tools()})),
            ("set_tools", _) => {
                session.set_tools(self.client.tools(required("tools", params.tools)?))?;
                Step::Done(json!({}))
            }
            ("call", _) => {
                let call = session.call(&required("name", params.name)?, params.args.unwrap_or(json!({})));
                then(call, |value| json!({"value": value}))
            }
            ("copy", _) => then(
                session.copy(
                    &required("name", params.name)?,
                    &required("from", params.from)?,
                    &required("to", params.to)?,
                ),
                |()| json!({}),
            ),
            (_, None) => return Err(invalid("missing field `lang`")),
            ("inspect", Some(lang)) => then(session.inspect(&lang), |variables| json!({"variables": variables})),
            ("get", Some(lang)) => {
                then(session.get(&lang, &required("name", params.name)?), |value| json!({"value": value}))
            }
            ("set", Some(lang)) => {
                then(session.set(&lang, &required("name", params.name)?, required("value", params.value)?), |()| {
                    json!({})
                })
            }
            ("snapshot", Some(lang)) => {
                let snapshot = session.snapshot_to_file(&lang, required("path", params.path)?);
                then(snapshot, |snapshot| json!({"saved": snapshot.saved(), "skipped": snapshot.skipped()}))
            }
            ("restore", Some(lang)) => then(
                session.restore_from_file(&lang, required("path", params.path)?, params.replace == Some(true)),
                |restored| json!(restored),
            ),
            (_, Some(lang)) => Step::Done(json!({"text": session.instructions(&lang, params.max_chars)?})),
        })
    }

    async fn eval(&mut self, params: Option<&RawValue>, responder: Responder) {
        let found = async {
            let params: Eval = read_params(params)?;
            Ok((self.sessions.get(params.session.as_deref()).await?, params))
        };
        let (session, params) = match found.await {
            Ok(found) => found,
            Err(error) => return responder.refuse(&error),
        };
        let is_set = |flag| flag == Some(true);
        let mut cell = Cell::new(params.lang, params.code)
            .typescript(is_set(params.typescript))
            .atomic(is_set(params.atomic))
            .fresh(is_set(params.fresh))
            .changes(is_set(params.changes));
        if let Some(ms) = params.timeout_ms {
            cell = cell.timeout(Duration::from_millis(ms));
        }
        if let Some(inputs) = params.inputs {
            cell = cell.inputs(inputs);
        }
        let (run, mut chunks) = if is_set(params.stream) {
            let (run, chunks) = session.stream(cell);
            (run, Some(chunks))
        } else {
            (session.eval(cell), None)
        };
        let render = is_set(params.render);
        self.serial += 1;
        let (key, cells) =
            ((responder.id.as_ref().map(Value::to_string).unwrap_or_default(), self.serial), self.cells.clone());
        cells.lock().insert(key.clone(), run.canceller());
        self.tasks.spawn(async move {
            while let Some(chunk) = async { chunks.as_mut()?.next().await }.await {
                // A display waits for the outcome.
                if chunk.display.is_none() {
                    let output = json!({"id": responder.id, "stream": chunk.stream, "text": chunk.text});
                    message::notify(&responder.outbox, "output", &output);
                    responder.outbox.below(STREAM_BACKLOG_BYTES).await;
                }
            }
            let outcome = run.await;
            cells.lock().remove(&key);
            match outcome {
                Ok(outcome) if render => responder.reply(Ok(Rendered { rendered: outcome.render(), outcome })),
                outcome => responder.reply(outcome.map_err(Fault::from)),
            }
        });
    }

    fn cancel(&self, params: Option<&RawValue>) -> Result<Step, Error> {
        let id = message::read_id(read_params::<Cancel<'_>>(params)?.id)
            .ok_or_else(|| invalid("id: give the id of an `eval` request"))?
            .to_string();
        for (_, canceller) in self.cells.lock().range((id.clone(), 0)..=(id, u64::MAX)) {
            canceller.cancel();
        }
        Ok(Step::Done(json!({})))
    }

    fn close(&mut self, params: Option<&RawValue>) -> Result<Step, Error> {
        let Params { session, lang: None, .. } = read_params(params)? else {
            return Err(invalid("lang: `close` ends a whole session; use `reset` for one kernel"));
        };
        let name = session.as_deref().unwrap_or(sessions::DEFAULT);
        match self.sessions.open.remove(name) {
            Some(session) => Ok(when_done(session.close())),
            None if name == sessions::DEFAULT => Ok(Step::Done(json!({}))),
            None => Err(sessions::unknown(name)),
        }
    }

    async fn kernels(&mut self, params: Option<&RawValue>) -> Result<Step, Error> {
        let session = match read_params::<Params>(params)?.session {
            Some(name) => self.sessions.get(Some(&name)).await?,
            None => self.template.clone(),
        };
        let probing = self.probing.clone();
        Ok(later(async move {
            let _turn = probing.acquire().await;
            Ok::<_, Error>(json!({"kernels": session.kernels().await}))
        }))
    }

    fn list(&self) -> Step {
        let sessions: Vec<_> = self
            .sessions
            .open
            .iter()
            .map(|(name, session)| json!({"name": name, "kernels": session.running()}))
            .collect();
        Step::Done(json!({"sessions": sessions}))
    }
}
