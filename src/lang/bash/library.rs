//! The two forms in which a new shell gets `kernels/bash/native`. `boot.sh` loads the first that works.

use std::os::fd::OwnedFd;
use std::sync::LazyLock;

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/bash.so"));

/// For the shell's descriptor 3. It blocks.
pub(super) fn in_memory() -> Option<OwnedFd> {
    #[cfg(target_os = "linux")]
    return crate::process::program_in_memory(LIBRARY).ok();
    #[cfg(not(target_os = "linux"))]
    None
}

/// For `printf %b`, since a variable can't hold a NUL.
pub(super) static AS_TEXT: LazyLock<String> = LazyLock::new(|| {
    // The next byte's backslash ends the number.
    LIBRARY.iter().flat_map(|byte| format!("\\0{byte:o}").into_bytes()).map(char::from).collect()
});
