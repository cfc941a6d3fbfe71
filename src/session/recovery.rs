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

/// The end of a kernel while no cell runs, with its reason.
pub(super) enum Death {
    Crash(String),
    Kill(String),
}

impl Supervisor {
    /// Makes sure of a live kernel, and of a checkpoint from just before the cell if it should have one.
    ///
    /// Returns `None` if the cell is cancelled meanwhile. That never cuts a recovery short, which would lose the variables.
    pub(super) async fn prepare_for_cell(&mut self, request: &Request) -> Option<Result<(), Error>> {
        let atomic = request.cell.atomic;
        let mut saved = Ok(());
        for _ in 0..MAX_DEATHS_BEFORE_A_CELL {
            let ready = async {
                self.prepare().await?;
                Ok(if atomic || self.needs_checkpoint().await { self.make_checkpoint().await } else { Ok(()) })
            };
            saved = match request.unless_stopped(ready).await? {
                Ok(saved) => saved,
                Err(error) => return Some(Err(error)),
            };
            let Some(exit) = saved.is_err().then(|| self.death()).flatten() else { break };
            self.lose(Death::Crash(format!("the kernel died between cells ({exit})"))).await;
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

    pub(super) async fn needs_checkpoint(&mut self) -> bool {
        let Some(live) = self.live.as_mut().filter(|_| self.checkpoints) else { return false };
        let limit = time_limit(self.config.options.start_timeout_ms);
        !live.has_checkpoint || bounded(limit, live.instance.is_checkpoint_stale()).await.unwrap_or(true)
    }

    /// The instance's end, if it has had one.
    fn death(&mut self) -> Option<Exit> {
        let exit = catch_panic(self.live.as_mut()?.instance.exited()).now_or_never()?;
        Some(exit.unwrap_or_else(|panic| panic))
    }

    /// If the instance dies meanwhile, a checkpoint from since the last cell still stands.
    pub(super) async fn make_checkpoint(&mut self) -> Result<(), String> {
        let Some(live) = &mut self.live else { return Ok(()) };
        let was_saved = std::mem::take(&mut live.has_checkpoint);
        let limit = time_limit(self.config.options.start_timeout_ms);
        let made = bounded(limit, live.instance.checkpoint()).await.map_err(|exit| exit.to_string()).flatten();
        let still_stands = made.is_err() && was_saved && live.instance.has_checkpoint() && self.death().is_some();
        if let Some(live) = &mut self.live {
            live.has_checkpoint = made.is_ok() || still_stands;
        }
        made
    }

    /// Runs after a reply, so that the caller does not wait for it. The next cell tries again after a failure.
    pub(super) async fn renew_checkpoint(&mut self) {
        if self.checkpoints && self.live.as_ref().is_some_and(|live| !live.has_checkpoint) {
            self.queue.reset_token().run_until_cancelled(self.make_checkpoint()).await;
        }
    }

    pub(super) async fn lose(&mut self, death: Death) {
        match &death {
            Death::Crash(reason) => self.log_crash(reason),
            Death::Kill(reason) => self.log_kill(reason),
        }
        let (Death::Crash(reason) | Death::Kill(reason)) = death;
        self.queue.fate().kernel_ended(reason);
        let (state, notes) = self.recover().await;
        if state == State::Lost {
            self.queue.fate().confirm_loss();
        } else {
            self.queue.fate().rolled_back();
        }
        self.tell(notes);
        self.renew_checkpoint().await;
    }

    /// Adds notes to the next outcome.
    pub(super) fn tell(&self, notes: impl IntoIterator<Item = String>) {
        self.queue.fate().add_notes(notes);
    }

    /// Rolls back, or else kills the kernel. Returns which it was, with notes for the caller.
    pub(super) async fn recover(&mut self) -> (State, Vec<String>) {
        match self.roll_back().await {
            Ok(notes) => {
                self.queue.set_instance(self.live.as_ref().map(|live| live.instance.about()));
                (State::RolledBack, notes)
            }
            Err(notes) => {
                self.kill().await;
                (State::Lost, notes)
            }
        }
    }

    /// The error has any notes on why it could not.
    async fn roll_back(&mut self) -> Result<Vec<String>, Vec<String>> {
        let live = self.live.as_mut().filter(|live| live.has_checkpoint).ok_or_else(Vec::new)?;
        live.has_checkpoint = false;
        let mut notes = bounded(Some(KILL_LIMIT), live.instance.rollback()).await.flatten().map_err(|_| Vec::new())?;
        live.has_checkpoint = self.checkpoints && live.instance.has_checkpoint();
        let Some((files, old)) = live.instance.stale_files().and_then(|files| Some((files, self.live.take()?))) else {
            return Ok(notes);
        };
        // Boxed, since every cell's future would otherwise have room for it.
        notes.insert(0, Box::pin(self.transfer(old, &files)).await.map_err(|note| vec![note])?);
        Ok(notes)
    }
}
