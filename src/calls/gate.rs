//! The gate for one cell's calls: its budgets, its ledger, and the clocks that calls stop.
//!
//! # What a stopped cell started
//!
//! A task, timer or thread belongs to the cell that started it, and a pool's job to the cell that submitted it. That of
//! a cell which ended by itself goes on, and its output, calls and finishers count as those of whichever cell is
//! running. That of a stopped cell can't affect a later outcome in those ways, except by its output:
//!
//! Each language deals with that work as follows:
//!
//! - **Cancelled:** Python: asyncio's tasks, which get 250 ms to clean up, and its timers; `threading.Timer`; jobs that
//!   a `ThreadPoolExecutor` has yet to begin. JavaScript: the timers that its own code set.
//! - **Runs on:** Python: Threads, and tasks that resist. JavaScript: I/O, its callbacks, and libraries' timers.
//! - **Refused:** Python: Tool calls and finishers are `denied`, and `sys.exit` ends only its task or thread.
//!   JavaScript: Tool calls are `denied`; a finisher or `process.exit` ends only its callback.
//!
//! What runs on can still print and change variables. `reset` ends it all. QuickJS can follow an owner only through
//! timers and tool calls: code that waits on another cell's promise belongs to the cell that settles it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, oneshot};
use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::ledger::{EndingCall, Ledger};
use super::reuse::Offer;
use super::toolbox::{Entry, Toolbox};
use super::{CellCalls, Dispatcher, Reservation, arguments};
use crate::api::json::RawJson;
use crate::api::language::Language;
use crate::api::raw_outcome::RawOutcome;
use crate::api::tool::{ToolError, ToolErrorKind};
use crate::kernel::MemoryGauge;
use crate::kernel::calls::{Call, CallResult};
use crate::output::Output;
use crate::runtime::LARGE_BYTES;

/// Ends each message about a limit.
pub(super) const EFFECTS_STAND: &str = "The effects of completed calls stand.";

/// Who makes the calls. The default is the host itself.
pub(crate) struct Caller {
    pub(crate) kernel: Option<String>,
    pub(crate) cell: Option<u64>,
    pub(crate) language: Language,
    pub(crate) timeout: Option<Duration>,
    pub(crate) memory: Option<MemoryGauge>,
    pub(crate) output: Option<Output>,
    /// For a cell that has `reuse_calls`.
    pub(crate) offer: Option<Offer>,
}

impl Default for Caller {
    fn default() -> Self {
        let language = crate::lang::find("typescript").clone();
        Self { kernel: None, cell: None, language, timeout: None, memory: None, output: None, offer: None }
    }
}

#[derive(derive_more::Debug)]
#[debug("Gate {{ .. }}")]
pub(crate) struct Gate {
    pub(super) dispatcher: Arc<Dispatcher>,
    pub(super) toolbox: Arc<Toolbox>,
    pub(super) caller: Caller,
    pub(super) ledger: Mutex<Ledger>,
    pub(super) slots: Semaphore,
    /// Fires when the cell has been stopped or has ended.
    pub(super) closed: CancellationToken,
    /// Hears when a call has ended, or has halted the cell.
    pub(super) changed: Notify,
    /// The last reading of the caller's memory, and its time.
    pub(super) memory: Mutex<Option<(Instant, u64)>>,
    /// Closes when the latest call has its lane. Each waits for the one before, so they start in order.
    pub(super) turn: Mutex<Option<oneshot::Receiver<()>>>,
    started: Instant,
    pub(super) span: Span,
}

impl Gate {
    pub(crate) fn new(dispatcher: Arc<Dispatcher>, toolbox: Arc<Toolbox>, caller: Caller) -> Arc<Self> {
        let slots = Semaphore::new(
            crate::api::options::size(dispatcher.config.options.max_concurrent_calls).min(Semaphore::MAX_PERMITS),
        );
        Arc::new(Self {
            dispatcher,
            toolbox,
            caller,
            ledger: Mutex::default(),
            slots,
            closed: CancellationToken::new(),
            changed: Notify::new(),
            memory: Mutex::new(None),
            turn: Mutex::new(None),
            started: Instant::now(),
            span: Span::current(),
        })
    }

    /// The cell's time without its calls, and whether that clock is stopped now.
    pub(crate) fn own_time(&self) -> (Duration, bool) {
        let calls = &self.ledger.lock().in_flight;
        (self.started.elapsed().saturating_sub(calls.elapsed()), calls.is_running())
    }

    /// The cell's time including tool calls, but not approval waits.
    pub(crate) fn whole_time(&self) -> (Duration, bool) {
        let approvals = &self.ledger.lock().approving;
        (self.started.elapsed().saturating_sub(approvals.elapsed()), approvals.is_running())
    }

    async fn wait_for<T>(&self, look: impl Fn(&Ledger) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = look(&self.ledger.lock()) {
                return found;
            }
            changed.await;
        }
    }

    /// Waits until no call is in flight.
    pub(crate) async fn idle(&self) {
        self.wait_for(|ledger| (!ledger.in_flight.is_running()).then_some(())).await;
    }

    /// Waits until a call ends the cell.
    pub(crate) async fn halted(&self) -> EndingCall {
        self.wait_for(|ledger| ledger.halt.clone()).await
    }

    pub(crate) fn halt(&self) -> Option<EndingCall> {
        self.ledger.lock().halt.clone()
    }

    /// Refuses calls from now on, and stops waiting for those in flight.
    pub(crate) fn close(&self) {
        let _no_admission = self.ledger.lock();
        self.closed.cancel();
    }

    /// Closes the gate, and gives `outcome` the ledger, in which each call has then settled.
    pub(crate) async fn report(&self, outcome: &mut RawOutcome) -> CellCalls {
        self.close();
        self.idle().await;
        self.ledger.lock().report(outcome);
        outcome.outcome.notes.extend(self.dispatcher.untold(&self.toolbox));
        std::mem::take(&mut self.ledger.lock().for_reuse)
    }

    /// The first halt stands.
    pub(super) fn set_halt(&self, halt: EndingCall) {
        self.ledger.lock().halt.get_or_insert(halt);
        self.changed.notify_waiters();
    }

    pub(super) fn bad_args(&self, entry: &Entry, faults: &str) -> ToolError {
        let message = format!(
            "bad arguments for `{}`: {faults}. Its signature is {:.4000}",
            entry.spec.name,
            entry.signature(&self.caller.language)
        );
        ToolError::of(ToolErrorKind::InvalidArgs, message)
    }

    /// The checks that cost little, which give the arguments their names. Large ones meet their schema later, on another thread.
    pub(super) fn check(&self, entry: &Entry, call: &Call) -> Result<RawJson, ToolError> {
        let options = &self.dispatcher.config.options;
        let limit = options.max_result_bytes;
        if call.fault == Some(ToolErrorKind::TooLarge) || call.bytes() as u64 > limit {
            let message = format!(
                "the arguments have more than max_result_bytes, which is {limit}, so the call did not run. Send less at once. {EFFECTS_STAND}"
            );
            return Err(ToolError::over_limit(ToolErrorKind::TooLarge, "max_result_bytes", message));
        } else if call.fault.is_some() {
            return Err(self.bad_args(entry, &not_plain(call)));
        }
        let args = arguments::by_name(&entry.spec, call).map_err(|fault| self.bad_args(entry, &fault))?;
        let faults = (args.len() < LARGE_BYTES).then(|| entry.faults(&args, options.rich_mark.as_deref())).flatten();
        faults.map_or(Ok(args), |faults| Err(self.bad_args(entry, &faults)))
    }

    pub(super) fn redacted(&self, mut error: ToolError) -> ToolError {
        self.dispatcher.config.redactor.preview(&mut error.message);
        error
    }

    /// Whether this error of the host's own ends the cell.
    pub(super) fn is_fatal_budget(&self, error: &ToolError) -> bool {
        self.dispatcher.config.options.fatal_budgets
            && error.kind == ToolErrorKind::OverBudget
            && self.caller.cell.is_some()
    }

    /// Takes one call from the budgets.
    pub(super) fn charge(&self, ledger: &mut Ledger, bytes: usize) -> Result<Reservation, ToolError> {
        let options = &self.dispatcher.config.options;
        let mut in_session = self.dispatcher.calls_used.lock();
        let budgets = [
            (
                *in_session,
                options.max_session_calls.unwrap_or(u64::MAX),
                "this session has made",
                "calls",
                "max_session_calls",
                "Go on without tools.",
            ),
            (
                ledger.calls_used,
                options.max_calls,
                "this cell has made",
                "calls",
                "max_calls",
                "Go on in another cell.",
            ),
            (
                ledger.result_bytes,
                options.max_total_result_bytes,
                "this cell has had",
                "bytes of results",
                "max_total_result_bytes",
                "Go on in another cell.",
            ),
        ];
        if let Some((used, limit, who, unit, option, cure)) =
            budgets.into_iter().find(|(used, limit, ..)| used >= limit)
        {
            let message = format!(
                "{who} {used} {unit}, and {option} is {limit}, so this call did not run. {cure} {EFFECTS_STAND}"
            );
            return Err(ToolError::over_limit(ToolErrorKind::OverBudget, option, message));
        }
        let reservation = self.dispatcher.pending.reserve_for_call(bytes).ok_or_else(|| {
            let limit = options.max_pending_bytes;
            let message = format!(
                "the calls in flight hold max_pending_bytes, which is {limit}, so this call did not run. Make fewer at once. {EFFECTS_STAND}"
            );
            ToolError::over_limit(ToolErrorKind::OverBudget, "max_pending_bytes", message)
        })?;
        *in_session += 1;
        ledger.calls_used += 1;
        Ok(reservation)
    }

    pub(super) fn finish(&self, call: Call) -> CallResult {
        let limit = self.dispatcher.config.options.max_result_bytes;
        let name = format!("{:.300}", call.name);
        if call.fault == Some(ToolErrorKind::TooLarge) || call.bytes() as u64 > limit {
            let message =
                format!("the arguments of {name} have more than max_result_bytes, which is {limit}; give less");
            return Err(ToolError::over_limit(ToolErrorKind::TooLarge, "max_result_bytes", message));
        } else if call.fault.is_some() {
            return Err(ToolError::of(
                ToolErrorKind::InvalidArgs,
                format!("bad arguments for `{name}`: {}", not_plain(&call)),
            ));
        }
        let is_known = self.toolbox.tool_names.finishers.contains(&name) && call.args.as_str().starts_with('{');
        let args = call.positional.filter(|args| is_known && args.as_str().starts_with('['));
        let args = args.ok_or_else(|| self.toolbox.unknown(&name))?;
        self.set_halt(EndingCall::Finished {
            name,
            args,
            kwargs: Some(call.args).filter(|kwargs| kwargs.as_str() != "{}"),
        });
        Ok(RawJson::default())
    }
}

fn not_plain(call: &Call) -> String {
    format!(
        "{:.600}, and a call takes plain data: null, booleans, finite numbers, strings, and lists and objects of those",
        call.reason.as_deref().unwrap_or("one can't be written")
    )
}
