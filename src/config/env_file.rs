//! Reads a server's `envFile` as editors do. The dotenv crates follow the shell, which would spoil a `$` in a password.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;

const MAX_BYTES: u64 = 1 << 20;

pub(super) fn read(path: &Path) -> io::Result<BTreeMap<String, String>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_BYTES).read_to_end(&mut bytes)?;
    Ok(parse(&crate::text::decode(&bytes, encoding_rs::UTF_8)?.replace("\r\n", "\n")))
}

/// A line that sets nothing is passed over.
fn parse(mut text: &str) -> BTreeMap<String, String> {
    let mut variables = BTreeMap::new();
    while !text.is_empty() {
        let mut end = 0;
        let line = text.lines().next().unwrap_or_default();
        if let Some((name, plain)) = assignment(line) {
            let start = line.len() - plain.trim_start().len();
            let value = match quoted(&text[start..]) {
                Some(inside) => {
                    end = start + inside.len() + 1;
                    if text[start..].starts_with('"') { unescaped(inside) } else { inside.replace("\\'", "'") }
                }
                None => without_comment(plain).trim().into(),
            };
            variables.insert(name.trim().trim_start_matches("export ").trim().into(), value);
        }
        text = text[end..].split_once('\n').map_or("", |(_, rest)| rest);
    }
    variables.remove("");
    variables
}

/// Splits `NAME=value`, or `NAME: value`, which Node's dotenv accepts too.
fn assignment(line: &str) -> Option<(&str, &str)> {
    let is_name = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
    let with_colon = line.split_once(':').filter(|(name, value)| {
        is_name(name.trim_start().trim_start_matches("export ")) && value.starts_with(char::is_whitespace)
    });
    with_colon.or(line.split_once('=')).filter(|_| !line.trim_start().starts_with('#'))
}

/// What is between the quotes that `text` begins with, which may span lines.
fn quoted(text: &str) -> Option<&str> {
    let quote = text.chars().next().filter(|c| "\"'`".contains(*c))?;
    let inside = &text[1..];
    let is_escaped = |end: usize| inside[..end].bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1;
    // A path of Windows may end in a backslash.
    let ends_line =
        |end: usize| without_comment(inside[end + 1..].lines().next().unwrap_or_default()).trim().is_empty();
    let mut ends = inside.match_indices(quote).map(|(end, _)| end);
    ends.find(|&end| !is_escaped(end) || (quote != '"' && ends_line(end))).map(|end| &inside[..end])
}

/// Any other backslash stays, as in a path of Windows.
fn unescaped(text: &str) -> String {
    let parts = text.split("\\\\").map(|part| part.replace("\\n", "\n").replace("\\r", "\r").replace("\\\"", "\""));
    parts.collect::<Vec<_>>().join("\\")
}

fn without_comment(text: &str) -> &str {
    let mut starts = text.match_indices('#').map(|(at, _)| &text[..at]);
    starts.find(|before| before.ends_with(char::is_whitespace)).unwrap_or(text)
}

#[test]
fn a_value_is_taken_as_it_was_typed() {
    for (line, value) in [
        ("A=pa$$w0rd$HOME#1", "pa$$w0rd$HOME#1"),
        ("export A = two words # why", "two words"),
        (r"A=C:\it's", r"C:\it's"),
        (r#"A={"a": 1}"#, r#"{"a": 1}"#),
        (r#"A="x\ny \"z\" # é" # why"#, "x\ny \"z\" # é"),
        ("A='x\\n\nB=y'", "x\\n\nB=y"),
        ("A='open", "'open"),
        (r"A='it\'s'", "it's"),
        (r"A='C:\dir\' # why", r"C:\dir\"),
        (r#"A="a\\n\\""#, r"a\n\"),
        ("A=x\t# why", "x"),
        ("A=", ""),
        ("A: b=c # why", "b=c"),
        ("A=b: c", "b: c"),
    ] {
        let expected = [("A".into(), value.into()), ("Z".into(), "1".into())];
        assert_eq!(parse(&format!("# C=1\n\nprose\n{line}\nZ=1")), BTreeMap::from(expected));
    }
}
