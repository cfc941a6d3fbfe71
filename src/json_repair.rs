//! Repairs the JSON that real peers write, so that each MCP message gets an answer. Our parser would drop it unheard.

use std::borrow::Cow;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};

use crate::api::json::{INTEGER_MARK, is_large_integer};

/// A request that can't be read is passed on as one for this method, with a `reason`.
pub const UNREADABLE: &str = "evalcell/unreadable";
const PIPE_BYTES: usize = 64 << 10;
const PARSE_ERROR: i32 = -32700;

/// Turns each escape of half a surrogate pair, which Python and JavaScript clients write freely, into U+FFFD.
pub fn replace_lone_surrogates(line: &str) -> Cow<'_, str> {
    let unit = |at: usize| line.get(at..at + 6)?.strip_prefix("\\u").and_then(|hex| u16::from_str_radix(hex, 16).ok());
    let mut repaired = Cow::Borrowed(line);
    let mut skip_to = 0;
    for at in memchr::memchr_iter(b'\\', line.as_bytes()) {
        if at >= skip_to {
            skip_to = at + 2;
            match (unit(at), unit(at + 6)) {
                (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => skip_to = at + 12,
                (Some(0xd800..0xe000), _) => repaired.to_mut().replace_range(at..at + 6, "\\ufffd"),
                _ => {}
            }
        }
    }
    repaired
}

/// The strings, bare words and marks of text that may not be JSON, each with its offset.
fn tokens(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let bytes = text.as_bytes();
    let is_mark = |byte: &u8| b"{}[]:,\" \t\r\n".contains(byte);
    let mut end = 0;
    let next = move || {
        let start = end;
        end += 1;
        if *bytes.get(start)? == b'"' {
            while bytes.get(end).is_some_and(|&byte| byte != b'"') {
                end += if bytes[end] == b'\\' { 2 } else { 1 };
            }
            end = bytes.len().min(end + 1);
        } else if !is_mark(&bytes[start]) {
            end += bytes[end..].iter().take_while(|byte| !is_mark(byte)).count();
        }
        Some((start, &text[start..end]))
    };
    std::iter::from_fn(next).filter(|(_, token)| !token.trim().is_empty())
}

/// Python writes `NaN` and `Infinity`. They become null, as they do in JavaScript's JSON.
pub fn replace_non_finite(text: &str) -> String {
    replace_tokens(text, |token, _| is_non_finite(token).then(|| "null".into()))
}

pub fn is_non_finite(token: &str) -> bool {
    token.parse().is_ok_and(|number: f64| !number.is_finite())
}

/// `replace` gets each token and the last key before it, and may give another text for the token.
pub fn replace_tokens(text: &str, replace: impl Fn(&str, &str) -> Option<String>) -> String {
    let mut repaired = String::new();
    let (mut copied, mut before) = (0, ["", ""]);
    for (at, token) in tokens(text) {
        if let Some(new) = replace(token, if before[1] == ":" { before[0] } else { "" }) {
            repaired.extend([&text[copied..at], &new]);
            copied = at + token.len();
        }
        before = [before[1], token];
    }
    repaired + &text[copied..]
}

/// Keeps the parser from rounding integers of over 64 bits, in a message whose data will become `RawJson`.
pub fn mark_large_integers(text: &str) -> Cow<'_, str> {
    /// Python's parser refuses one with more, and so does ours if it is not marked.
    const MAX_DIGITS: usize = 4000;
    const BOUNDS: [&str; 5] = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"];
    if !text.as_bytes().split(|byte| !byte.is_ascii_digit()).any(|digits| digits.len() >= 19) {
        return text.into();
    }
    let has_schemas = ["\"inputSchema\"", "\"input_schema\""].iter().any(|key| text.contains(key));
    let mark = |token: &str, key: &str| {
        let is_bound = has_schemas && BOUNDS.contains(&key.trim_matches('"'));
        (is_large_integer(token) && token.len() <= MAX_DIGITS && !is_bound).then(|| format!("{INTEGER_MARK}{token}\""))
    };
    replace_tokens(text, mark).into()
}

/// Text from a peer, with all that our parser would refuse or round made safe.
pub fn prepared(text: &str) -> Cow<'_, str> {
    match replace_lone_surrogates(text) {
        Cow::Borrowed(text) => mark_large_integers(text),
        Cow::Owned(text) => mark_large_integers(&text).into_owned().into(),
    }
}

/// The first token of a key's value, in the outermost object.
fn member<'a>(text: &'a str, quoted_key: &str) -> Option<&'a str> {
    let mut depth = 0_i64;
    let mut before = ["", ""];
    tokens(text).find_map(|(_, token)| {
        let is_found = depth == 1 && before == [quoted_key, ":"];
        depth += i64::from(token == "{" || token == "[") - i64::from(token == "}" || token == "]");
        before = [before[1], token];
        is_found.then_some(token)
    })
}

/// Returns text that parses as a `Message`: the same, or repaired, or a stand-in that settles its id. `None` if it has none.
pub fn repair_message<Message: DeserializeOwned>(line: &str) -> Option<Cow<'_, str>> {
    let fault = |text: &str| serde_json::from_str::<Message>(text).err();
    // A server's own print may come first, with no line break.
    let start = line.find(r#"{"jsonrpc""#).filter(|_| !line.starts_with('{')).unwrap_or(0);
    let text = prepared(&line[start..]);
    let Some(mut cause) = fault(&text) else { return Some(text) };
    let id =
        serde_json::from_str::<Value>(member(&text, "\"id\"")?).ok().filter(|id| id.is_number() || id.is_string())?;
    member(&text, "\"jsonrpc\"").or(member(&text, "\"result\"")).or(member(&text, "\"method\""))?;
    let stand_in = if member(&text, "\"method\"").is_some() {
        let reason = format!("the request can't be read ({cause}); send JSON with no NaN, under 128 levels deep");
        json!({"jsonrpc": "2.0", "id": id, "method": UNREADABLE, "params": {"reason": reason}})
    } else {
        let finite = replace_non_finite(&text);
        let Some(other) = fault(&finite) else { return Some(finite.into()) };
        cause = other;
        if let Ok(Value::Object(mut fields)) = serde_json::from_str(&finite) {
            // JSON-RPC 1 has both `result` and `error`, one of them null.
            fields.retain(|_, value| !value.is_null());
            let lean = Value::from(fields).to_string();
            if fault(&lean).is_none() {
                return Some(lean.into());
            }
        }
        let message =
            format!("the server answered, but that can't be read ({cause}). It began: {:.300}...", text.trim());
        json!({"jsonrpc": "2.0", "id": id, "error": {"code": PARSE_ERROR, "message": message}})
    };
    Some(stand_in.to_string().into())
}

/// `input`, with each line repaired. `other` hears of one that is no message, and may give a line for its place.
///
/// A line of over `max_bytes` passes as it is, for the reader to refuse.
pub fn repaired_lines<Message: DeserializeOwned>(
    input: impl AsyncRead + Send + Unpin + 'static,
    max_bytes: usize,
    other: impl Fn(&str) -> &'static str + Send + 'static,
) -> DuplexStream {
    let (mut output, repaired) = tokio::io::duplex(PIPE_BYTES);
    let mut input = BufReader::with_capacity(PIPE_BYTES, input);
    tokio::spawn(async move {
        let mut is_in_long_line = false;
        loop {
            let mut line = Vec::new();
            if (&mut input).take(max_bytes as u64).read_until(b'\n', &mut line).await? == 0 {
                return std::io::Result::Ok(());
            }
            let goes_on = line.len() == max_bytes && !line.ends_with(b"\n");
            if std::mem::replace(&mut is_in_long_line, goes_on) || goes_on {
                output.write_all(&line).await?;
            } else if !line.trim_ascii().is_empty() {
                let text = String::from_utf8_lossy(&line);
                let message = repair_message::<Message>(text.trim_start_matches('\u{feff}').trim());
                output.write_all(message.unwrap_or_else(|| other(&text).into()).as_bytes()).await?;
                output.write_all(b"\n").await?;
            }
        }
    });
    repaired
}
