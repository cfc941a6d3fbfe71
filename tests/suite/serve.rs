//! The JSON-RPC front.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{PROGRAM, Program};

fn eval(code: &str) -> Value {
    json!({"lang": "js", "code": code})
}

#[apply(trial!)]
fn a_bad_line_gets_an_error_and_the_next_is_served() {
    let deep = format!(
        r#"{{"id": 4, "method": "open", "params": {{"env": {}{}}}}}"#,
        "[".repeat(100_000),
        "]".repeat(100_000)
    );
    let unclosed = "[".repeat(100_000);
    let mut server = Program::start(&["serve"]);
    for (line, id, code, said) in [
        (&b"{oops"[..], json!(null), -32700, "not JSON"),
        (b"\xff\xfe", json!(null), -32700, "UTF-8"),
        (unclosed.as_bytes(), json!(null), -32700, "not JSON"),
        (b"[1, 2, 3, 4]", json!(null), -32600, "one JSON object"),
        (br#"{"id": {}, "method": "hello"}"#, json!(null), -32600, "`id`"),
        (br#"{"id": 1, "method": 5}"#, json!(1), -32600, "`method`"),
        (br#"{"id": "a", "method": "evil"}"#, json!("a"), -32601, "eval"),
        (br#"{"id": 2, "method": "eval", "params": ["js", "1"]}"#, json!(2), -32602, "by name"),
        (
            br#"{"id": 3, "method": "eval", "params": {"lang": "js", "code": "1", "timeout_ms": -1}}"#,
            json!(3),
            -32602,
            "timeout_ms",
        ),
        (br#"{"id": 3, "method": "open", "params": {"grace_ms": "soon"}}"#, json!(3), -32602, "grace_ms"),
        (deep.as_bytes(), json!(4), -32602, "recursion"),
        (
            br#"{"id": 5, "method": "eval", "params": {"lang": "cobol", "code": "1"}}"#,
            json!(5),
            -32000,
            "quickjs, python, node, bun",
        ),
    ] {
        server.write(&[line, b"\r\n\n"].concat());
        let reply = server.message();
        assert_eq!((&reply["id"], &reply["error"]["code"]), (&id, &json!(code)), "{reply}");
        assert!(
            reply["error"]["message"].as_str().unwrap().contains(said) && reply["error"]["data"]["kind"].is_string(),
            "{reply}"
        );
    }
    assert_eq!(server.ask("eval", eval("1"))["result"]["cell"], 1);
}

#[apply(trial!)]
fn a_line_past_the_limit_is_skipped() {
    let mut server = Program::start(&["serve"]);
    server.write(&vec![b' '; 128 << 20]);
    server.send(1, "hello", json!({}));
    assert!(server.message()["error"]["message"].as_str().unwrap().contains("at most"));
    assert_eq!(server.ask("eval", eval("1"))["result"]["status"], "ok");
}

#[apply(trial!)]
fn half_a_surrogate_pair_in_a_request_is_replaced() {
    let mut server = Program::start(&["serve"]);
    server.write(br#"{"id": 1, "method": "eval", "params": {"lang": "js", "code": "['\ud83d', '\ud83d\ude42', '\\ud83d'.length]"}}"#);
    server.write(b"\n");
    assert_eq!(server.message()["result"]["value"]["json"], json!(["\u{fffd}", "🙂", 1]));
}

#[apply(trial!)]
fn accepted_cells_finish_after_the_input_ends() {
    let mut server = Program::start(&["serve"]);
    server.write(br#"{"jsonrpc": "2.0", "method": "eval", "params": {"lang": "js", "code": "v = 'unanswered'"}}"#);
    server.write(b"\n");
    server.send(1, "eval", eval("await new Promise(r => setTimeout(r, 50)); v"));
    server.child.stdin = None;
    assert_eq!(server.message()["result"]["value"]["json"], "unanswered");
    assert_eq!((server.line(), server.exit_code()), (String::new(), Some(0)));
}

#[apply(trial!)]
fn requests_overlap_and_cancel_finds_its_cell() {
    let mut server = Program::start(&["serve", "--timeout", "0"]);
    server.send(1, "eval", eval("for (;;) {}"));
    server.send(2, "eval", eval("2"));
    let sessions = server.ask("sessions", json!({}));
    assert_eq!(
        sessions["result"],
        json!({"sessions": [{"name": "default", "kernels": [{"name": "quickjs", "pid": null, "busy": true}]}]})
    );
    assert_eq!(server.ask("cancel", json!({"id": "1"}))["result"], json!({}));
    for id in [2, 1] {
        assert_eq!(server.ask("cancel", json!({"id": id}))["result"], json!({}));
        let reply = server.message();
        assert_eq!((&reply["id"], &reply["result"]["status"]), (&json!(id), &json!("cancelled")));
    }
}

#[apply(trial!)]
fn a_cancel_does_not_overtake_a_large_command() {
    let mut server = Program::start(&["serve", "--timeout", "0"]);
    server.send(1, "exec", json!({"command": format!("sleep 600 # {}", "x".repeat(90_000))}));
    server.send(2, "cancel", json!({"id": 1}));
    let replies = [server.message(), server.message()];
    assert!(replies.iter().any(|reply| reply["result"]["status"] == "cancelled"), "{replies:?}");
}

#[apply(trial!)]
fn flags_are_the_defaults_of_every_session() {
    let mut server = Program::start(&["serve", "--max-source-bytes", "3", "--max-kernels", "1"]);
    server.ask("open", json!({"session": "plain"}));
    server.ask("open", json!({"session": "roomy", "max_source_bytes": 99}));
    let mut run = |session, code| server.ask("eval", json!({"session": session, "lang": "js", "code": code}));
    assert_eq!(run("plain", "1 + 1")["result"]["status"], "limit");
    assert_eq!(run("roomy", "1 + 1")["result"]["status"], "ok");
    assert_eq!(run("plain", "1")["error"]["data"]["kind"], "too_many");
}

#[apply(trial!)]
#[each(["python"])]
fn a_loss_in_a_notification_is_told_in_the_next_outcome(_: &str) {
    let mut server = Program::start(&["serve"]);
    // The second hears of the first's crash, and nobody hears of that either.
    for code in ["import os; os._exit(1)", "1"] {
        server.write(format!("{}\n", json!({"method": "eval", "params": {"lang": "python", "code": code}})).as_bytes());
    }
    let mut restarted = || server.ask("eval", json!({"lang": "python", "code": "1"}))["result"]["restarted"].take();
    assert!(restarted()["reason"].as_str().unwrap().contains("exit code 1"));
    assert_eq!(restarted(), Value::Null);
}

#[apply(trial!)]
fn it_answers_on_pipes_that_it_may_not_open_again() {
    let (stdin, mut requests) = std::io::pipe().unwrap();
    let (replies, stdout) = std::io::pipe().unwrap();
    rustix::fs::fchmod(&stdin, rustix::fs::Mode::empty()).unwrap();
    rustix::fs::fchmod(&stdout, rustix::fs::Mode::empty()).unwrap();
    // Root could open them, and another user may not reach the program by its path.
    let program = std::fs::File::open(PROGRAM).unwrap();
    let mut command = Command::new(PROGRAM);
    if rustix::process::geteuid().is_root() {
        command = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()));
        command.uid(65534);
    }
    let child = command.args(["serve", "--cwd", "/"]).stdin(stdin).stdout(stdout).spawn().unwrap();
    let _server = Program { child, stdout: None };
    drop(command);
    let (done, answered) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let mut replies = BufReader::new(replies).lines();
        for id in 0..20 {
            writeln!(requests, "{}", json!({"id": id, "method": "hello"})).unwrap();
            assert!(replies.next().unwrap().unwrap().contains("version"));
        }
        done.send(()).unwrap();
    });
    answered.recv_timeout(std::time::Duration::from_mins(1)).unwrap();
}
