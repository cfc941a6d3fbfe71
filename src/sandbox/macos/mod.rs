//! Confines a process with Seatbelt, through `sandbox-exec`.

pub(super) mod system;
mod trial;

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use super::policy::Policy;
use super::seatbelt::Profile;

#[expect(clippy::unnecessary_wraps, reason = "it can fail on Linux")]
pub(super) fn command(
    program: &Path,
    policy: &Arc<Policy>,
    readable: &[PathBuf],
    _: &Path,
) -> Result<Command, Infallible> {
    let ports: Vec<_> = policy.network.router.loopback_ports().chain([policy.network.address.port()]).collect();
    let profile = Profile {
        readable,
        writable: &policy.writable,
        exchange: Some(&policy.exchange),
        protected: &policy.guard.paths_to_mount(),
        hidden: &policy.hidden,
        is_open: policy.is_open,
        ports: &ports,
    };
    Ok(profile.command(program))
}
