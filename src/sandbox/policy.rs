//! What a sandbox allows, as a plain value. A backend enforces it.

use std::io;
use std::path::{Path, PathBuf};

use super::links::{self, can_change, is_inside};
use super::{environment, grants};
use crate::api::error::{Error, ErrorKind};
use crate::api::options::{Env, Sandbox};

/// One session's sandbox, which its forks share unless they are private. No path in it contains a link.
#[derive(Clone, Debug)]
pub(crate) struct Policy {
    pub(super) writable: Vec<PathBuf>,
    /// Where a cell may have planted a link or a program: `writable`, and what a private fork's ancestors can write.
    pub(super) exposed: Vec<PathBuf>,
    pub(super) readable: Vec<PathBuf>,
    pub(super) network: bool,
    /// The version of the system's sandboxing features, which only the backend interprets.
    pub(super) system_version: u32,
    pub(crate) installer: Option<Installer>,
    /// For files that pass between host and kernel. A kernel can use them, but can't create, rename or remove one.
    pub(crate) exchange: PathBuf,
    /// A writable folder that is removed with the session. Its path is short enough for a socket's.
    pub(crate) scratch: PathBuf,
    /// The cells' `HOME` and `TMPDIR`. It is `scratch`, unless `state_dir` keeps one.
    pub(crate) temporary: PathBuf,
    /// The folders that were created for this session or its ancestors, and not granted by the user.
    pub(super) own: Vec<PathBuf>,
}

/// The folders of a second sandbox, which has the network and downloads packages.
///
/// A cell can plant code, settings and metadata in any folder that it writes, so the installer can't even read those.
/// It fills `wheels`, from which the kernel installs with no network.
#[derive(Clone, Debug)]
pub(crate) struct Installer {
    /// The `cwd` of the session that was opened. Its forks use the `.venv` there too.
    pub(crate) project: PathBuf,
    pub(crate) wheels: PathBuf,
    pub(crate) temporary: PathBuf,
}

impl Policy {
    /// Resolves the `sandbox` option, and creates the session's own folders inside `place`. It blocks.
    pub(super) fn resolve(sandbox: &Sandbox, cwd: &Path, place: &Path, system_version: u32) -> Result<Self, Error> {
        let given: Vec<_> = sandbox.write.iter().map(|path| ("sandbox.write", &**path)).chain([("cwd", cwd)]).collect();
        // A cell of an earlier session may have left a link where one of these should be.
        let roots: Vec<_> = given.iter().filter_map(|(_, path)| path.canonicalize().ok()).collect();
        let real = |(option, path): (&str, &Path)| {
            links::resolve(path, &roots).and_then(|real| real.metadata().map(|_| real)).map_err(|cause| {
                let path = path.display();
                Error::invalid(format!(
                    "{option}: can't use {path} ({cause}); give the real path of an existing file or folder"
                ))
            })
        };
        let mut writable = given.into_iter().map(real).collect::<Result<Vec<_>, _>>()?;
        let readable = sandbox.read.iter().map(|path| real(("sandbox.read", path))).collect::<Result<_, _>>()?;
        check_home(&writable)?;
        let create = |name| {
            let path = place.join(name);
            std::fs::create_dir(&path).and_then(|()| path.canonicalize()).map_err(|cause| no_folder(&cause))
        };
        let mut installer = None;
        if sandbox.install {
            let project = writable.last().cloned().unwrap_or_default();
            installer = Some(Installer { project, wheels: create("wheels")?, temporary: create("installer")? });
        }
        let temporary = create("tmp")?;
        writable.push(temporary.clone());
        Ok(Self {
            exposed: writable.clone(),
            writable,
            readable,
            network: sandbox.network,
            system_version,
            installer,
            exchange: create("exchange")?,
            scratch: temporary.clone(),
            own: vec![temporary.clone()],
            temporary,
        })
    }

    /// The policy of a private fork. With a `cwd`, it can write only there and in `folder`. It blocks briefly.
    pub(crate) fn for_private_fork(&self, folder: &Path, cwd: Option<&Path>) -> Result<Self, Error> {
        let mut sandbox = self.clone();
        sandbox.temporary = folder.into();
        sandbox.scratch = folder.into();
        sandbox.own.push(folder.into());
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

    /// Whether a cell could make `path` mean another file.
    pub(crate) fn is_exposed(&self, path: &Path) -> bool {
        can_change(path, &self.exposed)
    }

    /// The installer's policy. It can read `settings` and what the user allowed, unless a cell can change those.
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

    /// Returns this policy with a lasting `HOME` and `TMPDIR`. The path has no link in it.
    pub(crate) fn with_home(&self, home: PathBuf) -> Self {
        let mut sandbox = self.clone();
        for list in [&mut sandbox.writable, &mut sandbox.exposed, &mut sandbox.own] {
            list.push(home.clone());
        }
        Self { temporary: home, ..sandbox }
    }

    /// A live fork can't get more than its parent has.
    pub(crate) fn check_cwd(&self, cwd: &Path) -> Result<(), Error> {
        if cwd.canonicalize().is_ok_and(|cwd| is_inside(&cwd, &self.writable)) {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "cwd: a fork keeps its parent's sandbox, and {} is outside it; name a folder inside",
            cwd.display()
        )))
    }

    /// All that a kernel may read beside the writable folders.
    pub(super) fn readable_for(&self, programs: &[PathBuf], cwd: &Path, extra: &[PathBuf], env: &Env) -> Vec<PathBuf> {
        let mut wanted: Vec<_> = grants::system().chain(extra.iter().cloned()).collect();
        if let Some(installer) = &self.installer {
            wanted.push(installer.wheels.clone());
            // For a private fork, which can't read the folder around it.
            let shared = grants::environment(&installer.project.join(".venv/bin/python"));
            let is_parents = !is_inside(&installer.project, &self.writable);
            wanted.extend(shared.filter(|path| is_parents && path.starts_with(&installer.project)));
        }
        if self.network {
            // A cell could put a link to anything in the place of one that it can change.
            wanted.extend(environment::network_files(env).filter(|path| !can_change(path, &self.exposed)));
        }
        for program in programs {
            let may_be_planted = can_change(program, &self.exposed);
            wanted.extend(grants::interpreter(program, may_be_planted, cwd));
            if may_be_planted && !can_change(program, &self.writable) {
                // A private fork runs in its parent's environment, and reads no more of the folder around that.
                wanted.extend(grants::environment(program).filter(|path| is_inside(path, &self.exposed)));
            }
        }
        let found = wanted.into_iter().filter_map(|path| links::resolve(&path, &self.exposed).ok());
        found.chain(self.readable.iter().cloned()).collect()
    }
}

pub(crate) fn no_folder(cause: &io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("the session's temporary folder can't be created ({cause}); check TMPDIR"))
}

/// Agents often start their servers in `/` or the home folder. `cwd` is the last of `writable`.
fn check_home(writable: &[PathBuf]) -> Result<(), Error> {
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok()).unwrap_or("/".into());
    match writable.split_last() {
        Some((cwd, listed)) if home.starts_with(cwd) && !listed.contains(cwd) => Err(Error::invalid(format!(
            "cwd: a sandbox in {} would leave the home folder open; give it a folder of its own with cwd (--cwd)",
            cwd.display()
        ))),
        _ => Ok(()),
    }
}
