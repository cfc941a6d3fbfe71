//! Lets a server finish its saves after the program that started it has killed it.
//!
//! Agents give a server as little as half a second between closing its input and SIGKILL. So the process that they
//! start only stands in for the server, which is its child in another Unix session. The server hears of the
//! stand-in's death through a pipe, and then has a bounded time in which to close its sessions.

use std::fs::File;
use std::io::{self, PipeReader, Read};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// How long a server lives on after its stand-in.
const LAST_SAVE_LIMIT: Duration = Duration::from_secs(30);

/// The server's view of its stand-in. The default has none, and is never cut.
#[derive(Default)]
pub struct Lifeline(CancellationToken);

impl Lifeline {
    /// Splits the process in two, and returns in the server. Call it before there is a runtime or a second thread.
    #[allow(unsafe_code)]
    pub fn split() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        // SAFETY: the process has one thread, so the child can do all that the parent could.
        let child = unsafe { libc::fork() };
        if child < 0 {
            return Err(io::Error::last_os_error());
        }
        if let Some(server) = Pid::from_raw(child) {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            std::process::exit(runtime.block_on(stand_in(server))?);
        }
        drop(writer);
        // A kill of the stand-in's whole group must not reach it.
        rustix::process::setsid()?;
        let cut = CancellationToken::new();
        let lifeline = Self(cut.clone());
        std::thread::Builder::new().name("evalcell-lifeline".into()).spawn(move || watch(reader, &cut))?;
        Ok(lifeline)
    }

    /// Waits until the stand-in has been killed.
    pub async fn cut(&self) {
        self.0.cancelled().await;
    }

    /// Runs the server's last work. Returns `None` if that outlasts the stand-in by too long.
    pub async fn bound<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            done = work => Some(done),
            () = async { self.cut().await; tokio::time::sleep(LAST_SAVE_LIMIT).await } => None,
        }
    }
}

/// Passes signals on to the server, and gives its exit code.
async fn stand_in(server: Pid) -> io::Result<i32> {
    let mut interrupts = signal(SignalKind::interrupt())?;
    let mut terminations = signal(SignalKind::terminate())?;
    let mut exits = signal(SignalKind::child())?;
    loop {
        // Only this reaps the server, so its id can't have passed to a stranger when it is signalled.
        if let Some((_, status)) = waitpid(Some(server), WaitOptions::NOHANG)? {
            return Ok(status.exit_status().or(status.terminating_signal().map(|number| 128 + number)).unwrap_or(1));
        }
        tokio::select! {
            _ = interrupts.recv() => kill_process(server, Signal::INT)?,
            _ = terminations.recv() => kill_process(server, Signal::TERM)?,
            _ = exits.recv() => {}
        }
    }
}

fn watch(mut pipe: PipeReader, cut: &CancellationToken) {
    let _ = pipe.read_to_end(&mut Vec::new());
    cut.cancel();
    // The client may be waiting for the end of these streams.
    if let Ok(null) = File::options().write(true).open("/dev/null") {
        let _ = rustix::stdio::dup2_stdout(&null);
        let _ = rustix::stdio::dup2_stderr(&null);
    }
}
