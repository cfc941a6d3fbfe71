//! The command line.

mod conformance;
mod eval;
mod exec;
mod http;
mod kernels;
mod login;
mod mcp;
mod repl;
mod run;
mod serve;
mod sessions;

use std::io::{self, Write};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::cli::failure::Failure;
use crate::cli::flags::Flags;
use crate::process::lifeline::Lifeline;

/// Persistent, notebook-like code cells for AI agents, in QuickJS, Python, Node and Bun.
#[derive(Parser)]
#[command(
    version,
    max_term_width = 100,
    after_help = "Examples:
  evalcell eval 'const x = 40' 'x + 2'
  evalcell eval --lang python 'import math' 'math.factorial(20)'
  evalcell kernels

Without --sandbox, every kernel except QuickJS runs with all of your rights."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run cells in one session, and print their output and values
    #[command(after_help = "Examples:
  evalcell eval 'const x = 40' 'x + 2'
  evalcell eval -f setup.py 'report()' --timeout 2m
  evalcell eval --session work --lang python 'x = 41'; evalcell eval --session work --lang python 'x + 1'
  echo '[1, 2]' | evalcell eval --lang node --json

Exit codes: 0 ok, 1 error, 2 could not run, 3 limit or crashed, 124 timeout, 130 cancelled.")]
    Eval(eval::Args),
    /// Run one command in a session's sandbox, and exit with its code
    #[command(after_help = "Examples:
  evalcell exec -- python3 -m pytest
  evalcell exec --allow-install --timeout 5m -- npm install
  evalcell exec --session work -- ls -l

Exit codes: the command's own, or 2 could not run, 3 limit, 124 timeout, 127 no such program, 130 cancelled.")]
    Exec(exec::Args),
    /// Copy a file to standard output, with a cell's rights
    #[command(after_help = "Examples:\n  evalcell read-file --session work /tmp/plot.png > plot.png")]
    ReadFile(exec::FileArgs),
    /// Copy standard input to a file, with a cell's rights
    #[command(after_help = "Examples:\n  evalcell write-file --session work data/in.csv < in.csv")]
    WriteFile(exec::FileArgs),
    /// Run a notebook: an .ipynb file, Markdown with fenced cells, or a script with `# %%` cells
    #[command(
        after_help = "Examples:\n  evalcell run analysis.ipynb -o done.ipynb\n  evalcell run notes.md --keep-going"
    )]
    Run(run::Args),
    /// Type cells by hand, in any kernel
    #[command(after_help = "Examples:\n  evalcell repl\n  evalcell repl --lang python")]
    Repl(repl::Args),
    /// List the kernels, and whether each can start
    #[command(after_help = "Examples:\n  evalcell kernels\n  evalcell kernels --json --python .venv/bin/python")]
    Kernels(kernels::Args),
    /// Answer JSON-RPC requests on standard input, one a line
    #[command(after_help = r#"The options are every session's defaults.

Examples:
  echo '{"jsonrpc": "2.0", "id": 1, "method": "eval", "params": {"lang": "js", "code": "6 * 7"}}' |
    evalcell serve"#)]
    Serve(Flags),
    /// Be an MCP server on standard input and output, for an agent
    #[command(
        after_help = r#"Examples:
  evalcell mcp --allow-install --cwd ~/scratch
  evalcell mcp --mcp-config servers.json    # their tools, behind one `eval`"#,
        mut_args = mcp::show_own_default
    )]
    Mcp(mcp::Args),
    /// Serve MCP and whole scripts over HTTP, to clients that have the token
    #[command(
        after_help = "The token is EVALCELL_TOKEN, or else a random one that is printed. Each session has a folder of its own, inside --cwd if that is given.

Examples:
  evalcell http
  EVALCELL_TOKEN=$(cat token) evalcell http --listen 0.0.0.0:8080 --cwd /srv/work --state-dir /srv/state",
        mut_args = mcp::show_own_default
    )]
    Http(http::Args),
    /// Sign in to an HTTP server of an MCP configuration file, with OAuth
    #[command(after_help = "Examples:\n  evalcell login --mcp-config servers.json tracker")]
    Login(login::Args),
    /// Remove the tokens that `login` saved
    #[command(after_help = "Examples:\n  evalcell logout --mcp-config servers.json tracker")]
    Logout(login::Server),
    /// List the sessions of `eval --session`, or close, undo or export one
    #[command(after_help = "Examples:\n  evalcell sessions\n  evalcell sessions close work")]
    Sessions(sessions::Args),
    /// Check that the interpreters on this machine give the expected answers
    #[command(
        after_help = "Examples:\n  evalcell conformance\n  evalcell conformance --lang python --python /opt/python3.13/bin/python3"
    )]
    Conformance(conformance::Args),
    /// Print the JSON Schema of the `serve` protocol
    #[command(after_help = "Examples:\n  evalcell schema > protocol.schema.json")]
    Schema,
    /// Print a script that completes these commands in a shell
    #[command(after_help = "Examples:\n  source <(evalcell completions bash)\n  evalcell completions fish | source")]
    Completions { shell: clap_complete::Shell },
    /// The child process of --out-of-process
    #[command(hide = true)]
    Worker,
    /// The server behind --session
    #[command(hide = true)]
    ServeNamed { folder: std::path::PathBuf, archive: std::path::PathBuf, idle_ms: u64 },
}

/// Runs the `evalcell` program with this process's arguments, and returns its exit code.
pub fn run_program() -> u8 {
    run().unwrap_or_else(|Failure { code, message }| {
        if !message.is_empty() {
            let _ = writeln!(io::stderr(), "evalcell: {message}");
        }
        code
    })
}

fn run() -> Result<u8, Failure> {
    let matches = Cli::command().get_matches();
    let command = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()).command;
    // A command of named sessions would pass the higher limit on to their server, as if it were the user's.
    if matches!(command, Command::Serve(_) | Command::Mcp(_) | Command::Http(_) | Command::ServeNamed { .. }) {
        crate::raise_descriptor_limit();
    }
    match command {
        Command::Serve(flags) => {
            let settings = flags.settings()?;
            let lifeline =
                if settings.defaults.contains_key("state_dir") { Lifeline::split()? } else { Lifeline::default() };
            block_on(serve::run(settings, lifeline))
        }
        Command::Mcp(args) => {
            let lifeline = Lifeline::split()?;
            block_on(Box::pin(mcp::run(args, lifeline)))
        }
        Command::Http(args) => block_on(Box::pin(http::run(args))),
        Command::Eval(args) => block_on(eval::run(args, matches.subcommand_matches("eval").unwrap_or(&matches))),
        Command::Exec(args) => block_on(exec::exec(args)),
        Command::ReadFile(args) => block_on(exec::read_file(args)),
        Command::WriteFile(args) => block_on(exec::write_file(args)),
        Command::Run(args) => block_on(run::run(args)),
        Command::Repl(args) => block_on(repl::run(args)),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "evalcell", &mut script);
            Ok(io::stdout().write_all(&script).map(|()| 0)?)
        }
        Command::Schema => Ok(writeln!(io::stdout(), "{:#}", crate::service::protocol::schema()).map(|()| 0)?),
        Command::Login(args) => block_on(Box::pin(login::login(args))),
        Command::Logout(server) => block_on(login::logout(server)),
        Command::Kernels(args) => block_on(kernels::run(args)),
        Command::Sessions(args) => block_on(sessions::run(args)),
        Command::ServeNamed { folder, archive, idle_ms } => {
            block_on(crate::cli::named::serve(folder, archive, idle_ms))
        }
        Command::Conformance(args) => block_on(conformance::run(args)),
        Command::Worker => Ok(crate::run_worker().map(|()| 0)?),
    }
}

fn block_on(command: impl Future<Output = Result<u8, Failure>>) -> Result<u8, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(command);
    runtime.shutdown_background();
    result
}
