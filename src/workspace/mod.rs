//! The workspace: the folder, environment, temporary folders and sandbox that all of a session's kernels share.

pub(crate) mod bytecode;
mod private;
mod project;
mod scratch;
#[cfg_attr(not(target_os = "linux"), path = "templates/elsewhere.rs")]
mod templates;
mod wish;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use self::private::PrivateFolder;
use self::project::{PROJECT, Project};
pub(crate) use self::scratch::Scratch;
pub(crate) use self::templates::Templates;
use self::wish::Site;
pub(crate) use self::wish::Wish;
use crate::api::error::Error;
use crate::api::options::{Env, Options, variable};
use crate::process::Child;
use crate::sandbox::{Policy, Python, environment, no_folder};

/// Nobody is at a terminal, so an editor leaves its file as it is, and a pager only prints.
const UNATTENDED: [(&str, &str); 7] = [
    ("EDITOR", "true"),
    ("VISUAL", "true"),
    ("GIT_EDITOR", "true"),
    ("GIT_SEQUENCE_EDITOR", "true"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("MANPAGER", "cat"),
];

#[derive(Clone)]
pub(crate) struct Workspace {
    pub(crate) cwd: PathBuf,
    /// Changes to the host's environment, for every kernel.
    pub(crate) env: Env,
    pub(crate) sandbox: Option<Arc<Policy>>,
    /// They belong to the registry.
    pub(crate) templates: Templates,
    /// In a fork's copy of the folder: where Python must look before it follows an editable install to the parent's.
    pub(crate) editable: Vec<PathBuf>,
    named_python: Option<PathBuf>,
    /// The temporary folders of the private forks that this descends from, and last its own.
    private_folders: Vec<Arc<PrivateFolder>>,
}

impl Workspace {
    /// It blocks.
    pub(crate) fn new(options: &Options) -> Result<Self, Error> {
        let cwd = working_folder(options.cwd.as_deref().unwrap_or(Path::new(".")))?;
        let mut env = options.inherited_env.clone();
        let named_python = project::named_python(options, &cwd);
        let mut sandbox = None;
        if let Some(option) = &options.sandbox {
            let python = named_python
                .as_deref()
                .map(|program| Python { program, is_environment: project::environment_of(program).is_some() });
            let policy = Policy::new(option, options, &cwd, python)?;
            env.retain(|name, _| environment::is_inherited(name));
            env.extend(policy.env.clone());
            env.extend(policy.can_install().then(|| (PROJECT.into(), Some(policy.project.display().to_string()))));
            sandbox = Some(Arc::new(policy));
        } else {
            env.extend(options.env.clone());
        }
        let unattended = UNATTENDED.into_iter().filter(|(name, _)| !options.env.contains_key(*name));
        env.extend(unattended.map(|(name, value)| (name.into(), Some(value.into()))));
        Ok(Self {
            cwd,
            env,
            sandbox,
            templates: Templates::default(),
            editable: Vec::new(),
            named_python,
            private_folders: Vec::new(),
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

    /// A folder for a fork's copy of the files. It lasts as long as the returned workspace, and the forks of that.
    pub(crate) fn with_new_folder(&self) -> Result<(Self, PathBuf), Error> {
        let folder = PrivateFolder::new(self.sandbox.clone())?;
        let path = folder
            .path()
            .join(self.cwd.canonicalize().ok().as_deref().and_then(Path::file_name).unwrap_or("work".as_ref()));
        let mut holder = self.clone();
        holder.private_folders.insert(0, Arc::new(folder));
        Ok((holder, path))
    }

    /// Lets a sandbox read the environments that a fork shares with its parent.
    pub(crate) fn share(&mut self, environments: &[PathBuf]) {
        self.sandbox = self.sandbox.as_ref().map(|sandbox| Arc::new(sandbox.with_readable(environments)));
    }

    /// A process in this workspace, with these standard streams, that has only run a template's own code.
    pub(crate) async fn copy_of_template(&self, wish: Wish, streams: [OwnedFd; 3]) -> Option<Child> {
        let workspace = self.clone();
        let site = move |wish: &Wish| Site {
            env: workspace.environment(&[("", ""); 0], &wish.env),
            has_layer: workspace.sandbox.is_some() && workspace.project().has_layer(),
            cwd: workspace.cwd,
            sandbox: workspace.sandbox,
        };
        self.templates.copy(wish, site, streams).await
    }

    pub(crate) fn project(&self) -> Project<'_> {
        Project { cwd: &self.cwd, sandbox: self.sandbox.as_deref(), named_python: self.named_python.as_deref() }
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
        let project = self.env.contains_key(PROJECT).then_some((PROJECT, &*self.cwd));
        let places = names.map(|name| (name, folder.path())).chain(project);
        let mut env: BTreeMap<_, _> =
            places.map(|(name, path)| (name.to_owned(), path.display().to_string())).collect();
        if !self.editable.is_empty() {
            // A sandbox has none of the host's.
            let usual = variable(&self.env, "PYTHONPATH")
                .filter(|_| self.sandbox.is_none() || self.env.contains_key("PYTHONPATH"));
            let folders = usual.into_iter().map(PathBuf::from).chain(self.editable.clone());
            let folders: Vec<_> = folders.map(|folder| folder.display().to_string()).collect();
            env.insert("PYTHONPATH".into(), folders.join(":"));
        }
        env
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
        let mut command = match &self.sandbox {
            Some(sandbox) => sandbox.command(program, programs, &self.cwd, readable)?,
            None => Command::new(program),
        };
        command.current_dir(&self.cwd).env_clear().envs(self.environment(defaults, env));
        Ok(command)
    }

    fn environment(
        &self,
        defaults: &[(impl AsRef<OsStr>, impl AsRef<OsStr>)],
        env: &Env,
    ) -> BTreeMap<OsString, OsString> {
        let mut all: BTreeMap<_, _> = match &self.sandbox {
            Some(sandbox) => sandbox.environment().collect(),
            None => std::env::vars_os().collect(),
        };
        all.insert("PWD".into(), self.cwd.clone().into());
        all.extend(defaults.iter().map(|(name, value)| (name.into(), value.into())));
        for (name, value) in env {
            match value {
                Some(value) => all.insert(name.into(), value.into()),
                None => all.remove(OsStr::new(name)),
            };
        }
        all.extend(self.search_path(env).map(|path| ("PATH".into(), path)));
        all
    }

    /// The `PATH` that has the project's programs first, if there are any. It blocks briefly.
    pub(crate) fn search_path(&self, env: &Env) -> Option<OsString> {
        let usual = variable(env, "PATH").unwrap_or("/usr/bin:/bin".into());
        let mut first = self.project().first_on_path(env);
        first.dedup();
        if first.last().is_some_and(|last| std::env::split_paths(&usual).next().as_ref() == Some(last)) {
            first.pop();
        }
        // A folder with a colon in its name can't be on it.
        let path = std::env::join_paths(&first).ok().filter(|path| !path.is_empty())?;
        Some([path, usual].join(OsStr::new(":")))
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
