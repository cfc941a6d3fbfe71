//! Gives a new instance the variables in `state_dir`, and says what came back.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use super::live::Live;
use super::supervisor::Supervisor;
use super::variables::{Limits, tidy};
use crate::api::error::Error;
use crate::api::variables::{Skipped, VariableReply, VariableRequest};
use crate::runtime::unblock;
use crate::snapshot::{Snapshot, scratch_file};
use crate::store::Found;

/// How each note on a return begins.
pub(super) const RESTORED: &str = "From state_dir";
const MAX_NAMES: usize = 60;
const MAX_REASONS: usize = 5;

impl Supervisor {
    /// Starts the kernel if `state_dir` has variables for it.
    pub(super) async fn wake(&mut self) -> Result<(), Error> {
        if self.live.is_some() {
            return Ok(());
        }
        self.finish_saving().await;
        let Some(shelf) = self.autosave.as_ref().map(|autosave| autosave.shelf.clone()) else { return Ok(()) };
        if unblock(move || shelf.is_empty()).await { Ok(()) } else { self.prepare().await }
    }

    /// Gives an instance that is ready for cells. Saved variables that can't come back never keep it from starting.
    pub(super) async fn start_with_saved(&mut self) -> Result<Live, Error> {
        self.finish_saving().await;
        let shelf = self.autosave.as_ref().filter(|autosave| !autosave.starts_afresh).map(|own| own.shelf.clone());
        let max_bytes = self.config.options.max_snapshot_bytes;
        let found = match shelf {
            Some(shelf) => unblock(move || shelf.find(max_bytes)).await,
            None => Found::Nothing,
        };
        let failure = match found {
            Found::Nothing => None,
            Found::Saved(snapshot) => match self.start_from(&snapshot).await? {
                Ok((live, lost)) => {
                    self.report_return(&snapshot, lost).await;
                    return Ok(live);
                }
                Err(cause) => Some(cause),
            },
            Found::Unreadable(cause) => Some(cause),
            Found::Confined => Some(
                "they were saved in a sandbox that allowed less. A session with those settings still gets them".into(),
            ),
        };
        let live = self.start().await?;
        let live = self.furnish(live).await?;
        if let Some(cause) = failure {
            let cause = format!("{:.500}", self.config.redactor.of(cause));
            let note = format!("{RESTORED}, no variables came back: {cause}.{}", self.back_up().await);
            self.queue.unreported(|unreported| unreported.add_notes([note]));
            self.lost = true;
        }
        if let Some(autosave) = &mut self.autosave {
            autosave.start_over();
            autosave.has_saved = false;
        }
        Ok(live)
    }

    /// The inner error is the snapshot's fault. With the instance come the variables that it lacks.
    async fn start_from(&mut self, snapshot: &Snapshot) -> Result<Result<(Live, Vec<Skipped>), String>, Error> {
        if snapshot.language() != self.entry.kernel.language() {
            return Ok(Err(format!("they are in {}", snapshot.language())));
        }
        // What cells made of `globals` and `prelude` stands, unless those have changed since.
        let setup = self.autosave.as_ref().map(|autosave| autosave.shelf.origin(0).setup);
        let is_same_setup = snapshot.manifest.origin.as_ref().map(|origin| origin.setup) == setup;
        let mut live = self.start().await?;
        if is_same_setup {
            live = self.furnish(live).await?;
        }
        match self.restore_into(&mut live, snapshot).await {
            Ok(lost) if is_same_setup => Ok(Ok((live, lost))),
            Ok(lost) => Ok(Ok((self.furnish(live).await?, lost))),
            Err(cause) => {
                live.kill().await;
                Ok(Err(cause))
            }
        }
    }

    async fn restore_into(&mut self, live: &mut Live, snapshot: &Snapshot) -> Result<Vec<Skipped>, String> {
        let file = scratch_file(self.config.exchange(), Some(snapshot.clone())).await;
        let file = file.map_err(|error| error.to_string())?;
        let request = VariableRequest::Restore { file: file.path().into(), names: snapshot.manifest.saved.clone() };
        let limits = Limits { timeout: Some(self.config.save_limit()), ..self.usual_limits() };
        let VariableReply::Skipped(mut lost) = self.asker().ask(live, request, limits).await.into_reply()? else {
            return Err("this kernel has no snapshots".into());
        };
        tidy(&mut lost, &self.config);
        Ok(lost)
    }

    /// The next save will lack what did not come back. Gives the sentence that says where that still is.
    async fn back_up(&mut self) -> String {
        let shelf = self.autosave.as_ref().map(|autosave| autosave.shelf.clone());
        let backup: Option<PathBuf> = unblock(move || shelf?.back_up()).await;
        backup.map(|path| format!(" The file is kept as {}.", path.display())).unwrap_or_default()
    }

    async fn report_return(&mut self, snapshot: &Snapshot, mut lost: Vec<Skipped>) {
        let backup = if lost.is_empty() { String::new() } else { self.back_up().await };
        let Some(autosave) = &mut self.autosave else { return };
        let is_current = autosave.start_over();
        let origin = snapshot.manifest.origin.as_ref();
        let cell = origin.map_or(0, |origin| origin.cell);
        let when = match (cell, autosave.is_own) {
            (0, _) => String::new(),
            (_, true) => format!(" after cell {cell}"),
            (_, false) => format!(" after cell {cell} of an earlier run"),
        };
        autosave.last_cell = if autosave.is_own { cell } else { 0 };
        autosave.has_saved = true;
        self.lost &= !is_current;

        let mut back = snapshot.saved();
        back.retain(|name| lost.binary_search_by(|each| (*each.name).cmp(name)).is_err());
        lost.extend_from_slice(snapshot.skipped());
        let age = origin.map(|origin| age(origin.time_ms)).unwrap_or_default();
        let mut note = format!("{RESTORED}, the variables are back as they were{when}{age}: {}.", listed(&back));
        if !is_current {
            note += " Later changes are lost.";
        }
        if !lost.is_empty() {
            note += &format!(" These did not come back: {}.{backup}", with_reasons(&lost));
        }
        self.queue.unreported(|unreported| unreported.add_return(note, is_current));
    }
}

/// Nothing for what is recent.
fn age(time_ms: u64) -> String {
    let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    match since_1970.saturating_sub(Duration::from_millis(time_ms)).as_secs() / 3600 {
        0..2 => String::new(),
        hours @ 2..48 => format!(", {hours} hours ago"),
        hours => format!(", {} days ago", hours / 24),
    }
}

fn listed(names: &[impl AsRef<str>]) -> String {
    let shown: Vec<_> = names.iter().take(MAX_NAMES).map(|name| format!("{:.200}", name.as_ref())).collect();
    match names.len() {
        0 => "none".into(),
        1..=MAX_NAMES => shown.join(", "),
        count => format!("{} and {} more", shown.join(", "), count - MAX_NAMES),
    }
}

fn with_reasons(lost: &[Skipped]) -> String {
    let described = lost.iter().enumerate().map(|(index, Skipped { name, reason, .. })| {
        if index < MAX_REASONS { format!("{name:.60} ({reason:.130})") } else { name.clone() }
    });
    listed(&described.collect::<Vec<_>>())
}
