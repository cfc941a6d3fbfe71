//! A sandbox's Landlock rules: which files its processes can use.
#![allow(unsafe_code)]

use std::error::Error as StdError;
use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreatedAttr, Scope,
};
use rustix::fs::{Mode, OFlags};

use super::plan::{TERMINALS, c_path};
use super::seccomp::{SIGNALS_VERSION, SOCKETS_VERSION, TCP_VERSION};
use crate::sandbox::links;
use crate::sandbox::policy::Policy;

const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];
const RULE_PATH_BENEATH: u32 = 1;

pub(super) struct Rules {
    pub(super) set: OwnedFd,
    /// For what is there only once the process has its own mounts.
    late: Vec<(CString, u64)>,
}

/// The kinds of access that the rules decide on.
fn handled(version: u32) -> BitFlags<AccessFs> {
    AccessFs::from_all(ABI::from(version.min(SOCKETS_VERSION).cast_signed()))
}

fn scopes(version: u32) -> BitFlags<Scope> {
    if version < SIGNALS_VERSION { BitFlags::empty() } else { Scope::from_all(ABI::V6) }
}

fn reading() -> BitFlags<AccessFs> {
    AccessFs::Execute | AccessFs::ReadFile | AccessFs::ReadDir
}

/// A socket that an outside process made in a writable folder stays closed too.
fn writing(all: BitFlags<AccessFs>) -> BitFlags<AccessFs> {
    all & !(AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::IoctlDev | AccessFs::ResolveUnix)
}

fn contents(all: BitFlags<AccessFs>) -> BitFlags<AccessFs> {
    all & (AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate)
}

fn grants<'a>(policy: &'a Policy, readable: &'a [PathBuf]) -> impl Iterator<Item = (&'a Path, BitFlags<AccessFs>)> {
    let all = handled(policy.system.landlock);
    // A rule costs some microseconds at each start, and one inside another adds nothing.
    let mut outer: Vec<_> = readable.iter().collect();
    outer.sort();
    outer.dedup_by(|inner, above| inner.starts_with(above));
    let readable = outer.into_iter().map(|path| (&**path, reading()));
    let writable = policy.writable.iter().map(move |path| (&**path, writing(all)));
    let usable = DEVICES.map(Path::new).into_iter().chain([&*policy.exchange]).map(move |path| (path, contents(all)));
    readable.chain(writable).chain(usable)
}

fn own_mounts(policy: &Policy) -> Vec<(&Path, BitFlags<AccessFs>)> {
    if policy.system.namespace.is_none() {
        return Vec::new();
    }
    let all = handled(policy.system.landlock);
    let terminal = contents(all) | (all & AccessFs::IoctlDev);
    let folders = policy.private_folders.iter().filter(|folder| *folder != Path::new(TERMINALS));
    // A kernel leads a Unix session, so `/dev/tty` can only be a terminal of its own.
    let terminals = [TERMINALS, "/dev/ptmx", "/dev/tty"].map(|path| (Path::new(path), terminal));
    folders.map(|folder| (&**folder, writing(all))).chain(terminals).chain([(Path::new("/proc"), reading())]).collect()
}

impl Rules {
    pub(super) fn new(policy: &Policy, readable: &[PathBuf]) -> Result<Self, Box<dyn StdError>> {
        let version = policy.system.landlock;
        let mut rules =
            Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(handled(version))?;
        if version >= SIGNALS_VERSION {
            rules = rules.scope(scopes(version))?;
        }
        if version >= TCP_VERSION && !policy.is_open {
            // No port is granted, since the listener makes these calls.
            rules = rules.handle_access(AccessNet::BindTcp | AccessNet::ConnectTcp)?;
        }
        let mut rules = rules.create()?;
        for (path, access) in grants(policy, readable) {
            // What can't be opened is not granted.
            let Ok(handle) = links::open(path) else { continue };
            let is_folder = rustix::fs::FileType::from_raw_mode(rustix::fs::fstat(&handle)?.st_mode).is_dir();
            let access: BitFlags<AccessFs> = if is_folder { access } else { access & AccessFs::from_file(ABI::V6) };
            rules = rules.add_rule(PathBeneath::new(handle, access))?;
        }
        let late = own_mounts(policy).into_iter().map(|(path, access)| Ok((c_path(path)?, access.bits())));
        Ok(Self {
            set: Option::from(rules).ok_or("Landlock made no rule set")?,
            late: late.collect::<io::Result<_>>()?,
        })
    }

    /// Between fork and exec, once the process has its mounts. It allocates nothing.
    pub(super) fn complete(&self) -> io::Result<()> {
        #[repr(C, packed)]
        struct Beneath(u64, i32);

        let set = self.set.as_raw_fd();
        for (path, access) in &self.late {
            let Ok(handle) = rustix::fs::open(&**path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) else { continue };
            let rule = Beneath(*access, handle.as_raw_fd());
            // SAFETY: the call only reads the rule, which has the kernel's layout.
            check(unsafe {
                libc::syscall(libc::SYS_landlock_add_rule, set, RULE_PATH_BENEATH, &raw const rule, 0u32)
            })?;
        }
        Ok(())
    }

    /// Between fork and exec. It allocates nothing.
    pub(super) fn enter(&self) -> io::Result<()> {
        // SAFETY: the call takes plain integers.
        check(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, self.set.as_raw_fd(), 0u32) })
    }
}

fn check(result: libc::c_long) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// A new kernel's rules in Linux's own numbers, which the driver's `landlock.py` adds to those of a live fork.
///
/// The fork has its parent's mounts, so it gets none of those folders.
pub(in crate::sandbox) fn for_fork(policy: &Policy, readable: &[PathBuf]) -> serde_json::Value {
    let grants = grants(policy, readable).filter_map(|(path, access)| Some((path.to_str()?, access.bits())));
    serde_json::json!({
        "handled": handled(policy.system.landlock).bits(),
        "scoped": scopes(policy.system.landlock).bits(),
        "file_access": AccessFs::from_file(ABI::V6).bits(),
        "grants": grants.collect::<Vec<_>>(),
        "writable": policy.writable.iter().filter_map(|path| path.to_str()).collect::<Vec<_>>(),
    })
}
