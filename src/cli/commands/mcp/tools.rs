//! What each tool does.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::RoleServer;
use rmcp::model::{CallToolRequestParams, ProgressNotificationParam, RequestId};
use rmcp::service::RequestContext;
use tokio::time::Instant;

use super::approvals::{Approvals, Place};
use super::arguments::{Arguments, MAX_WAIT};
use super::catalog::started;
use super::cells::Watched;
use super::fork_marks::{FORK_PREFIX, ForkMarks};
use super::handler::Calls;
use super::reply::Reply;
use super::reports::Reports;
use super::{history, variables};
use crate::service::protocol::{Eval, InSession, Inspect, Request, Response};
use crate::service::{Client, DEFAULT, Entry, Replies, Service};
use crate::{Error, ErrorKind, Options, RunningKernel, Session};

const PROGRESS_PERIOD: Duration = Duration::from_millis(500);
const MAX_UNREPORTED: usize = 64;
/// Clients give up on a request after ten rounds of questions. A `wait` goes on with the rest.
const MAX_ROUNDS: usize = 8;
/// How long a cell waits for a server that is starting: if it names the server, and if it only uses `tools`.
const NAMED_SERVER_WAIT: Duration = Duration::from_secs(30);
const ANY_SERVER_WAIT: Duration = Duration::from_secs(5);
const MAX_NAMED_SESSIONS: usize = 20;

type Context = RequestContext<RoleServer>;

pub struct Tools {
    service: Service,
    reports: Mutex<BTreeMap<Place, Arc<Mutex<Reports>>>>,
    approvals: Arc<Approvals<Waiting>>,
    replies: Replies,
    fork_marks: ForkMarks,
    /// False where `state_dir` also has the sessions of other clients, whose names are their only protection.
    lists_saved: bool,
}

/// A request that waits for cells.
#[derive(Clone)]
struct Waiting {
    place: Place,
    reports: Arc<Mutex<Reports>>,
    cells: Vec<Arc<Watched>>,
    time: Duration,
    /// It began the cell, which ends if it is cancelled.
    is_eval: bool,
    /// The questions of a cell that is ending are not worth asking.
    is_interrupt: bool,
    /// It named its cell, and so hears of no other.
    is_for_one: bool,
    rounds: usize,
}

fn still_running(kernel: &str) -> Error {
    Error::invalid(format!("A {kernel} cell is still running; call `wait` or `interrupt` first."))
}

impl Tools {
    pub fn new(service: Service, fork_marks: ForkMarks) -> Self {
        Self {
            service,
            reports: Mutex::default(),
            approvals: Approvals::new(),
            replies: Replies::default(),
            fork_marks,
            lists_saved: true,
        }
    }

    /// For a client that shares `state_dir` with others.
    pub fn among_strangers(self) -> Self {
        Self { lists_saved: false, ..self }
    }

    /// Whether this is the `request_state` of questions that it has asked.
    pub fn has_asked(&self, token: &str) -> bool {
        self.approvals.has_round(token)
    }
}

impl Calls for Tools {
    fn requeue_undelivered(&self, request: &RequestId) {
        self.replies.requeue_undelivered(&request.to_string());
    }

    async fn call(&self, request: CallToolRequestParams, context: &Context) -> Result<Reply, Error> {
        let deadline = Instant::now() + MAX_WAIT;
        self.replies.remember(&context.id.to_string(), None);
        self.approvals.meet(context);
        if let Some(token) = &request.request_state {
            let waiting = self.approvals.resume(token, request.input_responses.unwrap_or_default());
            let waiting = waiting.ok_or_else(|| {
                Error::invalid("those questions are no longer open, and nothing ran again; call `wait`")
            })?;
            return Ok(self.follow(waiting, deadline, context).await);
        }
        let tool = &*request.name;
        let arguments = Arguments::read(tool, request.arguments.unwrap_or_default())?;
        let mut notes = Vec::from_iter(self.check_session(tool, &arguments).await?);
        notes.extend(
            arguments.ignored.first().map(|name| format!("[The argument `{name:.80}` is unknown, and was ignored.]")),
        );
        let step = tokio::time::timeout_at(deadline, self.begin(tool, arguments)).await;
        let step = step.map_err(|_| {
            Error::invalid("that is taking long, and goes on; use `inspect` to see its effect before you repeat it")
        })?;
        let mut reply = match step? {
            Step::Done(reply) => reply,
            Step::Wait(waiting) => self.follow(waiting, deadline, context).await,
        };
        reply.texts.extend(notes);
        Ok(reply)
    }
}

impl Tools {
    /// Only a cell that can run opens a session. The note lets the model see a mistyped name.
    async fn check_session(&self, tool: &str, arguments: &Arguments) -> Result<Option<String>, Error> {
        let name = &arguments.session;
        if name == DEFAULT || self.service.has(name) {
            return Ok(None);
        }
        let open: Vec<_> = self.service.table.list().into_iter().map(|(name, _)| name).collect();
        let listed =
            open.iter().take(MAX_NAMED_SESSIONS).map(|name| format!("{name:.80}")).collect::<Vec<_>>().join(", ");
        let others =
            if open.is_empty() { "No session is open".into() } else { format!("The open sessions are {listed}") };
        if tool != "eval" {
            return Err(Error::new(ErrorKind::UnknownSession, format!("no session is named `{name:.80}`. {others}.")));
        }
        self.service.template().await?.kernel_name(required("lang", arguments.lang.as_ref())?)?;
        required("code", arguments.code.as_ref())?;
        self.fork_marks.check(name)?;
        let is_near = |other: &String| {
            strsim::damerau_levenshtein(&format!("{name:.80}").to_lowercase(), &format!("{other:.80}").to_lowercase())
                <= name.len() / 4
        };
        Ok(open
            .iter()
            .any(is_near)
            .then(|| format!("[The session `{name:.80}` is new, and has no variables. {others}.]")))
    }

    async fn begin(&self, tool: &str, arguments: Arguments) -> Result<Step, Error> {
        let Arguments { session: name, lang, code, inputs, reuse_calls, timeout, wait, cell, history, .. } = arguments;
        let client = Agent(self.approvals.clone());
        if tool == "inspect" && lang.is_none() {
            return Ok(Step::Done(self.list_sessions()));
        } else if ["undo", "export", "fork"].contains(&tool) {
            return self.on_whole_session(tool, name, history).await.map(Step::Done);
        }
        let session = client.session(&self.service, Some(&name)).await?;
        if tool == "reset" && lang.is_none() {
            return Ok(Step::Done(self.reset_all(&name, &session).await));
        }
        let lang = required("lang", lang)?;
        let kernel = session.kernel_name(&lang)?;
        let place = (name.clone(), kernel.to_owned());
        let reports = self.reports.lock().entry(place.clone()).or_default().clone();
        let earlier = reports.lock().unseen.clone();
        let cells = match tool {
            "eval" if earlier.len() >= MAX_UNREPORTED => {
                return Err(Error::new(ErrorKind::TooMany, "too many cells are queued; call `wait` or `interrupt`"));
            }
            "eval" => {
                let code = required("code", code)?;
                if code.contains("tools") {
                    started(&session, ANY_SERVER_WAIT, |_| code.contains("search") || code.contains("list")).await;
                    started(&session, NAMED_SERVER_WAIT, |server| {
                        code.contains(server) || code.contains(&server.replace('_', "-"))
                    })
                    .await;
                }
                let timeout_ms = timeout.map(|time| time.as_micros().div_ceil(1000).try_into().unwrap_or(u64::MAX));
                let session = Some(name);
                let params = Eval {
                    session,
                    lang,
                    code,
                    reuse_calls,
                    inputs,
                    timeout_ms,
                    stream: Some(true),
                    ..Eval::default()
                };
                let cell = Watched::start(self.service.eval(params, &client).await?);
                reports.lock().unseen.push(cell.clone());
                vec![cell]
            }
            "wait" | "interrupt" if let Some(number) = cell => {
                let unknown = || {
                    Error::invalid(format!(
                        "cell: no {kernel} cell {number} is waiting to be reported; leave `cell` out"
                    ))
                };
                vec![reports.lock().find(number).ok_or_else(unknown)?]
            }
            "wait"
                if earlier.is_empty()
                    && let Some(owed) = { reports.lock().owed() } =>
            {
                vec![owed]
            }
            "wait" | "interrupt" if earlier.is_empty() => {
                return Ok(Step::Done(Reply::text(format!("No {kernel} cell is running."))));
            }
            "wait" | "interrupt" => earlier,
            "inspect" if reports.lock().is_running() => return Err(still_running(kernel)),
            "inspect" => {
                let request = Request::Inspect(Inspect { session: Some(name), lang });
                return Ok(Step::Done(variables::list(self.service.ask(request, &client).await?)));
            }
            "reset" => {
                *reports.lock() = Reports::default();
                self.service.ask(Request::Reset(InSession { session: Some(name), lang: Some(lang) }), &client).await?;
                return Ok(Step::Done(Reply::text(format!("The {kernel} kernel was reset. Its variables are gone."))));
            }
            _ => return Err(Error::invalid(format!("there is no tool `{tool}`"))),
        };
        let (is_eval, is_interrupt) = (tool == "eval", tool == "interrupt");
        cells.iter().rev().filter(|_| is_interrupt).for_each(|cell| cell.canceller.cancel());
        let is_for_one = cell.is_some() && !is_eval;
        Ok(Step::Wait(Waiting { place, reports, cells, time: wait, is_eval, is_interrupt, is_for_one, rounds: 0 }))
    }

    async fn on_whole_session(&self, tool: &str, name: String, arguments: history::Arguments) -> Result<Reply, Error> {
        let busy = self
            .reports
            .lock()
            .iter()
            .find(|(place, reports)| place.0 == name && reports.lock().is_running())
            .map(|(place, _)| place.1.clone());
        if let Some(kernel) = busy {
            return Err(still_running(&kernel));
        }
        let unused = (1..=u32::MAX).map(|number| format!("{FORK_PREFIX}{number}")).find(|name| !self.service.has(name));
        let request = arguments.into_request(tool, name, unused.unwrap_or_default())?;
        let fork = if let Request::Fork(fork) = &request { fork.into.clone() } else { String::new() };
        let has_copy = matches!(&request, Request::Fork(fork) if fork.files == Some(true));
        let (service, client) = (self.service.clone(), Agent(self.approvals.clone()));
        let (marks, into) = (self.fork_marks.clone(), fork.clone());
        // It goes on if the request gives up waiting.
        let asking = tokio::spawn(async move {
            let response = service.ask(request, &client).await?;
            match response {
                Response::Fork(_) if has_copy => marks.add(&into).await,
                Response::Fork(_) => marks.remove(&into).await,
                _ => {}
            }
            Ok::<_, Error>(response)
        });
        Ok(history::reply(asking.await.map_err(Error::invalid)??, &fork))
    }

    fn list_sessions(&self) -> Reply {
        let kernel = |kernel: RunningKernel| kernel.name + if kernel.busy { " (busy)" } else { "" };
        let line = |(name, entry): (String, Entry)| {
            let kernels: Vec<_> = entry.session.running().into_iter().map(kernel).collect();
            format!(
                "{name:.80}: {}",
                if kernels.is_empty() { "no kernel is running".into() } else { kernels.join(", ") }
            )
        };
        let mut lines: Vec<_> = self.service.table.list().into_iter().map(line).collect();
        let saved = self.lists_saved.then(|| self.service.only_saved()).into_iter().flatten().take(MAX_NAMED_SESSIONS);
        lines.extend(saved.map(|name| format!("{name:.80}: saved, and comes back when it is used")));
        Reply::text(if lines.is_empty() { "No session is open.".into() } else { lines.join("\n") })
    }

    /// Waits for the cells, or for a question, and reports.
    async fn follow(&self, waiting: Waiting, deadline: Instant, context: &Context) -> Reply {
        let Waiting { place, cells, rounds, .. } = &waiting;
        let Some(cell) = cells.last() else { return Reply::default() };
        // A host may close its dialog when the request ends.
        let patience = tokio::time::timeout_at(deadline, async {
            tokio::time::sleep(waiting.time).await;
            self.approvals.answered(place).await;
        });
        cell.waiters.fetch_add(1, Relaxed);
        let has_question = tokio::select! {
            biased;
            () = context.ct.cancelled() => false,
            _ = futures_util::future::join_all(cells.iter().map(|cell| cell.ended.cancelled())) => false,
            () = self.approvals.unasked(place), if !waiting.is_interrupt => true,
            _ = patience => false,
            () = tell_progress(cell, context) => false,
        };
        cell.waiters.fetch_sub(1, Relaxed);
        if context.ct.is_cancelled() {
            if waiting.is_eval {
                cell.canceller.cancel();
            }
            // Nobody reads this reply, so what the cell did to the state waits for the next.
            return Reply::default();
        }
        let ask = || self.approvals.round(place, Waiting { rounds: rounds + 1, ..waiting.clone() });
        let questions = (has_question && *rounds < MAX_ROUNDS).then(ask).flatten();
        let report = || waiting.reports.lock().up_to(cell, !waiting.is_for_one, waiting.is_eval);
        let mut reply = questions.map_or_else(report, Reply::asking);
        if self.approvals.is_asking(place) {
            reply.texts.push("[A call is waiting for the user's approval.]".into());
        }
        self.replies.remember(&context.id.to_string(), reply.receipts.drain(..));
        reply
    }

    async fn reset_all(&self, name: &str, session: &Session) -> Reply {
        self.reports.lock().retain(|(session, _), _| session != name);
        // A fork's copy of the folder would go with its session.
        let has_copy = session.has_copied_folder();
        if name != DEFAULT && !has_copy {
            self.service.table.remove(name);
        }
        session.reset_all().await;
        let files = if has_copy { " The fork keeps its files." } else { "" };
        Reply::text(format!("Every kernel was reset. All variables are gone.{files}"))
    }
}

enum Step {
    Done(Reply),
    Wait(Waiting),
}

fn required<T>(name: &str, value: Option<T>) -> Result<T, Error> {
    value.ok_or_else(|| Error::invalid(format!("missing field `{name}`")))
}

/// It never ends.
async fn tell_progress(cell: &Watched, context: &Context) {
    while let Some(token) = context.meta.get_progress_token() {
        tokio::time::sleep(PROGRESS_PERIOD).await;
        let mut progress = ProgressNotificationParam::new(token, cell.started.elapsed().as_secs_f64());
        progress.message = Some(cell.last_line()).filter(|line| !line.is_empty());
        let _ = context.peer.notify_progress(progress).await;
    }
    std::future::pending::<()>().await;
}

/// The MCP client, as the service sees it.
#[derive(Clone)]
struct Agent(Arc<Approvals<Waiting>>);

impl Client for Agent {
    /// A session of any name opens at its first use.
    async fn session(&self, service: &Service, name: Option<&str>) -> Result<Session, Error> {
        service.get_or_open(name.unwrap_or(DEFAULT), |options| self.with_approver(options)).await
    }

    fn with_approver(&self, options: Options) -> Options {
        let approvals = self.0.clone();
        options.approver(move |call| approvals.clone().approve(call))
    }
}
