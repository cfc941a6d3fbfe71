//! The second sandbox, which has the network, and in which packages are downloaded.
//!
//! A cell can plant code, settings and metadata in any folder that it writes. So this one can't even read those:
//! it fills a folder of its own, from which the kernel installs with no network.

use std::io;
use std::path::{Path, PathBuf};

use tokio::sync::Mutex;

use super::{Confinement, can_change};

/// How each of the installer's errors begins.
pub(crate) const DOWNLOAD_FAILED: &str = "the packages could not be downloaded";

#[derive(Debug)]
pub(crate) struct Installer {
    /// The `cwd` of the session that was opened, whose `.venv` its forks use too.
    project: PathBuf,
    wheels: PathBuf,
    temporary: PathBuf,
    /// Held during a download, since a session and its forks share the folder.
    pub(crate) turn: Mutex<()>,
}

impl Installer {
    pub(super) fn new(place: &Path, project: PathBuf) -> io::Result<Self> {
        let make = |name| std::fs::create_dir(place.join(name)).and_then(|()| place.join(name).canonicalize());
        Ok(Self { project, wheels: make("wheels")?, temporary: make("installer")?, turn: Mutex::new(()) })
    }

    pub(crate) fn project(&self) -> &Path {
        &self.project
    }

    pub(crate) fn temporary(&self) -> &Path {
        &self.temporary
    }

    pub(crate) fn wheels(&self) -> &Path {
        &self.wheels
    }
}

impl Confinement {
    pub(crate) fn installer(&self) -> Option<&Installer> {
        self.installer.as_deref()
    }

    /// Whether a cell could make `path` mean another file.
    pub(crate) fn is_exposed(&self, path: &Path) -> bool {
        can_change(path, &self.exposed)
    }

    /// It can read the installer's `settings` and what the user allowed, unless a cell can change those. It blocks.
    pub(crate) fn for_installer(&self, installer: &Installer, settings: &[PathBuf]) -> Self {
        let readable = settings.iter().chain(&self.readable).filter(|path| !self.is_exposed(path));
        Self {
            writable: vec![installer.wheels.clone(), installer.temporary.clone()],
            readable: readable.filter_map(|path| path.canonicalize().ok()).collect(),
            network: true,
            temporary: installer.temporary.clone(),
            installer: None,
            ..self.clone()
        }
    }
}
