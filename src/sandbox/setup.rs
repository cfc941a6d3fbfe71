//! Turns the `sandbox` option into a policy: it resolves the paths, makes the session's folders and starts the proxy.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::guard::{Guard, Protected};
use super::links::{self, can_change, is_inside};
#[cfg(target_os = "linux")]
use super::linux::system::System;
#[cfg(target_os = "macos")]
use super::macos::system::System;
use super::network::Network;
use super::policy::Policy;
use super::survey::Question;
use super::tools::Tools;
use super::visits::Visit;
use super::{git, grants, installers, private_state, unavailable};
use crate::api::error::{Error, ErrorKind};
use crate::api::options::{Env, Options, Sandbox};
use crate::process::TemporaryFolder;

/// For the session's own folders, since `/tmp` is the kernel's own.
const LASTING_TMP: &str = "/var/tmp";

/// The Python that the user has named.
#[derive(Clone, Copy)]
pub(crate) struct Python<'a> {
    pub(crate) program: &'a Path,
    pub(crate) is_environment: bool,
}

impl Policy {
    /// Fails if this system can't enforce it. It blocks.
    pub(crate) fn new(
        sandbox: &Sandbox,
        options: &Options,
        cwd: &Path,
        python: Option<Python<'_>>,
    ) -> Result<Self, Error> {
        let system = System::find().map_err(unavailable)?;
        let Granted { mut writable, readable, project } = Granted::resolve(sandbox, cwd)?;
        let user = users_environment(options);
        let repository = git::repository_of_worktree(&project, &writable);
        let mut hidden = hidden_files(options, &system, &writable, &readable)?;
        let question = Question {
            user: user.clone(),
            python: python.map(|python| python.program.into()),
            cwd: project.clone(),
            exposed: writable.clone(),
        };
        let (git, tools) = if options.is_cwd_new { question.for_new_folder() } else { question }.answer();
        let more: Vec<_> = real_paths(options.protected_files.iter().chain(&git.hooks)).chain(hidden.clone()).collect();
        let guard = Guard::of(Protected::new(&writable, repository.as_deref(), &more));
        let granted = [&*writable, &readable].concat();
        hidden.extend(private_state::to_hide(&options.inherited_env, &granted, system.can_hide())?);
        let visit = Visit::begin(&user, &writable);

        let mut private_folders = system.private_folders();
        private_folders.retain(|folder| !is_inside(folder, &writable) && !is_inside(folder, &readable));
        let places = make_places(&mut private_folders).map_err(|cause| no_folder(&cause))?;
        let create = |place: Option<&TemporaryFolder>, name| {
            let path = place.map(|place| place.path().join(name)).unwrap_or_default();
            std::fs::create_dir(&path).and_then(|()| path.canonicalize()).map_err(|cause| no_folder(&cause))
        };
        let temporary = create(places.last(), "tmp")?;
        let (exchange, settings) = (create(places.first(), "exchange")?, create(places.first(), "settings")?);
        let own: Vec<_> = repository.into_iter().chain([temporary.clone()]).collect();
        writable.extend(own.clone());

        let is_exposed = |path: &Path| can_change(path, &writable);
        let network = Network::start(sandbox, &user, &settings, &is_exposed)?;
        let mut env = tools.env.clone();
        // A cell could put a link to anything in the place of one that it can change.
        let files = network.files.iter().chain(&git.files).filter(|path| !is_exposed(path));
        let files: Vec<_> = files.chain([&settings]).cloned().collect();
        let git_file = settings.join("gitconfig");
        std::fs::write(&git_file, &git.text).map_err(|cause| no_folder(&cause))?;
        env.insert("GIT_CONFIG_SYSTEM".into(), Some(git_file.display().to_string()));
        env.extend(options.env.clone());
        env.extend(network.env.clone());
        let plain_python = python.filter(|python| !python.is_environment).map(|python| python.program);
        let installs = sandbox.install || sandbox.network;
        let programs =
            installers::write(&settings, plain_python, installs, &user, &mut env).map_err(|cause| no_folder(&cause))?;
        Ok(Self {
            exposed: writable.clone(),
            tools: [tools.readable.clone(), Tools::real_paths(&files, &writable)].concat(),
            writable,
            readable,
            hidden,
            is_open: sandbox.network,
            hosts: sandbox.hosts.clone(),
            installs: sandbox.install,
            project,
            env,
            programs,
            exchange,
            scratch: temporary.clone(),
            first_home: temporary.clone(),
            temporary,
            own,
            private_folders,
            system,
            network: Arc::new(network),
            guard,
            writes: (options.history > 0 && cfg!(target_os = "linux")).then(Arc::default),
            #[cfg(target_os = "linux")]
            ports: Arc::default(),
            #[cfg(target_os = "linux")]
            forks: Arc::new(super::linux::forks::Forks::new()),
            _places: Arc::new(places),
            _visit: Arc::new(visit),
        })
    }
}

/// The paths that the user has given, with no link in them.
struct Granted {
    writable: Vec<PathBuf>,
    readable: Vec<PathBuf>,
    project: PathBuf,
}

impl Granted {
    fn resolve(sandbox: &Sandbox, cwd: &Path) -> Result<Self, Error> {
        // A cell of an earlier session may have left a link where one of these should be.
        let roots: Vec<_> =
            sandbox.write.iter().map(|path| &**path).chain([cwd]).filter_map(|path| path.canonicalize().ok()).collect();
        let real = |option: &str, path: &Path| {
            links::resolve(path, &roots).and_then(|real| real.metadata().map(|_| real)).map_err(|cause| {
                let path = path.display();
                Error::invalid(format!(
                    "{option}: can't use {path} ({cause}); give the real path of an existing file or folder"
                ))
            })
        };
        let mut writable =
            sandbox.write.iter().map(|path| real("sandbox.write", path)).collect::<Result<Vec<_>, _>>()?;
        let readable = sandbox.read.iter().map(|path| real("sandbox.read", path)).collect::<Result<_, _>>()?;
        let project = real("cwd", cwd)?;
        if holds_home(&project) && !writable.contains(&project) {
            return Err(Error::invalid(format!(
                "cwd: a sandbox in {} would leave the home folder open; give it a folder of its own with cwd (--cwd)",
                project.display()
            )));
        }
        writable.push(project.clone());
        Ok(Self { writable, readable, project })
    }
}

/// Agents often start their servers in `/` or the home folder.
pub(crate) fn holds_home(real: &Path) -> bool {
    std::env::home_dir().and_then(|home| home.canonicalize().ok()).unwrap_or("/".into()).starts_with(real)
}

/// What the user's own programs would find their settings by. A `HOME` in `env` is for cells, and may be theirs to write.
fn users_environment(options: &Options) -> Env {
    let given = options.env.iter().filter(|(name, _)| *name != "HOME");
    options.inherited_env.iter().chain(given).map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// Each as its folder has it, and as what it leads to if it is a link.
fn real_paths<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> impl Iterator<Item = PathBuf> {
    let own_name = |path: &Path| Some(links::resolve(path.parent()?, &[]).ok()?.join(path.file_name()?));
    paths
        .filter_map(|path| std::path::absolute(path).ok())
        .flat_map(move |path| [own_name(&path), links::resolve(&path, &[]).ok()])
        .flatten()
}

/// Fails if cells could read one that must stay secret.
fn hidden_files(
    options: &Options,
    system: &System,
    writable: &[PathBuf],
    readable: &[PathBuf],
) -> Result<Vec<PathBuf>, Error> {
    let real = |files: &[PathBuf]| {
        let found = files.iter().filter_map(|file| file.canonicalize().ok()).filter(|file| file.is_file());
        found.filter(|file| !writable.contains(file) && !readable.contains(file)).collect::<Vec<_>>()
    };
    let secret = real(&options.secret_files);
    if system.can_hide() {
        // npm keeps its global settings inside Node's installation.
        let prefixes = ["/usr".into(), "/usr/local".into()].into_iter().chain(std::env::var_os("CONDA_PREFIX"));
        let npm =
            prefixes.map(|prefix| Path::new(&prefix).join("etc/npmrc")).filter(|file| grants::has_credential(file));
        return Ok([secret, real(&options.protected_files), real(&npm.collect::<Vec<_>>())].concat());
    }
    match secret.iter().find(|file| is_inside(file, writable) || is_inside(file, readable)) {
        Some(file) => Err(Error::invalid(format!(
            "{} may hold secrets, and on this system the sandbox can't hide a file in a folder that cells can read; move it out of there",
            file.display()
        ))),
        None => Ok(secret),
    }
}

/// The first is for the host's files, and the last for the cells'.
///
/// A kernel can do anything in its private folders, so the host's files must be elsewhere. If there is no such place,
/// the folder that they are in is not made private.
fn make_places(private_folders: &mut Vec<PathBuf>) -> io::Result<Vec<TemporaryFolder>> {
    let make = |parent: &Path| TemporaryFolder::new(parent, "evalcell-");
    let usual = std::env::temp_dir().canonicalize()?;
    if is_inside(&usual, private_folders)
        && let Ok(other) = Path::new(LASTING_TMP).canonicalize()
        && !is_inside(&other, private_folders)
        && let Ok(place) = make(&other)
    {
        let is_chosen = !private_folders.contains(&usual);
        return [Ok(place)].into_iter().chain(is_chosen.then(|| make(&usual))).collect();
    }
    private_folders.retain(|folder| !usual.starts_with(folder));
    Ok(vec![make(&usual)?])
}

pub(crate) fn no_folder(cause: &io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("the session's temporary folder can't be created ({cause}); check TMPDIR"))
}
