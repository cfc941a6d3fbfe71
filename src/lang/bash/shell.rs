//! A live Bash. It answers in the wire's frames.

use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use rustix::fs::OFlags;
use tokio::time::timeout;

use super::names::{is_reserved, reserved_error};
use super::request::{Kind, Request, assignment};
use super::stop::{Stopper, stage_time};
use super::tools::Calls;
use super::{library, state};
use crate::api::error::{Error, ErrorKind, Exit};
use crate::api::options::time_limit;
use crate::api::outcome::CellError;
use crate::api::variables::{VariableReply, VariableRequest};
use crate::config::Config;
use crate::kernel::driver::{Channel, Connection, frame};
use crate::kernel::{About, ChildSpec, Instance, Interrupt, Job, Launch, MemoryGauge, Reply};
use crate::runtime::{offload, unblock};
use crate::workspace::{Scratch, bytecode};

const BOOT: &str = include_str!("../../../kernels/bash/boot.sh");
const DRIVER: &str = include_str!("../../../kernels/bash/driver.sh");
pub(super) const FINAL_CELL: &str = "_evalcell_finish";
const STDIN: &str = "stdin";
const CLEANUP: &str = "cleanup";
/// The status of a cell that does not parse, and the file with the shell's message.
const UNPARSED: &str = "-1";
const SYNTAX: &str = "syntax";
const MAX_SYNTAX_BYTES: u64 = 1 << 20;
const STATE_PLACE: &str = "# With `state_dir`, the host puts state.sh here.";

pub(super) struct Shell {
    connection: Connection<Calls>,
    config: Arc<Config>,
    scratch: Arc<Scratch>,
}

impl Shell {
    pub(super) async fn start(launch: &Launch) -> Result<Self, Error> {
        let config = launch.config.clone();
        let scratch = Arc::new(config.workspace.scratch().await?);
        let (descriptor, library) = unblock(|| (library::in_memory(), &*library::AS_TEXT)).await;
        let spec = ChildSpec::new("bash").args(["-c", BOOT]);
        let spec = spec.install_hint("install Bash 4.4 or later, or name it with kernels.bash.command");
        let (process, pipes) = launch.spawn_with(spec, descriptor).await?;
        let marker = frame::marker();
        let mut channel = Channel::new(pipes, &marker, launch);
        let driver = DRIVER.replace(STATE_PLACE, if config.state_dir.is_some() { state::SOURCE } else { "" });
        let (folder, size) = (scratch.path().display(), library.len());
        let patience = stage_time(time_limit(config.options.grace_ms)).as_millis();
        channel.send_text(format!("{marker}\0{folder}\0{patience}\0{driver}\0{size}\0{library}"));
        let calls = Calls::new(scratch.clone(), config.options.max_result_bytes);
        let mut connection = Connection::new(process.child, channel, calls, 0);
        connection.handshake().await.map_err(|exit| launch.ended_early(&process.program, &exit))?;
        connection.ready.path = Some(process.program);
        Ok(Self { connection, config, scratch })
    }

    fn send(&mut self, request: &Request) {
        let id = self.connection.channel.next_id();
        self.connection.channel.send_text(request.text(id));
    }

    /// The file is new, since a job of an earlier cell may still be reading the old one.
    async fn write_stdin(&mut self, text: String) -> io::Result<()> {
        let scratch = self.scratch.clone();
        unblock(move || {
            scratch.remove(STDIN);
            scratch.open(STDIN, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?.write_all(text.as_bytes())
        })
        .await
    }

    /// Runs code of the driver's own.
    async fn run_quietly(&mut self, assignments: String, code: &str) -> Result<Reply, Exit> {
        self.send(&Request { code, assignments, kind: Kind::Quiet, ..Request::default() });
        self.connection.reply().await
    }

    async fn run_on(&mut self, file: &Path, code: &str) -> Result<Reply, Exit> {
        self.run_quietly(format!("{}\0{}\0", state::FILE, file.display()), code).await
    }

    async fn ask(&mut self, job: &Job, request: Request<'_>) -> Result<Reply, Exit> {
        let _cell = self.connection.calls.begin_cell(job);
        self.send(&request);
        let reply = tokio::select! {
            biased;
            () = job.interrupted() => None,
            reply = self.connection.reply() => Some(reply),
        };
        self.connection.calls.job = None;
        let Some(reply) = reply.transpose()? else { return self.stop(job).await };
        let scratch = self.scratch.clone();
        // The driver's data is the exit status.
        let verdict = match reply.data.as_str() {
            "0" => Reply::ok(None),
            UNPARSED => Reply::unparsed(unblock(move || syntax_error(&scratch)).await),
            status => Reply::error(CellError::new("ExitStatus", format!("the cell ended with status {status}"))),
        };
        Ok(Reply { exited: reply.exited, ..verdict })
    }

    /// Runs the `EXIT` trap of a script that was given in parts, and then waits for its jobs.
    async fn finish(&mut self, job: &Job) -> Result<Reply, Exit> {
        let trapped = self.ask(job, Request::default()).await?;
        if job.is_interrupted() {
            return Ok(trapped);
        }
        let waited = self.ask(job, Request { code: job.code(), kind: Kind::Quiet, ..Request::default() }).await?;
        Ok(if trapped.error.is_some() { trapped } else { waited })
    }

    /// Returns once the shell has answered, and the processes that the cell started have ended.
    async fn stop(&mut self, job: &Job) -> Result<Reply, Exit> {
        let grace = time_limit(self.config.options.grace_ms);
        let cleanup_file = self.scratch.path().join(CLEANUP);
        let mut stopper = Stopper::new(self.connection.tree().clone(), job.interrupt.since, cleanup_file, grace);
        let mut has_answered = false;
        loop {
            let has_children = stopper.press(!has_answered).await;
            if has_answered && !has_children {
                return Ok(Reply { notes: Vec::from_iter(stopper.note()), ..Reply::default() });
            }
            if let Ok(answer) = timeout(stopper.pause(), self.connection.reply()).await {
                answer?;
                has_answered = true;
            }
        }
    }
}

/// Reads the shell's message, such as `bash: line 3: syntax error near ...`. It blocks.
fn syntax_error(scratch: &Scratch) -> CellError {
    let mut said = Vec::new();
    // A cell may have removed the folder.
    let _ = scratch.open(SYNTAX, OFlags::RDONLY).and_then(|file| file.take(MAX_SYNTAX_BYTES).read_to_end(&mut said));
    let said = String::from_utf8_lossy(&said);
    let found = said.lines().find_map(|text| {
        let (place, message) = text.split_once(": ")?.1.split_once(": ")?;
        Some((place.rsplit(' ').next()?.parse().ok()?, message))
    });
    let message = found.map_or("the cell is not a list of whole commands", |(_, message)| message);
    let error = CellError::new("SyntaxError", format!("{message:.200}")).hinted("None of the cell ran.");
    CellError { line: found.map(|(line, _)| line), ..error }
}

#[async_trait]
impl Instance for Shell {
    async fn run(&mut self, job: Job) -> Result<Reply, Exit> {
        if job.code().contains('\0') {
            return Ok(Reply::error(CellError::new("SyntaxError", "Bash can't read a NUL character; remove it")));
        }
        if job.code() == FINAL_CELL {
            return self.finish(&job).await;
        }
        // With no command of its own, the cell would have the last one's status.
        let is_blank = job.code().lines().map(str::trim_start).all(|line| line.is_empty() || line.starts_with('#'));
        let code = if is_blank { ":" } else { job.code() };
        let assignments = match job.raw_inputs().cloned() {
            Some(json) => offload(json.len(), move || assignment("inputs", &json)).await,
            None => String::new(),
        };
        if let Some(text) = job.stdin()
            && let Err(cause) = self.write_stdin(text.into()).await
        {
            let message = format!("the cell did not run, since its `stdin` could not be written: {cause}");
            return Ok(Reply::unparsed(CellError::new("OSError", message)));
        }
        let request = Request {
            code,
            assignments,
            input: job.stdin().map(|_| self.scratch.path().join(STDIN)),
            kind: if self.config.options.notebook_output && !job.ends_file { Kind::Part } else { Kind::Last },
            // An installer may make `.venv` at any time, so the shell must not remember where it found `python`.
            searches_path: self.config.sandbox().is_some_and(|sandbox| sandbox.can_install()),
            has_no_bytecode: !bytecode::is_safe_to_write(code),
        };
        self.ask(&job, request).await
    }

    /// These are brief, so they take no interrupt.
    async fn variables(&mut self, request: VariableRequest, _: Interrupt) -> Result<VariableReply, Exit> {
        let read = match request {
            VariableRequest::Set(values) => {
                if let Some((name, _)) = values.iter().find(|(name, _)| is_reserved(name)) {
                    return Ok(VariableReply::Failed(reserved_error(name)));
                }
                // Other languages allow more in a name.
                let values = values.into_iter().filter(|(name, _)| name.is_ascii());
                let fields: String = unblock(|| values.map(|(name, value)| assignment(&name, &value)).collect()).await;
                return self.run_quietly(fields, ":").await.map(|_| VariableReply::Done);
            }
            VariableRequest::Snapshot { file, max_bytes, is_whole: true } => {
                self.run_on(&file, state::SAVE).await?;
                unblock(move || state::saved(&file, max_bytes)).await
            }
            VariableRequest::Restore { file, context: Some(_), .. } => {
                self.run_on(&file, state::RESTORE).await?;
                let scratch = self.scratch.clone();
                unblock(move || state::restored(&scratch)).await
            }
            _ => return Ok(VariableReply::Unsupported),
        };
        Ok(read.unwrap_or_else(|cause| VariableReply::Failed(Error::new(ErrorKind::Io, cause.to_string()))))
    }

    async fn exited(&mut self) -> Exit {
        self.connection.exited().await
    }

    async fn shutdown(&mut self) {
        self.connection.shutdown().await;
    }

    async fn kill(&mut self) {
        self.connection.kill().await;
    }

    fn about(&self) -> About {
        self.connection.about()
    }

    fn memory_gauge(&self) -> Option<MemoryGauge> {
        Some(self.connection.tree().memory_gauge(self.config.options.max_memory_bytes.unwrap_or(0)))
    }
}
