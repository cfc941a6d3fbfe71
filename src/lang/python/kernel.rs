//! How Python is found and started.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};

use crate::api::options::variable;
use crate::kernel::calls::Data;
use crate::kernel::driver::{Driver, DriverKernel, Force};
use crate::kernel::{ChildSpec, Launch};
use crate::lang::BuiltIn;

const MODULES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/python_modules.rs"));

pub(in crate::lang) static KERNEL: BuiltIn = BuiltIn {
    name: "python",
    aliases: &["py", "python3"],
    typescript_aliases: &[],
    language: &super::LANGUAGE,
    make: |_| Arc::new(DriverKernel::new(&DRIVER)),
    download: Some(|config, python, requirements| Box::pin(super::pip::download(config, python, requirements))),
};

static DRIVER: Driver = Driver {
    language: "python",
    instructions: "Top-level `await`, `!command` and `%pip install NAME` work. Standard input is empty.",
    child,
    skips_shim: true,
    modules: MODULES,
    settings,
    force: Force::Signal,
    encode: Data::plain,
    compiler: None,
    // `kernels/python/native/README.md` says what it is for.
    copy_helper: Some(include_str!(concat!(env!("OUT_DIR"), "/native.hex"))),
    limits_memory: false,
};

fn child(launch: &Launch) -> ChildSpec {
    let spec = ChildSpec::new(python_environment(launch).unwrap_or("python3".into()))
        .args(["-c", include_str!("../../../kernels/python/boot.py")])
        .install_hint("install Python 3.9 or later, or name it with kernels.python.command (--python)");
    match cache(launch).as_deref().and_then(Path::parent) {
        Some(folder) => spec.read(folder),
        None => spec,
    }
}

fn python_environment(launch: &Launch) -> Option<PathBuf> {
    let local = (!has_layer(launch)).then(|| ".venv".into());
    let folders = [variable(launch.env(), "VIRTUAL_ENV"), local, variable(launch.env(), "CONDA_PREFIX")];
    let folders = folders.into_iter().flatten().filter(|folder| !folder.is_empty());
    folders
        .flat_map(|folder| ["bin/python3", "bin/python"].map(|program| launch.cwd().join(&folder).join(program)))
        .find(|path| path.is_file())
}

/// Whether `.venv` only adds packages to another environment, as `magics/packages.py` marks it. A sandbox can read
/// that one only if the kernel runs its interpreter.
fn has_layer(launch: &Launch) -> bool {
    launch.config.sandbox().is_some() && launch.cwd().join(".venv/evalcell-layer").is_file()
}

/// The start of the path of the driver's cached bytecode. It changes with the source.
fn cache(launch: &Launch) -> Option<PathBuf> {
    let folder = |name| variable(launch.env(), name).map(PathBuf::from).filter(|path| path.is_absolute());
    let home = folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")))?;
    let mut digest = crc32fast::Hasher::new();
    for (_, source) in MODULES {
        digest.update(source.as_bytes());
    }
    Some(home.join(format!("evalcell/driver-{:08x}", digest.finalize())))
}

fn settings(launch: &Launch) -> Value {
    let sandbox = launch.config.sandbox();
    json!({
        "cache": cache(launch).as_deref().and_then(Path::to_str),
        "sandboxed": sandbox.is_some(),
        "scratch": sandbox.and_then(|sandbox| sandbox.scratch.to_str()),
        "reload_modules": launch.config.options.reload_modules,
        "rich_mark": launch.config.options.rich_mark,
        "notebook_output": launch.config.options.notebook_output,
        // If the host downloads packages for `%pip`: the folder whose `.venv` a session's forks share.
        "project": sandbox.and_then(|sandbox| Some(sandbox.installer.as_ref()?.project.display().to_string())),
        "run_pip": super::pip::RUN_PIP,
        "has_layer": has_layer(launch),
    })
}
