//! Keeps the tokens of `evalcell login` from cells, even if the user has allowed a folder above them.

use std::path::PathBuf;

use super::links::{self, is_inside};
use crate::api::error::Error;
use crate::api::options::Env;
use crate::files::{make_folder, state_folder_in_home};

pub(crate) fn logins_folder(user: &Env) -> Option<PathBuf> {
    Some(state_folder_in_home(user)?.join("logins"))
}

/// The folder, if it must be hidden. It is made now, since a login may come later.
pub(super) fn to_hide(user: &Env, granted: &[PathBuf], can_hide: bool) -> Result<Option<PathBuf>, Error> {
    let real = logins_folder(user).and_then(|folder| links::resolve(&folder, &[]).ok());
    let Some(folder) = real.filter(|folder| is_inside(folder, granted)) else { return Ok(None) };
    if can_hide {
        return Ok(make_folder(&folder).ok().map(|()| folder));
    }
    let mut files = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    if files.any(|file| file.extension().is_some_and(|ending| ending == "json")) {
        return Err(Error::invalid(format!(
            "sandbox: cells could read the tokens in {}, and this system can't hide them; allow a smaller folder",
            folder.display()
        )));
    }
    Ok(None)
}
