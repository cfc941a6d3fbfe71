//! `evalcell eval`.

mod snapshot;

use std::io::IsTerminal;
use std::path::PathBuf;

use clap::ArgMatches;
use serde_json::{Map, Value, json};

use self::snapshot::Saving;
use crate::Language;
use crate::cli::backend::{Backend, Input, run_cell};
use crate::cli::console::signals::{INTERRUPTED, Signals};
use crate::cli::console::terminal::{Style, Terminal};
use crate::cli::failure::Failure;
use crate::cli::flags::Flags;
use crate::cli::shell_script;
use crate::cli::{named, script_end, text_file};
use crate::service::settings::Settings;

#[derive(clap::Args)]
#[group(skip)]
#[expect(clippy::struct_excessive_bools, reason = "they are flags")]
pub struct Args {
    /// Cells. With none, and no file, standard input is the cell
    #[arg(allow_negative_numbers = true)]
    code: Vec<String>,
    /// Run a file as one cell, in command-line order. Use - for standard input
    #[arg(short, long)]
    file: Vec<PathBuf>,
    /// js, ts, python, node, bun, bash or another kernel [default: by the file's extension, else js]
    #[arg(short, long)]
    lang: Option<String>,
    /// Print each cell's outcome as one line of JSON, in place of its output
    #[arg(long)]
    json: bool,
    /// Print each cell's outcome as bounded text for a model, in place of its output
    #[arg(long, conflicts_with = "json")]
    render: bool,
    /// Run in the session of this name, whose variables persist between commands. It has checkpoints on
    #[arg(short, long, value_name = "NAME")]
    session: Option<String>,
    /// Go on after a cell fails. The exit code is the first failure's
    #[arg(long)]
    keep_going: bool,
    /// When retrying a failed cell, reuse the results of its completed tool calls
    #[arg(long)]
    reuse_calls: bool,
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
    let code = std::mem::take(&mut args.code);
    let files = std::mem::take(&mut args.file);
    let given = args.flags.given()?;
    // UTF-16 takes up to twice the bytes.
    let max_bytes =
        given.get("max_source_bytes").and_then(Value::as_u64).unwrap_or(0).saturating_mul(2).max(text_file::MAX_BYTES);
    let usual = args
        .lang
        .as_deref()
        .or_else(|| files.iter().find_map(|file| Some(Language::of_file(file)?.lang)))
        .unwrap_or("js")
        .to_owned();
    let cells = gather(code, files, (args.lang.as_deref(), &usual), matches, max_bytes)?;
    let mut backend = match &args.session {
        Some(name) => Backend::Named(Box::new(named::attach(name, given).await?)),
        None => Backend::Own(Settings::new(json!({}), given)?.open(Map::new()).await?),
    };
    let style = if args.json {
        Style::Json
    } else if args.render {
        Style::Rendered
    } else {
        Style::Live
    };
    let mut signals = Signals::catch()?;
    let mut terminal = Terminal::new(style);
    let result = async {
        let mut restored = None;
        if let Some(path) = args.restore {
            let skipped = backend.restore(&usual, &path).await?;
            terminal.tell("restored", &skipped).await?;
            restored = Some((path, skipped));
        }
        let mut code = 0;
        for cell in cells {
            let cell = Input { reuse_calls: args.reuse_calls, ..cell };
            let last = run_cell(&mut backend, cell, &mut terminal, &mut signals).await?;
            code = if code == 0 || last == INTERRUPTED { last } else { code };
            if last == INTERRUPTED || (last != 0 && !args.keep_going) {
                break;
            }
        }
        if let Backend::Own(session) = &backend {
            code = script_end::finish(session, code, &mut terminal, &mut signals).await?;
        }
        let Some(path) = args.snapshot else { return Ok(code) };
        let saving = Saving { lang: &usual, path: &path, restored, has_failed: code != 0 };
        Failure::after(Ok(code), saving.run(&mut backend, &mut terminal).await)
    }
    .await;
    Failure::after(result, backend.leave().await)
}

/// The cells in the order of the command line. All are read before any runs.
fn gather(
    code: Vec<String>,
    mut files: Vec<PathBuf>,
    (lang, usual): (Option<&str>, &str),
    matches: &ArgMatches,
    max_bytes: u64,
) -> Result<Vec<Input>, Failure> {
    if code.is_empty() && files.is_empty() {
        if std::io::stdin().is_terminal() {
            eprintln!("Type one cell, and end it with Ctrl-D.");
        }
        files.push("-".into());
    }
    let places = |id| matches.indices_of(id).into_iter().flatten().chain([0]);
    let mut cells: Vec<_> = places("code")
        .zip(code.into_iter().map(|code| Input { is_lang_assumed: lang.is_none(), ..Input::new(usual, code) }))
        .collect();
    for (place, file) in places("file").zip(&files) {
        let own = Language::of_file(file);
        let is_lang_assumed = lang.is_none() && own.is_none();
        let lang = lang.or(own.map(|own| own.lang)).unwrap_or(usual);
        let mut code = text_file::read(file, own.or_else(|| Language::of_kernel(lang)), max_bytes)?;
        let is_shell = Language::of_kernel(lang).is_some_and(|language| language.lang == "bash");
        if is_shell && file.is_file() && shell_script::names_itself(&code) {
            code = shell_script::first_cell(file, &code)?;
        }
        cells.push((
            place,
            Input { typescript: own.is_some_and(|own| own.lang == "ts"), is_lang_assumed, ..Input::new(lang, code) },
        ));
    }
    cells.sort_by_key(|(place, _)| *place);
    Ok(cells.into_iter().map(|(_, cell)| cell).collect())
}
