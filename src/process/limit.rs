//! The limit on open descriptors: high for the host, and as it was for its children.

use std::io;
use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

static ORIGINAL: OnceLock<Rlimit> = OnceLock::new();

/// Raises this process's soft limit on open descriptors towards the hard one. A kernel takes three or four.
///
/// Kernels and MCP servers still start with the old limit, since some programs break with a high one.
/// It affects the whole process, so the library never calls it by itself.
pub fn raise_descriptor_limit() {
    let original = *ORIGINAL.get_or_init(|| getrlimit(Resource::Nofile));
    // macOS has no hard limit, but refuses a soft one past its own maximum, which is at least the second.
    for wanted in [1 << 20, 10_240] {
        let current = original.maximum.unwrap_or(u64::MAX).min(wanted);
        let is_enough = original.current.is_none_or(|old| old >= current);
        if is_enough || setrlimit(Resource::Nofile, Rlimit { current: Some(current), ..original }).is_ok() {
            return;
        }
    }
}

/// For a child, between its fork and its exec. It only makes system calls.
pub(super) fn restore() -> io::Result<()> {
    ORIGINAL.get().map_or(Ok(()), |original| {
        let maximum = getrlimit(Resource::Nofile).maximum;
        let current = original.current.min(maximum).or(original.current);
        Ok(setrlimit(Resource::Nofile, Rlimit { current, maximum })?)
    })
}
