//! Each case of `tests/conformance`, in each of its kernels, through `evalcell conformance`.

use std::env::consts::{ARCH, OS};
use std::path::Path;
use std::process::Command;

use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::common::KERNELS;
use crate::support::PROGRAM;

inventory::submit!(crate::Trials(all));

fn all() -> Vec<Trial> {
    let mut files: Vec<_> = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/conformance")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    files.sort();
    let mut trials = Vec::new();
    for file in files {
        let suite: Value = toml::from_str(&std::fs::read_to_string(&file).unwrap()).unwrap();
        let module = format!("conformance::{}", file.file_stem().unwrap().display());
        for case in suite["case"].as_array().unwrap() {
            let name = case["name"].as_str().unwrap();
            let named = case.get("kernels").or(suite.get("kernels")).cloned().unwrap_or(json!(KERNELS));
            let platform = case.get("platform").or(suite.get("platform")).and_then(Value::as_str);
            let is_for_here = format!("{OS}-{ARCH}").starts_with(platform.unwrap_or_default());
            let has_bash = case["steps"].as_array().unwrap().iter().any(|step| step.get("bash").is_some());
            let named = named.as_array().unwrap().iter().map(|kernel| kernel.as_str().unwrap());
            for kernel in named.chain(has_bash.then_some("bash")) {
                let mut command = Command::new(PROGRAM);
                command.args(["conformance", "--lang", kernel, "--filter", name]).arg(&file);
                let packages = case["needs"].as_array().into_iter().flatten().map(|name| name.as_str().unwrap());
                let needs = [kernel].into_iter().chain(packages).collect::<Vec<_>>().join("+");
                let trial = crate::trial(&module, name, Some(&needs), move || {
                    let ran = command.output().unwrap();
                    assert!(
                        ran.status.success(),
                        "{}{}",
                        String::from_utf8_lossy(&ran.stdout),
                        String::from_utf8_lossy(&ran.stderr)
                    );
                });
                trials.push(if is_for_here { trial } else { trial.with_ignored_flag(true) });
            }
        }
    }
    trials
}
