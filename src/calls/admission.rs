//! Admits or refuses each call that a cell makes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::oneshot;

use super::dispatch::Admitted;
use super::gate::Gate;
use super::helpers;
use super::ledger::EndingCall;
use crate::api::outcome::CallStatus;
use crate::api::tool::ToolCall;
use crate::kernel::calls::{Call, CallResult, Deliver, Host, Via, no_cell};

impl Host for Gate {
    fn request(self: Arc<Self>, call: Call, deliver: Deliver) -> Option<CallResult> {
        let toolbox = self.toolbox.current();
        let entry = toolbox.find(&call.name, call.via == Via::Attribute).filter(|_| call.via != Via::Meta).cloned();
        if self.closed.is_cancelled() {
            return Some(Err(no_cell()));
        } else if call.via == Via::Finisher {
            return Some(self.finish(call).map_err(|error| self.redacted(error)));
        } else if entry.is_none()
            && call.via != Via::Name
            && let Some(result) = helpers::answer(&self, &toolbox, &call)
        {
            return Some(result);
        }
        let name = entry.as_ref().map_or_else(|| format!("{:.300}", call.name), |entry| entry.spec.name.clone());
        let checked =
            entry.ok_or_else(|| toolbox.unknown(&name)).and_then(|entry| Ok((self.check(&entry, &call)?, entry)));
        let raw_args = checked.as_ref().map_or(&call.args, |(args, _)| args).clone();
        let offer = self.caller.offer.as_ref().filter(|_| checked.is_ok());
        let offer = offer.map(|offer| (offer, offer.key(&name, &raw_args)));

        let mut ledger = self.ledger.lock();
        if self.closed.is_cancelled() {
            return Some(Err(no_cell()));
        } else if matches!(ledger.halt, Some(EndingCall::Fatal(_))) {
            // The cell is about to be stopped, and must get no error that it could catch and go on from.
            return None;
        }
        let kernel = self.caller.kernel.clone();
        let call_id = CALL_IDS.fetch_add(1, Relaxed);
        let call = ToolCall {
            session: self.dispatcher.config.options.name.clone(),
            kernel,
            cell: self.caller.cell,
            call_id,
            name,
            args: serde_json::Value::Null,
            raw_args,
            cancel: self.closed.child_token(),
        };
        let span =
            tracing::info_span!(parent: &self.span, "call", name = call.name, call_id, status = tracing::field::Empty);
        let admitted = if ledger.halt.is_some() {
            Err(no_cell())
        } else if let Some((place, result)) = offer.and_then(|(offer, key)| offer.take(key)) {
            ledger.for_reuse.reused.insert(place);
            let flight = self.begin_call(&mut ledger);
            drop(ledger);
            span.record("status", "reused");
            self.dispatcher.runtime.spawn(flight.reuse(call, result, deliver));
            return None;
        } else {
            checked.and_then(|(args, entry)| Ok((entry, self.charge(&mut ledger, args.len())?)))
        };
        match admitted {
            Ok((entry, reservation)) => {
                let (turn, next) = oneshot::channel();
                let after = self.turn.lock().replace(next);
                let flight = self.begin_call(&mut ledger);
                drop(ledger);
                self.dispatcher.runtime.spawn(tracing::Instrument::instrument(
                    Admitted {
                        flight,
                        entry,
                        call,
                        after,
                        turn: Some(turn),
                        was_denied: false,
                        _reservation: reservation,
                    }
                    .run(deliver),
                    span,
                ));
                None
            }
            Err(error) => {
                span.record("status", "refused");
                let error = self.redacted(error);
                let name = self.dispatcher.config.redactor.of(call.name.clone());
                let record = ledger.write(call_id, &name, CallStatus::Refused, Some(&error), Duration::ZERO);
                let is_fatal = self.is_fatal_budget(&error);
                if is_fatal {
                    ledger.halt = Some(EndingCall::Fatal(error.clone()));
                    self.changed.notify_waiters();
                }
                if let Some(record) = record.filter(|_| self.dispatcher.log.is_some()) {
                    let flight = self.begin_call(&mut ledger);
                    drop(ledger);
                    self.dispatcher.runtime.spawn(async move { flight.log(&call, record, None).await });
                }
                (!is_fatal).then_some(Err(error))
            }
        }
    }
}

static CALL_IDS: AtomicU64 = AtomicU64::new(1);
