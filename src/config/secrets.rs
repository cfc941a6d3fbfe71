//! Finds the secrets in an MCP server's entry.
//!
//! What looks like a key is redacted everywhere. To redact every value, such as a region or a project's name, would
//! spoil the cells' output, so the others are redacted only in what the server itself prints.

use serde_json::Value;
use url::Url;

use super::mcp::{Endpoint, Program};

/// To redact a shorter value, such as `true`, would spoil other output.
const MIN_BYTES: usize = 8;
const MIN_PASSWORD_BYTES: usize = 4;
const USUAL_PASSWORD_BYTES: usize = 10;
const MAX_BYTES: usize = 16 << 10;
const RANDOM_BYTES: usize = 16;
const SECRET_WORDS: [&str; 10] =
    ["auth", "cookie", "credential", "key", "pass", "private", "pwd", "secret", "sig", "token"];
const PUBLIC_HEADERS: [&str; 4] = ["accept", "content-type", "mcp-protocol-version", "user-agent"];

impl Endpoint {
    /// What must appear in no outcome.
    pub(super) fn secrets(&self) -> Vec<String> {
        let found = match self {
            Self::Http { url, headers, .. } => {
                let private = headers.iter().filter(|(name, _)| !PUBLIC_HEADERS.contains(&&*name.to_lowercase()));
                private.flat_map(|(_, value)| with_token(value)).chain(in_url(url)).collect()
            }
            Self::Program(program) => program.secrets(),
        };
        within(MIN_BYTES, found)
    }

    /// What must not appear in the server's own output.
    #[cfg(feature = "mcp")]
    pub(crate) fn private_values(&self) -> Vec<String> {
        let Self::Program(program) = self else { return self.secrets() };
        let arguments = program.args.iter().filter(|word| has_digits(word) && !word.contains(['/', '@', ' ']));
        let others = program.own_env.values().chain(arguments).filter(|value| !is_path(value)).cloned();
        [within(MIN_PASSWORD_BYTES, program.secrets()), within(MIN_BYTES, others.collect())].concat()
    }
}

impl Program {
    fn secrets(&self) -> Vec<String> {
        let flags = [""].into_iter().chain(self.args.iter().map(String::as_str));
        let flags = flags.map(|word| if word.starts_with('-') && !word.contains('=') { word } else { "" });
        let arguments =
            flags.zip(&self.args).map(|(flag, value)| (if value.starts_with('-') { "" } else { flag }, value));
        let variables = self.own_env.iter().map(|(name, value)| (&**name, value));
        arguments.chain(variables).flat_map(|(name, value)| in_value(name, value, 0)).collect()
    }
}

fn within(least: usize, mut secrets: Vec<String>) -> Vec<String> {
    secrets.retain(|secret| (least..=MAX_BYTES).contains(&secret.len()) && !["true", "false"].contains(&&**secret));
    secrets
}

/// A value may be an address, JSON, or a name and a value of its own, as `Authorization: Bearer X` is.
fn in_value(name: &str, value: &str, depth: usize) -> Vec<String> {
    if (is_path(value) && !may_be_key(name, value)) || depth > 4 || value.len() > MAX_BYTES {
        Vec::new()
    } else if let Some(url) = Url::parse(value).ok().filter(Url::has_host) {
        in_url(&url)
    } else if let Ok(Value::Object(fields)) = serde_json::from_str(value) {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        fields.iter().flat_map(|(name, value)| in_value(name, &text(value), depth + 1)).collect()
    } else if names_secret(name) || looks_like_key(value) || is_password(name, value) {
        with_token(value).into()
    } else {
        let pairs = value.split(';').chain(value.split(' ')).filter_map(|part| part.split_once(['=', ':']));
        pairs.flat_map(|(name, value)| in_value(name, value.trim(), depth + 2)).collect()
    }
}

/// The value, and the same without a scheme such as `Bearer`.
fn with_token(value: &str) -> [String; 2] {
    [value, value.rsplit(' ').next().unwrap_or_default()].map(Into::into)
}

fn in_url(url: &Url) -> Vec<String> {
    let fields = url.query().unwrap_or_default().split('&').filter_map(|field| field.split_once('='));
    let in_query = fields.filter(|(name, value)| names_secret(name) || has_digits(value)).map(|(_, value)| value);
    let in_path = url.path().split('/').chain([url.username()]).filter(|part| has_digits(part));
    let decoded = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    url.password().into_iter().chain(in_query).chain(in_path).flat_map(|text| [text.into(), decoded(text)]).collect()
}

fn names_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    SECRET_WORDS.iter().any(|word| name.contains(word)) || name.ends_with("_pat")
}

fn is_path(text: &str) -> bool {
    ["/", "./", "~/"].iter().any(|start| text.starts_with(start)) && !text.ends_with('=')
}

/// A key in Base64 may begin with a slash.
fn may_be_key(name: &str, path: &str) -> bool {
    let names_file = ["file", "path", "dir"].iter().any(|word| name.to_lowercase().contains(word));
    names_secret(name) && !names_file && !path.contains('.') && !std::path::Path::new(path).exists()
}

/// For short names, which also stand for other things. `-p` may give a port, a package or a version.
fn is_password(name: &str, text: &str) -> bool {
    let is_mixed =
        text.contains(char::is_alphabetic) && text.contains(|each: char| !each.is_lowercase() && each != '-');
    (name == "-p" && is_mixed && !text.contains(['/', '.', ':']))
        || (name.to_lowercase().ends_with("pw") && text.len() >= USUAL_PASSWORD_BYTES)
}

fn has_digits(text: &str) -> bool {
    text.len() >= RANDOM_BYTES && text.contains(|each: char| each.is_ascii_digit())
}

/// One word with a long run of letters and digits, which a name seldom has.
fn looks_like_key(text: &str) -> bool {
    !text.contains([' ', '=', ':', '/']) && text.split(|each: char| !each.is_ascii_alphanumeric()).any(has_digits)
}

#[test]
fn a_key_is_found_in_each_usual_place_and_a_setting_is_not() {
    for (name, value) in [
        ("API_TOKEN", "KEY"),
        ("DB_PW", "KEY"),
        ("", "Authorization: Bearer KEY"),
        ("", "--api-key=KEY"),
        ("DB", "postgres://ann:KEY@localhost/shop"),
        ("DB", "Server=db;Password=KEY;"),
        ("--config", r#"{"inner": {"apiKey": "KEY"}}"#),
    ] {
        assert!(in_value(name, &value.replace("KEY", "made-up-one"), 0).contains(&"made-up-one".into()), "{value}");
    }
    for (name, value) in [("AWS_SECRET", "/made/up+one"), ("-p", "MadeUp-One")] {
        assert!(in_value(name, value, 0).contains(&value.into()), "{value}");
    }
    for (name, value) in [
        ("REGION", "eu-central-1"),
        ("-p", "typescript"),
        ("KEY_FILE", "/etc/key.pem"),
        ("", "@scope/server@2026.10.31"),
    ] {
        assert_eq!(in_value(name, value, 0), Vec::<String>::new());
    }
}
