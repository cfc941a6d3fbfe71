//! Landlock for files, signals and Unix sockets, and seccomp for the calls that it does not cover.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::error::Error as StdError;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr,
    Scope,
};
use rustix::thread::{CapabilitySet, CapabilitySets};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use super::{Cage, Narrowing, links, unavailable};
use crate::error::Error;

/// The first version of Landlock that can keep signals inside.
const NEEDED_VERSION: i64 = 6;
/// The first that can tell a Unix socket inside from one outside.
const SOCKETS_VERSION: i64 = 9;
const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];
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
/// On x86-64, a number with this bit is the same call again.
const X32_BIT: libc::c_long = 0x4000_0000;

fn landlock_version() -> io::Result<i64> {
    // SAFETY: with a null pointer and this flag, the call only reports a number.
    let version = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, std::ptr::null::<u8>(), 0usize, 1u32) };
    if version < 0 { Err(io::Error::last_os_error()) } else { Ok(version) }
}

pub(crate) fn available() -> Result<(), Error> {
    match landlock_version() {
        Err(cause) => Err(unavailable(format!("Landlock is missing, turned off or blocked ({cause})"))),
        Ok(version @ ..NEEDED_VERSION) => Err(unavailable(format!(
            "this Linux has Landlock {version}, and signals need {NEEDED_VERSION}, from Linux 6.12"
        ))),
        Ok(_) if rustix::thread::secure_computing_mode().is_err() => Err(unavailable("this Linux has no seccomp")),
        Ok(_) => seccompiler::TargetArch::try_from(std::env::consts::ARCH).map(drop).map_err(unavailable),
    }
}

pub(super) fn confine(command: &mut Command, cage: &Cage, readable: &[PathBuf]) -> Result<(), Box<dyn StdError>> {
    let sees_sockets = landlock_version()? >= SOCKETS_VERSION;
    let (rules, filter) = (file_rules(cage, readable, sees_sockets)?, call_filter(cage.network, sees_sockets)?);
    let enter = move || {
        rustix::thread::set_no_new_privs(true)?;
        // Root keeps only its right to ignore file modes, which Landlock still limits.
        let kept = rustix::thread::capabilities(None)?.permitted & CapabilitySet::DAC_OVERRIDE;
        rustix::thread::set_capabilities(
            None,
            CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
        )?;
        // SAFETY: both calls take plain integers. The first closes, at the exec, what the host inherited.
        if unsafe {
            libc::syscall(libc::SYS_close_range, 3u32, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) < 0
                || libc::syscall(libc::SYS_landlock_restrict_self, rules.as_raw_fd(), 0u32) < 0
        } {
            return Err(io::Error::last_os_error());
        }
        seccompiler::apply_filter(&filter).map_err(|_| io::Error::last_os_error())
    };
    // SAFETY: between fork and exec the closure only makes system calls, and allocates nothing.
    unsafe { command.pre_exec(enter) };
    Ok(())
}

/// The kinds of access that the rules decide on.
fn handled_access(sees_sockets: bool) -> BitFlags<AccessFs> {
    AccessFs::from_all(if sees_sockets { ABI::V9 } else { ABI::V6 })
}

fn grants<'a>(
    cage: &'a Cage,
    readable: &'a [PathBuf],
    all: BitFlags<AccessFs>,
) -> impl Iterator<Item = (&'a Path, BitFlags<AccessFs>)> {
    let read = AccessFs::Execute | AccessFs::ReadFile | AccessFs::ReadDir;
    let contents = AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate;
    // A socket that an outside process made in a writable folder stays closed too.
    let write = all & !(AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::IoctlDev | AccessFs::ResolveUnix);
    let readable = readable.iter().map(move |path| (&**path, read));
    let writable = cage.writable.iter().map(move |path| (&**path, write));
    let usable = DEVICES.map(Path::new).into_iter().chain([cage.exchange()]).map(move |path| (path, contents));
    readable.chain(writable).chain(usable)
}

/// The same rules as a new kernel's, for a live fork to add to those that it has.
pub(super) fn narrowing(cage: &Cage, readable: &[PathBuf]) -> io::Result<Narrowing> {
    let all = handled_access(landlock_version()? >= SOCKETS_VERSION);
    Ok(Narrowing {
        handled: all.bits(),
        scoped: Scope::from_all(ABI::V6).bits(),
        file_access: AccessFs::from_file(ABI::V6).bits(),
        grants: grants(cage, readable, all)
            .filter_map(|(path, access)| Some((path.to_str()?.into(), access.bits())))
            .collect(),
        writable: cage.writable.iter().filter_map(|path| Some(path.to_str()?.into())).collect(),
    })
}

fn file_rules(cage: &Cage, readable: &[PathBuf], sees_sockets: bool) -> Result<OwnedFd, Box<dyn StdError>> {
    let all = handled_access(sees_sockets);
    let mut rules = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(all)?
        .scope(Scope::from_all(ABI::V6))?
        .create()?;
    for (path, access) in grants(cage, readable, all) {
        // What can't be opened is not granted.
        let Ok(handle) = links::open(path) else { continue };
        let is_folder = rustix::fs::FileType::from_raw_mode(rustix::fs::fstat(&handle)?.st_mode).is_dir();
        let access: BitFlags<AccessFs> = if is_folder { access } else { access & AccessFs::from_file(ABI::V6) };
        rules = rules.add_rule(PathBeneath::new(handle, access))?;
    }
    Ok(Option::from(rules).ok_or("Landlock made no rule set")?)
}

fn call_filter(network: bool, sees_sockets: bool) -> Result<BpfProgram, Box<dyn StdError>> {
    let argument = |index, test, value: i32| {
        SeccompCondition::new(index, SeccompCmpArgLen::Dword, test, value.unsigned_abs().into())
    };
    let families = [
        (libc::AF_UNIX, sees_sockets),
        (libc::AF_INET, network),
        (libc::AF_INET6, network),
        (libc::AF_NETLINK, network),
    ];
    let others = families
        .into_iter()
        .filter(|(_, is_allowed)| *is_allowed)
        .map(|(family, _)| argument(0, SeccompCmpOp::Ne, family));
    let others = others.collect::<Result<Vec<_>, _>>()?;
    // A call with no rule is always denied.
    let mut denied: BTreeMap<_, _> = DENIED_CALLS.into_iter().map(|call| (call, Vec::new())).collect();
    // Of netlink, only the part that lists addresses and routes.
    let netlink =
        vec![argument(0, SeccompCmpOp::Eq, libc::AF_NETLINK)?, argument(2, SeccompCmpOp::Ne, libc::NETLINK_ROUTE)?];
    denied.insert(
        libc::SYS_socket,
        if others.is_empty() { Vec::new() } else { vec![SeccompRule::new(others)?, SeccompRule::new(netlink)?] },
    );
    // A limit on its time would kill another process.
    denied.insert(
        libc::SYS_prlimit64,
        vec![SeccompRule::new(vec![
            argument(0, SeccompCmpOp::Ne, 0)?,
            SeccompCondition::new(2, SeccompCmpArgLen::Qword, SeccompCmpOp::Ne, 0)?,
        ])?],
    );
    let mut pairs = vec![SeccompRule::new(vec![argument(0, SeccompCmpOp::Ne, libc::AF_UNIX)?])?];
    for kind in [libc::SOCK_DGRAM, libc::SOCK_RAW].into_iter().filter(|_| !sees_sockets) {
        // One of such a pair can send to any path.
        pairs.push(SeccompRule::new(vec![argument(1, SeccompCmpOp::MaskedEq(0xf), kind)?])?);
    }
    denied.insert(libc::SYS_socketpair, pairs);
    if cfg!(target_arch = "x86_64") {
        denied.extend(denied.keys().map(|call| (call | X32_BIT, Vec::new())).collect::<Vec<_>>());
    }
    let refusal = SeccompAction::Errno(libc::EACCES.unsigned_abs());
    Ok(SeccompFilter::new(denied, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into()?)?.try_into()?)
}
