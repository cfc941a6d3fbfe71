//! The life of an admitted call: its turn, its approval, its lane, the tool, and its result.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tokio::task::JoinError;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::Reservation;
use super::gate::{EFFECTS_STAND, Gate};
use super::ledger::{EndingCall, Ledger};
use super::reuse::Completed;
use super::toolbox::Entry;
use crate::api::json::RawJson;
use crate::api::options::time_limit;
use crate::api::outcome::{CallRecord, CallStatus};
use crate::api::tool::{Approval, ToolCall, ToolError, ToolErrorKind, ToolOutput};
use crate::kernel::calls::Deliver;
use crate::output::{Display, json_bytes, shorten};
use crate::runtime::{LARGE_BYTES, offload, time_out, unblock};

const MAX_MESSAGE_BYTES: usize = 16 << 10;
/// How long to wait for a cancelled tool's last poll, in case it blocks its thread.
const LAST_POLL_LIMIT: Duration = Duration::from_millis(50);
/// For a write to the log or a spill file, and for one after the cell has ended.
const WRITE_LIMIT: Duration = Duration::from_secs(10);
const LAST_WRITE_LIMIT: Duration = Duration::from_secs(1);

/// While it lives, a call is in flight: the cell's clock is stopped, and its outcome waits.
pub(super) struct InFlight(Arc<Gate>);

impl Gate {
    pub(super) fn begin_call(self: &Arc<Self>, ledger: &mut Ledger) -> InFlight {
        ledger.in_flight.enter();
        InFlight(self.clone())
    }

    fn keep_for_reuse(&self, ledger: &mut Ledger, call: &ToolCall, result: RawJson) {
        let completed = Completed { name: call.name.clone(), args: call.raw_args.clone(), result };
        ledger.for_reuse.add(call.call_id, completed, self.dispatcher.config.options.max_total_result_bytes);
    }

    /// A file may block for ever, as a pipe or a lost mount does. That must not hold up the cell, or its end.
    async fn write_file<T>(&self, writing: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        let last_chance = async {
            self.closed.cancelled().await;
            time_out(Some(LAST_WRITE_LIMIT)).await;
        };
        tokio::select! {
            biased;
            written = writing => return written,
            () = last_chance => {}
            () = time_out(Some(WRITE_LIMIT)) => {}
        }
        Err(io::Error::other("a write did not finish in time"))
    }
}

impl InFlight {
    /// Answers a call with the result that a failed cell got for it. It costs none of the budget of calls.
    pub(super) async fn reuse(self, call: ToolCall, result: RawJson, deliver: Deliver) {
        let record = {
            let mut ledger = self.0.ledger.lock();
            ledger.result_bytes += result.len() as u64;
            self.0.keep_for_reuse(&mut ledger, &call, result.clone());
            ledger.write(call.call_id, &call.name, CallStatus::Reused, None, Duration::ZERO)
        };
        if let Some(record) = record {
            self.log(&call, record, Some(result.clone())).await;
        }
        if !self.0.closed.is_cancelled() {
            offload(result.len(), move || deliver(Ok(result))).await;
        }
    }

    pub(super) async fn log(&self, call: &ToolCall, record: CallRecord, result: Option<RawJson>) {
        let dispatcher = &self.0.dispatcher;
        if let Some(log) = &dispatcher.log
            && let Err(cause) =
                self.0.write_file(log.append(call, record, result, dispatcher.config.redactor.clone())).await
        {
            self.0.ledger.lock().log_fault = Some(cause.to_string());
        }
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.ledger.lock().in_flight.leave();
        self.0.changed.notify_waiters();
    }
}

pub(super) struct Admitted {
    pub(super) flight: InFlight,
    pub(super) entry: Arc<Entry>,
    pub(super) call: ToolCall,
    /// Closes when the call before this one has its lane.
    pub(super) after: Option<oneshot::Receiver<()>>,
    pub(super) turn: Option<oneshot::Sender<()>>,
    pub(super) was_denied: bool,
    pub(super) _reservation: Reservation,
}

type Failure = (CallStatus, ToolError);

impl Admitted {
    pub(super) async fn run(mut self, deliver: Deliver) {
        let gate = self.flight.0.clone();
        let started = Instant::now();
        let (status, value, mut error) = match self.perform(&gate).await {
            Ok(output) => {
                let value = take_output(&gate, output).await;
                if self.entry.spec.output_schema.is_none() {
                    self.entry.seen.add(&value).await;
                }
                let mut error = self.accept(&gate, &value).await.err();
                if let Some(error) = error.as_mut().filter(|error| gate.is_fatal_budget(error)) {
                    error.fatal = true;
                    gate.set_halt(EndingCall::Fatal(error.clone()));
                }
                (CallStatus::Ok, Some(value), error)
            }
            Err((status, error)) => (status, None, Some(error)),
        };
        self.turn = None;
        if let Some(error) = &mut error {
            gate.dispatcher.config.redactor.preview(&mut error.message);
            shorten(&mut error.message, MAX_MESSAGE_BYTES);
            error.code.take_if(|code| json_bytes(code, MAX_MESSAGE_BYTES as u64).is_none());
            gate.dispatcher.config.redactor.code(&mut error.code);
        }
        tracing::Span::current().record("status", tracing::field::display(status));
        let record = {
            let mut ledger = gate.ledger.lock();
            // Otherwise a loop could ask a person for ever.
            if status == CallStatus::Refused && !self.was_denied {
                ledger.calls_used -= 1;
                *gate.dispatcher.calls_used.lock() -= 1;
            }
            match (&value, &error) {
                (Some(value), None) => gate.keep_for_reuse(&mut ledger, &self.call, value.clone()),
                (Some(_), Some(_)) => ledger.for_reuse.dropped += 1,
                (None, _) => {}
            }
            ledger.write(self.call.call_id, &self.call.name, status, error.as_ref(), started.elapsed())
        };
        if let Some(record) = record {
            self.flight.log(&self.call, record, value.clone()).await;
        }
        match error {
            _ if gate.closed.is_cancelled() => {}
            // The cell must not get to catch it.
            Some(error) if error.fatal && gate.caller.cell.is_some() => {}
            Some(error) => deliver(Err(error)),
            None => {
                let value = value.unwrap_or_default();
                offload(value.len(), move || deliver(Ok(value))).await;
            }
        }
    }

    async fn perform(&mut self, gate: &Gate) -> Result<ToolOutput, Failure> {
        let unrun = |kind, message: String| (CallStatus::Refused, ToolError::of(kind, message));
        let ready = async {
            if let Some(after) = self.after.take() {
                let _ = after.await;
            }
            self.check_large_args(gate).await?;
            if self.entry.spec.approval {
                // Others may pass a parallel call while it waits for a person.
                self.turn.take_if(|_| self.entry.spec.parallel);
                let verdict = self.approve(gate).await;
                self.was_denied = verdict.is_err() && !gate.closed.is_cancelled();
                verdict.map_err(|reason| {
                    unrun(ToolErrorKind::Denied, format!("the call of `{}` was not approved: {reason}", self.call.name))
                })?;
            }
            let slot = gate.slots.acquire().await;
            let lock = &gate.dispatcher.serial_lock;
            let guards = if self.entry.spec.parallel {
                (slot, Some(lock.read().await), None)
            } else {
                (slot, None, Some(lock.write().await))
            };
            // Only now, so that no more calls are trees at once than can run.
            Ok((self.parsed_call().await, guards))
        };
        let ready = gate
            .closed
            .run_until_cancelled(ready)
            .await
            .filter(|_| !gate.closed.is_cancelled() && !matches!(gate.halt(), Some(EndingCall::Fatal(_))));
        let (call, _guards) = ready
            .ok_or_else(|| unrun(ToolErrorKind::Denied, "the cell ended before the call was dispatched".into()))??;

        let tool = self.entry.tool.clone();
        let turn = self.turn.take();
        let timeout_ms = gate.dispatcher.config.options.call_timeout_ms;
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
                    gate.set_halt(EndingCall::Fatal(ToolError { limit: None, ..error.clone() }));
                }
                Err((if error.refused { CallStatus::Refused } else { CallStatus::Failed }, error))
            }
            Some(Err(panic)) => Err((CallStatus::Failed, ToolError::new(format!("the tool failed: {panic}")))),
            None if gate.closed.is_cancelled() => Err((
                CallStatus::Unsettled,
                ToolError::new("the cell ended before the tool answered, so its effect is unknown"),
            )),
            None => {
                let name = &self.call.name;
                let said = self.entry.tool.diagnostics().unwrap_or_default();
                let message = format!(
                    "`{name}` did not answer within call_timeout_ms, which is {timeout_ms}. Its effect is unknown: check before calling it again. {EFFECTS_STAND}{said}"
                );
                Err((CallStatus::Unsettled, ToolError::new(message)))
            }
        }
    }

    async fn check_large_args(&self, gate: &Gate) -> Result<(), Failure> {
        if self.call.raw_args.len() < LARGE_BYTES {
            return Ok(());
        }
        let entry = self.entry.clone();
        let args = self.call.raw_args.clone();
        let rich_mark = gate.dispatcher.config.options.rich_mark.clone();
        match unblock(move || entry.faults(&args, rich_mark.as_deref())).await {
            Some(faults) => Err((CallStatus::Refused, gate.bad_args(&self.entry, &faults))),
            None => Ok(()),
        }
    }

    /// The call as its tool and its approver take it.
    async fn parsed_call(&self) -> ToolCall {
        let call = self.call.clone();
        if self.entry.tool.takes_raw_args() {
            return call;
        }
        offload(call.raw_args.len(), move || ToolCall { args: call.raw_args.to_value(), ..call }).await
    }

    async fn approve(&self, gate: &Gate) -> Result<(), String> {
        struct Waiting<'a>(&'a Gate);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.ledger.lock().approving.leave();
            }
        }
        let approver = gate
            .dispatcher
            .config
            .options
            .approver
            .clone()
            .ok_or("it needs approval, and this session has no approver")?;
        gate.ledger.lock().approving.enter();
        let _waiting = Waiting(gate);
        let call = self.parsed_call().await;
        match apart(&self.call.cancel, None, async move { approver.0(call).await }).await {
            Some(Ok(Approval::Approved)) => Ok(()),
            Some(Ok(Approval::Denied(reason))) => Err(reason),
            Some(Err(panic)) => Err(format!("the approver failed: {panic}")),
            None => Err("the cell ended".into()),
        }
    }

    /// Counts a result against the limits. One that does not fit is never cut: it is spilled, if it can be.
    async fn accept(&self, gate: &Gate, value: &RawJson) -> Result<(), ToolError> {
        let config = &gate.dispatcher.config;
        let options = &config.options;
        let bytes = value.len() as u64;
        let (kind, option, limit) = {
            let mut ledger = gate.ledger.lock();
            if bytes > options.max_result_bytes {
                (
                    ToolErrorKind::TooLarge,
                    "max_result_bytes",
                    format!("max_result_bytes is {}", options.max_result_bytes),
                )
            } else if ledger.result_bytes + bytes > options.max_total_result_bytes {
                let used = ledger.result_bytes;
                let limit = options.max_total_result_bytes;
                (
                    ToolErrorKind::OverBudget,
                    "max_total_result_bytes",
                    format!("this cell has had {used} of max_total_result_bytes, which is {limit}"),
                )
            } else {
                ledger.result_bytes += bytes;
                return Ok(());
            }
        };
        let cure = match config.spill_folder().filter(|folder| bytes <= folder.max_bytes) {
            Some(folder) => {
                let redactor = config.redactor.clone();
                let value = value.clone();
                let redacted = unblock(move || redactor.json(&value)).await;
                match gate.write_file(folder.save(self.call.call_id, redacted.as_str())).await {
                    Ok(path) => format!("It is saved whole in {}", path.display()),
                    Err(cause) => format!("It could not be saved in spill_dir ({cause})."),
                }
            }
            None => "Ask for less at once.".into(),
        };
        Err(ToolError::over_limit(
            kind,
            option,
            format!("`{}` ran, but its result has {bytes} bytes, and {limit}. {EFFECTS_STAND} {cure}", self.call.name),
        ))
    }
}

/// Returns the result as text, and sends the displays to the cell's outcome.
async fn take_output(gate: &Gate, output: ToolOutput) -> RawJson {
    let bytes = json_bytes(&(&output.value, &output.displays), LARGE_BYTES as u64);
    let cell = gate.caller.output.clone();
    let take = move || {
        if let Some(cell) = cell {
            output.displays.iter().for_each(|bundle| cell.push_display(Display::new(RawJson::of(bundle))));
        }
        output.raw.unwrap_or_else(|| RawJson::from(&output.value))
    };
    if bytes.is_some() { take() } else { unblock(take).await }
}

/// Runs a host's own code as a task apart, so that its panic is caught and it can't hold the gate.
///
/// Returns `None` if `cancel` fires or the time passes first. Then `cancel` has fired, and the work is dropped.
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
        () = time_out(limit) => cancel.cancel(),
    }
    tokio::time::timeout(LAST_POLL_LIMIT, task).await.ok()?.transpose()
}
