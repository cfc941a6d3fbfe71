//! The three pipes to a driver: sends requests, passes output on, and hands back messages.

use std::collections::VecDeque;
use std::io::ErrorKind::{Interrupted, WouldBlock};

use serde::Serialize;
use tokio::net::unix::pipe;

use super::frame::{Decoder, Piece};
use super::source::{READ_BYTES, Source};
use super::wire::{Message, Op, Request};
use crate::api::outcome::Stream;
use crate::kernel::Reply;
use crate::output::Output;
use crate::process::child::Pipes;

/// More than a pipe holds, but finite: a process that left the Unix session may write for ever.
const DRAIN_READS: usize = 32;

pub(super) enum Event {
    /// The latest request has its reply, and all the output from before it has been passed on.
    Answer(Box<Reply>),
    Message(Message),
    /// Something went to the driver, or was queued for it.
    Sent,
    /// Nothing holds the other end of stdout.
    Closed,
    Broken(String),
}

pub(super) struct Channel {
    stdin: Option<pipe::Sender>,
    unsent: VecDeque<u8>,
    stdout: Source,
    stderr: Source,
    output: Output,
    /// The id of the latest request.
    id: u64,
    /// Each stream is left unread past its end of the answer: what follows is not the cell's.
    reply: Option<Box<Reply>>,
    fenced: bool,
}

impl Channel {
    pub(super) fn new(pipes: Pipes, marker: &str, max_message: usize, output: Output) -> Self {
        let source = |pipe| Source::new(pipe, Decoder::new(marker, max_message));
        let (stdout, stderr) = (source(pipes.stdout), source(pipes.stderr));
        Self {
            stdin: Some(pipes.stdin),
            unsent: VecDeque::new(),
            stdout,
            stderr,
            output,
            id: 0,
            reply: None,
            fenced: false,
        }
    }

    pub(super) fn send_line(&mut self, line: &impl Serialize) {
        // Neither the wire's types nor a write to memory can fail.
        let _ = serde_json::to_writer(&mut self.unsent, line);
        self.unsent.push_back(b'\n');
        self.write_now();
    }

    /// Gives the number of bytes that the driver has yet to read.
    pub(super) fn send_answer(&mut self, line: &str) -> usize {
        self.unsent.extend(line.as_bytes());
        self.unsent.push_back(b'\n');
        self.write_now();
        self.unsent.len()
    }

    /// Sends a request, and from now on waits for its answer alone.
    pub(super) fn request(&mut self, op: Op<'_>) -> u64 {
        self.stop_waiting();
        self.send_line(&Request { id: self.id, op });
        self.id
    }

    /// Gives up on the latest request, and gives its reply if only the fence was missing.
    pub(super) fn stop_waiting(&mut self) -> Option<Box<Reply>> {
        self.id += 1;
        self.fenced = false;
        self.reply.take()
    }

    /// Ends a line whose start the driver may have lost.
    pub(super) fn break_line(&mut self) {
        self.unsent.push_back(b'\n');
    }

    pub(super) fn all_sent(&self) -> bool {
        self.unsent.is_empty()
    }

    pub(super) fn close_input(&mut self) {
        self.stdin = None;
    }

    fn write_now(&mut self) {
        while !self.unsent.is_empty() {
            match self.stdin.as_ref().map(|stdin| stdin.try_write(self.unsent.as_slices().0)) {
                Some(Ok(written)) => drop(self.unsent.drain(..written)),
                Some(Err(error)) if matches!(error.kind(), WouldBlock | Interrupted) => return,
                // The driver has gone, which its exit will tell.
                _ => self.unsent.clear(),
            }
        }
        self.unsent.shrink_to(READ_BYTES);
    }

    /// Dropping the future loses nothing.
    pub(super) async fn next(&mut self) -> Event {
        self.stdout.small_reads = 0;
        self.stderr.small_reads = 0;
        loop {
            if let Some(event) = self.decode() {
                return event;
            }
            if !self.stdout.is_open() {
                return Event::Closed;
            }
            self.output.room().await;
            let stdin = self.stdin.as_ref().filter(|_| !self.unsent.is_empty());
            // Unbiased, so that a flood on one stream does not starve the other.
            tokio::select! {
                Some(_) = async { Some(stdin?.writable().await) } => {
                    self.write_now();
                    if self.all_sent() {
                        return Event::Sent;
                    }
                }
                () = self.stdout.read(!self.fenced), if self.reply.is_none() => {}
                () = self.stderr.read(self.reply.is_none()), if !self.fenced && self.stderr.is_open() => {}
                else => {}
            }
        }
    }

    fn decode(&mut self) -> Option<Event> {
        while !self.fenced {
            match self.stderr.decoder.next() {
                Some(Piece::Text(text)) => self.output.push(Stream::Stderr, text),
                Some(Piece::Message(id)) => self.fenced = serde_json::from_slice(&id).ok() == Some(self.id),
                Some(Piece::Broken(fault)) => return Some(Event::Broken(fault.into())),
                None => break,
            }
        }
        while self.reply.is_none() {
            match self.stdout.decoder.next()? {
                Piece::Text(text) => self.output.push(Stream::Stdout, text),
                Piece::Message(json) => match serde_json::from_slice(&json) {
                    Ok(Message::Done(id, reply)) if id == self.id => self.reply = Some(reply),
                    Ok(Message::Display(bundle)) => self.output.push_display(bundle),
                    Ok(message) => return Some(Event::Message(message)),
                    Err(error) => return Some(Event::Broken(format!("a message that can't be read: {error}"))),
                },
                Piece::Broken(fault) => return Some(Event::Broken(fault.into())),
            }
        }
        if self.fenced || !self.stderr.is_open() { self.stop_waiting().map(Event::Answer) } else { None }
    }

    /// After a death: passes on the output that is left in the pipes, and shows each message.
    pub(super) fn drain(&mut self, mut show: impl FnMut(Message)) {
        self.stop_waiting();
        self.unsent.clear();
        for _ in 0..DRAIN_READS {
            let more = self.stdout.read_now() | self.stderr.read_now();
            while let Some(event) = self.decode() {
                if let Event::Message(message) = event {
                    show(message);
                }
            }
            if !more {
                self.output.push(Stream::Stdout, self.stdout.decoder.rest());
                self.output.push(Stream::Stderr, self.stderr.decoder.rest());
                return;
            }
        }
    }
}
