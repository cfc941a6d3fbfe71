//! Confines child kernels, and keeps the host from being led out of the sandbox.

pub(crate) mod environment;
pub(crate) mod grants;
mod hints;
mod installer;
mod links;
#[cfg(target_os = "linux")]
mod linux;
mod private;
mod rights;
#[cfg(target_os = "linux")]
mod seccomp;
#[cfg(target_os = "linux")]
mod signals;

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

pub(crate) use self::environment::is_inherited;
pub(crate) use self::installer::{DOWNLOAD_FAILED, Installer};
pub(crate) use self::links::Pinned;
#[cfg(target_os = "linux")]
use self::linux::landlock_version;
pub(crate) use self::private::{Narrowing, PrivateFolder};
pub(crate) use self::rights::Rights;
use super::TemporaryFolder;
use crate::api::error::{Error, ErrorKind};
use crate::api::options::{Env, Sandbox};

/// One session's sandbox, which its forks share unless they are private. No path in it has a link.
#[derive(Clone, Debug)]
pub(crate) struct Confinement {
    writable: Vec<PathBuf>,
    /// Where any cell may have planted a link or a program: those, and what a private fork's ancestors can write.
    exposed: Vec<PathBuf>,
    readable: Vec<PathBuf>,
    network: bool,
    /// The version of Landlock in use.
    landlock: u32,
    installer: Option<Arc<Installer>>,
    exchange: PathBuf,
    /// A writable folder that goes with the session. Its path is short enough for a socket's.
    scratch: PathBuf,
    /// Holds both of those.
    _folder: Arc<TemporaryFolder>,
    /// The cells' `HOME` and `TMPDIR`. It is `scratch`, unless `state_dir` keeps one.
    temporary: PathBuf,
    /// The folders that were made for it or its ancestors, and not granted by the user.
    own: Vec<PathBuf>,
    /// A private fork's `scratch` and `temporary`.
    private: Option<Arc<PrivateFolder>>,
}

fn unavailable(missing: impl std::fmt::Display) -> Error {
    let message = format!(
        "the sandbox can't be enforced: {missing}. Nothing ran; use a container or a VM in its place, or only QuickJS (--enabled-kernels js)"
    );
    Error::new(ErrorKind::SandboxUnavailable, message)
}

#[cfg(not(target_os = "linux"))]
fn landlock_version() -> Result<u32, Error> {
    Err(unavailable("it needs Linux"))
}

impl Sandbox {
    /// Whether this system can enforce a sandbox.
    ///
    /// # Errors
    /// [`SandboxUnavailable`](crate::ErrorKind::SandboxUnavailable), which names what is missing.
    pub fn available() -> Result<(), Error> {
        landlock_version().map(drop)
    }
}

impl Confinement {
    /// It blocks.
    pub(crate) fn new(sandbox: &Sandbox, cwd: &Path) -> Result<Self, Error> {
        let landlock = landlock_version()?;
        let bad = |option: &str, path: &Path, cause: io::Error| {
            Error::invalid(format!(
                "{option}: can't use {} ({cause}); give the real path of one that exists",
                path.display()
            ))
        };
        let given: Vec<_> = sandbox.write.iter().map(|path| ("sandbox.write", &**path)).chain([("cwd", cwd)]).collect();
        // A cell of an earlier session may have left a link where one of these should be.
        let roots: Vec<_> = given.iter().filter_map(|(_, path)| path.canonicalize().ok()).collect();
        let real = |(option, path): (&str, &Path)| {
            links::resolve(path, &roots)
                .and_then(|real| real.metadata().map(|_| real))
                .map_err(|cause| bad(option, path, cause))
        };
        let mut writable = given.into_iter().map(real).collect::<Result<Vec<_>, _>>()?;
        let readable = sandbox.read.iter().map(|path| real(("sandbox.read", path))).collect::<Result<_, _>>()?;
        check_home(&writable)?;

        let make = || {
            let folder = TemporaryFolder::new(&std::env::temp_dir(), "evalcell-")?;
            let [exchange, temporary] = ["exchange", "tmp"].map(|name| folder.path().join(name));
            std::fs::create_dir(&exchange).and_then(|()| std::fs::create_dir(&temporary))?;
            let installer = sandbox
                .install
                .then(|| Installer::new(folder.path(), writable.last().cloned().unwrap_or_default()))
                .transpose()?;
            io::Result::Ok((exchange.canonicalize()?, temporary.canonicalize()?, installer.map(Arc::new), folder))
        };
        let (exchange, temporary, installer, folder) = make().map_err(|cause| {
            Error::new(ErrorKind::Io, format!("the sandbox's temporary folder can't be made ({cause}); check TMPDIR"))
        })?;
        writable.push(temporary.clone());
        let exposed = writable.clone();
        Ok(Self {
            writable,
            exposed,
            readable,
            network: sandbox.network,
            landlock,
            installer,
            exchange,
            scratch: temporary.clone(),
            own: vec![temporary.clone()],
            temporary,
            _folder: Arc::new(folder),
            private: None,
        })
    }

    /// The same sandbox with a lasting `HOME` and `TMPDIR`. The path has no link in it.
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

    pub(crate) fn installs(&self) -> bool {
        self.installer.is_some()
    }

    /// For files that pass between host and kernel. A kernel can use them, but not make, rename or remove one.
    pub(crate) fn exchange(&self) -> &Path {
        &self.exchange
    }

    /// Where the host makes folders that a kernel can write to.
    pub(crate) fn scratch(&self) -> &Path {
        &self.scratch
    }

    /// The cells' `HOME` and `TMPDIR`.
    pub(crate) fn temporary(&self) -> &Path {
        &self.temporary
    }

    /// Whether a kernel can listen on a Unix socket in its own folders, and whether on loopback.
    #[cfg(feature = "jupyter")]
    pub(crate) fn can_listen(&self) -> (bool, bool) {
        #[cfg(target_os = "linux")]
        return (self.landlock >= linux::SOCKETS_VERSION, self.network);
        #[cfg(not(target_os = "linux"))]
        return (false, false);
    }

    /// Has `command` start inside, with a minimal environment. It blocks briefly.
    ///
    /// `programs` are the interpreter and its wrappers, whose files are found without running them. It can read `extra` too.
    pub(crate) fn confine(
        &self,
        command: &mut Command,
        programs: &[PathBuf],
        cwd: &Path,
        extra: &[PathBuf],
        env: &Env,
    ) -> Result<(), Error> {
        let inherited = std::env::vars_os()
            .filter(|(name, _)| name.to_str().is_some_and(|name| environment::is_inherited(name, self.network)));
        command.env_clear().envs(inherited).env("HOME", &self.temporary).env("TMPDIR", &self.temporary);
        if !self.network {
            // pip would try for ten seconds before it says what is wrong.
            command.env("PIP_RETRIES", "0");
        }
        let readable = self.readable_for(programs, cwd, extra, env);
        #[cfg(target_os = "linux")]
        return linux::confine(command, self, &readable).map_err(unavailable);
        #[cfg(not(target_os = "linux"))]
        return Err(unavailable(format!("it needs Linux, for {} paths and network {}", readable.len(), self.network)));
    }

    /// All that a kernel may read beside the writable folders.
    fn readable_for(&self, programs: &[PathBuf], cwd: &Path, extra: &[PathBuf], env: &Env) -> Vec<PathBuf> {
        let mut wanted: Vec<_> = grants::system().chain(extra.iter().cloned()).collect();
        if let Some(installer) = &self.installer {
            wanted.push(installer.wheels().into());
            // For a private fork, which can't read the folder around it.
            let shared = grants::environment(&installer.project().join(".venv/bin/python"));
            let is_parents = !is_inside(installer.project(), &self.writable);
            wanted.extend(shared.filter(|path| is_parents && path.starts_with(installer.project())));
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

fn is_inside(path: &Path, roots: &[PathBuf]) -> bool {
    roots.iter().any(|root| path.starts_with(root))
}

/// Whether a cell that writes to `roots` could make `path` mean another file.
fn can_change(path: &Path, roots: &[PathBuf]) -> bool {
    let goes_up = std::iter::once(false).chain(path.ancestors().map(|part| part.ends_with("..")));
    path.ancestors().zip(goes_up).any(|(part, goes_up)| {
        // A cell can't move a root, so `..` from there leads where it always did.
        part.canonicalize().is_ok_and(|real| is_inside(&real, roots) && !(goes_up && roots.contains(&real)))
    })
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
