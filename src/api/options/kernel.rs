//! One entry of the `kernels` option.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Env, strings, words};

/// One entry of the `kernels` option.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct KernelOptions {
    pub(crate) driver: Option<String>,
    #[serde(deserialize_with = "words")]
    pub(crate) command: Option<Vec<String>>,
    pub(crate) env: Env,
}

impl KernelOptions {
    /// An entry that changes nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The kernel that this one is another of, such as `python`. A new name needs one.
    pub fn driver(mut self, driver: impl Into<String>) -> Self {
        self.driver = Some(driver.into());
        self
    }

    /// The interpreter and its first arguments, in place of the one that would be found.
    pub fn command(mut self, command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.command = Some(strings(command));
        self
    }

    /// Adds a variable for this kernel alone.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), Some(value.into()));
        self
    }

    /// Removes a variable for this kernel alone.
    pub fn env_remove(mut self, name: impl Into<String>) -> Self {
        self.env.insert(name.into(), None);
        self
    }
}

/// It leaves out the command and the variables, which may hold secrets.
impl fmt::Debug for KernelOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KernelOptions").field("driver", &self.driver).finish_non_exhaustive()
    }
}
