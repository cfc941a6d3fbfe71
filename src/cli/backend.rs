//! Where a command's cells run: in a session of its own, or in a named one.

use std::path::Path;

use serde::Serialize;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::cli::console::signals::{INTERRUPTED, Signals, cancellable};
use crate::cli::console::terminal::{Style, Terminal};
use crate::cli::failure::Failure;
use crate::cli::named::Attached;
use crate::service::settings::from_json;
use crate::{Canceller, Cell, CellError, Chunks, Outcome, Session, Skipped, Status};

pub const TIMED_OUT: u8 = 124;

/// A cell, as the parameters of `eval`.
#[derive(Serialize)]
pub struct Input {
    pub lang: String,
    pub code: String,
    pub typescript: bool,
    pub reuse_calls: bool,
    /// The user named no language.
    #[serde(skip)]
    pub is_lang_assumed: bool,
}

impl Input {
    pub fn new(lang: &str, code: String) -> Self {
        Self { lang: lang.into(), code, typescript: false, reuse_calls: false, is_lang_assumed: false }
    }
}

pub enum Backend {
    Own(Session),
    Named(Box<Attached>),
}

impl Backend {
    /// Passes the output to a live terminal as it happens.
    pub async fn eval(
        &mut self,
        input: Input,
        terminal: &mut Terminal,
        cancel: &CancellationToken,
    ) -> Result<Outcome, Failure> {
        let session = match self {
            Self::Own(session) => session,
            Self::Named(attached) => {
                let mut outcome = from_json(attached.run("eval", json!(input), terminal, cancel).await?)?;
                if input.is_lang_assumed {
                    point_to_other_kernel(attached, &mut outcome).await;
                }
                return Ok(outcome);
            }
        };
        let cell = Cell::new(input.lang, input.code).typescript(input.typescript).reuse_calls(input.reuse_calls);
        stream(session, cell, terminal, cancel).await
    }

    pub async fn restore(&mut self, lang: &str, path: &Path) -> Result<Vec<Skipped>, Failure> {
        match self {
            Self::Own(session) => Ok(session.restore_from_file(lang, path.into(), false).await?.skipped),
            Self::Named(attached) => skipped(attached, "restore", lang, path).await,
        }
    }

    pub async fn snapshot(&mut self, lang: &str, path: &Path) -> Result<Vec<Skipped>, Failure> {
        match self {
            Self::Own(session) => Ok(session.snapshot_to_file(lang, path.into()).await?.skipped().to_vec()),
            Self::Named(attached) => skipped(attached, "snapshot", lang, path).await,
        }
    }

    /// A named session stays open. The error is that of a save which failed.
    pub async fn leave(self) -> Result<(), crate::Error> {
        match self {
            Self::Own(session) => session.try_close().await,
            Self::Named(_) => Ok(()),
        }
    }
}

/// Runs a cell, and passes its output to a live terminal as it happens.
pub async fn stream(
    session: &Session,
    cell: Cell,
    terminal: &mut Terminal,
    cancel: &CancellationToken,
) -> Result<Outcome, Failure> {
    let (run, chunks) = session.stream(Cell { includes_background: terminal.style == Style::Live, ..cell });
    show_while(run.canceller(), run, chunks, terminal, cancel).await
}

/// Waits for a cell or a command, and passes its output to a live terminal as it happens.
pub async fn show_while<T>(
    canceller: Canceller,
    work: impl Future<Output = Result<T, crate::Error>>,
    chunks: Chunks,
    terminal: &mut Terminal,
    cancel: &CancellationToken,
) -> Result<T, Failure> {
    // A dropped stream lets the work run on.
    let mut chunks = (terminal.style == Style::Live).then_some(chunks);
    let shown = async {
        while let Some(chunk) = async { chunks.as_mut()?.next().await }.await {
            terminal.write(chunk.stream, &chunk.text).await?;
        }
        Ok(work.await?)
    };
    cancellable(cancel, || canceller.cancel(), shown).await
}

/// A session does not remember `--lang`, so a cell that forgets it finds none of its variables.
async fn point_to_other_kernel(attached: &Attached, outcome: &mut Outcome) {
    let is_lost =
        |error: &&mut CellError| error.hint.is_none() && matches!(&*error.name, "ReferenceError" | "SyntaxError");
    let Some(error) = outcome.error.as_mut().filter(is_lost) else { return };
    if let Some(other) = attached.kernels().await.into_iter().find(|name| *name != outcome.kernel) {
        let kernel = &outcome.kernel;
        error.hint = Some(format!(
            "With no --lang, this ran in {kernel}. For the session's {other} kernel, add `--lang {other}`."
        ));
    }
}

async fn skipped(attached: &mut Attached, method: &str, lang: &str, path: &Path) -> Result<Vec<Skipped>, Failure> {
    let params = json!({"lang": lang, "path": std::path::absolute(path)?.to_string_lossy()});
    Ok(from_json(attached.ask(method, params).await?["skipped"].take())?)
}

/// Runs and shows one cell, and gives its exit code. The first Ctrl-C cancels it. A second does not wait for that.
pub async fn run_cell(
    backend: &mut Backend,
    cell: Input,
    terminal: &mut Terminal,
    signals: &mut Signals,
) -> Result<u8, Failure> {
    let cancel = CancellationToken::new();
    let shown = async {
        let outcome = backend.eval(cell, terminal, &cancel).await?;
        terminal.show(&outcome).await?;
        Ok::<_, Failure>(exit_code(outcome.status))
    };
    let code = signals.guard(&cancel, shown).await?;
    Ok(if cancel.is_cancelled() { INTERRUPTED } else { code })
}

pub fn exit_code(status: Status) -> u8 {
    match status {
        Status::Ok => 0,
        Status::Error => 1,
        Status::Timeout => TIMED_OUT,
        Status::Cancelled => INTERRUPTED,
        _ => 3,
    }
}
