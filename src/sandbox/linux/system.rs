//! Finds out what this Linux lets a sandbox do.
#![allow(unsafe_code)]

use std::error::Error as StdError;
use std::io;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::OnceLock;

use rustix::thread::CapabilitySet;

use super::namespace::Namespace;
use super::{call, plan, seccomp};

/// These have the sandbox work as on another system, which is how that is tested.
const VERSION_CAP: &str = "EVALCELL_MAX_LANDLOCK";
const NO_NAMESPACE: &str = "EVALCELL_NO_NAMESPACE";
const NO_BORROWING: &str = "EVALCELL_NO_GETFD";

/// What this system can do.
#[derive(Clone, Debug)]
pub(in crate::sandbox) struct System {
    pub(super) landlock: u32,
    pub(super) namespace: Option<Namespace>,
    /// The host can use a cell's own socket. Docker refuses that by default.
    pub(super) can_borrow: bool,
    /// Yama lets the host look only at its descendants, so an orphan must not go to process 1.
    pub(super) needs_ancestry: bool,
}

impl System {
    /// Fails if no sandbox can be enforced.
    pub(in crate::sandbox) fn find() -> Result<Self, Box<dyn StdError>> {
        static FOUND: OnceLock<System> = OnceLock::new();
        if let Some(system) = FOUND.get() {
            return Ok(system.clone());
        }
        let landlock = landlock_version()?;
        rustix::thread::secure_computing_mode().map_err(|_| "this Linux has no seccomp")?;
        seccompiler::TargetArch::try_from(std::env::consts::ARCH)?;
        probe_listener(landlock).map_err(|cause| {
            format!("it needs a seccomp listener, and none can be made here, as inside another sandbox or WSL's mirrored network ({cause})")
        })?;
        let host = rustix::process::getpid();
        call::read_memory(host, (&raw const landlock).addr() as u64, 1)
            .map_err(|cause| format!("this system refuses process_vm_readv ({cause})"))?;
        let is_off = |switch| std::env::var_os(switch).is_some();
        let works = |namespace: &Namespace| {
            // SAFETY: it only makes system calls, and allocates nothing.
            !is_off(NO_NAMESPACE) && unsafe { crate::process::in_child(|| namespace.try_out()) }.is_ok()
        };
        let can_borrow = !is_off(NO_BORROWING) && call::borrow(host, io::pipe()?.0.as_raw_fd()).is_ok();
        let namespace = Namespace::for_this_user().filter(works);
        let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
        // The owner of a user namespace has root's rights over it.
        let may_trace =
            namespace.is_some() || rustix::thread::capabilities(None)?.effective.contains(CapabilitySet::SYS_PTRACE);
        let needs_ancestry = match scope.trim() {
            "1" => !may_trace,
            "2" if may_trace => false,
            "2" | "3" => return Err("kernel.yama.ptrace_scope does not let the host look at a cell's calls".into()),
            _ => false,
        };
        Ok(FOUND.get_or_init(|| Self { landlock, namespace, can_borrow, needs_ancestry }).clone())
    }

    /// The shared folders that a kernel can have its own of.
    pub(in crate::sandbox) fn private_folders(&self) -> Vec<PathBuf> {
        let folders = [plan::TMP, plan::SHARED_MEMORY, plan::TERMINALS].map(PathBuf::from);
        let is_real = |folder: &PathBuf| folder.canonicalize().is_ok_and(|real| real == *folder);
        folders.into_iter().filter(|folder| self.namespace.is_some() && is_real(folder)).collect()
    }

    pub(in crate::sandbox) fn can_hide(&self) -> bool {
        self.namespace.is_some()
    }

    pub(in crate::sandbox) fn can_truncate(&self) -> bool {
        self.landlock >= seccomp::TRUNCATION_VERSION
    }

    pub(in crate::sandbox) fn has_unix_sockets(&self) -> bool {
        seccomp::has_unix_sockets(self.landlock, self.can_borrow)
    }
}

fn landlock_version() -> Result<u32, String> {
    // SAFETY: with a null pointer and this flag, the call only reports a number.
    let version = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, std::ptr::null::<u8>(), 0usize, 1u32) };
    let cause = io::Error::last_os_error();
    let cap = std::env::var(VERSION_CAP).ok().and_then(|cap| cap.parse().ok()).unwrap_or(u32::MAX);
    match u32::try_from(version).unwrap_or(0).min(cap) {
        0 => Err(format!("Landlock is missing, turned off or blocked ({cause}), and came with Linux 5.13")),
        version => Ok(version),
    }
}

/// A process can be under only one listener, and some systems have theirs.
fn probe_listener(landlock: u32) -> io::Result<()> {
    let filter = seccomp::listener_filter(true, landlock).map_err(io::Error::other)?;
    // The filter binds that thread alone.
    let trial = std::thread::Builder::new().spawn(move || {
        rustix::thread::set_no_new_privs(true)?;
        call::listen(&filter, landlock).map(drop)
    });
    trial?.join().unwrap_or_else(|_| Err(io::ErrorKind::Other.into()))
}
