//! What each tool does.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use evalcell::{Cell, Error, ErrorKind, RawJson, Session};
use parking_lot::Mutex;
use rmcp::RoleServer;
use rmcp::model::ProgressNotificationParam;
use rmcp::service::RequestContext;
use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::sync::OnceCell;

use super::cells::Watched;
use super::reply::Reply;
use crate::config::{from_json, invalid};
use crate::console::terminal;
use crate::service::methods::Eval;
use crate::service::{DEFAULT, Service};

const WAIT: Duration = Duration::from_secs(30);
const PROGRESS_PERIOD: Duration = Duration::from_millis(500);
const MAX_UNREPORTED: usize = 64;
const MAX_PREVIEW_CHARACTERS: usize = 200;

type Context = RequestContext<RoleServer>;

/// The cells of one kernel whose ends the model has not seen, oldest first.
type Unseen = Arc<Mutex<Vec<Arc<Watched>>>>;

pub struct Tools {
    service: Service,
    template: Session,
    /// By session and kernel.
    watched: Mutex<BTreeMap<(String, String), Unseen>>,
    listing: OnceCell<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    session: Option<String>,
    lang: Option<String>,
    code: Option<String>,
    inputs: Option<RawJson>,
    /// To JSON Schema, 5000.0 is an integer too.
    timeout_ms: Option<f64>,
    wait_ms: Option<f64>,
}

impl Tools {
    pub async fn open(service: Service) -> Result<Self, Error> {
        let template = service.template().await?;
        Ok(Self { service, template, watched: Mutex::default(), listing: OnceCell::new() })
    }

    pub async fn listing(&self) -> &Value {
        self.listing.get_or_init(|| super::listing::tools(&self.template)).await
    }

    pub async fn call(&self, tool: &str, arguments: Map<String, Value>, context: &Context) -> Result<Reply, Error> {
        let Arguments { session, lang, code, inputs, timeout_ms, wait_ms } = from_json(arguments.into())?;
        let name = session.filter(|name| !name.is_empty()).unwrap_or(DEFAULT.into());
        let session = self.service.get_or_open(&name, |options| options).await?;
        let Some(lang) = lang else {
            return if tool == "reset" {
                Ok(self.reset_all(&name, &session).await)
            } else {
                Err(invalid("missing field `lang`"))
            };
        };
        let kernel = session.kernel_name(&lang)?;
        let pending = self.watched.lock().entry((name, kernel.into())).or_default().clone();
        let earlier = pending.lock().clone();
        let wait = time("wait_ms", wait_ms)?.unwrap_or(WAIT);
        let running = earlier.iter().find(|cell| !cell.ended.is_cancelled());
        match tool {
            "eval" if earlier.len() >= MAX_UNREPORTED => {
                Err(Error::new(ErrorKind::TooMany, "too many cells are queued; call `wait` or `interrupt`"))
            }
            "eval" => {
                let code = code.ok_or_else(|| invalid("missing field `code`"))?;
                let cell = Eval { lang, code, inputs, ..Eval::default() }.into_cell();
                let cell =
                    Watched::start(&session, time("timeout_ms", timeout_ms)?.into_iter().fold(cell, Cell::timeout));
                pending.lock().push(cell.clone());
                let reply = follow(&pending, std::slice::from_ref(&cell), wait, context).await;
                if context.ct.is_cancelled() {
                    cell.canceller.cancel();
                }
                Ok(reply)
            }
            "wait" | "interrupt" if earlier.is_empty() => Ok(Reply::text(format!("No {kernel} cell is running."))),
            "wait" | "interrupt" => {
                earlier.iter().rev().filter(|_| tool == "interrupt").for_each(|cell| cell.canceller.cancel());
                Ok(follow(&pending, &earlier, wait, context).await)
            }
            "inspect" if running.is_some() => {
                Ok(Reply::error(format!("A {kernel} cell is still running; call `wait` or `interrupt` first.")))
            }
            "inspect" => inspect(&session, &lang).await,
            _ => {
                pending.lock().clear();
                session.reset(&lang).await?;
                Ok(Reply::text(format!("The {kernel} kernel was reset. Its variables are gone.")))
            }
        }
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

fn time(name: &str, ms: Option<f64>) -> Result<Option<Duration>, Error> {
    ms.map(|ms| Duration::try_from_secs_f64(ms / 1000.0).map_err(|cause| invalid(format!("{name}: {cause}"))))
        .transpose()
}

/// Waits for `cells`, and reports on the last and on the earlier ones that no other request will report.
async fn follow(unseen: &Unseen, cells: &[Arc<Watched>], wait: Duration, context: &Context) -> Reply {
    let Some(cell) = cells.last() else { return Reply::default() };
    cell.waiters.fetch_add(1, Relaxed);
    tokio::select! {
        biased;
        () = context.ct.cancelled() => {}
        _ = futures_util::future::join_all(cells.iter().map(|cell| cell.ended.cancelled())) => {}
        () = tokio::time::sleep(wait) => {}
        () = tell_progress(cell, context) => {}
    }
    cell.waiters.fetch_sub(1, Relaxed);
    let mut reply = Reply::default();
    let mut unseen = unseen.lock();
    if context.ct.is_cancelled() {
        // Nobody reads this reply, so what the cell did to the state waits for the next.
        return reply;
    }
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
    match cell.take() {
        Ok(outcome) if has_ended || outcome != evalcell::Outcome::default() => reply.add(&outcome),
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

async fn inspect(session: &Session, lang: &str) -> Result<Reply, Error> {
    let variables = session.inspect(lang).await?;
    let lines = variables.iter().map(|variable| terminal::variable(variable, MAX_PREVIEW_CHARACTERS));
    let mut listing = evalcell::Outcome::default();
    listing.stdout = lines.collect();
    Ok(Reply::text(if listing.stdout.is_empty() { "No variables.".into() } else { listing.render() }))
}
