//! Data as JSON text. A `serde_json::Value` takes 30 to 120 times the memory of its text.
//!
//! # Large data in the Rust library
//!
//! A `serde_json::Value` takes 30 to 120 times the memory of its text. So inside a session data is a `RawJson`, which
//! is text, and a tree is built only for a caller who asks for one, on another thread if it is large. A host that only
//! passes data on can skip the trees:
//!
//! - **`Session::set`, `get`, `call`; `Cell::inputs`:** `set_raw`, `get_raw`, `call_raw`; `raw_inputs`.
//! - **`run.await`, an `Outcome`:** `run.raw().await`, a `RawOutcome`, which serialises the same.
//! - **`ToolCall::args`, `ToolOutput::value`:** `Tool::takes_raw_args` with `ToolCall::raw_args`, and
//!   `ToolOutput::raw`.
//! - **`Chunks`:** `Chunks::abridged`.
//!
//! A tree that you pass in is written out at the call, on your thread. Queued data and the arguments of calls in flight
//! count against `max_pending_bytes`. A server whose client is slow to read can hold its requests back with
//! `Session::paused_while`, and hands an outcome that it could not deliver to `report_unheard`.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

/// One JSON value, as compact text. Clones share the text.
///
/// Deserialising one checks the data as deserialising a [`serde_json::Value`] does, but builds no tree.
/// The default is `null`.
#[derive(derive_more::Debug, Clone, Default)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema), schemars(with = "Value", inline))]
#[debug("{}", self.as_str())]
pub struct RawJson(Option<Arc<Text>>);

enum Text {
    /// `serde_json` copies this as it is.
    Raw(Box<RawValue>),
    /// It has [`RESERVED_KEY`], which no `RawValue` may.
    Plain(String),
}

/// `serde_json` uses this key within itself, and its `Value` and `RawValue` take it for an order.
const RESERVED_KEY: &str = "{\"$serde_json::private::RawValue\":";

/// `serde_json` rounds an integer of over 64 bits. So it is put in a string that begins so before a message is parsed,
/// and a [`RawJson`] has it as an integer again.
pub(crate) const INTEGER_MARK: &str = "\"\\u0000evalcell-integer:";

pub(crate) fn is_integer(token: &str) -> bool {
    let digits = token.strip_prefix('-').unwrap_or(token);
    !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())
}

pub(crate) fn is_large_integer(token: &str) -> bool {
    is_integer(token) && token.parse::<i64>().is_err() && token.parse::<u64>().is_err()
}

fn unmarked(text: &str) -> String {
    let mut pieces = text.split(INTEGER_MARK);
    let mut whole = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once('"').filter(|(digits, _)| is_integer(digits) && !whole.ends_with('\\')) {
            Some((digits, rest)) => whole.extend([digits, rest]),
            None => whole.extend([INTEGER_MARK, piece]),
        }
    }
    whole
}

impl RawJson {
    /// `text` must be what `serde_json` writes.
    pub(crate) fn written(text: String) -> Self {
        let text = if text.contains(INTEGER_MARK) { unmarked(&text) } else { text };
        let text = if text.contains(RESERVED_KEY) {
            Some(Text::Plain(text))
        } else {
            RawValue::from_string(text).ok().map(Text::Raw)
        };
        Self(text.map(Arc::new))
    }

    pub(crate) fn of(data: &impl Serialize) -> Self {
        serde_json::to_string(data).map(Self::written).unwrap_or_default()
    }

    /// The text, which has no line break.
    pub fn as_str(&self) -> &str {
        match self.0.as_deref() {
            Some(Text::Raw(raw)) => raw.get(),
            Some(Text::Plain(text)) => text,
            None => "null",
        }
    }

    /// The value as a tree. This is slow for large data.
    ///
    /// A tree can't hold an integer of over 64 bits, so it has that as a string of digits.
    pub fn to_value(&self) -> Value {
        tree(self.replace_scalars(|token| is_large_integer(token).then(|| format!("\"{token}\""))).as_str())
    }

    /// A tool's result as a tree, if a tree can hold it exactly.
    pub(crate) fn to_exact_value(&self) -> Result<Value, String> {
        let mut has_large_integer = false;
        self.replace_scalars(|token| {
            has_large_integer |= is_large_integer(token);
            None
        });
        if has_large_integer {
            return Err("the tool ran, but a `Value` can't hold its result, which has an integer of over 64 bits; \
                call it with `Session::call_raw`"
                .into());
        }
        Ok(tree(self.as_str()))
    }

    pub(crate) fn len(&self) -> usize {
        self.as_str().len()
    }

    /// Gives `replace` the text of each key, string and number, for which it may give other JSON.
    pub(crate) fn replace_scalars(&self, mut replace: impl FnMut(&str) -> Option<String>) -> Self {
        let text = self.as_str();
        let mut changed = String::new();
        let mut copied = 0;
        let mut at = 0;
        while at < text.len() {
            let length = scalar_length(&text.as_bytes()[at..]);
            if length > 0
                && let Some(new) = replace(&text[at..at + length])
            {
                changed += &text[copied..at];
                changed += &new;
                copied = at + length;
            }
            at += length.max(1);
        }
        if copied == 0 { self.clone() } else { Self::written(changed + &text[copied..]) }
    }
}

fn transcode<S: Serializer>(text: &str, to: S) -> Result<S::Ok, S::Error> {
    let mut reader = serde_json::Deserializer::from_str(text);
    // Its depth was checked when it was read, unless it began as a tree.
    reader.disable_recursion_limit();
    serde_transcode::transcode(&mut reader, to)
}

/// Parses a whole value of a [`RawJson`].
pub(crate) fn tree(text: &str) -> Value {
    transcode(text, serde_json::value::Serializer).unwrap_or_default()
}

/// The text of each item of a list in a [`RawJson`], or of each key and value of an object in turn.
#[derive(Clone)]
pub(crate) struct Parts<'a>(&'a str);

impl<'a> Parts<'a> {
    pub(crate) fn of(container: &'a str) -> Self {
        Self(&container[1..])
    }

    /// An object's keys, each with its value's text.
    pub(crate) fn members(mut self) -> impl Iterator<Item = (String, &'a str)> {
        std::iter::from_fn(move || Some((serde_json::from_str(self.next()?).ok()?, self.next()?)))
    }
}

impl<'a> Iterator for Parts<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let bytes = self.0.as_bytes();
        let mut depth = 0;
        let mut at = 0;
        while depth > 0 || !b",:]}".contains(bytes.get(at)?) {
            depth += i64::from(b"[{".contains(&bytes[at])) - i64::from(b"]}".contains(&bytes[at]));
            at += if bytes[at] == b'"' { scalar_length(&bytes[at..]) } else { 1 };
        }
        let part = &self.0[..at];
        self.0 = &self.0[at + 1..];
        (at > 0).then_some(part)
    }
}

/// The length of the string or number that `json` starts with, or 0.
fn scalar_length(json: &[u8]) -> usize {
    match json[0] {
        b'-' | b'0'..=b'9' => json.iter().take_while(|byte| !b",]}".contains(byte)).count(),
        b'"' => {
            let mut end = 1;
            while json[end] != b'"' {
                end += if json[end] == b'\\' { 2 } else { 1 };
            }
            end + 1
        }
        _ => 0,
    }
}

impl From<&Value> for RawJson {
    fn from(value: &Value) -> Self {
        Self::of(value)
    }
}

impl Serialize for RawJson {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.0.as_deref() {
            Some(Text::Raw(raw)) => raw.serialize(to),
            _ => transcode(self.as_str(), to),
        }
    }
}

impl<'de> Deserialize<'de> for RawJson {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        use serde::de::Error;
        // Written anew, it has no depth, number or escape that a kernel's parser would refuse.
        let mut bytes = Vec::new();
        serde_transcode::transcode(from, &mut serde_json::Serializer::new(&mut bytes)).map_err(Error::custom)?;
        String::from_utf8(bytes).map(Self::written).map_err(Error::custom)
    }
}

impl PartialEq for RawJson {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Eq for RawJson {}

/// Reads data as a type. The error says where the fault is.
pub(crate) fn typed<T: serde::de::DeserializeOwned>(value: &Value) -> Result<T, String> {
    serde_path_to_error::deserialize(value).map_err(|fault| fault.to_string())
}

/// Takes no value but a small one, since its sender is not trusted.
pub(crate) fn small<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Value>, D::Error> {
    const MAX_BYTES: usize = 16 << 10;
    Ok(Option::<RawJson>::deserialize(from)?.filter(|json| json.len() <= MAX_BYTES).map(|json| json.to_value()))
}

/// Keeps a `null` that is there apart from a key that is not.
pub(crate) fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::RawJson;

    fn read(text: &str) -> serde_json::Result<RawJson> {
        serde_json::from_str(text)
    }

    #[test]
    fn it_takes_and_refuses_what_a_tree_does() {
        let text = " {\"a\" :\n[1.50, -0, 1e3, 18446744073709551616, \"\\u00e9\\n\", null]} ";
        let tree: serde_json::Value = serde_json::from_str(text).unwrap();
        assert_eq!(read(text).unwrap().as_str(), tree.to_string());
        assert_eq!(read(text).unwrap().to_value(), tree);
        for bad in ["1e999", "\"\\ud83d\"", &("[".repeat(200) + &"]".repeat(200))] {
            assert!(read(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_tree_never_has_a_rounded_integer() {
        let json = RawJson::written("[18446744073709551615,-9223372036854775809]".into());
        assert_eq!(json.to_value(), json!([u64::MAX, "-9223372036854775809"]));
        assert!(json.to_exact_value().is_err());
    }

    #[test]
    fn no_key_is_special() {
        let value = json!({"$serde_json::private::RawValue": 1});
        let json = read(&value.to_string()).unwrap();
        assert_eq!(json.to_value(), value);
        assert_eq!(serde_json::to_string(&[json]).unwrap(), format!("[{value}]"));
    }

    #[test]
    fn each_key_string_and_number_is_offered_whole() {
        let mut seen = Vec::new();
        let changed = read(r#"{"é\"1":[-1.5e+300,true,"\\",2],"b":null}"#).unwrap().replace_scalars(|scalar| {
            seen.push(scalar.to_owned());
            (scalar == "2").then(|| "\"two\"".into())
        });
        assert_eq!(seen, [r#""é\"1""#, "-1.5e+300", r#""\\""#, "2", r#""b""#]);
        assert_eq!(changed.to_value(), json!({"é\"1": [-1.5e300, true, "\\", "two"], "b": null}));
    }
}
