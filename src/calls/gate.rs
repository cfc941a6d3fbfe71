//! The gate for one cell's calls: admits or refuses each, and keeps the clocks that calls stop.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, oneshot};
use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::dispatch::Admitted;
use super::ledger::{Halt, Ledger};
use super::signature::signature;
use super::toolbox::{Entry, Toolbox};
use super::{Desk, helpers};
use crate::api::outcome::{CallStatus, Finish, Outcome};
use crate::api::tool::{ToolCall, ToolError, ToolErrorKind};
use crate::kernel::MemoryGauge;
use crate::kernel::calls::{Call, CallResult, Deliver, Host, Via, no_cell};
use crate::output::{Output, json_bytes};

static CALL_IDS: AtomicU64 = AtomicU64::new(1);

/// Ends each message about a limit.
pub(super) const EFFECTS_STAND: &str = "The effects of completed calls stand.";

/// Who makes the calls. The default is the host itself.
#[derive(Default)]
pub(crate) struct Caller {
    pub(crate) kernel: Option<String>,
    pub(crate) cell: Option<u64>,
    pub(crate) language: String,
    /// The kernel's interpreter, for which packages are downloaded.
    pub(crate) interpreter: Option<PathBuf>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) memory: Option<MemoryGauge>,
    pub(crate) output: Option<Output>,
}

pub(crate) struct Gate {
    pub(super) desk: Arc<Desk>,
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
    turn: Mutex<Option<oneshot::Receiver<()>>>,
    started: Instant,
    span: Span,
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gate").finish_non_exhaustive()
    }
}

impl Gate {
    pub(crate) fn new(desk: Arc<Desk>, toolbox: Arc<Toolbox>, caller: Caller) -> Arc<Self> {
        let slots =
            Semaphore::new(crate::api::options::size(desk.options.max_concurrent_calls).min(Semaphore::MAX_PERMITS));
        let (ledger, closed, changed, memory, turn) = Default::default();
        Arc::new(Self {
            desk,
            toolbox,
            caller,
            ledger,
            slots,
            closed,
            changed,
            memory,
            turn,
            started: Instant::now(),
            span: Span::current(),
        })
    }

    /// The cell's time without its calls, and whether that clock is stopped now.
    pub(crate) fn own_time(&self) -> (Duration, bool) {
        let calls = &self.ledger.lock().in_flight;
        (self.started.elapsed().saturating_sub(calls.elapsed()), calls.is_running())
    }

    /// The same with its calls, but without waits for approval.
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
    pub(crate) async fn halted(&self) -> Halt {
        self.wait_for(|ledger| ledger.halt.clone()).await
    }

    pub(crate) fn halt(&self) -> Option<Halt> {
        self.ledger.lock().halt.clone()
    }

    /// Refuses calls from now on, and stops waiting for those in flight.
    pub(crate) fn close(&self) {
        let _no_admission = self.ledger.lock();
        self.closed.cancel();
    }

    /// Closes the gate, and gives `outcome` the ledger, in which each call has then settled.
    pub(crate) async fn report(&self, outcome: &mut Outcome) {
        self.close();
        self.idle().await;
        self.ledger.lock().report(outcome);
    }

    /// The first halt stands.
    pub(super) fn set_halt(&self, halt: Halt) {
        self.ledger.lock().halt.get_or_insert(halt);
        self.changed.notify_waiters();
    }

    pub(super) fn signature(&self, entry: &Entry) -> String {
        signature(entry, self.caller.language == "python")
    }

    pub(super) fn bad_args(&self, entry: &Entry, faults: &str) -> ToolError {
        let message = format!(
            "bad arguments for `{}`: {faults}. Its signature is {:.4000}",
            entry.spec.name,
            self.signature(entry)
        );
        ToolError::of(ToolErrorKind::InvalidArgs, message)
    }

    /// The checks that cost nothing.
    fn check(&self, entry: &Entry, call: &Call) -> Result<(), ToolError> {
        let limit = self.desk.options.max_result_bytes;
        if call.fault == Some(ToolErrorKind::TooLarge) || json_bytes(&call.args, limit).is_none() {
            let message = format!(
                "the arguments have more than max_result_bytes, which is {limit}, so the call did not run. Send less at once. {EFFECTS_STAND}"
            );
            return Err(ToolError::of(ToolErrorKind::TooLarge, message));
        }
        let not_plain = call.fault.map(|_| "a call takes one argument of plain data: null, booleans, finite numbers, strings, and lists and objects of those".into());
        not_plain.or_else(|| entry.faults(&call.args)).map_or(Ok(()), |faults| Err(self.bad_args(entry, &faults)))
    }

    /// Takes one call from the budgets.
    fn charge(&self, ledger: &mut Ledger) -> Result<(), ToolError> {
        let (options, mut in_session) = (&self.desk.options, self.desk.calls_used.lock());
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
            return Err(ToolError::of(ToolErrorKind::OverBudget, message));
        }
        *in_session += 1;
        ledger.calls_used += 1;
        Ok(())
    }

    fn finish(&self, call: Call) -> CallResult {
        if let Some(kind) = call.fault {
            let limit = self.desk.options.max_result_bytes;
            return Err(ToolError::of(
                kind,
                format!("the arguments of a finisher are plain data, of at most max_result_bytes, which is {limit}"),
            ));
        }
        let (true, serde_json::Value::Array(args)) = (self.toolbox.roster.finishers.contains(&call.name), call.args)
        else {
            return Err(self.toolbox.unknown(&call.name));
        };
        self.set_halt(Halt::Finished(Finish { name: call.name, args }));
        Ok(serde_json::Value::Null)
    }
}

impl Host for Gate {
    fn request(self: Arc<Self>, call: Call, deliver: Deliver) -> Option<CallResult> {
        let entry =
            self.toolbox.find(&call.name, call.via == Via::Attribute).filter(|_| call.via != Via::Meta).cloned();
        if self.closed.is_cancelled() {
            return Some(Err(no_cell()));
        } else if call.via == Via::Finisher {
            return Some(self.finish(call));
        } else if call.via == Via::Download {
            return self.download(call.args, deliver).err().map(Err);
        } else if entry.is_none()
            && call.via != Via::Name
            && let Some(result) = helpers::answer(&self, &call)
        {
            return Some(result);
        }
        let name = entry.as_ref().map_or_else(|| format!("{:.300}", call.name), |entry| entry.spec.name.clone());
        let checked = entry
            .ok_or_else(|| self.toolbox.unknown(&name))
            .and_then(|entry| self.check(&entry, &call).map(|()| entry));

        let mut ledger = self.ledger.lock();
        if self.closed.is_cancelled() {
            return Some(Err(no_cell()));
        }
        let admitted = if ledger.halt.is_some() {
            Err(no_cell())
        } else {
            checked.and_then(|entry| self.charge(&mut ledger).map(|()| entry))
        };
        let (kernel, call_id) = (self.caller.kernel.clone(), CALL_IDS.fetch_add(1, Relaxed));
        let call = ToolCall {
            session: self.desk.options.name.clone(),
            kernel,
            cell: self.caller.cell,
            call_id,
            name,
            args: call.args,
            cancel: self.closed.child_token(),
        };
        let span =
            tracing::info_span!(parent: &self.span, "call", name = call.name, call_id, status = tracing::field::Empty);
        match admitted {
            Ok(entry) => {
                let (turn, next) = oneshot::channel();
                let after = self.turn.lock().replace(next);
                let flight = self.take_off(&mut ledger);
                drop(ledger);
                self.desk.runtime.spawn(tracing::Instrument::instrument(
                    Admitted { flight, entry, call, after, turn: Some(turn) }.run(deliver),
                    span,
                ));
                None
            }
            Err(mut error) => {
                span.record("status", "refused");
                let redactor = &self.desk.options.redactor;
                redactor.text(&mut error.message);
                let name = redactor.of(call.name.clone());
                let record = ledger.write(call_id, &name, CallStatus::Refused, Some(&error), Duration::ZERO);
                if let Some(record) = record.filter(|_| self.desk.log.is_some()) {
                    let flight = self.take_off(&mut ledger);
                    drop(ledger);
                    self.desk.runtime.spawn(async move { flight.log(&call, &record, None).await });
                }
                Some(Err(error))
            }
        }
    }
}
