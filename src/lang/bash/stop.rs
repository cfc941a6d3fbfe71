//! Stops a cell's commands. The shell waits for each, and so one that ignores SIGINT must not cost the variables.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::process::{Moment, ProcessTree, Signal};

/// A quarter of the grace passes between one and the next.
const SIGNALS: [Signal; 3] = [Signal::INT, Signal::TERM, Signal::KILL];
const LONGEST_STAGE: Duration = Duration::from_secs(1);

pub(super) fn stage_time(grace: Option<Duration>) -> Duration {
    grace.map_or(LONGEST_STAGE, |grace| (grace / 4).min(LONGEST_STAGE))
}

pub(super) struct Stopper {
    tree: Arc<ProcessTree>,
    since: Option<Moment>,
    /// It exists while the cell's `EXIT` trap runs.
    cleanup_file: PathBuf,
    began: Instant,
    stage_time: Duration,
    /// The latest of `SIGNALS` that has reached a process.
    reached: Option<usize>,
}

impl Stopper {
    /// It spares the processes from before `since`, which are earlier cells' jobs.
    pub(super) fn new(
        tree: Arc<ProcessTree>,
        since: Option<Moment>,
        cleanup_file: PathBuf,
        grace: Option<Duration>,
    ) -> Self {
        Self { tree, since, cleanup_file, began: Instant::now(), stage_time: stage_time(grace), reached: None }
    }

    /// Sends the signals that are due, and says whether the cell still had processes.
    pub(super) async fn press(&mut self, is_shell_busy: bool) -> bool {
        let elapsed = self.began.elapsed();
        let stage = usize::from(elapsed >= self.stage_time) + usize::from(elapsed >= self.stage_time * 2);
        // The shell hears first, or it would go on to its next command.
        if is_shell_busy {
            self.tree.signal_worker(Signal::URG);
            // It ignores a signal from before the cell began. Once there are processes, the cell has.
            if self.tree.signal_children(self.since, None).await == 0 {
                return false;
            }
            self.tree.signal_worker(Signal::URG);
        }
        // A second SIGINT would break off a program's clean-up.
        let signal = Some(SIGNALS[stage]).filter(|&signal| self.reached < Some(stage) || signal == Signal::KILL);
        let cleanup_file = self.cleanup_file.clone();
        // So would a first one that reached the commands of the `EXIT` trap.
        let choose = move || signal.filter(|&signal| signal != Signal::INT || !cleanup_file.exists());
        let (count, sent) = self.tree.signal_children_with(self.since, choose).await;
        if count > 0 && sent.is_some() {
            self.reached = Some(stage);
        }
        count > 0
    }

    /// How long to wait before the next [`press`](Self::press).
    pub(super) fn pause(&self) -> Duration {
        (self.began.elapsed() / 4).clamp(Duration::from_millis(2), Duration::from_millis(25))
    }

    pub(super) fn note(&self) -> Option<String> {
        let fate = ["interrupted", "ended with SIGTERM", "killed"][self.reached?];
        Some(format!("The processes that this cell started were {fate}."))
    }
}
