//! Checkpoints: a copy of the worker that waits, and takes over at a signal.

use super::connection::{Connection, ToolCalls};
use super::wire::Op;
use crate::api::error::Exit;
use crate::process::Signal;

const MAX_NAMED_THREADS: usize = 8;

/// What the host knows of a kernel's standbys.
#[derive(Default)]
pub(super) struct Checkpoints {
    unsent_helper: &'static str,
    /// The process has threads or signal handlers, which can change its memory between cells.
    may_go_stale: bool,
    /// Rollbacks since a cell last began. Only the first can be that cell's doing.
    rollbacks_in_a_row: u32,
    /// The next rollback is an undo, which has put back the files.
    is_undoing: bool,
    /// The process is a standby that took over, or a fork.
    is_copy: bool,
    /// Cells that had to be stopped since one last ended by itself.
    hangs_in_a_row: u32,
    /// The threads that rollbacks and forks have lost.
    lost_threads: Vec<String>,
}

impl Checkpoints {
    pub(super) fn new(helper: &'static str) -> Self {
        Self { unsent_helper: helper, ..Self::default() }
    }

    /// The driver keeps it, so it is sent once.
    pub(super) fn unsent_helper(&mut self) -> Option<String> {
        Some(std::mem::take(&mut self.unsent_helper)).filter(|helper| !helper.is_empty()).map(Into::into)
    }

    pub(super) fn begin_request(&mut self) {
        self.rollbacks_in_a_row = 0;
    }

    pub(super) fn begin_undo(&mut self) {
        self.rollbacks_in_a_row = 0;
        self.is_undoing = true;
    }

    pub(super) fn end_request(&mut self, has_hung: bool) {
        self.hangs_in_a_row = if has_hung { self.hangs_in_a_row.saturating_add(1) } else { 0 };
    }

    /// Marks the process as a fork of `parent` that lacks the threads in `lost`.
    #[cfg(target_os = "linux")]
    pub(super) fn inherit(&mut self, parent: &Self, lost: impl Iterator<Item = String>) {
        self.is_copy = true;
        self.remember_lost(lost.chain(parent.lost_threads.iter().cloned()));
    }

    fn remember_lost(&mut self, names: impl IntoIterator<Item = String>) {
        for name in names {
            if self.lost_threads.len() < MAX_NAMED_THREADS && !self.lost_threads.contains(&name) {
                self.lost_threads.push(name);
            }
        }
    }

    /// For a cell that hung or crashed. A retry would meet the same missing thread.
    pub(super) fn advice(&self) -> Option<String> {
        if !self.lost_threads.is_empty() {
            let names = self.lost_threads.join(", ");
            return Some(format!(
                "An earlier rollback or fork lost threads ({names:.500}), which may be the cause. If so, `reset` the kernel."
            ));
        }
        // A library may also depend on the process id, or on a child process.
        (self.is_copy && self.hangs_in_a_row > 1).then(|| {
            "If this worked before the last rollback or fork, a library did not survive that: `reset` the kernel."
                .into()
        })
    }

    /// The last standby stays until the new one is there, in case the worker dies meanwhile.
    pub(super) async fn make(&mut self, connection: &mut Connection<impl ToolCalls>) -> Result<(), String> {
        let old = connection.tree().standby();
        let helper = self.unsent_helper();
        connection.exits.clear();
        connection.channel.request(Op::Checkpoint { helper });
        let reply = connection.reply().await.map_err(|exit| format!("the kernel died: {exit}"))?;
        self.may_go_stale = reply.data.as_str() == "true";
        let fault = match reply.error {
            Some(error) => error.message,
            None if connection.tree().standby().is_none_or(|new| Some(new) == old) => {
                "its processes are out of the host's reach".into()
            }
            None => return Ok(()),
        };
        connection.tree().replace_standby(None);
        Err(fault)
    }

    pub(super) async fn is_stale(&mut self, connection: &mut Connection<impl ToolCalls>) -> bool {
        if !self.may_go_stale {
            return false;
        }
        connection.channel.request(Op::IsStale);
        !connection.reply().await.is_ok_and(|reply| reply.data.as_str() == "false")
    }

    /// Has the standby take over, and gives notes on what did not come back as it was.
    pub(super) async fn take_over(&mut self, connection: &mut Connection<impl ToolCalls>) -> Result<Vec<String>, Exit> {
        let is_undo = std::mem::take(&mut self.is_undoing);
        let advice = self.advice().filter(|_| !is_undo);
        let mut had_children = false;
        // Threads come back, and so does one that kills the kernel, perhaps before the standby has greeted.
        let mut has_threads = connection.ready.copy.has_threads;
        loop {
            self.rollbacks_in_a_row += 1;
            let signal = match self.rollbacks_in_a_row {
                2 if has_threads => Signal::USR2,
                3.. if has_threads => return Err(Exit::new("a thread keeps killing the kernel")),
                _ if is_undo => Signal::WINCH,
                _ => Signal::USR1,
            };
            // The keeper reports each child's exit as it reaps it.
            had_children |= connection.tree().clone().kill_working().await;
            connection.drain().await;
            let worker = connection.tree().wake_standby(signal).ok_or(Exit::new("the standby is gone"))?;
            connection.expect_worker(worker);
            if connection.handshake().await.is_ok() {
                break;
            }
            has_threads = true;
        }
        let exits = connection.exits.clone();
        if !exits.is_empty() {
            connection.channel.request(Op::Exits { exits });
            // If a thread kills it again at once, its own standby is still there for the next request.
            let _ = connection.reply().await;
        }
        // Its own standby is from before it repaired itself.
        self.may_go_stale = true;
        self.is_copy = true;
        let copy = &mut connection.ready.copy;
        self.remember_lost(copy.lost_threads.drain(..).map(|thread| thread.name));
        let children = had_children.then(|| "The rollback ended the kernel's child processes.".to_owned());
        Ok(copy.take_notes().into_iter().chain(children).chain(advice).collect())
    }
}
