//! Bash: the language, and the kernel that `kernels/bash` is the driver of.
//!
//! # Fine points of Bash cells
//!
//! - Each job and command has its own process group, so its `kill 0` spares the others. The cell's own reaches all that this cell started.
//! - As in a script, a job does not lead its group. The shell's `kill -- -$!` reaches that while the job is listed. Any other use of `-$!` needs `set -m`.
//! - Jobs belong to the shell, so `wait` and `wait -n` see those of earlier cells, also if they have ended.
//! - An alias holds from the next cell on, or at once after `shopt -s expand_aliases`.
//! - SIGINT, SIGTERM and SIGPIPE end the cell once its current command has ended. Another fatal signal ends the shell.
//! - If `set -e` ends a function inside an `eval`, a sourced file or a trap, the cell's `set` options, its `DEBUG`, `ERR`
//!   and `RETURN` traps and the descriptors that it opened end too.
//! - At a stop, the `EXIT` trap has a quarter of `grace_ms`, and at most a second. No `INT` trap runs.
//! - The driver takes descriptors 247 to 252, SIGURG, the function `tools`, and names that begin with `_evalcell`.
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
    final_cell: shell::FINAL_CELL,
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
