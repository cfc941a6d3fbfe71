//! When the supervisor makes a checkpoint, and when it goes back to one.

use futures_util::FutureExt;

use super::guard::{KILL_LIMIT, bounded, catch_panic};
use super::supervisor::Supervisor;
use crate::api::error::{Error, ErrorKind, Exit};
use crate::api::options::time_limit;

/// A kernel that dies more often than this as it is readied for one cell is left to fail in that cell.
const MAX_DEATHS_BEFORE_A_CELL: usize = 3;

/// An end that no outcome tells of, with its reason.
pub(super) enum Loss {
    Crash(String),
    Kill(String),
}

impl Supervisor {
    /// Makes sure of a live kernel, and of a checkpoint from just before the cell if it should have one.
    pub(super) async fn prepare_for_cell(&mut self, atomic: bool) -> Result<(), Error> {
        let mut saved = Ok(());
        for _ in 0..MAX_DEATHS_BEFORE_A_CELL {
            self.prepare().await?;
            if !atomic && !self.needs_checkpoint().await {
                return Ok(());
            }
            saved = self.save().await;
            let Some(exit) = saved.is_err().then(|| self.death()).flatten() else { break };
            self.lose(Loss::Crash(format!("the kernel died between cells ({exit})"))).await;
        }
        match saved {
            Ok(()) => {}
            Err(reason) if atomic => {
                let message = format!("no checkpoint could be made ({reason}), so the atomic cell did not run");
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            Err(reason) => self.tell([format!("No checkpoint could be made before this cell ({reason}).")]),
        }
        self.prepare().await
    }

    async fn needs_checkpoint(&mut self) -> bool {
        let Some(live) = self.live.as_mut().filter(|_| self.checkpoints) else { return false };
        let limit = time_limit(self.config.options.start_timeout_ms);
        !live.saved || bounded(limit, live.instance.is_checkpoint_stale()).await.unwrap_or(true)
    }

    /// The instance's end, if it has had one.
    fn death(&mut self) -> Option<Exit> {
        let exit = catch_panic(self.live.as_mut()?.instance.exited()).now_or_never()?;
        Some(exit.unwrap_or_else(|panic| panic))
    }

    /// If the instance dies meanwhile, a checkpoint from since the last cell still stands.
    async fn save(&mut self) -> Result<(), String> {
        let Some(live) = &mut self.live else { return Ok(()) };
        let was_saved = std::mem::take(&mut live.saved);
        let limit = time_limit(self.config.options.start_timeout_ms);
        let made = bounded(limit, live.instance.checkpoint()).await.map_err(|exit| exit.to_string()).flatten();
        let still_stands = made.is_err() && was_saved && live.instance.has_checkpoint() && self.death().is_some();
        if let Some(live) = &mut self.live {
            live.saved = made.is_ok() || still_stands;
        }
        made
    }

    /// Runs after a reply, so that the caller does not wait for it. The next cell tries again after a failure.
    pub(super) async fn renew_checkpoint(&mut self) {
        if self.checkpoints && self.live.as_ref().is_some_and(|live| !live.saved) {
            self.queue.reset_token().run_until_cancelled(self.save()).await;
        }
    }

    pub(super) async fn lose(&mut self, loss: Loss) {
        match &loss {
            Loss::Crash(reason) => self.log_crash(reason),
            Loss::Kill(reason) => self.log_kill(reason),
        }
        let (Loss::Crash(reason) | Loss::Kill(reason)) = loss;
        if let Some(notes) = self.recover().await {
            self.tell([format!("A checkpoint from the end of the last cell took over: {reason}.")]);
            self.tell(notes);
            self.renew_checkpoint().await;
        } else {
            self.lost = true;
            self.queue.unreported(|unreported| unreported.add_loss(reason));
        }
    }

    /// Adds notes to the next outcome.
    fn tell(&self, notes: impl IntoIterator<Item = String>) {
        self.queue.unreported(|unreported| unreported.add_notes(notes));
    }

    /// Rolls back and gives the notes on that, or else kills the kernel.
    pub(super) async fn recover(&mut self) -> Option<Vec<String>> {
        if let Some(live) = self.live.as_mut().filter(|live| live.saved) {
            live.saved = false;
            if let Ok(Ok(notes)) = bounded(Some(KILL_LIMIT), live.instance.rollback()).await {
                live.saved = self.checkpoints && live.instance.has_checkpoint();
                self.queue.set_instance(Some(live.instance.about()));
                return Some(notes);
            }
        }
        self.kill().await;
        None
    }
}
