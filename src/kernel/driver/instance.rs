//! A live child kernel: runs cells over the wire, and notices its death.

use std::borrow::Cow;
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
use super::description::Driver;
use super::standby::Checkpoints;
use super::wire::{self, Message, Op, Ready};
use crate::kernel::calls::{Briefing, Host, relay};
use crate::kernel::{About, Exit, ForkLosses, Instance, Job, Launch, MemoryGauge, Reply};
use crate::lang::javascript::compile::{Columns, Notebook};
use crate::process::child::{Child, describe};
use crate::process::family::Family;

/// How long a process that is about to exit gets to do so, for the sake of its status or its reaping.
const EXIT_LIMIT: Duration = Duration::from_millis(200);

pub(super) struct Process {
    pub(super) driver: Driver,
    pub(super) channel: Channel,
    pub(super) control: Option<PipeWriter>,
    child: Child,
    pub(super) ready: Ready,
    pub(super) checkpoints: Checkpoints,
    /// A death is told to each that waits, since one who hears of it during a checkpoint does not act on it.
    death: Option<Exit>,
    /// For the drivers that take rewritten JavaScript.
    notebook: Option<Notebook>,
    max_memory_bytes: u64,
    briefing: Briefing,
    /// The running cell's gate.
    host: Option<Arc<dyn Host>>,
    /// Results on their way to the driver. The gate's budgets bound them.
    answers: (mpsc::UnboundedSender<String>, mpsc::UnboundedReceiver<String>),
    /// A driver that leaves more than this unread makes calls without ever taking their answers.
    max_unread: u64,
}

impl Process {
    pub(super) fn new(
        driver: Driver,
        child: Child,
        channel: Channel,
        control: Option<PipeWriter>,
        launch: &Launch,
    ) -> Self {
        let notebook = matches!(driver, Driver::Node | Driver::Bun).then(|| Notebook::new(Columns::Utf16));
        let max_memory_bytes = launch.max_memory_bytes().unwrap_or(0);
        Self {
            driver,
            channel,
            control,
            child,
            ready: Ready::default(),
            checkpoints: Checkpoints::default(),
            death: None,
            notebook,
            max_memory_bytes,
            briefing: Briefing::new(),
            host: None,
            answers: mpsc::unbounded_channel(),
            max_unread: launch.options.max_total_result_bytes.saturating_mul(4).saturating_add(64 << 20),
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
                let (family, pid) = (self.family().clone(), ready.pid);
                crate::unblock(move || family.adopt(pid)).await;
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
            Some(answer) = self.answers.1.recv() => return self.send_answer(&answer),
            event = self.channel.next() => match event {
                Event::Message(Message::Call(call)) => {
                    let later = self.answers.0.clone();
                    let now = relay(self.host.as_ref(), call, move |answer| drop(later.send(answer)));
                    return now.map_or(Ok(Event::Sent), |answer| self.send_answer(&answer));
                }
                Event::Closed => timeout(EXIT_LIMIT, self.child.gone()).await.unwrap_or_else(|_| Exit::new("it closed its output")),
                Event::Broken(fault) => return Err(Exit::new(format!("its driver sent {fault}"))),
                Event::Message(message) => {
                    return note(&self.child.family, self.ready.pid, &message).map_or(Ok(Event::Message(message)), Err);
                }
                event => return Ok(event),
            },
        };
        Err(self.drain().unwrap_or(exit))
    }

    fn send_answer(&mut self, answer: &str) -> Result<Event, Exit> {
        if self.channel.send_answer(answer) as u64 > self.max_unread {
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

    /// Takes what is left in the pipes, and gives the worker's exit if its keeper told of it.
    pub(super) fn drain(&mut self) -> Option<Exit> {
        let mut exit = None;
        self.channel.drain(|message| exit = note(&self.child.family, self.ready.pid, &message).or(exit.take()));
        exit
    }

    async fn exchange(&mut self, op: Op<'_>, job: &Job) -> Result<Reply, Exit> {
        let id = self.channel.request(op);
        self.host = Some(job.host.clone());
        let answer = tokio::select! {
            biased;
            () = job.interrupted() => None,
            answer = self.answer() => Some(answer),
        };
        self.host = None;
        if let Some(answer) = answer {
            self.checkpoints.hangs_in_a_row = 0;
            return answer;
        }
        self.checkpoints.hangs_in_a_row = self.checkpoints.hangs_in_a_row.saturating_add(1);
        self.briefing.doubt();
        let mut reply = self.stop(id).await?;
        reply.notes.extend(self.checkpoints.advice());
        Ok(reply)
    }

    /// A standby is taking over from a worker that has died.
    pub(super) fn expect_worker(&mut self, worker: Pid) {
        self.ready.pid = worker.as_raw_pid();
        self.death = None;
    }

    /// A fork has its parent's tools, which the host has not told it of.
    #[cfg(target_os = "linux")]
    pub(super) fn inherit(&mut self) {
        self.briefing.doubt();
    }

    pub(super) async fn kill_working(&self) -> bool {
        let family = self.family().clone();
        crate::unblock(move || family.kill_working()).await
    }
}

/// Keeps track of the standby, and gives the worker's exit if the message tells of it.
fn note(family: &Family, worker: i32, message: &Message) -> Option<Exit> {
    match *message {
        // Before the handshake, the keeper has no other child.
        Message::Exited(pid, status) if pid == worker || worker == 0 => {
            return Some(describe(ExitStatus::from_raw(status)));
        }
        Message::Exited(pid, _) => family.forget(pid),
        Message::Standby(pid) => family.replace_standby(family.member(pid)),
        _ => {}
    }
    None
}

#[async_trait]
impl Instance for Process {
    async fn run(&mut self, job: Job) -> Result<Reply, Exit> {
        self.checkpoints.rollbacks_in_a_row = 0;
        if let Some(chore) = &job.chore {
            let chore = match &self.notebook {
                Some(notebook) => notebook.equip(chore, &job).await,
                None => Cow::Borrowed(&**chore),
            };
            return self.exchange(Op::Chore { chore }, &job).await;
        }
        let Some(notebook) = &mut self.notebook else {
            let setup = self.briefing.setup(&job);
            return self
                .exchange(Op::Run { cell: job.cell, code: job.code().into(), typescript: job.typescript, setup }, &job)
                .await;
        };
        let scripts = match notebook.compile(&job).await {
            Ok(scripts) => scripts,
            Err(reply) => return Ok(*reply),
        };
        let setup = self.briefing.setup(&job);
        let mut reply = self.exchange(Op::Scripts { scripts: &scripts, setup }, &job).await?;
        if let Some(notebook) = &self.notebook {
            notebook.explain(job.cell, &mut reply);
        }
        Ok(reply)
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
        if roles.worker.is_some() && !roles.elders.is_empty() {
            // Children go first, so that their parents reap them: not every init does.
            self.kill_working().await;
            let family = self.family().clone();
            crate::unblock(move || family.await_reaping(EXIT_LIMIT)).await;
        }
        self.child.kill().await;
        self.drain();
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
        let (family, limit) = (self.family().clone(), self.max_memory_bytes);
        // QuickJS keeps the limit itself, and its variables with it.
        (self.driver != Driver::QuickJs).then(|| Arc::new(move || family.memory(limit)) as MemoryGauge)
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

    fn take_fork_losses(&mut self) -> ForkLosses {
        ForkLosses { skipped: std::mem::take(&mut self.ready.copy.lost_threads), notes: self.ready.copy.take_notes() }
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
        (self.host, self.answers) = (None, mpsc::unbounded_channel());
        self.briefing.doubt();
        self.take_over().await
    }
}
