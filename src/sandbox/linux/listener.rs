//! The seccomp listener: Linux stops the calls that Landlock can't judge, and a thread of the host answers them.
//!
//! If the thread goes, as with the host, every such call fails.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Weak};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::Pid;
use rustix::thread::{CapabilitySet, CapabilitySets};
use seccompiler::BpfProgram;

use super::call::{self, Answer, Call};
use super::{metadata, seccomp, signals, sockets, writes};
use crate::process::descriptors;
use crate::sandbox::guard::Guard;
use crate::sandbox::policy::Policy;
use crate::sandbox::writes::Writes;

/// The part that goes into the new process.
pub(super) struct Listener {
    pub(super) filter: BpfProgram,
    pub(super) landlock: u32,
    pub(super) to_host: UnixStream,
}

impl Listener {
    /// Its thread lasts until the last process inside has been reaped, or this is dropped unused.
    pub(super) fn start(policy: &Arc<Policy>) -> io::Result<Self> {
        let (to_host, from_child) = UnixStream::pair()?;
        let landlock = policy.system.landlock;
        let filter = seccomp::listener_filter(policy.is_open, landlock).map_err(io::Error::other)?;
        let policy = policy.clone();
        let thread = std::thread::Builder::new().name("evalcell-sandbox".into()).stack_size(256 << 10);
        thread.spawn(move || {
            let (leader, listener) = receive(from_child)?;
            policy.guard.follow(leader);
            // A process that has left its kernel must not keep the session's proxy running.
            let (first, forks) = (Arc::downgrade(&policy), policy.forks.clone());
            let (guard, writes) = (Arc::downgrade(&policy.guard), policy.writes.clone());
            drop(policy);
            // The thread makes calls for cells, so it must have no more of root's rights than it needs to look at them.
            keep_capabilities(CapabilitySet::DAC_OVERRIDE | CapabilitySet::SYS_PTRACE).ok()?;
            call::take_turns(&listener);
            let listener = Arc::new(listener);
            while wait(&listener) {
                if let Some(call) = Call::receive(&listener) {
                    call.answer(judge(&call, &guard, writes.as_deref(), |thread| forks.policy_of(thread, &first)));
                }
            }
            Some(())
        })?;
        Ok(Self { filter, landlock, to_host })
    }

    /// Between fork and exec. It allocates nothing.
    pub(super) fn enter(&self) -> io::Result<()> {
        let listener = call::listen(&self.filter, self.landlock)?;
        descriptors::send(&self.to_host, &rustix::process::getpid().as_raw_pid().to_ne_bytes(), &[listener.as_fd()])
    }
}

/// It binds the calling thread alone.
pub(super) fn keep_capabilities(wanted: CapabilitySet) -> io::Result<()> {
    let kept = rustix::thread::capabilities(None)?.permitted & wanted;
    let sets = CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    Ok(rustix::thread::set_capabilities(None, sets)?)
}

/// The new process's id, and its listener.
#[expect(clippy::needless_pass_by_value, reason = "the socket must close once it has served")]
fn receive(socket: UnixStream) -> Option<(Pid, OwnedFd)> {
    let mut id = [0; 4];
    let listener = descriptors::receive(&socket, &mut id).ok()?;
    Pid::from_raw(i32::from_ne_bytes(id)).zip(listener)
}

/// Returns false once no process is left to call.
fn wait(listener: &OwnedFd) -> bool {
    let mut waiting = [PollFd::new(listener, PollFlags::IN)];
    retry_on_intr(|| poll(&mut waiting, None)).is_ok() && waiting[0].revents().contains(PollFlags::IN)
}

fn judge(
    call: &Call,
    guard: &Weak<Guard>,
    writes: Option<&Writes>,
    policy_of: impl Fn(Pid) -> Option<Arc<Policy>>,
) -> Result<Answer, Errno> {
    if seccomp::SIGNAL_CALLS.contains(&call.number()) || call.number() == libc::SYS_fcntl {
        return signals::judge(call).map(|()| Answer::Proceed);
    }
    if let Some(kind) = seccomp::WRITE_CALLS.iter().find(|kind| kind.number == call.number()) {
        guard.upgrade().inspect(|guard| writes::target(call, kind).report(call, guard, writes));
        return Ok(Answer::Proceed);
    }
    let policy = policy_of(call.thread()?).ok_or(Errno::ACCESS)?;
    if seccomp::SOCKET_CALLS.contains(&call.number()) {
        sockets::perform(call, &policy)
    } else {
        metadata::perform(call, &policy).map(|()| Answer::Done)
    }
}
