//! The `evalcell` program: thin fronts on the library's public API.

mod backend;
mod commands;
mod config;
mod console;
mod failure;
#[path = "../../mend.rs"]
mod mend;
mod named;
mod rpc;
mod script_end;
mod service;
mod text_file;

fn main() {
    // Not by returning: a read of standard input may still be blocked, and must not be waited for.
    std::process::exit(commands::main().into());
}

/// A temporary folder that only this user can enter.
fn private_folder(prefix: &str) -> std::io::Result<tempfile::TempDir> {
    tempfile::Builder::new().prefix(prefix).permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700)).tempdir()
}
