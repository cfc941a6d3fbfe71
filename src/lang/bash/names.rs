//! The variables that Bash sets itself, or whose values it runs.

use crate::api::error::Error;

const RESERVED: &str = "_ BASH BASHOPTS BASHPID COMP_WORDBREAKS DIRSTACK ENV EPOCHREALTIME EPOCHSECONDS EUID FUNCNAME \
    FUNCNEST GLOBIGNORE GROUPS HISTCMD IFS IGNOREEOF LINENO MAILCHECK MAILPATH OLDPWD OPTERR OPTIND PIPESTATUS \
    POSIXLY_CORRECT PPID PROMPT_COMMAND PS0 PS1 PS2 PS3 PS4 PWD RANDOM SECONDS SHELLOPTS SRANDOM TMOUT UID";

pub(crate) fn is_reserved(name: &str) -> bool {
    name.starts_with("BASH_") || name.starts_with("_evalcell") || RESERVED.split_whitespace().any(|own| own == name)
}

pub(crate) fn reserved_error(name: &str) -> Error {
    Error::invalid(format!("globals: Bash reserves `{name:.80}`; give another name"))
}
