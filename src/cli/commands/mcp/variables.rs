//! The reply of `inspect`, in few tokens.

use super::reply::Reply;
use crate::Outcome;
use crate::cli::console::terminal;
use crate::service::protocol::Response;

const MAX_PREVIEW_CHARACTERS: usize = 200;

pub fn list(response: Response) -> Reply {
    let variables = if let Response::Inspect(list) = response { list.variables } else { Vec::new() };
    let (modules, others): (Vec<_>, Vec<_>) =
        variables.into_iter().partition(|variable| variable.type_name.eq_ignore_ascii_case("module"));
    let mut stdout: String =
        others.iter().map(|variable| terminal::variable(variable, MAX_PREVIEW_CHARACTERS)).collect();
    if !modules.is_empty() {
        let names: Vec<_> = modules.into_iter().map(|module| module.name).collect();
        stdout += &format!("Modules: {}\n", names.join(", "));
    }
    Reply::text(if stdout.is_empty() {
        "No variables.".into()
    } else {
        Outcome { stdout, ..Outcome::default() }.render()
    })
}
