//! Confines a process with Landlock, and with seccomp for what this version of Landlock does not cover.
#![allow(unsafe_code)]

mod seccomp;
mod signals;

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

use self::seccomp::{SIGNALS_VERSION, SOCKETS_VERSION};
use super::links;
use super::policy::Policy;

/// Has the sandbox work as on an older Linux, which is how that is tested. It loosens nothing.
const VERSION_CAP: &str = "EVALCELL_MAX_LANDLOCK";
const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

/// The version to use, if a sandbox can be enforced.
pub(super) fn version() -> Result<u32, Box<dyn StdError>> {
    // SAFETY: with a null pointer and this flag, the call only reports a number.
    let version = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, std::ptr::null::<u8>(), 0usize, 1u32) };
    let cause = io::Error::last_os_error();
    let cap = std::env::var(VERSION_CAP).ok().and_then(|cap| cap.parse().ok()).unwrap_or(u32::MAX);
    let version = u32::try_from(version).unwrap_or(0).min(cap);
    if version == 0 {
        return Err(format!("Landlock is missing, turned off or blocked ({cause}), and came with Linux 5.13").into());
    }
    rustix::thread::secure_computing_mode().map_err(|_| "this Linux has no seccomp")?;
    seccompiler::TargetArch::try_from(std::env::consts::ARCH)?;
    if version < SIGNALS_VERSION {
        signals::probe(version).map_err(|cause| {
            format!("before Linux 6.12, signals need a seccomp listener, and none can be made here ({cause})")
        })?;
    }
    Ok(version)
}

pub(super) fn confine(command: &mut Command, sandbox: &Policy, readable: &[PathBuf]) -> Result<(), Box<dyn StdError>> {
    let rules = file_rules(sandbox, readable)?;
    let filters = seccomp::filters(sandbox.network, sandbox.system_version)?;
    let guard = (sandbox.system_version < SIGNALS_VERSION)
        .then(|| signals::Guard::start(sandbox.system_version))
        .transpose()?;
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
        // Before the other filters, which refuse a listener.
        guard.as_ref().map(signals::Guard::enter).transpose()?;
        filters.iter().try_for_each(|filter| seccompiler::apply_filter(filter).map_err(|_| io::Error::last_os_error()))
    };
    // SAFETY: between fork and exec the closure only makes system calls, and allocates nothing.
    unsafe { command.pre_exec(enter) };
    Ok(())
}

/// The kinds of access that the rules decide on.
fn handled_access(version: u32) -> BitFlags<AccessFs> {
    AccessFs::from_all(ABI::from(version.min(SOCKETS_VERSION).cast_signed()))
}

fn scopes(version: u32) -> BitFlags<Scope> {
    if version < SIGNALS_VERSION { BitFlags::empty() } else { Scope::from_all(ABI::V6) }
}

fn grants<'a>(
    sandbox: &'a Policy,
    readable: &'a [PathBuf],
    all: BitFlags<AccessFs>,
) -> impl Iterator<Item = (&'a Path, BitFlags<AccessFs>)> {
    let read = AccessFs::Execute | AccessFs::ReadFile | AccessFs::ReadDir;
    let contents = all & (AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate);
    // A socket that an outside process made in a writable folder stays closed too.
    let write = all & !(AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::IoctlDev | AccessFs::ResolveUnix);
    let readable = readable.iter().map(move |path| (&**path, read));
    let writable = sandbox.writable.iter().map(move |path| (&**path, write));
    let usable = DEVICES.map(Path::new).into_iter().chain([&*sandbox.exchange]).map(move |path| (path, contents));
    readable.chain(writable).chain(usable)
}

/// Whether a kernel can listen on a Unix socket in its own folders, and whether it can listen on loopback.
pub(crate) fn can_listen(sandbox: &Policy) -> (bool, bool) {
    (sandbox.system_version >= SOCKETS_VERSION, sandbox.network)
}

/// A new kernel's rules in Linux's own numbers, which the driver's `landlock.py` adds to those of a live fork.
pub(super) fn rules_for_fork(sandbox: &Policy, readable: &[PathBuf]) -> serde_json::Value {
    let all = handled_access(sandbox.system_version);
    let grants = grants(sandbox, readable, all).filter_map(|(path, access)| Some((path.to_str()?, access.bits())));
    serde_json::json!({
        "handled": all.bits(),
        "scoped": scopes(sandbox.system_version).bits(),
        "file_access": AccessFs::from_file(ABI::V6).bits(),
        "grants": grants.collect::<Vec<_>>(),
        "writable": sandbox.writable.iter().filter_map(|path| path.to_str()).collect::<Vec<_>>(),
    })
}

fn file_rules(sandbox: &Policy, readable: &[PathBuf]) -> Result<OwnedFd, Box<dyn StdError>> {
    let all = handled_access(sandbox.system_version);
    let mut rules = Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(all)?;
    if sandbox.system_version >= SIGNALS_VERSION {
        rules = rules.scope(scopes(sandbox.system_version))?;
    }
    let mut rules = rules.create()?;
    for (path, access) in grants(sandbox, readable, all) {
        // What can't be opened is not granted.
        let Ok(handle) = links::open(path) else { continue };
        let is_folder = rustix::fs::FileType::from_raw_mode(rustix::fs::fstat(&handle)?.st_mode).is_dir();
        let access: BitFlags<AccessFs> = if is_folder { access } else { access & AccessFs::from_file(ABI::V6) };
        rules = rules.add_rule(PathBeneath::new(handle, access))?;
    }
    Ok(Option::from(rules).ok_or("Landlock made no rule set")?)
}
