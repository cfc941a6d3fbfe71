//! Stops the running cell of a child kernel.
//!
//! Each way ends with the answer to a `stop` request that was sent after the last use of force,
//! so that no force is left in flight to hit the next cell.
//!
//! # Limits of the interrupt
//!
//! - A JavaScript interrupt drops the promise jobs that were queued and the results of the cell's calls in flight, and
//!   ends an interval that it hits. A promise that depended on those never settles, or in QuickJS may be rejected with
//!   a `RangeError`.
//! - Python gets one `KeyboardInterrupt`, so `finally` blocks run, within `grace_ms`.
//! - **Bun is best effort.** It can be interrupted only in the cell itself and in timers. A signal at the very edge of
//!   those can, rarely, stop the next cell, as an error named `Interrupted`, or end the kernel.
//! - A few of QuickJS's built-ins never look for the interrupt, such as `join` on a huge sparse array. The caller is
//!   answered on time, but the thread runs until the built-in returns. With 16 such threads in the process, new QuickJS
//!   kernels fail with `too_many`.
//! - The JavaScript parser can't be interrupted either. Cells that would hold it are refused by an estimate, which a
//!   crafted cell can get past. `out_of_process` is the hard guarantee for both, so `mcp` and named sessions have it
//!   on.

use std::io::{PipeWriter, Write};
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::channel::Event;
use super::connection::{Connection, ToolCalls};
use super::wire::{Message, Op};
use crate::api::error::Exit;
use crate::kernel::{Interrupt, Reply};
use crate::process::{Moment, Signal};

/// An event loop that is only waiting answers at once, and needs no force.
const FIRST_PATIENCE: Duration = Duration::from_millis(3);
const PATIENCE: Duration = Duration::from_millis(50);

/// How a driver that is busy gets to hear of a stop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Force {
    /// It reads requests all the while.
    None,
    /// One SIGINT, after which the cell still makes its reply.
    Signal,
    /// An event loop, which takes SIGINT until it answers.
    RepeatedSignal,
    /// An event loop, with a thread that listens on descriptor 3 and has the engine terminate the code.
    ControlPipe,
}

/// Stops one request, and the child processes that began during it.
pub(super) struct Interrupter<'a, Calls> {
    connection: &'a mut Connection<Calls>,
    force: Force,
    control: Option<&'a mut PipeWriter>,
    since: Option<Moment>,
    /// How many child processes were signalled, once that has been done.
    signalled: Option<usize>,
}

impl<'a, Calls: ToolCalls> Interrupter<'a, Calls> {
    pub(super) fn new(
        connection: &'a mut Connection<Calls>,
        force: Force,
        control: Option<&'a mut PipeWriter>,
        interrupt: &Interrupt,
    ) -> Self {
        Self { connection, force, control, since: interrupt.since, signalled: None }
    }

    /// Stops the request whose id is `run`, and returns its reply if it made one.
    pub(super) async fn stop(mut self, run: u64) -> Result<Reply, Exit> {
        let mut reply = if matches!(self.force, Force::RepeatedSignal | Force::ControlPipe) {
            self.stop_event_loop(run).await?;
            Reply::default()
        } else {
            self.stop_once(run).await?
        };
        if let Some(count @ 1..) = self.signalled {
            reply.notes.push(format!("The child processes that this cell started ({count}) were interrupted too."));
        }
        Ok(reply)
    }

    async fn stop_once(&mut self, run: u64) -> Result<Reply, Exit> {
        let mut reply = self.connection.channel.stop_waiting();
        self.connection.channel.request(Op::Stop { request: run });
        let mut to_signal = self.force == Force::Signal;
        loop {
            // A driver that is signalled before it has begun the cell looks for the request.
            if to_signal && self.connection.channel.all_sent() {
                to_signal = false;
                self.connection.tree().signal_worker(Signal::INT);
                self.signal_children().await;
            }
            match self.connection.next().await? {
                Event::Answer(_) => return Ok(reply.map_or_else(Reply::default, |reply| *reply)),
                Event::Message(Message::Done(id, done)) if id == run => reply = Some(done),
                _ => {}
            }
        }
    }

    async fn stop_event_loop(&mut self, run: u64) -> Result<(), Exit> {
        let mut patience = FIRST_PATIENCE;
        let mut terminating = false;
        loop {
            if patience == FIRST_PATIENCE || self.connection.channel.all_sent() {
                // The engine terminates whatever runs next, which may be the code that reads a request.
                self.connection.channel.break_line();
                self.connection.channel.request(Op::Stop { request: run });
            }
            let deadline = Instant::now() + std::mem::replace(&mut patience, PATIENCE);
            let forced = loop {
                match timeout_at(deadline, self.connection.next()).await.ok().transpose()? {
                    Some(Event::Answer(_)) if !terminating => {
                        if self.signalled.is_none() {
                            self.signal_children().await;
                        }
                        return Ok(());
                    }
                    Some(Event::Message(Message::Terminating)) => break true,
                    Some(Event::Message(Message::Terminated)) => {
                        terminating = false;
                        self.connection.channel.stop_waiting();
                        break false;
                    }
                    Some(_) => {}
                    None if terminating => break false,
                    None if self.force == Force::RepeatedSignal => {
                        self.connection.tree().signal_worker(Signal::INT);
                        break true;
                    }
                    None => {
                        terminating = self.control.as_mut().is_some_and(|control| control.write_all(b"!").is_ok());
                        break !terminating;
                    }
                }
            };
            // Only now, or a cell that waits for a child would go on when the child ends.
            if forced {
                self.signal_children().await;
            }
        }
    }

    async fn signal_children(&mut self) {
        let count = self.connection.tree().clone().signal_children(self.since, Some(Signal::INT)).await;
        self.signalled = self.signalled.max(Some(count));
    }
}
