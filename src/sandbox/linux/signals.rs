//! Keeps signals inside the sandbox where Landlock can't: seccomp stops each call, and a thread of the host decides.
//!
//! A process may signal those of its own Unix session, and their descendants. All of those are inside.
//! If the thread goes, as with the host, every such call fails.
#![allow(unsafe_code)]

use std::error::Error as StdError;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use rustix::process::Pid;
use seccompiler::BpfProgram;

use super::seccomp;
use crate::process::system;

const MAX_ANCESTORS: usize = 256;

/// The part that goes into the new process.
pub(super) struct Guard {
    filter: BpfProgram,
    landlock: u32,
    to_host: UnixStream,
}

impl Guard {
    /// Its thread lasts until the last process inside has been reaped, or this is dropped unused.
    pub(super) fn start(landlock: u32) -> Result<Self, Box<dyn StdError>> {
        let (to_host, from_child) = UnixStream::pair()?;
        let thread = std::thread::Builder::new().name("evalcell-signals".into()).stack_size(256 << 10);
        thread.spawn(move || receive_listener(from_child).map(|listener| supervise(&listener)))?;
        Ok(Self { filter: seccomp::signal_filter()?, landlock, to_host })
    }

    /// Between fork and exec. It allocates nothing.
    pub(super) fn enter(&self) -> io::Result<()> {
        let listener = listen(&self.filter, self.landlock)?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        let descriptors = [listener.as_fd()];
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        sendmsg(&self.to_host, &[IoSlice::new(b"!")], &mut control, SendFlags::NOSIGNAL)?;
        Ok(())
    }
}

/// A process can be under only one listener, and some container runtimes have theirs.
pub(super) fn probe(landlock: u32) -> io::Result<()> {
    let filter = seccomp::signal_filter().map_err(io::Error::other)?;
    // The filter binds that thread alone.
    let trial = std::thread::Builder::new().spawn(move || {
        rustix::thread::set_no_new_privs(true)?;
        listen(&filter, landlock).map(drop)
    });
    trial?.join().unwrap_or_else(|_| Err(io::ErrorKind::Other.into()))
}

fn listen(filter: &BpfProgram, landlock: u32) -> io::Result<OwnedFd> {
    // From Linux 5.19, as is Landlock 2, a signal to the caller need not make its call fail.
    let patience = if landlock >= 2 { libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV } else { 0 };
    let program =
        libc::sock_fprog { len: filter.len().try_into().unwrap_or(0), filter: filter.as_ptr().cast_mut().cast() };
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | patience;
    // SAFETY: the kernel only reads the program, whose steps have its layout.
    let listener =
        unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program) };
    match i32::try_from(listener) {
        // SAFETY: the call has just opened it, and nothing else has it.
        Ok(listener @ 0..) => Ok(unsafe { OwnedFd::from_raw_fd(listener) }),
        _ => Err(io::Error::last_os_error()),
    }
}

#[expect(clippy::needless_pass_by_value, reason = "the socket must close once it has served")]
fn receive_listener(socket: UnixStream) -> Option<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    retry_on_intr(|| recvmsg(&socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)).ok()?;
    let RecvAncillaryMessage::ScmRights(mut descriptors) = control.drain().next()? else { return None };
    descriptors.next()
}

fn supervise(listener: &OwnedFd) {
    loop {
        let mut waiting = [PollFd::new(listener, PollFlags::IN)];
        if retry_on_intr(|| poll(&mut waiting, None)).is_err() || !waiting[0].revents().contains(PollFlags::IN) {
            return;
        }
        // SAFETY: the structure has only integers, and the kernel wants it to be all zeros.
        let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: this request writes one such structure.
        if unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) } < 0 {
            // The caller has been killed.
            continue;
        }
        let mut answer = libc::seccomp_notif_resp { id: call.id, val: 0, error: 0, flags: 0 };
        match judge(&call) {
            Ok(()) => answer.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE.try_into().unwrap_or(0),
            Err(error) => answer.error = -error,
        }
        // SAFETY: this request reads one such structure.
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const answer) };
    }
}

/// The target is in a register, so the caller can't change it afterwards. Returns the error number of a refusal.
fn judge(call: &libc::seccomp_notif) -> Result<(), i32> {
    let caller = i32::try_from(call.pid).ok().and_then(Pid::from_raw);
    let session = caller.and_then(system::session_of).ok_or(libc::EPERM)?;
    #[expect(clippy::cast_possible_truncation, reason = "the kernel too reads only the lower half")]
    let argument = |index: usize| call.data.args[index] as i32;
    let target = match libc::c_long::from(call.data.nr) {
        libc::SYS_kill
        | libc::SYS_tkill
        | libc::SYS_tgkill
        | libc::SYS_rt_sigqueueinfo
        | libc::SYS_rt_tgsigqueueinfo => argument(0),
        libc::SYS_fcntl => argument(2),
        _ => return Err(libc::EPERM),
    };
    let process = match target {
        // The caller's own group, or for `fcntl` nobody.
        0 => return Ok(()),
        -1 | i32::MIN => return Err(libc::EPERM),
        // A group lies within one session, so one member speaks for all.
        ..0 => system::processes()
            .map_err(|_| libc::EPERM)?
            .into_iter()
            .find(|&pid| system::group_of(pid) == Pid::from_raw(-target)),
        1.. => Pid::from_raw(target),
    };
    let process =
        process.filter(|&pid| system::session_of(pid).is_some() || system::is_alive(pid)).ok_or(libc::ESRCH)?;
    let mut ancestors = std::iter::successors(Some(process), |&pid| system::parent(pid)).take(MAX_ANCESTORS);
    if ancestors.any(|pid| system::session_of(pid) == Some(session)) { Ok(()) } else { Err(libc::EPERM) }
}
