//! Keeps all of a session's kernels idle, for work that spans them and the folder.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::Session;
use super::commands::Commands;
use super::state::{Queued, as_work};
use super::supervisor::{Supervisor, Work};
use crate::api::error::{Error, ErrorKind};

/// While it lives, each kernel does only what it is asked through this.
pub(super) struct Hold(Vec<mpsc::UnboundedSender<Work>>);

impl Hold {
    /// `index` is the kernel's place in the catalog.
    pub(super) fn ask<T: Send + 'static>(
        &self,
        index: usize,
        work: impl for<'a> FnOnce(&'a mut Supervisor) -> BoxFuture<'a, Result<T, Error>> + Send + 'static,
    ) -> Queued<T> {
        let (work, result) = as_work(work);
        drop(self.0.get(index).map(|kernel| kernel.send(work)));
        result
    }

    /// Has each kernel write out its buffered files.
    pub(super) async fn flush_files(&self) {
        join_all((0..self.0.len()).map(|index| self.ask(index, |kernel| kernel.flush_files().map(Ok).boxed()))).await;
    }
}

impl Session {
    /// Runs a command or a file call, unless a [`Hold`] has the folder. It goes on if the future is dropped.
    ///
    /// It first waits for `after`. Once `cancel` fires it waits no longer, and `work` must do nothing.
    pub(super) fn with_commands<T: Send + 'static, F: Future<Output = Result<T, Error>> + Send>(
        &self,
        after: Option<CancellationToken>,
        cancel: CancellationToken,
        work: impl FnOnce(Arc<Commands>) -> F + Send + 'static,
    ) -> Queued<T> {
        let (session, commands) = (self.clone(), self.inner.commands.clone());
        let permit =
            if self.inner.state.lock().closed.is_cancelled() { Err(Error::closed()) } else { commands.admit() };
        // Taken now, it keeps this ahead of an undo that is asked for next.
        let share = commands.folder_lock.clone().try_read_owned().ok();
        let run = async move {
            let _permit = permit?;
            if let Some(after) = after {
                cancel.run_until_cancelled(after.cancelled()).await;
            }
            let _share = match share {
                Some(share) => Some(share),
                None => cancel.run_until_cancelled(commands.folder_lock.clone().read_owned()).await,
            };
            if let Some(mut is_paused) = session.is_paused.clone() {
                let unpaused =
                    cancel.run_until_cancelled(async { is_paused.wait_for(|is_paused| !is_paused).await.is_ok() });
                commands.closed.run_until_cancelled(unpaused).await;
            }
            work(commands).await
        };
        let task = self.inner.commands.tasks.spawn_on(run, &self.inner.runtime);
        task.map(|result| result.map_err(|_| Error::closed())?).boxed()
    }

    /// Runs `work` once the queued requests and running commands have finished, and before any later request. It goes on if the future is dropped.
    pub(super) fn holding<T: Send + 'static, F: Future<Output = Result<T, Error>> + Send>(
        &self,
        work: impl FnOnce(Self, Hold) -> F + Send + 'static,
    ) -> Queued<T> {
        let mut state = self.inner.state.lock();
        let hold_one = |index| {
            let (orders, mut received) = mpsc::unbounded_channel::<Work>();
            let held = self.enqueue(&mut state, Ok(index), 0, |kernel| {
                async move {
                    while let Some(order) = received.recv().await {
                        order(kernel).await;
                    }
                    Ok(())
                }
                .boxed()
            });
            (orders, held)
        };
        let (kernels, held): (Vec<_>, Vec<_>) = (0..self.inner.catalog.all().count()).map(hold_one).unzip();
        drop(state);
        let (session, hold) = (self.clone(), Hold(kernels));
        let task = self.inner.runtime.spawn(async move {
            for (index, held) in held.into_iter().enumerate() {
                if hold.ask(index, |_| async { Ok(()) }.boxed()).await.is_err() {
                    // It has the reason.
                    return held.await.and(Err(Error::closed()));
                }
            }
            // Only now, since a cell may be waiting for a tool that runs a command.
            let _no_commands = session.inner.commands.folder_lock.clone().write_owned().await;
            work(session, hold).await
        });
        task.map(|result| result.map_err(|cause| Error::new(ErrorKind::StateLost, cause.to_string()))?).boxed()
    }
}
