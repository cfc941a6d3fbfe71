//! A file beside the output, which then takes its place. It is made first, so that no long run is wasted.

use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::cli::failure::Failure;

const MAX_LINKS: usize = 40;

pub struct Draft {
    file: NamedTempFile,
    /// With no link in it.
    path: PathBuf,
}

fn unwritable(path: &Path, cause: impl std::fmt::Display) -> Failure {
    Failure::new(format!("can't write {}: {cause}", path.display()))
}

/// The file that `path` leads to, which need not exist.
fn target_of(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let folder = path.with_file_name("").canonicalize()?;
        match path.read_link() {
            Ok(target) => path = folder.join(target),
            Err(_) => return Ok(folder.join(path.file_name().unwrap_or_default())),
        }
    }
    Err(rustix::io::Errno::LOOP.into())
}

impl Draft {
    pub fn begin(given: &Path, is_sandboxed: bool) -> Result<Self, Failure> {
        let old = given.metadata().ok();
        if given.extension().is_none_or(|extension| extension != "ipynb")
            || old.as_ref().is_some_and(|old| !old.is_file())
        {
            return Err(unwritable(given, "the output is a notebook; name a file that ends in .ipynb"));
        }
        let path = target_of(given).map_err(|cause| unwritable(given, cause.kind()))?;
        // A sandboxed cell of an earlier run may have made the link.
        if is_sandboxed && !path.starts_with(std::path::absolute(given)?.with_file_name("").canonicalize()?) {
            return Err(unwritable(
                given,
                "in a sandbox, it can't be a link to another folder; give the file's own path",
            ));
        }
        let mut builder = tempfile::Builder::new();
        let made = builder
            .prefix(".evalcell-")
            .permissions(PermissionsExt::from_mode(0o666))
            .tempfile_in(path.with_file_name(""));
        let file = made.map_err(|cause| unwritable(given, cause.kind()))?;
        old.map(|old| file.as_file().set_permissions(old.permissions())).transpose()?;
        Ok(Self { file, path })
    }

    /// Whether it will take the place of this file.
    pub fn replaces(&self, file: &Path) -> bool {
        file.canonicalize().is_ok_and(|file| file == self.path)
    }

    pub fn finish(self, bytes: &[u8]) -> Result<(), Failure> {
        let Self { mut file, path } = self;
        let written =
            file.write_all(bytes).and_then(|()| file.as_file().sync_all()).and_then(|()| Ok(file.persist(&path)?));
        written.map(drop).map_err(|cause| unwritable(&path, cause))
    }
}
