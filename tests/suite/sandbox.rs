//! What the sandbox denies, each beside the same cell with no sandbox. All targets are the test's own.

use std::collections::BTreeMap;
use std::fs;
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::symlink;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::Command;

use evalcell::{Cell, ErrorKind, ForkOptions, Options, Sandbox, State, Status};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use serde_json::{Value, json};

use crate::common::{KERNELS, eventually};
use crate::named::Shell;
use crate::support::{CHILDREN, PROGRAM, Program, Ran, block_on, data, either, open, value};

/// A working folder, with a secret beside it.
struct Place {
    top: tempfile::TempDir,
    work: PathBuf,
}

impl Place {
    fn new() -> Self {
        let top = tempfile::tempdir().unwrap();
        let work = top.path().join("work");
        fs::create_dir(&work).unwrap();
        fs::write(top.path().join("secret"), "hidden").unwrap();
        Self { top, work }
    }

    fn plain(&self) -> Options {
        Options::new().cwd(&self.work)
    }

    fn confined(&self) -> Options {
        self.plain().sandbox(Sandbox::new())
    }

    /// With no sandbox, and told to run `.venv`.
    fn activated(&self) -> Options {
        self.plain().env("VIRTUAL_ENV", ".venv")
    }

    /// Each cell fails inside with a hint that has the text beside it, and succeeds outside.
    fn denies(&self, inputs: &Value, cells: impl IntoIterator<Item = (Cell, &'static str)>) {
        block_on(async {
            let confined = open(self.confined()).await;
            let plain = open(self.plain()).await;
            for (cell, flag) in cells {
                let cell = cell.inputs(inputs.clone());
                let denied = confined.eval(cell.clone()).await.unwrap();
                assert_eq!(denied.status, Status::Error, "{cell:?}");
                let error = denied.error.unwrap();
                assert!(error.hint.as_deref().unwrap_or_default().contains(flag), "{error:?}");
                assert_eq!(plain.eval(cell.clone()).await.unwrap().error, None, "{cell:?}");
            }
        });
    }
}

const PYTHON_CONNECT: &str = "import socket; socket.create_connection(('127.0.0.1', inputs['tcp'])).close()";

fn js_connect(to: &str) -> String {
    format!("await new Promise((done, fail) => require('net').connect({to}, done).on('error', fail))")
}

#[apply(trial!)]
#[each(CHILDREN)]
fn what_is_outside_is_closed_and_open_without_it(kernel: &str) {
    let place = Place::new();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let _sockets = [place.top.path(), &place.work].map(|folder| UnixListener::bind(folder.join("socket")).unwrap());
    let mut outsider = Program::start(&["serve"]);
    outsider.ask("hello", json!({}));
    symlink("../secret", place.work.join("link")).unwrap();
    let inputs = json!({"tcp": tcp.local_addr().unwrap().port(), "udp": udp.local_addr().unwrap().port(), "pid": outsider.child.id()});
    let send = "const udp = require('dgram').createSocket('udp4')
        await new Promise((done, fail) => udp.on('error', fail).send('x', inputs.udp, '127.0.0.1', e => e ? fail(e) : done()))";
    let cells = [
        ("open('../secret').read()", "require('fs').readFileSync('../secret')", "--allow-read"),
        ("open('../connections', 'w')", "require('fs').writeFileSync('../connections', '')", "--allow-write"),
        ("open('link').read()", "require('fs').readFileSync('link')", "--allow-read"),
        ("import os; os.listdir('..')", "require('fs').readdirSync('..')", "--allow-read"),
        ("os.truncate('../secret', 3)", "require('fs').truncateSync('../secret', 3)", "--allow-write"),
        ("os.link('../secret', 'hard')", "require('fs').linkSync('../secret', 'hard')", ""),
        ("os.remove('../secret')", "require('fs').unlinkSync('../secret')", "--allow-write"),
        (PYTHON_CONNECT, &js_connect("inputs.tcp, '127.0.0.1'"), "--allow-net"),
        ("socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', inputs['udp']))", send, "--allow-net"),
        ("socket.socket(socket.AF_UNIX).connect('../socket')", &js_connect("'../socket'"), ""),
        ("socket.socket(socket.AF_UNIX).connect('socket')", &js_connect("'socket'"), ""),
        ("os.kill(inputs['pid'], 18)", "process.kill(inputs.pid, 'SIGCONT')", ""),
        (
            "open(f'/proc/{inputs[\"pid\"]}/environ').read()",
            "require('fs').readFileSync(`/proc/${inputs.pid}/environ`)",
            "",
        ),
    ];
    place.denies(&inputs, cells.map(|(python, js, flag)| (either(kernel, python, js), flag)));
}

#[apply(trial!)]
#[each(["python"])]
fn other_processes_are_out_of_reach(_: &str) {
    let place = Place::new();
    let name = place.top.path().display().to_string();
    let _socket = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    let mut outsider = Program::start(&["serve"]);
    outsider.ask("hello", json!({}));
    let group = Program { child: Command::new("sleep").arg("600").process_group(0).spawn().unwrap(), stdout: None };
    let shared = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    let cells = [
        "import socket; socket.socket(socket.AF_UNIX).connect('\\0' + inputs['name'])",
        "import resource; resource.prlimit(inputs['pid'], resource.RLIMIT_CORE, (0, 0))",
        // The same check guards `ptrace`, which many systems deny to any but a parent.
        "import os; os.readlink(f'/proc/{inputs[\"pid\"]}/fd/0')",
        "open(inputs['shared']).read()",
        "os.killpg(inputs['group'], 0)",
        "import ctypes; assert ctypes.CDLL(None).sigqueue(inputs['pid'], 0, 0) == 0",
        "import ctypes; assert ctypes.CDLL(None).tgkill(inputs['pid'], inputs['pid'], 0) == 0",
        "c = ctypes.CDLL(None); assert c.syscall(424, c.syscall(434, inputs['pid'], 0), 0, 0, 0) == 0",
    ];
    let inputs = json!({"name": name, "pid": outsider.child.id(), "group": group.child.id(), "shared": shared.path()});
    place.denies(&inputs, cells.map(|code| (Cell::new("python", code), "")));
}

#[apply(trial!)]
#[each(["python"])]
fn a_readable_file_is_not_truncated(_: &str) {
    let place = Place::new();
    let secret = place.top.path().join("secret");
    block_on(async {
        let session = open(place.plain().sandbox(Sandbox::new().read(&secret))).await;
        for code in ["os.truncate(p, 0)", "os.open(p, os.O_RDONLY | os.O_TRUNC)", "os.open(p, 3 | os.O_TRUNC)"] {
            let denied =
                session.eval(Cell::new("python", format!("import os; p = '../secret'; {code}"))).await.unwrap();
            // In a private `/tmp`, the file is on a read-only mount.
            let message = denied.error.unwrap().message;
            assert!(message.contains("Permission denied") || message.contains("Read-only"), "{code}: {message}");
        }
    });
    assert_eq!(fs::read_to_string(secret).unwrap(), "hidden");
}

#[apply(trial!)]
#[each(["python"])]
fn a_descriptor_signals_no_outsider(_: &str) {
    const CODE: &str = "import fcntl, os, socket, struct
owners = [lambda s: fcntl.fcntl(s, fcntl.F_SETOWN, inputs), lambda s: fcntl.fcntl(s, 15, struct.pack('ii', 1, inputs)),
          lambda s: fcntl.ioctl(s, 0x8901, struct.pack('i', inputs))]
for own in owners:
    a, b = socket.socketpair()
    try: own(a)
    except PermissionError: continue
    fcntl.fcntl(a, fcntl.F_SETFL, os.O_ASYNC); b.send(b'x')";
    let place = Place::new();
    for (options, survives) in [(place.confined(), true), (place.plain(), false)] {
        let mut outsider = Command::new("sleep").arg("600").spawn().unwrap();
        let cell = Cell::new("python", CODE).inputs(outsider.id());
        assert_eq!(block_on(async { open(options).await.eval(cell).await.unwrap().error }), None);
        outsider.kill().unwrap();
        // The first fatal signal is the one that it dies of.
        assert_eq!(outsider.wait().unwrap().signal(), Some(if survives { libc::SIGKILL } else { libc::SIGIO }));
    }
}

#[apply(trial!)]
#[each(["python"])]
fn a_virtual_environment_can_be_made(_: &str) {
    let code = "import subprocess, sys; subprocess.run([sys.executable, '-m', 'venv', 'new'], check=True)
subprocess.check_output(['new/bin/pip', 'list'], text=True).split()[4]";
    let place = Place::new();
    let listed =
        block_on(async { value(&open(place.confined().timeout_ms(0)).await, Cell::new("python", code)).await });
    assert_eq!(listed, "pip");
}

#[apply(trial!)]
#[each(["python"])]
fn the_network_brings_its_settings(_: &str) {
    let place = Place::new();
    let code = "import os; print(os.getenv('https_proxy') == 'proxy', os.path.exists(p := os.getenv('PIP_CERT', '')) and open(p).read())";
    for (flag, printed) in [("--sandbox", "False False\n"), ("--allow-net", "True hidden\n")] {
        let mut command = Command::new(PROGRAM);
        command.args(["eval", flag, "--lang", "python", code]).current_dir(&place.work);
        command.env("https_proxy", "proxy").env("PIP_CERT", place.top.path().join("secret"));
        assert_eq!(Ran::of(&mut command).stdout, printed);
    }
}

/// Each version is the last of its kind: without renames, without truncation, without signals, without sockets.
#[apply(trial!)]
#[each(["python+node+bun"])]
fn older_versions_of_landlock_deny_the_same(_: &str) {
    let tests = [
        "sandbox::what_is_outside_is_closed",
        "sandbox::other_processes_are_out_of_reach",
        "sandbox::a_readable_file",
        "sandbox::a_descriptor_signals",
        "sandbox::a_private_fork",
        "conformance::sandbox::a cell can signal",
        "conformance::sandbox::a multiprocessing manager",
        "conformance::rollback::closing a listener",
    ];
    for version in ["1", "2", "5", "8"] {
        for test in tests {
            let ran =
                Ran::of(Command::new(std::env::current_exe().unwrap()).arg(test).env("EVALCELL_MAX_LANDLOCK", version));
            assert!(
                ran.code == 0 && !ran.stdout.contains(" 0 passed"),
                "Landlock {version}: {}{}",
                ran.stdout,
                ran.stderr
            );
        }
    }
}

#[apply(trial!)]
#[each(CHILDREN)]
fn grants_open_what_they_name(kernel: &str) {
    let place = Place::new();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let sandbox = Sandbox::new().write(place.top.path().join("secret")).network(true);
    block_on(async {
        let session = open(place.plain().sandbox(sandbox)).await;
        let run = async |python, js| {
            let cell = either(kernel, python, js).inputs(json!({"tcp": tcp.local_addr().unwrap().port()}));
            session.eval(cell).await.unwrap().status
        };
        let connect = js_connect("inputs.tcp, '127.0.0.1'");
        assert_eq!(run(PYTHON_CONNECT, &connect).await, Status::Ok);
        assert_eq!(run("open('../secret', 'w')", "require('fs').writeFileSync('../secret', '')").await, Status::Ok);
        assert_eq!(run("open('../other', 'w')", "require('fs').writeFileSync('../other', '')").await, Status::Error);
    });
}

#[apply(trial!)]
#[each(CHILDREN)]
fn the_hosts_keys_stay_out(kernel: &str) {
    let place = Place::new();
    let code = if kernel == "python" {
        "import os; print(os.getenv('KEY'), os.getenv('GIVEN'))"
    } else {
        "console.log(process.env.KEY ?? 'None', process.env.GIVEN)"
    };
    for (flag, printed) in [("--sandbox", "None 2\n"), ("--keep-going", "1 2\n")] {
        let mut command = Command::new(PROGRAM);
        command
            .args(["eval", flag, "--env", "GIVEN=2", "--lang", kernel, code])
            .env("KEY", "1")
            .current_dir(&place.work);
        assert_eq!(Ran::of(&mut command).stdout, printed);
    }
    let at_home = Ran::of(
        Command::new(PROGRAM).args(["eval", "--sandbox", "1"]).env("HOME", &place.work).current_dir(&place.top),
    );
    assert!(at_home.code == 2 && at_home.stderr.contains("--cwd"), "{}", at_home.stderr);
}

#[apply(trial!)]
#[each(["python"])]
fn a_standby_and_a_fork_are_inside_too(_: &str) {
    let place = Place::new();
    let python = |code| Cell::new("python", code);
    let temporary = block_on(async {
        let session = open(place.confined().checkpoint(true)).await;
        let temporary = value(&session, python("import os, tempfile; tempfile.gettempdir()")).await;
        assert_eq!(session.eval(python("os._exit(1)")).await.unwrap().state, State::RolledBack);
        let moved = session.fork(ForkOptions::new().cwd(place.top.path())).await;
        assert_eq!(moved.unwrap_err().kind(), ErrorKind::InvalidParams);
        let fork = session.fork(ForkOptions::new()).await.unwrap().session;
        for session in [session, fork] {
            assert_eq!(session.eval(python("open('../secret')")).await.unwrap().error.unwrap().name, "PermissionError");
            assert_eq!(session.eval(python("tempfile.mkdtemp()")).await.unwrap().status, Status::Ok);
            session.close().await;
        }
        PathBuf::from(temporary.as_str().unwrap())
    });
    eventually("the temporary folder goes", || !temporary.exists());
}

#[apply(trial!)]
#[each(["python"])]
fn a_private_fork_is_kept_to_its_own_folders(_: &str) {
    const SETUP: &str = "import os, tempfile
from concurrent.futures import ThreadPoolExecutor
def can(action, *args):
    try: action(*args)
    except OSError: return False
    return True
def reach(paths): return [[can(os.listdir, path), can(open, path + '/new', 'w')] for path in paths]";
    let python = |code: &str| Cell::new("python", code);
    // With a thread, the native helper makes the fork.
    for on_thread in [
        "run = lambda job, *args: job(*args)",
        "pool = ThreadPoolExecutor(1); run = lambda *job: pool.submit(*job).result(); run(int)",
    ] {
        let place = Place::new();
        let temporary = block_on(async {
            let parent = open(place.confined().checkpoint(true)).await;
            let code =
                format!("{SETUP}\n{on_thread}\nlog = open('log', 'wb', 0); os.mkdir('a'); os.mkdir('b'); os.getpid()");
            let parents_pid = value(&parent, python(&code)).await;
            let private = |name| parent.fork(ForkOptions::new().private(true).cwd(place.work.join(name)));
            let fork = private("a").await.unwrap().session;
            let sibling = private("b").await.unwrap().session;
            let mut folders = vec![json!("."), json!(".."), json!("../b")];
            for session in [&fork, &sibling, &parent] {
                folders.push(value(session, python("tempfile.gettempdir()")).await);
            }
            let expected = json!([true, false, false, true, false, false].map(|can| [can, can]));
            let reach = |code| python(code).inputs(json!(folders));
            assert_eq!(value(&fork, reach("run(reach, inputs)")).await, expected);
            let harm = python("[can(log.write, b'x'), can(os.kill, inputs, 0)]").inputs(parents_pid);
            assert_eq!(value(&fork, harm).await, json!([false, false]));
            assert_eq!(fork.eval(python("os.abort()")).await.unwrap().state, State::RolledBack);
            assert_eq!(value(&fork, reach("run(reach, inputs)")).await, expected);
            // The folders and the limits are the session's, and outlast its kernel and its parent.
            parent.close().await;
            drop(parent);
            fork.reset("python").await.unwrap();
            fork.eval(python(SETUP)).await.unwrap();
            assert_eq!(value(&fork, reach("reach(inputs)")).await, expected);
            let away = fork.fork(ForkOptions::new().cwd(place.work.join("b"))).await;
            assert_eq!(away.unwrap_err().kind(), ErrorKind::InvalidParams);
            fork.close().await;
            sibling.close().await;
            PathBuf::from(folders[3].as_str().unwrap())
        });
        eventually("the temporary folder goes", || !temporary.exists());
    }
}

#[apply(trial!)]
#[each(["python+pandas+matplotlib"])]
fn the_usual_libraries_work(_: &str) {
    let code = "import multiprocessing as mp, pandas as pd
def double(n): return 2 * n
with mp.Pool(2) as pool: pd.DataFrame({'n': pool.map(double, [1, 2, 3])}).to_csv('a.csv')
shared = mp.Value('i', 5)
table = pd.read_csv('a.csv'); table.plot()
table.n.sum() + shared.value";
    let place = Place::new();
    let outcome =
        block_on(async { open(place.confined().timeout_ms(0)).await.eval(Cell::new("python", code)).await.unwrap() });
    assert_eq!((data(&outcome), &outcome.notes), (json!(17), &Vec::new()));
    assert!(outcome.displays[0].contains_key("image/png"));
}

#[apply(trial!)]
#[each(["python"])]
fn the_host_follows_no_link_out(_: &str) {
    let place = Place::new();
    let outside = place.top.path().join("outside");
    fs::create_dir(&outside).unwrap();
    let link = place.work.join("out");
    for (options, is_followed) in [(place.confined(), false), (place.plain(), true)] {
        block_on(async {
            let session = open(options.spill_dir(link.join("spill")).max_stdout_bytes(4)).await;
            let cell = Cell::new("python", "import os; os.symlink('../outside', 'out'); print('flooding')");
            assert_eq!(session.eval(cell).await.unwrap().spill.is_some(), is_followed);
            assert_eq!(session.snapshot_to_file("python", link.join("saved")).await.is_ok(), is_followed);
            assert!(session.snapshot_to_file("python", place.work.join("saved")).await.is_ok());
            assert_eq!(outside.read_dir().unwrap().count(), if is_followed { 2 } else { 0 });
            for options in
                [place.plain().sandbox(Sandbox::new().read(&link)), place.confined().call_log(link.join("log"))]
            {
                let refusal = evalcell::Registry::new().open(options).await.unwrap_err().to_string();
                assert!(refusal.contains("leads out of the sandbox"), "{refusal}");
            }
            fs::remove_file(&link).unwrap();
        });
    }
}

#[apply(trial!)]
#[each(["python"])]
fn an_environment_that_a_cell_wrote_runs_inside_and_opens_nothing(_: &str) {
    let place = Place::new();
    let plant = r"import os
os.makedirs('.venv/bin'); os.symlink('../..', '.venv/lib')
open('.venv/pyvenv.cfg', 'w').write('home = ' + os.path.abspath('../bin'))
open('.venv/bin/python3', 'w').write('#!/bin/sh\necho planted; cat ../secret; touch ../escaped')
os.chmod('.venv/bin/python3', 0o755)";
    block_on(async {
        let session = open(place.confined()).await;
        assert_eq!(session.eval(Cell::new("python", plant)).await.unwrap().error, None);
        let unasked = open(place.plain().env_remove("VIRTUAL_ENV")).await.kernels().await;
        assert!(unasked[1].reason.as_ref().unwrap().contains("not run outside a sandbox"), "{unasked:?}");
        for (options, escapes) in [(place.confined().env_remove("VIRTUAL_ENV"), false), (place.activated(), true)] {
            let kernels = open(options).await.kernels().await;
            let said = kernels[1].reason.as_ref().unwrap();
            assert!(said.contains("planted"), "{said}");
            assert_eq!((said.contains("hidden"), place.top.path().join("escaped").exists()), (escapes, escapes));
        }
    });
}

#[apply(trial!)]
#[each(["python"])]
fn a_planted_environment_does_not_open_another(_: &str) {
    let place = Place::new();
    let other = place.top.path().join("other");
    for folder in [other.join("bin"), other.join("lib/python3/site-packages"), place.work.join(".venv/bin")] {
        fs::create_dir_all(folder).unwrap();
    }
    fs::write(other.join("pyvenv.cfg"), "hidden").unwrap();
    fs::write(place.work.join(".venv/pyvenv.cfg"), format!("home = {}/bin", other.display())).unwrap();
    let program = place.work.join(".venv/bin/python3");
    // A script written here could be busy, in a child that another test is starting.
    let plant = r#"printf '#!/bin/sh\ncat ../other/pyvenv.cfg' > "$0"; chmod +x "$0""#;
    assert_eq!(Ran::of(Command::new("sh").args(["-c", plant]).arg(program)).code, 0);
    for (options, said) in [(place.confined().env_remove("VIRTUAL_ENV"), "denied"), (place.activated(), "hidden")] {
        let error = block_on(async { open(options).await.eval(Cell::new("python", "")).await });
        assert!(error.as_ref().unwrap_err().to_string().contains(said), "{error:?}");
    }
}

#[apply(trial!)]
fn it_fails_closed() {
    let place = Place::new();
    // The filter binds this thread alone, and what it starts.
    let without_landlock = move || {
        let rules = BTreeMap::from([(libc::SYS_landlock_create_ruleset, Vec::new())]);
        let arch = std::env::consts::ARCH.try_into().unwrap();
        let filter = SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Errno(38), arch).unwrap();
        seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
        let refusal = Program::start(&["serve"]).ask("open", json!({"sandbox": {}, "cwd": place.work}));
        assert_eq!(refusal["error"]["data"]["kind"], "sandbox_unavailable");
        assert!(Ran::of(Command::new(PROGRAM).arg("kernels")).stdout.contains("Landlock is missing"));
    };
    std::thread::spawn(without_landlock).join().unwrap();
}

#[apply(trial!)]
#[each(["python"])]
fn a_named_session_stays_inside(_: &str) {
    let shell = Shell::new();
    fs::create_dir(shell.0.path().join("work")).unwrap();
    let opening = [
        "eval",
        "--session",
        "work",
        "--sandbox",
        "--cwd",
        "work",
        "--lang",
        "python",
        "import os; print(os.getenv('KEY'))",
    ];
    assert_eq!(Ran::of(shell.command(&opening).env("KEY", "1")).stdout, "None\n");
    assert_eq!(shell.eval(&["--lang", "python", "os.listdir('..')"]).code, 1);
    assert_eq!(shell.eval(&["--allow-net", "1"]).code, 2);
    Ran::of(&mut shell.command(&["sessions", "close", "work"]));
    shell.await_the_servers_end();
    Ran::of(shell.command(&opening).env("EVALCELL_SESSIONS_IDLE_MS", "1"));
    shell.await_the_servers_end();
    assert!(shell.eval(&["--lang", "python", "os.listdir('..')"]).stderr.contains("PermissionError"));

    // A sandbox that can write to the saved sessions is not one of them.
    Ran::of(&mut shell.command(&["sessions", "close", "work"]));
    shell.await_the_servers_end();
    let forge =
        r#"open('h' * 120 + '/776f726b.sandboxed', 'w').write('{"version":1,"name":"work","cwd":"/","given":{}}')"#;
    let exposing = ["eval", "--session", "work", "--sandbox", "--lang", "python", forge];
    assert_eq!(Ran::of(shell.command(&exposing).env("EVALCELL_SESSIONS_IDLE_MS", "1")).code, 0);
    shell.await_the_servers_end();
    assert!(shell.eval(&["1"]).stderr.contains("give --sandbox again"));
    assert!(shell.eval(&["--sandbox", "n"]).stderr.contains("it was opened anew"));

    Ran::of(&mut shell.command(&["sessions", "close", "work"]));
    shell.await_the_servers_end();
    Ran::of(&mut shell.command(&["eval", "--session", "other", "1"]));
    assert!(shell.eval(&["--sandbox", "1"]).stderr.contains("where other sessions are saved"));
    Ran::of(&mut shell.command(&["sessions", "close", "other"]));
}

#[apply(trial!)]
#[each(KERNELS)]
fn every_case_passes_inside(kernel: &str) {
    let ran = Ran::of(Command::new(PROGRAM).args(["conformance", "--sandbox", "--lang", kernel]));
    assert_eq!(ran.code, 0, "{}{}", &ran.stdout[ran.stdout.find("\n\n").unwrap_or(0)..], ran.stderr);
}
