//! Stops the running cell of a child kernel.
//!
//! Each way ends with the answer to a `stop` request that was sent after the last use of force,
//! so that no force is left in flight to hit the next cell.

use std::io::Write;
use std::time::Duration;

use rustix::process::Signal;
use tokio::time::{Instant, timeout_at};

use super::channel::Event;
use super::instance::Process;
use super::wire::{Message, Op};
use crate::api::error::Exit;
use crate::kernel::Reply;
use crate::process::Moment;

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

/// The child processes of the cell that is being stopped.
struct Children {
    since: Option<Moment>,
    /// How many, once they have been signalled.
    signalled: Option<usize>,
}

impl Process {
    /// Stops the cell of request `run`, and the processes that began after `since`. Gives its reply, if it made one.
    pub(super) async fn stop(&mut self, run: u64, since: Option<Moment>) -> Result<Reply, Exit> {
        let mut children = Children { since, signalled: None };
        let mut reply = if matches!(self.driver.force, Force::RepeatedSignal | Force::ControlPipe) {
            self.stop_event_loop(run, &mut children).await?;
            Reply::default()
        } else {
            self.stop_once(run, &mut children).await?
        };
        if let Some(count @ 1..) = children.signalled {
            reply.notes.push(format!("The child processes that this cell started ({count}) were interrupted too."));
        }
        Ok(reply)
    }

    async fn stop_once(&mut self, run: u64, children: &mut Children) -> Result<Reply, Exit> {
        let mut reply = self.channel.stop_waiting();
        self.channel.request(Op::Stop { request: run });
        let mut to_signal = self.driver.force == Force::Signal;
        loop {
            // A driver that is signalled before it has begun the cell looks for the request.
            if to_signal && self.channel.all_sent() {
                to_signal = false;
                self.signal_worker();
                self.signal_children(children).await;
            }
            match self.next().await? {
                Event::Answer(_) => return Ok(reply.map_or_else(Reply::default, |reply| *reply)),
                Event::Message(Message::Done(id, done)) if id == run => reply = Some(done),
                _ => {}
            }
        }
    }

    async fn stop_event_loop(&mut self, run: u64, children: &mut Children) -> Result<(), Exit> {
        let mut patience = FIRST_PATIENCE;
        let mut terminating = false;
        loop {
            if patience == FIRST_PATIENCE || self.channel.all_sent() {
                // The engine terminates whatever runs next, which may be the code that reads a request.
                self.channel.break_line();
                self.channel.request(Op::Stop { request: run });
            }
            let deadline = Instant::now() + std::mem::replace(&mut patience, PATIENCE);
            let forced = loop {
                match timeout_at(deadline, self.next()).await.ok().transpose()? {
                    Some(Event::Answer(_)) if !terminating => {
                        if children.signalled.is_none() {
                            self.signal_children(children).await;
                        }
                        return Ok(());
                    }
                    Some(Event::Message(Message::Terminating)) => break true,
                    Some(Event::Message(Message::Terminated)) => {
                        terminating = false;
                        self.channel.stop_waiting();
                        break false;
                    }
                    Some(_) => {}
                    None if terminating => break false,
                    None if self.driver.force == Force::RepeatedSignal => {
                        self.signal_worker();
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
                self.signal_children(children).await;
            }
        }
    }

    fn signal_worker(&self) {
        let worker = self.family().roles.lock().worker;
        if let Some(worker) = worker {
            self.family().signal(worker, Signal::INT);
        }
    }

    async fn signal_children(&self, children: &mut Children) {
        let family = self.family().clone();
        let since = children.since;
        let count = crate::runtime::unblock(move || family.interrupt_children(since)).await;
        children.signalled = children.signalled.max(Some(count));
    }
}
