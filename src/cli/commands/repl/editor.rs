//! The line editor: history, completion, and knowing when a cell is whole. All of it blocks.

use std::cell::RefCell;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{CompletionType, Config, Context};
use tokio::runtime::Handle;

use crate::Session;
use crate::api::options::Env;
use crate::files::{make_folder, state_folder};

const COMMANDS: [&str; 6] = ["copy", "help", "lang", "quit", "reset", "vars"];
const MAX_HISTORY: usize = 5000;
/// A kernel may be busy with a timer, or a property may be slow.
const COMPLETION_LIMIT: Duration = Duration::from_secs(2);

pub enum Typed {
    Cell(String),
    End,
}

pub struct Editor {
    lines: rustyline::Editor<Helper, FileHistory>,
    history: Option<PathBuf>,
}

struct Helper {
    session: Session,
    runtime: Handle,
    lang: String,
    /// What has been read of a cell that is not yet whole.
    unfinished: RefCell<String>,
}

impl Editor {
    pub fn new(session: Session) -> io::Result<Self> {
        let config = Config::builder().completion_type(CompletionType::List).max_history_size(MAX_HISTORY);
        let mut lines =
            config.and_then(|config| rustyline::Editor::with_config(config.build())).map_err(io::Error::other)?;
        lines.set_helper(Some(Helper {
            session,
            runtime: Handle::current(),
            lang: String::new(),
            unfinished: RefCell::default(),
        }));
        let is_usable = |folder: &PathBuf| io::stdin().is_terminal() && make_folder(folder).is_ok();
        let history = state_folder(&Env::new()).filter(is_usable).map(|folder| folder.join("history"));
        if let Some(file) = &history {
            // There is none at first.
            let _ = lines.load_history(file);
        }
        Ok(Self { lines, history })
    }

    pub fn read(&mut self, lang: String) -> io::Result<Typed> {
        let prompt = if io::stdin().is_terminal() { format!("{lang}> ") } else { String::new() };
        if let Some(helper) = self.lines.helper_mut() {
            helper.lang = lang;
        }
        let read = self.lines.readline(&prompt);
        let unfinished = self.lines.helper().map(|helper| helper.unfinished.take()).unwrap_or_default();
        match read {
            Ok(code) => {
                if let (Some(file), Ok(true)) = (&self.history, self.lines.add_history_entry(code.trim_end())) {
                    let _ = self.lines.append_history(file);
                }
                Ok(Typed::Cell(code))
            }
            Err(ReadlineError::Interrupted) => Ok(Typed::Cell(String::new())),
            // Piped input may end inside a block.
            Err(ReadlineError::Eof) if prompt.is_empty() && !unfinished.is_empty() => Ok(Typed::Cell(unfinished)),
            Err(ReadlineError::Eof) => Ok(Typed::End),
            Err(cause) => Err(io::Error::other(cause)),
        }
    }
}

impl Validator for Helper {
    fn validate(&self, context: &mut ValidationContext<'_>) -> rustyline::Result<ValidationResult> {
        let code = context.input();
        // Two blank lines end anything, in case the guess is wrong.
        let goes_on = !(code.trim_start().starts_with(':') || code.ends_with("\n\n") && io::stdin().is_terminal())
            && self.session.describe_language(&self.lang).is_ok_and(|language| (language.is_unfinished)(code));
        self.unfinished.replace(if goes_on { code.into() } else { String::new() });
        Ok(if goes_on { ValidationResult::Incomplete } else { ValidationResult::Valid(None) })
    }
}

impl Completer for Helper {
    type Candidate = String;

    fn complete(&self, line: &str, at: usize, _: &Context<'_>) -> rustyline::Result<(usize, Vec<String>)> {
        let before = &line[..at];
        if before.rsplit('\n').next().is_some_and(|start| start.trim().is_empty()) {
            return Ok((at, vec!["    ".into()]));
        }
        let lead = before.trim_end_matches(|c: char| c.is_alphanumeric() || "_$.".contains(c));
        let mut path: Vec<_> = before[lead.len()..].split('.').map(String::from).collect();
        let start = path.pop().unwrap_or_default();
        let mut names = if lead == ":" {
            COMMANDS.map(String::from).into()
        } else {
            let asking =
                async { tokio::time::timeout(COMPLETION_LIMIT, self.session.complete(&self.lang, path)).await };
            self.runtime.block_on(asking).ok().and_then(Result::ok).unwrap_or_default()
        };
        names.retain(|name| {
            name.starts_with(&start)
                && (start.starts_with('_') || !name.starts_with('_'))
                && !name.contains(char::is_control)
        });
        names.sort();
        names.dedup();
        Ok((at - start.len(), names))
    }
}

impl rustyline::hint::Hinter for Helper {
    type Hint = String;
}

impl rustyline::highlight::Highlighter for Helper {}

impl rustyline::Helper for Helper {}
