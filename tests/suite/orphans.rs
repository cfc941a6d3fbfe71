//! However a kernel or its host ends, nothing of its Unix session is left.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use evalcell::{Cell, Options, Session, Status};
use rustix::process::Signal;
use serde_json::json;

use crate::common::{eventually, kill, processes};
use crate::support::{Program, block_on, open};

const PARENTS: [&str; 4] = ["python", "node", "bun", "bash"];

/// Starts a grandchild in a process group of its own.
fn breeder(kernel: &str) -> &'static str {
    match kernel {
        "python" => "import subprocess; subprocess.run(['bash', '-c', 'set -m; sleep 600 &'])",
        "bash" => "bash -c 'set -m; sleep 600 &'",
        _ => "require('child_process').spawnSync('bash', ['-c', 'set -m; sleep 600 &'], {stdio: 'ignore'})",
    }
}

/// Gives the kernel's process id.
async fn breed(session: &Session, kernel: &str) -> serde_json::Value {
    assert_eq!(session.eval(Cell::new(kernel, breeder(kernel))).await.unwrap().status, Status::Ok);
    session.running()[0].pid.into()
}

/// The Unix session of a kernel, which must have at least `members`.
fn session_of(pid: &serde_json::Value, members: usize) -> u32 {
    let session = processes().iter().find(|process| *pid == process.pid).unwrap().session;
    assert!(processes().iter().filter(|process| process.session == session).count() >= members);
    session
}

/// An orphan's zombie is for init to reap, in its own time. The host's own children are not.
fn is_empty(session: u32) -> bool {
    processes()
        .iter()
        .all(|process| process.session != session || (process.is_zombie && process.parent != std::process::id()))
}

#[apply(trial!)]
#[each(PARENTS)]
fn nothing_is_left_when_close_returns(kernel: &str) {
    block_on(async {
        let session = open(Options::new().checkpoint(true)).await;
        let unix_session = session_of(&breed(&session, kernel).await, 2);
        session.close().await;
        assert!(is_empty(unix_session));
    });
}

#[apply(trial!)]
#[each(PARENTS)]
fn nothing_is_left_after_a_drop(kernel: &str) {
    block_on(async {
        let session = open(Options::new().checkpoint(true)).await;
        let unix_session = session_of(&breed(&session, kernel).await, 2);
        drop(session);
        tokio::task::spawn_blocking(move || eventually("the session is empty", || is_empty(unix_session)))
            .await
            .unwrap();
    });
}

#[apply(trial!)]
#[each(PARENTS)]
fn nothing_is_left_after_the_runtime_has_gone(kernel: &str) {
    let (session, unix_session) = block_on(async {
        let session = open(Options::new()).await;
        let unix_session = session_of(&breed(&session, kernel).await, 2);
        (session, unix_session)
    });
    eventually("the session is empty", || is_empty(unix_session));
    assert!(block_on(session.eval(Cell::new(kernel, "1"))).is_err());
    block_on(session.close());
}

#[apply(trial!)]
#[each(["quickjs", "python", "node", "bun", "bash"])]
fn nothing_is_left_after_a_signal_to_a_busy_host(kernel: &str) {
    for (signal, code) in [(Signal::KILL, None), (Signal::INT, Some(130)), (Signal::TERM, Some(143))] {
        let mut server = Program::start(&["serve", "--checkpoint", "--out-of-process"]);
        let is_worker = kernel == "quickjs";
        server.ask("eval", json!({"lang": kernel, "code": if is_worker { "1" } else { breeder(kernel) }}));
        let pid = server.ask("sessions", json!({}))["result"]["sessions"][0]["kernels"][0]["pid"].take();
        let stuck = match kernel {
            "python" => "print(); sum(range(10**13))",
            "bash" => "echo; while :; do :; done",
            _ => "console.log(); for (;;) 'a'.repeat(2e6).indexOf('a'.repeat(1e5) + 'b')",
        };
        assert_eq!(server.ask("eval", json!({"lang": kernel, "code": stuck, "stream": true}))["method"], "output");
        let unix_session = session_of(&pid, if is_worker { 1 } else { 2 });
        kill(server.child.id(), signal);
        assert_eq!(server.exit_code(), code);
        eventually("the session is empty", || is_empty(unix_session));
    }
}

#[apply(trial!)]
fn the_server_leaves_when_its_client_has_gone() {
    let mut server = Program::start(&["serve"]);
    server.ask("eval", json!({"lang": "js", "code": "console.log(); for (;;) {}", "timeout_ms": 0, "stream": true}));
    server.stdout = None;
    assert_eq!(server.exit_code(), Some(0));
}

/// As on macOS.
#[apply(trial!)]
fn the_watchdog_finds_other_groups_with_no_proc() {
    let script = include_str!("../../kernels/watchdog.sh").replace("-d /proc/self", "-d /proc/none");
    let mut leader = Command::new("bash");
    leader.args(["-c", "set -m; sleep 600 & echo $!; wait"]).process_group(0).stdout(Stdio::piped());
    let mut leader = leader.spawn().unwrap();
    let mut bystander = Command::new("sleep").arg("600").spawn().unwrap();
    let child: u32 = BufReader::new(leader.stdout.take().unwrap()).lines().next().unwrap().unwrap().parse().unwrap();
    let mut watchdog =
        Command::new("sh").args(["-c", &script]).stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    writeln!(watchdog.stdin.take().unwrap(), "add {}", leader.id()).unwrap();
    watchdog.wait().unwrap();
    assert!(!leader.wait().unwrap().success());
    eventually("the child has ended", || processes().iter().all(|process| process.pid != child || process.is_zombie));
    assert_eq!(bystander.try_wait().unwrap(), None);
    bystander.kill().unwrap();
    bystander.wait().unwrap();
}
