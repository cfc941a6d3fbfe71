//! The workspace: the folder, environment, temporary folders and sandbox that all of a session's kernels share.

mod private;
mod scratch;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use self::private::PrivateFolder;
pub(crate) use self::scratch::Scratch;
use crate::api::error::Error;
use crate::api::options::{Env, Options};
use crate::process::TemporaryFolder;
use crate::sandbox::{Policy, environment, no_folder};

#[derive(Clone)]
pub(crate) struct Workspace {
    pub(crate) cwd: PathBuf,
    /// Changes to the host's environment, for every kernel.
    pub(crate) env: Env,
    pub(crate) sandbox: Option<Arc<Policy>>,
    /// Held during a download of packages, since a session and its forks share the folder that those go to.
    pub(crate) downloading: Arc<tokio::sync::Mutex<()>>,
    /// The temporary folders of the private forks that this descends from, and last its own.
    private_folders: Vec<Arc<PrivateFolder>>,
    /// Contains the sandbox's own folders. It is removed when the session and all its forks have closed.
    _sandbox_folder: Option<Arc<TemporaryFolder>>,
}

impl Workspace {
    /// It blocks.
    pub(crate) fn new(options: &Options) -> Result<Self, Error> {
        let cwd = working_folder(options.cwd.as_deref().unwrap_or(Path::new(".")))?;
        let mut env = options.inherited_env.clone();
        let (mut sandbox, mut folder) = (None, None);
        if let Some(option) = &options.sandbox {
            let place = TemporaryFolder::new(&std::env::temp_dir(), "evalcell-").map_err(|cause| no_folder(&cause))?;
            sandbox = Some(Arc::new(Policy::new(option, &cwd, place.path())?));
            folder = Some(Arc::new(place));
            env.retain(|name, _| environment::is_inherited(name, option.network));
        }
        env.extend(options.env.clone());
        Ok(Self {
            cwd,
            env,
            sandbox,
            downloading: Arc::default(),
            private_folders: Vec::new(),
            _sandbox_folder: folder,
        })
    }

    /// A private fork that has a `cwd` is confined to it. It blocks briefly.
    pub(crate) fn for_fork(&self, cwd: Option<&Path>, is_private: bool) -> Result<Self, Error> {
        let mut fork = Self { cwd: working_folder(cwd.unwrap_or(&self.cwd))?, ..self.clone() };
        if let Some(sandbox) = &self.sandbox {
            sandbox.check_cwd(&fork.cwd)?;
        }
        if is_private {
            let folder = PrivateFolder::new(self.sandbox.clone())?;
            if let Some(sandbox) = &self.sandbox {
                fork.sandbox = Some(Arc::new(sandbox.for_private_fork(folder.path(), cwd.and(Some(&fork.cwd)))?));
            }
            fork.private_folders.push(Arc::new(folder));
        }
        Ok(fork)
    }

    /// Makes a lasting folder the sandbox's `HOME` and `TMPDIR`.
    pub(crate) fn set_home(&mut self, home: &Path) {
        self.sandbox = self.sandbox.as_ref().map(|sandbox| Arc::new(sandbox.with_home(home.into())));
    }

    /// The environment variables that point a private fork's kernels to its own folder.
    pub(crate) fn private_env(&self) -> BTreeMap<String, String> {
        let Some(folder) = self.private_folders.last() else { return BTreeMap::new() };
        let is_home = self.sandbox.is_some() && !self.env.contains_key("HOME");
        let names = ["TMPDIR"].into_iter().chain(is_home.then_some("HOME"));
        names.map(|name| (name.to_owned(), folder.path().display().to_string())).collect()
    }

    /// Where to put files that pass between the host and a kernel.
    pub(crate) fn exchange(&self) -> PathBuf {
        self.sandbox.as_ref().map_or_else(std::env::temp_dir, |sandbox| sandbox.exchange.clone())
    }

    /// Creates a folder that the host shares with one kernel.
    pub(crate) async fn scratch(&self) -> Result<Scratch, Error> {
        let parent = self.sandbox.as_ref().map_or_else(std::env::temp_dir, |sandbox| sandbox.scratch.clone());
        crate::runtime::unblock(move || Scratch::new(&parent)).await.map_err(|cause| no_folder(&cause))
    }

    /// A command that starts in this workspace. It blocks briefly.
    ///
    /// A sandbox lets it read `readable` and the installations of `programs`. `env` is applied on top of `defaults`.
    pub(crate) fn command(
        &self,
        program: &Path,
        programs: &[PathBuf],
        readable: &[PathBuf],
        defaults: &[(impl AsRef<OsStr>, impl AsRef<OsStr>)],
        env: &Env,
    ) -> Result<Command, Error> {
        let mut command = Command::new(program);
        if let Some(sandbox) = &self.sandbox {
            sandbox.confine(&mut command, programs, &self.cwd, readable, env)?;
        }
        command.current_dir(&self.cwd).env("PWD", &self.cwd).envs(defaults.iter().map(|(name, value)| (name, value)));
        for (name, value) in env {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        Ok(command)
    }
}

fn working_folder(path: &Path) -> Result<PathBuf, Error> {
    let cwd = absolute("cwd", path)?;
    if !cwd.is_dir() {
        return Err(Error::invalid(format!("cwd: {} is not a folder; create it or name another", cwd.display())));
    }
    Ok(cwd)
}

pub(crate) fn absolute(option: &str, path: &Path) -> Result<PathBuf, Error> {
    std::path::absolute(path).map_err(|cause| {
        Error::invalid(format!("{option}: can't resolve `{}` ({cause}); give a full path", path.display()))
    })
}
