//! One task for each kernel of a session. It decides when the kernel starts and ends, and so it
//! alone knows what became of the state. It never asks which language it has.

use parking_lot::Mutex;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::autosave::Autosave;
use super::catalog::Entry;
use super::guard::{self, bounded};
use super::live::Live;
use super::queue::Queue;
use super::slots::KernelSlots;
use super::timeline::Timeline;
use crate::api::error::Error;
use crate::calls::{Dispatcher, KeptCalls};
use crate::config::Config;
use crate::kernel::Capability;
use crate::kernel::calls::ToolNames;
use crate::output::Output;
use crate::runtime::unblock;
use crate::sandbox::Watch;

/// How long an idle kernel has to run its exit handlers and finish its files. A compressor may need seconds.
pub(super) const SHUTDOWN_LIMIT: Duration = Duration::from_secs(5);

/// What the queue's `Operation` holds.
pub(super) type Work = Box<dyn for<'a> FnOnce(&'a mut Supervisor) -> BoxFuture<'a, ()> + Send>;

pub(super) struct Supervisor {
    pub(super) entry: Entry,
    pub(super) config: Arc<Config>,
    pub(super) kernel_slots: KernelSlots,
    pub(super) dispatcher: Arc<Dispatcher>,
    pub(super) queue: Arc<Queue>,
    /// The tool names of the latest cell, for a prelude.
    pub(super) tool_names: Arc<ToolNames>,
    /// Whether to keep a checkpoint ready at all times.
    pub(super) checkpoints: bool,
    pub(super) output: Output,
    pub(super) live: Option<Live>,
    /// With `state_dir`.
    pub(super) autosave: Option<Autosave>,
    pub(super) kept_calls: KeptCalls,
    /// With `history`.
    pub(super) timeline: Option<Arc<Mutex<Timeline>>>,
}

impl Supervisor {
    pub(super) fn new(
        entry: Entry,
        config: Arc<Config>,
        kernel_slots: KernelSlots,
        dispatcher: Arc<Dispatcher>,
        queue: Arc<Queue>,
        tool_names: Arc<ToolNames>,
    ) -> Self {
        let checkpoints =
            (config.options.checkpoint || config.options.history > 0) && entry.has(Capability::Checkpoint);
        Self {
            output: config.output(),
            entry,
            config,
            kernel_slots,
            dispatcher,
            queue,
            tool_names,
            checkpoints,
            live: None,
            autosave: None,
            kept_calls: KeptCalls::default(),
            timeline: None,
        }
    }

    pub(super) fn log_crash(&self, cause: &str) {
        let cause = self.config.redactor.of(cause.into());
        tracing::warn!(session = self.config.options.name, kernel = self.entry.name, cause, "kernel crashed");
    }

    pub(super) fn log_kill(&self, cause: &str) {
        tracing::warn!(session = self.config.options.name, kernel = self.entry.name, cause, "kernel killed");
    }

    /// Makes sure of a live kernel.
    pub(super) async fn prepare(&mut self) -> Result<(), Error> {
        if self.live.is_none() {
            let (session, kernel) = (self.config.options.name.clone(), self.entry.name.clone());
            let log_failure = |error: &Error| tracing::warn!(session, kernel, %error, "kernel failed to start");
            // Boxed, since every cell's future would otherwise have room for it.
            let live = Box::pin(self.start_with_saved()).await.inspect_err(log_failure)?;
            tracing::info!(session, kernel, pid = live.instance.about().pid, "kernel started");
            self.queue.set_instance(Some(live.instance.about()));
            self.live = Some(live);
        }
        Ok(())
    }

    /// An instance with no variables, and with an output of its own.
    pub(super) async fn start(&mut self) -> Result<Live, Error> {
        // An abandoned thread of the last instance may still write to the old output.
        let last_output = std::mem::replace(&mut self.output, self.config.output()).take_background();
        let live = self.launch().await?;
        self.output.push(crate::Stream::Stdout, last_output.as_bytes());
        Ok(live)
    }

    /// An instance with no variables, which writes to the present output.
    pub(super) async fn launch(&mut self) -> Result<Live, Error> {
        let slot = self.kernel_slots.take()?;
        let instance = guard::start(&self.entry, self.entry.launch(&self.config, self.output.clone())).await?;
        Ok(Live::new(instance, &self.entry, &self.config, Some(slot)))
    }

    /// Defines `globals` and runs `prelude`, or kills the instance.
    pub(super) async fn initialize(&mut self, mut live: Live) -> Result<Live, Error> {
        let initialized = async {
            self.define_globals(&mut live).await?;
            self.run_prelude(&mut live).await
        };
        if let Err(error) = initialized.await {
            live.kill().await;
            return Err(error);
        }
        Ok(live)
    }

    pub(super) async fn shut_down(&mut self) {
        self.shut_down_within(SHUTDOWN_LIMIT).await;
    }

    pub(super) async fn shut_down_within(&mut self, limit: Duration) {
        // Its exit handlers run now.
        let watch = self.watch_files().await;
        if let Some(live) = &mut self.live {
            let _ = bounded(Some(limit), live.instance.shutdown()).await;
            tracing::info!(session = self.config.options.name, kernel = self.entry.name, "kernel stopped");
        }
        self.kill().await;
        if let Some(watch) = watch {
            unblock(|| watch.leave()).await;
        }
    }

    /// In a sandbox: takes in the user's changes to the protected files, before the kernel can make any.
    pub(super) async fn watch_files(&mut self) -> Option<Watch> {
        let guard = self.config.sandbox()?.guard.clone();
        Some(unblock(move || guard.watch()).await)
    }

    pub(super) async fn kill(&mut self) {
        if let Some(live) = self.live.take()
            && !live.kill().await
        {
            self.queue.fate().add_survivors();
        }
        self.queue.set_instance(None);
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.queue.end();
    }
}
