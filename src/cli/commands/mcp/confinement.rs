//! `mcp` is sandboxed unless the user says otherwise.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use crate::cli::failure::Failure;
use crate::cli::flags::is_sandboxed;
use crate::sandbox::holds_home;
use crate::service::settings::extend;

/// Completes the `given` options. Returns what the model must be told, if there is no sandbox to be had.
pub fn confine(given: &mut Map<String, Value>, spills: &Path) -> Result<Option<String>, Failure> {
    given.entry("sandbox").or_insert(json!({}));
    if !is_sandboxed(given) {
        return Ok(None);
    }
    if let Some(cause) = crate::sandbox::obstacle() {
        given.insert("sandbox".into(), false.into());
        given.insert("enabled_kernels".into(), json!(["quickjs"]));
        let notice =
            format!("Only QuickJS is offered, since {cause}. Only the user can allow the others, with --no-sandbox.");
        eprintln!("evalcell: {notice}");
        return Ok(Some(notice));
    }
    extend(given, &["sandbox", "read"], [spills.to_string_lossy().into()]);
    if !given.contains_key("cwd") && holds_home(&std::env::current_dir()?) && !allows_here(given) {
        given.insert("cwd".into(), own_folder()?.to_string_lossy().into());
    }
    Ok(None)
}

fn allows_here(given: &Map<String, Value>) -> bool {
    let mut paths = given["sandbox"]["write"].as_array().into_iter().flatten().filter_map(Value::as_str);
    paths.any(|path| Path::new(path).canonicalize().ok() == std::env::current_dir().ok())
}

/// Agents often start their servers in `/` or the home folder, and a sandbox there would protect nothing.
fn own_folder() -> Result<PathBuf, Failure> {
    let data = std::env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let data = data.or_else(|| Some(std::env::home_dir()?.join(".local/share")));
    let folder =
        data.ok_or_else(|| Failure::new("there is no home folder to work in; give --cwd"))?.join("evalcell/workspace");
    std::fs::create_dir_all(&folder)
        .map_err(|cause| Failure::new(format!("{} can't be created ({cause}); give --cwd", folder.display())))?;
    Ok(folder)
}
