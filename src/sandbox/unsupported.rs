//! The backend for systems that have no sandbox.

use std::path::PathBuf;
use std::process::Command;

use super::policy::Policy;

const CAUSE: &str = "it needs Linux";

pub(super) fn version() -> Result<u32, &'static str> {
    Err(CAUSE)
}

pub(super) fn confine(_: &mut Command, _: &Policy, _: &[PathBuf]) -> Result<(), &'static str> {
    Err(CAUSE)
}

pub(crate) fn can_listen(_: &Policy) -> (bool, bool) {
    (false, false)
}
