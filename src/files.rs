//! The folders and files that evalcell keeps for its user.

use std::fs::DirBuilder;
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::api::options::{Env, variable};

/// How a temporary file's name begins, so that one which a killed host left can be removed.
pub(crate) const SCRATCH_PREFIX: &str = "evalcell-";

/// Makes it and its missing parents, for this user alone.
pub(crate) fn make_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Writes a private file, of which a reader finds the old whole or the new whole, even after a crash.
pub(crate) fn replace_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut draft = tempfile::Builder::new().prefix(SCRATCH_PREFIX).tempfile_in(path.with_file_name(""))?;
    draft.write_all(bytes)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    Ok(())
}

/// Where lasting state goes. `user` has changes to this process's environment.
pub(crate) fn state_folder(user: &Env) -> Option<PathBuf> {
    let chosen = variable(user, "XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    chosen.map(|state| state.join("evalcell")).or_else(|| state_folder_in_home(user))
}

/// For state that an agent's server must find, since agents start their servers without `XDG_STATE_HOME`.
pub(crate) fn state_folder_in_home(user: &Env) -> Option<PathBuf> {
    let home = variable(user, "HOME").map(PathBuf::from).or_else(std::env::home_dir);
    Some(home.filter(|path| path.is_absolute())?.join(".local/state/evalcell"))
}

pub(crate) fn is_ours(about: &std::fs::Metadata) -> bool {
    about.uid() == rustix::process::geteuid().as_raw()
}
