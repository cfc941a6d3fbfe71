//! QuickJS inside the host, each instance on a thread of its own.

mod engine;
mod natives;
mod raw;
#[cfg(feature = "cli")]
mod worker;

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use self::engine::{Command, Run, Work};
#[cfg(feature = "cli")]
pub use self::worker::run_worker;
use crate::api::error::{Error, ErrorKind};
use crate::api::options::{Options, size};
use crate::api::outcome::{Bundle, Stream};
use crate::kernel::calls::Briefing;
use crate::kernel::{About, Capability, Exit, Instance, Job, Kernel, Launch, Reply};
use crate::lang::javascript::compile::{Columns, Notebook};
use crate::output::Output;

const DEFAULT_MEMORY_BYTES: u64 = 256 << 20;
/// How long a killed engine gets to end before its thread is left to itself.
const END_LIMIT: Duration = Duration::from_millis(50);
/// A few built-ins never poll for the interrupt, and a thread can't be killed.
const MAX_ABANDONED: usize = 16;

static ABANDONED: AtomicUsize = AtomicUsize::new(0);

pub(crate) struct QuickJs;

/// Where an engine's output goes. Both methods may block.
trait Sink: Send + Sync {
    fn write(&self, stream: Stream, bytes: &[u8]);
    /// `None` is one that was too large.
    fn display(&self, bundle: Option<Bundle>);
}

impl Sink for Output {
    fn write(&self, stream: Stream, bytes: &[u8]) {
        self.blocking_write(stream, bytes);
    }

    fn display(&self, bundle: Option<Bundle>) {
        self.push_display(bundle);
        futures_executor::block_on(self.room());
    }
}

/// What an instance shares with its thread.
struct Shared {
    /// Stops whatever runs, until the engine has taken a [`Command::Stop`].
    halt: AtomicBool,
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

impl Shared {
    fn is_dead(&self) -> bool {
        self.dead.load(SeqCst)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if *self.abandoned.get_mut() {
            ABANDONED.fetch_sub(1, SeqCst);
        }
    }
}

struct Embedded {
    shared: Arc<Shared>,
    briefing: Briefing,
    /// Fires when the thread ends.
    ended: CancellationToken,
    notebook: Notebook,
}

#[async_trait]
impl Kernel for QuickJs {
    fn language(&self) -> &'static str {
        "javascript"
    }

    fn instructions(&self) -> String {
        "TypeScript and top-level `await` work. There are no files, network, processes or modules.".into()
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
        let Options { max_value_bytes, max_result_bytes, max_display_bytes, max_memory_bytes, .. } = *launch.options;
        let limits = Limits::new(max_value_bytes, max_result_bytes, max_display_bytes, max_memory_bytes);
        Ok(Box::new(Embedded::start(Box::new(launch.output), limits).await?))
    }
}

impl Embedded {
    async fn start(sink: Box<dyn Sink>, limits: Limits) -> Result<Self, Error> {
        let [halt, dead, abandoned] = <[AtomicBool; 3]>::default();
        let ((commands, inbox), (ready, started), ended) =
            (mpsc::channel(), oneshot::channel(), CancellationToken::new());
        let shared = Arc::new(Shared { halt, dead, abandoned, sink, commands, limits });
        // It is made first, so that the thread ends even if this future is dropped.
        let instance = Self {
            shared: shared.clone(),
            ended: ended.clone(),
            notebook: Notebook::new(Columns::Bytes),
            briefing: Briefing::new(),
        };
        let (theirs, ending) = (shared, ended.drop_guard());
        let thread = std::thread::Builder::new()
            .name("evalcell-quickjs".into())
            .stack_size(engine::THREAD_STACK)
            .spawn(move || {
                engine::serve(&theirs, &inbox, ready);
                drop(ending);
            });
        let failed =
            |cause| Error::new(ErrorKind::StartFailed, format!("{cause}; the host may be short of memory or threads"));
        thread.map_err(|cause| failed(cause.to_string()))?;
        started.await.unwrap_or_else(|_| Err("its thread ended".into())).map_err(failed)?;
        Ok(instance)
    }

    async fn work(&mut self, job: &Job) -> Result<Work, Box<Reply>> {
        if let Some(chore) = &job.chore {
            let chore = self.notebook.equip(chore, job).await;
            return Ok(Work::Chore { file: chore["file"].as_str().map(Into::into), json: chore.to_string() });
        }
        let scripts = self.notebook.compile(job).await?;
        let setup = self.briefing.setup(job);
        let setup = if setup.roster.is_none() && setup.inputs.is_none() {
            String::new()
        } else {
            serde_json::to_string(&setup).unwrap_or_default()
        };
        Ok(Work::Cell { scripts, setup })
    }

    /// If the thread has ended, the command is dropped, and its receiver hears of that.
    fn send(&self, command: Command) {
        drop(self.shared.commands.send(command));
    }

    fn end(&mut self) {
        self.shared.dead.store(true, SeqCst);
        self.shared.halt.store(true, SeqCst);
        self.send(Command::End);
    }
}

fn gone() -> Exit {
    Exit::new("the engine stopped, most likely far past max_memory_bytes")
}

#[async_trait]
impl Instance for Embedded {
    async fn run(&mut self, job: Job) -> Result<Reply, Exit> {
        let work = match self.work(&job).await {
            Ok(work) => work,
            Err(reply) => return Ok(*reply),
        };
        let (reply, mut replied) = oneshot::channel();
        self.send(Command::Run(Box::new(Run { work, host: job.host.clone(), reply })));
        let Some(reply) = job.interrupt.run_until_cancelled(&mut replied).await else {
            self.briefing.doubt();
            let (stop, stopped) = oneshot::channel();
            self.shared.halt.store(true, SeqCst);
            self.send(Command::Stop(stop));
            return stopped.await.map(|()| Reply::default()).map_err(|_| gone());
        };
        let mut reply = reply.map_err(|_| gone())?;
        if reply.limited {
            self.briefing.doubt();
        }
        self.notebook.explain(job.cell, &mut reply);
        Ok(reply)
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
        if self.shared.is_dead() && !self.ended.is_cancelled() {
            ABANDONED.fetch_add(1, SeqCst);
            self.shared.abandoned.store(true, SeqCst);
        }
        self.end();
    }
}
