//! What the lists in `mod.rs` say of each kernel.

use std::sync::Arc;

use crate::api::language::Language;
use crate::api::options::Options;
use crate::config::Config;
use crate::kernel::Kernel;

/// A kernel that every registry has.
pub(crate) struct BuiltIn {
    pub(crate) name: &'static str,
    /// Its other names. One that several kernels have means the first whose program is there.
    pub(crate) aliases: &'static [&'static str],
    /// The aliases that select TypeScript.
    pub(crate) typescript_aliases: &'static [&'static str],
    pub(crate) language: &'static Language,
    pub(crate) make: fn(&Options) -> Arc<dyn Kernel>,
}

/// A way to kernels that others have installed. Both functions block briefly.
pub(crate) struct Bridge {
    /// What their names begin with, such as `jupyter:`.
    pub(crate) prefix: &'static str,
    /// The rest of the name of each that is installed, in lower case.
    pub(crate) list: fn(&Config) -> Vec<String>,
    /// One that is not installed says so when it is started.
    pub(crate) make: fn(&str, &Config) -> Arc<dyn Kernel>,
}

pub(super) fn is_among(words: &str, name: &str) -> bool {
    words.split_ascii_whitespace().any(|word| word == name)
}
