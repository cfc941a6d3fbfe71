//! Keeps the tokens of `evalcell login` from cells, even if the user has allowed a folder above them.

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::links::{self, is_inside};
use crate::api::error::Error;
use crate::api::options::{Env, variable};

/// It goes by `HOME` alone, since agents start their servers without `XDG_STATE_HOME`.
pub(crate) fn logins_folder(user: &Env) -> Option<PathBuf> {
    variable(user, "HOME")
        .map(|home| Path::new(&home).join(".local/state/evalcell/logins"))
        .filter(|path| path.is_absolute())
}

/// The folder, if it must be hidden. It is made now, since a login may come later.
pub(super) fn to_hide(user: &Env, granted: &[PathBuf], can_hide: bool) -> Result<Option<PathBuf>, Error> {
    let real = logins_folder(user).and_then(|folder| links::resolve(&folder, &[]).ok());
    let Some(folder) = real.filter(|folder| is_inside(folder, granted)) else { return Ok(None) };
    if can_hide {
        return Ok(std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder).ok().map(|()| folder));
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
