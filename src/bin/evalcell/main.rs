//! The `evalcell` program: thin fronts on the library's public API.

mod backend;
mod commands;
mod config;
mod console;
mod named;
mod rpc;
mod service;
mod text_file;

fn main() {
    // Not by returning: a read of standard input may still be blocked, and must not be waited for.
    std::process::exit(commands::main().into());
}
