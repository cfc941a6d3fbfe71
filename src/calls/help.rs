//! Describes one tool or one server, for a model to read.

use super::toolbox::{Entry, Offer};
use crate::api::language::{Language, identifier};
use crate::lang::parameter_notes;

/// With no output schema, the result is shown as it has been so far.
pub(super) fn signature(entry: &Entry, language: &Language) -> String {
    match entry.seen.schema() {
        Some(seen) => (language.signature)(&entry.spec.clone().output_schema(seen), entry.attribute.as_deref()),
        None => entry.signature(language),
    }
}

/// The lines that go under a signature.
pub(super) fn details(entry: &Entry) -> String {
    let spec = &entry.spec;
    let mut notes: Vec<_> =
        spec.description.iter().flat_map(|text| text.lines()).map(|line| line.trim().to_owned()).collect();
    for note in parameter_notes(spec) {
        let default = note.default.map(|value| format!("(default {:.200})", value.to_string())).unwrap_or_default();
        let about = [&*note.description.replace('\n', " "), &default].join(" ");
        notes.extend((!about.trim().is_empty()).then(|| format!("{}: {}", note.path, about.trim())));
    }
    notes.extend(spec.global.then(|| format!("Also plain `{}(...)`.", identifier(&spec.name))));
    notes.extend(spec.approval.then(|| "Each call needs approval.".into()));
    notes.iter().filter(|note| !note.is_empty()).flat_map(|note| ["\n    ", note]).collect()
}

pub(super) fn of_tool(entry: &Entry, language: &Language) -> String {
    let caveat = entry.seen.schema().map(|_| "\n    The result's type is that of the results so far.");
    signature(entry, language) + &details(entry) + caveat.unwrap_or_default()
}

pub(super) fn of_server(offer: &Offer, language: &Language) -> String {
    let signatures = offer.entries.iter().map(|entry| signature(entry, language));
    offer.instructions.iter().cloned().chain(signatures).collect::<Vec<_>>().join("\n")
}
