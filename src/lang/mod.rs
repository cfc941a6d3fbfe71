//! The built-in languages and their kernels. All that knows one is in its folder, and the lists below name it once.

pub(crate) mod bash;
mod built_in;
pub(crate) mod javascript;
#[cfg(feature = "jupyter")]
mod jupyter;
pub(crate) mod python;
mod signature;

use std::path::Path;

pub(crate) use self::built_in::{Bridge, BuiltIn};
pub(crate) use self::signature::{parameter_names, parameter_notes};
use crate::api::language::Language;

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

/// The bridge that a kernel's name leads to, and the rest of that name.
pub(crate) fn bridge_of(name: &str) -> Option<(&'static Bridge, &str)> {
    BRIDGES.iter().find_map(|bridge| Some((*bridge, name.strip_prefix(bridge.prefix)?)))
}

/// The built-in language of that name, or else one of which nothing is known.
pub(crate) fn find(name: &str) -> &'static Language {
    LANGUAGES.iter().find(|(known, _)| *known == name).map_or(&UNKNOWN, |(_, language)| language)
}

impl Language {
    /// The built-in languages.
    pub(crate) fn built_in() -> impl Iterator<Item = &'static Self> {
        LANGUAGES.iter().map(|(_, language)| *language)
    }

    /// The built-in language of a source file, by its extension.
    pub(crate) fn of_file(path: &Path) -> Option<&'static Self> {
        let extension = path.extension()?.to_str()?.to_lowercase();
        Self::built_in().find(|language| language.extensions.contains(&&*extension))
    }

    /// The language of the built-in kernel that `lang` names.
    pub(crate) fn of_kernel(lang: &str) -> Option<&'static Self> {
        let name = lang.to_lowercase();
        let kernel = KERNELS.iter().find(|kernel| kernel.name == name || kernel.aliases.contains(&&*name))?;
        Some(kernel.language)
    }
}
