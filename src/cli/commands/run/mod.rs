//! `evalcell run`: runs a notebook's cells, and can write it back with their outputs.

mod document;
mod draft;
mod outputs;
mod text;

use std::io::IsTerminal;
use std::path::PathBuf;

use serde_json::{Map, json};
use tokio_util::sync::CancellationToken;

use self::document::{Code, Document};
use self::draft::Draft;
use self::outputs::Outputs;
use crate::cli::backend::exit_code;
use crate::cli::console::signals::{INTERRUPTED, Signals, cancellable};
use crate::cli::console::terminal::{Style, Terminal, remarks};
use crate::cli::failure::Failure;
use crate::cli::flags::Flags;
use crate::cli::{script_end, shell_script, text_file};
use crate::service::settings::Settings;
use crate::{Cell, Language, Session, Status, Stream};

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
    let text = text_file::read(&args.file, Language::of_file(&args.file), MAX_FILE_BYTES)?
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    let own_folder = std::path::absolute(&args.file)?.with_file_name("");
    let folder = text::working_folder(&args.file).map_err(Failure::new)?.unwrap_or(own_folder);
    let usual = json!({"timeout_ms": 0, "max_source_bytes": 16 << 20, "notebook_output": true, "cwd": folder.to_string_lossy()});
    let given = args.flags.given()?;
    let is_sandboxed = crate::cli::flags::is_sandboxed(&given);
    let session = Settings::new(usual, given)?.open(Map::new()).await?;
    let in_file = |fault: String| Failure::new(format!("{}: {fault}", args.file.display()));
    let mut document = Document::read(&args.file, &text, args.lang.as_deref(), &session).map_err(in_file)?;
    let mut cells = document.code(args.lang.as_deref(), &session).map_err(in_file)?;
    if Language::of_file(&args.file).is_some_and(|language| language.lang == "bash")
        && shell_script::names_itself(&text)
        && let Some(first) = cells.first_mut()
    {
        first.source = shell_script::first_cell(&args.file, &first.source)?;
    }
    let draft = args.output.as_deref().map(|path| Draft::begin(path, is_sandboxed)).transpose()?;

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
    let mut written = Ok(());
    if let Some(draft) = draft.filter(|_| result.is_ok() || !results.is_empty()) {
        // In the notebook's own file, they may be the only copy.
        let keeps_unreached = draft.replaces(&args.file);
        if keeps_unreached && results.len() < cells.len() {
            let note = "note: the cells that were not reached keep the outputs of their last run";
            let _ = runner.terminal.line(Stream::Stderr, note).await;
        }
        written = draft.finish(&document.with_outputs(&cells, results, keeps_unreached));
    }
    let result = match result {
        Ok(code) => script_end::finish(&session, code, &mut runner.terminal, &mut signals).await,
        failed => failed,
    };
    let closed = session.try_close().await;
    Failure::after(written.and(result), closed)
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
            let (status, has_exited) = self
                .run_one(cell, index + 1 == cells.len(), &mut results[index], cancel)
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
            if has_exited && !cell.may_raise {
                if index + 1 < cells.len() {
                    self.terminal
                        .line(Stream::Stderr, &format!("note: {} exited, so the rest did not run", cell.place))
                        .await?;
                }
                break;
            }
        }
        Ok(first_failure)
    }

    async fn run_one(
        &mut self,
        cell: &Code,
        ends_file: bool,
        outputs: &mut Outputs,
        cancel: &CancellationToken,
    ) -> Result<(Status, bool), Failure> {
        let request = Cell { ends_file, includes_background: true, ..Cell::new(&cell.kernel, &cell.source) };
        let (run, mut chunks) = self.session.stream(request);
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
        Ok((outcome.status, outcome.exited))
    }
}
