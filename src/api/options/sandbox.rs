//! The `sandbox` option.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// What sandboxed kernels may use. They can always use `cwd`, a private `TMPDIR`, and the files of the
/// system and the interpreter. `docs/security.md` says what it stops, and what it doesn't.
///
/// ```
/// let sandbox = evalcell::Sandbox::new().read("/srv/data").network(true);
/// let options = evalcell::Options::new().cwd("/srv/work").sandbox(sandbox);
/// ```
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table, such as {} or {network = true}")]
#[must_use]
pub struct Sandbox {
    pub(crate) read: Vec<PathBuf>,
    pub(crate) write: Vec<PathBuf>,
    pub(crate) network: bool,
    pub(crate) install: bool,
}

impl Sandbox {
    /// Returns a sandbox with no extra permissions.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets cells read a file, or a folder and all that is in it.
    pub fn read(mut self, path: impl Into<PathBuf>) -> Self {
        self.read.push(path.into());
        self
    }

    /// Lets cells read and write a file, or a folder and all that is in it.
    pub fn write(mut self, path: impl Into<PathBuf>) -> Self {
        self.write.push(path.into());
        self
    }

    setters! {
        /// Lets cells use TCP and UDP, to any host.
        network: bool,
        /// Lets cells use `%pip install NAME` without network access, because the host downloads the wheels.
        install: bool,
    }
}
