//! Sessions by name, and the methods on them. `serve`, `mcp` and named sessions are transports for it.

pub mod bytes;
pub mod protocol;
mod replies;
pub mod settings;
mod table;

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use futures_util::{FutureExt, TryFutureExt};
use serde_json::{Map, Value};
use tokio::runtime::Handle;
use tokio::sync::{OnceCell, Semaphore};

use self::bytes::Base64;
use self::protocol::{Data, Empty, Request, Response};
pub use self::replies::Replies;
pub use self::table::{Entry, Table};
use crate::service::settings::{Settings, from_json};
use crate::{
    Cell, Chunks, Command, Error, ErrorKind, Execution, ForkOptions, Options, RawJson, Run, Session, Tool, ToolError,
    ToolSpec,
};

pub const DEFAULT: &str = "default";

/// What a transport knows of the client that makes a request.
pub trait Client: Sync {
    /// The session of this name, as the client may use it. `None` is its default one.
    fn session(&self, service: &Service, name: Option<&str>) -> impl Future<Output = Result<Session, Error>> + Send;

    /// A tool that the client runs.
    fn tool(&self, spec: ToolSpec) -> Result<Arc<dyn Tool>, Error> {
        Err(Error::new(ErrorKind::Unsupported, format!("this client can't run the tool `{}`", spec.name)))
    }

    /// Adds the client as the approver of a new session.
    fn with_approver(&self, options: Options) -> Options;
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
    Command(Execution, Option<Chunks>),
    /// Only the transport knows which request has this id.
    Cancel(protocol::Cancel),
}

pub struct Evaluation {
    pub session: Session,
    pub run: Run,
    pub chunks: Option<Chunks>,
    pub render: bool,
    pub images: bool,
}

#[derive(Clone)]
pub struct Service {
    pub settings: Arc<Settings>,
    pub table: Table,
    /// It runs the sessions, whichever runtime the transport has.
    runtime: Handle,
    /// A session with the defaults, which runs no cell. It starts their MCP servers, which the first session takes over.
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
        let open = async || {
            let mut options = self.options(changes).await?;
            options.server_start.is_for_next = true;
            self.start(options).await
        };
        self.template.get_or_try_init(open).await.cloned()
    }

    /// The defaults with `changes` on top, which may hold large `globals`.
    pub async fn options(&self, changes: Map<String, Value>) -> Result<Options, Error> {
        let settings = self.settings.clone();
        tokio::task::spawn_blocking(move || from_json(settings.options(changes).into()))
            .await
            .map_err(Error::invalid)?
    }

    /// Opens a session that is not yet in the table.
    pub async fn start(&self, mut options: Options) -> Result<Session, Error> {
        options.server_start.is_in_background = self.settings.starts_servers_in_background;
        let registry = self.settings.registry.clone();
        self.runtime.spawn(async move { registry.open(options).await }).await.map_err(Error::invalid)?
    }

    /// The session of this name, which is opened with the defaults and `prepare` if need be.
    pub async fn get_or_open(&self, name: &str, prepare: impl FnOnce(Options) -> Options) -> Result<Session, Error> {
        if let Some(session) = self.table.get(name) {
            return Ok(session);
        }
        let opening = async { self.start(prepare(self.options(Map::new()).await?).name(name)).await.map(Entry::from) };
        Ok(self.table.claim(name)?.get_or_open(opening).await?.session)
    }

    /// Whether a session of this name is open, or is saved in `state_dir`.
    pub fn has(&self, name: &str) -> bool {
        let state_dir = self.settings.defaults.get("state_dir").and_then(Value::as_str);
        self.table.get(name).is_some() || state_dir.is_some_and(|folder| crate::store::is_saved(folder.as_ref(), name))
    }

    /// The sessions that are saved in `state_dir`, and are not open here. It blocks briefly.
    pub fn only_saved(&self) -> impl Iterator<Item = String> {
        let state_dir = self.settings.defaults.get("state_dir").and_then(Value::as_str);
        let saved = state_dir.into_iter().flat_map(|folder| crate::store::saved_names(folder.as_ref()));
        saved.filter(|name| self.table.get(name).is_none())
    }

    fn sessions(&self) -> impl Iterator<Item = Session> {
        self.table.list().into_iter().map(|(_, entry)| entry.session).chain(self.template.get().cloned())
    }

    /// The error is that of a save which failed.
    pub async fn close_all(&self) -> Result<(), Error> {
        join_all(self.sessions().map(|session| session.try_close())).await.into_iter().collect()
    }

    /// As [`close_all`](Self::close_all), for a program that then exits.
    pub async fn shut_down(&self) -> Result<(), Error> {
        let closed = self.close_all().await;
        self.settings.registry.templates.end_all().await;
        closed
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
            Request::Hello(_) => Step::Done(Response::Hello(protocol::Greeting {
                version: env!("CARGO_PKG_VERSION"),
                protocol: protocol::VERSION,
                methods: protocol::METHODS,
            })),
            Request::Kernels(p) if p.session.is_some() => self.kernels(session(p.session).await?),
            Request::Kernels(_) => self.kernels(self.template().await?),
            Request::Open(p) => self.open(p, client.clone())?,
            Request::Eval(p) => Step::Cell(self.eval(p, client).await?),
            Request::Cancel(p) => Step::Cancel(p),
            Request::Reset(p) => match (session(p.session).await?, p.lang) {
                (session, Some(lang)) => later(session.reset(&lang), |()| Response::Reset(Empty {})),
                (session, None) => later(session.reset_all().map(Ok), |()| Response::Reset(Empty {})),
            },
            Request::Close(p) if p.lang.is_some() => {
                return Err(Error::invalid("lang: `close` ends a whole session; use `reset` for one kernel"));
            }
            Request::Close(p) => self.close(p.session.as_deref().unwrap_or(DEFAULT))?,
            Request::Sessions(_) => {
                let row = |(name, entry): (_, Entry)| protocol::SessionInfo { name, kernels: entry.session.running() };
                let sessions = self.table.list().into_iter().map(row).collect();
                Step::Done(Response::Sessions(protocol::SessionList { sessions }))
            }
            Request::Tools(p) => {
                Step::Done(Response::Tools(protocol::ToolList { tools: session(p.session).await?.tools() }))
            }
            Request::SetTools(p) => {
                session(p.session).await?.set_tools(tools_of(client, p.tools)?)?;
                Step::Done(Response::SetTools(Empty {}))
            }
            Request::Call(p) => {
                let call =
                    session(p.session).await?.call_raw(&p.name, p.args.unwrap_or_else(|| RawJson::of(&Empty {})));
                Step::Later(call.map_ok(|value| Response::Call(Data { value })).map_err(Refusal::Call).boxed())
            }
            Request::Instructions(p) => {
                let text = session(p.session).await?.instructions(&p.lang, p.max_chars)?;
                Step::Done(Response::Instructions(protocol::Text { text }))
            }
            Request::Inspect(p) => later(session(p.session).await?.inspect(&p.lang), |variables| {
                Response::Inspect(protocol::VariableList { variables })
            }),
            Request::Exchange(p) => exchange(&session(p.session).await?, &p.lang, p.file)?,
            Request::Get(p) if p.rich == Some(true) => {
                later(session(p.session).await?.get_rich(&p.lang, &p.name, p.file), |value| {
                    Response::Get(Data { value })
                })
            }
            Request::Get(p) if p.file.is_some() => return Err(Error::invalid("file: it is only for `rich` values")),
            Request::Get(p) => {
                later(session(p.session).await?.get_raw(&p.lang, &p.name), |value| Response::Get(Data { value }))
            }
            Request::Set(p) => {
                later(session(p.session).await?.set_raw(&p.lang, &p.name, p.value), |()| Response::Set(Empty {}))
            }
            Request::Copy(p) => {
                later(session(p.session).await?.copy(&p.name, &p.from, &p.to), |()| Response::Copy(Empty {}))
            }
            Request::Snapshot(p) => later(session(p.session).await?.snapshot_to_file(&p.lang, p.path), |snapshot| {
                let saved = snapshot.saved().into_iter().map(Into::into).collect();
                Response::Snapshot(protocol::Saved { saved, skipped: snapshot.skipped().to_vec() })
            }),
            Request::Restore(p) => later(
                session(p.session).await?.restore_from_file(&p.lang, p.path, p.replace == Some(true)),
                Response::Restore,
            ),
            Request::Fork(mut p) => self.fork(&session(p.session.take()).await?, p)?,
            Request::Merge(p) => later(session(p.session).await?.merge(), Response::Merge),
            Request::Undo(p) => later(session(p.session).await?.undo(p.cells.unwrap_or(1)), Response::Undo),
            Request::Redo(p) => later(session(p.session).await?.redo(), Response::Redo),
            Request::Export(p) => {
                later(session(p.session).await?.export(p.path), |cells| Response::Export(protocol::Exported { cells }))
            }
            Request::Exec(mut p) => exec(&session(p.session.take()).await?, p)?,
            Request::ReadFile(p) => {
                let (offset, length) = (p.offset.unwrap_or(0), p.length.unwrap_or(u64::MAX));
                later(session(p.session).await?.read_file_part(p.path, offset, length), |bytes| {
                    Response::ReadFile(protocol::FileContent { base64: Base64(bytes) })
                })
            }
            Request::WriteFile(p) if p.append == Some(true) => {
                later(session(p.session).await?.append_file(p.path, p.base64.0), |()| Response::WriteFile(Empty {}))
            }
            Request::WriteFile(p) => {
                later(session(p.session).await?.write_file(p.path, p.base64.0), |()| Response::WriteFile(Empty {}))
            }
        })
    }

    /// Handles a request that is not a cell, a command or a cancel, and waits for its result.
    pub async fn ask(
        &self,
        request: Request,
        client: &(impl Client + Clone + Send + 'static),
    ) -> Result<Response, Error> {
        match self.handle(request, client).await? {
            Step::Done(response) => Ok(response),
            Step::Later(work) | Step::Opening { work, .. } => work.await.map_err(|refusal| match refusal {
                Refusal::Request(error) => error,
                Refusal::Call(error) => Error::invalid(error.message),
            }),
            Step::Cell(_) | Step::Command(..) | Step::Cancel(_) => {
                Err(Error::invalid("this request needs a transport"))
            }
        }
    }

    /// Queues a cell.
    pub async fn eval(&self, params: protocol::Eval, client: &impl Client) -> Result<Evaluation, Error> {
        let session = client.session(self, params.session.as_deref()).await?;
        let is_set = |flag| flag == Some(true);
        let cell = Cell {
            typescript: is_set(params.typescript),
            atomic: is_set(params.atomic),
            fresh: is_set(params.fresh),
            changes: is_set(params.changes),
            reuse_calls: is_set(params.reuse_calls),
            timeout: params.timeout_ms.map(Duration::from_millis),
            inputs: params.inputs,
            stdin: params.stdin,
            ..Cell::new(params.lang, params.code)
        };
        let (run, chunks) = if is_set(params.stream) {
            let (run, chunks) = session.stream(cell);
            (run, Some(chunks.abridged()))
        } else {
            (session.eval(cell), None)
        };
        Ok(Evaluation { session, run, chunks, render: is_set(params.render), images: is_set(params.images) })
    }

    fn kernels(&self, session: Session) -> Step {
        let probing = self.probing.clone();
        let listing = async move {
            let _turn = probing.acquire().await;
            Ok(session.kernels().await)
        };
        later(listing, |kernels| Response::Kernels(protocol::KernelList { kernels }))
    }

    fn open(&self, params: protocol::Open, client: impl Client + Send + 'static) -> Result<Step, Error> {
        let protocol::Open { session, tools, options: mut given } = params;
        given.retain(|_, value| !value.is_null());
        let name = session.unwrap_or(DEFAULT.into());
        let claim = self.table.claim_new(&name)?;
        let tools = tools_of(&client, tools.unwrap_or_default())?;
        let is_slow = ["mcp_servers", "globals", "state_dir"].iter().any(|name| given.contains_key(*name))
            || self.settings.defaults.contains_key("state_dir");
        let service = self.clone();
        let own_name = name.clone();
        let opening = async move {
            let options = client.with_approver(service.options(given).await?.name(own_name));
            service.start(Options { tools, ..options }).await
        };
        let work = pending(claim.get_or_open(opening.map_ok(Entry::from)), |_| Response::Open(Empty {}));
        Ok(Step::Opening { name, is_slow, work })
    }

    fn fork(&self, parent: &Session, params: protocol::Fork) -> Result<Step, Error> {
        let protocol::Fork { into, cwd, private, temporary, files, .. } = params;
        let claim = self.table.claim_new(&into)?;
        let (private, temporary) = (private == Some(true), temporary == Some(true));
        let forking =
            parent.fork(ForkOptions { name: Some(into.clone()), cwd, private, temporary, files: files == Some(true) });
        let opening = async move {
            let fork = forking.await?;
            claim.get_or_open(async { Ok(fork.session.into()) }).await?;
            Ok(protocol::Forked { skipped: fork.skipped })
        };
        Ok(Step::Opening { name: into, is_slow: true, work: pending(opening, Response::Fork) })
    }

    fn close(&self, name: &str) -> Result<Step, Error> {
        match self.table.remove(name) {
            Some(session) => Ok(later(session.try_close(), |()| Response::Close(Empty {}))),
            None if name == DEFAULT => Ok(Step::Done(Response::Close(Empty {}))),
            None => Err(unknown(name)),
        }
    }
}

fn tools_of(client: &impl Client, specs: Vec<ToolSpec>) -> Result<Vec<Arc<dyn Tool>>, Error> {
    specs.into_iter().map(|spec| client.tool(spec)).collect()
}

fn exec(session: &Session, params: protocol::Exec) -> Result<Step, Error> {
    let mut command = match (params.argv, params.command) {
        (Some(argv), None) => Command::new(argv),
        (None, Some(code)) => Command::shell(code),
        _ => return Err(Error::invalid("give either `argv`, which is a list, or `command`, which is for the shell")),
    };
    if params.stdin.is_some() && params.stdin_base64.is_some() {
        return Err(Error::invalid("give `stdin` or `stdin_base64`, not both"));
    }
    command.stdin = params.stdin.map(Into::into).or(params.stdin_base64.map(|bytes| bytes.0));
    command.cwd = params.cwd.unwrap_or_default();
    command.env = params.env.unwrap_or_default();
    command.timeout = params.timeout_ms.map(Duration::from_millis);
    if params.stream == Some(true) {
        let (execution, chunks) = session.stream_exec(command);
        return Ok(Step::Command(execution, Some(chunks)));
    }
    Ok(Step::Command(session.exec(command), None))
}

/// A client learns from `file` whether it shares the server's files.
fn exchange(session: &Session, lang: &str, file: Option<PathBuf>) -> Result<Step, Error> {
    let (language, folder) = (session.language(lang)?.into(), session.exchange_folder().to_str().map(Into::into));
    let look = move || {
        let has_file = file.is_some_and(|file| File::options().read(true).write(true).open(file).is_ok());
        Ok(protocol::ExchangeInfo { language, folder, has_file })
    };
    Ok(later(crate::runtime::unblock(look), Response::Exchange))
}

pub fn unknown(name: &str) -> Error {
    Error::new(ErrorKind::UnknownSession, format!("no session is named `{name:.80}`; open it first"))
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
