//! The `evalcell` program's commands, and what they share.

mod backend;
mod commands;
mod console;
mod failure;
mod flags;
mod mcp_file;
mod model_images;
mod named;
mod rpc;
mod script_end;
mod shell_script;
mod text_file;

pub use self::commands::run_program;
