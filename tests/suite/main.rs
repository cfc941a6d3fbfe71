//! The integration tests. Each runs once for each kernel that it names.

/// Lists a module's tests. `name(kernel)` runs for each listed kernel, which must be installed.
macro_rules! tests {
    ($($name:ident $(for $kernels:expr)?,)*) => {
        pub fn all() -> Vec<libtest_mimic::Trial> {
            [$(tests!(@trials $name $(, $kernels)?)),*].into_iter().flatten().collect()
        }
    };
    (@trials $name:ident) => {
        vec![crate::trial(module_path!(), stringify!($name), None, $name)]
    };
    (@trials $name:ident, $kernels:expr) => {
        Vec::from($kernels.map(|kernel| crate::trial(module_path!(), stringify!($name), Some(kernel), move || $name(kernel))))
    };
}

mod cli;
#[path = "../common/mod.rs"]
mod common;
mod conformance;
mod custom;
mod javascript;
mod library;
mod mcp;
mod misbehaving;
mod named;
mod orphans;
mod python;
mod render;
mod sandbox;
mod serve;
mod state;
mod support;
mod tools;

use libtest_mimic::{Arguments, Trial};

fn trial(module: &str, name: &str, kernel: Option<&str>, test: impl FnOnce() + Send + 'static) -> Trial {
    let name = format!(
        "{}::{name}{}",
        module.trim_start_matches("suite::"),
        kernel.map(|kernel| format!(" [{kernel}]")).unwrap_or_default()
    );
    let trial = Trial::test(name, || {
        test();
        Ok(())
    });
    trial.with_ignored_flag(kernel.is_some_and(|needs| needs.split('+').any(common::is_missing)))
}

fn main() {
    let modules = [
        cli::all,
        conformance::all,
        custom::all,
        javascript::all,
        library::all,
        mcp::all,
        misbehaving::all,
        named::all,
        orphans::all,
        python::all,
        render::all,
        sandbox::all,
        serve::all,
        state::all,
        tools::all,
    ];
    libtest_mimic::run(&Arguments::from_args(), modules.into_iter().flat_map(|all| all()).collect()).exit();
}
