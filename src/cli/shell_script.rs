//! Lets a shell script that is given as a file find itself, as with `cd "$(dirname "$0")"`.

use std::path::Path;

/// The code for the file's first cell, with the same lines.
pub fn first_cell(path: &Path, code: &str) -> std::io::Result<String> {
    let path = std::path::absolute(path)?;
    let path = path.to_string_lossy();
    let quoted = shlex::try_quote(&path).map_err(std::io::Error::other)?;
    Ok(format!("_evalcell_name {quoted}; {code}"))
}

/// Whether the code asks where it is.
pub fn names_itself(code: &str) -> bool {
    ["$0", "${0", "BASH_SOURCE"].iter().any(|name| code.contains(name))
}
