//! Starts a kernel's first process, and sees it and its Unix session to the end.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{WaitId, WaitIdOptions, waitid};
use tokio::net::unix::pipe;
use tokio::sync::{oneshot, watch};

use super::tree::ProcessTree;
use super::watchdog;
use crate::api::error::Exit;

const CONTROL_FD: i32 = 3;

/// The host's ends of a child's standard streams.
#[derive(Debug)]
#[non_exhaustive]
pub struct Pipes {
    /// Dropping it ends the child's input.
    pub stdin: pipe::Sender,
    /// A grandchild may keep it open after the child has ended.
    pub stdout: pipe::Receiver,
    /// Read this too, or the child will wait once it is full.
    pub stderr: pipe::Receiver,
}

impl Pipes {
    /// Also returns the child's ends.
    pub(crate) fn new() -> io::Result<(Self, [OwnedFd; 3])> {
        let (stdin, stdout, stderr) = (io::pipe()?, io::pipe()?, io::pipe()?);
        let pipes = Self {
            stdin: pipe::Sender::from_owned_fd(stdin.1.into())?,
            stdout: pipe::Receiver::from_owned_fd(stdout.0.into())?,
            stderr: pipe::Receiver::from_owned_fd(stderr.0.into())?,
        };
        Ok((pipes, [stdin.0.into(), stdout.1.into(), stderr.1.into()]))
    }
}

/// Dropping it kills the whole tree.
pub(crate) struct Child {
    pub(crate) tree: Arc<ProcessTree>,
    exit: watch::Receiver<Option<Exit>>,
}

impl Child {
    /// Runs `command` as the leader of a new Unix session, with `control` on descriptor 3.
    pub(crate) async fn spawn(mut command: Command, control: Option<OwnedFd>) -> io::Result<(Self, Pipes)> {
        tokio::runtime::Handle::try_current().map_err(io::Error::other)?;
        let (pipes, [stdin, stdout, stderr]) = Pipes::new()?;
        command.stdin(stdin).stdout(stdout).stderr(stderr);
        isolate(&mut command, control);
        let (started, child) = oneshot::channel();
        // A thread can wait without reaping, and cleans up even after the runtime has gone.
        waiter_thread().spawn(|| spawn_and_wait(command, started))?;
        Ok((child.await.map_err(io::Error::other)??, pipes))
    }

    /// Takes charge of a fork of one of `parent`'s processes. `held` lasts until the fork has ended.
    #[cfg(target_os = "linux")]
    pub(crate) fn adopt(leader: i32, parent: &ProcessTree, held: impl Send + 'static) -> io::Result<Self> {
        use rustix::event::{PollFd, PollFlags, poll};
        let tree = Arc::new(
            parent.forked(leader).ok_or_else(|| io::Error::other("its processes are out of the host's reach"))?,
        );
        let (report, exit) = watch::channel(None);
        let child = Self { tree: tree.clone(), exit };
        let process = rustix::process::pidfd_open(tree.leader(), rustix::process::PidfdFlags::empty())?;
        waiter_thread().spawn(move || {
            let watched = watchdog::watch(tree.leader());
            let _ = rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&process, PollFlags::IN)], None));
            tree.kill_members(false);
            drop((watched, held));
            report.send_replace(Some(Exit::new("its keeper ended")));
        })?;
        Ok(child)
    }

    /// Waits until the leader has ended, and the rest of the tree has been killed.
    pub(crate) async fn gone(&self) -> Exit {
        let exit = self.exit.clone().wait_for(Option::is_some).await.ok().and_then(|exit| exit.clone());
        exit.unwrap_or_else(|| Exit::new("an unknown cause"))
    }

    /// It never returns while one of them may be alive, so give it a time limit.
    pub(crate) async fn kill(&self) {
        self.tree.kill_leader();
        self.gone().await;
        while self.tree.may_have_survivors() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    pub(crate) fn is_gone(&self) -> bool {
        self.exit.borrow().is_some()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.tree.kill_leader();
    }
}

#[allow(unsafe_code)]
fn isolate(command: &mut Command, control: Option<OwnedFd>) {
    let set_up = move || {
        rustix::process::setsid()?;
        // SAFETY: it takes plain integers. A shell's background job ignores SIGINT, and would pass that on.
        unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
        if let Some(control) = &control {
            // SAFETY: both calls take plain integers, in a child that is about to exec. The second
            // is for a pipe that is already on that number, where the first does nothing.
            if unsafe {
                libc::dup2(control.as_raw_fd(), CONTROL_FD) < 0 || libc::fcntl(CONTROL_FD, libc::F_SETFD, 0) < 0
            } {
                return Err(io::Error::last_os_error());
            }
        }
        super::limit::restore()
    };
    // SAFETY: between fork and exec the closure makes only async-signal-safe system calls.
    unsafe { command.pre_exec(set_up) };
}

fn waiter_thread() -> std::thread::Builder {
    std::thread::Builder::new().name("evalcell-child".into()).stack_size(256 << 10)
}

fn spawn_and_wait(mut command: Command, started: oneshot::Sender<io::Result<Child>>) {
    let spawned = command.spawn().and_then(|process| {
        let tree = i32::try_from(process.id()).ok().and_then(ProcessTree::new).ok_or(io::ErrorKind::InvalidData)?;
        Ok((process, Arc::new(tree)))
    });
    // The command holds the child's ends of the pipes.
    drop(command);
    let (mut process, tree) = match spawned {
        Ok(spawned) => spawned,
        Err(error) => return drop(started.send(Err(error))),
    };
    // Without a shell there is no watchdog. An idle kernel still ends when its input closes.
    let watched = watchdog::watch(tree.leader());
    let (report, exit) = watch::channel(None);
    drop(started.send(Ok(Child { tree: tree.clone(), exit })));
    let wait = || waitid(WaitId::Pid(tree.leader()), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
    let waited = std::iter::repeat_with(wait).find(|result| !matches!(result, Err(Errno::INTR)));
    // It fails if the host ignores SIGCHLD, or reaps every child itself.
    tree.kill_members(matches!(waited, Some(Ok(_))));
    drop(watched);
    report.send_replace(process.wait().ok().map(|status| describe(status.into_raw())));
}

/// `exit code 3`, or `SIGSEGV`.
pub(crate) fn describe(wait_status: i32) -> Exit {
    let status = ExitStatus::from_raw(wait_status);
    Exit::new(match status.code() {
        Some(code) => format!("exit code {code}"),
        // The standard library has the names, but only in its text: `signal: 11 (SIGSEGV)`.
        None => status
            .to_string()
            .split(['(', ')'])
            .find(|part| part.starts_with("SIG"))
            .map_or_else(|| status.to_string(), str::to_owned),
    })
}
