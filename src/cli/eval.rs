//! `evalcell eval`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use clap::ArgMatches;
use evalcell::{Cell, Outcome, Session, Skipped, Status, Stream};
use serde_json::{Map, Value};
use tokio::io::{AsyncWriteExt, Stderr, Stdout};

use super::settings::Flags;
use super::signals::{INTERRUPTED, Signals};
use super::{Failure, source};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Cells. With none, and no file, standard input is the cell
    #[arg(allow_negative_numbers = true)]
    code: Vec<String>,
    /// A file to run as one cell, in its place among the others; - is standard input
    #[arg(short, long)]
    file: Vec<PathBuf>,
    /// js, ts, python, node, bun or another kernel [default: by the file's extension, else js]
    #[arg(short, long)]
    lang: Option<String>,
    /// Print each cell's outcome as one line of JSON, in place of its output
    #[arg(long)]
    json: bool,
    /// Go on after a cell fails. The exit code is the first failure's
    #[arg(long)]
    keep_going: bool,
    /// Bring back the variables of a snapshot first. This runs code from the file
    #[arg(long, value_name = "FILE")]
    restore: Option<PathBuf>,
    /// Save the variables at the end, also after a cell that failed
    #[arg(long, value_name = "FILE")]
    snapshot: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
}

pub async fn run(mut args: Args, matches: &ArgMatches) -> Result<u8, Failure> {
    let (code, files) = (std::mem::take(&mut args.code), std::mem::take(&mut args.file));
    let settings = args.flags.settings()?;
    // UTF-16 takes up to twice the bytes.
    let max_bytes = settings
        .defaults
        .get("max_source_bytes")
        .and_then(Value::as_u64)
        .unwrap_or(0)
        .saturating_mul(2)
        .max(source::MAX_BYTES);
    let usual =
        args.lang.as_deref().or_else(|| files.iter().find_map(|file| language_of(file))).unwrap_or("js").to_owned();
    let cells = gather(code, files, (args.lang.as_deref(), &usual), matches, max_bytes)?;
    let session = settings.open(Map::new()).await?;
    let mut runner = Runner {
        session: &session,
        signals: Signals::catch()?,
        terminal: Terminal { stdout: tokio::io::stdout(), stderr: tokio::io::stderr(), mid_line: [false; 2] },
        json: args.json,
    };
    let result = async {
        if let Some(path) = args.restore {
            runner.tell("restored", &session.restore_from_file(&usual, path, false).await?.skipped).await?;
        }
        let code = runner.run_all(cells, args.keep_going).await?;
        let Some(path) = args.snapshot else { return Ok(code) };
        // A cell's own failure says more than that the state is gone.
        let failed = |error: evalcell::Error| Failure { code: if code == 0 { 2 } else { code }, ..error.into() };
        runner.tell("saved", session.snapshot_to_file(&usual, path).await.map_err(failed)?.skipped()).await?;
        Ok(code)
    }
    .await;
    session.close().await;
    result
}

/// The cells in the order of the command line. All are read before any runs.
fn gather(
    code: Vec<String>,
    mut files: Vec<PathBuf>,
    (lang, usual): (Option<&str>, &str),
    matches: &ArgMatches,
    max_bytes: u64,
) -> Result<Vec<Cell>, Failure> {
    if code.is_empty() && files.is_empty() {
        if std::io::stdin().is_terminal() {
            eprintln!("Type one cell, and end it with Ctrl-D.");
        }
        files.push("-".into());
    }
    let places = |id| matches.indices_of(id).into_iter().flatten().chain([0]);
    let mut cells: Vec<_> = places("code").zip(code.into_iter().map(|code| Cell::new(usual, code))).collect();
    for (place, file) in places("file").zip(&files) {
        let own = language_of(file);
        let lang = lang.or(own).unwrap_or(usual);
        let python = own == Some("python") || lang.to_lowercase().starts_with("py");
        cells.push((place, Cell::new(lang, source::read(file, python, max_bytes)?).typescript(own == Some("ts"))));
    }
    cells.sort_by_key(|(place, _)| *place);
    Ok(cells.into_iter().map(|(_, cell)| cell).collect())
}

fn language_of(file: &Path) -> Option<&'static str> {
    match &*file.extension()?.to_str()?.to_lowercase() {
        "py" | "pyw" => Some("python"),
        "js" | "mjs" | "cjs" => Some("js"),
        "ts" | "mts" | "cts" => Some("ts"),
        _ => None,
    }
}

struct Runner<'a> {
    session: &'a Session,
    signals: Signals,
    terminal: Terminal,
    json: bool,
}

impl Runner<'_> {
    async fn tell(&mut self, done: &str, skipped: &[Skipped]) -> std::io::Result<()> {
        for Skipped { name, reason, .. } in skipped {
            self.terminal.line(Stream::Stderr, &format!("note: `{name}` was not {done}: {reason}")).await?;
        }
        Ok(())
    }

    async fn run_all(&mut self, cells: Vec<Cell>, keep_going: bool) -> Result<u8, Failure> {
        let mut first_failure = None;
        for cell in cells {
            match self.run_one(cell).await? {
                0 => {}
                INTERRUPTED => return Ok(INTERRUPTED),
                code if keep_going => first_failure = first_failure.or(Some(code)),
                code => return Ok(code),
            }
        }
        Ok(first_failure.unwrap_or(0))
    }

    /// The first Ctrl-C cancels the cell. A second does not wait for that.
    async fn run_one(&mut self, cell: Cell) -> Result<u8, Failure> {
        let Self { session, signals, terminal, json } = self;
        let (run, chunks) = session.stream(cell);
        // A dropped stream lets the cell run on.
        let mut chunks = (!*json).then_some(chunks);
        let (canceller, mut interrupted) = (run.canceller(), false);
        let shown = async {
            while let Some(chunk) = async { chunks.as_mut()?.next().await }.await {
                terminal.write(chunk.stream, &chunk.text).await?;
            }
            let outcome = run.await?;
            terminal.show(&outcome, *json).await?;
            Ok::<_, Failure>(exit_code(outcome.status))
        };
        let stopped = async {
            let code = signals.next().await;
            if code == INTERRUPTED {
                interrupted = true;
                canceller.cancel();
                signals.next().await;
            }
            Failure { code, message: String::new() }
        };
        let code = tokio::select! {
            code = shown => code?,
            failure = stopped => return Err(failure),
        };
        Ok(if interrupted { INTERRUPTED } else { code })
    }
}

fn exit_code(status: Status) -> u8 {
    match status {
        Status::Ok => 0,
        Status::Error => 1,
        Status::Timeout => 124,
        Status::Cancelled => INTERRUPTED,
        _ => 3,
    }
}

struct Terminal {
    stdout: Stdout,
    stderr: Stderr,
    /// For stdout and stderr: the last text did not end its line.
    mid_line: [bool; 2],
}

impl Terminal {
    async fn write(&mut self, stream: Stream, text: &str) -> std::io::Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        self.mid_line[usize::from(stream == Stream::Stderr)] = !text.ends_with('\n');
        if stream == Stream::Stderr {
            self.stderr.write_all(text.as_bytes()).await?;
            self.stderr.flush().await
        } else {
            self.stdout.write_all(text.as_bytes()).await?;
            self.stdout.flush().await
        }
    }

    /// Writes `text` on lines of its own.
    async fn line(&mut self, stream: Stream, text: &str) -> std::io::Result<()> {
        let start = if self.mid_line[usize::from(stream == Stream::Stderr)] { "\n" } else { "" };
        self.write(stream, &format!("{start}{}\n", text.trim_end_matches('\n'))).await
    }

    async fn show(&mut self, outcome: &Outcome, json: bool) -> std::io::Result<()> {
        if json {
            return self.line(Stream::Stdout, &serde_json::to_string(outcome)?).await;
        }
        self.write(Stream::Stdout, &outcome.background).await?;
        if let Some(value) = &outcome.value {
            self.line(Stream::Stdout, &value.text).await?;
        }
        let mut remarks: Vec<_> = outcome
            .restarted
            .iter()
            .map(|restarted| format!("note: the variables were lost: {}", restarted.reason))
            .collect();
        if let Some(error) = &outcome.error {
            remarks.extend(error.traceback.clone());
            if outcome.status != Status::Error || error.traceback.is_none() {
                remarks.push(format!("{}: {}", error.name, error.message));
            }
            remarks.extend(error.hint.iter().map(|hint| format!("hint: {hint}")));
        }
        if let Some(finish) = &outcome.finish {
            self.line(Stream::Stdout, &serde_json::to_string(finish)?).await?;
        }
        if !outcome.displays.is_empty() {
            remarks.push("note: the cell has displays, which --json shows".into());
        }
        remarks.extend(outcome.notes.iter().map(|note| format!("note: {note}")));
        for remark in remarks {
            self.line(Stream::Stderr, &remark).await?;
        }
        Ok(())
    }
}
