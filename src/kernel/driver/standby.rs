//! Checkpoints: a copy of the worker that waits, and takes over at a signal.

use rustix::process::Signal;

use super::instance::Process;
use super::wire::Op;
use crate::api::error::Exit;

const MAX_NAMED_THREADS: usize = 8;
const MAX_EXITS: usize = 4096;

/// What the host knows of a kernel's standbys.
#[derive(Default)]
pub(super) struct Checkpoints {
    unsent_helper: &'static str,
    /// The process has threads or signal handlers, which can change its memory between cells.
    may_go_stale: bool,
    /// Rollbacks since a cell last began. Only the first can be that cell's doing.
    pub(super) rollbacks_in_a_row: u32,
    /// The process is a standby that took over, or a fork.
    pub(super) is_copy: bool,
    /// Cells that had to be stopped since one last ended by itself.
    pub(super) hangs_in_a_row: u32,
    /// The threads that rollbacks and forks have lost.
    lost_threads: Vec<String>,
    /// The id and wait status of each process that has ended since the last checkpoint was asked for.
    exits: Vec<(i32, i32)>,
}

impl Checkpoints {
    pub(super) fn new(helper: &'static str) -> Self {
        Self { unsent_helper: helper, ..Self::default() }
    }

    /// The driver keeps it, so it is sent once.
    pub(super) fn unsent_helper(&mut self) -> Option<String> {
        Some(std::mem::take(&mut self.unsent_helper)).filter(|helper| !helper.is_empty()).map(Into::into)
    }

    pub(super) fn remember_exit(&mut self, pid: i32, status: i32) {
        if self.exits.len() < MAX_EXITS {
            self.exits.push((pid, status));
        }
    }

    pub(super) fn remember_lost(&mut self, names: impl IntoIterator<Item = String>) {
        for name in names {
            if self.lost_threads.len() < MAX_NAMED_THREADS && !self.lost_threads.contains(&name) {
                self.lost_threads.push(name);
            }
        }
    }

    #[cfg(target_os = "linux")]
    pub(super) fn lost_threads(&self) -> &[String] {
        &self.lost_threads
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
}

impl Process {
    /// The last standby stays until the new one is there, in case the worker dies meanwhile.
    pub(super) async fn make_standby(&mut self) -> Result<(), String> {
        let old = self.family().standby();
        let helper = self.checkpoints.unsent_helper();
        self.checkpoints.exits.clear();
        self.channel.request(Op::Checkpoint { helper });
        let reply = self.answer().await.map_err(|exit| format!("the kernel died: {exit}"))?;
        self.checkpoints.may_go_stale = reply.data.as_str() == "true";
        let fault = match reply.error {
            Some(error) => error.message,
            None if self.family().standby().is_none_or(|new| Some(new) == old) => {
                "its processes are out of the host's reach".into()
            }
            None => return Ok(()),
        };
        self.family().replace_standby(None);
        Err(fault)
    }

    pub(super) async fn is_standby_stale(&mut self) -> bool {
        if self.family().standby().is_none() {
            return true;
        }
        if !self.checkpoints.may_go_stale {
            return false;
        }
        self.channel.request(Op::IsStale);
        !self.answer().await.is_ok_and(|reply| reply.data.as_str() == "false")
    }

    /// Has the standby take over, and gives notes on what did not come back as it was.
    pub(super) async fn take_over(&mut self) -> Result<Vec<String>, Exit> {
        let advice = self.checkpoints.advice();
        let mut had_children = false;
        // Threads come back, and so does one that kills the kernel, perhaps before the standby has greeted.
        let mut has_threads = self.ready.copy.has_threads;
        loop {
            self.checkpoints.rollbacks_in_a_row += 1;
            let signal = match self.checkpoints.rollbacks_in_a_row {
                2 if has_threads => Signal::USR2,
                3.. if has_threads => return Err(Exit::new("a thread keeps killing the kernel")),
                _ => Signal::USR1,
            };
            had_children |= self.kill_working().await;
            // The keeper reports each child's exit as it reaps it.
            self.await_reaping().await;
            self.drain().await;
            let worker = self.family().wake_standby(signal).ok_or(Exit::new("the standby is gone"))?;
            self.expect_worker(worker);
            if self.handshake().await.is_ok() {
                break;
            }
            has_threads = true;
        }
        let exits = self.checkpoints.exits.clone();
        if !exits.is_empty() {
            self.channel.request(Op::Exits { exits });
            // If a thread kills it again at once, its own standby is still there for the next request.
            let _ = self.answer().await;
        }
        // Its own standby is from before it mended itself.
        self.checkpoints.may_go_stale = true;
        self.checkpoints.is_copy = true;
        let copy = &mut self.ready.copy;
        self.checkpoints.remember_lost(copy.lost_threads.drain(..).map(|thread| thread.name));
        let children = had_children.then(|| "The rollback ended the kernel's child processes.".to_owned());
        Ok(copy.take_notes().into_iter().chain(children).chain(advice).collect())
    }
}
