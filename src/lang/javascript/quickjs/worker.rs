//! The child's side of `out_of_process`: the embedded kernel behind the wire.

use std::io::{self, BufRead};
use std::os::fd::BorrowedFd;

use rustix::stdio::{stderr, stdout};
use serde::Serialize;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::engine::Command;
use super::{Embedded, Limits, Sink};
use crate::api::outcome::{Bundle, Stream};
use crate::kernel::calls::{ANSWER_START, Call, CallResult, Deliver, Host};
use crate::kernel::driver::frame;
use crate::kernel::driver::wire::{self, Boot, Message, Op, Ready, Request};
use crate::kernel::{Instance, Job, Reply};
use std::sync::Arc;

/// Serves as a QuickJS kernel on the standard streams, until the input ends.
///
/// It is the `evalcell` program's own, and no part of the stable API.
///
/// # Errors
/// If the input is not the wire, or the engine ends.
pub async fn run_worker() -> io::Result<()> {
    let (sender, mut lines) = mpsc::channel(1);
    std::thread::spawn(move || {
        io::stdin().lock().lines().map_while(Result::ok).try_for_each(|line| sender.blocking_send(line))
    });
    let boot: Boot<'_> = serde_json::from_str(&lines.recv().await.unwrap_or_default())?;
    let limits =
        Limits::new(boot.max_value_bytes, boot.max_result_bytes, boot.max_display_bytes, boot.max_memory_bytes);
    let mut instance =
        Embedded::start(Box::new(Forward(boot.marker.clone())), limits).await.map_err(io::Error::other)?;
    let pid = rustix::process::getpid().as_raw_pid();
    let ready = Ready {
        wire: wire::VERSION,
        pid,
        version: instance.about().version,
        path: std::env::current_exe().ok(),
        ..Ready::default()
    };
    send(stdout(), &boot.marker, &Message::Ready(ready))?;
    let answer = |id, reply| {
        send(stderr(), &boot.marker, &id)
            .and_then(|()| send(stdout(), &boot.marker, &Message::Done(id, Box::new(reply))))
    };

    let (host, commands) = (Arc::new(Forward(boot.marker.clone())), instance.shared.commands.clone());
    let mut requests = async || loop {
        match lines.recv().await {
            Some(line) if line.starts_with(ANSWER_START) => drop(commands.send(Command::Answer(line))),
            other => return other,
        }
    };
    let (mut next, mut roster) = (None, Arc::default());
    loop {
        let line = if let Some(line) = next.take() {
            line
        } else {
            tokio::select! {
                line = requests() => line,
                exit = instance.exited() => return Err(io::Error::other(exit)),
            }
        };
        let Some(line) = line else { return Ok(()) };
        let Request { id, op } = serde_json::from_str(&line)?;
        let job = match op {
            Op::Run { cell, code, typescript, setup } => {
                roster = setup.roster.unwrap_or(roster);
                let (interrupt, inputs, roster, host) =
                    (CancellationToken::new(), setup.inputs, roster.clone(), host.clone());
                Job { cell, code: code.into(), typescript, interrupt, inputs, roster, host, chore: None }
            }
            Op::Chore { chore } => Job::chore(chore.into_owned(), host.clone()),
            _ => {
                answer(id, Reply::default())?;
                continue;
            }
        };
        let (interrupt, mut run) = (job.interrupt.clone(), instance.run(job));
        let reply = tokio::select! {
            reply = &mut run => reply,
            // Only a stop, or the end, comes while a cell runs.
            line = requests() => {
                next = Some(line);
                interrupt.cancel();
                run.await
            }
        };
        answer(id, reply.map_err(io::Error::other)?)?;
    }
}

/// Sends output and calls to the real host, whose answers come as lines of their own. It has the marker.
#[derive(Debug)]
struct Forward(String);

impl Host for Forward {
    fn request(self: Arc<Self>, call: Call, _: Deliver) -> Option<CallResult> {
        send(stdout(), &self.0, &Message::Call(call)).err().map(|cause| Err(cause.into()))
    }
}

impl Sink for Forward {
    fn write(&self, stream: Stream, bytes: &[u8]) {
        drop(write_all(if stream == Stream::Stdout { stdout() } else { stderr() }, bytes));
    }

    fn display(&self, bundle: Option<Bundle>) {
        drop(send(stdout(), &self.0, &Message::Display(bundle)));
    }
}

fn send(to: BorrowedFd<'_>, marker: &str, message: &impl Serialize) -> io::Result<()> {
    // Two threads send, and the parts of their messages must not mix.
    let _turn = io::stdout().lock();
    frame::encode(marker, &serde_json::to_vec(message)?).try_for_each(|frame| write_all(to, &frame))
}

/// The standard library's stdout would buffer, and split a frame from its neighbours.
fn write_all(to: BorrowedFd<'_>, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[rustix::io::retry_on_intr(|| rustix::io::write(to, bytes))?..];
    }
    Ok(())
}
