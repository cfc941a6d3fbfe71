//! Expands the variables in an MCP server's entry, in the forms that agents' files have.

use std::collections::BTreeMap;
use std::path::Path;

use crate::api::options::{Env, variable};

const MAX_NESTING: usize = 8;

pub(super) struct Variables<'a> {
    /// Changes to the host's environment.
    pub(super) inherited: &'a Env,
    /// The entry's own, which come first.
    pub(super) own: BTreeMap<String, String>,
    pub(super) workspace: &'a Path,
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && !text.starts_with(|c: char| c.is_ascii_digit()) && text.chars().all(is_in_name)
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn is_upper_case(name: &str) -> bool {
    is_name(name) && name.contains(char::is_uppercase) && !name.contains(char::is_lowercase)
}

/// Whether a shell script gives this variable a value of its own.
fn assigns(script: &str, name: &str) -> bool {
    let mut commands = script.split([';', '&', '\n']).map(|command| command.trim().trim_start_matches("export "));
    let sets = |command: &str| {
        command.strip_prefix(name).is_some_and(|rest| rest.starts_with('='))
            || command.starts_with(&format!("for {name} in"))
    };
    // A lone `NAME=${NAME}` is an argument for `docker -e` or `env`.
    script.contains([';', '&', '\n']) && commands.any(sets)
}

/// No shell reads the entry, so a `~` would reach the server as it is.
fn with_home(text: &str) -> String {
    let (flag, path) = text.split_at(text.find("=~").filter(|_| text.starts_with('-')).map_or(0, |at| at + 1));
    match path.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
        Some(rest) => format!("{flag}${{userHome}}{rest}"),
        None => text.into(),
    }
}

fn unset(name: &str) -> String {
    format!("the variable {name:.80} is not set; set it for evalcell, or give a default as in `${{{name:.80}:-value}}`")
}

/// The text between the braces that `text` begins with, and what follows them.
fn in_braces(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix('{')?;
    let mut depth = 1;
    let (end, _) = text.char_indices().take(4096).find(|&(_, c)| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        depth == 0
    })?;
    Some((&text[..end], &text[end + 1..]))
}

impl Variables<'_> {
    /// For a variable's value, a header, an address or a path.
    pub(super) fn in_value(&self, text: &str) -> Result<String, String> {
        self.expand(text, false, 0)
    }

    /// An argument may be a script, whose own `$name` and `${name}` must stay.
    pub(super) fn in_argument(&self, text: &str) -> Result<String, String> {
        self.expand(&with_home(text), true, 0)
    }

    pub(super) fn in_path(&self, text: &str) -> Result<String, String> {
        self.in_value(&with_home(text))
    }

    /// A lone `~` may be a separator or a password.
    pub(super) fn in_variable(&self, text: &str) -> Result<String, String> {
        if text.starts_with("~/") { self.in_path(text) } else { self.in_value(text) }
    }

    fn get(&self, name: &str) -> Option<String> {
        let host = |name| variable(self.inherited, name).map(|value| value.to_string_lossy().into_owned());
        self.own.get(name).cloned().or_else(|| host(name)).or_else(|| match name {
            "workspaceFolder" | "workspaceRoot" | "cwd" | "CLAUDE_PROJECT_DIR" => {
                Some(self.workspace.display().to_string())
            }
            "workspaceFolderBasename" => Some(self.workspace.file_name()?.display().to_string()),
            "userHome" => host("HOME"),
            "pathSeparator" | "/" => Some("/".into()),
            "$" => Some("$".into()),
            _ => None,
        })
    }

    fn expand(&self, text: &str, is_argument: bool, depth: usize) -> Result<String, String> {
        let mut expanded = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once('$') {
            expanded += before;
            let found = if let Some((inside, after)) = in_braces(after) {
                let is_own = is_argument && assigns(text, inside.split(':').next().unwrap_or_default());
                if is_own { None } else { self.braced(inside, is_argument, depth)?.map(|value| (value, after)) }
            } else {
                None
            };
            let (value, after) = found.unwrap_or(("$".into(), after));
            expanded += &value;
            rest = after;
        }
        Ok(expanded + rest)
    }

    /// `None` if it is no variable.
    fn braced(&self, inside: &str, is_argument: bool, depth: usize) -> Result<Option<String>, String> {
        if ["input:", "command:", "config:"].iter().any(|kind| inside.starts_with(kind)) {
            return Err(format!("only an editor can fill in `${{{inside:.80}}}`; write `${{env:NAME}}` in its place"));
        }
        let named = inside.strip_prefix("env:").unwrap_or(inside);
        let (name, default) = named.split_once(":-").map_or((named, None), |(name, default)| (name, Some(default)));
        if !(is_name(name) || name == "/" || name == "$") || depth > MAX_NESTING {
            return Ok(None);
        }
        match (self.get(name).filter(|value| !value.is_empty() || default.is_none()), default) {
            (Some(value), _) => Ok(Some(value)),
            (None, Some(default)) => self.expand(default, is_argument, depth + 1).map(Some),
            (None, None) if is_argument && named == inside && !is_upper_case(name) => Ok(None),
            (None, None) => Err(unset(name)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables(inherited: &Env) -> Variables<'_> {
        let own = [("A", "1"), ("EMPTY", ""), ("NESTED", "${A}")].map(|(name, value)| (name.into(), value.into()));
        Variables { inherited, own: own.into(), workspace: Path::new("/my/app") }
    }

    #[test]
    fn each_agents_form_is_expanded_once() {
        for (text, expanded) in [
            ("${A} ${env:A} $A ${A:-2}", "1 1 $A 1"),
            ("${EMPTY}|${EMPTY:-2}|${UNSET_:-}|${UNSET_:-${A}é}", "|2||1é"),
            ("${workspaceFolder}${/}${workspaceFolderBasename}", "/my/app/app"),
            ("${NESTED}", "${A}"),
            ("$ECRET123", "$ECRET123"),
            ("a$_", "a$_"),
            ("pa$$word $UNSET_ ${1} ${ $", "pa$$word $UNSET_ ${1} ${ $"),
        ] {
            assert_eq!(variables(&Env::new()).in_value(text).unwrap(), expanded);
        }
    }

    #[test]
    fn what_has_no_value_is_named() {
        for (text, said) in [("x${UNSET_}", "UNSET_"), ("${input:key}", "input:key")] {
            assert!(variables(&Env::new()).in_value(text).unwrap_err().contains(said));
        }
    }

    #[test]
    fn a_script_keeps_its_own_variables() {
        let script = "DIR=/a && for F in *; do echo ${DIR} ${F} ${f} ${f%.*} $A; done";
        assert_eq!(variables(&Env::new()).in_argument(script).unwrap(), script);
        assert_eq!(variables(&Env::new()).in_argument("A=${A}").unwrap(), "A=1");
        assert_eq!(variables(&Env::new()).in_argument("--port=${A}").unwrap(), "--port=1");
    }
}
