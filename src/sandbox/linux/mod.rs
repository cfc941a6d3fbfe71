//! Confines a process with Landlock and seccomp, and with mounts of its own where the system allows those.

mod call;
pub(super) mod confinement;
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
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use rustix::process::Pid;

use self::confinement::{Confinement, adopt_orphans};
use super::policy::Policy;

pub(super) fn command(
    program: &Path,
    policy: &Arc<Policy>,
    readable: &[PathBuf],
    cwd: &Path,
) -> Result<Command, Box<dyn StdError>> {
    Ok(Confinement::new(policy, readable, cwd)?.into_command(program))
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
