//! What a private fork has of its own: a temporary folder, and a narrower sandbox.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;

use super::{Confinement, Pinned, is_inside, links};
use crate::api::error::{Error, ErrorKind};

/// A temporary folder, which is removed when the last session that uses it goes.
#[derive(Debug)]
pub(crate) struct PrivateFolder {
    path: PathBuf,
    /// A live fork can't get more than its parent has, so the folder is inside the parent's, and keeps that.
    parent: Option<Arc<Confinement>>,
}

impl PrivateFolder {
    /// It blocks briefly.
    pub(crate) fn new(parent: Option<Arc<Confinement>>) -> Result<Self, Error> {
        let place = parent.as_ref().map_or_else(std::env::temp_dir, |sandbox| sandbox.scratch.clone());
        let make = || {
            let pinned = Pinned::new(&place, parent.as_deref())?;
            let mut builder = tempfile::Builder::new();
            let made =
                builder.prefix("evalcell-").permissions(PermissionsExt::from_mode(0o700)).tempdir_in(pinned.path())?;
            std::path::absolute(place.join(made.keep().file_name().unwrap_or_default()))
        };
        let path = make().map_err(|cause: io::Error| {
            Error::new(ErrorKind::Io, format!("the fork's temporary folder can't be made ({cause}); check TMPDIR"))
        })?;
        Ok(Self { path, parent })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for PrivateFolder {
    fn drop(&mut self) {
        let Some((place, name)) = self.path.parent().zip(self.path.file_name()) else { return };
        if let Ok(pinned) = Pinned::new(place, self.parent.as_deref()) {
            let _ = std::fs::remove_dir_all(pinned.path().join(name));
        }
    }
}

/// Landlock's rules for a private fork, in the kernel's own numbers.
#[derive(Debug, Serialize)]
pub(crate) struct Narrowing {
    pub(super) handled: u64,
    pub(super) scoped: u64,
    /// The kinds of access that a rule for a file may have.
    pub(super) file_access: u64,
    pub(super) grants: Vec<(String, u64)>,
    /// Files that are already open may be written only in these.
    pub(super) writable: Vec<String>,
}

impl Confinement {
    /// With a `cwd`, it can write only to that and to `folder`. It blocks briefly.
    pub(crate) fn for_private_fork(&self, folder: Arc<PrivateFolder>, cwd: Option<&Path>) -> Result<Self, Error> {
        let mut sandbox = self.clone();
        sandbox.temporary = folder.path().into();
        sandbox.scratch = folder.path().into();
        sandbox.own.push(folder.path().into());
        sandbox.private = Some(folder);
        if let Some(cwd) = cwd {
            let real = links::resolve(cwd, &self.exposed).ok().filter(|real| is_inside(real, &self.writable));
            let real = real.ok_or_else(|| {
                Error::invalid(format!("cwd: {} is a link that leads elsewhere; give its real path", cwd.display()))
            })?;
            sandbox.writable = vec![real, sandbox.temporary.clone()];
            sandbox.exposed.extend(sandbox.writable.clone());
        }
        Ok(sandbox)
    }

    /// `programs` are as for [`confine`](Self::confine). It blocks briefly.
    #[cfg(target_os = "linux")]
    pub(crate) fn narrowing(&self, programs: &[PathBuf], cwd: &Path, env: &crate::api::options::Env) -> Narrowing {
        super::linux::narrowing(self, &self.readable_for(programs, cwd, &[], env))
    }
}
