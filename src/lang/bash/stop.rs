//! Stops a cell's commands. The shell waits for each, and so one that ignores SIGINT must not cost the variables.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::process::Moment;
use crate::process::family::Family;
use crate::runtime::unblock;

/// A quarter of the grace passes between one and the next.
const SIGNALS: [Signal; 3] = [Signal::INT, Signal::TERM, Signal::KILL];
const LONGEST_STAGE: Duration = Duration::from_secs(1);

pub(super) struct Stopper {
    family: Arc<Family>,
    since: Option<Moment>,
    began: Instant,
    stage_time: Duration,
    /// The latest of `SIGNALS` that has reached a process.
    reached: Option<usize>,
}

impl Stopper {
    /// It spares the processes from before `since`, which are earlier cells' jobs.
    pub(super) fn new(family: Arc<Family>, since: Option<Moment>, grace: Option<Duration>) -> Self {
        let stage_time = grace.map_or(LONGEST_STAGE, |grace| (grace / 4).min(LONGEST_STAGE));
        Self { family, since, began: Instant::now(), stage_time, reached: None }
    }

    /// Sends the signals that are due, and says whether the cell still had processes.
    pub(super) async fn press(&mut self, is_shell_busy: bool) -> bool {
        // The shell hears first, or it would go on to its next command.
        let shell = self.family.roles.lock().worker;
        if let Some(shell) = shell.filter(|_| is_shell_busy) {
            self.family.signal(shell, Signal::URG);
        }
        let elapsed = self.began.elapsed();
        let stage = usize::from(elapsed >= self.stage_time) + usize::from(elapsed >= self.stage_time * 2);
        // A second SIGINT would break off a program's clean-up.
        let signal = Some(SIGNALS[stage]).filter(|&signal| self.reached < Some(stage) || signal == Signal::KILL);
        let (family, since) = (self.family.clone(), self.since);
        let send = move || {
            let children = family.children_since(since).into_iter();
            children.filter(|&child| signal.is_none_or(|signal| family.signal(child, signal))).count()
        };
        let has_children = unblock(send).await > 0;
        if has_children {
            self.reached = Some(stage);
        }
        has_children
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
