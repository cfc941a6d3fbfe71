//! The three pipes to a driver: sends requests, passes output on, and hands back messages.

use std::collections::VecDeque;
use std::io::ErrorKind::{Interrupted, WouldBlock};

use serde::Serialize;
use tokio::net::unix::pipe;
use tokio::task::JoinHandle;

use super::frame::{Decoder, Piece};
use super::source::Source;
use super::wire::{Message, Op, Request};
use crate::api::chunk::Stream;
use crate::api::options::size;
use crate::kernel::{Launch, Reply};
use crate::output::Output;
use crate::process::Pipes;
use crate::runtime::{LARGE_BYTES, joined};

/// More than a pipe holds, but finite: a process that left the Unix session may write for ever.
const DRAIN_READS: usize = 32;

pub(crate) enum Event {
    /// The latest request has its reply, and all the output from before it has been passed on.
    Answer(Box<Reply>),
    Message(Message),
    /// Something went to the driver, or was queued for it.
    Sent,
    /// Nothing holds the other end of stdout.
    Closed,
    Broken(String),
}

/// A message, or `None` for a display, which has gone to the output.
type Parsed = serde_json::Result<Option<Message>>;

pub(crate) struct Channel {
    stdin: Option<pipe::Sender>,
    /// Whole lines, so that a large one is never copied.
    unsent: VecDeque<VecDeque<u8>>,
    unsent_bytes: usize,
    stdout: Source,
    stderr: Source,
    output: Output,
    /// A large message, on another thread. What follows it on stdout waits.
    parsing: Option<JoinHandle<Parsed>>,
    /// The id of the latest request.
    id: u64,
    /// Each stream is left unread past its end of the answer: what follows is not the cell's.
    reply: Option<Box<Reply>>,
    fenced: bool,
}

impl Channel {
    pub(crate) fn new(pipes: Pipes, marker: &str, launch: &Launch) -> Self {
        let source = |pipe| Source::new(pipe, Decoder::new(marker, max_message(launch)));
        Self {
            stdin: Some(pipes.stdin),
            unsent: VecDeque::new(),
            unsent_bytes: 0,
            stdout: source(pipes.stdout),
            stderr: source(pipes.stderr),
            output: launch.output.clone(),
            parsing: None,
            id: 0,
            reply: None,
            fenced: false,
        }
    }

    pub(super) fn send(&mut self, message: &impl Serialize) {
        // Neither the wire's types nor a write to memory can fail.
        self.send_line(serde_json::to_string(message).unwrap_or_default());
    }

    /// Returns the number of bytes that the driver has yet to read.
    pub(super) fn send_line(&mut self, mut line: String) -> usize {
        line.push('\n');
        self.send_text(line)
    }

    /// As [`send_line`](Self::send_line), for a driver that reads no JSON.
    pub(crate) fn send_text(&mut self, text: String) -> usize {
        self.unsent_bytes += text.len();
        self.unsent.push_back(text.into_bytes().into());
        self.write_now();
        self.unsent_bytes
    }

    /// Sends a request, and from now on waits for its answer alone.
    pub(super) fn request(&mut self, op: Op<'_>) -> u64 {
        let id = self.next_id();
        self.send(&Request { id, op });
        id
    }

    /// The id for a new request, whose answer is the only one to wait for from now on.
    pub(crate) fn next_id(&mut self) -> u64 {
        self.stop_waiting();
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
        self.send_line(String::new());
    }

    pub(super) fn all_sent(&self) -> bool {
        self.unsent.is_empty()
    }

    pub(crate) fn close_input(&mut self) {
        self.stdin = None;
    }

    fn write_now(&mut self) {
        while let Some(line) = self.unsent.front_mut() {
            match self.stdin.as_ref().map(|stdin| stdin.try_write(line.as_slices().0)) {
                Some(Ok(written)) => {
                    line.drain(..written);
                    self.unsent_bytes -= written;
                    self.unsent.pop_front_if(|line| line.is_empty());
                }
                Some(Err(error)) if matches!(error.kind(), WouldBlock | Interrupted) => return,
                // The driver has gone, which its exit will tell.
                _ => self.drop_unsent(),
            }
        }
    }

    fn drop_unsent(&mut self) {
        self.unsent.clear();
        self.unsent_bytes = 0;
    }

    /// Dropping the future loses nothing.
    pub(crate) async fn next(&mut self) -> Event {
        self.stdout.small_reads = 0;
        self.stderr.small_reads = 0;
        loop {
            if let Some(event) = self.decode().await {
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

    /// Dropping the future loses nothing.
    async fn decode(&mut self) -> Option<Event> {
        while !self.fenced {
            match self.stderr.decoder.next() {
                Some(Piece::Text(text)) => self.output.push(Stream::Stderr, text),
                Some(Piece::Message(id)) => self.fenced = serde_json::from_slice(&id).ok() == Some(self.id),
                Some(Piece::Broken(fault)) => return Some(Event::Broken(fault.into())),
                None => break,
            }
        }
        while self.reply.is_none() {
            let parsed = if let Some(parsing) = &mut self.parsing {
                let parsed = joined(parsing).await;
                self.parsing = None;
                parsed
            } else {
                match self.stdout.decoder.next()? {
                    Piece::Text(text) => {
                        self.output.push(Stream::Stdout, text);
                        continue;
                    }
                    Piece::Message(json) if json.len() < LARGE_BYTES => parse(json, &self.output),
                    Piece::Message(json) => {
                        let output = self.output.clone();
                        self.parsing = Some(tokio::task::spawn_blocking(move || parse(json, &output)));
                        continue;
                    }
                    Piece::Broken(fault) => return Some(Event::Broken(fault.into())),
                }
            };
            match parsed {
                Ok(Some(Message::Done(id, reply))) if id == self.id => self.reply = Some(reply),
                Ok(Some(message)) => return Some(Event::Message(message)),
                Ok(None) => {}
                Err(error) => return Some(Event::Broken(format!("a message that can't be read: {error}"))),
            }
        }
        if self.fenced || !self.stderr.is_open() { self.stop_waiting().map(Event::Answer) } else { None }
    }

    /// Gives up on all requests after a death. Returns the budget of reads for [`next_left_over`](Self::next_left_over).
    pub(super) fn begin_draining(&mut self) -> usize {
        self.stop_waiting();
        self.drop_unsent();
        DRAIN_READS
    }

    /// Passes on the output that is left in the pipes, up to the next message. Dropping the future loses nothing.
    pub(super) async fn next_left_over(&mut self, reads: &mut usize) -> Option<Message> {
        loop {
            while let Some(event) = self.decode().await {
                if let Event::Message(message) = event {
                    return Some(message);
                }
            }
            *reads = reads.checked_sub(1)?;
            if !(self.stdout.read_now() | self.stderr.read_now()) {
                self.output.push(Stream::Stdout, self.stdout.decoder.rest());
                self.output.push(Stream::Stderr, self.stderr.decoder.rest());
                return None;
            }
        }
    }
}

fn parse(json: Vec<u8>, output: &Output) -> Parsed {
    let message = serde_json::from_slice(&json)?;
    drop(json);
    let Message::Display(display) = message else { return Ok(Some(message)) };
    output.push_display(display);
    Ok(None)
}

/// A value goes as text and as JSON, and an escape takes up to six bytes.
pub(crate) fn max_message(launch: &Launch) -> usize {
    let options = &launch.config.options;
    let largest = options.max_value_bytes.max(options.max_result_bytes).max(options.max_display_bytes / 4);
    size(largest.saturating_mul(12).saturating_add(32 << 20))
}
