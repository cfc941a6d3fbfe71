//! Keeps all of a session's kernels idle, for work that spans them and the folder.

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use tokio::sync::mpsc;

use super::Session;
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
    /// Runs `work` once the queued requests have finished, and before any later one. It goes on if the future is dropped.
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
            work(session, hold).await
        });
        task.map(|result| result.map_err(|cause| Error::new(ErrorKind::StateLost, cause.to_string()))?).boxed()
    }
}
