//! A session: at most one live instance of each kernel, each behind a queue and a supervisor.

mod autosave;
mod catalog;
mod cell;
mod clock;
mod commands;
mod exec;
mod execution;
mod fate;
mod files;
mod fork;
mod guard;
mod hold;
mod live;
mod memory;
mod merge;
mod prelude;
mod probe;
mod queue;
mod recovery;
mod registry;
mod resume;
mod return_note;
mod run;
mod saving;
#[cfg(feature = "cli")]
pub(crate) mod scripts;
mod serving;
mod slots;
mod state;
mod steps;
mod supervisor;
mod timeline;
mod tools;
mod transfer;
mod undo;
mod unsaved;
mod variables;
mod verdict;

use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::autosave::Autosave;
use self::catalog::{Catalog, means_typescript};
use self::commands::Commands;
pub use self::exec::Execution;
pub use self::fork::{Fork, ForkOptions};
pub use self::probe::KernelInfo;
pub use self::queue::RunningKernel;
use self::queue::{OnClose, Queue, QueuePermit, StopKind};
pub use self::registry::Registry;
pub(crate) use self::run::Receipt;
pub use self::run::{Canceller, Run};
use self::slots::KernelSlots;
use self::supervisor::Supervisor;
use self::timeline::{Origin, Timeline};
use crate::api::cell::Cell;
use crate::api::error::{Error, ErrorKind};
use crate::api::json::RawJson;
use crate::api::language::Language;
use crate::api::outcome::Outcome;
use crate::api::tool::Tool;
use crate::calls::{Dispatcher, Toolbox};
use crate::config::Config;
use crate::kernel::Capability;
use crate::output::{Chunks, Feed, feed};
use crate::store::{Keeping, Shelf};

/// A set of kernels whose variables persist from cell to cell.
///
/// Requests for one kernel run in the order of the calls, and different kernels run concurrently.
/// Clones are the same session. It closes when the last clone and the last [`Run`] are dropped.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), evalcell::Error> {
/// use evalcell::{Cell, Options, Registry};
/// let session = Registry::new().open(Options::new()).await?;
/// session.eval(Cell::new("js", "const n = 6")).await?;
/// assert_eq!(session.eval(Cell::new("js", "n * 7")).await?.value_as::<u32>()?, 42);
/// # Ok(()) }
/// ```
#[derive(derive_more::Debug, Clone)]
#[debug("Session {{ running: {:?}, .. }}", self.running())]
pub struct Session {
    inner: Arc<Inner>,
    is_paused: Option<watch::Receiver<bool>>,
}

struct Inner {
    catalog: Catalog,
    config: Arc<Config>,
    kernel_slots: KernelSlots,
    runtime: Handle,
    dispatcher: Arc<Dispatcher>,
    state: Mutex<SessionState>,
    timeline: Arc<Mutex<Timeline>>,
    commands: Arc<Commands>,
    /// For a fork with its own copy of the folder.
    origin: OnceLock<Origin>,
}

struct SessionState {
    /// One for each entry of the catalog, made at its first cell.
    queues: Vec<Option<Arc<Queue>>>,
    /// For the cells that are queued from now on.
    toolbox: Arc<Toolbox>,
    /// What each kernel that has yet to start should tell of.
    earlier_loss: Option<String>,
    keeping: Keeping,
    /// Fires at `close`.
    closed: CancellationToken,
}

impl SessionState {
    fn current_toolbox(&mut self) -> Arc<Toolbox> {
        self.toolbox = self.toolbox.current();
        self.toolbox.clone()
    }
}

impl Session {
    fn new(
        catalog: Catalog,
        config: Arc<Config>,
        kernel_slots: KernelSlots,
        dispatcher: Arc<Dispatcher>,
        toolbox: Arc<Toolbox>,
        keeping: Keeping,
        runtime: Handle,
    ) -> Self {
        let timeline = Arc::new(Mutex::new(Timeline::new(config.clone(), keeping.store().map(|store| store.record()))));
        let commands = Arc::new(Commands::new(config.clone()));
        let state = Mutex::new(SessionState {
            queues: vec![None; catalog.capacity()],
            toolbox,
            earlier_loss: None,
            keeping,
            closed: CancellationToken::new(),
        });
        Self {
            inner: Arc::new(Inner {
                catalog,
                config,
                kernel_slots,
                runtime,
                dispatcher,
                state,
                timeline,
                commands,
                origin: OnceLock::new(),
            }),
            is_paused: None,
        }
    }

    /// Queues a cell immediately. Await the [`Run`] for the outcome, or drop it to cancel the cell.
    pub fn eval(&self, cell: Cell) -> Run {
        self.eval_with(cell, Vec::new())
    }

    /// As [`eval`](Self::eval), with more tools for this cell alone.
    pub(crate) fn eval_with(&self, cell: Cell, tools: Vec<Arc<dyn Tool>>) -> Run {
        self.submit(cell, None, tools).unwrap_or_else(Run::refused)
    }

    /// Like [`eval`](Self::eval), but also streams all of the cell's output as it happens.
    pub fn stream(&self, cell: Cell) -> (Run, Chunks) {
        let (reader, chunks) = feed();
        (self.submit(cell, Some(reader), Vec::new()).unwrap_or_else(Run::refused), chunks)
    }

    fn submit(&self, mut cell: Cell, reader: Option<Feed>, tools: Vec<Arc<dyn Tool>>) -> Result<Run, Error> {
        let index = self.inner.catalog.resolve(&cell.lang)?;
        let entry = self.inner.catalog.at(index);
        cell.after = self.inner.commands.file_calls();
        cell.typescript |= means_typescript(&cell.lang);
        if cell.stdin.is_some() && !entry.has(Capability::Stdin) {
            let message = format!("the {} kernel takes no `stdin`; use `inputs`, or run a command", entry.name);
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        if cell.atomic && !entry.has(Capability::Checkpoint) {
            let message = format!("the {} kernel can't roll a cell back; run it without `atomic`", entry.name);
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        if (cell.inputs.is_some() || !tools.is_empty()) && !entry.kernel.reaches_host() {
            let message = format!("the {} kernel takes no inputs or tools; pass the data in a file", entry.name);
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let permit =
            self.permit(cell.inputs.as_ref().map_or(0, RawJson::len) + cell.stdin.as_ref().map_or(0, String::len))?;
        let widened = if tools.is_empty() { None } else { Some(Arc::new(self.toolbox().with(tools)?)) };
        let mut state = self.inner.state.lock();
        let toolbox = widened.unwrap_or_else(|| state.current_toolbox());
        let ticket = self.inner.queue(&mut state, index)?.push(cell, reader, toolbox, permit)?;
        Ok(Run::queued(ticket, self.inner.runtime.clone(), self.inner.clone()))
    }

    /// For a request that holds `bytes` of data while it waits.
    fn permit(&self, bytes: usize) -> Result<QueuePermit, Error> {
        let reservation = self.inner.dispatcher.pending.reserve_for_queue(bytes).ok_or_else(|| {
            let limit = self.inner.config.options.max_pending_bytes;
            let message =
                format!("the data that waits fills half of max_pending_bytes, which is {limit}; wait for some replies");
            Error::new(ErrorKind::TooMany, message)
        })?;
        Ok(QueuePermit { _reservation: reservation, is_paused: self.is_paused.clone() })
    }

    /// Returns a handle to this session. Requests made through it wait while `flag` is true.
    ///
    /// A server sets the flag while its client is slow to read replies, so that they don't pile up.
    #[must_use]
    pub fn paused_while(&self, flag: watch::Receiver<bool>) -> Self {
        Self { inner: self.inner.clone(), is_paused: Some(flag) }
    }

    /// Reports that an outcome was never delivered, so that the next outcome repeats any loss of variables.
    ///
    /// Dropping a [`Run`] does this by itself.
    pub fn report_unheard(&self, outcome: &Outcome) {
        if let Some(receipt) = self.receipt(outcome) {
            receipt.requeue_undelivered();
        }
    }

    /// Returns `None` if the outcome says nothing that would need repeating.
    pub(crate) fn receipt(&self, outcome: &Outcome) -> Option<Receipt> {
        let index = self.inner.catalog.resolve(&outcome.kernel).ok()?;
        let queue = self.inner.state.lock().queues[index].clone()?;
        let has_news = queue.fate().has_news_in(outcome.cell);
        has_news.then(|| Receipt(Arc::downgrade(&queue), outcome.cell))
    }

    /// For a new session that takes the place of a lost one: each kernel's first outcome says why, in `restarted`.
    pub(crate) fn report_loss(&self, reason: impl Into<String>) {
        self.inner.state.lock().earlier_loss = Some(reason.into());
    }

    /// Stops one kernel, cancels its cells and deletes its saved variables. This takes effect immediately; the future
    /// completes once the kernel has ended.
    ///
    /// # Errors
    /// [`ErrorKind::UnknownKernel`].
    pub fn reset(&self, lang: &str) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        let found = self.inner.catalog.resolve(lang);
        let gone = found.map(|index| self.inner.stop(Some(index), StopKind::Reset));
        async move { gone?.await }
    }

    /// Resets every kernel, as [`reset`](Self::reset) does.
    pub fn reset_all(&self) -> impl Future<Output = ()> + Send + use<> {
        self.inner.stop(None, StopKind::Reset).map(drop)
    }

    /// Stops every kernel and refuses further cells. With `state_dir`, it saves the variables first.
    ///
    /// A running cell is interrupted, so that its kernel can close its open files. To detect a save that
    /// failed, use [`try_close`](Self::try_close).
    pub fn close(&self) -> impl Future<Output = ()> + Send + use<> {
        self.try_close().map(drop)
    }

    /// Like [`close`](Self::close), but reports a failure to save the variables in `state_dir`.
    ///
    /// # Errors
    /// [`ErrorKind::Io`] if the last save failed. The session is still closed.
    pub fn try_close(&self) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        self.close_as(StopKind::Close)
    }

    /// Like [`close`](Self::close), but a kernel that is running a cell is killed without being saved.
    pub fn abort(&self) -> impl Future<Output = ()> + Send + use<> {
        self.close_as(StopKind::Abort).map(drop)
    }

    fn close_as(&self, kind: StopKind) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        let stopped = self.inner.stop(None, kind);
        let servers = self.inner.dispatcher.servers.clone();
        let timeline = (self.inner.config.options.history > 0).then(|| self.inner.timeline.clone());
        let runtime = self.inner.runtime.clone();
        let commands = self.inner.commands.tasks.clone();
        async move {
            let saved = stopped.await;
            commands.wait().await;
            if let Some(timeline) = timeline {
                let _ = runtime.spawn_blocking(move || timeline.lock().clear()).await;
            }
            servers.ended().await;
            saved
        }
    }

    /// Lists every kernel of this session. All except Jupyter kernels are started briefly, to check that they work.
    pub async fn kernels(&self) -> Vec<KernelInfo> {
        let catalog = self.inner.catalog.clone();
        let unnamed = self.inner.runtime.spawn_blocking(move || catalog.unnamed()).await.unwrap_or_default();
        let probe = |entry| probe::probe(entry, &self.inner.config, &self.inner.runtime);
        futures_util::future::join_all(self.inner.catalog.entries.iter().chain(&unnamed).map(probe)).await
    }

    /// Starts a kernel briefly. If it has been started before, that leaves a template, with a copy ready for any session.
    pub(crate) async fn warm_up(&self, lang: &str) {
        if let Ok(index) = self.inner.catalog.resolve(lang) {
            probe::probe(self.inner.catalog.at(index), &self.inner.config, &self.inner.runtime).await;
        }
    }

    /// Resolves `lang`, which may be an alias, to the kernel name that outcomes use.
    ///
    /// # Errors
    /// [`ErrorKind::UnknownKernel`].
    pub fn kernel_name(&self, lang: &str) -> Result<&str, Error> {
        Ok(&self.inner.catalog.entry(lang)?.name)
    }

    /// Returns the language of a kernel's cells, such as `python` or `javascript`.
    ///
    /// # Errors
    /// [`ErrorKind::UnknownKernel`].
    pub fn language(&self, lang: &str) -> Result<&str, Error> {
        Ok(self.inner.catalog.entry(lang)?.kernel.language())
    }

    /// Returns the description of a kernel's language.
    ///
    /// # Errors
    /// [`ErrorKind::UnknownKernel`].
    pub fn describe_language(&self, lang: &str) -> Result<&Language, Error> {
        Ok(&self.inner.catalog.entry(lang)?.language)
    }

    /// Whether any text is redacted from its output.
    pub(crate) fn has_secrets(&self) -> bool {
        self.inner.config.redactor.has_secrets()
    }

    /// Whether `lang` names a kernel that `enabled_kernels` leaves out.
    pub(crate) fn is_disabled(&self, lang: &str) -> bool {
        self.inner.catalog.is_disabled(lang)
    }

    /// Lists the kernels that are running now.
    pub fn running(&self) -> Vec<RunningKernel> {
        self.inner.state.lock().queues.iter().flatten().filter_map(|queue| queue.running()).collect()
    }
}

impl Inner {
    /// The queue of one kernel, whose supervisor starts at the first request.
    fn queue(&self, state: &mut SessionState, index: usize) -> Result<Arc<Queue>, Error> {
        if state.closed.is_cancelled() {
            return Err(Error::closed());
        }
        let tool_names = state.toolbox.tool_names.clone();
        let queue = state.queues[index].get_or_insert_with(|| {
            let entry = self.catalog.at(index).clone();
            let options = &self.config.options;
            let store = state.keeping.store().filter(|_| entry.can_resume());
            let autosave = store.map(|store| Autosave::new(Arc::new(Shelf::new(store.clone(), &entry.name))));
            let on_close = match (options.grace_ms, &autosave) {
                // With no limit on the grace, an interrupted cell might keep a close waiting for ever.
                (0, _) => OnClose::Kill,
                (_, Some(_)) => OnClose::InterruptAndSave,
                _ if entry.has(Capability::Interrupt) => OnClose::Interrupt,
                _ => OnClose::Kill,
            };
            let queue = Arc::new(Queue::new(&entry.name, options.max_source_bytes, on_close));
            queue.fate().add_notes(state.keeping.note());
            if let Some(reason) = state.earlier_loss.clone() {
                queue.fate().add_loss(reason);
            }
            let _entered = self.runtime.enter();
            let mut supervisor = Supervisor::new(
                entry,
                self.config.clone(),
                self.kernel_slots.clone(),
                self.dispatcher.clone(),
                queue.clone(),
                tool_names,
            );
            supervisor.autosave = autosave;
            supervisor.timeline = (options.history > 0).then(|| self.timeline.clone());
            self.runtime.spawn(supervisor.serve());
            queue
        });
        Ok(queue.clone())
    }

    /// A kernel that has had no request may have variables in `state_dir`, which only its supervisor can reach.
    fn reach_saved(&self, state: &mut SessionState) {
        if state.keeping.store().is_some() {
            (0..self.catalog.entries.len()).for_each(|index| drop(self.queue(state, index)));
        }
    }

    /// The error of a close is that of a save which failed.
    fn stop(&self, only: Option<usize>, kind: StopKind) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        let mut state = self.state.lock();
        let mut failure = None;
        if kind != StopKind::Reset {
            state.closed.cancel();
            self.commands.close(&self.runtime);
            // This lets go of the MCP servers.
            state.toolbox = Arc::default();
            let keeping = std::mem::take(&mut state.keeping);
            keeping.store().inspect(|store| store.begin_closing());
            failure = keeping.failure().filter(|_| state.queues.iter().any(Option::is_some));
        }
        self.reach_saved(&mut state);
        state.earlier_loss.take_if(|_| only.is_none());
        let queues = only.map_or(&state.queues[..], |index| &state.queues[index..=index]);
        let stops: Vec<_> = queues.iter().flatten().map(|queue| (queue.stop(kind), queue.clone())).collect();
        async move {
            for (stopped, queue) in stops {
                stopped.cancelled().await;
                failure = failure.or(queue.save_error().filter(|_| kind != StopKind::Reset));
            }
            failure.map_or(Ok(()), Err)
        }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        drop(self.stop(None, StopKind::Close));
    }
}
