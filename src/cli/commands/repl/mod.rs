//! `evalcell repl`: cells typed by hand, in any kernel.

mod editor;

use std::io::IsTerminal;

use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};
use serde_json::{Map, json};
use tokio_util::sync::CancellationToken;

use self::editor::{Editor, Typed};
use crate::cli::backend::{Backend, Input, run_cell, stream};
use crate::cli::console::signals::{INTERRUPTED, Signals};
use crate::cli::console::terminal::{Style, Terminal};
use crate::cli::failure::Failure;
use crate::cli::flags::Flags;
use crate::service::settings::Settings;
use crate::{Cell, Session, Stream};

const HELP: &str = "\
:lang NAME       Switch to js, ts, python, node or bun. :NAME does the same
:vars            List this kernel's variables
:copy NAME LANG  Copy a variable of plain data to another kernel
:undo [COUNT]    Take back the last cells, with their files. It needs --history
:redo            Bring back what :undo took
:export FILE     Write the cells as a notebook, Markdown or a script
:reset           Discard this kernel's variables
:help            Show this
:quit            Leave, as Ctrl-D does
Enter runs a cell once it is complete, and a blank line ends a Python block.
Tab completes a name. Ctrl-C stops a cell, and keeps the variables.";

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The kernel to begin in
    #[arg(short, long, default_value = "js")]
    lang: String,
    #[command(flatten)]
    flags: Flags,
}

struct Repl {
    session: Session,
    lang: String,
    terminal: Terminal,
}

pub async fn run(args: Args) -> Result<u8, Failure> {
    let session =
        Settings::new(json!({"checkpoint": true, "timeout_ms": 0}), args.flags.given()?)?.open(Map::new()).await?;
    session.kernel_name(&args.lang)?;
    let mut repl = Repl { session, lang: args.lang, terminal: Terminal::new(Style::Live) };
    let modes = tcgetattr(std::io::stdin());
    let result = match repl.converse().await {
        Ok(0) => repl.show_late_output().await.map(|()| 0),
        other => other,
    };
    if let Ok(modes) = modes {
        // A signal may have come while the editor had the terminal.
        let _ = tcsetattr(std::io::stdin(), OptionalActions::Now, &modes);
    }
    Failure::after(result, repl.session.try_close().await)
}

impl Repl {
    async fn converse(&mut self) -> Result<u8, Failure> {
        let mut signals = Signals::catch()?;
        let mut backend = Backend::Own(self.session.clone());
        let mut editor = Editor::new(self.session.clone())?;
        if std::io::stdin().is_terminal() {
            self.terminal
                .aside(concat!("evalcell ", env!("CARGO_PKG_VERSION"), ". Type :help for the commands."))
                .await?;
        }
        loop {
            self.terminal.end_line().await?;
            let lang = self.lang.clone();
            let mut reading = tokio::task::spawn_blocking(move || (editor.read(lang), editor));
            let typed;
            (typed, editor) = loop {
                tokio::select! {
                    read = &mut reading => break read.map_err(std::io::Error::other)?,
                    code = signals.next() => if code != INTERRUPTED { return Ok(code) },
                }
            };
            let done = match typed? {
                Typed::End => return Ok(0),
                Typed::Cell(code) if matches!(code.trim(), "exit()" | "quit()" | ".exit") => return Ok(0),
                Typed::Cell(code) if code.trim().is_empty() => Ok(()),
                Typed::Cell(code) => match code
                    .trim()
                    .strip_prefix(':')
                    .map(|command| command.split_whitespace().collect::<Vec<_>>())
                    .as_deref()
                {
                    Some(["quit" | "exit" | "q"]) => return Ok(0),
                    Some(words) => self.command(words).await,
                    None => run_cell(&mut backend, Input::new(&self.lang, code), &mut self.terminal, &mut signals)
                        .await
                        .map(drop),
                },
            };
            match done {
                Err(Failure { code: 2, message }) => self.terminal.line(Stream::Stderr, &message).await?,
                // A second Ctrl-C only stops the wait.
                Ok(()) | Err(Failure { code: INTERRUPTED, .. }) => {}
                Err(failure) => return Err(failure),
            }
        }
    }

    /// What jobs have printed since their kernel's last cell would otherwise never be seen.
    async fn show_late_output(&mut self) -> Result<(), Failure> {
        for kernel in self.session.running() {
            let cell = Cell { only_reads: true, ..Cell::finish(&kernel.name) };
            stream(&self.session, cell, &mut self.terminal, &CancellationToken::new()).await?;
        }
        Ok(self.terminal.end_line().await?)
    }

    async fn command(&mut self, words: &[&str]) -> Result<(), Failure> {
        match *words {
            ["help"] => self.terminal.line(Stream::Stdout, HELP).await?,
            ["reset"] => self.session.reset(&self.lang).await?,
            ["undo"] | ["undo", _] => {
                let count = words
                    .get(1)
                    .map_or(Ok(1), |count| count.parse())
                    .map_err(|_| Failure::new("Give :undo a number of cells."))?;
                self.terminal.line(Stream::Stdout, &self.session.undo(count).await?.render(false)).await?;
            }
            ["redo"] => self.terminal.line(Stream::Stdout, &self.session.redo().await?.render(true)).await?,
            ["export", _, ..] => {
                let count = self.session.export(words[1..].join(" ")).await?;
                self.terminal.line(Stream::Stdout, &format!("Wrote {count} cells.")).await?;
            }
            ["copy", name, to] => self.session.copy(name, &self.lang, to).await?,
            ["vars"] => {
                for variable in self.session.inspect(&self.lang).await? {
                    self.terminal.line(Stream::Stdout, &crate::cli::console::terminal::variable(&variable, 70)).await?;
                }
            }
            ["lang", lang] => self.lang = self.session.kernel_name(lang).map(|_| lang.into())?,
            [lang] if self.session.kernel_name(lang).is_ok() => self.lang = lang.into(),
            _ => return Err(Failure::new(format!("That is not a command. These are:\n{HELP}"))),
        }
        Ok(())
    }
}
