//! A live Bash. It answers in the wire's frames, but its requests are fields that end in NUL, since it reads no JSON.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;
use tokio::time::timeout;

use super::state;
use super::stop::Stopper;
use super::tools::Calls;
use crate::api::error::{Error, ErrorKind, Exit};
use crate::api::json::RawJson;
use crate::api::options::time_limit;
use crate::api::outcome::CellError;
use crate::api::variables::{VariableReply, VariableRequest};
use crate::kernel::driver::wire::Message;
use crate::kernel::driver::{Channel, EXIT_LIMIT, Event, frame};
use crate::kernel::{About, ChildProcess, ChildSpec, Instance, Interrupt, Job, Launch, MemoryGauge, Reply, Scratch};
use crate::runtime::{offload, unblock};

const BOOT: &str = include_str!("../../../kernels/bash/boot.sh");
const DRIVER: &str = include_str!("../../../kernels/bash/driver.sh");
const STATE_PLACE: &str = "# With `state_dir`, the host puts state.sh here.";

pub(super) struct Shell {
    child: ChildProcess,
    channel: Channel,
    calls: Calls,
    version: Option<String>,
    grace: Option<Duration>,
    scratch: Arc<Scratch>,
}

impl Shell {
    pub(super) async fn start(launch: &Launch) -> Result<Self, Error> {
        let scratch = Arc::new(launch.scratch().await?);
        let spec = ChildSpec::new("bash").args(["-c", BOOT]);
        let (child, pipes) =
            launch.spawn(spec.install_hint("install Bash, or name it with kernels.bash.command")).await?;
        let marker = frame::marker();
        let mut channel = Channel::new(pipes, &marker, launch);
        let state = if launch.config.state_dir.is_some() { state::SOURCE } else { "" };
        let driver = DRIVER.replace(STATE_PLACE, state);
        channel.send_text(format!("{driver}\0{marker}\0{}\0", scratch.path().display()));
        let options = &launch.config.options;
        let mut shell = Self {
            child,
            channel,
            calls: Calls::new(scratch.clone(), options.max_result_bytes),
            version: None,
            grace: time_limit(options.grace_ms),
            scratch,
        };
        loop {
            match shell.next(None).await {
                Ok(Event::Message(Message::Ready(ready))) => {
                    let family = shell.child.family().clone();
                    unblock(move || family.adopt(ready.pid)).await;
                    shell.version = ready.version;
                    return Ok(shell);
                }
                Ok(_) => {}
                Err(exit) => return Err(launch.ended_early(&shell.child.about().path.unwrap_or_default(), &exit)),
            }
        }
    }

    /// The next event that is not a death. Calls go to the tools of `job`. Dropping the future loses nothing.
    async fn next(&mut self, job: Option<&Job>) -> Result<Event, Exit> {
        let event = async {
            self.calls.room().await;
            self.channel.next().await
        };
        // A background job may hold the pipes open, so their end can't be waited for.
        let exit = tokio::select! {
            biased;
            exit = self.child.exited() => exit,
            event = event => match event {
                Event::Message(Message::Call(call)) => {
                    self.calls.begin(call.id, job);
                    return Ok(Event::Sent);
                }
                Event::Closed => timeout(EXIT_LIMIT, self.child.exited()).await.unwrap_or_else(|_| Exit::new("it closed its output")),
                Event::Broken(fault) => Exit::new(format!("its driver sent {fault}")),
                event => return Ok(event),
            },
        };
        self.channel.drain(drop).await;
        Err(exit)
    }

    async fn answer(&mut self, job: Option<&Job>) -> Result<Reply, Exit> {
        loop {
            if let Event::Answer(reply) = self.next(job).await? {
                return Ok(verdict(&reply.data));
            }
        }
    }

    /// `assignments` are made before the code runs.
    fn send(&mut self, assignments: &str, code: &str) {
        let id = self.channel.next_id();
        self.channel.send_text(format!("{id}\0{assignments}\0{code}\0"));
    }

    /// Runs code of the driver's own on a file.
    async fn run_on(&mut self, file: &Path, code: &str) -> Result<Reply, Exit> {
        self.send(&format!("{}\0{}\0", state::FILE, file.display()), code);
        self.answer(None).await
    }

    /// Returns once the shell has answered, and the processes that the cell started have ended.
    async fn stop(&mut self, job: &Job) -> Result<Reply, Exit> {
        let mut stopper = Stopper::new(self.child.family().clone(), job.interrupt.since, self.grace);
        let mut has_answered = false;
        loop {
            let has_children = stopper.press(!has_answered).await;
            if has_answered && !has_children {
                return Ok(Reply { notes: Vec::from_iter(stopper.note()), ..Reply::default() });
            }
            if let Ok(answer) = timeout(stopper.pause(), self.answer(None)).await {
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
            Reply::error(CellError { line, ..CellError::new("SyntaxError", message).hinted("None of the cell ran.") })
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
        let inputs = match job.raw_inputs().cloned() {
            Some(json) => offload(json.len(), move || assignment("inputs", &json)).await,
            None => String::new(),
        };
        let _cell = self.calls.begin_cell();
        self.send(&inputs, code);
        tokio::select! {
            biased;
            () = job.interrupted() => self.stop(&job).await,
            answer = self.answer(Some(&job)) => answer,
        }
    }

    /// These are brief, so they take no interrupt.
    async fn variables(&mut self, request: VariableRequest, _: Interrupt) -> Result<VariableReply, Exit> {
        let read = match request {
            VariableRequest::Set(values) => {
                // Other languages allow more in a name.
                let values = values.into_iter().filter(|(name, _)| name.is_ascii());
                let fields: String = unblock(|| values.map(|(name, value)| assignment(&name, &value)).collect()).await;
                self.send(&fields, ":");
                return self.answer(None).await.map(|_| VariableReply::Done);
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
        loop {
            if let Err(exit) = self.next(None).await {
                return exit;
            }
        }
    }

    async fn shutdown(&mut self) {
        self.channel.close_input();
        self.exited().await;
    }

    async fn kill(&mut self) {
        self.child.kill().await;
        self.channel.drain(drop).await;
    }

    fn about(&self) -> About {
        About { version: self.version.clone(), ..self.child.about() }
    }

    fn memory_gauge(&self) -> Option<MemoryGauge> {
        Some(self.child.memory_gauge())
    }
}
