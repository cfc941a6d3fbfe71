//! A live Jupyter kernel: runs cells, decides when each has ended, and interrupts them.

use std::time::Duration;

use async_trait::async_trait;
use jupyter_protocol::{ExecuteRequest, InputReply, InterruptRequest, KernelInfoRequest, ShutdownRequest, Transport};
use tokio::time::timeout;

use super::cell::Cell;
use super::connect::{Address, Connection, StartError};
use super::log::Log;
use super::message::{Content, KernelInfo};
use super::outputs::Outputs;
use super::spec::Spec;
use crate::api::error::{Error, ErrorKind, Exit};
use crate::kernel::driver::{EXIT_LIMIT, max_message};
use crate::kernel::{About, ChildProcess, Instance, Job, Launch, MemoryGauge, Reply};
use crate::process::Signal;
use crate::runtime::unblock;
use crate::workspace::Scratch;

/// A subscriber misses what is published before it has joined, so the first request is repeated.
const GREETING_PERIOD: Duration = Duration::from_millis(100);
/// A kernel drops messages when its queue is full, and `idle` may be among them.
const IDLE_PATIENCE: Duration = Duration::from_secs(2);
/// For a result that comes after `idle`, and for the answer to an interrupt.
const LATE_PATIENCE: Duration = Duration::from_millis(200);
/// Until a kernel has shown when its results come, this many cells wait for a late one.
const LATE_RESULT_PROBES: u8 = 3;
/// How long a cell that must stop is given to begin.
const BEGINNING_PATIENCE: Duration = Duration::from_millis(100);

pub(super) struct Client {
    child: ChildProcess,
    connection: Connection,
    outputs: Outputs,
    log: Log,
    cell: Cell,
    /// Why it can't go on.
    fault: Option<Exit>,
    version: Option<String>,
    is_interrupted_by_message: bool,
    unanswered_interrupts: usize,
    /// A second interrupt that came sooner would break into the kernel's report of the first.
    interrupt_period: Duration,
    /// It is known to publish a cell's result before `idle`.
    is_in_order: bool,
    probes_left: u8,
    /// It has sent a result after `idle`, so only a wait is sure to catch one.
    has_stray_results: bool,
    _scratch: Scratch,
}

impl Client {
    pub(super) async fn start(spec: &Spec, launch: &Launch, transport: Transport) -> Result<Self, StartError> {
        let failed = |message: String| Error::new(ErrorKind::StartFailed, message);
        let scratch = launch.config.workspace.scratch().await.map_err(StartError::Other)?;
        let (address, scratch) = unblock(move || (Address::new(&scratch, transport), scratch)).await;
        let address = address.map_err(|cause| StartError::Transport(failed(format!("it has no address ({cause})"))))?;
        let (child, pipes) = launch.spawn(spec.child(launch, &address.file)).await.map_err(StartError::Other)?;
        let outputs = Outputs::new(launch);
        let mut log = Log::new(pipes, outputs.sent.clone(), launch.output().clone());
        let greeted = async {
            let connected = address.connect(&outputs, max_message(launch)).await;
            let mut connection = connected.map_err(|cause| Exit::new(format!("its sockets failed: {cause}")))?;
            greet(&mut connection).await.map(|info| (connection, info))
        };
        let (connection, info) = match tokio::select! {
            exit = child.exited() => Err(exit),
            greeted = greeted => greeted,
        } {
            Ok(greeted) => greeted,
            Err(fault) => {
                let exit = timeout(EXIT_LIMIT, child.exited()).await;
                child.kill().await;
                log.finish().await;
                let program = child.about().path.unwrap_or_default();
                return Err(match exit {
                    Ok(exit) => StartError::Transport(launch.ended_early(&program, &exit)),
                    Err(_) => StartError::Other(failed(format!(
                        "{fault}; check that its kernelspec passes on the connection file"
                    ))),
                });
            }
        };
        if let Some(pid) = connection.pid {
            child.tree().set_worker(pid).await;
        }
        log.discard();
        let mut cell = Cell::default();
        if !launch.globals().is_empty() {
            cell.note("A Jupyter kernel does not get `globals`.");
        }
        Ok(Self {
            child,
            connection,
            outputs,
            log,
            cell,
            fault: None,
            version: info.language_info.version.map(|version| format!("{version:.80}")),
            is_in_order: info.implementation == "ipython",
            is_interrupted_by_message: spec.is_interrupted_by_message(),
            unanswered_interrupts: 0,
            interrupt_period: launch.config.options.finite_grace() / 4,
            probes_left: LATE_RESULT_PROBES,
            has_stray_results: false,
            _scratch: scratch,
        })
    }

    /// Takes in one message. Dropping the future loses nothing.
    async fn step(&mut self) -> Result<(), Exit> {
        if self.fault.is_none() {
            let received = tokio::select! {
                biased;
                received = self.connection.receive() => received,
                exit = self.child.exited() => Err(exit),
            };
            match received {
                Ok(incoming) => {
                    self.answer(&incoming.content);
                    self.cell.take(incoming);
                    return Ok(());
                }
                Err(fault) => self.fault = Some(fault),
            }
        }
        // Its sockets close a moment before its exit status is known.
        if let Ok(exit) = timeout(EXIT_LIMIT, self.child.exited()).await {
            drop(timeout(EXIT_LIMIT, async { while self.connection.inbox.recv().await.is_some() {} }).await);
            self.log.finish().await;
            return Err(exit);
        }
        self.fault.clone().map_or(Ok(()), Err)
    }

    fn answer(&mut self, content: &Content) {
        match content {
            Content::Interrupted => self.unanswered_interrupts = self.unanswered_interrupts.saturating_sub(1),
            Content::InputRequest => {
                // Some kernels ask though they were told not to. This character means the end of input.
                let refusal = InputReply { value: "\u{4}".into(), ..InputReply::default() };
                self.connection.stdin.send(self.connection.signer.request(refusal).1);
            }
            _ => {}
        }
    }

    async fn until(&mut self, is_done: fn(&Self) -> bool) -> Result<(), Exit> {
        while !is_done(self) {
            self.step().await?;
        }
        Ok(())
    }

    /// Returns whether it was done in time.
    async fn within(&mut self, patience: Duration, is_done: fn(&Self) -> bool) -> Result<bool, Exit> {
        Ok(timeout(patience, self.until(is_done)).await.ok().transpose()?.is_some())
    }

    /// Waits for the cell's reply, and for the end of its output, which comes on another socket.
    async fn finish(&mut self) -> Result<(), Exit> {
        self.until(|client| client.cell.is_ok.is_some()).await?;
        while !self.cell.is_idle {
            self.outputs.output.room().await;
            let passed = self.outputs.count();
            if !self.within(IDLE_PATIENCE, |client| client.cell.is_idle).await? && self.outputs.count() == passed {
                self.cell.note("The kernel never said that the cell's output was complete, so some may be missing.");
                self.cell.is_idle = true;
            }
        }
        Ok(())
    }

    /// Waits for a result that follows `idle`. Deno sends one in twenty so.
    async fn await_late_result(&mut self) -> Result<(), Exit> {
        if !self.cell.has_result && !self.is_in_order {
            let (id, bytes) = self.connection.signer.request(KernelInfoRequest {});
            self.cell.fence = Some(id);
            self.connection.shell.send(bytes);
            self.within(IDLE_PATIENCE, |client| client.cell.has_result || client.cell.is_fence_answered).await?;
            self.within(LATE_PATIENCE, |client| client.cell.has_result || client.cell.is_fenced).await?;
            // On a busy machine, a kernel that sends one after `idle` can send the next after the fence.
            self.has_stray_results |= self.cell.has_result;
        }
        self.has_stray_results |= self.cell.missed_result;
        if self.cell.has_result && self.is_in_order {
            self.probes_left = 0;
        } else if !self.cell.has_result && (self.has_stray_results || self.probes_left > 0) {
            self.probes_left = self.probes_left.saturating_sub(1);
            self.has_stray_results |= self.within(LATE_PATIENCE, |client| client.cell.has_result).await?;
        }
        Ok(())
    }

    /// Interrupts until the cell ends, since a kernel ignores that just before the cell's code begins.
    async fn stop(&mut self, job: &Job) -> Result<(), Exit> {
        let mut period = self.interrupt_period;
        self.within(BEGINNING_PATIENCE, |client| client.cell.has_begun).await?;
        // An interrupt that reaches ipykernel while it prepares its reply makes it go idle without one.
        let has_ended = |client: &Self| client.cell.is_ok.is_some() || client.cell.is_idle;
        while !has_ended(self) {
            self.interrupt(job).await;
            self.within(period, has_ended).await?;
            period = period.saturating_mul(2);
        }
        // An interrupt that is still on its way would hit the next cell.
        let is_quiet = |client: &Self| client.cell.is_idle && client.unanswered_interrupts == 0;
        self.within(LATE_PATIENCE, is_quiet).await?;
        self.within(LATE_PATIENCE, |client| client.cell.is_ok.is_some()).await?;
        self.unanswered_interrupts = 0;
        Ok(())
    }

    async fn interrupt(&mut self, job: &Job) {
        let tree = self.child.tree();
        if self.is_interrupted_by_message {
            self.connection.control.send(self.connection.signer.request(InterruptRequest {}).1);
            self.unanswered_interrupts += 1;
        } else if tree.signal_worker(Signal::INT) {
            tree.signal_children(job.interrupt.since, Some(Signal::INT)).await;
        } else {
            // It may be behind a wrapper. This is what Jupyter does, and it reaches earlier cells' processes too.
            tree.signal_group(Signal::INT);
        }
    }
}

/// Waits until the kernel has answered, and what it publishes arrives.
async fn greet(connection: &mut Connection) -> Result<KernelInfo, Exit> {
    let mut info = None;
    let mut is_subscribed = false;
    let mut requests = tokio::time::interval(GREETING_PERIOD);
    loop {
        tokio::select! {
            _ = requests.tick() => connection.shell.send(connection.signer.request(KernelInfoRequest {}).1),
            received = connection.receive() => match received?.content {
                Content::Info(given) => info = Some(given),
                _ => is_subscribed = true,
            },
        }
        if let Some(info) = info.take_if(|_| is_subscribed) {
            return Ok(info);
        }
    }
}

#[async_trait]
impl Instance for Client {
    async fn run(&mut self, job: Job) -> Result<Reply, Exit> {
        let request =
            ExecuteRequest { allow_stdin: false, stop_on_error: false, ..ExecuteRequest::new(job.code().into()) };
        let (id, bytes) = self.connection.signer.request(request);
        self.outputs.latest.lock().clone_from(&id);
        self.cell.id = Some(id);
        self.connection.shell.send(bytes);
        tokio::select! {
            biased;
            () = job.interrupted() => self.stop(&job).await?,
            finished = self.finish() => {
                finished?;
                self.await_late_result().await?;
            }
        }
        self.log.pass_on();
        let mut reply = std::mem::take(&mut self.cell).into_reply();
        if let Some(error) = reply.error.as_mut().filter(|error| error.message.contains("tools")) {
            let has_tools = !job.tool_names.attributes.is_empty();
            error.hint =
                has_tools.then(|| "Tools are unsupported in a Jupyter kernel. Call them from another kernel.".into());
        }
        Ok(reply)
    }

    async fn exited(&mut self) -> Exit {
        loop {
            if let Err(exit) = self.step().await {
                return exit;
            }
        }
    }

    async fn shutdown(&mut self) {
        self.connection.control.send(self.connection.signer.request(ShutdownRequest { restart: false }).1);
        self.child.exited().await;
    }

    async fn kill(&mut self) {
        self.child.kill().await;
        self.log.discard();
    }

    fn about(&self) -> About {
        About { version: self.version.clone(), ..self.child.about() }
    }

    fn memory_gauge(&self) -> Option<MemoryGauge> {
        Some(self.child.memory_gauge())
    }
}
