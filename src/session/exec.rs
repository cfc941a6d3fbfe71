//! `exec`: a command in the session's workspace, with its outcome and its place in the history.

use std::ffi::OsStr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::Session;
use super::commands::Commands;
use super::execution::{Attempt, Ending, Prepared, Ran};
use super::run::Canceller;
use super::state::Queued;
use super::timeline::{Found, Step, Timeline, Variables};
use crate::api::command::{Command, CommandLine, CommandOutcome};
use crate::api::error::Error;
use crate::api::outcome::{CellError, Status};
use crate::history::RecordedCell;
use crate::output::{Chunks, Feed, Flow, feed};
use crate::runtime::unblock;
use crate::sandbox::Watch;

/// What `undo` and spill files call a command's kernel.
const KERNEL: &str = "exec";
/// Systems take less than this for a program's arguments and environment.
const MAX_LINE_BYTES: usize = 8 << 20;
/// Longer standard input is not recorded.
const MAX_RECORDED_BYTES: usize = 1 << 20;

/// A running command. Await it for the [`CommandOutcome`]. Dropping it cancels the command.
#[derive(derive_more::Debug)]
#[must_use = "dropping an Execution cancels its command"]
#[debug("Execution {{ .. }}")]
pub struct Execution {
    outcome: Queued<CommandOutcome>,
    cancel: CancellationToken,
}

impl Execution {
    /// Returns a handle that cancels the command, while this still returns its outcome.
    pub fn canceller(&self) -> Canceller {
        Canceller::of(self.cancel.clone())
    }
}

impl Future for Execution {
    type Output = Result<CommandOutcome, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.outcome.poll_unpin(context)
    }
}

impl Drop for Execution {
    fn drop(&mut self) {
        self.cancel.cancel();
    }
}

impl Session {
    /// Starts a command now, beside any cells and other commands. It has their folder, environment, sandbox and limits.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), evalcell::Error> {
    /// use evalcell::{Command, Options, Registry};
    /// let session = Registry::new().open(Options::new()).await?;
    /// assert_eq!(session.exec(Command::shell("tr a-z A-Z").stdin("quiet")).await?.stdout, "QUIET");
    /// # Ok(()) }
    /// ```
    pub fn exec(&self, command: Command) -> Execution {
        self.start_command(command, None)
    }

    /// Like [`exec`](Self::exec), but also streams all of the command's output as it happens.
    pub fn stream_exec(&self, command: Command) -> (Execution, Chunks) {
        let (reader, chunks) = feed();
        (self.start_command(command, Some(reader)), chunks)
    }

    fn start_command(&self, command: Command, reader: Option<Feed>) -> Execution {
        let cancel = CancellationToken::new();
        let admitted = check(&command).and_then(|()| self.permit(command.stdin.as_ref().map_or(0, Vec::len)));
        let timeline = (self.inner.config.options.history > 0).then(|| self.inner.timeline.clone());
        let own = cancel.clone();
        let outcome = match admitted {
            Ok(permit) => self.with_commands(self.inner.commands.file_calls(), cancel.clone(), async move |commands| {
                let _permit = permit;
                run(commands, command, reader, timeline, own).await
            }),
            Err(error) => std::future::ready(Err(error)).boxed(),
        };
        Execution { outcome, cancel }
    }
}

fn check(command: &Command) -> Result<(), Error> {
    let mut texts: Vec<&OsStr> = match &command.line {
        CommandLine::Words(words) if words.first().is_none_or(|program| program.is_empty()) => {
            return Err(Error::invalid("argv: give a program, and then its arguments"));
        }
        CommandLine::Words(words) => words.iter().map(AsRef::as_ref).collect(),
        CommandLine::Shell(code) => vec![code.as_ref()],
    };
    if let Some(name) = command.env.keys().find(|name| name.is_empty() || name.contains('=')) {
        return Err(Error::invalid(format!("env: can't set {name:?}; a name is not empty, and has no `=`")));
    }
    texts.extend(command.env.iter().flat_map(|(name, value)| [OsStr::new(name), OsStr::new(value)]));
    texts.push(command.cwd.as_ref());
    if texts.iter().any(|text| text.as_encoded_bytes().contains(&0)) {
        return Err(Error::invalid("a command, its `cwd` and its `env` can't have a NUL; pass such data as `stdin`"));
    }
    if texts.iter().map(|text| text.len() + 1).sum::<usize>() > MAX_LINE_BYTES {
        return Err(Error::invalid("the command is too long for the system; pass large data as `stdin`, or in a file"));
    }
    Ok(())
}

async fn run(
    commands: Arc<Commands>,
    command: Command,
    reader: Option<Feed>,
    timeline: Option<Arc<Mutex<Timeline>>>,
    cancel: CancellationToken,
) -> Result<CommandOutcome, Error> {
    let number = commands.next_number();
    let output = commands.config.output();
    output.begin(number, reader, Flow::Apart);
    if cancel.is_cancelled() {
        return Ok(Ran { ending: Ending::Cancelled, has_survivors: false, took: Duration::ZERO }
            .into_outcome(&output)
            .await);
    }
    let live = commands.launcher().await?;
    let shared = commands.clone();
    let (mut command, prepared, watch, step) = unblock(move || {
        let prepared = Prepared::new(&command, &shared);
        let step = timeline.map(|timeline| (timeline.clone(), timeline.lock().begin()));
        (command, prepared, shared.watch_files(), step)
    })
    .await;

    let attempt = Attempt { commands: &commands, live: &live, output: &output, cancel: &cancel };
    let mut outcome = attempt.run(&mut command, &prepared).await?.into_outcome(&output).await;
    let finish = move || {
        outcome.notes.extend(watch.and_then(Watch::end));
        if let Some(sandbox) = commands.config.sandbox() {
            let hint = || sandbox.hint(&outcome.stderr, &outcome.stderr).filter(|_| outcome.status == Status::Error);
            outcome.notes.extend(sandbox.take_refusals().or_else(hint));
        }
        if let Some((timeline, found)) = step {
            let code = commands.config.redactor.of(as_shell_code(&command));
            add_step(&mut timeline.lock(), &found, number, code, &mut outcome);
        }
        outcome.notes.iter_mut().for_each(|note| commands.config.redactor.text(note));
        outcome
    };
    Ok(unblock(finish).await)
}

fn add_step(timeline: &mut Timeline, found: &Found, number: u64, code: String, outcome: &mut CommandOutcome) {
    let step = Step::new(KERNEL.into(), number, Vec::new(), Variables::Unchanged);
    let message = outcome.exit_code.map_or("the command was ended".into(), |code| format!("exit code {code}"));
    let cell = RecordedCell {
        id: step.id,
        kernel: "bash".into(),
        language: "bash".into(),
        code,
        inputs: None,
        status: outcome.status,
        is_rolled_back: false,
        stdout: outcome.stdout.clone(),
        stderr: outcome.stderr.clone(),
        displays: Vec::new(),
        value: None,
        error: (outcome.status != Status::Ok).then(|| CellError::new("ExitStatus", message)),
    };
    let (files, notes) = timeline.end(found, step, Some(cell));
    outcome.files = files;
    outcome.notes.extend(notes);
}

/// A Bash cell that does what the command did, for `export`. The subshell keeps it from changing later cells.
fn as_shell_code(command: &Command) -> String {
    let quote = |text: &OsStr| shlex::try_quote(&text.to_string_lossy()).unwrap_or_default().into_owned();
    let mut lines = Vec::new();
    if !command.cwd.as_os_str().is_empty() {
        lines.push(format!("cd -- {} || exit", quote(command.cwd.as_ref())));
    }
    lines.extend(
        command.env.iter().map(|(name, value)| format!("export {}", quote(format!("{name}={value}").as_ref()))),
    );
    lines.push(match &command.line {
        CommandLine::Words(words) => words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" "),
        CommandLine::Shell(code) => code.clone(),
    });
    let input = command.stdin.as_deref().map_or(String::new(), |bytes| {
        match str::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_RECORDED_BYTES && !text.contains('\0')) {
            Some(text) => format!("printf %s {} | ", quote(text.as_ref())),
            None => "echo 'The input of this command was not recorded.' >&2; false && ".into(),
        }
    });
    format!("{input}(\n{}\n)", lines.join("\n"))
}
