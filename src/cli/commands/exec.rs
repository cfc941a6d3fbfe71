//! `evalcell exec`, `read-file` and `write-file`.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use serde_json::{Map, Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::sync::CancellationToken;

use crate::cli::backend::{Backend, exit_code, show_while};
use crate::cli::console::signals::Signals;
use crate::cli::console::terminal::{Style, Terminal};
use crate::cli::failure::Failure;
use crate::cli::flags::Flags;
use crate::cli::named::{self, Attached};
use crate::service::bytes::Base64;
use crate::service::settings::{Settings, from_json};
use crate::{Command, CommandOutcome, Session, Stream};

const PART_BYTES: u64 = 4 << 20;
/// A named session gets standard input in one message.
const MAX_STDIN_BYTES: u64 = 64 << 20;

#[derive(clap::Args)]
#[group(skip)]
pub struct Place {
    /// Use the session of this name, with its own options. A new session is sandboxed unless --no-sandbox is given
    #[arg(short, long, value_name = "NAME")]
    session: Option<String>,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    argv: Vec<OsString>,
    /// Print the outcome as one line of JSON, in place of the output
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    place: Place,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct FileArgs {
    /// The file, as the session's cells would name it
    path: PathBuf,
    #[command(flatten)]
    place: Place,
}

impl Place {
    async fn open(self) -> Result<Backend, Failure> {
        let mut given = self.flags.given()?;
        let exists = |name| named::saved_names().map(|names| names.contains(name));
        if !self.session.as_ref().map_or(Ok(false), exists)? {
            given.entry("sandbox").or_insert(json!({}));
        }
        if let Some(name) = &self.session {
            return Ok(Backend::Named(Box::new(named::attach(name, given).await?)));
        }
        Ok(Backend::Own(Settings::new(json!({}), given)?.open(Map::new()).await?))
    }
}

pub async fn exec(args: Args) -> Result<u8, Failure> {
    let mut backend = args.place.open().await?;
    let mut signals = Signals::catch()?;
    let mut terminal = Terminal::new(if args.json { Style::Json } else { Style::Live });
    let cancel = CancellationToken::new();
    let running = async {
        let outcome = match &mut backend {
            Backend::Own(session) => in_own(session, args.argv, &mut terminal, &cancel).await?,
            Backend::Named(attached) => in_named(attached, args.argv, &mut terminal, &cancel).await?,
        };
        if args.json {
            terminal.line(Stream::Stdout, &json!(outcome).to_string()).await?;
        }
        for note in outcome.notes.iter().filter(|_| !args.json) {
            terminal.line(Stream::Stderr, &format!("note: {note}")).await?;
        }
        Ok(outcome.exit_code.and_then(|code| code.try_into().ok()).unwrap_or(exit_code(outcome.status)))
    };
    let result = signals.guard(&cancel, running).await;
    Failure::after(result, backend.leave().await)
}

/// A pipe or a file, which the command can use as it is. It must not get the user's terminal.
fn unless_terminal(stream: &(impl AsFd + IsTerminal)) -> Option<OwnedFd> {
    stream.as_fd().try_clone_to_owned().ok().filter(|_| !stream.is_terminal())
}

async fn in_own(
    session: &Session,
    argv: Vec<OsString>,
    terminal: &mut Terminal,
    cancel: &CancellationToken,
) -> Result<CommandOutcome, Failure> {
    let mut command = Command::new(argv);
    command.streams[0] = unless_terminal(&io::stdin());
    if terminal.style == Style::Live && !session.has_secrets() {
        command.streams[1] = unless_terminal(&io::stdout());
    }
    let (execution, chunks) = session.stream_exec(command);
    show_while(execution.canceller(), execution, chunks, terminal, cancel).await.map(with_note_on_bytes)
}

async fn in_named(
    attached: &mut Attached,
    argv: Vec<OsString>,
    terminal: &mut Terminal,
    cancel: &CancellationToken,
) -> Result<CommandOutcome, Failure> {
    let argv: Result<Vec<_>, _> = argv.into_iter().map(OsString::into_string).collect();
    let mut params = json!({"argv": argv.map_err(|_| Failure::new("with --session, each argument must be UTF-8"))?});
    if !io::stdin().is_terminal() {
        let bytes = read_stdin(terminal).await?;
        params["stdin_base64"] = json!((!bytes.is_empty()).then_some(Base64(bytes)));
    }
    Ok(with_note_on_bytes(from_json(attached.run("exec", params, terminal, cancel).await?)?))
}

async fn read_stdin(terminal: &mut Terminal) -> Result<Vec<u8>, Failure> {
    let mut reading = tokio::task::spawn_blocking(|| {
        let mut bytes = Vec::new();
        io::stdin().take(MAX_STDIN_BYTES + 1).read_to_end(&mut bytes).map(|_| bytes)
    });
    let read = if let Ok(read) = tokio::time::timeout(std::time::Duration::from_secs(2), &mut reading).await {
        read
    } else {
        terminal.line(Stream::Stderr, "note: waiting for the end of standard input. For none, add </dev/null").await?;
        reading.await
    };
    let bytes = read.map_err(io::Error::other)??;
    if bytes.len() as u64 > MAX_STDIN_BYTES {
        return Err(Failure::new("with --session, standard input has at most 64 MiB; use `evalcell write-file`"));
    }
    Ok(bytes)
}

fn with_note_on_bytes(mut outcome: CommandOutcome) -> CommandOutcome {
    if outcome.stdout.contains(char::REPLACEMENT_CHARACTER) {
        outcome.notes.push("Bytes that are not UTF-8 became U+FFFD. For exact ones, use `evalcell read-file`.".into());
    }
    outcome
}

pub async fn read_file(FileArgs { path, place }: FileArgs) -> Result<u8, Failure> {
    let mut backend = place.open().await?;
    let copy = async {
        let mut stdout = tokio::io::stdout();
        for offset in (0..).map(|part| part * PART_BYTES) {
            let bytes = match &mut backend {
                Backend::Own(session) => session.read_file_part(&path, offset, PART_BYTES).await?,
                Backend::Named(attached) => {
                    let params = json!({"path": text_of(&path)?, "offset": offset, "length": PART_BYTES});
                    from_json::<Base64>(attached.ask("read_file", params).await?["base64"].take())?.0
                }
            };
            stdout.write_all(&bytes).await?;
            if (bytes.len() as u64) < PART_BYTES {
                break;
            }
        }
        stdout.flush().await?;
        Ok(0)
    };
    Failure::after(copy.await, backend.leave().await)
}

pub async fn write_file(FileArgs { path, place }: FileArgs) -> Result<u8, Failure> {
    let mut backend = place.open().await?;
    let copy = async {
        let mut append = false;
        loop {
            let mut bytes = Vec::new();
            let count = tokio::io::stdin().take(PART_BYTES).read_to_end(&mut bytes).await?;
            match &mut backend {
                Backend::Own(session) if append => session.append_file(&path, bytes).await?,
                Backend::Own(session) => session.write_file(&path, bytes).await?,
                Backend::Named(attached) => {
                    let params = json!({"path": text_of(&path)?, "base64": Base64(bytes), "append": append});
                    attached.ask("write_file", params).await?;
                }
            }
            if (count as u64) < PART_BYTES {
                return Ok(0);
            }
            append = true;
        }
    };
    Failure::after(copy.await, backend.leave().await)
}

fn text_of(path: &std::path::Path) -> Result<Value, Failure> {
    path.to_str().map(Into::into).ok_or_else(|| Failure::new("with --session, the path must be UTF-8"))
}
