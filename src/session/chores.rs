//! The supervisor's work on variables, between cells.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::clock::{Clocks, End, Ending, Stop};
use super::queue::Request;
use super::supervisor::{Live, Supervisor};
use crate::api::error::{Error, ErrorKind};
use crate::api::options::time_limit;
use crate::api::outcome::{Changes, Outcome, State};
use crate::calls::{Caller, Gate, is_variable_name};
use crate::kernel::calls::Data;
use crate::kernel::{Capability, Job, Reply};
use crate::output::shorten;
use crate::snapshot::{Manifest, Restored, Skipped, Snapshot, Variable, plain_variables};
use crate::unblock;

const MAX_PREVIEW_BYTES: usize = 1024;
/// As for a line of `serve`.
const MAX_GET_BYTES: u64 = 128 << 20;

fn scratch_failed(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Io, format!("a temporary file failed ({cause}); check TMPDIR and its free space"))
}

/// A private file, through which large data passes to or from a kernel.
async fn scratch(folder: PathBuf, content: Option<Snapshot>) -> Result<tempfile::NamedTempFile, Error> {
    let make = move || {
        let mut file = tempfile::Builder::new().prefix("evalcell-").tempfile_in(folder)?;
        file.write_all(content.as_ref().map_or(&[], Snapshot::records)).map(|()| file)
    };
    unblock(make).await.map_err(scratch_failed)
}

pub(super) fn assignment(values: impl IntoIterator<Item = (String, Value)>) -> Value {
    json!({"verb": "set", "values": values.into_iter().map(|(name, value)| (name, Data::new(value))).collect::<Vec<_>>()})
}

impl Supervisor {
    /// Has an instance do a chore, under the clocks that a cell has.
    pub(super) async fn run_chore(&mut self, live: &mut Live, chore: Value) -> Ending {
        let (gate, never) = (Gate::new(self.desk.clone(), Arc::default(), Caller::default()), CancellationToken::new());
        gate.close();
        let (timeout, grace) = (time_limit(self.options.timeout_ms), time_limit(self.options.grace_ms));
        let clocks =
            Clocks { timeout, deadline: None, grace, cancel: &never, reset: &never, output: &self.output, gate: &gate };
        clocks.run(&mut *live.instance, &mut live.memory, Job::chore(chore, gate.clone())).await
    }

    async fn chore<T: DeserializeOwned>(&mut self, chore: Value) -> Result<T, Error> {
        let (verb, kernel) = (chore["verb"].as_str().unwrap_or_default().to_owned(), self.entry.name.clone());
        let Some(mut live) = self.live.take() else { return Err(self.lost_error()) };
        let Ending { stop, end, .. } = self.run_chore(&mut live, chore).await;
        let writes = matches!(&*verb, "set" | "restore");
        self.live = Some(live);
        let failed = |cause: String| {
            Error::new(ErrorKind::NotTransferable, format!("`{verb}` failed in the {kernel} kernel: {cause}"))
        };
        match (stop, end) {
            (stop, End::Replied(Reply { spent: false, data, error, .. })) => {
                self.live.iter_mut().for_each(|live| live.saved &= !writes);
                match (stop, error) {
                    (Some(Stop::Timeout(option, _)), _) => {
                        Err(failed(format!("it took longer than {option}; raise that, or delete the slow variable")))
                    }
                    (_, None) => serde_json::from_value(data).map_err(|_| self.unsupported()),
                    (_, Some(error)) => Err(match serde_json::from_value(error.name.clone().into()) {
                        Ok(kind) => Error::new(kind, error.message),
                        Err(_) if error.name == "OSError" => scratch_failed(error.message),
                        Err(_) => failed(format!("{}: {:.2000}", error.name, self.options.redactor.of(error.message))),
                    }),
                }
            }
            (_, end) => {
                let cause = if let End::Died(exit) = end {
                    exit.to_string()
                } else {
                    "it passed a limit on time or memory".into()
                };
                self.lose(format!("the kernel ended during `{verb}` ({cause})")).await;
                Err(if self.lost { self.lost_error() } else { failed(format!("{cause}, and a checkpoint took over")) })
            }
        }
    }

    pub(super) fn lost_error(&self) -> Error {
        let message = format!(
            "the {} kernel's variables were lost, so there is nothing to read; run a cell, or restore a snapshot",
            self.entry.name
        );
        Error::new(ErrorKind::StateLost, message)
    }

    fn unsupported(&self) -> Error {
        Error::new(
            ErrorKind::Unsupported,
            format!("the {} kernel does not show its variables; use a cell", self.entry.name),
        )
    }

    pub(super) fn has_variables(&self) -> bool {
        self.entry.kernel.capabilities().contains(&Capability::Variables)
    }

    /// Starts the kernel if need be. An empty new kernel must never be read as the one that was lost.
    async fn ready_to(&mut self, read: bool) -> Result<(), Error> {
        if !self.has_variables() {
            return Err(self.unsupported());
        }
        if read && self.lost {
            return Err(self.lost_error());
        }
        self.prepare().await?;
        self.renew_checkpoint().await;
        self.lost = false;
        Ok(())
    }

    pub(super) async fn inspect(&mut self) -> Result<Vec<Variable>, Error> {
        self.ready_to(true).await?;
        let mut variables: Vec<Variable> = self.chore(json!({"verb": "inspect"})).await?;
        for variable in &mut variables {
            self.options.redactor.preview(&mut variable.preview);
            self.options.redactor.cut_text(&mut variable.preview);
        }
        for variable in variables.iter_mut().filter(|variable| variable.preview.len() > MAX_PREVIEW_BYTES) {
            variable.preview.truncate(variable.preview.floor_char_boundary(MAX_PREVIEW_BYTES - 3));
            variable.preview += "...";
        }
        for variable in &mut variables {
            self.options.redactor.text(&mut variable.type_name);
            shorten(&mut variable.type_name, MAX_PREVIEW_BYTES);
        }
        variables.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(variables)
    }

    #[cfg(feature = "cli")]
    pub(super) async fn complete(&mut self, path: Vec<String>) -> Result<Vec<String>, Error> {
        self.ready_to(true).await?;
        self.chore(json!({"verb": "complete", "path": path})).await
    }

    pub(super) async fn get(&mut self, name: &str) -> Result<Value, Error> {
        self.ready_to(true).await?;
        let file = scratch(self.options.exchange(), None).await?;
        self.chore::<Value>(
            json!({"verb": "get", "name": format!("{name:.1000}"), "file": file.path(), "max_bytes": MAX_GET_BYTES}),
        )
        .await?;
        let read = move || {
            serde_json::from_reader(std::io::BufReader::new(std::io::Read::take(file.as_file(), 4 * MAX_GET_BYTES)))
        };
        unblock(read).await.map_err(scratch_failed)
    }

    fn check_name(&self, name: &str) -> Result<(), String> {
        let language = self.entry.kernel.language();
        is_variable_name(name, language)
            .then_some(())
            .ok_or_else(|| format!("`{name:.80}` can't be a variable's name in {language}"))
    }

    pub(super) async fn set(&mut self, name: String, value: Value) -> Result<(), Error> {
        self.check_name(&name)
            .map_err(|fault| Error::invalid(format!("{fault}; give an identifier that is not reserved")))?;
        self.ready_to(false).await?;
        self.chore(assignment([(name, value)])).await
    }

    pub(super) async fn snapshot(&mut self) -> Result<Snapshot, Error> {
        self.ready_to(true).await?;
        let (file, max_bytes) = (scratch(self.options.exchange(), None).await?, self.options.max_snapshot_bytes);
        let mut manifest: Manifest =
            self.chore(json!({"verb": "snapshot", "file": file.path(), "max_bytes": max_bytes})).await?;
        manifest.language = self.entry.kernel.language().to_owned();
        self.tidy(&mut manifest.skipped);
        unblock(move || Snapshot::assemble(manifest, &mut File::open(&file)?, max_bytes)).await.map_err(scratch_failed)
    }

    fn tidy(&self, skipped: &mut [Skipped]) {
        for each in &mut *skipped {
            self.options.redactor.cut_text(&mut each.reason);
        }
        skipped.sort();
    }

    pub(super) async fn restore(&mut self, snapshot: Snapshot, replace: bool) -> Result<Restored, Error> {
        let (mut restored, is_native) =
            (snapshot.manifest.saved.clone(), snapshot.language() == self.entry.kernel.language());
        let file = scratch(self.options.exchange(), Some(snapshot.clone()).filter(|_| is_native)).await?;
        if replace && self.has_variables() {
            self.shut_down().await;
            self.lost = true;
            self.queue.news(std::mem::take);
        }
        self.ready_to(false).await?;
        let mut skipped: Vec<Skipped> = if is_native {
            self.chore(json!({"verb": "restore", "file": file.path(), "names": restored})).await?
        } else {
            let (mut plain, mut skipped) = unblock(move || plain_variables(&snapshot)).await;
            plain.retain(|(name, _)| {
                self.check_name(name).map_err(|fault| skipped.push(Skipped::new(name, fault))).is_ok()
            });
            self.chore::<()>(assignment(plain)).await?;
            skipped
        };
        self.tidy(&mut skipped);
        restored.retain(|name| skipped.binary_search_by(|each| each.name.cmp(name)).is_err());
        restored.sort();
        Ok(Restored { restored, skipped })
    }

    /// Has the kernel remember its variables for [`report_changes`](Self::report_changes), and gives their names.
    pub(super) async fn mark(&mut self) -> Result<Vec<String>, Error> {
        self.has_variables().then_some(()).ok_or_else(|| self.unsupported())?;
        self.chore(json!({"verb": "mark"})).await
    }

    pub(super) async fn report_changes(&mut self, before: Vec<String>, request: &Request, outcome: &mut Outcome) {
        let mut changes = None;
        if outcome.state == State::Kept {
            changes =
                request.reset.run_until_cancelled(self.chore(json!({"verb": "changes"}))).await.and_then(Result::ok);
            if changes.is_none() && !request.cell.fresh && (self.lost || request.reset.is_cancelled()) {
                outcome.state = State::Lost;
            } else if changes.is_none() {
                outcome.notes.push("The changes to the variables could not be read.".into());
            }
        }
        let removed = before.into_iter().filter(|_| outcome.state == State::Lost).collect();
        outcome.changes = Some(changes.unwrap_or(Changes { removed, ..Changes::default() }));
    }
}
