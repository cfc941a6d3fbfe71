//! `evalcell run`: runs a notebook's cells, and can write it back with their outputs.

mod document;
mod outputs;
mod text;

use std::io::{IsTerminal, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use evalcell::{Cell, Language, Session, Status, Stream};
use serde_json::{Map, json};
use tempfile::NamedTempFile;
use tokio_util::sync::CancellationToken;

use self::document::{Code, Document};
use self::outputs::Outputs;
use crate::backend::exit_code;
use crate::config::{Flags, Settings};
use crate::console::signals::{INTERRUPTED, Signals, cancellable};
use crate::console::terminal::{Style, Terminal, remarks};
use crate::failure::Failure;
use crate::text_file;

/// Images make notebooks large.
const MAX_FILE_BYTES: u64 = 512 << 20;
/// For all the outputs of one run.
const MAX_OUTPUT_BYTES: usize = 256 << 20;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// An .ipynb, .md, .qmd, .py, .js, .ts or .sh file
    file: PathBuf,
    /// Write the notebook with its outputs here, in place of printing them. It may be the same file
    #[arg(short, long, value_name = "OUT.ipynb")]
    output: Option<PathBuf>,
    /// The kernel for the cells that name none. With `bash`, shell blocks in Markdown run too [default: by the metadata or the extension]
    #[arg(short, long)]
    lang: Option<String>,
    /// Go on after a cell fails. The exit code is the first failure's
    #[arg(long)]
    keep_going: bool,
    #[command(flatten)]
    flags: Flags,
}

pub async fn run(args: Args) -> Result<u8, Failure> {
    let folder = std::path::absolute(&args.file)?.with_file_name("");
    let text = text_file::read(&args.file, Language::of_file(&args.file), MAX_FILE_BYTES)?
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    let usual = json!({"timeout_ms": 0, "max_source_bytes": 16 << 20, "notebook_output": true, "cwd": folder.to_string_lossy()});
    let session = Settings::new(usual, args.flags.given()?)?.open(Map::new()).await?;
    let in_file = |fault: String| Failure::new(format!("{}: {fault}", args.file.display()));
    let mut document = Document::read(&args.file, &text, args.lang.as_deref(), &session).map_err(in_file)?;
    let cells = document.code(args.lang.as_deref(), &session).map_err(in_file)?;
    let draft = args.output.as_deref().map(Draft::begin).transpose()?;

    let mut runner = Runner {
        session: &session,
        terminal: Terminal::new(Style::Live),
        prints: draft.is_none(),
        room: MAX_OUTPUT_BYTES,
    };
    for note in &document.notes {
        runner.terminal.line(Stream::Stderr, &format!("note: {note}")).await?;
    }
    if cells.is_empty() {
        runner.terminal.line(Stream::Stderr, "note: the file has no cell that is to be run").await?;
    }
    let cancel = CancellationToken::new();
    let mut signals = Signals::catch()?;
    let mut results: Vec<Outputs> = Vec::new();
    let result = signals.guard(&cancel, runner.run_all(&cells, &mut results, args.keep_going, &cancel)).await;
    // If nothing ran, the old outputs are still the best there are.
    let saved = match draft.filter(|_| result.is_ok() || !results.is_empty()) {
        Some(draft) => draft.finish(&document.with_outputs(&cells, results)),
        None => Ok(()),
    };
    session.close().await;
    saved.and(result)
}

struct Runner<'a> {
    session: &'a Session,
    terminal: Terminal,
    /// Otherwise the outputs are kept, for a file.
    prints: bool,
    room: usize,
}

impl Runner<'_> {
    async fn run_all(
        &mut self,
        cells: &[Code],
        results: &mut Vec<Outputs>,
        keep_going: bool,
        cancel: &CancellationToken,
    ) -> Result<u8, Failure> {
        let mut first_failure = 0;
        for (index, cell) in cells.iter().enumerate() {
            if std::io::stderr().is_terminal() {
                let start = cell.source.trim_start().lines().next().unwrap_or_default().replace(char::is_control, " ");
                self.terminal.aside(&format!("[{}/{}] {}: {start:.60}", index + 1, cells.len(), cell.kernel)).await?;
            }
            results.push(Outputs::new(index + 1, if self.prints { 0 } else { self.room }));
            let status = self
                .run_one(cell, &mut results[index], cancel)
                .await
                .inspect_err(|_| drop(results.pop_if(|last| last.is_empty())))?;
            self.room = results[index].room;
            if cancel.is_cancelled() {
                return Ok(INTERRUPTED);
            }
            if status != Status::Ok && !(cell.may_raise && status == Status::Error) {
                self.terminal.line(Stream::Stderr, &format!("evalcell: {} failed", cell.place)).await?;
                first_failure = if first_failure == 0 { exit_code(status) } else { first_failure };
                if !keep_going {
                    break;
                }
            }
        }
        Ok(first_failure)
    }

    async fn run_one(
        &mut self,
        cell: &Code,
        outputs: &mut Outputs,
        cancel: &CancellationToken,
    ) -> Result<Status, Failure> {
        let (run, mut chunks) = self.session.stream(Cell::new(&cell.kernel, &cell.source));
        let canceller = run.canceller();
        let running = async {
            while let Some(chunk) = chunks.next().await {
                if self.prints {
                    self.terminal.write(chunk.stream, &chunk.text).await?;
                } else {
                    outputs.add(chunk);
                }
            }
            Ok::<_, Failure>(run.await?)
        };
        let mut outcome = cancellable(cancel, || canceller.cancel(), running).await?;
        if self.prints {
            self.terminal.show(&outcome).await?;
        } else {
            outputs.end(&outcome);
            outcome.error.take_if(|_| cell.may_raise && outcome.status == Status::Error);
            for remark in remarks(&outcome) {
                self.terminal.line(Stream::Stderr, &remark).await?;
            }
        }
        Ok(outcome.status)
    }
}

/// A file beside the output, which then takes its place. It is made first, so that no long run is wasted.
struct Draft {
    file: NamedTempFile,
    path: PathBuf,
}

fn unwritable(path: &Path, cause: impl std::fmt::Display) -> Failure {
    Failure::new(format!("can't write {}: {cause}", path.display()))
}

impl Draft {
    fn begin(path: &Path) -> Result<Self, Failure> {
        let old = path.metadata().ok();
        if path.extension().is_none_or(|extension| extension != "ipynb")
            || old.as_ref().is_some_and(|old| !old.is_file())
        {
            return Err(unwritable(path, "the output is a notebook; name a file that ends in .ipynb"));
        }
        let path = std::path::absolute(path)?;
        let mut builder = tempfile::Builder::new();
        let made = builder
            .prefix(".evalcell-")
            .permissions(PermissionsExt::from_mode(0o666))
            .tempfile_in(path.with_file_name(""));
        let file = made.map_err(|cause| unwritable(&path, cause.kind()))?;
        old.map(|old| file.as_file().set_permissions(old.permissions())).transpose()?;
        Ok(Self { file, path })
    }

    fn finish(self, bytes: &[u8]) -> Result<(), Failure> {
        let Self { mut file, path } = self;
        let written =
            file.write_all(bytes).and_then(|()| file.as_file().sync_all()).and_then(|()| Ok(file.persist(&path)?));
        written.map(drop).map_err(|cause| unwritable(&path, cause))
    }
}
