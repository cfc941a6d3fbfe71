//! An instance that has started, and has yet to be killed.

use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::OwnedSemaphorePermit;

use super::catalog::Entry;
use super::guard;
use super::memory::MemoryWatch;
use crate::api::error::Exit;
use crate::config::Config;
use crate::kernel::{Instance, Interrupt, Job, Reply};
use crate::process::Moment;

/// How long a runtime's end waits for an instance's `kill`, which then goes on by itself.
const DROP_LIMIT: Duration = Duration::from_secs(1);

pub(super) struct Live {
    pub(super) instance: Box<dyn Instance>,
    pub(super) memory: MemoryWatch,
    /// There is a checkpoint, and no cell has finished since it was made.
    pub(super) has_checkpoint: bool,
    has_process: bool,
    /// The built-in instances end when they are dropped, but a user's may rely on `kill`.
    needs_kill: bool,
    /// A copy that only saves the variables takes none.
    _slot: Option<OwnedSemaphorePermit>,
}

impl Live {
    pub(super) fn new(
        instance: Box<dyn Instance>,
        entry: &Entry,
        config: &Config,
        slot: Option<OwnedSemaphorePermit>,
    ) -> Self {
        Self {
            memory: MemoryWatch::new(instance.memory_gauge(), config.options.max_memory_bytes),
            has_checkpoint: false,
            has_process: instance.about().pid.is_some(),
            needs_kill: !entry.is_built_in,
            instance,
            _slot: slot,
        }
    }

    /// For an instance that only saves its variables. That takes memory, and a copy's gauge counts shared pages.
    pub(super) fn allow_saving(&mut self, config: &Config) {
        let limit = config.options.max_memory_bytes.map(|bytes| bytes.saturating_mul(2));
        self.memory = MemoryWatch::new(self.instance.memory_gauge(), limit);
    }

    /// For a request that begins now.
    pub(super) fn new_interrupt(&self) -> Interrupt {
        Interrupt { since: self.has_process.then(Moment::now), ..Interrupt::default() }
    }

    /// Returns whether it is known to be gone.
    pub(super) async fn kill(mut self) -> bool {
        let is_gone = guard::kill(&mut *self.instance).await;
        self.needs_kill = false;
        is_gone
    }
}

/// Its task has been dropped, most likely with its runtime.
impl Drop for Live {
    fn drop(&mut self) {
        if !self.needs_kill {
            return;
        }
        let mut instance = std::mem::replace(&mut self.instance, Box::new(Gone));
        let (done, ended) = std::sync::mpsc::channel();
        let kill = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let _ =
                done.send(runtime.map(|runtime| runtime.block_on(async move { guard::kill(&mut *instance).await })));
        };
        if std::thread::Builder::new().name("evalcell-kill".into()).spawn(kill).is_ok() {
            let _ = ended.recv_timeout(DROP_LIMIT);
        }
    }
}

/// Stands in the place of one that has been taken.
struct Gone;

#[async_trait]
impl Instance for Gone {
    async fn run(&mut self, _: Job) -> Result<Reply, Exit> {
        Err(Exit::new("it was killed"))
    }
}
