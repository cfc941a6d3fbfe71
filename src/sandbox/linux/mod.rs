//! Confines a process with Landlock and seccomp, and with mounts of its own where the system allows those.
#![allow(unsafe_code)]

mod call;
pub(super) mod forks;
mod listener;
mod metadata;
mod metadata_calls;
mod mounts;
mod namespace;
mod plan;
pub(super) mod ports;
pub(super) mod rules;
mod seccomp;
mod signals;
mod sockets;
pub(super) mod system;
mod writes;

use std::error::Error as StdError;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use rustix::process::Pid;
use rustix::thread::CapabilitySet;

use self::listener::Listener;
use self::plan::Plan;
use self::rules::Rules;
use super::policy::Policy;

pub(super) fn command(
    program: &Path,
    policy: &Arc<Policy>,
    readable: &[PathBuf],
    cwd: &Path,
) -> Result<Command, Box<dyn StdError>> {
    let rules = Rules::new(policy, readable)?;
    let filters = seccomp::filters(policy.is_open, policy.system.landlock, policy.system.can_borrow)?;
    let mut mounts = None;
    if let Some(namespace) = policy.system.namespace.clone() {
        mounts = Some((namespace, Plan::new(policy, readable, &policy.guard.paths_to_mount(), cwd)?));
    }
    // Root keeps at most its right to ignore file modes, which Landlock still limits.
    let ignores_modes = mounts.as_ref().is_none_or(|(_, plan)| plan.ignores_modes);
    let kept = if ignores_modes { CapabilitySet::DAC_OVERRIDE } else { CapabilitySet::empty() };
    let kept = kept & rustix::thread::capabilities(None)?.permitted;
    let listener = Listener::start(policy)?;
    let needs_ancestry = policy.system.needs_ancestry;
    let enter = move || {
        needs_ancestry.then(adopt_orphans).transpose()?;
        mounts.as_ref().map(|(namespace, plan)| namespace.build(plan)).transpose()?;
        rustix::thread::set_no_new_privs(true)?;
        listener::keep_capabilities(kept)?;
        // SAFETY: the call takes plain integers. It closes, at the exec, what the host inherited.
        if unsafe { libc::syscall(libc::SYS_close_range, 3u32, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) } < 0 {
            return Err(io::Error::last_os_error());
        }
        rules.enter()?;
        // Before the other filters, which refuse a listener.
        listener.enter()?;
        filters.iter().try_for_each(|filter| seccompiler::apply_filter(filter).map_err(|_| io::Error::last_os_error()))
    };
    let mut command = Command::new(program);
    // SAFETY: between fork and exec the closure only makes system calls, and allocates nothing.
    unsafe { command.pre_exec(enter) };
    Ok(command)
}

/// It lasts through an exec.
fn adopt_orphans() -> io::Result<()> {
    Ok(rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?)
}

impl Policy {
    /// Makes this the policy of the live fork that `leader` leads. It blocks briefly.
    pub(crate) fn adopt(self: &Arc<Self>, leader: i32) {
        let Some(leader) = Pid::from_raw(leader.max(0)) else { return };
        if self.system.needs_ancestry {
            // The fork may outlive its parent. Without this, its calls would then fail.
            let _ = adopt_orphans();
        }
        self.guard.follow(leader);
        self.forks.add(leader, self);
    }
}
