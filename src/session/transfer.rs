//! Moves the variables to a new instance, when a rollback has left the old one with the old contents of a file.

use super::live::Live;
use super::return_note::with_reasons;
use super::supervisor::Supervisor;
use super::variables::{NO_SNAPSHOTS, tidy};
use crate::api::variables::{Skipped, VariableRequest};
use crate::snapshot::{Manifest, scratch_file};

/// The variables pass through a file, and never through the host's memory. So `max_snapshot_bytes` need not cost any.
const MIN_ROOM: u64 = 64 << 30;

impl Supervisor {
    /// Replaces `old`, whose objects hold the old contents of `files`. Returns a note, which is an error if all is lost.
    pub(super) async fn transfer(&mut self, old: Live, files: &str) -> Result<String, String> {
        let why = format!("These open files have changed since the checkpoint: {files:.1000}.");
        let discarded = self.queue.discard_token();
        let moved = discarded.run_until_cancelled(self.move_variables(old)).await;
        match moved.unwrap_or_else(|| Err("the kernel was reset or closed".into())) {
            Ok(lost) => {
                let cost = if lost.is_empty() { "none".into() } else { with_reasons(&lost) };
                let history =
                    if self.timeline.is_some() { " An undo can't take the variables back past this." } else { "" };
                Ok(format!(
                    "{why} An old connection would damage them, so the variables were moved to a new process, without \
                     any threads, tasks, exit handlers or connections, and so without in-memory databases. \
                     These variables did not come along: {cost}. \
                     The rollback did not modify those files, and it is safe to open them again. \
                     Files that had not changed were flushed and closed. \
                     Modules were imported again, and any prelude ran again.{history}"
                ))
            }
            Err(cause) => Err(format!(
                "{why} An old connection would damage them, and the variables could not be moved to a new process \
                 ({:.500}). The rollback did not modify those files.",
                self.config.redactor.of(cause)
            )),
        }
    }

    /// Returns what did not come along.
    async fn move_variables(&mut self, mut old: Live) -> Result<Vec<Skipped>, String> {
        let file = scratch_file(self.config.workspace.exchange(), None).await.map_err(|error| error.to_string())?;
        let max_bytes = self.config.options.max_snapshot_bytes.max(MIN_ROOM);
        let request = VariableRequest::Snapshot { file: file.path().into(), max_bytes, is_whole: true };
        old.allow_saving(&self.config);
        let attempt = self.asker().ask(&mut old, request, self.save_limits()).await;
        // It gets no shutdown, since its finalizers would write to the files.
        if !old.kill().await {
            return Err("the old process could not be ended".into());
        }
        let (mut manifest, _) = Manifest::from_reply("", attempt.into_reply()?).ok_or(NO_SNAPSHOTS)?;
        tidy(&mut manifest.skipped, &self.config);
        // The output stays the same, since the failed cell's outcome has yet to take its part.
        let started = async {
            let new = self.launch().await?;
            self.initialize(new).await
        };
        let mut new = started.await.map_err(|error| error.to_string())?;
        let restored = self.restore_whole(&mut new, &manifest, file.path()).await;
        self.live = Some(new);
        Ok([manifest.skipped, restored?].concat())
    }
}
