//! Confines child kernels. `policy.rs` says what is allowed, and a backend for each system enforces that.

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(not(target_os = "linux"), path = "unsupported.rs")]
mod backend;
pub(crate) mod environment;
pub(crate) mod grants;
mod hints;
mod links;
mod pinned;
mod policy;
mod rights;

use std::path::{Path, PathBuf};
use std::process::Command;

pub(crate) use self::backend::can_listen;
pub(crate) use self::hints::DOWNLOAD_FAILED;
pub(crate) use self::pinned::Pinned;
pub(crate) use self::policy::{Policy, no_folder};
pub(crate) use self::rights::Rights;
use crate::api::error::{Error, ErrorKind};
use crate::api::options::{Env, Sandbox};

fn unavailable(missing: impl std::fmt::Display) -> Error {
    let message = format!(
        "the sandbox can't be enforced: {missing}. Nothing ran; use a container or a VM in its place, or only QuickJS (--enabled-kernels js)"
    );
    Error::new(ErrorKind::SandboxUnavailable, message)
}

impl Sandbox {
    /// Whether this system can enforce a sandbox.
    ///
    /// # Errors
    /// [`SandboxUnavailable`](crate::ErrorKind::SandboxUnavailable), which names what is missing.
    pub fn available() -> Result<(), Error> {
        backend::version().map(drop).map_err(unavailable)
    }
}

impl Policy {
    /// Fails if this system can't enforce it. The session's own folders are created inside `place`. It blocks.
    pub(crate) fn new(sandbox: &Sandbox, cwd: &Path, place: &Path) -> Result<Self, Error> {
        Self::resolve(sandbox, cwd, place, backend::version().map_err(unavailable)?)
    }

    /// Makes `command` start inside the sandbox, with a minimal environment. It blocks briefly.
    ///
    /// `programs` are the interpreter and its wrappers, whose files become readable. So do the paths in `extra`.
    pub(crate) fn confine(
        &self,
        command: &mut Command,
        programs: &[PathBuf],
        cwd: &Path,
        extra: &[PathBuf],
        env: &Env,
    ) -> Result<(), Error> {
        let inherited = std::env::vars_os()
            .filter(|(name, _)| name.to_str().is_some_and(|name| environment::is_inherited(name, self.network)));
        command.env_clear().envs(inherited).env("HOME", &self.temporary).env("TMPDIR", &self.temporary);
        if !self.network {
            // pip would try for ten seconds before it says what is wrong.
            command.env("PIP_RETRIES", "0");
        }
        backend::confine(command, self, &self.readable_for(programs, cwd, extra, env)).map_err(unavailable)
    }

    /// The rules that a live fork applies to itself, since it never passes through `confine`. It blocks briefly.
    #[cfg(target_os = "linux")]
    pub(crate) fn rules_for_fork(&self, programs: &[PathBuf], cwd: &Path, env: &Env) -> serde_json::Value {
        backend::rules_for_fork(self, &self.readable_for(programs, cwd, &[], env))
    }
}
