//! One entry of the `kernels` option.

use serde::Deserialize;

use super::{Env, words};

/// One entry of the `kernels` option.
#[derive(Clone, Debug, Default, Deserialize)]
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
        self.command = Some(command.into_iter().map(Into::into).collect());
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
