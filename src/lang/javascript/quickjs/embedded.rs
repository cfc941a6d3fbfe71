//! An instance of QuickJS on a thread of the host.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::alarm::Alarm;
use super::engine;
use super::link::{ABANDONED, Command, EngineLink, Limits, Run, Sink, Work};
use super::raw;
use crate::api::error::{Error, ErrorKind, Exit};
use crate::api::options::Options;
use crate::api::variables::{VariableReply, VariableRequest};
use crate::kernel::calls::SetupTracker;
use crate::kernel::driver::Compile;
use crate::kernel::driver::task::Task;
use crate::kernel::{About, Capability, Instance, Interrupt, Job, Kernel, Launch, Reply};
use crate::lang::javascript::compile::{Columns, Compiler};
use crate::lang::javascript::encode;

pub(super) const INSTRUCTIONS: &str =
    "TypeScript and top-level `await` work. There are no files, network, processes or modules.";

/// How long a killed engine gets to end before its thread is left to itself.
const END_LIMIT: Duration = Duration::from_millis(50);

/// A few built-ins never poll for the interrupt, and a thread can't be killed.
const MAX_ABANDONED: usize = 16;

pub(super) struct QuickJs;

pub(super) struct Embedded {
    pub(super) link: Arc<EngineLink>,
    setup_tracker: SetupTracker,
    /// Fires when the thread ends.
    ended: CancellationToken,
    compiler: Compiler,
    /// The folder for files that pass to and from the engine.
    exchange: PathBuf,
}

#[async_trait]
impl Kernel for QuickJs {
    fn language(&self) -> &'static str {
        "javascript"
    }

    fn instructions(&self) -> String {
        INSTRUCTIONS.into()
    }

    fn capabilities(&self) -> Vec<Capability> {
        vec![Capability::Interrupt, Capability::Variables, Capability::Sandbox]
    }

    async fn start(&self, launch: Launch) -> Result<Box<dyn Instance>, Error> {
        if ABANDONED.load(SeqCst) >= MAX_ABANDONED {
            let message = format!(
                "{MAX_ABANDONED} killed QuickJS threads are still stuck in built-ins; wait, or set out_of_process"
            );
            return Err(Error::new(ErrorKind::TooMany, message));
        }
        let Options { max_value_bytes, max_result_bytes, max_display_bytes, max_memory_bytes, .. } =
            launch.config.options;
        let limits = Limits::new(max_value_bytes, max_result_bytes, max_display_bytes, max_memory_bytes);
        Ok(Box::new(Embedded::start(Box::new(launch.output), limits, launch.config.workspace.exchange()).await?))
    }
}

impl Embedded {
    pub(super) async fn start(sink: Box<dyn Sink>, limits: Limits, exchange: PathBuf) -> Result<Self, Error> {
        let [halt, dead, abandoned] = <[AtomicBool; 3]>::default();
        let (commands, inbox) = mpsc::channel();
        let (ready, started) = oneshot::channel();
        let ended = CancellationToken::new();
        let link = Arc::new(EngineLink { halt, alarm: Alarm::default(), dead, abandoned, sink, commands, limits });
        // It is made first, so that the thread ends even if this future is dropped.
        let instance = Self {
            link: link.clone(),
            ended: ended.clone(),
            compiler: Compiler::new(Columns::Bytes, false),
            setup_tracker: SetupTracker::new(),
            exchange,
        };
        let ending = ended.drop_guard();
        let thread = std::thread::Builder::new()
            .name("evalcell-quickjs".into())
            .stack_size(engine::THREAD_STACK)
            .spawn(move || {
                engine::serve(&link, inbox, ready);
                drop(ending);
            });
        let failed =
            |cause| Error::new(ErrorKind::StartFailed, format!("{cause}; the host may be short of memory or threads"));
        thread.map_err(|cause| failed(cause.to_string()))?;
        started.await.unwrap_or_else(|_| Err("its thread ended".into())).map_err(failed)?;
        Ok(instance)
    }

    async fn perform(&mut self, work: Work, interrupt: &Interrupt) -> Result<Reply, Exit> {
        let (reply, mut replied) = oneshot::channel();
        self.send(Command::Run(Box::new(Run { work, reply })));
        let Some(reply) = interrupt.token.run_until_cancelled(&mut replied).await else {
            self.setup_tracker.invalidate();
            let (stop, stopped) = oneshot::channel();
            self.link.halt.store(true, SeqCst);
            self.send(Command::Stop(stop));
            return self.link.ringing(stopped).await.map(|()| Reply::default()).map_err(|_| gone());
        };
        let reply = reply.map_err(|_| gone())?;
        if reply.limited {
            self.setup_tracker.invalidate();
        }
        Ok(reply)
    }

    pub(super) async fn perform_task(&mut self, mut task: Task, interrupt: &Interrupt) -> Result<Reply, Exit> {
        task.encode(encode).await;
        self.compiler.complete(&mut task, interrupt).await;
        self.perform(Work::Variables(task), interrupt).await
    }

    /// If the thread has ended, the command is dropped, and its receiver hears of that.
    fn send(&self, command: Command) {
        drop(self.link.commands.send(command));
    }

    fn end(&mut self) {
        self.link.dead.store(true, SeqCst);
        self.link.halt.store(true, SeqCst);
        self.link.alarm.ring();
        self.send(Command::End);
    }
}

fn gone() -> Exit {
    Exit::new("the engine stopped, most likely far past max_memory_bytes")
}

#[async_trait]
impl Instance for Embedded {
    async fn run(&mut self, job: Job) -> Result<Reply, Exit> {
        let scripts = match self.compiler.compile(&job).await {
            Ok(scripts) => scripts,
            Err(reply) => return Ok(*reply),
        };
        let setup = self.setup_tracker.setup(job.inputs.clone(), &job.tool_names, encode).await;
        let mut reply = self.perform(Work::Cell { scripts, setup, host: job.host }, &job.interrupt).await?;
        self.compiler.explain(job.cell, &mut reply);
        Ok(reply)
    }

    async fn variables(&mut self, request: VariableRequest, interrupt: Interrupt) -> Result<VariableReply, Exit> {
        match Task::new(request, self.exchange.clone()).await {
            Ok((task, reader)) => reader.read(self.perform_task(task, &interrupt).await?).await,
            Err(error) => Ok(VariableReply::Failed(error)),
        }
    }

    async fn exited(&mut self) -> Exit {
        self.ended.cancelled().await;
        gone()
    }

    async fn kill(&mut self) {
        self.end();
        let _ = tokio::time::timeout(END_LIMIT, self.ended.cancelled()).await;
    }

    fn about(&self) -> About {
        About { version: Some(raw::version()), ..About::default() }
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        if self.link.is_dead() && !self.ended.is_cancelled() {
            ABANDONED.fetch_add(1, SeqCst);
            self.link.abandoned.store(true, SeqCst);
        }
        self.end();
    }
}
