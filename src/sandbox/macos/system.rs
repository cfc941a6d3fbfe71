//! What macOS lets a sandbox do.

use std::path::PathBuf;
use std::sync::OnceLock;

use super::trial;

/// What this system can do.
#[derive(Clone, Debug)]
pub(in crate::sandbox) struct System;

#[expect(clippy::unused_self, reason = "the answers depend on the system's version on Linux")]
impl System {
    /// Fails unless Seatbelt has been seen to enforce a profile.
    pub(in crate::sandbox) fn find() -> Result<Self, String> {
        static TRIED: OnceLock<Result<(), String>> = OnceLock::new();
        TRIED
            .get_or_init(|| trial::run().map_err(|cause| format!("Seatbelt failed its check: {cause}")))
            .clone()
            .map(|()| Self)
    }

    pub(in crate::sandbox) fn private_folders(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    pub(in crate::sandbox) fn can_hide(&self) -> bool {
        true
    }

    pub(in crate::sandbox) fn can_truncate(&self) -> bool {
        true
    }

    pub(in crate::sandbox) fn has_unix_sockets(&self) -> bool {
        true
    }
}
