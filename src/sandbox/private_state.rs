//! Keeps the tokens of `evalcell login` and the files that undos replaced from cells, even if the user has allowed a
//! folder above them.

use std::path::PathBuf;

use super::links::{self, is_inside};
use crate::api::error::Error;
use crate::api::options::Env;
use crate::files::{make_folder, state_folder_in_home};

pub(crate) fn logins_folder(user: &Env) -> Option<PathBuf> {
    Some(state_folder_in_home(user)?.join("logins"))
}

pub(crate) fn undo_folder(user: &Env) -> Option<PathBuf> {
    Some(state_folder_in_home(user)?.join("undo"))
}

/// The folders that must be hidden. They are made now, since they may be filled later.
pub(super) fn to_hide(user: &Env, granted: &[PathBuf], can_hide: bool) -> Result<Vec<PathBuf>, Error> {
    let if_exposed =
        |folder: Option<PathBuf>| links::resolve(&folder?, &[]).ok().filter(|real| is_inside(real, granted));
    let [logins, undo] = [logins_folder(user), undo_folder(user)].map(if_exposed);
    if can_hide {
        return Ok([logins, undo].into_iter().flatten().filter(|folder| make_folder(folder).is_ok()).collect());
    }
    let Some(folder) = logins else { return Ok(Vec::new()) };
    let mut files = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    if files.any(|file| file.extension().is_some_and(|ending| ending == "json")) {
        return Err(Error::invalid(format!(
            "sandbox: cells could read the tokens in {}, and this system can't hide them; allow a smaller folder",
            folder.display()
        )));
    }
    Ok(Vec::new())
}
