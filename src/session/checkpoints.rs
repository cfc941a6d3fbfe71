//! When the supervisor makes a checkpoint, and when it goes back to one.

use futures_util::FutureExt;

use super::guard::{KILL_LIMIT, bounded, catch_panic};
use super::queue::Request;
use super::supervisor::Supervisor;
use crate::api::error::{Error, ErrorKind, Exit};
use crate::api::options::time_limit;
use crate::api::outcome::State;

/// A kernel that dies more often than this as it is readied for one cell is left to fail in that cell.
const MAX_DEATHS_BEFORE_A_CELL: usize = 3;

/// An end that no outcome tells of, with its reason.
pub(super) enum Loss {
    Crash(String),
    Kill(String),
}

/// What became of the variables of an instance that died, or had to be killed.
pub(super) struct Recovery {
    pub(super) state: State,
    pub(super) notes: Vec<String>,
    /// They were rolled back, but a note names some that are missing.
    pub(super) is_partial: bool,
}

impl Supervisor {
    /// Makes sure of a live kernel, and of a checkpoint from just before the cell if it should have one.
    ///
    /// Gives `None` if the cell is cancelled meanwhile. That never cuts a recovery short, which would lose the variables.
    pub(super) async fn prepare_for_cell(&mut self, request: &Request) -> Option<Result<(), Error>> {
        let atomic = request.cell.atomic;
        let mut saved = Ok(());
        for _ in 0..MAX_DEATHS_BEFORE_A_CELL {
            let ready = async {
                self.prepare().await?;
                Ok(if atomic || self.needs_checkpoint().await { self.save().await } else { Ok(()) })
            };
            saved = match request.unless_stopped(ready).await? {
                Ok(saved) => saved,
                Err(error) => return Some(Err(error)),
            };
            let Some(exit) = saved.is_err().then(|| self.death()).flatten() else { break };
            self.lose(Loss::Crash(format!("the kernel died between cells ({exit})"))).await;
        }
        match saved {
            Ok(()) => return Some(Ok(())),
            Err(reason) if atomic => {
                let message = format!("no checkpoint could be made ({reason}), so the atomic cell did not run");
                return Some(Err(Error::new(ErrorKind::Unsupported, message)));
            }
            Err(reason) => self.tell([format!("No checkpoint could be made before this cell ({reason}).")]),
        }
        request.unless_stopped(self.prepare()).await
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
        let Recovery { state, notes, .. } = self.recover().await;
        if state == State::Lost {
            self.lost = true;
            self.queue.unreported(|unreported| unreported.add_loss(reason));
        } else {
            self.tell([format!("A checkpoint from the end of the last cell took over: {reason}.")]);
        }
        self.tell(notes);
        self.renew_checkpoint().await;
    }

    /// Adds notes to the next outcome.
    pub(super) fn tell(&self, notes: impl IntoIterator<Item = String>) {
        self.queue.unreported(|unreported| unreported.add_notes(notes));
    }

    /// Rolls back, or else kills the kernel.
    pub(super) async fn recover(&mut self) -> Recovery {
        let recovery =
            self.roll_back().await.unwrap_or_else(|notes| Recovery { state: State::Lost, notes, is_partial: false });
        match &self.live {
            Some(live) if recovery.state == State::RolledBack => self.queue.set_instance(Some(live.instance.about())),
            _ => self.kill().await,
        }
        recovery
    }

    /// The error has any notes on why it could not.
    async fn roll_back(&mut self) -> Result<Recovery, Vec<String>> {
        let live = self.live.as_mut().filter(|live| live.saved).ok_or_else(Vec::new)?;
        live.saved = false;
        let mut notes = bounded(Some(KILL_LIMIT), live.instance.rollback()).await.flatten().map_err(|_| Vec::new())?;
        live.saved = self.checkpoints && live.instance.has_checkpoint();
        let Some((files, old)) = live.instance.stale_files().and_then(|files| Some((files, self.live.take()?))) else {
            return Ok(Recovery { state: State::RolledBack, notes, is_partial: false });
        };
        // Boxed, since every cell's future would otherwise have room for it.
        notes.insert(0, Box::pin(self.transfer(old, &files)).await.map_err(|note| vec![note])?);
        Ok(Recovery { state: State::RolledBack, notes, is_partial: true })
    }
}
