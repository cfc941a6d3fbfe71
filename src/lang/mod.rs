//! The built-in languages and their kernels. All that knows one is in its folder, and the lists below name it once.

mod bash;
pub(crate) mod javascript;
#[cfg(feature = "jupyter")]
mod jupyter;
mod python;
mod signature;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::BoxFuture;

pub(crate) use self::signature::{parameter_names, parameter_notes};
use crate::api::language::Language;
use crate::api::options::Options;
use crate::config::Config;
use crate::kernel::Kernel;

/// By the name that kernels and snapshots give.
pub(crate) static LANGUAGES: [(&str, &Language); 4] = [
    ("python", &python::LANGUAGE),
    ("javascript", &javascript::LANGUAGE),
    ("typescript", &javascript::TYPESCRIPT),
    ("bash", &bash::LANGUAGE),
];

pub(crate) static KERNELS: [&BuiltIn; 5] =
    [&javascript::QUICKJS, &python::KERNEL, &javascript::NODE, &javascript::BUN, &bash::KERNEL];

pub(crate) static BRIDGES: &[&Bridge] = &[
    #[cfg(feature = "jupyter")]
    &jupyter::BRIDGE,
];

static UNKNOWN: Language = Language::new("");

/// Fetches packages for a sandboxed interpreter, and gives what its driver needs to install them.
pub(crate) type Download =
    fn(Arc<Config>, PathBuf, Vec<String>) -> BoxFuture<'static, Result<serde_json::Value, String>>;

/// A kernel that every registry has.
pub(crate) struct BuiltIn {
    pub(crate) name: &'static str,
    /// Its other names. One that several kernels have means the first whose program is there.
    pub(crate) aliases: &'static [&'static str],
    /// Those of its aliases that ask for TypeScript.
    pub(crate) typescript_aliases: &'static [&'static str],
    pub(crate) language: &'static Language,
    pub(crate) make: fn(&Options) -> Arc<dyn Kernel>,
    pub(crate) download: Option<Download>,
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

/// The bridge that a kernel's name leads to, and the rest of that name.
pub(crate) fn bridge_of(name: &str) -> Option<(&'static Bridge, &str)> {
    BRIDGES.iter().find_map(|bridge| Some((*bridge, name.strip_prefix(bridge.prefix)?)))
}

/// The built-in language of that name, or else one of which nothing is known.
pub(crate) fn find(name: &str) -> &'static Language {
    LANGUAGES.iter().find(|(known, _)| *known == name).map_or(&UNKNOWN, |(_, language)| language)
}

/// A hint for code, or an unknown name, that failed in the language `tried` and looks like another's.
fn misdirected(code: &str, tried: &str) -> Option<String> {
    let (name, meant) = LANGUAGES.iter().find(|(_, language)| language.lang != tried && (language.resembles)(code))?;
    let lang = meant.lang;
    Some(format!(
        "This looks like {name}, and it ran as {tried}. Give the cell the lang `{lang}`, as with `--lang {lang}`."
    ))
}

fn is_among(words: &str, name: &str) -> bool {
    words.split_ascii_whitespace().any(|word| word == name)
}

impl Language {
    /// The built-in languages.
    pub fn built_in() -> impl Iterator<Item = &'static Self> {
        LANGUAGES.iter().map(|(_, language)| *language)
    }

    /// The built-in language of a source file, by its extension.
    pub fn of_file(path: &Path) -> Option<&'static Self> {
        let extension = path.extension()?.to_str()?.to_lowercase();
        Self::built_in().find(|language| language.extensions.contains(&&*extension))
    }

    /// The language of the built-in kernel that `lang` names.
    pub fn of_kernel(lang: &str) -> Option<&'static Self> {
        let name = lang.to_lowercase();
        let kernel = KERNELS.iter().find(|kernel| kernel.name == name || kernel.aliases.contains(&&*name))?;
        Some(kernel.language)
    }
}
