//! How Python is found and started.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

use crate::api::options::{Env, time_limit, variable};
use crate::config::Config;
use crate::kernel::calls::Data;
use crate::kernel::driver::{Driver, DriverKernel, Force};
use crate::kernel::{ChildSpec, Launch};
use crate::lang::BuiltIn;
use crate::workspace::Wish;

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
    template: Some(kernel_template),
};

/// Has even the first kernel start from a template, which is how the cases are run on copies.
const EAGER_TEMPLATES: &str = "EVALCELL_EAGER_TEMPLATES";
const BOOT_ARGS: [&str; 2] = ["-c", include_str!("../../../kernels/python/boot.py")];

fn child(launch: &Launch) -> ChildSpec {
    let project = launch.config.workspace.project();
    let program = project.python_environment(launch.env());
    let is_local = program.as_ref().is_some_and(|program| program.starts_with(launch.cwd().join(".venv")));
    let spec = ChildSpec::new(program.unwrap_or("python3".into()))
        .refused(is_local.then(|| project.distrust(launch.env())).flatten())
        .args(BOOT_ARGS)
        .install_hint("install Python 3.9 or later, or name it with kernels.python.command (--python)");
    match cache(launch.env()).as_deref().and_then(Path::parent) {
        Some(folder) => spec.read(folder),
        None => spec,
    }
}

/// The start of the path of the driver's cached bytecode. It changes with the source.
fn cache(env: &Env) -> Option<PathBuf> {
    static DIGEST: LazyLock<u32> = LazyLock::new(|| {
        let mut digest = crc32fast::Hasher::new();
        for (_, source) in MODULES {
            digest.update(source.as_bytes());
        }
        digest.finalize()
    });
    let folder = |name| variable(env, name).map(PathBuf::from).filter(|path| path.is_absolute());
    let home = folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")))?;
    Some(home.join(format!("evalcell/driver-{:08x}", *DIGEST)))
}

fn kernel_template(launch: &Launch, program: &Path) -> Wish {
    let options = &launch.config.options;
    let mut wish = template(&launch.config, program, launch.env().clone(), &options.preload);
    wish.settings["sandboxed"] = options.sandbox.is_some().into();
    wish.settings["reload_modules"] = options.reload_modules.into();
    wish.settings["notebook_output"] = options.notebook_output.into();
    wish
}

/// Whether a script should find NumPy imported. One that sets its environment or its limits may mean those for NumPy.
pub(crate) fn wants_numpy(script: &str) -> bool {
    script.contains("numpy") && !["environ", "putenv", "setrlimit"].iter().any(|word| script.contains(word))
}

/// The template whose copies each run one script.
pub(crate) fn script_template(config: &Config, program: &Path, env: Env) -> Wish {
    let mut wish = template(config, program, env, &config.options.preload);
    wish.settings["template"]["is_for_scripts"] = true.into();
    Wish { is_eager: true, ..wish }
}

fn template(config: &Config, program: &Path, env: Env, preload: &[String]) -> Wish {
    let cache = cache(&env);
    Wish {
        program: program.into(),
        boot_args: BOOT_ARGS,
        probe_args: ["-S", "-c", include_str!("../../../kernels/python/search_path.py")],
        settings: json!({
            "cache": cache.as_deref().and_then(Path::to_str),
            "template": {"preload": preload, "is_for_scripts": false},
        }),
        modules: MODULES,
        readable: Vec::from_iter(cache.as_deref().and_then(Path::parent).map(Into::into)),
        env,
        user: config.options.inherited_env.clone(),
        is_eager: std::env::var_os(EAGER_TEMPLATES).is_some(),
        start_limit: time_limit(config.options.start_timeout_ms),
    }
}

fn settings(launch: &Launch) -> Value {
    let (sandbox, project) = (launch.config.sandbox(), launch.config.workspace.project());
    let is_distrusted = project.distrust(launch.env()).is_some();
    json!({
        "cache": cache(launch.env()).as_deref().and_then(Path::to_str),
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
