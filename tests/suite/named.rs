//! `eval --session`, and the server behind it.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::Signal;

use crate::common::{eventually, kill};
use crate::support::{PROGRAM, Ran};

/// A user's shell, with a server of its own.
pub struct Shell(pub tempfile::TempDir);

impl Shell {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Too long for a socket's address.
    fn home(&self) -> PathBuf {
        self.0.path().join("h".repeat(120))
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(PROGRAM);
        command.args(args).current_dir(&self.0).env("EVALCELL_SESSIONS_DIR", self.home());
        // A failed test leaves no server for long.
        command.env("EVALCELL_SESSIONS_IDLE_MS", "60000").stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn eval(&self, args: &[&str]) -> Ran {
        Ran::of(self.command(&["eval", "--session", "work"]).args(args))
    }

    pub fn await_the_servers_end(&self) {
        eventually("the server leaves", || !self.home().join("socket").exists());
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        let _ = self.command(&["sessions", "close", "work"]).output();
    }
}

#[apply(trial!)]
#[each(["python"])]
fn a_session_keeps_the_folder_environment_and_variables_of_its_first_command(_: &str) {
    let shell = Shell::new();
    let folder = tempfile::tempdir().unwrap();
    Ran::of(shell.command(&["eval", "--session", "other", "1"]).env("FIRST", "1"));
    let opening = ["eval", "--session", "work", "--lang", "python", "import os; n = 41"];
    assert_eq!(Ran::of(shell.command(&opening).current_dir(&folder).env("OWN", "2")).code, 0);
    assert_eq!(shell.eval(&["--lang", "python", "n = 0; os._exit(1)"]).code, 3);
    let ran = shell.eval(&["--lang", "python", "print(n + 1, os.getcwd(), os.getenv('FIRST'), os.getenv('OWN'))"]);
    assert_eq!(ran.stdout, format!("42 {} None 2\n", folder.path().display()));
    assert_eq!(shell.eval(&["--lang", "python", "--snapshot", "saved", "n"]).code, 0);
    assert!(shell.0.path().join("saved").exists());

    let listing = Ran::of(&mut shell.command(&["sessions"])).stdout;
    assert!(listing.contains("other    quickjs") && listing.contains("work     python"), "{listing}");
    for (name, code) in [("work", 0), ("other", 0), ("work", 2)] {
        assert_eq!(Ran::of(&mut shell.command(&["sessions", "close", name])).code, code);
    }
    shell.await_the_servers_end();
}

#[apply(trial!)]
fn first_commands_at_once_share_one_server() {
    let shell = Shell::new();
    let count = ["eval", "--session", "work", "globalThis.n = (globalThis.n ?? 0) + 1"];
    let commands: Vec<Child> = (0..6).map(|_| shell.command(&count).spawn().unwrap()).collect();
    let mut counts: Vec<_> = commands.into_iter().map(|command| command.wait_with_output().unwrap().stdout).collect();
    counts.sort();
    assert_eq!(counts.concat(), b"1\n2\n3\n4\n5\n6\n");
}

#[apply(trial!)]
fn other_options_are_refused_and_a_timeout_is_the_commands() {
    let shell = Shell::new();
    shell.eval(&["--max-value-bytes", "99", "n = 1"]);
    let refused = shell.eval(&["--max-value-bytes", "98", "n = 2"]);
    assert!(refused.code == 2 && refused.stderr.contains("max_value_bytes"), "{}", refused.stderr);
    assert_eq!(shell.eval(&["--timeout", "20ms", "for (;;) {}"]).code, 124);
    assert_eq!(
        shell.eval(&["--max-value-bytes", "99", "--grace-ms", "2000", "--cwd", ".", "--render", "n"]).stdout,
        "1\n"
    );
}

#[apply(trial!)]
fn a_name_is_never_a_path() {
    let shell = Shell::new();
    assert_eq!(Ran::of(&mut shell.command(&["eval", "--session", "../out", "1"])).stdout, "1\n");
    assert_eq!(shell.0.path().read_dir().unwrap().count(), 1);
    assert_eq!(Ran::of(&mut shell.command(&["sessions", "close", "../out"])).code, 0);
}

#[apply(trial!)]
fn a_stale_socket_is_replaced_and_an_unsafe_folder_refused() {
    let shell = Shell::new();
    std::fs::create_dir(shell.home()).unwrap();
    drop(std::os::unix::net::UnixListener::bind(shell.0.path().join("stale")).unwrap());
    std::fs::rename(shell.0.path().join("stale"), shell.home().join("socket")).unwrap();
    let set_mode = |mode| std::fs::set_permissions(shell.home(), PermissionsExt::from_mode(mode)).unwrap();
    set_mode(0o755);
    assert!(shell.eval(&["1"]).stderr.contains("other users can enter"));
    set_mode(0o700);
    // Only root can give a folder away.
    if std::os::unix::fs::chown(shell.home(), Some(54321), None).is_ok() {
        assert!(shell.eval(&["1"]).stderr.contains("another user"));
        std::os::unix::fs::chown(shell.home(), Some(0), None).unwrap();
    }
    assert_eq!(shell.eval(&["1"]).stdout, "1\n");
}

#[apply(trial!)]
#[each(["python"])]
fn an_expired_session_comes_back_with_its_folder_and_options_until_it_is_closed(_: &str) {
    let shell = Shell::new();
    let folder = tempfile::tempdir().unwrap();
    let opening = ["eval", "--session", "work", "--redact", "hunter2", "--lang", "python", "word = 'hunter2'"];
    Ran::of(shell.command(&opening).current_dir(&folder).env("EVALCELL_SESSIONS_IDLE_MS", "1"));
    shell.await_the_servers_end();
    assert!(Ran::of(&mut shell.command(&["sessions"])).stderr.contains("come back at their next command: work"));
    let ran = shell.eval(&["--lang", "python", "import os; print(word, os.getcwd())"]);
    assert_eq!(ran.stdout, format!("[redacted] {}\n", folder.path().display()));
    assert_eq!(Ran::of(&mut shell.command(&["sessions", "close", "work"])).code, 0);
    let ran = shell.eval(&["--lang", "python", "'word' in globals()"]);
    assert_eq!((&*ran.stdout, &*ran.stderr), ("False\n", ""));
}

#[apply(trial!)]
fn the_fixture_of_a_marker_opens() {
    let shell = Shell::new();
    std::fs::create_dir(shell.home()).unwrap();
    std::fs::set_permissions(shell.home(), PermissionsExt::from_mode(0o700)).unwrap();
    std::fs::write(shell.home().join("776f726b.open"), include_str!("../fixtures/named-session-v1.json")).unwrap();
    assert_eq!(shell.eval(&["print('hunter2')"]).stdout, "[redacted]\n");
}

#[apply(trial!)]
fn ctrl_c_or_a_killed_command_cancels_the_cell_and_keeps_the_session() {
    let shell = Shell::new();
    for (signal, code) in [(Signal::INT, Some(130)), (Signal::KILL, None)] {
        let spin = ["eval", "--session", "work", "--timeout", "0", "n = 1; console.log(); for (;;) {}"];
        let mut command = shell.command(&spin).spawn().unwrap();
        BufReader::new(command.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        kill(command.id(), signal);
        assert_eq!(command.wait().unwrap().code(), code);
        assert_eq!(shell.eval(&["n + 1"]).stdout, "2\n");
    }
}

#[apply(trial!)]
#[each(["python"])]
fn a_cell_that_forgets_its_language_is_pointed_to_the_sessions_other_kernel(_: &str) {
    let shell = Shell::new();
    assert!(!shell.eval(&["rows"]).stderr.contains("--lang"));
    shell.eval(&["--lang", "python", "rows = [1]"]);
    assert!(shell.eval(&["rows.pop()"]).stderr.contains("`--lang python`"));
    assert!(!shell.eval(&["--lang", "js", "rows"]).stderr.contains("--lang"));
}
