//! Where a user's sessions keep what must outlive them: their claims, and the backups of their undos.

use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::Access;
use rustix::process::geteuid;

use crate::config::Config;
use crate::files::{is_ours, make_folder};
use crate::sandbox::undo_folder;

/// The format's version, with which each name in these folders begins. Any other name is left alone.
pub(super) const VERSION: &str = "v1";

/// The folders to try, in order. No cell of the session's sandbox can change them.
#[derive(Clone)]
pub(super) struct Lasting(Vec<PathBuf>);

impl Lasting {
    /// `temporary` is where the session's history is.
    pub(super) fn new(config: &Config, temporary: &Path) -> Self {
        let is_safe = |folder: &PathBuf| !config.sandbox().is_some_and(|sandbox| sandbox.can_change(folder));
        let in_home = undo_folder(&config.options.inherited_env).filter(is_safe);
        Self(in_home.into_iter().chain([temporary.join(format!("evalcell-undo-{}", geteuid().as_raw()))]).collect())
    }

    /// Those that exist. In a temporary folder, another user may have taken the name.
    pub(super) fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        self.0.iter().filter(|folder| check(folder).is_ok())
    }

    /// Does `work` in the first folder in which it succeeds.
    pub(super) fn write<T>(&self, work: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
        let mut result = Err(io::ErrorKind::NotFound.into());
        for folder in &self.0 {
            result = make_folder(folder).and_then(|()| check(folder)).and_then(|()| work(folder));
            let Err(cause) = result else { break };
            result = Err(io::Error::new(cause.kind(), format!("{}: {cause}", folder.display())));
        }
        result
    }
}

fn check(folder: &Path) -> io::Result<()> {
    let about = folder.symlink_metadata()?;
    if !about.is_dir() || !is_ours(&about) {
        return Err(io::Error::other("it is not a folder of this user's"));
    }
    Ok(rustix::fs::access(folder, Access::WRITE_OK)?)
}
