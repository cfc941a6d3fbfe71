//! Bash: the language, and the kernel that `kernels/bash` is the driver of.
//!
//! # Fine points of Bash cells
//!
//! - The shell is interactive, so `$-` has `i`, `PS1` is set, and `~/.bashrc` can be sourced whole. A failed expansion
//!   ends the cell, as does a command that dies of SIGINT. `wait` also returns when a job is stopped.
//! - A `DEBUG` trap and `set -T` watch a cell that may run `exec`, `eval`, `source`, a computed `set`, `wait -n`,
//!   `wait %1` or `$(jobs -p)`, if it needs that. Each command is then slower by up to 0.2 ms, and the trap shows under
//!   `set -v` or `BASH_XTRACEFD`. A cell's own `DEBUG` trap replaces the watch, and a new `RETURN` trap keeps it out of
//!   the functions that follow.
//! - In a sourced file or an `eval`, only the watch ends the cell at an unset variable. It misses one in a `for` list, a
//!   here-document or a later part of a `[[`, or between two parts that have single quotes or parentheses. The cell
//!   then goes on, and is an error if its `stderr` has Bash's message, even from a subshell.
//! - `set -n` is an error, since the shell would ignore it.
//! - As `bash -c` does, it forgets a job that has ended, and keeps only the status of its last process. So under
//!   `pipefail`, write `(a | b) &`. From Bash 5.1, the watch keeps the job for `wait`, until the cell ends.
//! - Before Bash 5.2, an `exec` ends the cell only if its program is missing, even in a pipeline. Before Bash 5, `$0` is
//!   `/dev/stdin`, `set -e` can stop working after a `wait` was stopped, and `exit` beside an `INT` trap loses the shell.
//! - `lastpipe` needs job control off, so while it is set, new jobs share the shell's process group.
//! - The driver takes descriptors 246 to 252, SIGURG, and names that begin with `_evalcell`. `exit`, `shopt`, `trap`
//!   and `tools` are its functions. `FUNCNAME` ends in `source`.
//! - `return` is an alias in a cell that may use it outside a function or in a trap, and so is `exit` if a trap uses
//!   `$1`. That shows in `declare -f`.
//! - Calls pass through a hidden folder in `TMPDIR`. If a cell removes that, `tools` fails until a reset.

mod library;
pub(crate) mod names;
mod request;
mod shell;
mod state;
mod stop;
mod tools;

use std::process::Command;
use std::sync::Arc;

use async_trait::async_trait;

use self::shell::Shell;
use crate::api::error::Error;
use crate::api::language::Language;
use crate::kernel::{Capability, Instance, Kernel, Launch};
use crate::lang::BuiltIn;
use crate::process::complaints_of;

pub(super) static LANGUAGE: Language = Language {
    extensions: &["sh", "bash"],
    line_comment: Some("#"),
    is_unfinished,
    tool_usage: "`tools NAME 'JSON'` prints a call's result as JSON, or says why it failed and has status 1. \
        Find tools with `tools search '\"text\"'`, and see one with `tools describe '\"name\"'`.",
    is_quoted_in_prose: true,
    has_values: false,
    final_cell: "{ _evalcell_finish && :; } 247>&2 2>/dev/null",
    ..Language::new("bash")
};

pub(super) static KERNEL: BuiltIn = BuiltIn {
    name: "bash",
    aliases: &["sh", "shell"],
    typescript_aliases: &[],
    language: &LANGUAGE,
    make: |_| Arc::new(Bash),
};

struct Bash;

#[async_trait]
impl Kernel for Bash {
    fn language(&self) -> &'static str {
        "bash"
    }

    fn instructions(&self) -> String {
        "The working folder and background jobs persist too. A cell fails if its last command fails. Standard input is empty.".into()
    }

    fn capabilities(&self) -> Vec<Capability> {
        vec![Capability::Interrupt, Capability::Resume, Capability::Sandbox, Capability::Stdin]
    }

    async fn start(&self, launch: Launch) -> Result<Box<dyn Instance>, Error> {
        Ok(Box::new(Shell::start(&launch).await?))
    }
}

/// Only Bash can parse Bash. With `-n` it runs nothing.
fn is_unfinished(code: &str) -> bool {
    let said = complaints_of(Command::new("bash").args(["-O", "extglob", "-n", "-c", "--", code]).env("LC_ALL", "C"));
    let marks = ["unexpected end of file", "unexpected EOF", "delimited by end-of-file"];
    code.trim_end_matches('\n').ends_with('\\') || marks.iter().any(|mark| said.contains(mark))
}
