//! The methods of `serve`. Each takes effect in the order of arrival; only its waiting overlaps.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use evalcell::{Canceller, Cell, Error, ErrorKind, Session};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::rpc::{self, METHOD_NOT_FOUND, Responder, read_params};
use crate::cli::settings::{Settings, invalid};

const METHODS: [&str; 8] = ["hello", "kernels", "open", "eval", "cancel", "reset", "close", "sessions"];
const DEFAULT_SESSION: &str = "default";
const MAX_SESSIONS: usize = 1 << 16;
const MAX_NAME_BYTES: usize = 1024;
const MAX_OPTIONS_BYTES: usize = 16 << 20;
const MAX_IN_FLIGHT: usize = 1 << 16;
/// With this much unread, a streaming cell waits for the client.
const STREAM_BACKLOG_BYTES: usize = 64 << 10;

pub struct Server {
    settings: Settings,
    sessions: BTreeMap<String, Session>,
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
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Target {
    session: Option<String>,
    lang: Option<String>,
}

#[derive(Deserialize)]
struct Cancel<'a> {
    #[serde(borrow)]
    id: &'a RawValue,
}

/// A method's reply, or the work that will send it.
enum Step {
    Done(Value),
    Later(std::pin::Pin<Box<dyn Future<Output = Result<Value, Error>> + Send>>),
}

fn later(work: impl Future<Output = Result<Value, Error>> + Send + 'static) -> Step {
    Step::Later(Box::pin(work))
}

impl Server {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            sessions: BTreeMap::new(),
            cells: Arc::default(),
            serial: 0,
            tasks: JoinSet::new(),
            probing: Arc::new(Semaphore::new(1)),
        }
    }

    pub async fn dispatch(&mut self, method: &str, params: Option<&RawValue>, responder: Responder) {
        while self.tasks.try_join_next().is_some() {}
        let step = match method {
            "hello" => Ok(Step::Done(json!({"version": env!("CARGO_PKG_VERSION"), "methods": METHODS}))),
            "open" => self.open(params).await,
            "cancel" => self.cancel(params),
            "close" => self.close(params),
            "sessions" => Ok(self.list()),
            _ if self.tasks.len() >= MAX_IN_FLIGHT => Err(Error::new(
                ErrorKind::TooMany,
                format!("{MAX_IN_FLIGHT} requests are in flight; wait for some replies"),
            )),
            "eval" => return self.eval(params, responder).await,
            "kernels" => self.kernels(params).await,
            "reset" => self.reset(params).await,
            _ => {
                let message = format!("there is no method `{method:.80}`; use one of {}", METHODS.join(", "));
                return responder.fail(METHOD_NOT_FOUND, &Error::new(ErrorKind::Unsupported, message));
            }
        };
        match step {
            Ok(Step::Done(result)) => responder.reply(Ok(result)),
            Ok(Step::Later(work)) => drop(self.tasks.spawn(async move { responder.reply(work.await) })),
            Err(error) => responder.reply(Err::<(), _>(error)),
        }
    }

    /// Waits for the replies to all that was accepted.
    pub async fn finish(&mut self) {
        while self.tasks.join_next().await.is_some() {}
    }

    pub async fn close_all(&mut self) {
        let closing: Vec<_> = self.sessions.values().map(Session::close).collect();
        for closed in closing {
            closed.await;
        }
    }

    /// Only the default session opens by itself, so that a mistyped name never runs with other options.
    async fn session(&mut self, name: Option<&str>) -> Result<Session, Error> {
        let name = name.unwrap_or(DEFAULT_SESSION);
        if name == DEFAULT_SESSION && !self.sessions.contains_key(name) {
            self.sessions.insert(name.into(), self.settings.open(Map::new()).await?);
        }
        self.sessions.get(name).cloned().ok_or_else(|| unknown_session(name))
    }

    async fn open(&mut self, params: Option<&RawValue>) -> Result<Step, Error> {
        if params.is_some_and(|params| params.get().len() > MAX_OPTIONS_BYTES) {
            return Err(invalid(format!("the options have at most {MAX_OPTIONS_BYTES} bytes")));
        }
        let mut options: Map<String, Value> = read_params(params)?;
        options.retain(|_, value| !value.is_null());
        let name = match options.remove("session") {
            None => DEFAULT_SESSION.into(),
            Some(Value::String(name)) if name.len() <= MAX_NAME_BYTES => name,
            Some(_) => return Err(invalid(format!("session: a name is a string of at most {MAX_NAME_BYTES} bytes"))),
        };
        if self.sessions.contains_key(&name) {
            return Err(Error::new(
                ErrorKind::SessionExists,
                format!("the session `{name}` is open; close it first, or choose another name"),
            ));
        }
        if self.sessions.len() >= MAX_SESSIONS {
            return Err(Error::new(ErrorKind::TooMany, format!("{MAX_SESSIONS} sessions are open; close some")));
        }
        self.sessions.insert(name, self.settings.open(options).await?);
        Ok(Step::Done(json!({})))
    }

    async fn eval(&mut self, params: Option<&RawValue>, responder: Responder) {
        let found = async {
            let params: Eval = read_params(params)?;
            Ok((self.session(params.session.as_deref()).await?, params))
        };
        let (session, params) = match found.await {
            Ok(found) => found,
            Err(error) => return responder.reply(Err::<(), _>(error)),
        };
        let mut cell = Cell::new(params.lang, params.code)
            .typescript(params.typescript == Some(true))
            .atomic(params.atomic == Some(true));
        if let Some(ms) = params.timeout_ms {
            cell = cell.timeout(Duration::from_millis(ms));
        }
        let (run, mut chunks) = if params.stream == Some(true) {
            let (run, chunks) = session.stream(cell);
            (run, Some(chunks))
        } else {
            (session.eval(cell), None)
        };
        self.serial += 1;
        let (key, cells) =
            ((responder.id.as_ref().map(Value::to_string).unwrap_or_default(), self.serial), self.cells.clone());
        cells.lock().insert(key.clone(), run.canceller());
        self.tasks.spawn(async move {
            while let Some(chunk) = async { chunks.as_mut()?.next().await }.await {
                rpc::notify(
                    &responder.outbox,
                    "output",
                    &json!({"id": responder.id, "stream": chunk.stream, "text": chunk.text}),
                );
                responder.outbox.below(STREAM_BACKLOG_BYTES).await;
            }
            let outcome = run.await;
            cells.lock().remove(&key);
            responder.reply(outcome);
        });
    }

    fn cancel(&self, params: Option<&RawValue>) -> Result<Step, Error> {
        let id = rpc::read_id(read_params::<Cancel<'_>>(params)?.id)
            .ok_or_else(|| invalid("id: give the id of an `eval` request"))?
            .to_string();
        for (_, canceller) in self.cells.lock().range((id.clone(), 0)..=(id, u64::MAX)) {
            canceller.cancel();
        }
        Ok(Step::Done(json!({})))
    }

    async fn reset(&mut self, params: Option<&RawValue>) -> Result<Step, Error> {
        let target: Target = read_params(params)?;
        let session = self.session(target.session.as_deref()).await?;
        let Some(lang) = target.lang else { return Ok(when_done(session.reset_all())) };
        let reset = session.reset(&lang);
        Ok(later(async { reset.await.map(|()| json!({})) }))
    }

    fn close(&mut self, params: Option<&RawValue>) -> Result<Step, Error> {
        let Target { session, lang: None } = read_params(params)? else {
            return Err(invalid("lang: `close` ends a whole session; use `reset` for one kernel"));
        };
        let name = session.as_deref().unwrap_or(DEFAULT_SESSION);
        match self.sessions.remove(name) {
            Some(session) => Ok(when_done(session.close())),
            None if name == DEFAULT_SESSION => Ok(Step::Done(json!({}))),
            None => Err(unknown_session(name)),
        }
    }

    async fn kernels(&mut self, params: Option<&RawValue>) -> Result<Step, Error> {
        let session = match read_params::<Target>(params)?.session {
            Some(name) => self.session(Some(&name)).await?,
            None => self.settings.open(Map::new()).await?,
        };
        let probing = self.probing.clone();
        Ok(later(async move {
            let _turn = probing.acquire().await;
            Ok(json!({"kernels": session.kernels().await}))
        }))
    }

    fn list(&self) -> Step {
        let sessions: Vec<_> =
            self.sessions.iter().map(|(name, session)| json!({"name": name, "kernels": session.running()})).collect();
        Step::Done(json!({"sessions": sessions}))
    }
}

fn when_done(work: impl Future<Output = ()> + Send + 'static) -> Step {
    later(async {
        work.await;
        Ok(json!({}))
    })
}

fn unknown_session(name: &str) -> Error {
    Error::new(ErrorKind::UnknownSession, format!("no session is named `{name:.80}`; open it first"))
}
