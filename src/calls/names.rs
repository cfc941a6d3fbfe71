//! The names under which tools appear in cells.

use crate::api::error::Error;
use crate::api::language::Language;

const OURS: [&str; 3] = ["tools", "inputs", "display"];

/// Attributes of `tools` that no tool can take. With a `then`, JavaScript would take it for a promise.
pub(super) const FIXED: [&str; 4] = ["call", "aio", "meta", "then"];

/// A bare function's name must be free in every language.
pub(super) fn check_bare(role: &str, name: &str) -> Result<(), Error> {
    let is_built_in = Language::built_in().any(|language| (language.is_built_in)(name));
    if is_built_in || OURS.contains(&name) || name.starts_with("__") {
        return Err(Error::invalid(format!("the {role} `{name}` has a name that is reserved or built in; rename it")));
    }
    Ok(())
}

/// Up to three of `known` that `name` may have meant.
pub(super) fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let name = format!("{name:.100}").to_lowercase();
    let mut scored: Vec<_> = known.map(|known| (strsim::jaro_winkler(&name, &known.to_lowercase()), known)).collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.into_iter().take(3).map(|(_, known)| known).collect()
}
