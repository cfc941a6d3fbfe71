//! What differs between the child kernels: how each is found, started and interrupted.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::api::error::{Error, ErrorKind};
use crate::api::options::{Env, variable};
use crate::kernel::Launch;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Driver {
    Python,
    Node,
    Bun,
    /// `evalcell worker`.
    QuickJs,
}

macro_rules! python_modules {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../../kernels/python/_evalcell/", $name, ".py")))),*]
    };
}

macro_rules! node_modules {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../../kernels/js/", $name, ".js")))),*]
    };
}

const PYTHON_MODULES: &[(&str, &str)] = python_modules![
    "__init__",
    "aio",
    "branch",
    "buffers",
    "bytecode",
    "calls",
    "cells",
    "copies",
    "descriptors",
    "display",
    "errors",
    "escapes",
    "harmless",
    "imports",
    "inherited",
    "interrupt",
    "jupyter",
    "keeper",
    "landlock",
    "libc",
    "libraries",
    "magics",
    "main",
    "mappings",
    "native",
    "notebook",
    "packages",
    "plain",
    "plots",
    "preview",
    "rebuild",
    "restore",
    "run_pip",
    "semaphores",
    "snapshot",
    "sources",
    "standby",
    "streams",
    "threads",
    "tools",
    "variables",
    "wire"
];
const NODE_MODULES: &[(&str, &str)] = node_modules![
    "cells",
    "display",
    "errors",
    "plain",
    "tools",
    "process/bun",
    "process/inspector",
    "process/main",
    "process/node",
    "process/storage",
    "process/streams",
    "state/known",
    "state/restore",
    "state/save",
    "state/variables",
    "process/wire"
];

impl Driver {
    /// What follows the interpreter's command.
    fn args(self) -> &'static [&'static str] {
        const JS_BOOT: &str = include_str!("../../../kernels/js/process/boot.js");
        match self {
            Self::Python => &["-c", include_str!("../../../kernels/python/boot.py")],
            // Terminated code leaves the async id stack unbalanced, which Node would take as fatal.
            Self::Node => &["--no-force-async-hooks-checks", "-e", JS_BOOT],
            Self::Bun => &["--no-install", "-e", JS_BOOT],
            Self::QuickJs => &["worker"],
        }
    }

    pub(super) fn modules(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Python => PYTHON_MODULES,
            Self::Node | Self::Bun => NODE_MODULES,
            Self::QuickJs => &[],
        }
    }

    /// Where Python keeps the driver's bytecode. The name changes with the source.
    pub(super) fn cache(self, launch: &Launch) -> Option<PathBuf> {
        let folder = |name| {
            variable(launch.env(), name).map(PathBuf::from).filter(|path| self == Self::Python && path.is_absolute())
        };
        let home = folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")))?;
        let mut digest = crc32fast::Hasher::new();
        self.modules().iter().for_each(|(_, source)| digest.update(source.as_bytes()));
        Some(home.join(format!("evalcell/driver-{:08x}", digest.finalize())))
    }

    /// The command that the options give, if any.
    pub(super) fn given(self, launch: &Launch) -> Option<&[String]> {
        launch.command().or(launch.options.worker_command.as_deref().filter(|_| self == Self::QuickJs))
    }

    /// Whether the options or the environment name the interpreter, so that it is not searched for.
    pub(super) fn is_fixed(self, launch: &Launch) -> bool {
        self.given(launch).is_some() || variable(launch.env(), "VIRTUAL_ENV").is_some_and(|folder| !folder.is_empty())
    }

    /// How to run `program`. A sandbox opens the files of the one that was `found`, since a kernel may have named the other.
    pub(super) fn command(self, program: &Path, found: &Path, launch: &Launch) -> Result<Command, Error> {
        let mut command = Command::new(program);
        if let Some(cage) = &launch.options.cage {
            // A wrapper such as `env` names the interpreter among its arguments.
            let words = self.given(launch).into_iter().flatten().skip(1);
            let mut programs: Vec<_> =
                words.filter_map(|word| find_on_path(word, launch.env(), Some(launch.cwd()))).collect();
            programs.push(found.into());
            let cache = self.cache(launch);
            cage.confine(&mut command, &programs, launch.cwd(), cache.as_deref().and_then(Path::parent), launch.env())?;
        }
        command.args(self.given(launch).into_iter().flatten().skip(1)).args(self.args());
        command.current_dir(launch.cwd()).env("PWD", launch.cwd());
        for (name, value) in launch.env() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        Ok(command)
    }

    /// The program to run. It reads the file system.
    pub(super) fn locate(self, launch: &Launch) -> Result<PathBuf, Error> {
        let (usual, cure) = match self {
            Self::Python => {
                ("python3", "install Python 3.9 or later, or name it with kernels.python.command (--python)")
            }
            Self::Node => ("node", "install Node 20 or later, or name it with kernels.node.command (--node)"),
            Self::Bun => ("bun", "install Bun, or name it with kernels.bun.command (--bun)"),
            Self::QuickJs => ("evalcell", "install the evalcell program, or name it with worker_command"),
        };
        let given = self.given(launch).and_then(<[String]>::first);
        let environment = (self == Self::Python && given.is_none()).then(|| python_environment(launch)).flatten();
        let program = given.map_or(usual, String::as_str);
        environment.or_else(|| find_on_path(program, launch.env(), Some(launch.cwd()))).ok_or_else(|| {
            let fault = if program.contains('/') { "is missing or not executable" } else { "is not on PATH" };
            Error::new(ErrorKind::KernelUnavailable, format!("`{program}` {fault}; {cure}"))
        })
    }
}

fn python_environment(launch: &Launch) -> Option<PathBuf> {
    let folders = [variable(launch.env(), "VIRTUAL_ENV"), Some(".venv".into()), variable(launch.env(), "CONDA_PREFIX")];
    let folders = folders.into_iter().flatten().filter(|folder| !folder.is_empty());
    folders
        .flat_map(|folder| ["bin/python3", "bin/python"].map(|program| launch.cwd().join(&folder).join(program)))
        .find(|path| path.is_file())
}

pub(crate) fn find_on_path(program: &str, env: &Env, cwd: Option<&Path>) -> Option<PathBuf> {
    which::which_in(
        program,
        variable(env, "PATH").or_else(|| Some("/usr/bin:/bin".into())),
        cwd.unwrap_or(Path::new(".")),
    )
    .ok()
}
