//! A command to run in a session's workspace, and how it ended.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::history::FileChanges;
use super::outcome::{Omitted, Spill, Status};

/// A program with its arguments, or a line for the shell, for [`Session::exec`](crate::Session::exec).
///
/// ```
/// let listing = evalcell::Command::new(["ls", "-l"]).cwd("src");
/// let count = evalcell::Command::shell("sort | uniq -c").stdin("b\na\nb\n");
/// ```
#[derive(Debug)]
#[must_use]
pub struct Command {
    pub(crate) line: CommandLine,
    pub(crate) cwd: PathBuf,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) stdin: Option<Vec<u8>>,
    pub(crate) timeout: Option<Duration>,
    /// Descriptors that the command gets as its standard streams, so that their bytes pass unchanged.
    pub(crate) streams: [Option<OwnedFd>; 3],
}

#[derive(Debug)]
pub(crate) enum CommandLine {
    Words(Vec<OsString>),
    Shell(String),
}

impl Command {
    /// A program and its arguments, which no shell reads. The program is looked for on the session's `PATH`.
    pub fn new(argv: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self::of(CommandLine::Words(argv.into_iter().map(Into::into).collect()))
    }

    /// Code for `bash`, or for `sh` where there is no Bash.
    pub fn shell(code: impl Into<String>) -> Self {
        Self::of(CommandLine::Shell(code.into()))
    }

    fn of(line: CommandLine) -> Self {
        let streams = Default::default();
        Self { line, cwd: PathBuf::new(), env: BTreeMap::new(), stdin: None, timeout: None, streams }
    }

    /// Sets the folder to start in. A relative path begins at the session's `cwd`.
    pub fn cwd(mut self, folder: impl Into<PathBuf>) -> Self {
        self.cwd = folder.into();
        self
    }

    /// Adds a variable to the session's environment, for this command.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Sets the command's standard input, which is otherwise empty.
    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.stdin = Some(bytes.into());
        self
    }

    /// Overrides the session's `timeout_ms`. Zero means no limit.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }
}

/// How a command ended, and what it printed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct CommandOutcome {
    /// `ok` for exit code 0, and `error` for any other. The other statuses say why the command was ended.
    pub status: Status,
    /// As a shell gives it: 127 for a missing program, and 128 plus the number of a signal. A command that was ended has none.
    pub exit_code: Option<i32>,
    /// The signal that it died of, if the session did not end it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signal: Option<i32>,
    /// Standard output, within `max_stdout_bytes`. A byte that is not UTF-8 becomes U+FFFD.
    pub stdout: String,
    /// Standard error, within `max_stderr_bytes`.
    pub stderr: String,
    /// How much of them was cut.
    pub omitted: Omitted,
    /// Why the command was ended, and what the sandbox refused.
    pub notes: Vec<String>,
    /// With `history`, the files that changed while it ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub files: Option<FileChanges>,
    /// With `spill_dir`, where the whole of any output that was cut is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spill: Option<Spill>,
    /// How long it ran.
    pub duration_ms: f64,
}
