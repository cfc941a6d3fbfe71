//! Runs one command: starts it, carries its streams, and ends it if it must.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio_util::sync::CancellationToken;

use super::commands::{Commands, LiveLauncher};
use super::files::io_error;
use super::memory::Excess;
use crate::api::chunk::Stream;
use crate::api::command::{Command, CommandLine, CommandOutcome};
use crate::api::error::Error;
use crate::api::options::time_limit;
use crate::api::outcome::{Outcome, Status, milliseconds};
use crate::api::raw_outcome::RawOutcome;
use crate::output::Output;
use crate::process::Launched;
use crate::runtime::time_out;
use crate::workspace::bytecode;

/// Linux takes at most 128 KiB in one argument.
const MAX_WORD_BYTES: usize = 100_000;
/// Runs the shell code whose pieces are its arguments.
const JOIN_PIECES: &str = r#"eval "set --; $(printf %s "$@")""#;

/// Why a command is over.
pub(super) enum Ending {
    Exited(ExitStatus),
    Timeout(Duration),
    Cancelled,
    Closed,
    Memory(Excess),
    /// The process that watched it was killed, so its exit status is unknown.
    Lost,
}

impl Ending {
    fn exit_code(&self) -> Option<i32> {
        let Self::Exited(status) = self else { return None };
        status.code().or(status.signal().map(|signal| 128 + signal))
    }

    fn signal(&self) -> Option<i32> {
        if let Self::Exited(status) = self { status.signal() } else { None }
    }

    fn status(&self) -> Status {
        match self {
            Self::Exited(status) if status.success() => Status::Ok,
            Self::Exited(_) => Status::Error,
            Self::Timeout(_) => Status::Timeout,
            Self::Cancelled | Self::Closed => Status::Cancelled,
            Self::Memory(_) => Status::Limit,
            Self::Lost => Status::Crashed,
        }
    }

    fn note(&self) -> Option<String> {
        Some(match self {
            Self::Exited(status) if status.code().is_some() => return None,
            Self::Exited(status) => format!("The command died of {}.", crate::process::describe(status.into_raw())),
            Self::Timeout(limit) => format!(
                "The command passed its timeout of {} ms, so it was ended, with all that it had started.",
                limit.as_millis()
            ),
            Self::Cancelled => "The command was cancelled.".into(),
            Self::Closed => "The session was closed before the command had finished.".into(),
            Self::Memory(Excess { used, limit }) => {
                format!("The running commands held {used} bytes, and max_memory_bytes is {limit}, so they were ended.")
            }
            Self::Lost => "The command's parent process was killed, so the command was ended.".into(),
        })
    }
}

/// A command's arguments and environment, as the launcher takes them.
pub(super) struct Prepared {
    words: Vec<OsString>,
    assignments: Vec<OsString>,
}

impl Prepared {
    /// It blocks briefly.
    pub(super) fn new(command: &Command, commands: &Commands) -> Self {
        let (workspace, env) = (&commands.config.workspace, commands.env());
        let (words, text) = match &command.line {
            CommandLine::Words(words) => (words.clone(), words.join(OsStr::new(" ")).to_string_lossy().into_owned()),
            CommandLine::Shell(code) => {
                let shell = if commands.find_program("bash").is_some() { "bash" } else { "sh" };
                (shell_words(shell, code), code.clone())
            }
        };
        // An installer may have made `.venv` since the launcher started.
        let mut variables: Vec<(&str, OsString)> =
            Vec::from_iter(workspace.search_path(&env).map(|path| ("PATH", path)));
        variables.push(("PWD", workspace.cwd.join(&command.cwd).components().collect::<std::path::PathBuf>().into()));
        if bytecode::may_run_python(&text) {
            bytecode::remove_stale(&workspace.cwd);
            variables.extend((!bytecode::is_safe_to_write(&text)).then(|| (bytecode::NO_CACHE, "1".into())));
        }
        variables.extend(command.env.iter().map(|(name, value)| (&**name, value.into())));
        let assignments = variables.into_iter().map(|(name, value)| [name.into(), value].join(OsStr::new("=")));
        Self { words, assignments: assignments.collect() }
    }
}

fn shell_words(shell: &str, mut code: &str) -> Vec<OsString> {
    if code.len() <= MAX_WORD_BYTES {
        return [shell, "-c", "--", code].map(Into::into).into();
    }
    let mut words: Vec<OsString> = [shell, "-c", JOIN_PIECES, shell].map(Into::into).into();
    while !code.is_empty() {
        let (piece, rest) = code.split_at(code.floor_char_boundary(MAX_WORD_BYTES));
        words.push(piece.into());
        code = rest;
    }
    words
}

/// One run of a command.
pub(super) struct Attempt<'a> {
    pub(super) commands: &'a Arc<Commands>,
    pub(super) live: &'a LiveLauncher,
    pub(super) output: &'a Output,
    pub(super) cancel: &'a CancellationToken,
}

/// How a command's run went.
pub(super) struct Ran {
    pub(super) ending: Ending,
    /// Some processes that had to be ended are still there.
    pub(super) has_survivors: bool,
    pub(super) took: Duration,
}

impl Ran {
    /// Takes what the command printed from `output`.
    pub(super) async fn into_outcome(self, output: &Output) -> CommandOutcome {
        let mut raw = RawOutcome::new(Outcome::default());
        output.end(&mut raw).await;
        let Outcome { stdout, stderr, omitted, notes, spill, .. } = raw.outcome;
        let survivors =
            self.has_survivors.then(|| "Some of its processes could not be killed, and may still run.".into());
        CommandOutcome {
            status: self.ending.status(),
            exit_code: self.ending.exit_code(),
            signal: self.ending.signal(),
            stdout,
            stderr,
            omitted,
            notes: self.ending.note().into_iter().chain(survivors).chain(notes).collect(),
            files: None,
            spill,
            duration_ms: milliseconds(self.took),
        }
    }
}

impl Attempt<'_> {
    pub(super) async fn run(&self, command: &mut Command, prepared: &Prepared) -> Result<Ran, Error> {
        let options = &self.commands.config.options;
        let limit = command.timeout.or(time_limit(options.timeout_ms)).filter(|time| !time.is_zero());
        let folder = self.commands.config.workspace.cwd.join(&command.cwd);
        let failed = |cause| io_error("start a command in", &folder, &cause);
        let (host_ends, streams) = Pipes::new(command).map_err(failed)?;
        let [assignments, words] = [&prepared.assignments, &prepared.words]
            .map(|list| list.iter().map(OsString::as_os_str).collect::<Vec<_>>());
        let starting = self.live.launcher.run(&folder, &assignments, &words, streams);
        let Ok(launched) = tokio::time::timeout(self.commands.patience(), starting).await else {
            // A command has stopped it. Nothing else can reach what it may yet start.
            self.live.kill(Duration::ZERO).await;
            return Ok(Ran { ending: Ending::Lost, has_survivors: false, took: Duration::ZERO });
        };
        let launched = launched.map_err(failed)?;

        let Pipes { stdin, mut stdout, mut stderr } = host_ends;
        let carry = async {
            let feed = async {
                if let Some((mut pipe, bytes)) = stdin.zip(command.stdin.as_ref()) {
                    // The command need not read it all.
                    let _ = pipe.write_all(bytes).await;
                }
            };
            tokio::join!(feed, self.copy(&mut stdout, Stream::Stdout), self.copy(&mut stderr, Stream::Stderr));
            std::future::pending().await
        };
        let ended = tokio::select! {
            biased;
            ended = self.supervise(&launched, limit) => ended,
            never = carry => never,
        };
        for (pipe, stream) in [(stdout, Stream::Stdout), (stderr, Stream::Stderr)] {
            if let Some(pipe) = pipe {
                self.take_rest(pipe, stream);
            }
        }
        Ok(ended)
    }

    async fn supervise(&self, launched: &Launched, limit: Option<Duration>) -> Ran {
        let started = Instant::now();
        let mut memory = self.commands.memory_watch(&self.live.launcher);
        let ending = tokio::select! {
            biased;
            status = launched.exited() => match (self.live.excess.get(), status) {
                (_, Some(status)) if status.success() => Ending::Exited(status),
                (Some(excess), _) => Ending::Memory(*excess),
                _ if self.commands.closed.is_cancelled() => Ending::Closed,
                (None, status) => status.map_or(Ending::Lost, Ending::Exited),
            },
            () = self.commands.closed.cancelled() => Ending::Closed,
            () = self.cancel.cancelled() => Ending::Cancelled,
            () = time_out(limit) => Ending::Timeout(limit.unwrap_or_default()),
            excess = memory.exceeded_in_cell() => Ending::Memory(excess),
        };
        let took = started.elapsed();
        let is_gone = match ending {
            Ending::Exited(_) => true,
            Ending::Memory(excess) => {
                self.live.excess.get_or_init(|| excess);
                self.live.kill(Duration::ZERO).await;
                true
            }
            _ => {
                self.output.stop_waiting();
                self.live.launcher.end(launched.branch, self.commands.grace()).await
            }
        };
        Ran { ending, has_survivors: !is_gone, took }
    }

    /// Takes the pipe away at its end. Dropping the future loses nothing.
    async fn copy(&self, pipe: &mut Option<pipe::Receiver>, stream: Stream) {
        let mut bytes = Vec::with_capacity(64 << 10);
        while let Some(open) = pipe {
            bytes.clear();
            match open.read_buf(&mut bytes).await {
                Ok(1..) => self.output.write(stream, &bytes).await,
                _ => *pipe = None,
            }
        }
    }

    /// Takes what the command wrote before it ended, and no more, since a background child may write for ever.
    fn take_rest(&self, mut pipe: pipe::Receiver, stream: Stream) {
        let waiting = rustix::io::ioctl_fionread(&pipe).ok().and_then(|count| count.try_into().ok()).unwrap_or(0);
        let mut bytes = vec![0; waiting];
        let length = rustix::io::read(&pipe, &mut bytes).unwrap_or(0);
        self.output.push(stream, &bytes[..length]);
        // That child would die of SIGPIPE if nothing read the pipe.
        if let Ok(permit) = self.commands.left_pipes.clone().try_acquire_owned() {
            let closed = self.commands.closed.clone();
            tokio::spawn(async move {
                closed.run_until_cancelled(tokio::io::copy(&mut pipe, &mut tokio::io::sink())).await;
                drop(permit);
            });
        }
    }
}

/// The host's ends of a command's streams. It has none for a stream that the command was given.
struct Pipes {
    stdin: Option<pipe::Sender>,
    stdout: Option<pipe::Receiver>,
    stderr: Option<pipe::Receiver>,
}

type CommandEnds = (Option<OwnedFd>, OwnedFd, OwnedFd);

impl Pipes {
    fn new(command: &mut Command) -> io::Result<(Self, CommandEnds)> {
        let [mut input, given_stdout, given_stderr] = std::mem::take(&mut command.streams);
        let mut stdin = None;
        if command.stdin.is_some() {
            let (reader, writer) = io::pipe()?;
            input = Some(reader.into());
            stdin = Some(pipe::Sender::from_owned_fd(writer.into())?);
        }
        let outlet = |given: Option<OwnedFd>| -> io::Result<_> {
            if let Some(given) = given {
                return Ok((None, given));
            }
            let (reader, writer) = io::pipe()?;
            Ok((Some(pipe::Receiver::from_owned_fd(reader.into())?), writer.into()))
        };
        let (stdout, own_stdout) = outlet(given_stdout)?;
        let (stderr, own_stderr) = outlet(given_stderr)?;
        Ok((Self { stdin, stdout, stderr }, (input, own_stdout, own_stderr)))
    }
}
