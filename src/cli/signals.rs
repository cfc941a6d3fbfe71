//! The signals that ask the program to stop.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

pub const INTERRUPTED: u8 = 130;

pub struct Signals([Signal; 2]);

impl Signals {
    /// From here on the signals no longer end the program by themselves.
    pub fn catch() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    /// Waits for one, and gives the exit code that a shell would show for it.
    pub async fn next(&mut self) -> u8 {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => INTERRUPTED,
            _ = terminate.recv() => 143,
        }
    }
}
