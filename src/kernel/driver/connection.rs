//! The event loop that every driver shares: it reads messages, starts tool calls, and notices the child's death.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::channel::{Channel, Event};
use super::wire::{self, Message, Ready};
use crate::api::error::Exit;
use crate::kernel::calls::Call;
use crate::kernel::{About, Reply};
use crate::process::{Child, ProcessTree, describe};

/// How long a process that has closed its output gets to exit, so that its status is known.
pub(crate) const EXIT_LIMIT: Duration = Duration::from_millis(200);
const MAX_EXITS: usize = 4096;

/// How a driver's tool calls are run and answered.
pub(crate) trait ToolCalls: Send {
    /// Starts a call. Returns the line that answers it, if that is known at once.
    fn begin(&mut self, call: Call) -> Option<String>;

    /// Waits until a call ends, and returns the line that answers it, if any. Dropping the future loses nothing.
    fn next_answer(&mut self) -> impl Future<Output = Option<String>> + Send;

    /// While this is true, the driver's output is left unread.
    fn is_full(&self) -> bool {
        false
    }
}

pub(crate) struct Connection<Calls> {
    pub(crate) channel: Channel,
    pub(crate) calls: Calls,
    /// The worker's latest greeting.
    pub(crate) ready: Ready,
    /// The id and wait status of each of the worker's descendants whose exit was reported.
    pub(super) exits: Vec<(i32, i32)>,
    child: Child,
    /// A death is kept for later calls, since the first to see it may not act on it.
    death: Option<Exit>,
    /// A driver that leaves more than this unread makes calls without ever taking their answers.
    max_unread: u64,
}

impl<Calls: ToolCalls> Connection<Calls> {
    pub(crate) fn new(child: Child, channel: Channel, calls: Calls, max_result_bytes: u64) -> Self {
        let max_unread = max_result_bytes.saturating_mul(4).saturating_add(64 << 20);
        Self { channel, calls, ready: Ready::default(), exits: Vec::new(), child, death: None, max_unread }
    }

    pub(crate) fn tree(&self) -> &Arc<ProcessTree> {
        &self.child.tree
    }

    pub(crate) fn about(&self) -> About {
        About { pid: self.tree().id(), version: self.ready.version.clone(), path: self.ready.path.clone() }
    }

    /// Waits for a new driver, or a standby, to say that it is ready.
    pub(crate) async fn handshake(&mut self) -> Result<(), Exit> {
        loop {
            if let Event::Message(Message::Ready(ready)) = self.next().await? {
                if ready.wire != wire::VERSION {
                    return Err(Exit::new(format!("it speaks wire version {}, not {}", ready.wire, wire::VERSION)));
                }
                self.child.tree.set_worker(ready.pid).await;
                self.ready = ready;
                return Ok(());
            }
        }
    }

    /// Expects a standby to take over from a worker that has died.
    pub(super) fn expect_worker(&mut self, pid: i32) {
        self.ready.pid = pid;
        self.death = None;
    }

    /// Returns the next event, or the child's death. Dropping the future loses nothing.
    pub(super) async fn next(&mut self) -> Result<Event, Exit> {
        if let Some(exit) = &self.death {
            return Err(exit.clone());
        }
        // A grandchild may hold the pipes open, so their end can't be waited for.
        let exit = tokio::select! {
            biased;
            exit = self.child.gone() => exit,
            answer = self.calls.next_answer() => return self.send_answer(answer),
            event = self.channel.next(), if !self.calls.is_full() => match event {
                Event::Message(Message::Call(call)) => {
                    let answer = self.calls.begin(call);
                    return self.send_answer(answer);
                }
                Event::Closed => timeout(EXIT_LIMIT, self.child.gone()).await.unwrap_or_else(|_| Exit::new("it closed its output")),
                Event::Broken(fault) => return Err(self.died(Exit::new(format!("its driver sent {fault}")))),
                Event::Message(message) => {
                    self.track(&message);
                    return self.death.clone().map_or(Ok(Event::Message(message)), Err);
                }
                event => return Ok(event),
            },
        };
        // The keeper's report of the worker's exit may be in the last of the output.
        self.drain().await;
        Err(self.died(exit))
    }

    fn died(&mut self, exit: Exit) -> Exit {
        self.death.get_or_insert(exit).clone()
    }

    fn send_answer(&mut self, answer: Option<String>) -> Result<Event, Exit> {
        if answer.is_some_and(|line| self.channel.send_line(line) as u64 > self.max_unread) {
            return Err(self.died(Exit::new("it kept making tool calls without reading their answers")));
        }
        Ok(Event::Sent)
    }

    /// Keeps track of the processes that the driver reports.
    fn track(&mut self, message: &Message) {
        match *message {
            // Before the handshake, the keeper has no other child.
            Message::Exited(pid, status) if pid == self.ready.pid || self.ready.pid == 0 => {
                self.died(describe(status));
            }
            Message::Exited(pid, status) => {
                self.tree().forget(pid);
                if self.exits.len() < MAX_EXITS {
                    self.exits.push((pid, status));
                }
            }
            Message::Standby(pid) => self.tree().replace_standby(Some(pid)),
            _ => {}
        }
    }

    /// Takes what is left in the pipes. Dropping the future loses nothing.
    pub(super) async fn drain(&mut self) {
        let mut reads = self.channel.begin_draining();
        while let Some(message) = self.channel.next_left_over(&mut reads).await {
            self.track(&message);
        }
    }

    /// Waits for the reply to the latest request.
    pub(crate) async fn reply(&mut self) -> Result<Reply, Exit> {
        loop {
            if let Event::Answer(reply) = self.next().await? {
                return Ok(*reply);
            }
        }
    }

    pub(crate) async fn exited(&mut self) -> Exit {
        loop {
            if let Err(exit) = self.next().await {
                return exit;
            }
        }
    }

    pub(crate) async fn shutdown(&mut self) {
        self.channel.close_input();
        self.exited().await;
    }

    pub(crate) async fn kill(&mut self) {
        self.tree().release_standby(None);
        self.tree().replace_standby(None);
        if self.tree().has_keeper() {
            // Children go first, so that their parents reap them: not every init does.
            self.child.tree.kill_working().await;
        }
        self.child.kill().await;
        self.drain().await;
    }
}
