//! Both sides of `out_of_process`: how the child is started, and the embedded kernel behind the wire.

use std::io::{self, BufRead};
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use rustix::stdio::{stderr, stdout};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::mpsc;

use super::embedded::{Embedded, INSTRUCTIONS};
use super::link::{Command, Limits, Sink};
use crate::api::chunk::Stream;
use crate::api::error::Exit;
use crate::json_repair::mark_large_integers;
use crate::kernel::calls::{self, Call, CallResult, Data, Deliver, Host, ToolNames};
use crate::kernel::driver::wire::{self, Boot, Message, Op, Ready, Request};
use crate::kernel::driver::{Driver, Force, frame};
use crate::kernel::{ChildSpec, Instance, Interrupt, Job, Launch, Reply};
use crate::lang::javascript::encode;
use crate::output::Display;

pub(super) static DRIVER: Driver = Driver {
    language: "javascript",
    instructions: INSTRUCTIONS,
    child,
    skips_shim: false,
    modules: &[],
    settings: |_| json!({}),
    force: Force::None,
    // The child compiles and encodes for its own engine.
    encode: Data::plain,
    compiler: None,
    copy_helper: None,
    limits_memory: true,
    takes_stdin: false,
    template: None,
};

fn child(launch: &Launch) -> ChildSpec {
    let hint = "install the evalcell program, or name it with worker_command";
    let mut spec = ChildSpec::new("evalcell").args(["worker"]).install_hint(hint);
    if let Some(command) = &launch.config.options.worker_command {
        spec.command = command.words().iter().map(Into::into).collect();
    }
    spec
}

/// Serves as the child of the `out_of_process` option, on the standard streams, until the input ends.
///
/// A program that names itself in [`worker_command`](crate::Options::worker_command) calls this when its
/// last argument is `worker`, before it reads or prints anything, and then exits. It blocks, and needs no runtime.
///
/// ```no_run
/// if std::env::args().next_back().as_deref() == Some("worker") {
///     std::process::exit(i32::from(evalcell::run_worker().is_err()));
/// }
/// ```
///
/// # Errors
/// If the input is not from a host, or the engine ends.
pub fn run_worker() -> io::Result<()> {
    // On a thread of its own, since the caller's may be a runtime's.
    let run = || tokio::runtime::Builder::new_current_thread().enable_time().build()?.block_on(serve());
    std::thread::Builder::new().spawn(run)?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// The host's lines. Answers to tool calls go straight to the engine.
struct Input {
    lines: mpsc::Receiver<String>,
    engine: std::sync::mpsc::Sender<Command>,
}

impl Input {
    /// `None` at the end. Dropping the future loses nothing.
    async fn next_request(&mut self) -> Option<String> {
        #[derive(Deserialize)]
        struct CallResult {
            answer: u64,
            data: Data,
        }
        loop {
            let line = self.lines.recv().await?;
            if !line.starts_with("{\"answer\":") {
                return Some(line);
            }
            // An error has no data to encode.
            let result = serde_json::from_str(&mark_large_integers(&line))
                .map(|CallResult { answer, data }| calls::answer(answer, Ok(data.value), encode));
            drop(self.engine.send(Command::Answer(result.unwrap_or(line))));
        }
    }
}

async fn serve() -> io::Result<()> {
    let (sender, mut lines) = mpsc::channel(1);
    std::thread::spawn(move || {
        io::stdin().lock().lines().map_while(Result::ok).try_for_each(|line| sender.blocking_send(line))
    });
    let boot: Boot = serde_json::from_str(&lines.recv().await.unwrap_or_default())?;
    let limits =
        Limits::new(boot.max_value_bytes, boot.max_result_bytes, boot.max_display_bytes, boot.max_memory_bytes);
    let host = Arc::new(Forward(boot.marker.clone()));
    let starting = Embedded::start(Box::new(Forward(boot.marker)), limits, std::env::temp_dir());
    let mut instance = starting.await.map_err(io::Error::other)?;
    let ready = Ready {
        wire: wire::VERSION,
        pid: rustix::process::getpid().as_raw_pid(),
        version: instance.about().version,
        path: std::env::current_exe().ok(),
        ..Ready::default()
    };
    host.send(stdout(), &Message::Ready(ready))?;

    let mut input = Input { lines, engine: instance.link.commands.clone() };
    let mut tool_names = Arc::default();
    let mut next = input.next_request().await;
    while let Some(line) = next {
        let Request { id, op } = serde_json::from_str(&mark_large_integers(&line))?;
        let interrupt = Interrupt::default();
        let mut early = None;
        let reply = {
            let mut work = std::pin::pin!(perform(&mut instance, op, &mut tool_names, &host, interrupt.clone()));
            tokio::select! {
                biased;
                reply = &mut work => reply,
                // Only a stop, or the end, comes while a cell runs.
                line = input.next_request() => {
                    early = Some(line);
                    interrupt.token.cancel();
                    work.await
                }
            }
        };
        let reply = reply.map_err(io::Error::other)?;
        host.send(stderr(), &id)?;
        host.send(stdout(), &Message::Done(id, Box::new(reply)))?;
        next = if let Some(line) = early {
            line
        } else {
            tokio::select! {
                line = input.next_request() => line,
                exit = instance.exited() => return Err(io::Error::other(exit)),
            }
        };
    }
    Ok(())
}

async fn perform(
    instance: &mut Embedded,
    op: Op<'_>,
    tool_names: &mut Arc<ToolNames>,
    host: &Arc<Forward>,
    interrupt: Interrupt,
) -> Result<Reply, Exit> {
    match op {
        Op::Run { cell, code, typescript, setup, .. } => {
            if let Some(names) = setup.tool_names {
                *tool_names = names;
            }
            let job = Job::new(code.into(), typescript, interrupt, tool_names.clone(), host.clone());
            instance.run(job.for_cell(cell, setup.inputs.map(|data| data.value), None)).await
        }
        Op::Variables { task } => instance.perform_task(task, &interrupt).await,
        _ => Ok(Reply::default()),
    }
}

/// Sends output and calls to the real host, whose answers come as lines of their own. It has the marker.
#[derive(Debug)]
struct Forward(String);

impl Host for Forward {
    fn request(self: Arc<Self>, call: Call, _: Deliver) -> Option<CallResult> {
        self.send(stdout(), &Message::Call(call)).err().map(|cause| Err(cause.into()))
    }
}

impl Sink for Forward {
    fn write(&self, stream: Stream, bytes: &[u8]) {
        drop(write_all(if stream == Stream::Stdout { stdout() } else { stderr() }, bytes));
    }

    fn display(&self, display: Display) {
        drop(self.send(stdout(), &Message::Display(display)));
    }
}

impl Forward {
    fn send(&self, to: BorrowedFd<'_>, message: &impl Serialize) -> io::Result<()> {
        // Two threads send, and the parts of their messages must not mix.
        let _turn = io::stdout().lock();
        frame::encode(&self.0, &serde_json::to_vec(message)?).try_for_each(|frame| write_all(to, &frame))
    }
}

/// The standard library's stdout would buffer, and split a frame from its neighbours.
fn write_all(to: BorrowedFd<'_>, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[rustix::io::retry_on_intr(|| rustix::io::write(to, bytes))?..];
    }
    Ok(())
}
