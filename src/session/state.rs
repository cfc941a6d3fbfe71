//! A session's methods for its variables. Each is queued at the call, in order with cells.

use std::path::PathBuf;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::Value;
use tokio::sync::oneshot;

use super::supervisor::Supervisor;
use super::{Lanes, Session};
use crate::api::error::{Error, ErrorKind};
use crate::snapshot::{Restored, Snapshot, Variable};
use crate::unblock;

/// The result of a request that has been queued. Dropping it does not withdraw the request.
pub(super) type Queued<T> = BoxFuture<'static, Result<T, Error>>;

/// The names that can follow a dotted `path`, or with none, the global ones.
///
/// # Errors
/// If there is no such path.
#[cfg(feature = "cli")]
pub async fn completions(session: &Session, lang: &str, path: Vec<String>) -> Result<Vec<String>, Error> {
    session.chore(lang, |kernel| kernel.complete(path).boxed()).await
}

impl Session {
    pub(super) fn enqueue<T: Send + 'static>(
        &self,
        lanes: &mut Lanes,
        index: Result<usize, Error>,
        work: impl for<'a> FnOnce(&'a mut Supervisor) -> BoxFuture<'a, Result<T, Error>> + Send + 'static,
    ) -> Queued<T> {
        let (done, result) = oneshot::channel();
        let queued = index.and_then(|index| {
            self.0
                .queue(lanes, index)?
                .push_chore(Box::new(|supervisor| work(supervisor).map(|result| drop(done.send(result))).boxed()))
        });
        let cut_off =
            || Error::new(ErrorKind::StateLost, "the kernel was reset or closed before this request could finish");
        async move {
            queued?;
            result.await.map_err(|_| cut_off())?
        }
        .boxed()
    }

    fn index(&self, lang: &str) -> Result<usize, Error> {
        Ok(self.0.catalog.resolve(lang)?.0)
    }

    fn chore<T: Send + 'static>(
        &self,
        lang: &str,
        work: impl for<'a> FnOnce(&'a mut Supervisor) -> BoxFuture<'a, Result<T, Error>> + Send + 'static,
    ) -> Queued<T> {
        self.enqueue(&mut self.0.lanes.lock(), self.index(lang), work)
    }

    /// The user's variables in one kernel, sorted by name.
    ///
    /// # Errors
    /// [`ErrorKind::StateLost`] if they were lost and nothing has run since, as for every read.
    pub fn inspect(&self, lang: &str) -> impl Future<Output = Result<Vec<Variable>, Error>> + Send + use<> {
        self.chore(lang, |kernel| kernel.inspect().boxed())
    }

    /// One variable, as plain data.
    ///
    /// # Errors
    /// [`ErrorKind::UnknownVariable`], or [`ErrorKind::NotTransferable`] if it is not plain data.
    pub fn get(&self, lang: &str, name: &str) -> impl Future<Output = Result<Value, Error>> + Send + use<> {
        let name = name.to_owned();
        self.chore(lang, |kernel| async move { kernel.get(&name).await }.boxed())
    }

    /// Assigns plain data to a variable.
    ///
    /// # Errors
    /// [`ErrorKind::InvalidParams`] if the language can't have that name.
    pub fn set(&self, lang: &str, name: &str, value: Value) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        let name = name.to_owned();
        self.chore(lang, |kernel| kernel.set(name, value).boxed())
    }

    /// Copies a variable of plain data from one kernel to another.
    ///
    /// # Errors
    /// Those of [`get`](Self::get) and [`set`](Self::set).
    pub fn copy(&self, name: &str, from: &str, to: &str) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        // Both halves are queued under one lock, so that two copies can't wait for each other.
        let (mut lanes, read, written) = (self.0.lanes.lock(), name.to_owned(), name.to_owned());
        let value = self.enqueue(&mut lanes, self.index(from), |kernel| async move { kernel.get(&read).await }.boxed());
        self.enqueue(&mut lanes, self.index(to), |kernel| {
            async move { kernel.set(written, value.await?).await }.boxed()
        })
    }

    /// Saves one kernel's variables. Those that could not come back right are skipped, and named.
    ///
    /// # Errors
    /// [`ErrorKind::StateLost`], or [`ErrorKind::NotTransferable`] if it takes longer than `timeout_ms`.
    pub fn snapshot(&self, lang: &str) -> impl Future<Output = Result<Snapshot, Error>> + Send + use<> {
        self.chore(lang, |kernel| kernel.snapshot().boxed())
    }

    /// As [`snapshot`](Self::snapshot), and writes it to a file with mode 0600.
    ///
    /// # Errors
    /// Also [`ErrorKind::Io`], which leaves any old file whole.
    pub fn snapshot_to_file(
        &self,
        lang: &str,
        path: PathBuf,
    ) -> impl Future<Output = Result<Snapshot, Error>> + Send + use<> {
        self.chore(lang, |kernel| {
            async move {
                let snapshot = kernel.snapshot().await?;
                let cage = kernel.options.cage.clone();
                unblock(move || snapshot.write(&path, cage.as_deref()).map(|()| snapshot)).await
            }
            .boxed()
        })
    }

    /// Brings a snapshot's variables back, which runs code from it. With `replace`, the kernel starts afresh first.
    ///
    /// # Errors
    /// [`ErrorKind::NotTransferable`] if it takes longer than `timeout_ms`.
    pub fn restore(
        &self,
        lang: &str,
        snapshot: &Snapshot,
        replace: bool,
    ) -> impl Future<Output = Result<Restored, Error>> + Send + use<> {
        let snapshot = snapshot.clone();
        self.chore(lang, move |kernel| kernel.restore(snapshot, replace).boxed())
    }

    /// As [`restore`](Self::restore), from a file.
    ///
    /// # Errors
    /// Also [`ErrorKind::Io`] and [`ErrorKind::BadSnapshot`], which change nothing.
    pub fn restore_from_file(
        &self,
        lang: &str,
        path: PathBuf,
        replace: bool,
    ) -> impl Future<Output = Result<Restored, Error>> + Send + use<> {
        let options = self.0.options.clone();
        self.chore(lang, move |kernel| {
            async move {
                kernel
                    .restore(
                        unblock(move || Snapshot::read(&path, options.max_snapshot_bytes, options.cage.as_deref()))
                            .await?,
                        replace,
                    )
                    .await
            }
            .boxed()
        })
    }
}
