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
    takes_stdin: true,
};

fn child(launch: &Launch) -> ChildSpec {
    let project = launch.config.workspace.project();
    let program = project.python_environment(launch.env());
    let is_local = program.as_ref().is_some_and(|program| program.starts_with(launch.cwd().join(".venv")));
    let spec = ChildSpec::new(program.unwrap_or("python3".into()))
        .refused(is_local.then(|| project.distrust(launch.env())).flatten())
        .args(["-c", include_str!("../../../kernels/python/boot.py")])
        .install_hint("install Python 3.9 or later, or name it with kernels.python.command (--python)");
    match cache(launch).as_deref().and_then(Path::parent) {
        Some(folder) => spec.read(folder),
        None => spec,
    }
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
    let (sandbox, project) = (launch.config.sandbox(), launch.config.workspace.project());
    let is_distrusted = project.distrust(launch.env()).is_some();
    json!({
        "cache": cache(launch).as_deref().and_then(Path::to_str),
        "sandboxed": sandbox.is_some(),
        "scratch": sandbox.and_then(|sandbox| sandbox.scratch.to_str()),
        "ahead": sandbox.and_then(|sandbox| sandbox.programs.to_str()),
        "reload_modules": launch.config.options.reload_modules,
        "rich_mark": launch.config.options.rich_mark,
        "notebook_output": launch.config.options.notebook_output,
        // The folder whose `.venv` the kernel takes up once it is there. A session's forks share it.
        "project": sandbox.filter(|sandbox| sandbox.can_install() || project.has_layer()).and_then(|sandbox| sandbox.project.to_str()),
        // With no sandbox, the folder whose `.venv` may take the packages of a Python that refuses them.
        "own_project": launch.cwd().to_str().filter(|_| sandbox.is_none() && !is_distrusted),
        "pip": crate::sandbox::PIP,
    })
}
