//! Finds and reads kernelspecs, in the folders where Jupyter looks. Every function blocks briefly.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use jupyter_protocol::JupyterKernelspec;
use serde_json::{Map, Value};

use crate::api::error::{Error, ErrorKind};
use crate::api::options::variable;
use crate::config::Config;
use crate::kernel::{ChildSpec, Launch, find_on_path};

const FILE: &str = "kernel.json";
const MAX_FILE_BYTES: u64 = 1 << 20;
/// In one folder.
const MAX_SPECS: usize = 256;

pub(super) struct Spec {
    folder: PathBuf,
    json: JupyterKernelspec,
}

/// The folder of each kernelspec, by its name.
pub(super) fn installed(config: &Config) -> BTreeMap<String, PathBuf> {
    let mut found = BTreeMap::new();
    for folder in data_folders(config) {
        let entries = folder.join("kernels").read_dir().into_iter().flatten().flatten().take(MAX_SPECS);
        for entry in entries.filter(|entry| entry.path().join(FILE).is_file()) {
            found.entry(entry.file_name().to_string_lossy().to_lowercase()).or_insert(entry.path());
        }
    }
    found
}

/// The first has precedence.
fn data_folders(config: &Config) -> Vec<PathBuf> {
    let setting = |name| variable(&config.workspace.env, name).filter(|value| !value.is_empty());
    let folder = |name| setting(name).map(PathBuf::from);
    let home = folder("HOME").unwrap_or_default();
    let usual = if cfg!(target_os = "macos") {
        home.join("Library/Jupyter")
    } else {
        folder("XDG_DATA_HOME").unwrap_or(home.join(".local/share")).join("jupyter")
    };
    let shared = |prefix: PathBuf| prefix.join("share/jupyter");
    let local = config.workspace.project().distrust(&config.workspace.env).is_none().then(|| ".venv".into());
    let environments = [folder("VIRTUAL_ENV"), local, folder("CONDA_PREFIX")];
    let mut folders: Vec<_> = std::env::split_paths(&setting("JUPYTER_PATH").unwrap_or_default()).collect();
    folders.retain(|folder| !folder.as_os_str().is_empty());
    folders.extend(environments.into_iter().flatten().map(shared));
    folders.push(folder("JUPYTER_DATA_DIR").unwrap_or(usual));
    folders.extend(installations(config).into_iter().chain(["/usr/local".into(), "/usr".into()]).map(shared));
    folders.push(folder("IPYTHONDIR").unwrap_or(home.join(".ipython")));
    folders.into_iter().map(|folder| config.workspace.cwd.join(folder)).collect()
}

/// Where the session's Python, and any `jupyter` on `PATH`, are installed.
fn installations(config: &Config) -> Vec<PathBuf> {
    let given = config.options.kernels.get("python").and_then(|python| python.command.as_ref()?.words().first());
    let programs = given.map(String::as_str).into_iter().chain(["jupyter", "python3"]);
    let mut prefixes = Vec::new();
    for program in programs.filter_map(|program| find_on_path(program, &config.workspace.env, &config.workspace.cwd)) {
        let Some(prefix) = program.ancestors().nth(2) else { continue };
        prefixes.push(prefix.into());
        // Only a slow run of a version manager's shim would tell which version it means.
        if program.parent().is_some_and(|folder| folder.ends_with("shims")) {
            let versions = prefix.join("versions").read_dir().into_iter().flatten().flatten().take(MAX_SPECS);
            let mut versions: Vec<_> = versions.map(|entry| entry.path()).collect();
            versions.sort();
            prefixes.extend(versions.into_iter().rev());
        }
    }
    prefixes
}

impl Spec {
    pub(super) fn find(name: &str, config: &Config) -> Result<Self, Error> {
        let unavailable = |message| Error::new(ErrorKind::KernelUnavailable, message);
        let folder = installed(config).remove(name).ok_or_else(|| {
            unavailable(format!("no kernelspec is named `{name:.80}`; install one, or add its folder to JUPYTER_PATH"))
        })?;
        let file = folder.join(FILE);
        let json = read(&file).map_err(|cause| {
            unavailable(format!("{} can't be used ({cause}); fix it, or install the kernel again", file.display()))
        })?;
        // A sandbox opens the files of the program that it starts, so a cell must not get to choose that.
        let program = Path::new(&json.argv[0]);
        let is_planted = |path: &Path| config.sandbox().is_some_and(|sandbox| sandbox.exposes(path));
        if is_planted(&file) && program.components().count() > 1 && !is_planted(&config.workspace.cwd.join(program)) {
            let message = format!(
                "cells can change {}, and it names a program outside the sandbox; install the kernelspec elsewhere",
                file.display()
            );
            return Err(Error::new(ErrorKind::SandboxUnavailable, message));
        }
        Ok(Self { folder, json })
    }

    pub(super) fn language(&self) -> String {
        format!("{:.80}", self.json.language.to_lowercase())
    }

    pub(super) fn is_interrupted_by_message(&self) -> bool {
        self.json.interrupt_mode.as_ref().is_some_and(|mode| mode.eq_ignore_ascii_case("message"))
    }

    pub(super) fn child(&self, launch: &Launch, connection_file: &Path) -> ChildSpec {
        // The folder is `PREFIX/share/jupyter/kernels/NAME`.
        let prefix = self.folder.ancestors().nth(4).unwrap_or(&self.folder);
        let places = [("{connection_file}", connection_file), ("{resource_dir}", &self.folder), ("{prefix}", prefix)];
        let fill = |word: &String| {
            places.iter().fold(word.clone(), |word, (mark, path)| word.replace(mark, &path.to_string_lossy()))
        };
        let mut program = PathBuf::from(fill(&self.json.argv[0]));
        // Jupyter takes this to mean its own interpreter.
        if program.to_str().is_some_and(|name| name.starts_with("python")) {
            let own = [prefix.join("bin").join(&program), prefix.join("bin/python3")];
            program = own.into_iter().find(|path| path.is_file()).unwrap_or(program);
        }
        let hint = format!("install it, or fix {}", self.folder.join(FILE).display());
        let child = ChildSpec::new(program).args(self.json.argv[1..].iter().map(fill));
        let child = child.read(&self.folder).install_hint(hint);
        self.json.env.iter().flatten().fold(child, |child, (name, value)| child.env(name, expanded(value, launch)))
    }
}

fn read(path: &Path) -> io::Result<JupyterKernelspec> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    let mut fields: Map<String, Value> = serde_json::from_str(&crate::text::decode(&bytes, encoding_rs::UTF_8)?)?;
    for optional in ["display_name", "language"] {
        fields.entry(optional).or_insert("".into());
    }
    let spec: JupyterKernelspec = crate::api::json::typed(&fields.into()).map_err(io::Error::other)?;
    if spec.argv.is_empty() { Err(io::Error::other("it has no `argv`")) } else { Ok(spec) }
}

/// Fills in each `$NAME` and `${NAME}` that is set, and makes one dollar of two, as Jupyter does.
///
/// In a sandbox the host's variables may be secrets, so only `PATH` is filled in.
fn expanded(value: &str, launch: &Launch) -> String {
    let is_open = |name: &str| launch.config.sandbox().is_none() || name == "PATH" || launch.env().contains_key(name);
    let (mut text, mut rest) = (String::new(), value);
    while let Some((before, after)) = rest.split_once('$') {
        let bare = || {
            after.split_at(after.find(|each: char| !each.is_ascii_alphanumeric() && each != '_').unwrap_or(after.len()))
        };
        let (name, after_name) = after.strip_prefix('{').and_then(|inner| inner.split_once('}')).unwrap_or_else(bare);
        let known = variable(launch.env(), name).filter(|_| !name.is_empty() && is_open(name));
        text += before;
        text += &known.as_ref().map_or("$".into(), |known| known.to_string_lossy());
        rest = if known.is_some() { after_name } else { after.strip_prefix('$').unwrap_or(after) };
    }
    text + rest
}
