//! Gives a new instance the variables in `state_dir`, and says what came back.
//!
//! # What comes back from `state_dir`
//!
//! These come back beside the variables:
//!
//! - **All but QuickJS:** Its folder, its umask, and the environment variables that cells set or removed.
//! - **Python's modules:** What has changed in a project's module and its classes since its import, unless the file has
//!   been edited since. Its arrays, frames and large collections are always saved. Changes inside any other library's
//!   object there, such as a client, are saved only if a variable holds it. In any module, and in its classes, the
//!   attributes that a cell's source assigns.
//! - **Python's settings:** The random state of `random`, NumPy and PyTorch; the decimal context; the options of NumPy,
//!   pandas, polars, matplotlib and scikit-learn; warning filters; every logger's level, and the file and stream
//!   handlers of the root logger and of loggers in variables; the locale, recursion limit, limit on digits and socket
//!   timeout; csv's dialects and field limit.
//! - **Node and Bun:** Changes to the objects, maps, sets, dates and typed arrays that a project's module exports. In a
//!   package's exports, simple values and functions that cells assigned. A module's own variables start afresh, so the
//!   note names each project's module that exports code.
//! - **Bash:** Functions, aliases and options. Traps, jobs, descriptors, `ulimit`, the positional parameters and the
//!   stack of folders end with the shell.
//! - **A sandbox:** The files in its `HOME` and `TMPDIR`, at the same path. They go when the session is next opened
//!   with no saved kernel.
//!
//! The host's own environment is never stored. Of a variable that a cell extended, such as `PATH`, only the added parts
//! are. A session that is given another `cwd` starts there, and its note says so. Jupyter kernels are not saved.
//!
//! A restore imports modules again. A Python module of the project that opens a file with mode `w`, or removes one, as
//! it is imported leaves that file as it is. Any other effect of the import happens again. A variable that holds a
//! descriptor's number comes back, and any use of it fails.

use std::path::{Path, PathBuf};

use super::live::Live;
use super::return_note::{self, Return};
use super::supervisor::Supervisor;
use super::variables::{NO_SNAPSHOTS, tidy};
use crate::api::error::Error;
use crate::api::variables::{Skipped, VariableReply};
use crate::runtime::unblock;
use crate::snapshot::{Manifest, Snapshot, scratch_file};
use crate::store::{Found, Progress};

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

    /// Returns an instance that is ready for cells. Saved variables that can't come back never keep it from starting.
    pub(super) async fn start_with_saved(&mut self) -> Result<Live, Error> {
        self.finish_saving().await;
        let shelf = self.autosave.as_ref().filter(|autosave| autosave.may_restore()).map(|own| own.shelf.clone());
        let max_bytes = self.config.options.max_snapshot_bytes;
        let (found, mut progress) = match shelf {
            Some(shelf) => unblock(move || (shelf.find(max_bytes), shelf.progress())).await,
            None => (Found::Nothing, None),
        };
        let own = self.autosave.as_ref().filter(|autosave| autosave.has_started());
        let never_saved = progress.as_ref().filter(|_| own.is_none()).and_then(return_note::nothing_saved);
        progress = own.map(|autosave| autosave.unsaved.progress().clone()).or(progress);
        let failure = match found {
            Found::Nothing => None,
            Found::Saved(snapshot) => match self.start_from(&snapshot).await? {
                Ok((live, lost)) => {
                    self.report_return(&snapshot, progress.as_ref(), lost).await;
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
        let live = self.initialize(live).await?;
        let note = match failure {
            Some(cause) => {
                let cause = format!("{:.500}", self.config.redactor.of(cause));
                Some(format!("From state_dir, no variables came back: {cause}.{}", self.back_up().await))
            }
            None => never_saved,
        };
        if let Some(note) = note {
            self.queue.fate().not_restored(note);
        }
        self.autosave.iter_mut().for_each(|autosave| autosave.started(None));
        Ok(live)
    }

    /// The inner error is the snapshot's fault. With the instance come the variables that it lacks.
    async fn start_from(&mut self, snapshot: &Snapshot) -> Result<Result<(Live, Vec<Skipped>), String>, Error> {
        if snapshot.language() != self.entry.kernel.language() {
            return Ok(Err(format!("they are in {}", snapshot.language())));
        }
        // What cells made of `globals` and `prelude` stands, unless those have changed since.
        let setup = self.autosave.as_ref().map(|autosave| autosave.shelf.origin().setup);
        let is_same_setup = snapshot.manifest.origin.as_ref().map(|origin| origin.setup) == setup;
        let file = match scratch_file(self.config.workspace.exchange(), Some(snapshot.clone())).await {
            Ok(file) => file,
            Err(error) => return Ok(Err(error.to_string())),
        };
        let mut live = self.start().await?;
        if is_same_setup {
            live = self.initialize(live).await?;
        }
        match self.restore_whole(&mut live, &snapshot.manifest, file.path()).await {
            Ok(lost) if is_same_setup => Ok(Ok((live, lost))),
            Ok(lost) => Ok(Ok((self.initialize(live).await?, lost))),
            Err(cause) => {
                live.kill().await;
                Ok(Err(cause))
            }
        }
    }

    /// Gives a new instance all of a snapshot, whose records are in `file`. Returns what did not come back.
    pub(super) async fn restore_whole(
        &mut self,
        live: &mut Live,
        manifest: &Manifest,
        file: &Path,
    ) -> Result<Vec<Skipped>, String> {
        let attempt = self.asker().ask(live, manifest.restore_whole(file), self.save_limits()).await;
        let VariableReply::Skipped(mut lost) = attempt.into_reply()? else { return Err(NO_SNAPSHOTS.into()) };
        tidy(&mut lost, &self.config);
        Ok(lost)
    }

    /// The next save will lack what did not come back. Returns the sentence that says where that still is.
    async fn back_up(&mut self) -> String {
        let shelf = self.autosave.as_ref().map(|autosave| autosave.shelf.clone());
        let backup: Option<PathBuf> = unblock(move || shelf?.back_up()).await;
        backup.map(|path| format!(" The file is kept as {}.", path.display())).unwrap_or_default()
    }

    async fn report_return(&mut self, snapshot: &Snapshot, progress: Option<&Progress>, mut lost: Vec<Skipped>) {
        let backup = if lost.is_empty() { String::new() } else { self.back_up().await };
        let Some(autosave) = &mut self.autosave else { return };
        let mut back = snapshot.saved();
        back.retain(|name| lost.binary_search_by(|each| (*each.name).cmp(name)).is_err());
        lost.extend_from_slice(snapshot.skipped());
        let now = autosave.shelf.origin();
        // A user may have put an ordinary snapshot there.
        let saved = snapshot.manifest.origin.as_ref().unwrap_or(&now);
        let (is_own, is_same_run) = (autosave.is_own(), autosave.has_started());
        let returned = Return { saved, now: &now, progress, is_own, is_same_run, back: &back, skipped: &lost };
        let is_current = returned.is_current();
        let note = self.config.redactor.of(returned.note()) + &backup;
        autosave.started(Some(saved));
        self.queue.fate().restored(note, is_current);
    }
}
