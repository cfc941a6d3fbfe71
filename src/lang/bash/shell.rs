//! A live Bash. It answers in the wire's frames, but its requests are fields that end in NUL, since it reads no JSON.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use rustix::fs::OFlags;
use serde_json::Value;
use tokio::time::timeout;

use super::names::{is_reserved, reserved_error};
use super::stop::Stopper;
use super::tools::Calls;
use super::{idioms, state};
use crate::api::error::{Error, ErrorKind, Exit};
use crate::api::json::RawJson;
use crate::api::options::time_limit;
use crate::api::outcome::CellError;
use crate::api::variables::{VariableReply, VariableRequest};
use crate::config::Config;
use crate::kernel::driver::{Channel, Connection, frame};
use crate::kernel::{About, ChildSpec, Instance, Interrupt, Job, Launch, MemoryGauge, Reply};
use crate::output::Output;
use crate::runtime::{offload, unblock};
use crate::workspace::{Scratch, bytecode};

const BOOT: &str = include_str!("../../../kernels/bash/boot.sh");
const DRIVER: &str = include_str!("../../../kernels/bash/driver.sh");
/// The functions that the driver is given first.
const PARTS: &str = concat!(
    include_str!("../../../kernels/bash/traps.sh"),
    include_str!("../../../kernels/bash/jobs.sh"),
    include_str!("../../../kernels/bash/wait.sh"),
    include_str!("../../../kernels/bash/unset.sh"),
    include_str!("../../../kernels/bash/commands.sh"),
    include_str!("../../../kernels/bash/watch.sh"),
);
const STDIN: &str = "stdin";
const STATE_PLACE: &str = "# With `state_dir`, the host puts state.sh here.";

pub(super) struct Shell {
    connection: Connection<Calls>,
    config: Arc<Config>,
    scratch: Arc<Scratch>,
    output: Output,
}

impl Shell {
    pub(super) async fn start(launch: &Launch) -> Result<Self, Error> {
        let config = launch.config.clone();
        let scratch = Arc::new(config.workspace.scratch().await?);
        // An installer may make `.venv` at any time, so the shell must not remember where it found `python`.
        let forgets = config.sandbox().is_some_and(|sandbox| sandbox.can_install());
        let spec = ChildSpec::new("bash").args(forgets.then_some("+h")).args(["-c", BOOT]);
        let (process, pipes) =
            launch.spawn(spec.install_hint("install Bash, or name it with kernels.bash.command")).await?;
        let marker = frame::marker();
        let mut channel = Channel::new(pipes, &marker, launch);
        let driver = DRIVER.replace(STATE_PLACE, if config.state_dir.is_some() { state::SOURCE } else { "" });
        let is_script = if config.options.notebook_output { "yes" } else { "" };
        let (folder, watched) = (scratch.path().display(), idioms::watched_elsewhere());
        channel.send_text(format!("{PARTS}{driver}\0{marker}\0{folder}\0{is_script}\0{watched}\0"));
        let calls = Calls::new(scratch.clone(), config.options.max_result_bytes);
        let mut connection = Connection::new(process.child, channel, calls, 0);
        connection.handshake().await.map_err(|exit| launch.ended_early(&process.program, &exit))?;
        connection.ready.path = Some(process.program);
        Ok(Self { connection, config, scratch, output: launch.output.clone() })
    }

    /// `assignments` are made before the code runs.
    fn send(&mut self, assignments: &str, code: &str) {
        let id = self.connection.channel.next_id();
        self.connection.channel.send_text(format!("{id}\0{assignments}\0{code}\0"));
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

    /// Runs code of the driver's own on a file.
    async fn run_on(&mut self, file: &Path, code: &str) -> Result<Reply, Exit> {
        self.send(&format!("{}\0{}\0", state::FILE, file.display()), code);
        self.connection.reply().await
    }

    /// The error for an unset variable that `kernels/bash/unset.sh` did not foresee. Only the shell's message shows it.
    fn missed_unset(&self, code: &str) -> Option<Reply> {
        let stderr = idioms::runs_other_code(code).then(|| self.output.cell_stderr())?;
        let mut names =
            stderr.lines().filter_map(|line| line.strip_prefix("bash: ")?.strip_suffix(": unbound variable"));
        // A child shell's message has a line number before the name.
        let name = names.find(|name| !name.contains(": "))?;
        let error = CellError::new("UnboundVariable", format!("`{name}` is not set"));
        Some(Reply::error(error.hinted("The rest of the cell ran, though a script may have ended there.")))
    }

    /// Returns once the shell has answered, and the processes that the cell started have ended.
    async fn stop(&mut self, job: &Job) -> Result<Reply, Exit> {
        let grace = time_limit(self.config.options.grace_ms);
        let mut stopper = Stopper::new(self.connection.tree().clone(), job.interrupt.since, grace);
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

/// A string is assigned as its text, and any other value as JSON.
fn assignment(name: &str, json: &RawJson) -> String {
    let text = serde_json::from_str::<String>(json.as_str()).ok().filter(|text| !text.contains('\0'));
    format!("{name}\0{}\0", text.as_deref().unwrap_or(json.as_str()))
}

/// The driver's data is the exit status, or the message of a syntax error.
fn verdict(data: &RawJson) -> Reply {
    match data.to_value() {
        Value::String(message) => {
            let place = message.strip_prefix("line ").and_then(|rest| rest.split_once(": "));
            let (line, message) = place.map_or((None, &*message), |(line, rest)| (line.parse().ok(), rest));
            let message = if message.is_empty() { "the cell is not a list of whole commands" } else { message };
            Reply::unparsed(CellError {
                line,
                ..CellError::new("SyntaxError", message).hinted("None of the cell ran.")
            })
        }
        status if status == 0 => Reply::ok(None),
        status => Reply::error(CellError::new("ExitStatus", format!("the cell ended with status {status}"))),
    }
}

#[async_trait]
impl Instance for Shell {
    async fn run(&mut self, job: Job) -> Result<Reply, Exit> {
        if job.code().contains('\0') {
            return Ok(Reply::error(CellError::new("SyntaxError", "Bash can't read a NUL character; remove it")));
        }
        // With no command of its own, the cell would have the last one's status.
        let is_blank = job.code().lines().map(str::trim_start).all(|line| line.is_empty() || line.starts_with('#'));
        let code = if is_blank { ":" } else { job.code() };
        let mut assignments = match job.raw_inputs().cloned() {
            Some(json) => offload(json.len(), move || assignment("inputs", &json)).await,
            None => String::new(),
        };
        if let Some(text) = job.stdin() {
            match self.write_stdin(text.into()).await {
                Ok(()) => assignments += &format!("_evalcell_stdin\0{}\0", self.scratch.path().join(STDIN).display()),
                Err(cause) => {
                    let message = format!("the cell did not run, since its `stdin` could not be written: {cause}");
                    return Ok(Reply::unparsed(CellError::new("OSError", message)));
                }
            }
        }
        if !bytecode::is_safe_to_write(code) {
            assignments += "_evalcell_no_bytecode\0yes\0";
        }
        assignments.extend(idioms::switches(code).flat_map(|name| [name, "\0yes\0"]));
        assignments += &idioms::sourced_files(code);
        let _cell = self.connection.calls.begin_cell(&job);
        self.send(&assignments, code);
        let reply = tokio::select! {
            biased;
            () = job.interrupted() => None,
            reply = self.connection.reply() => Some(reply),
        };
        self.connection.calls.job = None;
        match reply {
            Some(reply) => reply.map(|reply| {
                let missed = (reply.data.as_str() == "0").then(|| self.missed_unset(code)).flatten();
                Reply { exited: reply.exited, ..missed.unwrap_or_else(|| verdict(&reply.data)) }
            }),
            None => self.stop(&job).await,
        }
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
                self.send(&fields, ":");
                return self.connection.reply().await.map(|_| VariableReply::Done);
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
