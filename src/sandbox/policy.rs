//! What a sandbox allows. A backend enforces it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::grants;
use super::guard::Guard;
use super::links::{self, can_change, is_inside};
#[cfg(target_os = "linux")]
use super::linux::system::System;
#[cfg(target_os = "macos")]
use super::macos::system::System;
use super::network::Network;
use super::pinned::Pinned;
use super::visits::Visit;
use super::writes::{CellWrites, Writes};
use crate::api::error::Error;
use crate::api::options::Env;
use crate::process::TemporaryFolder;

/// The folder in a sandbox's home that its kernels have as `/tmp`.
pub(crate) const PRIVATE_TMP: &str = ".tmp";

/// One session's sandbox, which its forks share unless they are private. No path in it contains a link.
#[derive(Clone, derive_more::Debug)]
#[debug("Policy {{ writable: {writable:?}, .. }}")]
pub(crate) struct Policy {
    pub(super) writable: Vec<PathBuf>,
    /// Where a cell may have planted a link or a program: `writable`, and what a private fork's ancestors can write.
    pub(super) exposed: Vec<PathBuf>,
    /// What the user has made readable.
    pub(super) readable: Vec<PathBuf>,
    /// What the user's programs need to read.
    pub(super) tools: Vec<PathBuf>,
    /// Files that stay closed, even in a readable folder.
    pub(super) hidden: Vec<PathBuf>,
    /// Cells have the whole network.
    pub(super) is_open: bool,
    pub(super) hosts: Vec<String>,
    pub(super) installs: bool,
    /// The `cwd` of the session that was opened. Its forks use the `.venv` there too.
    pub(crate) project: PathBuf,
    /// The `env` option, with the variables that the sandbox's programs need, and with no index's credentials.
    pub(crate) env: Env,
    /// A folder of programs that come ahead of the user's.
    pub(crate) programs: PathBuf,
    /// For files that pass between host and kernel. A kernel can use them, but can't create, rename or remove one.
    pub(crate) exchange: PathBuf,
    /// A writable folder that is removed with the session. Its path is short enough for a socket's.
    pub(crate) scratch: PathBuf,
    /// The cells' `HOME` and `TMPDIR`. It is `scratch`, unless `state_dir` keeps one.
    pub(crate) temporary: PathBuf,
    /// The `temporary` of the session that was opened, which holds its `/tmp`. A live fork can't have another, so no fork does.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux has mounts"))]
    pub(super) first_home: PathBuf,
    /// The writable folders that the user did not name, such as those made for this session or its ancestors.
    pub(super) own: Vec<PathBuf>,
    /// The shared folders, such as `/tmp`, in whose place each kernel has one of the sandbox's own.
    pub(super) private_folders: Vec<PathBuf>,
    pub(super) system: System,
    pub(super) network: Arc<Network>,
    pub(crate) guard: Arc<Guard>,
    /// Only a session with a history needs it, and only Linux can have it.
    pub(super) writes: Option<Arc<Writes>>,
    #[cfg(target_os = "linux")]
    pub(super) ports: Arc<super::linux::ports::Ports>,
    #[cfg(target_os = "linux")]
    pub(super) forks: Arc<super::linux::forks::Forks<Self>>,
    /// They contain the sandbox's own folders, and are removed when the session and all its forks have closed.
    pub(super) _places: Arc<Vec<TemporaryFolder>>,
    pub(super) _visit: Arc<Visit>,
}

impl Policy {
    /// The policy of a private fork. With a `cwd`, it can write only there and in `folder`. It blocks briefly.
    pub(crate) fn for_private_fork(&self, folder: &Path, cwd: Option<&Path>) -> Result<Self, Error> {
        let mut sandbox = self.clone();
        sandbox.temporary = folder.into();
        sandbox.scratch = folder.into();
        sandbox.own.push(folder.into());
        #[cfg(target_os = "linux")]
        {
            sandbox.ports = Arc::default();
        }
        if let Some(cwd) = cwd {
            let real = links::resolve(cwd, &self.exposed).ok().filter(|real| self.may_write(real));
            let real = real.ok_or_else(|| {
                Error::invalid(format!("cwd: {} is a link that leads elsewhere; give its real path", cwd.display()))
            })?;
            sandbox.writable = vec![real, sandbox.temporary.clone()];
            sandbox.exposed.extend(sandbox.writable.clone());
            // A live fork has its parent's, which it must not see into.
            sandbox.private_folders.clear();
        }
        Ok(sandbox)
    }

    /// Returns this policy with a lasting `HOME` and `TMPDIR`. The path has no link in it.
    pub(crate) fn with_home(&self, home: PathBuf) -> Self {
        let mut sandbox = self.clone();
        for list in [&mut sandbox.writable, &mut sandbox.exposed, &mut sandbox.own] {
            list.push(home.clone());
        }
        Self { first_home: home.clone(), temporary: home, ..sandbox }
    }

    /// Follows what is written until the result is dropped, if that can be done. It blocks briefly.
    pub(crate) fn follow_writes(&self) -> Option<CellWrites> {
        self.writes.as_ref().map(Writes::begin_cell)
    }

    pub(super) fn may_write(&self, real: &Path) -> bool {
        is_inside(real, &self.writable)
    }

    /// Whether a cell could change this path, or put another in its place.
    pub(crate) fn can_change(&self, path: &Path) -> bool {
        can_change(path, &self.exposed)
    }

    /// Whether the host must leave this path alone when it writes for cells.
    pub(crate) fn is_protected(&self, real: &Path) -> bool {
        self.guard.protects(real) || is_inside(real, &self.hidden)
    }

    /// Whether a cell's change to this file would be refused or put back, though its folder is writable.
    pub(crate) fn protects(&self, path: &Path) -> bool {
        links::resolve(path, &self.exposed).is_ok_and(|real| self.may_write(&real) && self.is_protected(&real))
    }

    /// Whether a cell could write this file itself.
    pub(crate) fn allows_writing(&self, path: &Path) -> bool {
        links::resolve(path, &self.exposed).is_ok_and(|real| self.may_write(&real) && !self.is_protected(&real))
    }

    pub(crate) fn hidden(&self) -> &[PathBuf] {
        &self.hidden
    }

    /// For a fork that shares these environments with its parent.
    pub(crate) fn with_readable(&self, folders: &[PathBuf]) -> Self {
        Self { tools: [&self.tools, folders].concat(), ..self.clone() }
    }

    /// Whether installers can reach the user's indexes.
    pub(crate) fn can_install(&self) -> bool {
        self.installs || self.is_open
    }

    /// A live fork can't get more than its parent has.
    pub(crate) fn check_cwd(&self, cwd: &Path) -> Result<(), Error> {
        if cwd.canonicalize().is_ok_and(|cwd| self.may_write(&cwd)) {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "cwd: a fork keeps its parent's sandbox, and {} is outside it; name a folder inside",
            cwd.display()
        )))
    }

    /// All that a kernel may read beside the writable folders.
    pub(super) fn readable_for(&self, programs: &[PathBuf], cwd: &Path, extra: &[PathBuf]) -> Vec<PathBuf> {
        let mut wanted: Vec<_> = extra.to_vec();
        let shared = self.project.join(".venv/bin/python");
        if shared.exists() {
            // Every kernel's children may run it.
            wanted.extend(grants::interpreter(&shared, true, cwd));
        }
        if !self.may_write(&self.project) {
            // For a private fork, which can't read the folder around it.
            wanted.extend(grants::environment(&shared).filter(|path| path.starts_with(&self.project)));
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
        found.chain(grants::system().iter().chain(&self.tools).chain(&self.readable).cloned()).collect()
    }
}

impl Pinned {
    /// With no sandbox it is just the path. It blocks.
    pub(crate) fn new(path: &Path, sandbox: Option<&Policy>) -> io::Result<Self> {
        sandbox.map_or_else(|| Ok(Self::plain(path)), |sandbox| Self::real(&links::resolve(path, &sandbox.exposed)?))
    }

    /// As [`new`](Self::new), and makes the folder if need be.
    pub(crate) fn folder(path: &Path, sandbox: Option<&Policy>) -> io::Result<Self> {
        let Some(sandbox) = sandbox else { return std::fs::create_dir_all(path).map(|()| Self::plain(path)) };
        Self::made(&links::resolve(path, &sandbox.exposed)?)
    }
}
