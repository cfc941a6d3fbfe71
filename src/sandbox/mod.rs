//! Confines child kernels. `policy.rs` says what is allowed, and a backend for each system enforces that.

pub(crate) mod environment;
mod git;
mod grants;
mod guard;
mod hints;
mod installers;
mod links;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
mod network;
mod pinned;
mod policy;
mod private_state;
mod rights;
/// It is compiled for tests on any system, since it is only text.
#[cfg(any(target_os = "macos", test))]
mod seatbelt;
mod setup;
mod survey;
#[cfg(target_os = "linux")]
mod templates;
mod tools;
pub(crate) mod visits;
mod writes;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

pub(crate) use self::guard::Watch;
pub(crate) use self::installers::PIP;
#[cfg(target_os = "linux")]
use self::linux::command;
#[cfg(target_os = "linux")]
use self::linux::system::System;
#[cfg(target_os = "macos")]
use self::macos::command;
#[cfg(target_os = "macos")]
use self::macos::system::System;
pub(crate) use self::pinned::Pinned;
pub(crate) use self::policy::{PRIVATE_TMP, Policy};
pub(crate) use self::private_state::{logins_folder, undo_folder};
pub(crate) use self::rights::Rights;
pub(crate) use self::setup::{Python, holds_home, no_folder};
pub(crate) use self::writes::CellWrites;
use crate::api::error::{Error, ErrorKind};
use crate::api::options::Sandbox;

fn unenforceable(missing: impl std::fmt::Display) -> String {
    format!("the sandbox can't be enforced: {missing}")
}

fn unavailable(missing: impl std::fmt::Display) -> Error {
    let cure = "Nothing ran; use a container or a VM in its place, or only QuickJS (--enabled-kernels js)";
    Error::new(ErrorKind::SandboxUnavailable, format!("{}. {cure}", unenforceable(missing)))
}

/// Why this system can have no sandbox, if that is so.
#[cfg(feature = "cli")]
pub(crate) fn obstacle() -> Option<String> {
    System::find().err().map(unenforceable)
}

impl Sandbox {
    /// Whether this system can enforce a sandbox.
    ///
    /// # Errors
    /// [`SandboxUnavailable`](crate::ErrorKind::SandboxUnavailable), which names what is missing.
    pub fn available() -> Result<(), Error> {
        System::find().map(drop).map_err(unavailable)
    }
}

impl Policy {
    /// A command that starts inside the sandbox. It blocks briefly.
    ///
    /// `programs` are the interpreter and its wrappers, whose files become readable. So do the paths in `extra`.
    pub(crate) fn command(
        self: &Arc<Self>,
        program: &Path,
        programs: &[PathBuf],
        cwd: &Path,
        extra: &[PathBuf],
    ) -> Result<Command, Error> {
        let readable = self.readable_for(programs, cwd, extra);
        command(program, self, &readable, cwd).map_err(unavailable)
    }

    /// The environment that its processes begin with.
    pub(crate) fn environment(&self) -> impl Iterator<Item = (OsString, OsString)> {
        let inherited = std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(environment::is_inherited));
        inherited.chain(["HOME", "TMPDIR"].map(|name| (name.into(), self.temporary.clone().into())))
    }

    /// Whether a kernel can listen on a Unix socket in its own folders. Any can listen on loopback.
    #[cfg(feature = "jupyter")]
    pub(crate) fn has_unix_sockets(&self) -> bool {
        self.system.has_unix_sockets()
    }

    /// The rules that a live fork applies to itself, since it never passes through `command`. It blocks briefly.
    #[cfg(target_os = "linux")]
    pub(crate) fn rules_for_fork(&self, programs: &[PathBuf], cwd: &Path) -> serde_json::Value {
        linux::rules::for_fork(self, &self.readable_for(programs, cwd, &[]))
    }
}
