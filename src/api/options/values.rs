//! The kinds of value that several options take.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Variables to set, or with `None` to remove.
pub(crate) type Env = BTreeMap<String, Option<String>>;

pub(super) fn strings(items: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    items.into_iter().map(Into::into).collect()
}

/// A variable as the kernel will see it.
pub(crate) fn variable(env: &Env, name: &str) -> Option<OsString> {
    env.get(name).map_or_else(|| std::env::var_os(name), |value| value.clone().map(OsString::from))
}

/// Makes these changes to the environment of a command.
pub(crate) fn apply(env: &Env, command: &mut std::process::Command) {
    for (name, value) in env {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
}

/// A time option as a limit, where 0 is none.
pub(crate) fn time_limit(ms: u64) -> Option<Duration> {
    (ms > 0).then(|| Duration::from_millis(ms))
}

/// A size option as a length in memory.
pub(crate) fn size(bytes: u64) -> usize {
    usize::try_from(bytes).unwrap_or(usize::MAX)
}

/// A program and its arguments. A lone string is a program with no arguments.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(untagged, expecting = "expected a program, or a list of a program and its arguments")]
pub(crate) enum Command {
    Program(String),
    Words(Vec<String>),
}

impl Command {
    pub(crate) fn words(&self) -> &[String] {
        match self {
            Self::Program(program) => std::slice::from_ref(program),
            Self::Words(words) => words,
        }
    }
}
