//! An outcome whose data is still JSON text.

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::Value as Json;

use super::chunk::Bundle;
use super::json::{Parts, RawJson};
use super::outcome::Outcome;

/// An abridged outcome has data whole up to this size, which is more than a rendering shows.
const MAX_ABRIDGED_BYTES: usize = 256 << 10;
const MAX_ABRIDGED_FORMS: usize = 64;

/// An [`Outcome`] with its data unparsed, for a host that only forwards it. [`Run::raw`](crate::Run::raw) returns one.
///
/// The displays, the value's JSON and the finisher's arguments are still text, so they take no more
/// memory than their size. It serialises to the same JSON as the outcome.
#[derive(Clone, Debug)]
pub struct RawOutcome {
    /// It lacks what follows.
    pub(crate) outcome: Outcome,
    pub(crate) displays: Vec<RawJson>,
    pub(crate) value_json: Option<RawJson>,
    /// A list.
    pub(crate) finish_args: Option<RawJson>,
    /// An object.
    pub(crate) finish_kwargs: Option<RawJson>,
}

impl RawOutcome {
    pub(crate) fn new(outcome: Outcome) -> Self {
        Self { outcome, displays: Vec::new(), value_json: None, finish_args: None, finish_kwargs: None }
    }

    /// Returns the outcome without its displays, its value's JSON or its finisher's arguments.
    pub fn without_data(&self) -> &Outcome {
        &self.outcome
    }

    /// The size of what that leaves out.
    pub(crate) fn data_bytes(&self) -> usize {
        let data = [&self.value_json, &self.finish_args, &self.finish_kwargs];
        self.displays.iter().chain(data.into_iter().flatten()).map(RawJson::len).sum()
    }

    /// Returns enough of the outcome to [`render`](Outcome::render) it and show its images.
    ///
    /// Each MIME entry becomes a string, large entries are cut, and `value.json` is left out.
    pub fn abridged(&self) -> Outcome {
        let mut outcome = self.outcome.clone();
        outcome.displays = self.displays.iter().map(abridged_bundle).collect();
        if let (Some(finish), Some(args)) = (&mut outcome.finish, &self.finish_args) {
            finish.args =
                if args.len() <= MAX_ABRIDGED_BYTES { list(args) } else { vec![abridged(args.as_str()).into()] };
            finish.kwargs = match &self.finish_kwargs {
                Some(kwargs) if kwargs.len() > MAX_ABRIDGED_BYTES => abridged_bundle(kwargs),
                kwargs => kwargs.as_ref().map(bundle).unwrap_or_default(),
            };
        }
        outcome
    }

    /// Parses the whole outcome. This is slow for large data.
    pub fn into_outcome(self) -> Outcome {
        let mut outcome = self.outcome;
        outcome.displays = self.displays.iter().map(bundle).collect();
        if let Some(value) = &mut outcome.value {
            value.json = self.value_json.as_ref().map(RawJson::to_value);
        }
        if let (Some(finish), Some(args)) = (&mut outcome.finish, &self.finish_args) {
            finish.args = list(args);
            finish.kwargs = self.finish_kwargs.as_ref().map(bundle).unwrap_or_default();
        }
        outcome
    }
}

fn abridged(json: &str) -> String {
    if json.len() <= MAX_ABRIDGED_BYTES {
        return json.into();
    }
    format!("{}... ({} bytes of JSON in all)", &json[..json.floor_char_boundary(MAX_ABRIDGED_BYTES)], json.len())
}

fn list(json: &RawJson) -> Vec<Json> {
    if let Json::Array(items) = json.to_value() { items } else { Vec::new() }
}

pub(crate) fn bundle(json: &RawJson) -> Bundle {
    if let Json::Object(forms) = json.to_value() { forms } else { Bundle::new() }
}

/// A form that is not a string becomes the text of its JSON.
pub(crate) fn abridged_bundle(json: &RawJson) -> Bundle {
    let text = |data: &str| serde_json::from_str::<String>(data).unwrap_or_else(|_| abridged(data));
    Parts::of(json.as_str()).members().take(MAX_ABRIDGED_FORMS).map(|(kind, data)| (kind, text(data).into())).collect()
}

#[derive(serde::Serialize)]
struct Value<'a> {
    text: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    json: Option<&'a RawJson>,
}

#[derive(serde::Serialize)]
struct Finish<'a> {
    name: &'a str,
    args: Option<&'a RawJson>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kwargs: Option<&'a RawJson>,
}

impl Serialize for RawOutcome {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut map = to.serialize_map(None)?;
        // With every field named, a new one can't be forgotten.
        macro_rules! entries {
            ($($name:ident $(= $value:expr)? $(=> $is_shown:expr)?,)*) => {
                let Outcome { $($name),* } = &self.outcome;
                $(
                    $(let _ = $name; let $name = &$value;)?
                    if true $(&& $is_shown)? {
                        map.serialize_entry(stringify!($name), $name)?;
                    }
                )*
            };
        }
        entries! {
            kernel, cell, status, state, restarted,
            value = value.as_ref().map(|value| Value { text: &value.text, json: self.value_json.as_ref() }),
            stdout, stderr,
            stderr_offsets => !stderr_offsets.is_empty(),
            background, omitted, error,
            exited => *exited,
            notes,
            displays = self.displays,
            display_offsets => !display_offsets.is_empty(),
            calls,
            finish = finish.as_ref().map(|finish| Finish { name: &finish.name, args: self.finish_args.as_ref(), kwargs: self.finish_kwargs.as_ref() }),
            changes => changes.is_some(),
            files => files.is_some(),
            spill => spill.is_some(),
            duration_ms,
        }
        map.end()
    }
}
