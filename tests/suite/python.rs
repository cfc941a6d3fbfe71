//! The tests whose client is written in Python. Each runs one file of `tests/python` under pytest.

use std::process::Command;

use libtest_mimic::Trial;

use crate::support::PROGRAM;

const FILES: &[(&str, &str)] = &[
    ("client", "python+pytest+numpy"),
    ("driver", "python+pytest"),
    ("imports", "python+pytest"),
    ("rich", "python+pytest+numpy+pandas+polars+pyarrow+PIL+pydantic"),
    ("javascript_names", "python+node+bun+pytest"),
    ("javascript_meaning", "python+node+bun+pytest"),
    ("bash_groups", "python+bash+pytest"),
    ("bash_meaning", "python+bash+pytest"),
    ("bash_start", "python+bash+pytest"),
    ("bash_unwinding", "python+bash+pytest"),
    ("meaning", "python+node+bun+bash+pytest"),
    ("frameworks", "python+pytest+dspy+smolagents+pandas+PIL"),
    ("backends", "python+pytest+pydantic_ai+deepagents+inspect_ai+agents+matplotlib"),
    ("backend_suites", "python+pytest+pydantic_ai+deepagents+inspect_ai+langchain_tests"),
    ("clients", "python+node+bun+bash+pytest+tsc"),
    ("http", "python+node+bash+pytest+mcp+numpy+tqdm+sandbox_fusion+mcp-server-everything"),
    ("commands", "python+bash+pytest"),
    ("templates", "python+pytest+mcp+numpy+pandas+matplotlib"),
    ("shared_folder", "python+bash+pytest"),
    ("database_histories", "python+bash+pytest"),
    ("history", "python+node+bun+bash+pytest+nbclient+ipykernel+pandas+matplotlib+duckdb"),
    ("merge", "python+node+bash+pytest+duckdb"),
    ("install", "python+node+bun+bash+pytest+pip+trustme+uv"),
    ("network", "python+node+bash+pytest+trustme"),
    ("workspace", "python+node+bash+pytest"),
    ("ray", "python+pytest+ray"),
    ("mcp", "python+node+bun+pytest+mcp+pandas+matplotlib+polars+duckdb+sklearn"),
    ("resume", "python+node+bun+pytest+pandas+polars+duckdb+sklearn"),
    ("restarts", "python+node+bun+bash+pytest+numpy"),
    ("crashes", "python+pytest+duckdb"),
    ("script_end", "python+node+bun+bash+pytest+pyarrow"),
    ("mcp_client", "python+node+pytest+trustme"),
    ("gateway", "python+node+pytest+mcp+PIL+mcp-server-everything+mcp-server-filesystem+mcp-server-memory"),
    ("agent_files", "python+pytest"),
    ("hosts", "python+node+pytest+pandas+PIL+mcp-server-everything"),
    ("login", "python+pytest"),
    ("notebooks", "python+node+pytest+nbclient+ipykernel+pandas+matplotlib"),
    ("text_notebooks", "python+bash+pytest+jupytext"),
    ("jupyter", "python+pytest+mcp+nbformat+ipykernel+deno+matplotlib"),
    (
        "docs",
        "python+node+bash+pytest+mcp+matplotlib+polars+smolagents+dspy+pydantic_ai+deepagents+inspect_ai+mcp-server-filesystem",
    ),
    ("repl", "python+node+bun+pytest+pexpect"),
];

inventory::submit!(crate::Trials(all));

fn all() -> Vec<Trial> {
    let trial = |&(name, needs): &(&'static str, &str)| {
        crate::trial("python", name, Some(needs), move || {
            let runs_framework = matches!(name, "frameworks" | "backends" | "backend_suites" | "docs");
            let apart: &[_] = if runs_framework {
                &["bash", "-c", r#"source scripts/tools.sh && offline "$@""#, "bash"]
            } else {
                &[]
            };
            let mut pytest = Command::new("env");
            pytest.args(apart).arg("python3");
            pytest
                .args(["-m", "pytest", "-q", &format!("tests/python/test_{name}.py")])
                .env("EVALCELL_PROGRAM", PROGRAM);
            let ran = pytest.current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
            assert!(ran.status.success(), "{}", String::from_utf8_lossy(&[ran.stdout, ran.stderr].concat()));
        })
    };
    FILES.iter().map(trial).collect()
}

#[apply(trial!)]
fn each_python_file_is_run() {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python")).unwrap();
    for file in folder.map(|entry| entry.unwrap().file_name().into_string().unwrap()) {
        let Some(name) = file.strip_prefix("test_").and_then(|rest| rest.strip_suffix(".py")) else { continue };
        // `scripts/check` runs that one by itself.
        assert!(name == "package" || FILES.iter().any(|(listed, _)| *listed == name), "{file}");
    }
}

#[apply(trial!)]
#[each(["python+node"])]
fn a_program_written_against_the_first_release_still_works(_: &str) {
    let mut program = Command::new("python3");
    program.arg("tests/released/program.py").env("EVALCELL", PROGRAM).current_dir(env!("CARGO_MANIFEST_DIR"));
    let ran = crate::support::Ran::of(program.env("PYTHONPATH", concat!(env!("CARGO_MANIFEST_DIR"), "/python")));
    assert_eq!(ran.code, 0, "{}{}", ran.stdout, ran.stderr);
}
