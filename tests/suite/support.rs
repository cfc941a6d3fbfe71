//! Ways to drive the library and the program.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use evalcell::{Cell, Options, Outcome, Registry, Run, Session};
use serde_json::{Value, json};

pub const CHILDREN: [&str; 3] = ["python", "node", "bun"];
pub const PROGRAM: &str = env!("CARGO_BIN_EXE_evalcell");

/// Runs a test's body on a runtime of one thread, and fails it if it hangs.
pub fn block_on<T>(body: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(Duration::from_mins(2), body).await.expect("the test hung") })
}

pub async fn open(options: Options) -> Session {
    Registry::new().open(options).await.unwrap()
}

/// The cell, of the two, that is in the kernel's language.
pub fn either(kernel: &str, python: &str, js: &str) -> Cell {
    Cell::new(kernel, if kernel == "python" { python } else { js })
}

pub fn data(outcome: &Outcome) -> Value {
    outcome.value.as_ref().and_then(|value| value.json.clone()).unwrap_or_else(|| panic!("no data in {outcome:?}"))
}

pub async fn value(session: &Session, cell: Cell) -> Value {
    data(&session.eval(cell).await.unwrap())
}

/// Starts an endless loop, and returns once it runs.
pub async fn spinning(session: &Session, kernel: &str) -> Run {
    let (run, mut chunks) = session.stream(either(kernel, "print()\nwhile True: pass", "console.log(); for (;;) {}"));
    chunks.next().await.unwrap();
    run
}

/// What a command gave.
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let ran = command.output().unwrap();
        let [stdout, stderr] = [ran.stdout, ran.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: ran.status.code().unwrap(), stdout, stderr }
    }
}

/// The program, running, with a pipe to each of its streams.
pub struct Program {
    pub child: Child,
    pub stdout: Option<BufReader<ChildStdout>>,
}

impl Program {
    pub fn start(args: &[&str]) -> Self {
        let mut child = Command::new(PROGRAM)
            .args(args)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        Self { stdout: child.stdout.take().map(BufReader::new), child }
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.child.stdin.as_mut().unwrap().write_all(bytes).unwrap();
    }

    pub fn send(&mut self, id: u64, method: &str, params: Value) {
        let mut request = json!({"jsonrpc": "2.0", "id": id, "method": method});
        request["params"] = params;
        self.write(format!("{request}\n").as_bytes());
    }

    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.stdout.as_mut().unwrap().read_line(&mut line).unwrap();
        line
    }

    pub fn message(&mut self) -> Value {
        serde_json::from_str(&self.line()).unwrap()
    }

    pub fn ask(&mut self, method: &str, params: Value) -> Value {
        self.send(0, method, params);
        self.message()
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        self.child.wait().unwrap().code()
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
