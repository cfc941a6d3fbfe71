//! One system call that the listener has stopped: its arguments, its caller's memory and descriptors, and its answer.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use seccompiler::BpfProgram;

use crate::process::system;

/// No page is smaller, so a read up to such a border is whole or fails.
const PAGE_BYTES: u64 = 4096;

#[derive(Clone, Copy)]
pub(super) enum Answer {
    /// The host has made the call, which gives 0.
    Done,
    /// Linux makes the call. Another thread can change what a pointer or a descriptor means first.
    Proceed,
    /// A copy of the call will be answered.
    Later,
}

#[derive(Clone)]
pub(super) struct Call {
    listener: Arc<OwnedFd>,
    notice: libc::seccomp_notif,
}

pub(super) fn errno(cause: &io::Error) -> Errno {
    Errno::from_io_error(cause).unwrap_or(Errno::ACCESS)
}

impl Call {
    /// `None` if the caller has been killed.
    pub(super) fn receive(listener: &Arc<OwnedFd>) -> Option<Self> {
        // SAFETY: the structure has only integers, and the kernel wants it to be all zeros.
        let mut notice: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: this request writes one such structure.
        let result = unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut notice) };
        (result >= 0).then(|| Self { listener: listener.clone(), notice })
    }

    pub(super) fn answer(&self, answer: Result<Answer, Errno>) {
        let mut reply = libc::seccomp_notif_resp { id: self.notice.id, val: 0, error: 0, flags: 0 };
        match answer {
            Ok(Answer::Done) => {}
            Ok(Answer::Proceed) => reply.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE.try_into().unwrap_or(0),
            Ok(Answer::Later) => return,
            Err(error) => reply.error = -error.raw_os_error(),
        }
        // SAFETY: this request reads one such structure.
        unsafe { libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const reply) };
    }

    /// Fails if the caller has gone. Its id may then be another's, and what was read by that id must not be used.
    pub(super) fn check(&self) -> Result<(), Errno> {
        let id = &raw const self.notice.id;
        // SAFETY: this request reads one number.
        let result = unsafe { libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, id) };
        if result < 0 { Err(Errno::SRCH) } else { Ok(()) }
    }

    pub(super) fn number(&self) -> libc::c_long {
        self.notice.data.nr.into()
    }

    pub(super) fn thread(&self) -> Result<Pid, Errno> {
        i32::try_from(self.notice.pid).ok().and_then(Pid::from_raw).ok_or(Errno::PERM)
    }

    pub(super) fn pointer(&self, index: usize) -> u64 {
        self.notice.data.args[index]
    }

    #[expect(clippy::cast_possible_truncation, reason = "the kernel too reads only the lower half")]
    pub(super) fn int(&self, index: usize) -> i32 {
        self.notice.data.args[index] as i32
    }

    /// An entry of the caller's folder in `/proc`.
    pub(super) fn entry(&self, name: impl std::fmt::Display) -> PathBuf {
        format!("/proc/{}/{name}", self.notice.pid).into()
    }

    pub(super) fn bytes(&self, address: u64, length: usize) -> Result<Vec<u8>, Errno> {
        read_memory(self.thread()?, address, length)
    }

    /// The path or name that an argument points to.
    pub(super) fn text(&self, index: usize) -> Result<CString, Errno> {
        let (mut address, mut text) = (self.pointer(index), Vec::new());
        while text.len() < libc::PATH_MAX as usize {
            let length = PAGE_BYTES - address % PAGE_BYTES;
            let page = self.bytes(address, length.try_into().unwrap_or(0))?;
            text.extend(page.iter().take_while(|&&byte| byte != 0));
            if page.contains(&0) {
                return CString::new(text).map_err(|_| Errno::INVAL);
            }
            address = address.wrapping_add(length);
        }
        Err(Errno::NAMETOOLONG)
    }

    /// The very file that the caller has under this number.
    pub(super) fn borrow(&self, descriptor: i32) -> Result<OwnedFd, Errno> {
        borrow(system::process_of(self.thread()?).ok_or(Errno::SRCH)?, descriptor)
    }

    /// Puts a file of the host's in the place of one of the caller's.
    pub(super) fn replace(&self, descriptor: i32, file: &OwnedFd, closes_on_exec: bool) -> Result<(), Errno> {
        let request = libc::seccomp_notif_addfd {
            id: self.notice.id,
            flags: libc::SECCOMP_ADDFD_FLAG_SETFD.try_into().unwrap_or(0),
            srcfd: file.as_raw_fd().cast_unsigned(),
            newfd: descriptor.cast_unsigned(),
            newfd_flags: if closes_on_exec { libc::O_CLOEXEC.cast_unsigned() } else { 0 },
        };
        // SAFETY: this request reads one such structure.
        let result =
            unsafe { libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw const request) };
        if result < 0 { Err(errno(&io::Error::last_os_error())) } else { Ok(()) }
    }
}

pub(super) fn borrow(process: Pid, descriptor: i32) -> Result<OwnedFd, Errno> {
    pidfd_getfd(pidfd_open(process, PidfdFlags::empty())?, descriptor, PidfdGetfdFlags::empty())
}

pub(super) fn read_memory(thread: Pid, address: u64, length: usize) -> Result<Vec<u8>, Errno> {
    let mut bytes = vec![0; length];
    let here = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: length };
    let there = libc::iovec { iov_base: address as *mut _, iov_len: length };
    // SAFETY: the call writes at most `length` bytes, and only to the buffer above.
    let read = unsafe { libc::process_vm_readv(thread.as_raw_pid(), &raw const here, 1, &raw const there, 1, 0) };
    match usize::try_from(read) {
        Ok(read) if read == length => Ok(bytes),
        Ok(_) => Err(Errno::FAULT),
        Err(_) => Err(errno(&io::Error::last_os_error())),
    }
}

pub(super) fn listener_flags(landlock: u32) -> libc::c_ulong {
    // From Linux 5.19, as is Landlock 2, a signal to the caller need not make its call fail.
    let patience = if landlock >= 2 { libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV } else { 0 };
    libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | patience
}

/// Puts the calling thread under a filter, and returns the descriptor on which its stopped calls arrive.
pub(super) fn listen(filter: &BpfProgram, landlock: u32) -> io::Result<OwnedFd> {
    let program =
        libc::sock_fprog { len: filter.len().try_into().unwrap_or(0), filter: filter.as_ptr().cast_mut().cast() };
    let flags = listener_flags(landlock);
    // SAFETY: the kernel only reads the program, whose steps have its layout.
    let listener =
        unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program) };
    match i32::try_from(listener) {
        // SAFETY: the call has just opened it, and nothing else has it.
        Ok(listener @ 0..) => Ok(unsafe { OwnedFd::from_raw_fd(listener) }),
        _ => Err(io::Error::last_os_error()),
    }
}

/// From Linux 6.6, a caller and the host can take turns on one core, which makes each call several times quicker.
pub(super) fn take_turns(listener: &OwnedFd) {
    const SET_FLAGS: libc::Ioctl = 0x4008_2104;
    const SYNC_WAKE_UP: u64 = 1;
    // SAFETY: this request takes a plain integer.
    unsafe { libc::ioctl(listener.as_raw_fd(), SET_FLAGS, SYNC_WAKE_UP) };
}
