//! What a kernel is given to start an instance.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use crate::api::options::Env;
use crate::config::Config;
use crate::output::Output;

/// What a [`Kernel`](crate::Kernel) needs to start an instance.
#[derive(derive_more::Debug, Clone)]
#[debug("Launch {{ cwd: {}, .. }}", self.cwd().display())]
pub struct Launch {
    pub(crate) config: Arc<Config>,
    pub(crate) command: Option<Vec<String>>,
    pub(crate) env: Env,
    pub(crate) output: Output,
    /// It is for a private fork, as that is made.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux has live forks"))]
    pub(crate) is_private: bool,
    /// It is for a fork that only saves the variables, and is then killed.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux has live forks"))]
    pub(crate) is_for_saving: bool,
    /// It is for a fork that works in a copy of the first folder, which is the second.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux has live forks"))]
    pub(crate) copied_folder: Option<[std::path::PathBuf; 2]>,
}

impl Launch {
    /// Where the instance writes, for as long as it lives.
    pub fn output(&self) -> &Output {
        &self.output
    }

    /// The working folder.
    pub fn cwd(&self) -> &Path {
        &self.config.workspace.cwd
    }

    /// Changes to the host's environment, where `None` removes a variable.
    pub fn env(&self) -> &BTreeMap<String, Option<String>> {
        &self.env
    }

    /// The variables to define at the start.
    pub fn globals(&self) -> &BTreeMap<String, serde_json::Value> {
        &self.config.options.globals
    }

    /// The command that the `kernels` option gives, if any.
    pub fn command(&self) -> Option<&[String]> {
        self.command.as_deref()
    }

    /// The size past which a value is cut, so that there is no need to print more of one.
    pub fn max_value_bytes(&self) -> u64 {
        self.config.options.max_value_bytes
    }

    /// The `max_memory_bytes` option, if it was set. 0 means no limit.
    pub fn max_memory_bytes(&self) -> Option<u64> {
        self.config.options.max_memory_bytes
    }
}
