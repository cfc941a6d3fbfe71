//! Puts how a cell ended into an outcome's status, value and error.

use super::clock::{Attempt, Response, StopCause};
use super::memory::{Excess, UNKNOWN};
use crate::api::json::RawJson;
use crate::api::options::size;
use crate::api::outcome::{CallStatus, CellError, Outcome, State, Status, Value, WILL_RESTORE, milliseconds};
use crate::api::raw_outcome::RawOutcome;
use crate::config::Config;
use crate::kernel::Reply;
use crate::output::{Redactor, json_bytes, shorten};

const MAX_ERROR_BYTES: usize = 16 << 10;

/// What the supervisor knows after a cell, beyond its outcome's `state`.
#[derive(Clone, Copy)]
pub(super) struct Aftermath {
    /// If the variables are lost, the next cell gets those in `state_dir`.
    pub(super) will_restore: bool,
    /// Some processes could not be killed.
    pub(super) has_survivors: bool,
}

pub(super) fn too_long(kernel: &str, cell: u64, length: u64, limit: u64) -> RawOutcome {
    let message = format!("the cell is {length} bytes, and max_source_bytes is {limit}; none of it ran");
    let error = CellError::limit_exceeded(Some("max_source_bytes"), message)
        .hinted("Split the cell, or read its data from a file.");
    RawOutcome::new(Outcome { status: Status::Limit, error: Some(error), ..Outcome::blank(kernel, cell) })
}

/// A cell that was cancelled before it began, by its caller or by a `reset`.
pub(super) fn unrun(kernel: &str, cell: u64, reset: bool) -> RawOutcome {
    let (state, message) = if reset {
        (State::Lost, "the kernel was reset or closed before the cell ran")
    } else {
        (State::Kept, "the cell was cancelled before it ran")
    };
    let mut outcome = Outcome { status: Status::Cancelled, state, ..Outcome::blank(kernel, cell) };
    outcome.error = Some(CellError::new("Cancelled", message).hinted(state_hint(&outcome, false)));
    RawOutcome::new(outcome)
}

pub(super) fn over_memory(Excess { used, limit }: Excess) -> String {
    if used == UNKNOWN {
        return format!(
            "the kernel's memory could not be measured against max_memory_bytes, which is {limit}; the host may be out of descriptors"
        );
    }
    format!("the kernel and its child processes held {used} bytes, and max_memory_bytes is {limit}")
}

pub(super) fn status(attempt: &Attempt) -> Status {
    match (&attempt.stop, &attempt.end) {
        (Some(StopCause::Timeout(..)), _) => Status::Timeout,
        (Some(StopCause::Cancel | StopCause::Reset), _) => Status::Cancelled,
        (Some(StopCause::Memory(_)), _) | (None, Response::Replied(Reply { limited: true, .. })) => Status::Limit,
        (Some(StopCause::Finish), _) | (None, Response::Replied(Reply { error: None, .. })) => Status::Ok,
        (Some(StopCause::Fatal(error)), _) if error.limit.is_some() => Status::Limit,
        (Some(StopCause::Fatal(_)), _) | (None, Response::Replied(_)) => Status::Error,
        (None, Response::Died(_) | Response::GivenUp) => Status::Crashed,
    }
}

/// For [`Cell::finish`](crate::Cell::finish), whose code is not the user's.
pub(super) fn explain_final(outcome: &mut Outcome) {
    let Some(error) = &mut outcome.error else { return };
    (error.traceback, error.line, error.column, error.hint) = (None, None, None, None);
    if outcome.status == Status::Timeout {
        error.message = "the cells ended, but their timers, threads or I/O did not within the timeout".into();
        error.hint = Some("Stop them in the last cell, or raise the timeout.".into());
    }
}

/// Completes an outcome whose `state` is settled. With secrets, its time grows with the data.
pub(super) fn record(raw: &mut RawOutcome, attempt: Attempt, after: Aftermath, config: &Config) {
    for args in [&mut raw.finish_args, &mut raw.finish_kwargs].into_iter().flatten() {
        *args = config.redactor.json(args);
    }
    let outcome = &mut raw.outcome;
    outcome.status = status(&attempt);
    outcome.duration_ms = milliseconds(attempt.took);
    let imposed = imposed_error(&attempt, outcome, after, config);
    if imposed.is_none() && outcome.state == State::Lost && after.will_restore {
        outcome.notes.push(WILL_RESTORE.into());
    }
    let mut reply = match attempt.end {
        Response::Replied(reply) if !matches!(attempt.stop, Some(StopCause::Finish)) => reply,
        _ => Reply::default(),
    };
    outcome.exited = reply.exited && imposed.is_none();
    outcome.notes.append(&mut reply.notes);
    outcome.error = match (imposed, reply.error.take()) {
        // The kernel's own error shows where the interrupt found the cell.
        (Some(error), Some(CellError { traceback, line, column, .. })) => {
            Some(CellError { traceback, line, column, ..error })
        }
        (imposed, own) => imposed.or(own),
    };
    let mut refusals = config.sandbox().and_then(|sandbox| sandbox.take_refusals());
    let was_refused = refusals.is_some();
    match &mut outcome.error {
        Some(error) => {
            if outcome.calls.iter().any(|call| call.status != CallStatus::Refused)
                && (outcome.status != Status::Error || outcome.state != State::Kept)
            {
                let hint = error.hint.take().unwrap_or_default();
                error.hint = Some(format!("{hint} The effects of completed tool calls stand.").trim_start().into());
            }
            if let Some(sandbox) = config.sandbox().filter(|_| outcome.status == Status::Error) {
                let hint = refusals
                    .take()
                    .or_else(|| sandbox.hint(&error.message, error.traceback.as_deref().unwrap_or_default()));
                // The kernel may know that the module is the project's own, and needs no index.
                let is_explained = error.name == "ModuleNotFoundError"
                    && !was_refused
                    && error.hint.as_ref().is_none_or(|own| !own.contains("NAME"));
                error.hint = hint.filter(|_| !is_explained).or(error.hint.take());
            }
            bound_error(error, &config.redactor);
        }
        None => raw.value_json = bound_value(outcome, reply, size(config.options.max_value_bytes), &config.redactor),
    }
    outcome.notes.extend(refusals);
    if !was_refused && outcome.error.as_ref().is_none_or(|error| error.hint.is_none()) {
        // A child process was denied, or the cell caught the error.
        outcome.notes.extend(config.sandbox().and_then(|sandbox| sandbox.hint(&outcome.stderr, &outcome.stderr)));
    }
    config.redactor.remarks(outcome);
}

/// The error of a cell that did not end by itself.
fn imposed_error(attempt: &Attempt, outcome: &Outcome, after: Aftermath, config: &Config) -> Option<CellError> {
    let (mut error, advice) = match (&attempt.stop, &attempt.end) {
        (Some(StopCause::Timeout(option, limit)), _) => {
            let error = CellError::new(
                "Timeout",
                format!("the cell ran for more than {} ms, the limit set by {option}", limit.as_millis()),
            );
            (CellError { limit: Some((*option).into()), ..error }, " Do less in one cell, or raise that limit.")
        }
        (Some(StopCause::Cancel), _) => (CellError::new("Cancelled", "the cell was cancelled"), ""),
        (Some(StopCause::Reset), _) => {
            (CellError::new("Cancelled", "the kernel was reset or closed while the cell ran"), "")
        }
        (Some(StopCause::Memory(excess)), _) => (
            CellError::limit_exceeded(Some("max_memory_bytes"), over_memory(*excess)),
            " Hold less at once, or raise max_memory_bytes.",
        ),
        (None, Response::Died(exit)) => {
            let advice = if outcome.stderr.is_empty() { "" } else { " See stderr for its last output." };
            (CellError::new("KernelDied", format!("the kernel died ({exit})")), advice)
        }
        (Some(StopCause::Fatal(error)), _) if error.limit.is_some() => {
            (CellError::limit_exceeded(error.limit, &error.message), "")
        }
        (Some(StopCause::Fatal(error)), _) => {
            let own = CellError { code: error.code.clone(), ..CellError::new("ToolError", &error.message) };
            (own, " The tool ended the cell.")
        }
        (None | Some(StopCause::Finish), _) => return None,
    };
    if let Some(StopCause::Timeout(..) | StopCause::Cancel | StopCause::Fatal(_)) = attempt.stop {
        match &attempt.end {
            Response::GivenUp => {
                let fate = if after.has_survivors { "given up" } else { "killed" };
                error.message += &format!(
                    "; it did not stop within grace_ms ({}), so the kernel was {fate}",
                    config.options.grace_ms
                );
            }
            Response::Died(exit) => error.message += &format!("; the kernel then died ({exit})"),
            Response::Replied(_) => {}
        }
    }
    Some(error.hinted(format!("{}{advice}", state_hint(outcome, after.will_restore))))
}

fn state_hint(outcome: &Outcome, will_restore: bool) -> String {
    match outcome.state {
        State::Lost if will_restore => WILL_RESTORE.into(),
        State::Lost => format!("{} Define again what you need.", outcome.state_sentence()),
        State::Kept | State::RolledBack => outcome.state_sentence().into(),
    }
}

fn bound_error(error: &mut CellError, redactor: &Redactor) {
    if let Some(traceback) = error.traceback.as_mut().filter(|text| text.contains('\x1b')) {
        *traceback = anstream::adapter::strip_str(traceback).to_string();
    }
    error.code.take_if(|code| code.is_null() || json_bytes(code, MAX_ERROR_BYTES as u64).is_none());
    redactor.code(&mut error.code);
    let optional = [&mut error.traceback, &mut error.limit, &mut error.hint].into_iter().flatten();
    for text in [&mut error.name, &mut error.message].into_iter().chain(optional) {
        redactor.preview(text);
        shorten(text, MAX_ERROR_BYTES);
    }
}

/// Returns the value's JSON, if the outcome should have it.
fn bound_value(outcome: &mut Outcome, reply: Reply, limit: usize, redactor: &Redactor) -> Option<RawJson> {
    let mut value = reply.value?;
    // The kernel stops printing just past the limit.
    let was_cut = value.text.len() > limit;
    redactor.preview(&mut value.text);
    value.json = value.json.map(|json| redactor.json(&json));
    if was_cut {
        redactor.cut_text(&mut value.text);
    }
    let keep = value.text.floor_char_boundary(limit);
    let too_large = value.json.as_ref().is_some_and(|json| json.len() > limit);
    if reply.cut || was_cut || too_large || keep < value.text.len() {
        outcome.omitted.value = ((value.text.len() - keep) as u64).max(1);
        value.json = None;
        value.text.truncate(keep);
        value.text += "\n[... the value is larger than max_value_bytes ...]";
    }
    outcome.value = Some(Value::new(value.text));
    value.json
}
