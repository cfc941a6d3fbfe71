//! One entry of the `kernels` option.

use serde::{Deserialize, Serialize};

use super::values::{Command, Env, strings};

/// Settings for one kernel, as an entry of the `kernels` option.
#[derive(derive_more::Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
#[must_use]
// The other fields may hold secrets.
#[debug("KernelOptions {{ driver: {driver:?}, .. }}")]
pub struct KernelOptions {
    pub(crate) driver: Option<String>,
    pub(crate) command: Option<Command>,
    pub(crate) env: Env,
}

impl KernelOptions {
    /// Returns an entry that changes nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the built-in kernel that this one is based on, such as `python`. A new kernel name needs this.
    pub fn driver(mut self, driver: impl Into<String>) -> Self {
        self.driver = Some(driver.into());
        self
    }

    /// Sets the interpreter and its first arguments, instead of searching for an interpreter.
    pub fn command(mut self, command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.command = Some(Command::Words(strings(command)));
        self
    }

    /// Sets an environment variable for this kernel only.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), Some(value.into()));
        self
    }

    /// Removes an environment variable for this kernel only.
    pub fn env_remove(mut self, name: impl Into<String>) -> Self {
        self.env.insert(name.into(), None);
        self
    }
}
