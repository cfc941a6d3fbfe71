//! The integration tests. Each runs once for each kernel that it names.

#[macro_use(apply)]
extern crate macro_rules_attribute;

/// Makes a function a test. With `#[each(KERNELS)]` it runs once for each, and is skipped for one that is missing.
///
/// A name such as `python+pandas` needs both.
macro_rules! trial {
    ($(#[doc = $doc:literal])* fn $name:ident() $body:block) => {
        $(#[doc = $doc])*
        fn $name() $body
        inventory::submit!(crate::Trials(|| vec![crate::trial(module_path!(), stringify!($name), None, $name)]));
    };
    ($(#[doc = $doc:literal])* #[each($kernels:expr)] fn $name:ident $params:tt $body:block) => {
        $(#[doc = $doc])*
        fn $name $params $body
        inventory::submit!(crate::Trials(|| {
            $kernels.map(|kernel| crate::trial(module_path!(), stringify!($name), Some(kernel), move || $name(kernel))).into()
        }));
    };
}

mod cli;
#[path = "../common/mod.rs"]
mod common;
mod conformance;
mod custom;
mod data;
mod embedding;
mod javascript;
mod layout;
mod library;
mod mcp;
mod misbehaving;
mod named;
mod orphans;
mod protocol;
mod python;
mod redaction;
mod render;
mod runtimes;
mod sandbox;
mod serve;
mod state;
mod strain;
mod support;
mod tools;

use libtest_mimic::{Arguments, Trial};

struct Trials(fn() -> Vec<Trial>);

inventory::collect!(Trials);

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
    let is_selected = !ARGUMENTS.is_filtered_out(&trial) || ARGUMENTS.ignored;
    trial.with_ignored_flag(is_selected && kernel.is_some_and(|needs| needs.split('+').any(common::is_missing)))
}

static ARGUMENTS: std::sync::LazyLock<Arguments> = std::sync::LazyLock::new(Arguments::from_args);

fn main() {
    // The suite is also a host that is its own `out_of_process` worker.
    if std::env::args().skip(1).eq(["worker"]) {
        return evalcell::run_worker().unwrap();
    }
    let mut trials: Vec<_> = inventory::iter::<Trials>.into_iter().flat_map(|trials| trials.0()).collect();
    trials.sort_by(|a, b| a.name().cmp(b.name()));
    let twice = trials.windows(2).find(|pair| pair[0].name() == pair[1].name());
    assert!(twice.is_none(), "two tests have one name: {twice:?}");
    libtest_mimic::run(&ARGUMENTS, trials).exit();
}
