//! What each tool does.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::RoleServer;
use rmcp::model::{CallToolRequestParams, ProgressNotificationParam, RequestId};
use rmcp::service::RequestContext;
use serde_json::Value;
use tokio::sync::OnceCell;

use super::approvals::{Approvals, Place};
use super::arguments::Arguments;
use super::cells::Watched;
use super::listing;
use super::reply::Reply;
use crate::cli::console::terminal;
use crate::service::protocol::{Eval, InSession, Inspect, Request, Response};
use crate::service::{Client, DEFAULT, Replies, Service};
use crate::{Error, ErrorKind, KernelInfo, Options, Session};

const PROGRESS_PERIOD: Duration = Duration::from_millis(500);
const MAX_UNREPORTED: usize = 64;
const MAX_PREVIEW_CHARACTERS: usize = 200;
/// Clients give up on a request after ten rounds of questions. A `wait` goes on with the rest.
const MAX_ROUNDS: usize = 8;

type Context = RequestContext<RoleServer>;

/// The cells of one kernel whose ends the model has not seen, oldest first.
type Unseen = Arc<Mutex<Vec<Arc<Watched>>>>;

pub struct Tools {
    service: Service,
    template: Session,
    watched: Mutex<BTreeMap<Place, Unseen>>,
    kernels: OnceCell<Vec<KernelInfo>>,
    approvals: Arc<Approvals<Waiting>>,
    replies: Replies,
    /// Why some kernels are not offered.
    notice: Option<String>,
}

/// A request that waits for cells.
#[derive(Clone)]
struct Waiting {
    place: Place,
    unseen: Unseen,
    cells: Vec<Arc<Watched>>,
    time: Duration,
    /// It began the cell, which ends if it is cancelled.
    is_eval: bool,
    /// The questions of a cell that is ending are not worth asking.
    is_interrupt: bool,
    rounds: usize,
}

impl Tools {
    pub async fn open(service: Service, notice: Option<String>) -> Result<Self, Error> {
        let template = service.template().await?;
        Ok(Self {
            service,
            template,
            watched: Mutex::default(),
            kernels: OnceCell::new(),
            approvals: Approvals::new(),
            replies: Replies::default(),
            notice,
        })
    }

    pub async fn listing(&self) -> Value {
        let cwd = self.service.settings.defaults.get("cwd").and_then(Value::as_str).unwrap_or(".");
        let offered = async || {
            let mut kernels = self.template.kernels().await;
            kernels.retain(|kernel| self.service.settings.offers(kernel));
            kernels
        };
        let kernels = self.kernels.get_or_init(offered).await;
        listing::tools(&self.template, kernels, &std::path::absolute(cwd).unwrap_or_default(), self.notice.as_deref())
    }

    pub fn instructions(&self) -> String {
        listing::instructions(&self.template)
    }

    /// For a request that was cancelled. If it has been answered, the next outcome repeats any loss in that answer.
    pub fn requeue_undelivered(&self, request: &RequestId) {
        self.replies.requeue_undelivered(&request.to_string());
    }

    pub async fn call(&self, request: CallToolRequestParams, context: &Context) -> Result<Reply, Error> {
        self.replies.remember(&context.id.to_string(), None);
        self.approvals.meet(context);
        if let Some(token) = &request.request_state {
            let waiting = self.approvals.resume(token, request.input_responses.unwrap_or_default());
            let waiting = waiting.ok_or_else(|| {
                Error::invalid("those questions are no longer open, and nothing ran again; call `wait`")
            })?;
            return Ok(self.follow(waiting, context).await);
        }
        let tool = &*request.name;
        let Arguments { session: name, lang, code, inputs, reuse_calls, timeout, wait } =
            Arguments::read(request.arguments.unwrap_or_default())?;
        let client = Agent(self.approvals.clone());
        let session = client.session(&self.service, Some(&name)).await?;
        let Some(lang) = lang else {
            return if tool == "reset" {
                Ok(self.reset_all(&name, &session).await)
            } else {
                Err(Error::invalid("missing field `lang`"))
            };
        };
        let kernel = session.kernel_name(&lang)?;
        let named = Some(name.clone());
        let place = (name, kernel.to_owned());
        let unseen = self.watched.lock().entry(place.clone()).or_default().clone();
        let earlier = unseen.lock().clone();
        let is_running = earlier.iter().any(|cell| !cell.ended.is_cancelled());
        let waiting = |cells| Waiting {
            place,
            unseen: unseen.clone(),
            cells,
            time: wait,
            is_eval: tool == "eval",
            is_interrupt: tool == "interrupt",
            rounds: 0,
        };
        match tool {
            "eval" if earlier.len() >= MAX_UNREPORTED => {
                Err(Error::new(ErrorKind::TooMany, "too many cells are queued; call `wait` or `interrupt`"))
            }
            "eval" => {
                let code = code.ok_or_else(|| Error::invalid("missing field `code`"))?;
                let timeout_ms = timeout.map(|time| time.as_micros().div_ceil(1000).try_into().unwrap_or(u64::MAX));
                let params = Eval {
                    session: named,
                    lang,
                    code,
                    reuse_calls,
                    inputs,
                    timeout_ms,
                    stream: Some(true),
                    ..Eval::default()
                };
                let cell = Watched::start(self.service.eval(params, &client).await?);
                unseen.lock().push(cell.clone());
                Ok(self.follow(waiting(vec![cell]), context).await)
            }
            "wait" | "interrupt" if earlier.is_empty() => Ok(Reply::text(format!("No {kernel} cell is running."))),
            "wait" | "interrupt" => {
                earlier.iter().rev().filter(|_| tool == "interrupt").for_each(|cell| cell.canceller.cancel());
                Ok(self.follow(waiting(earlier), context).await)
            }
            "inspect" if is_running => {
                Ok(Reply::error(format!("A {kernel} cell is still running; call `wait` or `interrupt` first.")))
            }
            "inspect" => {
                Ok(list_variables(self.service.ask(Request::Inspect(Inspect { session: named, lang }), &client).await?))
            }
            "reset" => {
                unseen.lock().clear();
                self.service.ask(Request::Reset(InSession { session: named, lang: Some(lang) }), &client).await?;
                Ok(Reply::text(format!("The {kernel} kernel was reset. Its variables are gone.")))
            }
            _ => Err(Error::invalid(format!("there is no tool `{tool}`"))),
        }
    }

    /// Waits for the cells, or for a question, and reports.
    async fn follow(&self, waiting: Waiting, context: &Context) -> Reply {
        let Waiting { place, cells, rounds, .. } = &waiting;
        let Some(cell) = cells.last() else { return Reply::default() };
        // A host may close its dialog when the request ends.
        let patience = async {
            tokio::time::sleep(waiting.time).await;
            self.approvals.answered(place).await;
        };
        cell.waiters.fetch_add(1, Relaxed);
        let has_question = tokio::select! {
            biased;
            () = context.ct.cancelled() => false,
            _ = futures_util::future::join_all(cells.iter().map(|cell| cell.ended.cancelled())) => false,
            () = self.approvals.unasked(place), if !waiting.is_interrupt => true,
            () = patience => false,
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
        let mut reply = questions.map_or_else(|| report_up_to(cell, &waiting.unseen), Reply::asking);
        self.replies.remember(&context.id.to_string(), reply.receipts.drain(..));
        reply
    }

    async fn reset_all(&self, name: &str, session: &Session) -> Reply {
        self.watched.lock().retain(|(session, _), _| session != name);
        if name != DEFAULT {
            self.service.table.remove(name);
        }
        session.reset_all().await;
        Reply::text("Every kernel was reset. All variables are gone.")
    }
}

/// Reports on a cell, and on the earlier ones that no other request will report.
fn report_up_to(cell: &Arc<Watched>, unseen: &Unseen) -> Reply {
    let mut reply = Reply::default();
    let mut unseen = unseen.lock();
    let due = unseen.iter().position(|known| Arc::ptr_eq(known, cell)).unwrap_or(0);
    let mut shown: Vec<_> =
        unseen[..due].iter().filter(|earlier| earlier.waiters.load(Relaxed) == 0).cloned().collect();
    shown.push(cell.clone());
    let is_queued = unseen[..due].iter().any(|earlier| !earlier.ended.is_cancelled());
    for (index, each) in shown.iter().enumerate() {
        if shown.len() > 1 {
            reply.texts.push(if index + 1 < shown.len() { "[An earlier cell:]" } else { "[The latest cell:]" }.into());
        }
        if !report(&mut reply, &mut unseen, each) {
            let seconds = each.started.elapsed().as_secs_f64();
            let state = if is_queued && Arc::ptr_eq(each, cell) {
                "Queued behind a running cell".into()
            } else {
                format!("Still running after {seconds:.1} s")
            };
            reply.texts.push(format!("[{state}. Call `wait` for more, or `interrupt`.]"));
        }
    }
    reply
}

/// Adds what is new of a cell, and says whether it has ended.
fn report(reply: &mut Reply, unseen: &mut Vec<Arc<Watched>>, cell: &Arc<Watched>) -> bool {
    let has_ended = cell.ended.is_cancelled();
    if has_ended && cell.waiters.load(Relaxed) == 0 {
        unseen.retain(|known| !Arc::ptr_eq(known, cell));
    }
    let taken = cell.take();
    reply.receipts.extend(cell.receipt());
    match taken {
        Ok(outcome) if has_ended || outcome != crate::Outcome::default() => reply.add(&outcome),
        Ok(_) => reply.is_error = false,
        Err(error) => {
            reply.texts.push(error.to_string());
            reply.is_error = true;
        }
    }
    has_ended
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

fn list_variables(response: Response) -> Reply {
    let variables = if let Response::Inspect(list) = response { list.variables } else { Vec::new() };
    let stdout: String =
        variables.iter().map(|variable| terminal::variable(variable, MAX_PREVIEW_CHARACTERS)).collect();
    Reply::text(if stdout.is_empty() {
        "No variables.".into()
    } else {
        crate::Outcome { stdout, ..Default::default() }.render()
    })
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
