//! Finds the idioms of a script that work in a cell only if the driver prepares for them, which it can't do for all.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

// These patterns are read by `grep -E` too. They err towards a match, which only makes the cell slower.
const COMMAND_START: &str = r#"(^|[;&|{()!'"`]|(^|[^A-Za-z0-9_])(if|then|else|elif|do|while|until|command|builtin|[A-Za-z0-9_]+=[^ ]*) )[[:blank:]]*"#;
/// The commands for which `kernels/bash/watch.sh` is needed.
const WATCHED: [&str; 6] = [
    r#"set +([-+][A-Za-z]* +([a-z]+ +)?)*("?[-+]?[A-Za-z]*[$`]|-[A-Za-z]*n|\+[A-Za-z]*E|noexec|\+[A-Za-z]*o +errtrace)"#,
    "(set [-+]o|shopt -[po]+) *[)`]",
    "exec +[^0-9<>{& ]",
    r#"eval +"?(\$\(|`)"#,
    "wait +(-[a-z]*n|[^;&|]*%)",
    "jobs -p *[)`]",
];
/// A cell's own text has other tests for these.
const WATCHED_ELSEWHERE: [&str; 2] = [r"(source|\.|eval) ", "set [^;&|#]*(-[A-Za-z]*E|errtrace)"];

/// The pattern for a function or a sourced file that makes a cell need the watch.
pub(super) fn watched_elsewhere() -> String {
    // A comment often says how to source its file.
    format!("^([[:blank:]]*[^#[:blank:]].*)?{}", pattern_of(&[WATCHED.as_slice(), &WATCHED_ELSEWHERE].concat()))
}

fn pattern_of(commands: &[&str]) -> String {
    format!("{COMMAND_START}({})", commands.join("|"))
}

fn needs_watch(code: &str) -> bool {
    static PATTERN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(&format!("(?m){}", pattern_of(&WATCHED))).expect("the pattern is a constant"));
    PATTERN.is_match(code)
}

/// The names of the driver's switches that this code needs.
pub(super) fn switches(code: &str) -> impl Iterator<Item = &'static str> {
    let all = [
        ("_evalcell_may_return", may_return_outside_function(code)),
        ("_evalcell_must_not_source", sees_that_it_is_sourced(code)),
        ("_evalcell_keeps_arguments", has_trap_with_arguments(code)),
        ("_evalcell_returns_in_trap", code.contains("trap") && has_bare_return(code)),
        ("_evalcell_has_errtrace", sets_errtrace(code)),
        ("_evalcell_is_watched", needs_watch(code)),
    ];
    all.into_iter().filter_map(|(name, is_needed)| is_needed.then_some(name))
}

pub(super) fn runs_other_code(code: &str) -> bool {
    arguments_of(code, &["source", ".", "eval"]).next().is_some()
}

/// The assignments that tell the driver which files this code sources.
pub(super) fn sourced_files(code: &str) -> String {
    let named = arguments_of(code, &["source", "."]).filter_map(|mut words| words.next());
    let named: Vec<_> = named.map(|word| word.trim_matches(['"', '\''])).collect();
    let Some(last) = named.last() else { return String::new() };
    // In a loop or a function, one command may run any number of times.
    let before = code.rsplit_once(last).map_or(code, |(before, _)| before);
    let may_repeat =
        before.contains("()") || before.split([' ', '\t', '\n', ';']).any(|word| ["do", "function"].contains(&word));
    let count = if may_repeat || sees_that_it_is_sourced(code) { String::new() } else { named.len().to_string() };
    let files = Vec::from_iter(BTreeSet::from_iter(named)).join("\n");
    format!("_evalcell_sourced\0{files}\0_evalcell_sources_left\0{count}\0")
}

/// The arguments of each command that has one of these names. It knows nothing of quotes.
fn arguments_of<'c>(code: &'c str, names: &[&str]) -> impl Iterator<Item = impl Iterator<Item = &'c str>> {
    own_lines(code).flat_map(|line| line.split([';', '&', '|', '(', ')'])).filter_map(|command| {
        let is_prefix = |word: &&str| ["{", "!", "if", "then", "else", "do", "builtin", "command"].contains(word);
        let mut words = command.split_whitespace().skip_while(is_prefix);
        names.contains(&words.next()?).then_some(words)
    })
}

/// Those outside here-documents.
fn own_lines(code: &str) -> impl Iterator<Item = &str> {
    let mut end = None;
    code.lines().filter(move |line| {
        let is_own = end.is_none();
        end = if is_own { delimiter_in(line) } else { end.filter(|end| *end != line.trim_start_matches('\t')) };
        is_own
    })
}

fn delimiter_in(line: &str) -> Option<&str> {
    let rest = line.split_once("<<")?.1.trim_start_matches(['-', ' ', '\'', '"', '\\']);
    let word = rest.split(|c: char| !c.is_alphanumeric() && c != '_').next()?;
    // A shift has `<<` too.
    (!word.is_empty() && !line.contains("((")).then_some(word)
}

fn sets_errtrace(code: &str) -> bool {
    arguments_of(code, &["set"]).any(|words| {
        let mut words: Vec<_> = words.take_while(|word| *word != "--" && !word.starts_with('#')).collect();
        // The first word that is no option, and no name after `-o`, begins the positional parameters.
        let is_option = |at: usize| words[at].starts_with(['-', '+']) || (at > 0 && words[at - 1].ends_with('o'));
        words.truncate((0..words.len()).take_while(|&at| is_option(at)).count());
        let is_named = |pair: &[&str]| pair[0].starts_with('-') && pair[1] == "errtrace";
        let has_letter = |flags: &str| flags.chars().take_while(char::is_ascii_alphabetic).any(|flag| flag == 'E');
        words.windows(2).any(is_named) || words.iter().filter_map(|word| word.strip_prefix('-')).any(has_letter)
    })
}

/// By a way that the alias for `return` does not cover. `BASH_SOURCE` is set only in a cell that is sourced.
fn sees_that_it_is_sourced(code: &str) -> bool {
    let asks = code.contains("FUNCNAME") && code.contains("source");
    let returns = ["builtin return", "command return"].iter().any(|words| code.contains(words));
    (asks || returns) && !code.contains("BASH_SOURCE")
}

fn has_trap_with_arguments(code: &str) -> bool {
    let actions = code.split("trap '").skip(1).filter_map(|rest| rest.split('\'').next());
    let mut names = actions.flat_map(|action| action.split('$').skip(1));
    names.any(|name| name.trim_start_matches('{').starts_with(|c: char| "123456789@*#".contains(c)))
}

fn has_bare_return(code: &str) -> bool {
    code.split("return").skip(1).any(|rest| rest.trim_start_matches([' ', '\t']).starts_with([';', '\n', '#']))
}

/// It errs towards yes, since it knows nothing of quotes and here-documents.
fn may_return_outside_function(code: &str) -> bool {
    if !code.contains("return") {
        return false;
    }
    // For each open brace, whether it began a function.
    let mut braces = Vec::new();
    let mut is_function_next = false;
    for word in code.split(|c: char| c.is_whitespace() || ";&|".contains(c)).filter(|word| !word.is_empty()) {
        if word == "{" || word.ends_with("(){") {
            braces.push(is_function_next || word != "{");
            is_function_next = false;
        } else if word == "}" {
            braces.pop();
        } else if word == "function" || (word.ends_with("()") && !word.contains('=')) {
            is_function_next = true;
        } else if !braces.contains(&true) && word.split(['(', ')', '`', '>', '\'', '"']).any(|part| part == "return") {
            return true;
        }
    }
    !braces.is_empty()
}

#[cfg(test)]
mod tests {
    use super::may_return_outside_function;

    #[test]
    fn only_a_return_in_a_function_is_left_alone() {
        for code in ["f() { return 1; }; f", "function f {\n  { return; }\n}", "f(){ return; }", "echo returns"] {
            assert!(!may_return_outside_function(code), "{code}");
        }
        for code in ["f() { :; }; (return 0) || f", "a=(); { return; }", "$(return>&2)", "f() { echo { ; }; return"] {
            assert!(may_return_outside_function(code), "{code}");
        }
    }
}
