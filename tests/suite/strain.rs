//! A host that is paused, short of descriptors or blocked on a file still tells the truth.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use evalcell::{Cell, Options, Status, ToolError, ToolSpec};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, prlimit};
use serde_json::json;

use crate::common::{eventually, kill, processes};
use crate::support::{PROGRAM, Program, Ran, block_on, open, value};

fn is_running(pid: u64) -> bool {
    processes().iter().any(|process| u64::from(process.pid) == pid && !process.is_zombie)
}

/// A named pipe with a reader that never reads.
fn blocked_pipe(path: &Path) -> File {
    assert_eq!(Ran::of(Command::new("mkfifo").arg(path)).code, 0);
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).unwrap()
}

#[apply(trial!)]
#[each(["python"])]
fn a_reply_that_came_while_the_host_was_paused_counts(_: &str) {
    let pause = "os.kill(host, signal.SIGSTOP)";
    for (code, timeout_ms, status) in
        [(pause.into(), 1000, "ok"), (format!("try: time.sleep(60)\nfinally: {pause}"), 300, "timeout")]
    {
        let mut server = Program::start(&["serve", "--grace-ms", "1000"]);
        let host = server.child.id();
        server.ask("eval", json!({"lang": "python", "code": format!("import os, signal, time; host = {host}")}));
        server.send(1, "eval", json!({"lang": "python", "code": code, "timeout_ms": timeout_ms}));
        let is_paused = || fs::read_to_string(format!("/proc/{host}/stat")).unwrap().contains(") T ");
        eventually("the host is paused", is_paused);
        std::thread::sleep(Duration::from_millis(1500));
        kill(host, Signal::CONT);
        let outcome = &server.message()["result"];
        assert_eq!([&outcome["status"], &outcome["state"]], [status, "kept"], "{outcome}");
    }
}

#[apply(trial!)]
#[each(["python"])]
fn with_no_descriptor_left_the_memory_limit_holds_and_the_kernel_dies(_: &str) {
    // With a limit of 0, even the descriptor that is kept in reserve is of no use.
    for can_measure in [true, false] {
        let mut server = Program::start(&["serve", "--max-memory-bytes", "100000000"]);
        let host = server.child.id();
        let started = server.ask("eval", json!({"lang": "python", "code": "import os, time; os.getpid()"}));
        let kernel = started["result"]["value"]["json"].as_u64().unwrap();
        let first_free = (0..1024).find(|number| fs::read_link(format!("/proc/{host}/fd/{number}")).is_err());
        let limit = Rlimit { current: if can_measure { first_free } else { Some(0) }, ..getrlimit(Resource::Nofile) };
        prlimit(Pid::from_raw(host.try_into().unwrap()), Resource::Nofile, limit).unwrap();

        let reply = server.ask("eval", json!({"lang": "python", "code": "kept = b'x' * (200 << 20); time.sleep(60)"}));
        assert_eq!(reply["result"]["error"]["limit"], "max_memory_bytes", "{reply}");
        assert!(can_measure || reply.to_string().contains("could not be measured"), "{reply}");
        assert!(!is_running(kernel));
    }
}

#[apply(trial!)]
#[each(["python"])]
fn the_program_raises_its_descriptor_limit_and_kernels_get_the_old_one(_: &str) {
    let folder = tempfile::tempdir().unwrap();
    let requests = folder.path().join("requests");
    let code = "import resource; resource.getrlimit(resource.RLIMIT_NOFILE)[0]";
    let lines = (0..24).map(|id| {
        let open = json!({"method": "open", "params": {"session": id.to_string()}});
        let eval =
            json!({"id": id, "method": "eval", "params": {"session": id.to_string(), "lang": "python", "code": code}});
        format!("{open}\n{eval}\n")
    });
    fs::write(&requests, lines.collect::<String>()).unwrap();
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -S -n 48 && exec "$0" serve"#, PROGRAM]).stdin(File::open(requests).unwrap());
    let ran = Ran::of(&mut command);
    assert_eq!(ran.stdout.matches(r#""json":48"#).count(), 24, "{}", ran.stdout);
}

#[apply(trial!)]
fn a_call_log_that_nobody_reads_holds_up_neither_a_cell_nor_close() {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("log");
    let _reader = blocked_pipe(&log);
    block_on(async {
        let big = ToolSpec::new("big").handler(async |_: serde_json::Value| Ok::<_, ToolError>("x".repeat(1 << 20)));
        let session = open(Options::new().tool(big).call_log(log).deadline_ms(500)).await;
        let outcome = session.eval(Cell::new("js", "await tools.big(); await tools.big()")).await.unwrap();
        assert_eq!(outcome.status, Status::Timeout);
        session.close().await;
    });
}

#[apply(trial!)]
#[each(["python"])]
fn the_sessions_kernel_is_watched_during_a_fresh_cell(_: &str) {
    let folder = tempfile::tempdir().unwrap();
    block_on(async {
        let session = open(Options::new().cwd(folder.path()).max_memory_bytes(100 << 20)).await;
        let grow = "import os, threading, time\ndef grow():\n  while not os.path.exists('go'): time.sleep(0.01)\n  \
            kept = b'x' * (200 << 20); time.sleep(600)\nthreading.Thread(target=grow).start(); os.getpid()";
        let pid = value(&session, Cell::new("python", grow)).await;
        let wait = "import os, time; open('go', 'w')\nwhile os.path.exists(f'/proc/{inputs}'): time.sleep(0.01)";
        let outcome = session.eval(Cell::new("python", wait).inputs(pid).fresh(true)).await.unwrap();
        assert_eq!(outcome.status, Status::Ok, "{outcome:?}");
        let restarted = session.eval(Cell::new("python", "1")).await.unwrap().restarted;
        assert!(restarted.unwrap().reason.contains("max_memory_bytes"));
    });
}

#[apply(trial!)]
#[each(["node"])]
fn nodes_heap_does_not_grow_with_past_cells(_: &str) {
    let mut server = Program::start(&["serve"]);
    server.ask("open", json!({"kernels": {"node": {"command": ["node", "--expose-gc"]}}}));
    let mut run = |code: &str| server.ask("eval", json!({"lang": "node", "code": code}))["result"].take();
    let [before, after] = [0..2000, 2000..4000].map(|numbers| {
        for number in numbers {
            run(&format!("x = {number}"));
        }
        run("gc(); gc(); process.memoryUsage().heapUsed")["value"]["json"].as_i64().unwrap()
    });
    assert!(after - before < 2000 * 300, "it grew from {before} to {after}");
}
