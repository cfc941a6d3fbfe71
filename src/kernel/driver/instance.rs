//! A live child kernel whose driver reads JSON: Python, Node, Bun, or QuickJS out of process.

use std::io::PipeWriter;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::mpsc;

use super::channel::Channel;
use super::connection::{Connection, ToolCalls};
use super::interrupt::Interrupter;
use super::spec::{Compile, Driver};
use super::standby::Checkpoints;
use super::task::Task;
use super::wire::Op;
use crate::api::error::Exit;
use crate::api::variables::{VariableReply, VariableRequest};
use crate::config::Config;
use crate::kernel::calls::{Call, Encode, Host, SetupTracker, relay};
use crate::kernel::{About, ForkReport, Instance, Interrupt, Job, KeptCheckpoint, Launch, MemoryGauge, Reply};
use crate::process::Child;

pub(super) struct DriverInstance {
    pub(super) driver: &'static Driver,
    pub(super) connection: Connection<JsonCalls>,
    pub(super) checkpoints: Checkpoints,
    pub(super) setup_tracker: SetupTracker,
    control: Option<PipeWriter>,
    compiler: Option<Box<dyn Compile>>,
    config: Arc<Config>,
}

/// Tool calls whose answers are lines on the driver's input.
pub(super) struct JsonCalls {
    /// The running cell's gate.
    host: Option<Arc<dyn Host>>,
    encode: Encode,
    /// Results on their way to the driver. The gate's budgets bound them.
    answers: (mpsc::UnboundedSender<String>, mpsc::UnboundedReceiver<String>),
}

impl JsonCalls {
    fn new(encode: Encode) -> Self {
        Self { host: None, encode, answers: mpsc::unbounded_channel() }
    }
}

impl ToolCalls for JsonCalls {
    fn begin(&mut self, call: Call) -> Option<String> {
        let later = self.answers.0.clone();
        relay(self.host.as_ref(), call, self.encode, move |answer| drop(later.send(answer)))
    }

    async fn next_answer(&mut self) -> Option<String> {
        self.answers.1.recv().await
    }
}

impl DriverInstance {
    pub(super) fn new(
        driver: &'static Driver,
        child: Child,
        channel: Channel,
        control: Option<PipeWriter>,
        launch: &Launch,
    ) -> Self {
        let max_bytes = launch.config.options.max_total_result_bytes;
        Self {
            driver,
            connection: Connection::new(child, channel, JsonCalls::new(driver.encode), max_bytes),
            checkpoints: Checkpoints::new(driver.copy_helper.unwrap_or_default()),
            setup_tracker: SetupTracker::new(),
            control,
            compiler: driver.compiler.map(|new| new()),
            config: launch.config.clone(),
        }
    }

    async fn exchange(&mut self, op: Op<'_>, interrupt: &Interrupt) -> Result<Reply, Exit> {
        self.checkpoints.begin_request();
        let id = self.connection.channel.request(op);
        let reply = tokio::select! {
            biased;
            () = interrupt.requested() => None,
            reply = self.connection.reply() => Some(reply),
        };
        self.connection.calls.host = None;
        self.checkpoints.end_request(reply.is_none());
        if let Some(reply) = reply {
            return reply;
        }
        self.setup_tracker.invalidate();
        let control = self.control.as_mut().filter(|_| self.connection.ready.control);
        let mut reply = Interrupter::new(&mut self.connection, self.driver.force, control, interrupt).stop(id).await?;
        reply.notes.extend(self.checkpoints.advice());
        Ok(reply)
    }
}

#[async_trait]
impl Instance for DriverInstance {
    async fn run(&mut self, job: Job) -> Result<Reply, Exit> {
        let scripts = match &mut self.compiler {
            Some(compiler) => match compiler.scripts(&job).await {
                Ok(scripts) => Some(scripts),
                Err(reply) => return Ok(*reply),
            },
            None => None,
        };
        let setup = self.setup_tracker.setup(job.inputs.clone(), &job.tool_names, self.driver.encode).await;
        let op = match scripts {
            Some(scripts) => Op::Scripts { scripts, setup },
            None => Op::Run {
                cell: job.cell,
                code: job.code().into(),
                typescript: job.typescript,
                setup,
                stdin: job.stdin().map(Into::into),
            },
        };
        self.connection.calls.host = Some(job.host.clone());
        let mut reply = self.exchange(op, &job.interrupt).await?;
        if let Some(compiler) = &self.compiler {
            compiler.explain(job.cell, &mut reply);
        }
        Ok(reply)
    }

    async fn variables(&mut self, request: VariableRequest, interrupt: Interrupt) -> Result<VariableReply, Exit> {
        let (mut task, reader) = match Task::new(request, self.config.workspace.exchange()).await {
            Ok(made) => made,
            Err(error) => return Ok(VariableReply::Failed(error)),
        };
        task.encode(self.driver.encode).await;
        if let Some(compiler) = &self.compiler {
            compiler.complete(&mut task, &interrupt).await;
        }
        reader.read(self.exchange(Op::Variables { task }, &interrupt).await?).await
    }

    async fn exited(&mut self) -> Exit {
        self.connection.exited().await
    }

    async fn shutdown(&mut self) {
        self.connection.shutdown().await;
    }

    async fn kill(&mut self) {
        self.connection.kill().await;
    }

    fn about(&self) -> About {
        self.connection.about()
    }

    fn memory_gauge(&self) -> Option<MemoryGauge> {
        let limit = self.config.options.max_memory_bytes.unwrap_or(0);
        (!self.driver.limits_memory).then(|| self.connection.tree().memory_gauge(limit))
    }

    async fn checkpoint(&mut self) -> Result<(), String> {
        self.checkpoints.make(&mut self.connection).await
    }

    fn has_checkpoint(&self) -> bool {
        self.connection.tree().standby().is_some()
    }

    async fn is_checkpoint_stale(&mut self) -> bool {
        !self.has_checkpoint() || self.checkpoints.is_stale(&mut self.connection).await
    }

    fn keep_checkpoint(&mut self) -> Option<KeptCheckpoint> {
        KeptCheckpoint::of(self.connection.tree())
    }

    async fn suspend(&mut self) -> bool {
        self.connection.tree().clone().kill_working().await
    }

    fn choose_checkpoint(&mut self, kept: &KeptCheckpoint) -> bool {
        let tree = self.connection.tree();
        let Some(standby) = kept.standby_in(tree) else { return false };
        tree.replace_standby(Some(standby));
        self.checkpoints.begin_undo();
        true
    }

    async fn flush_files(&mut self) {
        if self.driver.copy_helper.is_some() {
            self.connection.channel.request(Op::Flush);
            let _ = self.connection.reply().await;
        }
    }

    fn stale_files(&mut self) -> Option<String> {
        self.connection.ready.copy.stale_files.take()
    }

    fn fork_report(&mut self) -> ForkReport {
        let copy = &mut self.connection.ready.copy;
        ForkReport { skipped: std::mem::take(&mut copy.lost_threads), notes: copy.take_notes() }
    }

    #[cfg(target_os = "linux")]
    async fn fork(&mut self, launch: Launch, moves: bool) -> Result<Box<dyn Instance>, crate::Error> {
        let failed =
            |cause| crate::Error::new(crate::ErrorKind::StartFailed, format!("the fork did not start: {cause}"));
        Ok(Box::new(self.forked(&launch, moves).await.map_err(failed)?))
    }

    async fn discard_checkpoint(&mut self) {
        self.connection.tree().replace_standby(None);
    }

    async fn rollback(&mut self) -> Result<Vec<String>, Exit> {
        self.connection.calls = JsonCalls::new(self.driver.encode);
        self.setup_tracker.invalidate();
        self.checkpoints.take_over(&mut self.connection).await
    }
}
