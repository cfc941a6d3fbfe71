//! The steps that put one process into a sandbox: a new one before its exec, or a copy of a template.
#![allow(unsafe_code)]

use std::error::Error as StdError;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use rustix::thread::CapabilitySet;
use seccompiler::BpfProgram;
use serde_json::{Value, json};

use super::listener::{self, Listener};
use super::namespace::Namespace;
use super::plan::Plan;
use super::rules::Rules;
use super::{call, seccomp};
use crate::process::in_child;
use crate::sandbox::policy::Policy;

pub(in crate::sandbox) struct Confinement {
    rules: Rules,
    filters: Vec<BpfProgram>,
    mounts: Option<(Namespace, Plan)>,
    kept: CapabilitySet,
    listener: Listener,
    needs_ancestry: bool,
}

impl Confinement {
    /// It blocks briefly.
    pub(in crate::sandbox) fn new(
        policy: &Arc<Policy>,
        readable: &[PathBuf],
        cwd: &Path,
    ) -> Result<Self, Box<dyn StdError>> {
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
        Ok(Self { rules, filters, mounts, kept, listener, needs_ancestry: policy.system.needs_ancestry })
    }

    pub(super) fn into_command(self, program: &Path) -> Command {
        let mut command = Command::new(program);
        // SAFETY: between fork and exec the closure only makes system calls, and allocates nothing.
        unsafe { command.pre_exec(move || self.enter()) };
        command
    }

    fn build_mounts(&self) -> io::Result<()> {
        self.mounts.as_ref().map(|(namespace, plan)| namespace.build(plan)).transpose()?;
        self.rules.complete()
    }

    /// `templates/confinement.py` takes the same steps.
    fn enter(&self) -> io::Result<()> {
        self.needs_ancestry.then(adopt_orphans).transpose()?;
        self.build_mounts()?;
        rustix::thread::set_no_new_privs(true)?;
        listener::keep_capabilities(self.kept)?;
        // SAFETY: the call takes plain integers. It closes, at the exec, what the host inherited.
        if unsafe { libc::syscall(libc::SYS_close_range, 3u32, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) } < 0 {
            return Err(io::Error::last_os_error());
        }
        self.rules.enter()?;
        // Before the other filters, which refuse a listener.
        self.listener.enter()?;
        let apply = |filter: &BpfProgram| seccompiler::apply_filter(filter).map_err(|_| io::Error::last_os_error());
        self.filters.iter().try_for_each(apply)
    }

    /// What a running process needs to confine itself, and the descriptors that go with that. It blocks briefly.
    pub(in crate::sandbox) fn into_order(self) -> io::Result<(Value, Vec<OwnedFd>)> {
        let order = json!({
            "capabilities": self.kept.bits(),
            "seccomp": libc::SYS_seccomp,
            "listener_filter": hexadecimal(&self.listener.filter),
            "listener_flags": call::listener_flags(self.listener.landlock),
            "filters": self.filters.iter().map(hexadecimal).collect::<Vec<_>>(),
        });
        let mut given = vec![self.rules.set.try_clone()?, self.listener.to_host.try_clone()?.into()];
        // Another process builds the mounts. They outlast it for as long as a descriptor stands for them.
        let build = || {
            self.build_mounts()?;
            self.mounts.as_ref().map_or(Ok([None, None]), |(namespace, _)| namespace.descriptors())
        };
        // SAFETY: it only makes system calls, and allocates nothing.
        given.extend(unsafe { in_child(build) }?.into_iter().flatten());
        Ok((order, given))
    }
}

/// It lasts through an exec.
pub(super) fn adopt_orphans() -> io::Result<()> {
    Ok(rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?)
}

/// The bytes of each `struct sock_filter`, on a little-endian processor.
fn hexadecimal(program: &BpfProgram) -> String {
    let step = |step: &seccompiler::sock_filter| {
        format!("{:04x}{:02x}{:02x}{:08x}", step.code.swap_bytes(), step.jt, step.jf, step.k.swap_bytes())
    };
    program.iter().map(step).collect()
}
