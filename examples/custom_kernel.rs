//! A kernel of your own: one lasting `sh`, as a child process in the session's sandbox.
//!
//! The session gives it timeouts, output bounds, a memory limit, respawn and no orphans.
//! Run it with `cargo run --example custom_kernel`.

use std::time::Duration;

use evalcell::{
    About, Capability, Cell, CellError, ChildProcess, ChildSpec, Error, Exit, Instance, Job, Kernel, Language, Launch,
    MemoryGauge, Options, Output, Pipes, Registry, Reply, Sandbox, State, Status, Stream, async_trait,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// Reads a count of lines and then a cell of that many. The cell's output goes to stdout, and its status to stderr.
const DRIVER: &str = r#"
trap : INT
while read -r _lines; do
  _cell=
  while [ $((_lines -= 1)) -ge 0 ] && IFS= read -r _line; do _cell="$_cell$_line
"; done
  command eval "$_cell" </dev/null 2>&1
  printf %03d $? >&2
done
"#;

struct Shell;

struct RunningShell {
    child: ChildProcess,
    pipes: Pipes,
    output: Output,
}

#[async_trait]
impl Kernel for Shell {
    fn language(&self) -> &'static str {
        "shell"
    }

    fn describe_language(&self) -> Option<Language> {
        let mut language = Language::new("sh");
        language.is_unfinished = |code| code.ends_with('\\');
        Some(language)
    }

    fn capabilities(&self) -> Vec<Capability> {
        vec![Capability::Interrupt, Capability::Sandbox]
    }

    async fn start(&self, launch: Launch) -> Result<Box<dyn Instance>, Error> {
        let (child, pipes) = launch.spawn(ChildSpec::new("sh").args(["-c", DRIVER])).await?;
        Ok(Box::new(RunningShell { child, pipes, output: launch.output().clone() }))
    }
}

#[async_trait]
impl Instance for RunningShell {
    async fn run(&mut self, job: Job) -> Result<Reply, Exit> {
        let request = format!("{}\n{}\n", job.code().split('\n').count(), job.code());
        // If the shell has gone, its exit says so below.
        let _ = self.pipes.stdin.write_all(request.as_bytes()).await;
        let mut bytes = [0; 4096];
        let mut status = [0; 3];
        let mut is_interrupted = false;
        loop {
            tokio::select! {
                biased;
                // Returning after an interrupt is what keeps the variables.
                () = job.interrupted(), if !is_interrupted => {
                    is_interrupted = true;
                    self.child.interrupt(&job).await;
                }
                Ok(length @ 1..) = self.pipes.stdout.read(&mut bytes) => self.output.write(Stream::Stdout, &bytes[..length]).await,
                Ok(3) = self.pipes.stderr.read(&mut status) => break,
                exit = self.child.exited() => return Err(exit),
            }
        }
        Ok(match String::from_utf8_lossy(&status).trim_start_matches('0') {
            "" => Reply::ok(None),
            status => Reply::error(CellError::new("ExitStatus", status)),
        })
    }

    async fn exited(&mut self) -> Exit {
        self.child.exited().await
    }

    async fn kill(&mut self) {
        self.child.kill().await;
    }

    fn about(&self) -> About {
        self.child.about()
    }

    fn memory_gauge(&self) -> Option<MemoryGauge> {
        Some(self.child.memory_gauge())
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let secret = tempfile::NamedTempFile::new()?;
    let mut options = Options::new().cwd(folder.path()).env("SECRET", secret.path().to_string_lossy());
    let is_sandboxed = Sandbox::available().inspect_err(|missing| eprintln!("{missing}")).is_ok();
    if is_sandboxed {
        options = options.sandbox(Sandbox::new());
    }
    let session = Registry::new().register("sh", Shell).open(options).await?;

    let stopped = session.eval(Cell::new("sh", "n=6\nsleep 60").timeout(Duration::from_millis(500))).await?;
    assert_eq!((stopped.status, stopped.state), (Status::Timeout, State::Kept));

    let outcome = session.eval(Cell::new("sh", "echo $((n * 7)) > answer; cat answer")).await?;
    assert_eq!(outcome.stdout, "42\n");

    let outside = session.eval(Cell::new("sh", r#"cat "$SECRET""#)).await?;
    assert_eq!(outside.status == Status::Error, is_sandboxed);
    print!("{}{}", outcome.stdout, outside.stdout);
    session.close().await;
    Ok(())
}
