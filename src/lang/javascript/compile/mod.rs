//! One rewrite for every JavaScript engine, and the way back from an engine's stack to the cell.

mod history;
mod hoisted;
mod imports;
mod limits;
mod module;
mod order;
mod parse;
mod position;
mod properties;
mod recipes;
mod references;
mod rewrite;
mod splice;
mod split;
mod syntax;
mod trace;

use async_trait::async_trait;

use self::history::History;
use self::parse::{Fault, Parsed};
pub(crate) use self::position::Columns;
use self::position::Place;
use self::rewrite::Setting;
pub(crate) use self::split::Scripts;
use self::split::split;
use self::trace::Record;
use crate::api::json::RawJson;
use crate::api::outcome::CellError;
use crate::kernel::driver::Compile;
use crate::kernel::driver::task::Task;
use crate::kernel::{Interrupt, Job, Reply};

/// The host's side of one JavaScript instance.
pub(crate) struct Compiler {
    columns: Columns,
    history: History,
    /// Whether the engine has `process.exit`, and whether any cell so far may call it.
    has_exit: bool,
    may_exit: bool,
}

impl Compiler {
    pub(crate) fn new(columns: Columns, has_exit: bool) -> Self {
        Self { columns, history: History::default(), has_exit, may_exit: false }
    }

    /// Rewrites a cell, or gives the reply of one that can't run or was interrupted meanwhile.
    pub(crate) async fn compile(&mut self, job: &Job) -> Result<Scripts, Box<Reply>> {
        let source = job.code.clone();
        let typescript = job.typescript;
        let columns = self.columns;
        let cell = job.cell;
        self.may_exit |= self.has_exit && ["process.exit", "exit("].iter().any(|call| source.contains(call));
        let setting = Setting { cell, may_exit: self.may_exit };
        let file = format!("<cell {cell}>");
        let work = move || match parse::parse(setting, &source, typescript) {
            Ok(Parsed { rewritten, earlier }) => {
                Ok((split(&rewritten, cell, file, columns), Record::new(source, rewritten, earlier)))
            }
            Err(fault) => Err(Box::new(refusal(fault, &source, &file))),
        };
        let parsed = job
            .interrupt
            .token
            .run_until_cancelled(limits::with_stack(&job.code, work))
            .await
            .ok_or_else(Box::default)?;
        let (scripts, record) = parsed.map_err(|cause| Box::new(too_much(cause)))??;
        self.history.add(cell, record);
        Ok(scripts)
    }
}

#[async_trait]
impl Compile for Compiler {
    async fn scripts(&mut self, job: &Job) -> Result<RawJson, Box<Reply>> {
        Ok(RawJson::of(&self.compile(job).await?))
    }

    /// Tells a snapshot which functions can be made again, and how.
    async fn complete(&self, task: &mut Task, interrupt: &Interrupt) {
        let Task::Snapshot { recipes: list, .. } = task else { return };
        let mut all = recipes::Recipes::new();
        for record in self.history.records.values().filter(|record| record.has_functions() && !interrupt.is_requested())
        {
            let rewritten = record.rewritten.clone();
            let found = limits::with_stack(&record.rewritten.text, move || recipes::find(&rewritten)).await;
            for (text, recipe) in found.unwrap_or_default() {
                recipes::merge(&mut all, text, recipe);
            }
            tokio::task::coop::consume_budget().await;
        }
        let usable: Vec<_> = all.into_iter().filter_map(|(text, recipe)| Some((text, recipe?))).collect();
        *list = RawJson::of(&usable);
    }

    /// Turns the engine's stack in `reply` into a traceback, a line and a column.
    fn explain(&self, cell: u64, reply: &mut Reply) {
        if let Some(error) = &mut reply.error {
            if let Some(name) = error.message.strip_suffix(" is not defined").filter(|_| error.hint.is_none()) {
                error.hint = crate::lang::python::hint_if_meant(name);
            }
            trace::explain(error, cell, reply.raised_at.take(), &self.history.records, self.columns);
        }
    }
}

/// Whether a cell fails to parse only because it stops too soon.
pub(super) async fn is_unfinished(code: &str) -> bool {
    let source = code.to_owned();
    let check = move || match parse::parse(Setting::default(), &source, false) {
        Err(Fault::Syntax { message, offset, .. }) => {
            let rest = source.get(offset..).unwrap_or_default().trim();
            rest.is_empty()
                || message.contains("`EOF`")
                || (message.starts_with("Unterminated") && (rest.starts_with(['`', '}']) || rest.starts_with("/*")))
        }
        _ => false,
    };
    limits::with_stack(code, check).await.unwrap_or(false)
}

fn refusal(fault: Fault, source: &str, file: &str) -> Reply {
    let (message, hint, offset) = match fault {
        Fault::Syntax { message, help, offset } => {
            (message, crate::lang::python::hint_if_meant(source).or_else(|| slip(source)).or(help), offset)
        }
        Fault::Unsupported { message, cure, offset } => (message.into(), Some(cure.into()), offset),
        Fault::TooNested => return too_much("the cell is nested too deeply to parse".into()),
    };
    let place = Place::new(source, offset);
    let traceback =
        format!("SyntaxError: {message}\n    at {file}:{}:{}\n        {}\n", place.line, place.column, place.excerpt());
    let error = CellError::new("SyntaxError", message);
    Reply::unparsed(CellError {
        traceback: Some(traceback),
        line: Some(place.line),
        column: Some(place.column),
        hint,
        ..error
    })
}

fn slip(source: &str) -> Option<String> {
    let has_line =
        |starts: &[&str]| source.lines().any(|line| starts.iter().any(|start| line.trim_start().starts_with(start)));
    let hint = if has_line(&["npm ", "pnpm ", "yarn ", "bun add ", "bun install", "!npm "]) {
        "That is a shell command. In node or bun, run it with `require('child_process').execSync(...)`."
    } else if source.contains("</") || source.contains("/>") {
        "A cell can't have JSX. If this is that, put it in a file, and import that in the bun kernel."
    } else {
        return None;
    };
    Some(hint.into())
}

fn too_much(cause: String) -> Reply {
    Reply::limit(
        CellError::limit_exceeded(None, cause).hinted("None of it ran. Split the cell, or pass data as a JSON string."),
    )
}
