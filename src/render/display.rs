//! A display as text for a model, which is told of what it can't see.

use crate::api::chunk::Bundle;
use crate::api::language::Language;

/// The images that models take.
const PICTURES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const TEXTS: [&str; 4] = ["text/markdown", "text/latex", "application/json", "text/html"];

/// The most readable form. The value's own needs no second text.
pub(super) fn describe(bundle: &Bundle, is_value: bool) -> String {
    let text = |kind| bundle.get(kind).map(|data| data.as_str().map_or_else(|| data.to_string(), str::to_owned));
    let unseen = |what: &str, cure: &str| format!("[{what:.200}, which can't be shown here. To see it, {cure}]");
    if let Some(kind) = PICTURES.into_iter().find(|kind| bundle.contains_key(*kind)) {
        return format!("[{kind}]");
    }
    if let Some(recipe) = Language::built_in().find_map(|language| (language.png_recipe)(bundle)) {
        return unseen("An interactive chart", &format!("get a PNG with {recipe}, or draw it with matplotlib"));
    }
    let as_png = "have its library write a PNG, and `display` the bytes";
    if let Some(kind) = bundle.keys().find(|kind| kind.starts_with("image/")) {
        return unseen(kind, as_png);
    }
    // Such as `<IPython.core.display.HTML object>`.
    let is_opaque = |text: &str| text.starts_with('<') && (text.contains(" object") || text.contains(" at 0x"));
    match text("text/plain").filter(|text| !is_opaque(text) || bundle.len() == 1) {
        Some(_) if is_value => String::new(),
        Some(plain) => plain,
        None => {
            let needs_browser = |text: &String| text.contains("<script") || text.contains("<iframe");
            TEXTS.into_iter().filter_map(text).find(|text| !needs_browser(text)).unwrap_or_else(|| {
                let kinds: Vec<_> = bundle.keys().map(String::as_str).filter(|kind| *kind != "text/plain").collect();
                if kinds.is_empty() { String::new() } else { unseen(&kinds.join(", "), as_png) }
            })
        }
    }
}
