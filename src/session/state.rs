//! A session's methods for its variables. Each is queued at the call, in order with cells.

use std::path::PathBuf;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use serde_json::Value;
use tokio::sync::oneshot;

use super::supervisor::{Supervisor, Work};
use super::variables::RestoreMode;
use super::{Session, SessionState};
use crate::api::error::{Error, ErrorKind};
use crate::api::json::RawJson;
use crate::api::variables::{Restored, Variable, VariableRequest};
use crate::runtime::{offload, unblock};
use crate::snapshot::Snapshot;

/// The result of a request that has been queued. Dropping it does not withdraw the request.
pub(super) type Queued<T> = BoxFuture<'static, Result<T, Error>>;

/// Returns `work` for a supervisor to run, and its result.
pub(super) fn as_work<T: Send + 'static>(
    work: impl for<'a> FnOnce(&'a mut Supervisor) -> BoxFuture<'a, Result<T, Error>> + Send + 'static,
) -> (Work, Queued<T>) {
    let (done, result) = oneshot::channel();
    let work: Work = Box::new(|supervisor| work(supervisor).map(|result| drop(done.send(result))).boxed());
    let cut_off =
        |_| Error::new(ErrorKind::StateLost, "the kernel was reset or closed before this request could finish");
    (work, result.map(move |result| result.map_err(cut_off)?).boxed())
}

impl Session {
    /// `bytes` is the size of the data that `work` holds.
    pub(super) fn enqueue<T: Send + 'static>(
        &self,
        state: &mut SessionState,
        index: Result<usize, Error>,
        bytes: usize,
        work: impl for<'a> FnOnce(&'a mut Supervisor) -> BoxFuture<'a, Result<T, Error>> + Send + 'static,
    ) -> Queued<T> {
        let (work, result) = as_work(work);
        let queued =
            index.and_then(|index| self.inner.queue(state, index)?.push_operation(Box::new(work), self.permit(bytes)?));
        async move {
            queued?;
            result.await
        }
        .boxed()
    }

    fn index(&self, lang: &str) -> Result<usize, Error> {
        self.inner.catalog.resolve(lang)
    }

    fn operate<T: Send + 'static>(
        &self,
        lang: &str,
        work: impl for<'a> FnOnce(&'a mut Supervisor) -> BoxFuture<'a, Result<T, Error>> + Send + 'static,
    ) -> Queued<T> {
        self.enqueue(&mut self.inner.state.lock(), self.index(lang), 0, work)
    }

    /// Lists the user's variables in one kernel, sorted by name.
    ///
    /// # Errors
    /// [`ErrorKind::StateLost`] if the variables were lost and no cell has run since. Every read can fail this way.
    pub fn inspect(&self, lang: &str) -> impl Future<Output = Result<Vec<Variable>, Error>> + Send + use<> {
        self.operate(lang, |kernel| kernel.inspect().boxed())
    }

    /// Reads one variable as plain data.
    ///
    /// # Errors
    /// [`ErrorKind::UnknownVariable`], or [`ErrorKind::NotTransferable`] if it is not plain data.
    pub fn get(&self, lang: &str, name: &str) -> impl Future<Output = Result<Value, Error>> + Send + use<> {
        self.get_raw(lang, name).and_then(|json| offload(json.len(), move || Ok(json.to_value())))
    }

    /// Reads one variable as JSON text, without parsing it.
    ///
    /// # Errors
    /// As for [`get`](Self::get).
    pub fn get_raw(&self, lang: &str, name: &str) -> impl Future<Output = Result<RawJson, Error>> + Send + use<> {
        let request = VariableRequest::Get(name.into());
        self.operate(lang, |kernel| kernel.get(request).boxed())
    }

    /// Reads one variable with its rich values, in the form of `api/variables.rs`. The session needs a `rich_mark`.
    ///
    /// The kernel puts it in `file` if that is given. It must exist, in the [`exchange_folder`](Self::exchange_folder).
    pub(crate) fn get_rich(
        &self,
        lang: &str,
        name: &str,
        file: Option<PathBuf>,
    ) -> impl Future<Output = Result<RawJson, Error>> + Send + use<> {
        let request = VariableRequest::GetRich { name: name.into(), file };
        self.operate(lang, |kernel| kernel.get(request).boxed())
    }

    /// Where to make a file that this session's kernels can read and write, even in a sandbox.
    pub(crate) fn exchange_folder(&self) -> PathBuf {
        self.inner.config.workspace.exchange()
    }

    /// Lists the attributes of a dotted `path`, or the global names if `path` is empty.
    ///
    /// # Errors
    /// [`ErrorKind::NotTransferable`] if there is no such path.
    pub fn complete(
        &self,
        lang: &str,
        path: Vec<String>,
    ) -> impl Future<Output = Result<Vec<String>, Error>> + Send + use<> {
        self.operate(lang, |kernel| kernel.complete(path).boxed())
    }

    /// Assigns plain data to a variable.
    ///
    /// # Errors
    /// [`ErrorKind::InvalidParams`] if the name is not valid in the kernel's language.
    #[expect(clippy::needless_pass_by_value, reason = "callers have no more use for it")]
    pub fn set(&self, lang: &str, name: &str, value: Value) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        self.set_raw(lang, name, RawJson::from(&value))
    }

    /// Assigns JSON text to a variable, without parsing it in the host.
    ///
    /// # Errors
    /// As for [`set`](Self::set).
    pub fn set_raw(
        &self,
        lang: &str,
        name: &str,
        value: RawJson,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        let name = name.to_owned();
        self.enqueue(&mut self.inner.state.lock(), self.index(lang), value.len(), |kernel| {
            kernel.set(name, value).boxed()
        })
    }

    /// Copies a variable of plain data from one kernel to another.
    ///
    /// # Errors
    /// The errors of [`get`](Self::get) and [`set`](Self::set).
    pub fn copy(&self, name: &str, from: &str, to: &str) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        // Both halves are queued under one lock, so that two copies can't wait for each other.
        let mut state = self.inner.state.lock();
        let read = VariableRequest::Get(name.into());
        let written = name.to_owned();
        let value = self.enqueue(&mut state, self.index(from), 0, |kernel| kernel.get(read).boxed());
        self.enqueue(&mut state, self.index(to), 0, |kernel| {
            async move { kernel.set(written, value.await?).await }.boxed()
        })
    }

    /// Saves each kernel that has unsaved changes to `state_dir` now. Without `state_dir` it does nothing.
    ///
    /// # Errors
    /// [`ErrorKind::Io`]. The previous save is left intact.
    pub fn save(&self) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        fn save(kernel: &mut Supervisor) -> BoxFuture<'_, Result<(), Error>> {
            async { kernel.save_now().await.map_err(|cause| super::queue::not_saved(&kernel.entry.name, &cause)) }
                .boxed()
        }
        let mut state = self.inner.state.lock();
        let used: Vec<_> = (0..state.queues.len()).filter(|&index| state.queues[index].is_some()).collect();
        let saves: Vec<_> = used.into_iter().map(|index| self.enqueue(&mut state, Ok(index), 0, save)).collect();
        let failure = state.keeping.failure();
        async move {
            futures_util::future::try_join_all(saves).await?;
            failure.map_or(Ok(()), Err)
        }
    }

    /// Saves one kernel's variables. Any that could not be restored correctly are skipped, and listed in the snapshot.
    ///
    /// # Errors
    /// [`ErrorKind::StateLost`], or [`ErrorKind::NotTransferable`] if it takes longer than `timeout_ms`.
    pub fn snapshot(&self, lang: &str) -> impl Future<Output = Result<Snapshot, Error>> + Send + use<> {
        self.operate(lang, |kernel| kernel.snapshot(false).boxed())
    }

    /// Takes a [`snapshot`](Self::snapshot) and writes it to a file with mode 0600.
    ///
    /// # Errors
    /// The errors of `snapshot`, and [`ErrorKind::Io`]. An existing file is left intact.
    pub fn snapshot_to_file(
        &self,
        lang: &str,
        path: PathBuf,
    ) -> impl Future<Output = Result<Snapshot, Error>> + Send + use<> {
        self.operate(lang, |kernel| {
            async move {
                let snapshot = kernel.snapshot(false).await?;
                let sandbox = kernel.config.sandbox().cloned();
                unblock(move || snapshot.write(&path, sandbox.as_deref()).map(|()| snapshot)).await
            }
            .boxed()
        })
    }

    /// Restores a snapshot's variables, which runs code from it. With `replace`, the kernel is restarted first.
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
        self.operate(lang, move |kernel| kernel.restore(snapshot, RestoreMode::replacing(replace)).boxed())
    }

    /// Reads a snapshot from a file and [`restore`](Self::restore)s it.
    ///
    /// # Errors
    /// The errors of `restore`, and [`ErrorKind::Io`] or [`ErrorKind::BadSnapshot`], which change nothing.
    pub fn restore_from_file(
        &self,
        lang: &str,
        path: PathBuf,
        replace: bool,
    ) -> impl Future<Output = Result<Restored, Error>> + Send + use<> {
        let config = self.inner.config.clone();
        let read =
            move || Snapshot::read(&path, config.options.max_snapshot_bytes, config.workspace.sandbox.as_deref());
        let mode = RestoreMode::replacing(replace);
        self.operate(lang, move |kernel| async move { kernel.restore(unblock(read).await?, mode).await }.boxed())
    }
}
