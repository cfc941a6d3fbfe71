//! What a caller wants of a template, and where the copy is to run.
#![cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux has templates"))]

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::api::options::Env;
use crate::sandbox::Policy;

pub(crate) struct Wish {
    /// The interpreter.
    pub(crate) program: PathBuf,
    /// The arguments that have it read the boot line.
    pub(crate) boot_args: [&'static str; 2],
    /// The arguments that have it print the folders that it imports from, and import nothing.
    pub(crate) probe_args: [&'static str; 3],
    /// An object for the boot line. Sessions share a template only if theirs are equal.
    pub(crate) settings: serde_json::Value,
    /// The driver's source, by module name.
    pub(crate) modules: &'static [(&'static str, &'static str)],
    /// What the interpreter reads beside its own installation.
    pub(crate) readable: Vec<PathBuf>,
    pub(crate) env: Env,
    /// The user's own changes to the host's environment, by which the marks of earlier sandboxes are found.
    pub(crate) user: Env,
    /// A template is made for the first wish of this kind, and not only for the second.
    pub(crate) is_eager: bool,
    pub(crate) start_limit: Option<Duration>,
}

/// A workspace, as far as a template goes.
pub(super) struct Site {
    pub(super) cwd: PathBuf,
    pub(super) sandbox: Option<Arc<Policy>>,
    /// All the variables that a new process would get.
    pub(super) env: BTreeMap<OsString, OsString>,
    /// The sandbox has installed packages of its own.
    pub(super) has_layer: bool,
}
