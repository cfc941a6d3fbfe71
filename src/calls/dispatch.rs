//! The life of an admitted call: its turn, its approval, its lane, the tool, and its result.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;
use tokio::sync::oneshot;
use tokio::task::JoinError;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::gate::{EFFECTS_STAND, Gate};
use super::ledger::{Halt, Ledger};
use super::toolbox::Entry;
use crate::api::options::time_limit;
use crate::api::outcome::{CallRecord, CallStatus, word};
use crate::api::tool::{Approval, ToolCall, ToolError, ToolErrorKind, ToolOutput};
use crate::kernel::calls::Deliver;
use crate::output::{json_bytes, save, shorten};

const MAX_MESSAGE_BYTES: usize = 16 << 10;
/// How long to wait for a cancelled tool's last poll, in case it blocks its thread.
const LAST_POLL_LIMIT: Duration = Duration::from_millis(50);

/// While it lives, a call is in flight: the cell's clock is stopped, and its outcome waits.
pub(super) struct Flight(Arc<Gate>);

impl Gate {
    pub(super) fn take_off(self: &Arc<Self>, ledger: &mut Ledger) -> Flight {
        ledger.in_flight.enter();
        Flight(self.clone())
    }
}

impl Flight {
    pub(super) async fn log(&self, call: &ToolCall, record: &CallRecord, result: Option<&Value>) {
        if let Some(log) = &self.0.desk.log
            && let Err(cause) = log.append(call, record, result, &self.0.desk.options.redactor).await
        {
            self.0.ledger.lock().log_fault = Some(cause.to_string());
        }
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.0.ledger.lock().in_flight.leave();
        self.0.changed.notify_waiters();
    }
}

pub(super) struct Admitted {
    pub(super) flight: Flight,
    pub(super) entry: Arc<Entry>,
    pub(super) call: ToolCall,
    /// Closes when the call before this one has its lane.
    pub(super) after: Option<oneshot::Receiver<()>>,
    pub(super) turn: Option<oneshot::Sender<()>>,
}

type Failure = (CallStatus, ToolError);

impl Admitted {
    pub(super) async fn run(mut self, deliver: Deliver) {
        let (gate, started) = (self.flight.0.clone(), Instant::now());
        let (status, value, mut error) = match self.perform(&gate).await {
            Ok(output) => {
                let error = self.accept(&gate, &output.value).await.err();
                if let Some(cell) = &gate.caller.output {
                    output.displays.into_iter().for_each(|bundle| cell.push_display(Some(bundle)));
                }
                (CallStatus::Ok, Some(output.value), error)
            }
            Err((status, error)) => (status, None, Some(error)),
        };
        self.turn = None;
        if let Some(error) = &mut error {
            gate.desk.options.redactor.text(&mut error.message);
            shorten(&mut error.message, MAX_MESSAGE_BYTES);
            error.code.take_if(|code| json_bytes(code, MAX_MESSAGE_BYTES as u64).is_none());
        }
        tracing::Span::current().record("status", word(status));
        let record = {
            let mut ledger = gate.ledger.lock();
            if status == CallStatus::Refused {
                ledger.calls_used -= 1;
                *gate.desk.calls_used.lock() -= 1;
            }
            ledger.write(self.call.call_id, &self.call.name, status, error.as_ref(), started.elapsed())
        };
        if let Some(record) = record {
            self.flight.log(&self.call, &record, value.as_ref()).await;
        }
        match error {
            _ if gate.closed.is_cancelled() => {}
            // The cell must not get to catch it.
            Some(error) if error.fatal && gate.caller.cell.is_some() => {}
            Some(error) => deliver(Err(error)),
            None => deliver(Ok(value.unwrap_or_default())),
        }
    }

    async fn perform(&mut self, gate: &Gate) -> Result<ToolOutput, Failure> {
        let unrun = |kind, message: String| (CallStatus::Refused, ToolError::of(kind, message));
        let lanes = async {
            if let Some(after) = self.after.take() {
                let _ = after.await;
            }
            if self.entry.spec.approval {
                // Others may pass a parallel call while it waits for a person.
                self.turn.take_if(|_| self.entry.spec.parallel);
                self.approve(gate).await.map_err(|reason| {
                    unrun(ToolErrorKind::Denied, format!("the call of `{}` was not approved: {reason}", self.call.name))
                })?;
            }
            let slot = gate.slots.acquire().await;
            let lanes = &gate.desk.lanes;
            Ok(if self.entry.spec.parallel {
                (slot, Some(lanes.read().await), None)
            } else {
                (slot, None, Some(lanes.write().await))
            })
        };
        let lanes = gate
            .closed
            .run_until_cancelled(lanes)
            .await
            .filter(|_| !gate.closed.is_cancelled() && !matches!(gate.halt(), Some(Halt::Fatal(_))));
        let _lanes = lanes
            .ok_or_else(|| unrun(ToolErrorKind::Denied, "the cell ended before the call was dispatched".into()))??;

        let args = if gate.desk.log.is_some() { self.call.args.clone() } else { self.call.args.take() };
        let call = ToolCall { args, ..self.call.clone() };
        let (tool, turn, timeout_ms) = (self.entry.tool.clone(), self.turn.take(), gate.desk.options.call_timeout_ms);
        let running = apart(&self.call.cancel, time_limit(timeout_ms), async move {
            let mut running = tool.call(call);
            // The next call starts once this one has.
            let first = futures_util::future::poll_immediate(&mut running).await;
            drop(turn);
            if let Some(result) = first { result } else { running.await }
        });
        match running.await {
            Some(Ok(Ok(output))) => Ok(output),
            Some(Ok(Err(error))) if error.kind == ToolErrorKind::InvalidArgs && error.refused => {
                Err((CallStatus::Refused, gate.bad_args(&self.entry, &error.message)))
            }
            Some(Ok(Err(error))) => {
                if error.fatal && gate.caller.cell.is_some() {
                    // Before the lane is free, so that no call behind this one runs.
                    gate.set_halt(Halt::Fatal(error.message.clone()));
                }
                Err((if error.refused { CallStatus::Refused } else { CallStatus::Failed }, error))
            }
            Some(Err(panic)) => Err((CallStatus::Failed, ToolError::new(format!("the tool failed: {panic}")))),
            None if gate.closed.is_cancelled() => Err((
                CallStatus::Unsettled,
                ToolError::new("the cell ended before the tool answered, so its effect is unknown"),
            )),
            None => {
                let (name, said) = (&self.call.name, self.entry.tool.diagnostics().unwrap_or_default());
                let message = format!(
                    "`{name}` did not answer within call_timeout_ms, which is {timeout_ms}. Its effect is unknown: check before calling it again. {EFFECTS_STAND}{said}"
                );
                Err((CallStatus::Unsettled, ToolError::new(message)))
            }
        }
    }

    async fn approve(&self, gate: &Gate) -> Result<(), String> {
        struct Waiting<'a>(&'a Gate);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.ledger.lock().approving.leave();
            }
        }
        let approver =
            gate.desk.options.approver.clone().ok_or("it needs approval, and this session has no approver")?;
        gate.ledger.lock().approving.enter();
        let (_waiting, call) = (Waiting(gate), self.call.clone());
        match apart(&self.call.cancel, None, async move { approver.0(call).await }).await {
            Some(Ok(Approval::Approved)) => Ok(()),
            Some(Ok(Approval::Denied(reason))) => Err(reason),
            Some(Err(panic)) => Err(format!("the approver failed: {panic}")),
            None => Err("the cell ended".into()),
        }
    }

    /// Counts a result against the limits. One that does not fit is never cut: it is spilled, if it can be.
    async fn accept(&self, gate: &Gate, value: &Value) -> Result<(), ToolError> {
        let (options, bytes) = (&gate.desk.options, json_bytes(value, u64::MAX).unwrap_or(u64::MAX));
        let (kind, limit) = {
            let mut ledger = gate.ledger.lock();
            if bytes > options.max_result_bytes {
                (ToolErrorKind::TooLarge, format!("max_result_bytes is {}", options.max_result_bytes))
            } else if ledger.result_bytes + bytes > options.max_total_result_bytes {
                let (used, limit) = (ledger.result_bytes, options.max_total_result_bytes);
                (
                    ToolErrorKind::OverBudget,
                    format!("this cell has had {used} of max_total_result_bytes, which is {limit}"),
                )
            } else {
                ledger.result_bytes += bytes;
                return Ok(());
            }
        };
        let cure = match options.spill_dir.as_ref().filter(|_| bytes <= options.max_spill_bytes) {
            Some(folder) => {
                let value = options.redactor.of_json(value);
                save(folder, options.cage.clone(), &format!("call-{}", self.call.call_id), value.to_string())
                    .await
                    .map_or_else(
                        |cause| format!("It could not be saved in spill_dir ({cause})."),
                        |path| format!("It is saved whole in {}", path.display()),
                    )
            }
            None => "Ask for less at once.".into(),
        };
        Err(ToolError::of(
            kind,
            format!("`{}` ran, but its result has {bytes} bytes, and {limit}. {EFFECTS_STAND} {cure}", self.call.name),
        ))
    }
}

/// Runs a host's own code as a task apart, so that its panic is caught and it can't hold the gate.
///
/// Gives `None` if `cancel` fires or the time passes first. Then `cancel` has fired, and the work is dropped.
async fn apart<T: Send + 'static>(
    cancel: &CancellationToken,
    limit: Option<Duration>,
    work: impl Future<Output = T> + Send + 'static,
) -> Option<Result<T, JoinError>> {
    let token = cancel.clone();
    let task = async move {
        tokio::select! {
            biased;
            done = work => Some(done).filter(|_| !token.is_cancelled()),
            () = token.cancelled() => None,
        }
    };
    let mut task = tokio::spawn(task.in_current_span());
    tokio::select! {
        biased;
        done = &mut task => return done.transpose(),
        () = cancel.cancelled() => {}
        () = crate::after(limit) => cancel.cancel(),
    }
    tokio::time::timeout(LAST_POLL_LIMIT, task).await.ok()?.transpose()
}
