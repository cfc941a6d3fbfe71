//! What Quarto, MyST and jupytext write beside a cell or above a file, as far as it decides what runs.

use serde_json::{Map, Value};

pub const SKIP: &str = "skip-execution";
pub const MAY_RAISE: &str = "raises-exception";
/// The others are about looks, and need not even be YAML.
const KEYS: [&str; 4] = ["eval", "error", "tags", "load"];
const HEADER_KEYS: [&str; 7] = ["jupyter", "jupytext", "kernelspec", "execute", "eval", "error", "mystnb"];

#[derive(Clone, Default)]
pub struct Options(pub Map<String, Value>);

fn yaml(text: &str) -> Result<Value, String> {
    let first_line = |cause: serde_saphyr::Error| cause.to_string().lines().next().unwrap_or_default().to_owned();
    serde_saphyr::from_str(text).map_err(first_line)
}

/// The YAML between two lines of dashes at the top. It is null if there is none, or it is not for a notebook.
pub fn header<'a>(lines: impl Iterator<Item = &'a str>) -> Result<Value, String> {
    header_with(&[], lines)
}

/// The same, with some keys that only a project's files have.
pub fn header_with<'a>(more_keys: &[&str], lines: impl Iterator<Item = &'a str>) -> Result<Value, String> {
    let mut lines = lines.skip_while(|line| line.trim().is_empty());
    if lines.next().map(str::trim_end) != Some("---") {
        return Ok(Value::Null);
    }
    let mut text = String::new();
    let mut is_wanted = false;
    for line in lines {
        if matches!(line.trim_end(), "---" | "...") {
            return yaml(&text).map_err(|cause| format!("its header is not valid YAML ({cause}); fix that"));
        }
        if line.starts_with(|first: char| !first.is_whitespace() && first != '#') {
            let key = line.split_once(':').unwrap_or_default().0.trim_end();
            is_wanted = HEADER_KEYS.contains(&key) || more_keys.contains(&key);
        }
        text.extend([if is_wanted { line } else { "" }, "\n"]);
    }
    Ok(Value::Null)
}

impl Options {
    /// What a file's header sets for all its cells.
    pub fn of_header(header: &Value) -> Self {
        let execute = &header["execute"];
        let evals = [&execute["eval"], &header["eval"]];
        let errors = [&execute["error"], &header["error"], &header["mystnb"]["execution_allow_errors"]];
        let given = evals.map(|value| ("eval", value)).into_iter().chain(errors.map(|value| ("error", value)));
        let mut options: Map<_, _> =
            given.rev().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.into(), value.clone())).collect();
        if *execute == false || execute["enabled"] == false || execute["skip"] == true {
            options.insert("eval".into(), false.into());
        }
        Self(options)
    }

    /// Adds what follows a marker or a fence: `key=value` as jupytext and knitr have it, or one JSON object.
    pub fn add_attributes(&mut self, text: &str) {
        let json_at = |rest: &str| serde_json::Deserializer::from_str(rest).into_iter::<Value>().next()?.ok();
        if let Some(Value::Object(object)) = text.find("{\"").and_then(|at| json_at(&text[at..])) {
            self.0.extend(object);
        }
        for key in ["tags", "active", "run_control", "language", "magic_args", "cell_type", "eval", "error"] {
            let value = text.match_indices(key).find_map(|(at, _)| {
                let is_word = !text[..at].ends_with(|before: char| !before.is_whitespace() && before != ',');
                text[at + key.len()..].trim_start().strip_prefix('=').filter(|_| is_word).map(str::trim_start)
            });
            if let Some(rest) = value {
                let word = || rest.split([' ', ',', '}']).next().unwrap_or_default().into();
                self.0.insert(
                    key.into(),
                    json_at(rest).or_else(|| json_at(&rest.replace('\'', "\""))).unwrap_or_else(word),
                );
            }
        }
        if text.split_whitespace().any(|word| word == MAY_RAISE) {
            self.0.insert("error".into(), true.into());
        }
    }

    fn add_yaml<'a>(&mut self, lines: impl Iterator<Item = &'a str>) -> Result<(), String> {
        let mut text = String::new();
        let mut is_wanted = false;
        for line in lines {
            match line.split_once([':', '=']) {
                _ if line.starts_with([' ', '-']) => text.extend([if is_wanted { line } else { "" }, "\n"]),
                Some((key, value)) if KEYS.contains(&key.trim_end()) => {
                    is_wanted = true;
                    text += &format!("{key}: {}\n", value.trim_end_matches(','));
                }
                _ => is_wanted = false,
            }
        }
        if let Value::Object(options) =
            yaml(&text).map_err(|cause| format!("its options are not valid YAML ({cause})"))?
        {
            self.0.extend(options);
        }
        Ok(())
    }

    /// Adds Quarto's `#| key: value` lines, from the top of a cell.
    pub fn add_comments(&mut self, source: &str) -> Result<(), String> {
        let lines = source.trim_start().lines().map_while(|line| {
            let option = line.strip_prefix('#').or(line.strip_prefix("//"))?.trim_start().strip_prefix('|')?;
            Some(option.strip_prefix(' ').unwrap_or(option))
        });
        self.add_yaml(lines)
    }

    /// Adds MyST's options, which are `:key: value` lines or a block of YAML, and gives the code after them.
    pub fn add_directive(&mut self, body: &str) -> Result<String, String> {
        let mut lines = body.lines().peekable();
        if lines.next_if(|line| line.starts_with("---")).is_some() {
            self.add_yaml(lines.by_ref().take_while(|line| !line.starts_with("---")))?;
        } else {
            let options = std::iter::from_fn(|| lines.next_if(|line| line.trim_start().starts_with(':')));
            self.add_yaml(options.map(|line| &line.trim_start()[1..]))?;
        }
        Ok(lines.collect::<Vec<_>>().join("\n"))
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.as_str()
    }

    fn switch(&self, key: &str) -> Result<Option<bool>, String> {
        let Some(value) = self.0.get(key) else { return Ok(None) };
        match &*value.as_str().map_or_else(|| value.to_string(), str::to_lowercase) {
            "true" | "t" | "yes" => Ok(Some(true)),
            "false" | "f" | "no" => Ok(Some(false)),
            _ => Err(format!("its option `{key}` is {value:.80}; write true or false")),
        }
    }

    fn given_tags(&self) -> Vec<&str> {
        match self.0.get("tags") {
            Some(Value::Array(tags)) => tags.iter().filter_map(Value::as_str).collect(),
            Some(Value::String(tags)) => tags.split([',', ' ']).filter(|tag| !tag.is_empty()).collect(),
            _ => Vec::new(),
        }
    }

    /// Its tags, with those that mean what its other options do.
    pub fn tags(&self) -> Result<Vec<String>, String> {
        let mut tags = self.given_tags();
        let is_frozen = self.0.get("run_control").is_some_and(|control| control["frozen"] == true);
        tags.extend((self.switch("eval")? == Some(false) || is_frozen).then_some(SKIP));
        tags.extend((self.switch("error")? == Some(true)).then_some(MAY_RAISE));
        tags.sort_unstable();
        tags.dedup();
        Ok(tags.into_iter().map(Into::into).collect())
    }

    /// Whether jupytext has it as code in files of this extension.
    pub fn is_active(&self, extension: &str) -> bool {
        let listed = self.given_tags().into_iter().find_map(|tag| tag.strip_prefix("active-")).or(self.text("active"));
        listed.is_none_or(|listed| listed.split(['-', ',', '.']).any(|each| each.trim() == extension))
    }
}
