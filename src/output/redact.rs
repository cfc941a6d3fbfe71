//! Replaces the `redact` option's strings, also in a stream that splits one.

use std::borrow::Cow;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, MatchKind};
use serde_json::Value;

use crate::api::error::Error;
use crate::api::json::RawJson;
use crate::api::outcome::Outcome;

const MARK: &str = "[redacted]";
const MAX_SECRET_BYTES: usize = 64 << 10;
/// A shorter start of a secret, before a cut, says little and is common in other text.
const MIN_CUT_BYTES: usize = 4;

const MIN_LINE_BYTES: usize = 8;

/// The default has no secrets, and costs nothing.
#[derive(Clone, Default)]
pub(crate) struct Redactor(Option<Arc<Secrets>>);

struct Secrets {
    given: Vec<String>,
    /// Each as output may have it.
    forms: Vec<String>,
    finder: AhoCorasick,
}

fn written_forms(secret: &str) -> [String; 5] {
    let escaped = secret.replace('\\', "\\\\").replace('\n', "\\n").replace('\r', "\\r").replace('\t', "\\t");
    let json = escaped.replace('"', "\\\"");
    let unit = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).into(),
        _ => format!("\\u{unit:04x}"),
    };
    [secret.into(), escaped.replace('\'', "\\'"), json.encode_utf16().map(unit).collect(), json, escaped]
}

impl Redactor {
    pub(crate) fn new(secrets: &[String]) -> Result<Self, Error> {
        if secrets.iter().any(|secret| secret.is_empty() || secret.len() > MAX_SECRET_BYTES) {
            return Err(Error::invalid(format!(
                "redact: give strings of 1 to {MAX_SECRET_BYTES} bytes; is a variable unset?"
            )));
        }
        if secrets.is_empty() {
            return Ok(Self(None));
        }
        // A value's text may have each line in quotes of its own, and has it as `repr` and JSON escape it.
        let lines = secrets.iter().flat_map(|secret| secret.lines().filter(|line| line.len() >= MIN_LINE_BYTES));
        let once = secrets.iter().map(String::as_str).chain(lines).flat_map(written_forms);
        // JSON text inside JSON, or in a value's text, is escaped twice.
        let forms: std::collections::BTreeSet<_> = once.flat_map(|form| written_forms(&form)).collect();
        let forms: Vec<_> = forms.into_iter().collect();
        let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&forms);
        let finder = finder.map_err(|cause| Error::invalid(format!("redact: {cause}")))?;
        Ok(Self(Some(Arc::new(Secrets { given: secrets.into(), forms, finder }))))
    }

    /// Adds secrets that the user did not give, so one that can't be used is passed over.
    pub(crate) fn with(&self, more: &[String]) -> Self {
        if more.is_empty() {
            return self.clone();
        }
        let all = self.0.iter().flat_map(|shared| &shared.given).chain(more);
        let usable: Vec<_> = all.filter(|secret| (1..=MAX_SECRET_BYTES).contains(&secret.len())).cloned().collect();
        Self::new(&usable).unwrap_or_else(|_| self.clone())
    }

    /// Where the longest end of `text` begins that could go on to be a secret.
    fn unfinished(&self, text: &str) -> usize {
        let starts = self.0.iter().flat_map(|shared| &shared.forms).filter_map(|secret| {
            let bytes = text.as_bytes();
            let from = (text.len() + 1).saturating_sub(secret.len());
            let mut places = memchr::memchr_iter(secret.as_bytes()[0], &bytes[from..]).map(|at| from + at);
            places.find(|&at| secret.as_bytes().starts_with(&bytes[at..]))
        });
        starts.min().unwrap_or(text.len())
    }

    /// Returns what is safe of `held` and `more`, and leaves the rest in `held`.
    pub(super) fn pass<'a>(&self, held: &mut String, more: &'a str) -> Cow<'a, str> {
        let Some(shared) = &self.0 else { return more.into() };
        let text = std::mem::take(held) + more;
        let mut safe = String::new();
        let mut done = 0;
        let mut end = self.unfinished(&text);
        for found in shared.finder.find_iter(&text) {
            if found.start() >= end {
                break;
            }
            safe.extend([&text[done..found.start()], MARK]);
            done = found.end();
            if done > end {
                end = done + self.unfinished(&text[done..]);
            }
        }
        *held = text[end..].into();
        (safe + &text[done..end]).into()
    }

    pub(crate) fn text(&self, text: &mut String) {
        let Some(shared) = &self.0 else { return };
        if shared.finder.is_match(&*text) {
            *text = shared.finder.replace_all(text, &vec![MARK; shared.forms.len()]);
        }
    }

    /// For a text whose end was cut off, perhaps inside a secret.
    pub(crate) fn cut_text(&self, text: &mut String) {
        self.text(text);
        let start = self.unfinished(text);
        if text.len() - start >= MIN_CUT_BYTES {
            text.replace_range(start.., MARK);
        }
    }

    /// For a value's text or a message, in which a long string may have been cut at three dots.
    pub(crate) fn preview(&self, text: &mut String) {
        if self.0.is_none() {
            return;
        }
        self.text(text);
        let pieces = text.split_inclusive("...").map(|piece| {
            let Some(before) = piece.strip_suffix("...") else { return piece.to_owned() };
            let mut kept = before.trim_end_matches(['\'', '"']).to_owned();
            let rest = &piece[kept.len()..];
            self.cut_text(&mut kept);
            kept + rest
        });
        *text = pieces.collect();
    }

    /// With no secrets, nothing is read or copied.
    pub(crate) fn json(&self, json: &RawJson) -> RawJson {
        self.scalars(json, Self::text)
    }

    #[cfg(feature = "mcp")]
    pub(crate) fn value(&self, value: Value) -> Value {
        let has_secret = self.0.as_ref().is_some_and(|shared| shared.finder.is_match(&value.to_string()));
        if has_secret { self.json(&RawJson::from(&value)).to_value() } else { value }
    }

    /// For a tool's own category of error.
    pub(crate) fn code(&self, code: &mut Option<Value>) {
        *code = code.take().map(|code| self.json(&RawJson::from(&code)).to_value());
    }

    /// As [`json`](Self::json), for data whose strings may be [previews](Self::preview).
    pub(super) fn previews(&self, json: &RawJson) -> RawJson {
        self.scalars(json, Self::preview)
    }

    fn scalars(&self, json: &RawJson, redact: fn(&Self, &mut String)) -> RawJson {
        let Some(shared) = &self.0 else { return json.clone() };
        json.replace_scalars(|scalar| {
            if !scalar.starts_with('"') {
                return shared.finder.is_match(scalar).then(|| Value::from(MARK).to_string());
            }
            let before: String = serde_json::from_str(scalar).ok()?;
            let mut text = before.clone();
            redact(self, &mut text);
            (text != before).then(|| Value::from(text).to_string())
        })
    }

    /// The parts of an outcome that its bounds don't cut. The others are redacted before their cuts.
    pub(crate) fn remarks(&self, outcome: &mut Outcome) {
        let reason = outcome.restarted.iter_mut().map(|restarted| &mut restarted.reason);
        outcome.notes.iter_mut().chain(reason).for_each(|text| self.preview(text));
        for names in
            outcome.changes.iter_mut().flat_map(|names| [&mut names.added, &mut names.rebound, &mut names.removed])
        {
            *names = std::mem::take(names).into_iter().map(|name| self.of(name)).collect();
        }
    }

    pub(crate) fn has_secrets(&self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn of(&self, mut text: String) -> String {
        self.text(&mut text);
        text
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    #[test]
    fn a_secret_is_found_however_json_escapes_it() {
        let redactor = super::Redactor::new(&["pä\"ss".into()]).unwrap();
        for text in [r#"pä\"ss"#, r#"p\u00e4\"ss"#, r#"p\\u00e4\\\"ss"#] {
            assert_eq!(redactor.of(text.into()), "[redacted]");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(1024))]

        #[test]
        fn any_split_is_redacted_as_the_whole_is(
            secrets in prop::collection::vec("[xyé]{1,5}", 1..4),
            pieces in prop::collection::vec("[xyé ]{0,6}", 0..10),
        ) {
            let redactor = super::Redactor::new(&secrets).unwrap();
            let mut held = String::new();
            let passed: String = pieces.iter().map(|piece| redactor.pass(&mut held, piece)).collect();
            prop_assert!(held.len() < 35);
            let whole = passed + &redactor.of(held);
            prop_assert!(secrets.iter().all(|secret| !whole.contains(secret)));
            prop_assert_eq!(whole, redactor.of(pieces.concat()));
        }
    }
}
