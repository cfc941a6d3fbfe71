//! What a sandbox asks of a template, which runs outside it.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::installers;
use super::links::is_inside;
use super::linux::confinement::Confinement;
use super::policy::{PRIVATE_TMP, Policy};

/// How the names begin of the hidden folders in a home that no import of Python takes settings from.
const CACHES: [&str; 5] = [PRIVATE_TMP, ".cache", ".bun", ".npm", ".evalcell-"];

impl Policy {
    /// Whether a cell could change this file or folder, or anything in it. It blocks briefly.
    pub(crate) fn reaches_into(&self, path: &Path) -> bool {
        self.can_change(path)
            || path.canonicalize().is_ok_and(|real| self.exposed.iter().any(|root| root.starts_with(&real)))
    }

    /// Whether the variable has another value in each session, as the path of one of its files or its proxy's address.
    pub(crate) fn is_own_variable(&self, name: &str) -> bool {
        ["HOME", "TMPDIR", "GIT_CONFIG_SYSTEM"].contains(&name) || self.network.env.contains_key(name)
    }

    /// Whether its home has no settings or packages, which a template's imports would have missed. It blocks briefly.
    pub(crate) fn has_plain_home(&self) -> bool {
        let is_plain = |name: OsString| {
            let name = name.to_string_lossy();
            !name.starts_with('.') || CACHES.iter().any(|cache| name.starts_with(cache))
        };
        self.temporary.read_dir().is_ok_and(|mut all| all.all(|entry| entry.is_ok_and(|it| is_plain(it.file_name()))))
    }

    /// The folder that is first on `PYTHONPATH` if cells can install packages.
    pub(crate) fn installer_modules(&self) -> PathBuf {
        self.programs.with_file_name(installers::MODULES)
    }

    /// As [`command`](Self::command), for a copy of a template that has imported from the `used` folders.
    pub(crate) fn order(
        self: &Arc<Self>,
        program: &Path,
        cwd: &Path,
        extra: &[PathBuf],
        used: &[PathBuf],
    ) -> io::Result<(serde_json::Value, Vec<OwnedFd>)> {
        let readable = self.readable_for(&[program.into()], cwd, extra);
        if let Some(folder) = used.iter().find(|folder| !is_inside(folder, &readable)) {
            return Err(io::Error::other(format!("the sandbox can't read {}", folder.display())));
        }
        Confinement::new(self, &readable, cwd).map_err(|cause| io::Error::other(cause.to_string()))?.into_order()
    }
}
