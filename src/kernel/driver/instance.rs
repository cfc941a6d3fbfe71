//! A live child kernel: runs cells over the wire, and notices its death.

use std::io::PipeWriter;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rustix::process::Pid;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::channel::{Channel, Event};
use super::standby::Checkpoints;
use super::task::Task;
use super::wire::{self, Message, Op, Ready};
use super::{Compile, Driver};
use crate::api::error::Exit;
use crate::api::variables::{VariableReply, VariableRequest};
use crate::config::Config;
use crate::kernel::calls::{Host, SetupTracker, relay};
use crate::kernel::{About, ForkReport, Instance, Interrupt, Job, Launch, MemoryGauge, Reply};
use crate::process::child::{Child, describe};
use crate::process::family::Family;

/// How long a process that is about to exit gets to do so, for the sake of its status or its reaping.
pub(crate) const EXIT_LIMIT: Duration = Duration::from_millis(200);

pub(super) struct Process {
    pub(super) driver: &'static Driver,
    pub(super) channel: Channel,
    pub(super) control: Option<PipeWriter>,
    child: Child,
    pub(super) ready: Ready,
    pub(super) checkpoints: Checkpoints,
    /// A death is told to each that waits, since one who hears of it during a checkpoint does not act on it.
    death: Option<Exit>,
    /// The worker's exit, if its keeper told of it in the last of the output.
    reported_exit: Option<Exit>,
    compiler: Option<Box<dyn Compile>>,
    config: Arc<Config>,
    setup_tracker: SetupTracker,
    /// The running cell's gate.
    host: Option<Arc<dyn Host>>,
    /// Results on their way to the driver. The gate's budgets bound them.
    answers: (mpsc::UnboundedSender<String>, mpsc::UnboundedReceiver<String>),
    /// A driver that leaves more than this unread makes calls without ever taking their answers.
    max_unread: u64,
}

impl Process {
    pub(super) fn new(
        driver: &'static Driver,
        child: Child,
        channel: Channel,
        control: Option<PipeWriter>,
        launch: &Launch,
    ) -> Self {
        Self {
            driver,
            channel,
            control,
            child,
            ready: Ready::default(),
            checkpoints: Checkpoints::new(driver.copy_helper.unwrap_or_default()),
            death: None,
            reported_exit: None,
            compiler: driver.compiler.map(|new| new()),
            config: launch.config.clone(),
            setup_tracker: SetupTracker::new(),
            host: None,
            answers: mpsc::unbounded_channel(),
            max_unread: launch.config.options.max_total_result_bytes.saturating_mul(4).saturating_add(64 << 20),
        }
    }

    pub(super) fn family(&self) -> &Arc<Family> {
        &self.child.family
    }

    /// Waits for a new driver, or a standby, to say that it is ready.
    pub(super) async fn handshake(&mut self) -> Result<(), Exit> {
        loop {
            if let Event::Message(Message::Ready(ready)) = self.next().await? {
                if ready.wire != wire::VERSION {
                    return Err(Exit::new(format!("it speaks wire version {}, not {}", ready.wire, wire::VERSION)));
                }
                let family = self.family().clone();
                let pid = ready.pid;
                crate::runtime::unblock(move || family.adopt(pid)).await;
                self.control.take_if(|_| !ready.control);
                self.ready = ready;
                return Ok(());
            }
        }
    }

    /// The next event that is not a death. Dropping the future loses nothing.
    pub(super) async fn next(&mut self) -> Result<Event, Exit> {
        if let Some(exit) = &self.death {
            return Err(exit.clone());
        }
        self.listen().await.inspect_err(|exit| self.death = Some(exit.clone()))
    }

    async fn listen(&mut self) -> Result<Event, Exit> {
        // A grandchild may hold the pipes open, so their end can't be waited for.
        let exit = tokio::select! {
            biased;
            exit = self.child.gone() => exit,
            Some(answer) = self.answers.1.recv() => return self.send_answer(answer),
            event = self.channel.next() => match event {
                Event::Message(Message::Call(call)) => {
                    let later = self.answers.0.clone();
                    let now = relay(self.host.as_ref(), call, self.driver.encode, move |answer| drop(later.send(answer)));
                    return now.map_or(Ok(Event::Sent), |answer| self.send_answer(answer));
                }
                Event::Closed => timeout(EXIT_LIMIT, self.child.gone()).await.unwrap_or_else(|_| Exit::new("it closed its output")),
                Event::Broken(fault) => return Err(Exit::new(format!("its driver sent {fault}"))),
                Event::Message(message) => {
                    let exit = note(&self.child.family, self.ready.pid, &mut self.checkpoints, &message);
                    return exit.map_or(Ok(Event::Message(message)), Err);
                }
                event => return Ok(event),
            },
        };
        self.drain().await;
        Err(self.reported_exit.take().unwrap_or(exit))
    }

    fn send_answer(&mut self, answer: String) -> Result<Event, Exit> {
        if self.channel.send_line(answer) as u64 > self.max_unread {
            return Err(Exit::new("it kept making tool calls without reading their answers"));
        }
        Ok(Event::Sent)
    }

    pub(super) async fn answer(&mut self) -> Result<Reply, Exit> {
        loop {
            if let Event::Answer(reply) = self.next().await? {
                return Ok(*reply);
            }
        }
    }

    /// Takes what is left in the pipes. Dropping the future loses nothing.
    pub(super) async fn drain(&mut self) {
        let show = |message| {
            if let Some(exit) = note(&self.child.family, self.ready.pid, &mut self.checkpoints, &message) {
                self.reported_exit = Some(exit);
            }
        };
        self.channel.drain(show).await;
    }

    async fn exchange(&mut self, op: Op<'_>, interrupt: &Interrupt) -> Result<Reply, Exit> {
        let id = self.channel.request(op);
        let answer = tokio::select! {
            biased;
            () = interrupt.requested() => None,
            answer = self.answer() => Some(answer),
        };
        self.host = None;
        if let Some(answer) = answer {
            self.checkpoints.hangs_in_a_row = 0;
            return answer;
        }
        self.checkpoints.hangs_in_a_row = self.checkpoints.hangs_in_a_row.saturating_add(1);
        self.setup_tracker.invalidate();
        let mut reply = self.stop(id, interrupt.since).await?;
        reply.notes.extend(self.checkpoints.advice());
        Ok(reply)
    }

    /// A standby is taking over from a worker that has died.
    pub(super) fn expect_worker(&mut self, worker: Pid) {
        self.ready.pid = worker.as_raw_pid();
        self.death = None;
        self.reported_exit = None;
    }

    /// A fork has its parent's tools, which the host has not told it of.
    #[cfg(target_os = "linux")]
    pub(super) fn inherit(&mut self) {
        self.setup_tracker.invalidate();
    }

    pub(super) async fn await_reaping(&self) {
        let family = self.family().clone();
        crate::runtime::unblock(move || family.await_reaping(EXIT_LIMIT)).await;
    }

    pub(super) async fn kill_working(&self) -> bool {
        let family = self.family().clone();
        crate::runtime::unblock(move || family.kill_working()).await
    }
}

/// Keeps track of the standby, and gives the worker's exit if the message tells of it.
fn note(family: &Family, worker: i32, checkpoints: &mut Checkpoints, message: &Message) -> Option<Exit> {
    match *message {
        // Before the handshake, the keeper has no other child.
        Message::Exited(pid, status) if pid == worker || worker == 0 => {
            return Some(describe(ExitStatus::from_raw(status)));
        }
        Message::Exited(pid, status) => {
            family.forget(pid);
            checkpoints.remember_exit(pid, status);
        }
        Message::Standby(pid) => family.replace_standby(family.member(pid)),
        _ => {}
    }
    None
}

#[async_trait]
impl Instance for Process {
    async fn run(&mut self, job: Job) -> Result<Reply, Exit> {
        self.checkpoints.rollbacks_in_a_row = 0;
        let scripts = match &mut self.compiler {
            Some(compiler) => match compiler.scripts(&job).await {
                Ok(scripts) => Some(scripts),
                Err(reply) => return Ok(*reply),
            },
            None => None,
        };
        let setup = self.setup_tracker.setup(&job, self.driver.encode).await;
        let op = match scripts {
            Some(scripts) => Op::Scripts { scripts, setup },
            None => Op::Run { cell: job.cell, code: job.code().into(), typescript: job.typescript, setup },
        };
        self.host = Some(job.host.clone());
        let mut reply = self.exchange(op, &job.interrupt).await?;
        if let Some(compiler) = &self.compiler {
            compiler.explain(job.cell, &mut reply);
        }
        Ok(reply)
    }

    async fn variables(&mut self, request: VariableRequest, interrupt: Interrupt) -> Result<VariableReply, Exit> {
        self.checkpoints.rollbacks_in_a_row = 0;
        let (mut task, reader) = match Task::new(request, self.config.exchange()).await {
            Ok(made) => made,
            Err(error) => return Ok(VariableReply::Failed(error)),
        };
        task.encode(self.driver.encode).await;
        if let Some(compiler) = &self.compiler {
            compiler.complete(&mut task, &interrupt).await;
        }
        reader.read(self.exchange(Op::Variables { task }, &interrupt).await?).await
    }

    async fn exited(&mut self) -> Exit {
        loop {
            if let Err(exit) = self.next().await {
                return exit;
            }
        }
    }

    async fn shutdown(&mut self) {
        self.channel.close_input();
        self.exited().await;
    }

    async fn kill(&mut self) {
        self.family().replace_standby(None);
        let roles = self.family().roles.lock().clone();
        if roles.worker.is_some() && !roles.ancestors.is_empty() {
            // Children go first, so that their parents reap them: not every init does.
            self.kill_working().await;
            self.await_reaping().await;
        }
        self.child.kill().await;
        self.drain().await;
    }

    fn about(&self) -> About {
        let pid = self.family().roles.lock().worker.unwrap_or(self.family().leader());
        About {
            pid: pid.as_raw_pid().try_into().ok(),
            version: self.ready.version.clone(),
            path: self.ready.path.clone(),
        }
    }

    fn memory_gauge(&self) -> Option<MemoryGauge> {
        let family = self.family().clone();
        let limit = self.config.options.max_memory_bytes.unwrap_or(0);
        (!self.driver.limits_memory).then(|| Arc::new(move || family.memory(limit)) as MemoryGauge)
    }

    async fn checkpoint(&mut self) -> Result<(), String> {
        self.make_standby().await
    }

    fn has_checkpoint(&self) -> bool {
        self.family().standby().is_some()
    }

    async fn is_checkpoint_stale(&mut self) -> bool {
        self.is_standby_stale().await
    }

    fn stale_files(&mut self) -> Option<String> {
        self.ready.copy.stale_files.take()
    }

    fn fork_report(&mut self) -> ForkReport {
        ForkReport { skipped: std::mem::take(&mut self.ready.copy.lost_threads), notes: self.ready.copy.take_notes() }
    }

    #[cfg(target_os = "linux")]
    async fn fork(&mut self, launch: Launch, moves: bool) -> Result<Box<dyn Instance>, crate::Error> {
        let failed =
            |cause| crate::Error::new(crate::ErrorKind::StartFailed, format!("the fork did not start: {cause}"));
        Ok(Box::new(self.forked(&launch, moves).await.map_err(failed)?))
    }

    async fn discard_checkpoint(&mut self) {
        self.family().replace_standby(None);
    }

    async fn rollback(&mut self) -> Result<Vec<String>, Exit> {
        self.host = None;
        self.answers = mpsc::unbounded_channel();
        self.setup_tracker.invalidate();
        self.take_over().await
    }
}
