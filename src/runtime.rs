//! Ways to wait, and to keep slow work off the runtime's threads, which run every session's clocks.

use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::task::{JoinError, JoinHandle};

/// Less data than this is handled in about the time that it takes to wake another thread.
pub(crate) const LARGE_BYTES: usize = 32 << 10;

/// Runs blocking work on a thread for such work. Off any runtime, there is nothing to block.
pub(crate) async fn unblock<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match Handle::try_current() {
        Ok(runtime) => joined(&mut runtime.spawn_blocking(work)).await,
        Err(_) => work(),
    }
}

/// Runs a write that may never return, as to a full pipe. The end of a runtime would wait for one of its own threads.
pub(crate) async fn detach(write: impl FnOnce() -> std::io::Result<()> + Send + 'static) -> std::io::Result<()> {
    let (done, written) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().name("evalcell-write".into()).spawn(move || done.send(write()))?;
    written.await.map_err(std::io::Error::other)?
}

/// Runs work whose time grows with `bytes` of data: here if they are few, and else as [`unblock`] does.
pub(crate) async fn offload<T: Send + 'static>(bytes: usize, work: impl FnOnce() -> T + Send + 'static) -> T {
    if bytes < LARGE_BYTES { work() } else { unblock(work).await }
}

/// Waits for blocking work, and passes its panic on. Dropping the future loses nothing.
pub(crate) async fn joined<T>(work: &mut JoinHandle<T>) -> T {
    match work.await.map_err(JoinError::try_into_panic) {
        Ok(done) => done,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and will drop this future.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Waits for `time`, or for ever.
///
/// A kernel that floods its pipes spends the task's whole cooperative budget at each poll, which
/// would starve an ordinary timer beside it.
pub(crate) async fn after(time: Option<Duration>) {
    match time {
        Some(time) => tokio::task::unconstrained(tokio::time::sleep(time)).await,
        None => std::future::pending().await,
    }
}

/// As [`after`], for a limit on something that the runtime watches, such as a kernel's answer.
pub(crate) async fn time_out(time: Option<Duration>) {
    let started = Instant::now();
    after(time).await;
    catch_up(started.elapsed().saturating_sub(time.unwrap_or_default())).await;
}

/// A host that was stopped or starved finds a limit passed by `late`, and the answer unread. This gives it time to read.
pub(crate) async fn catch_up(late: Duration) {
    const MAX_EXTRA: Duration = Duration::from_millis(250);
    /// Any timer is about this late.
    const USUAL_DELAY: Duration = Duration::from_millis(3);
    if late > USUAL_DELAY {
        after(Some(late.min(MAX_EXTRA))).await;
    } else {
        // This lets the runtime look at its descriptors once.
        tokio::task::yield_now().await;
    }
}

/// Runs a runtime on a new thread of this name, for as long as the process lasts.
pub(crate) fn on_own_thread(name: &str, runtime: tokio::runtime::Runtime) -> std::io::Result<tokio::runtime::Handle> {
    let handle = runtime.handle().clone();
    std::thread::Builder::new().name(name.into()).spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
}
