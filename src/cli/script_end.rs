//! Ends a command's own session as the interpreters would end a script.

use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio_util::sync::CancellationToken;

use crate::cli::backend::{TIMED_OUT, exit_code, stream};
use crate::cli::console::signals::{INTERRUPTED, Signals};
use crate::cli::console::terminal::{Style, Terminal};
use crate::cli::failure::Failure;
use crate::{Cell, Outcome, Session, Status};

/// After this long, the user is told what the command is waiting for.
const SILENT_WAIT: Duration = Duration::from_secs(3);

/// Waits for each kernel's timers, threads and writes. `code` is the cells' exit code, and this gives the command's.
pub async fn finish(
    session: &Session,
    code: u8,
    terminal: &mut Terminal,
    signals: &mut Signals,
) -> Result<u8, Failure> {
    if matches!(code, TIMED_OUT | INTERRUPTED) {
        return Ok(code);
    }
    let cancel = CancellationToken::new();
    let finishing = async {
        let mut code = code;
        for kernel in session.running() {
            let own = finish_kernel(session, &kernel.name, terminal, &cancel).await?;
            code = if code == 0 { own } else { code };
        }
        Ok(code)
    };
    let code = signals.guard(&cancel, finishing).await?;
    Ok(if cancel.is_cancelled() { INTERRUPTED } else { code })
}

async fn finish_kernel(
    session: &Session,
    kernel: &str,
    terminal: &mut Terminal,
    cancel: &CancellationToken,
) -> Result<u8, Failure> {
    let explaining = async {
        tokio::time::sleep(SILENT_WAIT).await;
        let note = format!("note: waiting for the timers, threads or I/O of the {kernel} kernel. Ctrl-C stops them.\n");
        let _ = tokio::io::stderr().write_all(note.as_bytes()).await;
        std::future::pending().await
    };
    let mut outcome = tokio::select! {
        outcome = stream(session, Cell::finish(kernel), terminal, cancel) => outcome?,
        never = explaining => never,
    };
    let chosen = outcome.error.as_ref().filter(|error| error.name == "SystemExit");
    // A shell sees only the lowest byte.
    let chosen = chosen.and_then(|error| error.message.parse::<i64>().ok()).map(|code| code.to_le_bytes()[0]);
    if chosen.is_some() && terminal.style == Style::Live {
        outcome.error = None;
    }
    if has_news(&outcome) {
        terminal.show(&outcome).await?;
    }
    Ok(chosen.unwrap_or(exit_code(outcome.status)))
}

fn has_news(outcome: &Outcome) -> bool {
    let has_output = [&outcome.stdout, &outcome.stderr, &outcome.background].iter().any(|text| !text.is_empty());
    has_output || outcome.status != Status::Ok || !outcome.notes.is_empty() || !outcome.displays.is_empty()
}
