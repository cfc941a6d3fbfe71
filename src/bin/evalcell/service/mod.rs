//! Sessions by name, and the methods on them. `serve`, `mcp` and named sessions are transports for it.

pub mod methods;
mod table;

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use evalcell::{Chunks, Error, ErrorKind, ForkOptions, Options, RawJson, Run, Session, Tool, ToolError, ToolSpec};
use futures_util::future::{BoxFuture, join_all};
use futures_util::{FutureExt, TryFutureExt};
use serde::Serialize;
use serde_json::{Map, Value, json};
use tokio::runtime::Handle;
use tokio::sync::{OnceCell, Semaphore};

use self::methods::{Fork, METHODS, Request};
pub use self::table::{Entry, Table};
use crate::config::{Settings, from_json, invalid};

pub const DEFAULT: &str = "default";

/// What a transport knows of the client that makes a request.
pub trait Client: Sync {
    /// The session of this name, as the client may use it. `None` is its default one.
    fn session(&self, service: &Service, name: Option<&str>) -> impl Future<Output = Result<Session, Error>> + Send;

    /// A tool that the client runs.
    fn tool(&self, spec: ToolSpec) -> Arc<dyn Tool>;

    /// Adds the client as the approver of a new session.
    fn with_approver(&self, options: Options) -> Options;
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Response {
    Plain(Value),
    Data { value: RawJson },
}

pub enum Refusal {
    Request(Error),
    Call(ToolError),
}

pub type Pending = BoxFuture<'static, Result<Response, Refusal>>;

/// What is left of a request once it has taken effect.
pub enum Step {
    Done(Response),
    Later(Pending),
    /// Requests for the session of this name should wait for it. Only a slow one is worth a task.
    Opening {
        name: String,
        is_slow: bool,
        work: Pending,
    },
    Cell(Evaluation),
    /// Only the transport knows which request has this id.
    Cancel(RawJson),
}

pub struct Evaluation {
    pub session: Session,
    pub run: Run,
    pub chunks: Option<Chunks>,
    pub render: bool,
}

#[derive(Clone)]
pub struct Service {
    pub settings: Arc<Settings>,
    pub table: Table,
    /// It runs the sessions, whichever runtime the transport has.
    runtime: Handle,
    /// A session with the defaults, which runs no cell. It keeps their MCP servers running.
    template: Arc<OnceCell<Session>>,
    /// Listing kernels starts them all, so one listing runs at a time.
    probing: Arc<Semaphore>,
}

impl Service {
    pub fn new(settings: Settings, runtime: Handle) -> Self {
        let probing = Arc::new(Semaphore::new(1));
        Self { settings: Arc::new(settings), table: Table::default(), runtime, template: Arc::default(), probing }
    }

    /// A transport that asks for this at its start hears of a bad default then, and not at each `open`.
    pub async fn template(&self) -> Result<Session, Error> {
        // It must not hold the place of the session that is named `default`.
        let changes = Map::from_iter([("state_dir".into(), Value::Null)]);
        self.template.get_or_try_init(async || self.start(self.options(changes).await?).await).await.cloned()
    }

    /// The defaults with `changes` on top, which may hold large `globals`.
    pub async fn options(&self, changes: Map<String, Value>) -> Result<Options, Error> {
        let settings = self.settings.clone();
        tokio::task::spawn_blocking(move || from_json(settings.options(changes).into())).await.map_err(invalid)?
    }

    /// Opens a session that is not yet in the table.
    pub async fn start(&self, options: Options) -> Result<Session, Error> {
        let registry = self.settings.registry.clone();
        self.runtime.spawn(async move { registry.open(options).await }).await.map_err(invalid)?
    }

    /// The session of this name, which is opened with the defaults and `prepare` if need be.
    pub async fn get_or_open(&self, name: &str, prepare: impl FnOnce(Options) -> Options) -> Result<Session, Error> {
        if let Some(session) = self.table.get(name) {
            return Ok(session);
        }
        let opening = async { self.start(prepare(self.options(Map::new()).await?).name(name)).await.map(Entry::from) };
        Ok(self.table.claim(name)?.get_or_open(opening).await?.session)
    }

    fn sessions(&self) -> impl Iterator<Item = Session> {
        self.table.list().into_iter().map(|(_, entry)| entry.session).chain(self.template.get().cloned())
    }

    /// The error is that of a save which failed.
    pub async fn close_all(&self) -> Result<(), Error> {
        join_all(self.sessions().map(|session| session.try_close())).await.into_iter().collect()
    }

    /// For a server that has been killed. Its idle kernels are still saved.
    pub async fn abort_all(&self) {
        join_all(self.sessions().map(|session| session.abort())).await;
    }

    /// Makes a request take effect. A transport that awaits this for each in turn keeps their order.
    pub async fn handle(
        &self,
        request: Request,
        client: &(impl Client + Clone + Send + 'static),
    ) -> Result<Step, Error> {
        let session = async |name: Option<String>| client.session(self, name.as_deref()).await;
        Ok(match request {
            Request::Hello(_) => done(json!({"version": env!("CARGO_PKG_VERSION"), "methods": METHODS})),
            Request::Kernels(p) if p.session.is_some() => self.kernels(session(p.session).await?),
            Request::Kernels(_) => self.kernels(self.template().await?),
            Request::Open(options) => self.open(options, client.clone())?,
            Request::Eval(mut p) => evaluate(session(p.session.take()).await?, p),
            Request::Cancel(p) => Step::Cancel(p.id),
            Request::Reset(p) => match (session(p.session).await?, p.lang) {
                (session, Some(lang)) => later(session.reset(&lang), nothing),
                (session, None) => later(session.reset_all().map(Ok), nothing),
            },
            Request::Close(p) if p.lang.is_some() => {
                return Err(invalid("lang: `close` ends a whole session; use `reset` for one kernel"));
            }
            Request::Close(p) => self.close(p.session.as_deref().unwrap_or(DEFAULT))?,
            Request::Sessions(_) => {
                let row = |(name, entry): (String, Entry)| json!({"name": name, "kernels": entry.session.running()});
                done(json!({"sessions": self.table.list().into_iter().map(row).collect::<Value>()}))
            }
            Request::Tools(p) => done(json!({"tools": session(p.session).await?.tools()})),
            Request::SetTools(p) => {
                session(p.session).await?.set_tools(p.tools.into_iter().map(|spec| client.tool(spec)))?;
                done(json!({}))
            }
            Request::Call(p) => {
                let call = session(p.session).await?.call_raw(&p.name, p.args.unwrap_or_else(|| (&json!({})).into()));
                Step::Later(call.map_ok(data).map_err(Refusal::Call).boxed())
            }
            Request::Instructions(p) => {
                done(json!({"text": session(p.session).await?.instructions(&p.lang, p.max_chars)?}))
            }
            Request::Inspect(p) => {
                later(session(p.session).await?.inspect(&p.lang), |all| plain(json!({"variables": all})))
            }
            Request::Exchange(p) => exchange(&session(p.session).await?, &p.lang, p.file)?,
            Request::Get(p) if p.rich == Some(true) => {
                later(session(p.session).await?.get_rich(&p.lang, &p.name, p.file), data)
            }
            Request::Get(p) if p.file.is_some() => return Err(invalid("file: it is only for `rich` values")),
            Request::Get(p) => later(session(p.session).await?.get_raw(&p.lang, &p.name), data),
            Request::Set(p) => later(session(p.session).await?.set_raw(&p.lang, &p.name, p.value), nothing),
            Request::Copy(p) => later(session(p.session).await?.copy(&p.name, &p.from, &p.to), nothing),
            Request::Snapshot(p) => later(session(p.session).await?.snapshot_to_file(&p.lang, p.path), |snapshot| {
                plain(json!({"saved": snapshot.saved(), "skipped": snapshot.skipped()}))
            }),
            Request::Restore(p) => {
                let restored = session(p.session).await?.restore_from_file(&p.lang, p.path, p.replace == Some(true));
                later(restored, |restored| plain(json!(restored)))
            }
            Request::Fork(mut p) => self.fork(&session(p.session.take()).await?, p)?,
        })
    }

    fn kernels(&self, session: Session) -> Step {
        let probing = self.probing.clone();
        let listing = async move {
            let _turn = probing.acquire().await;
            Ok(session.kernels().await)
        };
        later(listing, |kernels| plain(json!({"kernels": kernels})))
    }

    fn open(&self, mut given: Map<String, Value>, client: impl Client + Send + 'static) -> Result<Step, Error> {
        given.retain(|_, value| !value.is_null());
        let name = match given.remove("session") {
            None => DEFAULT.into(),
            Some(Value::String(name)) => name,
            Some(_) => return Err(invalid("session: a name is a string")),
        };
        let claim = self.table.claim_new(&name)?;
        let specs = given.remove("tools").map(from_json::<Vec<ToolSpec>>).transpose();
        let specs = specs.map_err(|error| invalid(format!("tools{error}")))?.unwrap_or_default();
        let is_slow = ["mcp_servers", "globals", "state_dir"].iter().any(|name| given.contains_key(*name))
            || self.settings.defaults.contains_key("state_dir");
        let service = self.clone();
        let own_name = name.clone();
        let opening = async move {
            let options = client.with_approver(service.options(given).await?.name(own_name));
            service.start(specs.into_iter().map(|spec| client.tool(spec)).fold(options, Options::tool)).await
        };
        let work = pending(claim.get_or_open(opening.map_ok(Entry::from)), |_| nothing(()));
        Ok(Step::Opening { name, is_slow, work })
    }

    fn fork(&self, parent: &Session, Fork { into, cwd, private, temporary, .. }: Fork) -> Result<Step, Error> {
        let claim = self.table.claim_new(&into)?;
        let options = ForkOptions::new().name(&into).private(private == Some(true)).temporary(temporary == Some(true));
        let forking = parent.fork(cwd.into_iter().fold(options, ForkOptions::cwd));
        let opening = async move {
            let fork = forking.await?;
            claim.get_or_open(async { Ok(fork.session.into()) }).await?;
            Ok(json!({"skipped": fork.skipped}))
        };
        Ok(Step::Opening { name: into, is_slow: true, work: pending(opening, plain) })
    }

    fn close(&self, name: &str) -> Result<Step, Error> {
        match self.table.remove(name) {
            Some(session) => Ok(later(session.try_close(), nothing)),
            None if name == DEFAULT => Ok(done(json!({}))),
            None => Err(unknown(name)),
        }
    }
}

fn evaluate(session: Session, params: methods::Eval) -> Step {
    let render = params.render == Some(true);
    if params.stream == Some(true) {
        let (run, chunks) = session.stream(params.into_cell());
        Step::Cell(Evaluation { session, run, chunks: Some(chunks.abridged()), render })
    } else {
        Step::Cell(Evaluation { run: session.eval(params.into_cell()), session, chunks: None, render })
    }
}

/// A client learns from `file` whether it shares the server's files.
fn exchange(session: &Session, lang: &str, file: Option<PathBuf>) -> Result<Step, Error> {
    let mut about = json!({"language": session.language(lang)?, "folder": session.exchange_folder().to_str()});
    let look = move || {
        about["has_file"] = file.is_some_and(|file| File::options().read(true).write(true).open(file).is_ok()).into();
        about
    };
    Ok(later(tokio::task::spawn_blocking(look).map_err(invalid), plain))
}

pub fn unknown(name: &str) -> Error {
    Error::new(ErrorKind::UnknownSession, format!("no session is named `{name:.80}`; open it first"))
}

fn plain(json: Value) -> Response {
    Response::Plain(json)
}

fn data(value: RawJson) -> Response {
    Response::Data { value }
}

fn nothing((): ()) -> Response {
    plain(json!({}))
}

fn done(json: Value) -> Step {
    Step::Done(plain(json))
}

fn pending<T: 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
    reply: fn(T) -> Response,
) -> Pending {
    work.map_ok(reply).map_err(Refusal::Request).boxed()
}

fn later<T: 'static>(work: impl Future<Output = Result<T, Error>> + Send + 'static, reply: fn(T) -> Response) -> Step {
    Step::Later(pending(work, reply))
}
