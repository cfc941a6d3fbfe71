//! What a supervisor does for the session's history: around each cell, and at an undo.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::Pid;

use super::guard::{KILL_LIMIT, bounded};
use super::queue::Request;
use super::supervisor::Supervisor;
use super::timeline::{Found, Step, Timeline, Variables};
use crate::api::cell::clean;
use crate::api::outcome::{CallStatus, State};
use crate::api::raw_outcome::RawOutcome;
use crate::calls::KeptCalls;
use crate::history::RecordedCell;
use crate::kernel::KeptCheckpoint;
use crate::process::system::session_of;
use crate::runtime::unblock;

/// Larger `inputs` are not recorded.
const MAX_INPUTS_BYTES: usize = 1 << 20;

/// A cell of the history that is running.
pub(super) struct OpenStep {
    timeline: Arc<Mutex<Timeline>>,
    found: Found,
    before: Option<KeptCheckpoint>,
    code: String,
    inputs: Option<String>,
    is_fresh: bool,
}

/// A kernel that has been stopped for an undo.
pub(super) struct Suspended {
    /// Its variables as they were.
    pub(super) present: KeptCheckpoint,
    pub(super) had_children: bool,
    /// The Unix session that its checkpoints wait in.
    pub(super) session: Option<Pid>,
}

impl Supervisor {
    pub(super) async fn begin_step(&mut self, request: &Request) -> Option<OpenStep> {
        let timeline = self.timeline.clone().filter(|_| !request.cell.is_final)?;
        let before = self.keep_checkpoint();
        let shared = timeline.clone();
        let found = unblock(move || shared.lock().begin()).await;
        let redactor = &self.config.redactor;
        let is_rich = |text: &str| self.config.options.rich_mark.as_ref().is_some_and(|mark| text.contains(mark));
        let inputs = request.cell.inputs.as_ref().map(|json| match json.as_str() {
            text if text.len() > MAX_INPUTS_BYTES || is_rich(text) => "\"These inputs were not recorded.\"".into(),
            _ => redactor.json(json).as_str().into(),
        });
        Some(OpenStep {
            timeline,
            found,
            before,
            code: redactor.of(self.stdin_as_code(request) + &clean(request.cell.code.clone())),
            inputs,
            is_fresh: request.cell.fresh,
        })
    }

    /// A line that gives the cell the same input when an export of it is run.
    fn stdin_as_code(&self, request: &Request) -> String {
        let Some(text) = request.cell.stdin.as_ref().filter(|text| text.len() <= MAX_INPUTS_BYTES) else {
            return String::new();
        };
        let text = self.config.redactor.of(text.clone());
        match self.entry.kernel.language() {
            "python" => format!("__import__('sys').stdin = __import__('io').StringIO({})\n", serde_json::json!(text)),
            "bash" => format!("exec < <(printf %s {})\n", shlex::try_quote(&text).unwrap_or_default()),
            _ => String::new(),
        }
    }

    fn worker(&self) -> Option<Pid> {
        Pid::from_raw(self.live.as_ref()?.instance.about().pid?.try_into().ok()?)
    }

    fn keep_checkpoint(&mut self) -> Option<KeptCheckpoint> {
        self.live.as_mut().filter(|live| live.has_checkpoint)?.instance.keep_checkpoint()
    }

    pub(super) async fn end_step(&mut self, open: OpenStep, is_unparsed: bool, raw: &mut RawOutcome) {
        let OpenStep { timeline, found, before, code, inputs, is_fresh } = open;
        let outcome = &mut raw.outcome;
        let is_rolled_back = outcome.state == State::RolledBack;
        let variables = if is_unparsed || is_fresh || is_rolled_back {
            Variables::Unchanged
        } else {
            before.map_or(Variables::Stay, Variables::GoBackTo)
        };
        let made = outcome.calls.iter().filter(|call| !matches!(call.status, CallStatus::Refused | CallStatus::Reused));
        let calls = made.map(|call| call.name.clone()).collect();
        let step = Step::new(outcome.kernel.clone(), outcome.cell, calls, variables);
        let cell = RecordedCell {
            id: step.id,
            kernel: outcome.kernel.clone(),
            language: self.entry.kernel.language().into(),
            code,
            inputs,
            status: outcome.status,
            is_rolled_back,
            stdout: outcome.stdout.clone(),
            stderr: outcome.stderr.clone(),
            displays: raw.displays.clone(),
            value: outcome.value.as_ref().map(|value| value.text.clone()),
            error: outcome.error.clone(),
        };
        let process = self.worker().filter(|_| self.checkpoints);
        let end = move || {
            let mut timeline = timeline.lock();
            if let Some((tracker, process)) = timeline.tracker().zip(process) {
                tracker.note_uses(process);
            }
            timeline.end(&found, step, Some(cell))
        };
        let (files, notes) = unblock(end).await;
        outcome.files = files;
        outcome.notes.extend(notes.into_iter().map(|note| self.config.redactor.of(note)));
    }

    /// Stops the kernel, so that it writes nothing while files are put back. `None` if its variables can't be kept.
    pub(super) async fn suspend(&mut self) -> Option<Suspended> {
        if self.needs_checkpoint().await {
            self.make_checkpoint().await.ok()?;
        }
        let present = self.keep_checkpoint()?;
        let session = self.worker().and_then(session_of);
        let had_children = bounded(Some(KILL_LIMIT), self.live.as_mut()?.instance.suspend()).await.unwrap_or(true);
        Some(Suspended { present, had_children, session })
    }

    /// Has a suspended kernel go on from `target`, or if that is gone from where it was.
    /// Says which, with notes on what was lost.
    pub(super) async fn resume_at(&mut self, target: &KeptCheckpoint) -> (bool, Vec<String>) {
        let is_chosen = self.live.as_mut().is_some_and(|live| live.instance.choose_checkpoint(target));
        self.kept_calls = KeptCalls::default();
        let (state, mut notes) = self.recover().await;
        if state == State::Lost {
            let mut fate = self.queue.fate();
            fate.kernel_ended("the kernel did not come back from an undo".into());
            fate.confirm_loss();
            notes.push(format!("The {} kernel did not come back, so its variables are lost.", self.entry.name));
        } else {
            self.track(|unsaved| unsaved.change(Duration::ZERO)).await;
        }
        // Its own standby would take the files that were put back for changed.
        if let Some(live) = &mut self.live {
            live.has_checkpoint = false;
        }
        (is_chosen && state != State::Lost, notes)
    }

    pub(super) async fn flush_files(&mut self) {
        if let Some(live) = &mut self.live {
            let _ = bounded(Some(KILL_LIMIT), live.instance.flush_files()).await;
        }
    }
}
