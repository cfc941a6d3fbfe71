//! A Quarto project, whose settings hold for each of its files.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::options::header_with;
use crate::cli::text_file;
use crate::service::settings::layer;

const MAX_BYTES: u64 = 1 << 20;

fn settings_in(folder: &Path, name: &str) -> Option<PathBuf> {
    ["yml", "yaml"].map(|ending| folder.join(name).with_extension(ending)).into_iter().find(|file| file.is_file())
}

/// The folder of the project that a file is in, or else its own.
pub fn root(file: &Path) -> PathBuf {
    let folder = file.canonicalize().unwrap_or(file.into()).with_file_name("");
    folder.ancestors().find(|above| settings_in(above, "_quarto").is_some()).unwrap_or(&folder).into()
}

pub fn is_quarto(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("qmd"))
}

/// The root of a file's project, if that has its cells run there.
pub fn working_folder(file: &Path) -> Result<Option<PathBuf>, String> {
    let runs_in_root = is_quarto(file) && with_project(Value::Null, file)?["project"]["execute-dir"] == "project";
    Ok(runs_in_root.then(|| root(file)))
}

/// The project's settings, then those of each folder on the way, and last the file's `own`.
pub fn with_project(own: Value, file: &Path) -> Result<Value, String> {
    let root = root(file);
    let Some(project) = settings_in(&root, "_quarto") else { return Ok(own) };
    let real = file.canonicalize().map_err(|cause| cause.to_string())?;
    let folders = real.ancestors().skip(1).take_while(|folder| folder.starts_with(&root));
    let files: Vec<_> = folders.filter_map(|folder| settings_in(folder, "_metadata")).chain([project]).collect();
    let mut all = Map::new();
    let mut add = |settings: Value| {
        if let Value::Object(mut settings) = settings {
            // A file may have these at its top, and they then win as those under `execute` would.
            for key in ["eval", "error"] {
                if let Some(value) =
                    settings.remove(key).filter(|_| settings.get("execute").is_none_or(Value::is_object))
                {
                    settings.entry("execute").or_insert(Map::new().into())[key] = value;
                }
            }
            layer(&mut all, settings);
        }
    };
    for file in files.iter().rev() {
        let text = text_file::read(file, None, MAX_BYTES).map_err(|failure| failure.message)?;
        let lines = text.lines().filter(|line| line.trim_end() != "---");
        add(header_with(&["project"], ["---"].into_iter().chain(lines).chain(["---"]))
            .map_err(|fault| format!("{}: {fault}", file.display()))?);
    }
    add(own);
    Ok(all.into())
}
