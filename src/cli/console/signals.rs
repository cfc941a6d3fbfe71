//! The signals that ask the program to stop.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::cli::failure::Failure;

pub const INTERRUPTED: u8 = 130;

pub struct Signals([Signal; 2]);

impl Signals {
    /// From here on the signals no longer end the program by themselves.
    pub fn catch() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    /// Runs `work`. The first Ctrl-C fires `cancel`. A second, or SIGTERM, does not wait for the work.
    pub async fn guard<T>(
        &mut self,
        cancel: &CancellationToken,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let stopped = async {
            let code = self.next().await;
            if code == INTERRUPTED {
                cancel.cancel();
                self.next().await;
            }
            Failure { code, message: String::new() }
        };
        tokio::select! {
            done = work => done,
            failure = stopped => Err(failure),
        }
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

/// Runs `work` to its end, and meanwhile calls `react` if `cancel` fires.
pub async fn cancellable<T>(cancel: &CancellationToken, react: impl FnOnce(), work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    if let Some(done) = cancel.run_until_cancelled(&mut work).await {
        return done;
    }
    react();
    work.await
}
