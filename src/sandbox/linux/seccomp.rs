//! The system calls that a sandbox refuses, or has the host look at.
//!
//! # The sandbox on each Linux
//!
//! With a namespace, `/tmp` is the folder `.tmp` in the sandbox's home, and each kernel has its own `/dev/shm`. A
//! granted path in `/tmp` keeps its place. With none, a cell's own `multiprocessing` and joblib do without `/dev/shm`,
//! but pools in another Python program need `--allow-write /dev/shm`.
//!
//! On older Linux, seccomp refuses what Landlock can't yet judge:
//!
//! - **Before 7.1,** as in Debian 13, and in Docker on any version, a cell can't use Unix sockets, other than socket
//!   pairs. `multiprocessing.Manager` and `forkserver` need them.
//! - **Before 6.12,** as in Ubuntu 24.04, it can't signal through a pidfd, or signal a process that is neither in its
//!   Unix session nor descends from one that is.
//! - **Before 6.2,** as in Debian 12, it can't truncate a file by its path. It can truncate one that is open for writing.
//! - **Before 5.19,** as in Ubuntu 22.04, it can't rename or link a file into another folder. `mv` and `shutil.move`
//!   copy it instead.
//!
//! A thread of the host makes a cell's `bind`, `listen`, `connect`, `chmod`, `chown`, `utime` and `setxattr` calls for
//! it. It hears of each `open` for writing, and before 6.12 checks each signal. Such a call can fail with `EINTR` under
//! a very fast timer. With Yama and no namespace, as on Ubuntu, the host can look only at its descendants. So there a
//! kernel adopts its orphans, and once a session has been forked, so does the host.

use std::collections::BTreeMap;

use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

use super::metadata_calls;

/// The first version of Landlock that controls truncation, from Linux 6.2.
pub(super) const TRUNCATION_VERSION: u32 = 3;
/// The first version that can deny TCP, from Linux 6.7.
pub(super) const TCP_VERSION: u32 = 4;
/// The first version that can keep signals inside, from Linux 6.12.
pub(super) const SIGNALS_VERSION: u32 = 6;
/// The first version that can tell a Unix socket inside from one outside, from Linux 7.1.
pub(super) const SOCKETS_VERSION: u32 = 9;

/// Ways around the filter, to the user's keys and to other processes' memory and queues.
const DENIED_CALLS: [libc::c_long; 21] = [
    libc::SYS_io_uring_setup,
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_setns,
    libc::SYS_syslog,
    libc::SYS_keyctl,
    libc::SYS_add_key,
    libc::SYS_request_key,
    libc::SYS_shmget,
    libc::SYS_shmat,
    libc::SYS_shmctl,
    libc::SYS_msgget,
    libc::SYS_msgsnd,
    libc::SYS_msgrcv,
    libc::SYS_msgctl,
    libc::SYS_semget,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_semctl,
    libc::SYS_mq_unlink,
];
/// With a mount of its own, even one that is not attached, a process could give the listener a false path for a file.
/// The last is `open_tree_attr`.
const MOUNT_CALLS: [libc::c_long; 5] =
    [libc::SYS_open_tree, libc::SYS_fsopen, libc::SYS_fspick, libc::SYS_mount_setattr, 467];
/// `setxattrat`, `removexattrat` and `file_setattr`. Callers fall back to those that the listener knows.
const NEWER_METADATA_CALLS: [libc::c_long; 3] = [463, 466, 469];
/// They set the flags, project, version, verity and encryption of a file that need only be open for reading.
const METADATA_IOCTLS: [u32; 7] =
    [0x4008_6602, 0x4004_6602, 0x401c_5820, 0x4008_7602, 0x4008_6604, 0x4080_6685, 0x800c_6613];
/// Each sends packets to another address or device than the one that the listener checked, or at a later time.
const ROUTING_OPTIONS: [(i32, i32); 6] = [
    (libc::IPPROTO_TCP, libc::TCP_FASTOPEN_CONNECT),
    (libc::IPPROTO_IP, libc::IP_OPTIONS),
    (libc::IPPROTO_IPV6, libc::IPV6_RTHDR),
    (libc::IPPROTO_IPV6, libc::IPV6_2292PKTOPTIONS),
    (libc::SOL_SOCKET, libc::SO_BINDTODEVICE),
    (libc::SOL_SOCKET, libc::SO_BINDTOIFINDEX),
];
pub(super) const SOCKET_CALLS: [libc::c_long; 3] = [libc::SYS_bind, libc::SYS_listen, libc::SYS_connect];
pub(super) const SIGNAL_CALLS: [libc::c_long; 5] =
    [libc::SYS_kill, libc::SYS_tkill, libc::SYS_tgkill, libc::SYS_rt_sigqueueinfo, libc::SYS_rt_tgsigqueueinfo];
/// A call that can make or write a file, by the indexes of its arguments. One with flags is stopped only if those say so.
pub(super) struct WriteCall {
    pub(super) number: libc::c_long,
    pub(super) folder: Option<usize>,
    pub(super) path: usize,
    flags: Option<u8>,
}

pub(super) const WRITE_CALLS: &[WriteCall] = &[
    WriteCall { number: libc::SYS_openat, folder: Some(0), path: 1, flags: Some(2) },
    WriteCall { number: libc::SYS_symlinkat, folder: Some(1), path: 2, flags: None },
    WriteCall { number: libc::SYS_truncate, folder: None, path: 0, flags: None },
    #[cfg(target_arch = "x86_64")]
    WriteCall { number: libc::SYS_open, folder: None, path: 0, flags: Some(1) },
    #[cfg(target_arch = "x86_64")]
    WriteCall { number: libc::SYS_creat, folder: None, path: 0, flags: None },
    #[cfg(target_arch = "x86_64")]
    WriteCall { number: libc::SYS_symlink, folder: None, path: 1, flags: None },
];
/// On x86-64, a number with this bit is the same call again, which would get past every rule.
const X32_BIT: u32 = 0x4000_0000;

/// They name a process that a descriptor will signal, through a pointer that no filter can follow.
const F_SETOWN_EX: i32 = 15;
const OWNER_IOCTLS: [i32; 2] = [0x8901, 0x8902];

/// An argument's index, a comparison, and a value.
type Test = (u8, SeccompCmpOp, i32);

/// The calls that get one action. A call matches if all the tests of one of its rules hold.
#[derive(Default)]
struct Calls(BTreeMap<libc::c_long, Vec<SeccompRule>>);

impl Calls {
    fn always(&mut self, calls: impl IntoIterator<Item = libc::c_long>) {
        self.0.extend(calls.into_iter().map(|call| (call, Vec::new())));
    }

    fn when(&mut self, call: libc::c_long, tests: impl IntoIterator<Item = Test>) -> Result<(), BackendError> {
        let conditions = tests.into_iter().map(|(index, test, value)| {
            SeccompCondition::new(index, SeccompCmpArgLen::Dword, test, value.cast_unsigned().into())
        });
        self.0.entry(call).or_default().push(SeccompRule::new(conditions.collect::<Result<_, _>>()?)?);
        Ok(())
    }

    fn compile(self, action: SeccompAction) -> Result<BpfProgram, BackendError> {
        SeccompFilter::new(self.0, SeccompAction::Allow, action, std::env::consts::ARCH.try_into()?)?.try_into()
    }
}

/// One filter for each error number. Where two refuse a call, the later one's counts.
pub(super) fn filters(is_open: bool, landlock: u32, can_borrow: bool) -> Result<Vec<BpfProgram>, BackendError> {
    let mut denied = Calls::default();
    let mut forbidden = Calls::default();
    let mut missing = Calls::default();
    let mut unsupported = Calls::default();
    denied.always(DENIED_CALLS);
    forbidden.always(MOUNT_CALLS);
    missing.always(NEWER_METADATA_CALLS);
    // Its flags are behind a pointer. Callers fall back to `openat`.
    missing.always([libc::SYS_openat2]);
    for request in METADATA_IOCTLS {
        unsupported.when(libc::SYS_ioctl, [(1, Eq, request.cast_signed())])?;
    }
    // Once the host has gone, a cell's own listener would answer in its place.
    let listener = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    forbidden.when(libc::SYS_seccomp, [(1, MaskedEq(listener), listener.try_into().unwrap_or(0))])?;
    deny_odd_sockets(&mut denied)?;
    if !is_open {
        keep_to_tcp(&mut denied, &mut unsupported)?;
    }
    if !is_open && !can_borrow {
        // ZeroMQ, and so ipykernel, aborts if it can't list the addresses for any other reason.
        unsupported.when(libc::SYS_socket, [(0, Eq, libc::AF_NETLINK)])?;
    }
    // A limit on its time would kill another process.
    let sets_anothers = vec![
        SeccompCondition::new(0, SeccompCmpArgLen::Dword, Ne, 0)?,
        SeccompCondition::new(2, SeccompCmpArgLen::Qword, Ne, 0)?,
    ];
    denied.0.insert(libc::SYS_prlimit64, vec![SeccompRule::new(sets_anothers)?]);
    if !has_unix_sockets(landlock, can_borrow) {
        forbidden.when(libc::SYS_socket, [(0, Eq, libc::AF_UNIX)])?;
        for kind in [libc::SOCK_DGRAM, libc::SOCK_RAW] {
            // One of such a pair can send to any path.
            forbidden.when(libc::SYS_socketpair, [(1, MaskedEq(0xf), kind)])?;
        }
    }
    if landlock < SIGNALS_VERSION {
        forbid_unchecked_signals(&mut forbidden)?;
        // Another thread could change what the descriptor means after the host has looked. Callers fall back to `kill`.
        missing.always([libc::SYS_pidfd_send_signal]);
    }
    if landlock < TRUNCATION_VERSION {
        deny_truncation(&mut denied)?;
    }
    let groups =
        [(denied, libc::EACCES), (forbidden, libc::EPERM), (missing, libc::ENOSYS), (unsupported, libc::EOPNOTSUPP)];
    let groups = groups.into_iter().filter(|(calls, _)| !calls.0.is_empty());
    groups.map(|(calls, error)| calls.compile(SeccompAction::Errno(error.unsigned_abs()))).collect()
}

/// The listener must be able to tell such a socket from others, and Landlock to judge its path.
pub(super) fn has_unix_sockets(landlock: u32, can_borrow: bool) -> bool {
    landlock >= SOCKETS_VERSION && can_borrow
}

fn deny_odd_sockets(denied: &mut Calls) -> Result<(), BackendError> {
    let families = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
    denied.when(libc::SYS_socket, families.map(|family| (0, Ne, family)))?;
    // Of netlink, only the part that lists addresses and routes.
    denied.when(libc::SYS_socket, [(0, Eq, libc::AF_NETLINK), (2, Ne, libc::NETLINK_ROUTE)])?;
    denied.when(libc::SYS_socketpair, [(0, Ne, libc::AF_UNIX)])
}

/// What is left can send nothing until the listener has connected it.
fn keep_to_tcp(denied: &mut Calls, unsupported: &mut Calls) -> Result<(), BackendError> {
    for family in [libc::AF_INET, libc::AF_INET6] {
        // The type's other bits are flags. Each type but a stream's has one of these, or none of the four.
        for (mask, bits) in [(0xf, 0), (2, 2), (4, 4), (8, 8)] {
            denied.when(libc::SYS_socket, [(0, Eq, family), (1, MaskedEq(mask), bits)])?;
        }
        denied.when(libc::SYS_socket, [(0, Eq, family), (2, Ne, 0), (2, Ne, libc::IPPROTO_TCP)])?;
    }
    let fast_open = libc::MSG_FASTOPEN;
    for (call, flags) in [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)] {
        unsupported.when(call, [(flags, MaskedEq(fast_open.unsigned_abs().into()), fast_open)])?;
    }
    ROUTING_OPTIONS
        .into_iter()
        .try_for_each(|(level, name)| unsupported.when(libc::SYS_setsockopt, [(1, Eq, level), (2, Eq, name)]))
}

/// What is left is to truncate a file that is open for writing, which Landlock has allowed.
fn deny_truncation(denied: &mut Calls) -> Result<(), BackendError> {
    denied.always([libc::SYS_truncate]);
    let opens = [
        (libc::SYS_openat, 2),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_open, 1),
    ];
    let mask = (libc::O_ACCMODE | libc::O_TRUNC).unsigned_abs().into();
    for (call, flags) in opens {
        // The second mode is neither reading nor writing, and Landlock checks nothing for it.
        for mode in [libc::O_RDONLY, libc::O_ACCMODE] {
            denied.when(call, [(flags, MaskedEq(mask), mode | libc::O_TRUNC)])?;
        }
    }
    Ok(())
}

fn forbid_unchecked_signals(forbidden: &mut Calls) -> Result<(), BackendError> {
    forbidden.when(libc::SYS_fcntl, [(1, Eq, F_SETOWN_EX)])?;
    OWNER_IOCTLS.into_iter().try_for_each(|request| forbidden.when(libc::SYS_ioctl, [(1, Eq, request)]))
}

/// Passes to the listener each call that Landlock can't judge.
pub(super) fn listener_filter(is_open: bool, landlock: u32) -> Result<BpfProgram, BackendError> {
    let mut calls = Calls::default();
    calls.always(metadata_calls::numbers());
    for &WriteCall { number, flags, .. } in WRITE_CALLS {
        let Some(index) = flags else {
            calls.always([number]);
            continue;
        };
        for flag in [libc::O_WRONLY, libc::O_RDWR, libc::O_CREAT, libc::O_TRUNC] {
            calls.when(number, [(index, MaskedEq(flag.unsigned_abs().into()), flag)])?;
        }
    }
    if !is_open {
        calls.always(SOCKET_CALLS);
    }
    if landlock < SIGNALS_VERSION {
        calls.always(SIGNAL_CALLS);
        calls.when(libc::SYS_fcntl, [(1, Eq, libc::F_SETOWN)])?;
    }
    // The compiler does not know that action, so another holds its place.
    let mut program = calls.compile(SeccompAction::Trace(0))?;
    let returns = program.iter_mut().filter(|step| u32::from(step.code) == libc::BPF_RET | libc::BPF_K);
    for step in returns.filter(|step| step.k == libc::SECCOMP_RET_TRACE) {
        step.k = libc::SECCOMP_RET_USER_NOTIF;
    }
    // The compiler has no test for a range of calls either.
    let step = |code: u32, jf, k| sock_filter { code: code.try_into().unwrap_or(0), jt: 0, jf, k };
    let refuse_x32 = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, 1, X32_BIT),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::ENOSYS.unsigned_abs()),
    ];
    Ok(refuse_x32.into_iter().chain(program).collect())
}
