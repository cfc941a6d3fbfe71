//! The `evalcell` program: thin fronts on the library's public API.

mod cli;
mod conformance;
mod mcp;
mod named;
mod notebook;
mod repl;
mod serve;

fn main() {
    // Not by returning: a read of standard input may still be blocked, and must not be waited for.
    std::process::exit(cli::main().into());
}
