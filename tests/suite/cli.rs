//! `evalcell eval` and its neighbours, as a shell runs them.

use std::io::Read;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::Value;

use crate::common::{KERNELS, kill};
use crate::support::{PROGRAM, Program, Ran};

/// Runs the program in a new folder that has `files`. Its input is the one named `-`.
fn run(args: &[&str], files: &[(&str, &[u8])]) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        std::fs::write(folder.path().join(name), bytes).unwrap();
    }
    let stdin = std::fs::File::open(folder.path().join("-")).map_or_else(|_| Stdio::null(), Stdio::from);
    Ran::of(Command::new(PROGRAM).args(args).current_dir(&folder).stdin(stdin))
}

#[apply(trial!)]
fn quickjs_needs_no_interpreter() {
    let ran = Command::new(PROGRAM)
        .args(["eval", "const x = 40", "x + 2"])
        .env_clear()
        .env("PATH", "/nowhere")
        .output()
        .unwrap();
    assert_eq!((ran.status.code(), &*ran.stdout, &*ran.stderr), (Some(0), &b"42\n"[..], &b""[..]));
}

#[apply(trial!)]
#[each(["python"])]
fn arguments_and_files_run_in_order_in_the_files_language(_: &str) {
    let ran =
        run(&["eval", "n = 2", "-f", "more.py", "-1", "n"], &[("more.py", b"n **= 3; print('no newline', end='')")]);
    assert_eq!((ran.code, &*ran.stdout), (0, "no newline\n-1\n8\n"));
}

#[apply(trial!)]
fn standard_input_is_one_cell() {
    assert_eq!(run(&["eval", "--lang", "TS"], &[("-", b"const f = <T>(v: T) => v\nf<number>(7)\n")]).stdout, "7\n");
}

#[apply(trial!)]
fn each_status_has_its_exit_code() {
    for (args, code, said) in [
        (&["throw new Error('mine')", "console.log('after')"][..], 1, "Error: mine"),
        (&["--lang", "cobol", "1"], 2, "python"),
        (&["-f", "missing.js"], 2, "missing.js"),
        (&["--lang", "python", "--python", "./no-python", "1"], 2, "no-python"),
        (&["--timeout", "soon", "1"], 2, "500ms"),
        (&["--max-source-bytes", "1", "11"], 3, "max_source_bytes"),
        (&["--timeout", "50ms", "for (;;) {}"], 124, "Timeout"),
    ] {
        let ran = run(&[&["eval"], args].concat(), &[]);
        assert!(
            ran.code == code && ran.stdout.is_empty() && ran.stderr.contains(said),
            "{args:?}: {} {}",
            ran.code,
            ran.stderr
        );
    }
}

#[apply(trial!)]
fn keep_going_runs_the_rest_and_json_has_one_outcome_a_line() {
    let ran = run(&["eval", "--json", "--keep-going", "nope", "console.log(1); null"], &[]);
    let outcomes: Vec<evalcell::Outcome> = ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!((ran.code, outcomes.len(), &*outcomes[1].stdout), (1, 2, "1\n"));
    assert_eq!(outcomes[1].value.as_ref().unwrap().json, Some(Value::Null));
}

#[apply(trial!)]
fn all_output_passes_through_whatever_the_bound() {
    let ran = run(&["eval", "--max-stdout-bytes", "5", "console.log('x'.repeat(1e6)); console.error('e')"], &[]);
    assert_eq!((ran.stdout.len(), &*ran.stderr), (1_000_001, "e\n"));
}

#[apply(trial!)]
#[each(["python"])]
fn files_run_however_an_editor_saved_them(_: &str) {
    let text = "s = '''é\r\n'''\r\ns\r\n";
    let utf16 = |mark: &str, bytes: fn(u16) -> [u8; 2]| {
        format!("{mark}{text}").encode_utf16().flat_map(bytes).collect::<Vec<_>>()
    };
    for bytes in [
        format!("\u{feff}{text}").into_bytes(),
        utf16("\u{feff}", u16::to_le_bytes),
        utf16("\u{feff}", u16::to_be_bytes),
        b"#!/usr/bin/python\n# -*- coding: latin-1 -*-\n'\xe9\\n'".to_vec(),
        b"# coding=cp1252\r'\xe9\\n'".to_vec(),
    ] {
        let ran = run(&["eval", "-f", "saved.py"], &[("saved.py", &bytes)]);
        assert_eq!(ran.stdout, "'é\\n'\n", "{bytes:?}: {}", ran.stderr);
    }
}

#[apply(trial!)]
fn another_encoding_is_named_and_nothing_runs() {
    for (name, bytes, said) in [
        ("a.js", &b"1\n'\xe9'"[..], "line 2 is not valid UTF-8"),
        ("a.js", b"\xff\xfe\0\0\x31\0\0\0", "UTF-32"),
        ("a.js", b"1\0+\x001\0", "UTF-16 with no byte order mark"),
        ("a.py", b"# coding: ebcdic\n1", "ebcdic"),
    ] {
        let ran = run(&["eval", "1", "-f", name], &[(name, bytes)]);
        assert!(ran.code == 2 && ran.stdout.is_empty() && ran.stderr.contains(said), "{}", ran.stderr);
    }
}

#[apply(trial!)]
fn flags_override_the_config_file() {
    let config = [("e.toml", "\u{feff}max_source_bytes = 1\r\n".as_bytes()), ("typo.toml", b"timeout = 5")];
    assert_eq!(run(&["eval", "--config", "e.toml", "11"], &config).code, 3);
    assert_eq!(run(&["eval", "--config", "e.toml", "--max-source-bytes", "2", "11"], &config).code, 0);
    assert!(run(&["eval", "--config", "typo.toml", "1"], &config).stderr.contains("timeout_ms"));
}

#[apply(trial!)]
#[each(KERNELS)]
fn ctrl_c_cancels_the_cell_and_stops(kernel: &str) {
    let spin = if kernel == "python" { "print('in')\nwhile True: pass" } else { "console.log('in'); for (;;) {}" };
    let mut program = Program::start(&["eval", "--keep-going", "--lang", kernel, spin, "'next'"]);
    assert_eq!(program.line(), "in\n");
    kill(program.child.id(), Signal::INT);
    assert_eq!((program.exit_code(), &*program.line()), (Some(130), ""));
}

#[apply(trial!)]
fn a_closed_pipe_is_a_quiet_exit() {
    let mut program = Program::start(&["eval", "--timeout", "0", "for (;;) console.log('y')"]);
    assert_eq!(program.line(), "y\n");
    program.stdout = None;
    let mut stderr = String::new();
    program.child.stderr.take().unwrap().read_to_string(&mut stderr).unwrap();
    assert_eq!((program.exit_code(), &*stderr), (Some(0), ""));
}

#[apply(trial!)]
fn kernels_says_why_one_is_unavailable() {
    let listed: Value = serde_json::from_str(&run(&["kernels", "--json", "--node", "false"], &[]).stdout).unwrap();
    let quickjs = &listed["kernels"][0];
    let node = &listed["kernels"][2];
    assert!(quickjs["available"] == true && quickjs["version"].is_string(), "{quickjs}");
    assert!(node["available"] == false && node["reason"].as_str().unwrap().contains("exit code 1"), "{node}");
    assert!(run(&["kernels", "--bun", "no-bun"], &[]).stdout.contains("`no-bun` is not on PATH"));
}

#[apply(trial!)]
fn a_failed_case_is_shown_and_fails_the_run() {
    let cases = b"[[case]]\nname = 'wrong on purpose'\nsteps = [{ code = '1 + 1', want.value.json = 3 }]";
    let ran = run(&["conformance", "--lang", "js", "mine.toml"], &[("mine.toml", cases)]);
    assert!(
        ran.code == 1
            && ran.stdout.contains("step 1: want value.json 3, got 2")
            && ran.stdout.contains("0 passed, 1 failed"),
        "{}",
        ran.stdout
    );
}
