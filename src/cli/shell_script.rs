//! Lets a shell script that is given as a file find itself, as with `cd "$(dirname "$0")"`.

use std::path::Path;

/// The code for the file's first cell, with the same lines. `is_whole` if the file has no other.
pub fn first_cell(path: &Path, code: &str, is_whole: bool) -> std::io::Result<String> {
    let path = std::path::absolute(path)?;
    let path = path.to_string_lossy();
    let quoted = shlex::try_quote(&path).map_err(std::io::Error::other)?;
    let start =
        format!("BASH_ARGV0={quoted}; [[ $0 == {quoted} ]] || {{ echo 'Bash 5 is needed to set $0' >&2; exit 2; }}; ");
    // Only the shell's own reading of a file sets this one.
    Ok(if is_whole && code.contains("BASH_SOURCE") { format!("{start}. {quoted}") } else { start + code })
}

/// Whether the code asks where it is.
pub fn names_itself(code: &str) -> bool {
    ["$0", "${0", "BASH_SOURCE"].iter().any(|name| code.contains(name))
}
