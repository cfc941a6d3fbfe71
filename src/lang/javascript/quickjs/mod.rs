//! QuickJS inside the host, each instance on a thread of its own.

mod alarm;
mod engine;
mod locale;
mod natives;
mod raw;
mod worker;

use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use self::alarm::Alarm;
use self::engine::{Command, Run, Work};
pub use self::worker::run_worker;
use super::compile::{Columns, Compiler};
use crate::api::chunk::Stream;
use crate::api::error::{Error, ErrorKind, Exit};
use crate::api::options::{Options, size};
use crate::api::variables::{VariableReply, VariableRequest};
use crate::kernel::calls::SetupTracker;
use crate::kernel::driver::task::Task;
use crate::kernel::driver::{Compile, DriverKernel};
use crate::kernel::{About, Capability, Instance, Interrupt, Job, Kernel, Launch, Reply};
use crate::lang::BuiltIn;
use crate::output::{Display, Output};

const INSTRUCTIONS: &str = "TypeScript and top-level `await` work. There are no files, network, processes or modules.";
const DEFAULT_MEMORY_BYTES: u64 = 256 << 20;
/// How long a killed engine gets to end before its thread is left to itself.
const END_LIMIT: Duration = Duration::from_millis(50);
/// A few built-ins never poll for the interrupt, and a thread can't be killed.
const MAX_ABANDONED: usize = 16;

static ABANDONED: AtomicUsize = AtomicUsize::new(0);

pub(in crate::lang) static QUICKJS: BuiltIn = BuiltIn {
    name: "quickjs",
    aliases: &["js", "javascript", "ts", "typescript"],
    typescript_aliases: &["ts", "typescript"],
    language: &super::LANGUAGE,
    make: |options| {
        if options.out_of_process { Arc::new(DriverKernel::new(&worker::DRIVER)) } else { Arc::new(QuickJs) }
    },
    download: None,
};

struct QuickJs;

/// Where an engine's output goes. Both methods may block.
trait Sink: Send + Sync {
    fn write(&self, stream: Stream, bytes: &[u8]);
    fn display(&self, display: Display);
}

impl Sink for Output {
    fn write(&self, stream: Stream, bytes: &[u8]) {
        self.blocking_write(stream, bytes);
    }

    fn display(&self, display: Display) {
        self.push_display(display);
        futures_executor::block_on(self.room());
    }
}

/// What an instance shares with its thread.
struct EngineLink {
    /// Stops whatever runs, until the engine has taken a [`Command::Stop`].
    halt: AtomicBool,
    alarm: Alarm,
    dead: AtomicBool,
    /// Counted in [`ABANDONED`] until the thread drops its share.
    abandoned: AtomicBool,
    sink: Box<dyn Sink>,
    commands: mpsc::Sender<Command>,
    limits: Limits,
}

/// In bytes.
struct Limits {
    value: u64,
    result: u64,
    display: u64,
    memory: Option<u64>,
}

impl Limits {
    fn new(value: u64, result: u64, display: u64, max_memory_bytes: Option<u64>) -> Self {
        Self {
            value,
            result,
            display,
            memory: Some(max_memory_bytes.unwrap_or(DEFAULT_MEMORY_BYTES)).filter(|&bytes| bytes > 0),
        }
    }

    fn heap(&self) -> usize {
        self.memory.map_or(usize::MAX, size)
    }
}

impl EngineLink {
    fn is_dead(&self) -> bool {
        self.dead.load(SeqCst)
    }

    /// Waits for `halted`, and meanwhile has the engine look at [`halt`](Self::halt) again and again.
    async fn ringing<T>(&self, halted: impl Future<Output = T>) -> T {
        let mut halted = std::pin::pin!(halted);
        loop {
            self.alarm.ring();
            if let Ok(done) = tokio::time::timeout(Duration::from_millis(5), &mut halted).await {
                return done;
            }
        }
    }
}

impl Drop for EngineLink {
    fn drop(&mut self) {
        if *self.abandoned.get_mut() {
            ABANDONED.fetch_sub(1, SeqCst);
        }
    }
}

struct Embedded {
    link: Arc<EngineLink>,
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
        Ok(Box::new(Embedded::start(Box::new(launch.output), limits, launch.config.exchange()).await?))
    }
}

impl Embedded {
    async fn start(sink: Box<dyn Sink>, limits: Limits, exchange: PathBuf) -> Result<Self, Error> {
        let [halt, dead, abandoned] = <[AtomicBool; 3]>::default();
        let (commands, inbox) = mpsc::channel();
        let (ready, started) = oneshot::channel();
        let ended = CancellationToken::new();
        let link = Arc::new(EngineLink { halt, alarm: Alarm::default(), dead, abandoned, sink, commands, limits });
        // It is made first, so that the thread ends even if this future is dropped.
        let instance = Self {
            link: link.clone(),
            ended: ended.clone(),
            compiler: Compiler::new(Columns::Bytes),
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

    async fn perform_task(&mut self, mut task: Task, interrupt: &Interrupt) -> Result<Reply, Exit> {
        task.encode(super::encode).await;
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
        let setup = self.setup_tracker.setup(&job, super::encode).await;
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
