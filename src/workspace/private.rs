//! The temporary folder of a private fork.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::api::error::Error;
use crate::process::private_folder;
use crate::sandbox::{Pinned, Policy, no_folder};

/// A temporary folder, which is removed when the last session that uses it goes.
pub(crate) struct PrivateFolder {
    path: PathBuf,
    /// A live fork can't get more than its parent has, so the folder is inside the parent's.
    parent: Option<Arc<Policy>>,
}

impl PrivateFolder {
    /// It blocks briefly.
    pub(crate) fn new(parent: Option<Arc<Policy>>) -> Result<Self, Error> {
        let place = parent.as_ref().map_or_else(std::env::temp_dir, |sandbox| sandbox.scratch.clone());
        let make = || {
            let pinned = Pinned::new(&place, parent.as_deref())?;
            let made = private_folder(pinned.path(), "evalcell-")?;
            std::path::absolute(place.join(made.keep().file_name().unwrap_or_default()))
        };
        let path = make().map_err(|cause| no_folder(&cause))?;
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
