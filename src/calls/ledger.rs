//! The record of one cell's calls, which only the host writes.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::CellCalls;
use crate::api::json::RawJson;
use crate::api::outcome::{CallRecord, CallStatus, Finish, milliseconds};
use crate::api::raw_outcome::RawOutcome;
use crate::api::tool::ToolError;
use crate::output::{json_bytes, shorten};

/// A loop of refused calls costs no budget, so it must not cost memory either.
const MAX_REFUSALS: usize = 20;
const MAX_MESSAGE_BYTES: usize = 1024;

/// Why a call ends the whole cell.
#[derive(Clone, Debug)]
pub(crate) enum EndingCall {
    Finished {
        name: String,
        args: RawJson,
        kwargs: Option<RawJson>,
    },
    /// A tool's fatal error, or a spent budget.
    Fatal(ToolError),
}

/// The time during which at least one of something was going on.
#[derive(Debug, Default)]
pub(super) struct Stopwatch {
    active: usize,
    since: Option<Instant>,
    total: Duration,
}

impl Stopwatch {
    pub(super) fn enter(&mut self) {
        self.active += 1;
        self.since.get_or_insert_with(Instant::now);
    }

    pub(super) fn leave(&mut self) {
        self.active -= 1;
        if self.active == 0 {
            self.total += self.since.take().map_or(Duration::ZERO, |since| since.elapsed());
        }
    }

    pub(super) fn is_running(&self) -> bool {
        self.active > 0
    }

    pub(super) fn elapsed(&self) -> Duration {
        self.total + self.since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}

#[derive(Debug, Default)]
pub(super) struct Ledger {
    /// By the call's id, which is call order.
    records: BTreeMap<u64, CallRecord>,
    refusals: usize,
    pub(super) calls_used: u64,
    pub(super) result_bytes: u64,
    pub(super) in_flight: Stopwatch,
    pub(super) approving: Stopwatch,
    pub(super) halt: Option<EndingCall>,
    pub(super) log_fault: Option<String>,
    pub(super) for_reuse: CellCalls,
}

impl Ledger {
    /// Writes how a call ended, and gives the record unless it is one refusal too many.
    pub(super) fn write(
        &mut self,
        id: u64,
        name: &str,
        status: CallStatus,
        error: Option<&ToolError>,
        took: Duration,
    ) -> Option<CallRecord> {
        self.refusals += usize::from(status == CallStatus::Refused);
        if status == CallStatus::Refused && self.refusals > MAX_REFUSALS {
            return None;
        }
        let message = error.map(|error| {
            let mut message = error.message.clone();
            shorten(&mut message, MAX_MESSAGE_BYTES);
            message
        });
        let kind = error.map(|error| error.kind);
        let code = error.and_then(|error| error.code.clone());
        let code = code.filter(|code| !code.is_null() && json_bytes(code, MAX_MESSAGE_BYTES as u64).is_some());
        let record =
            CallRecord { name: format!("{name:.300}"), status, kind, message, code, duration_ms: milliseconds(took) };
        self.records.insert(id, record.clone());
        Some(record)
    }

    /// Moves the record into the outcome.
    pub(super) fn report(&mut self, raw: &mut RawOutcome) {
        let outcome = &mut raw.outcome;
        outcome.calls = std::mem::take(&mut self.records).into_values().collect();
        if let Some(EndingCall::Finished { name, args, kwargs }) = self.halt.take() {
            outcome.finish = Some(Finish { name, args: Vec::new(), kwargs: serde_json::Map::new() });
            raw.finish_args = Some(args);
            raw.finish_kwargs = kwargs;
        }
        if self.refusals > MAX_REFUSALS {
            outcome.notes.push(format!(
                "{} more calls were refused, and are not listed in `calls`.",
                self.refusals - MAX_REFUSALS
            ));
        }
        outcome.notes.extend(
            self.log_fault
                .take()
                .map(|cause| format!("call_log could not be written ({cause}), so it lacks some calls.")),
        );
    }
}
