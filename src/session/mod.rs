//! A session: at most one live instance of each kernel, each behind a queue and a supervisor.

pub(crate) mod catalog;
mod checkpoints;
mod chores;
mod clock;
mod fork;
mod guard;
mod memory;
mod probe;
mod queue;
pub(crate) mod registry;
mod run;
mod state;
mod supervisor;
mod tools;
mod verdict;

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

pub use self::fork::{Fork, ForkOptions};
pub use self::probe::KernelInfo;
use self::queue::Queue;
pub use self::run::{Canceller, Run};
#[cfg(feature = "cli")]
pub use self::state::completions;
use self::supervisor::Supervisor;
use crate::api::cell::Cell;
use crate::api::error::{Error, ErrorKind};
use crate::api::options::Options;
use crate::calls::{Desk, Toolbox};
use crate::kernel::Capability;
use crate::output::{Chunks, Feed, feed};
use crate::session::catalog::Catalog;
use crate::session::registry::Seats;

/// A set of kernels whose variables last from cell to cell.
///
/// Requests for one kernel run in the order of the calls, and different kernels run concurrently.
/// Clones are the same session. It closes when the last clone and the last [`Run`] are dropped.
#[derive(Clone)]
pub struct Session(Arc<Inner>);

struct Inner {
    catalog: Catalog,
    options: Arc<Options>,
    seats: Seats,
    runtime: Handle,
    desk: Arc<Desk>,
    lanes: Mutex<Lanes>,
}

struct Lanes {
    /// One for each entry of the catalog, made at its first cell.
    queues: Vec<Option<Arc<Queue>>>,
    /// For the cells that are queued from now on.
    toolbox: Arc<Toolbox>,
    /// Fires at `close`.
    closed: CancellationToken,
}

/// A kernel that is running in a session.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RunningKernel {
    /// The kernel's name.
    pub name: String,
    /// Its process, unless it runs in the host or is still starting.
    pub pid: Option<u32>,
    /// Whether a cell is running or queued.
    pub busy: bool,
}

impl Session {
    pub(crate) fn new(
        catalog: Catalog,
        options: Arc<Options>,
        seats: Seats,
        desk: Arc<Desk>,
        toolbox: Arc<Toolbox>,
        runtime: Handle,
    ) -> Self {
        let lanes =
            Mutex::new(Lanes { queues: vec![None; catalog.entries.len()], toolbox, closed: CancellationToken::new() });
        Self(Arc::new(Inner { catalog, options, seats, runtime, desk, lanes }))
    }

    /// Queues a cell, at this call. Await the [`Run`] for the outcome; dropping it cancels the cell.
    pub fn eval(&self, cell: Cell) -> Run {
        self.submit(cell, None).unwrap_or_else(Run::refused)
    }

    /// As [`eval`](Self::eval), and also gives all of the cell's output as it happens.
    pub fn stream(&self, cell: Cell) -> (Run, Chunks) {
        let (reader, chunks) = feed();
        (self.submit(cell, Some(reader)).unwrap_or_else(Run::refused), chunks)
    }

    fn submit(&self, mut cell: Cell, reader: Option<Feed>) -> Result<Run, Error> {
        let catalog = &self.0.catalog;
        let (index, typescript) = catalog.resolve(&cell.lang)?;
        let entry = &catalog.entries[index];
        cell.typescript |= typescript;
        if cell.atomic && !entry.kernel.capabilities().contains(&Capability::Checkpoint) {
            let message = format!("the {} kernel can't roll a cell back; run it without `atomic`", entry.name);
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let mut lanes = self.0.lanes.lock();
        let toolbox = lanes.toolbox.clone();
        Ok(Run::queued(self.0.queue(&mut lanes, index)?.push(cell, reader, toolbox)?, self.clone()))
    }

    /// Stops one kernel, at this call, and cancels its cells. The future waits until it is gone.
    ///
    /// # Errors
    /// [`ErrorKind::UnknownKernel`].
    pub fn reset(&self, lang: &str) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        let found = self.0.catalog.resolve(lang);
        let gone = found.map(|(index, _)| self.0.stop(Some(index), false));
        async move {
            gone?.await;
            Ok(())
        }
    }

    /// As [`reset`](Self::reset), for every kernel.
    pub fn reset_all(&self) -> impl Future<Output = ()> + Send + use<> {
        self.0.stop(None, false)
    }

    /// As [`reset_all`](Self::reset_all), and refuses cells from now on.
    pub fn close(&self) -> impl Future<Output = ()> + Send + use<> {
        let (stopped, servers) = (self.0.stop(None, true), self.0.desk.servers.clone());
        async move {
            stopped.await;
            servers.ended().await;
        }
    }

    /// Every kernel that this session knows. Each is started on trial, to see that it works.
    pub async fn kernels(&self) -> Vec<KernelInfo> {
        futures_util::future::join_all(self.0.catalog.entries.iter().map(|entry| probe::probe(entry, &self.0.options)))
            .await
    }

    /// The name of the kernel that `lang` means, as outcomes give it.
    ///
    /// # Errors
    /// [`ErrorKind::UnknownKernel`].
    pub fn kernel_name(&self, lang: &str) -> Result<&str, Error> {
        Ok(&self.0.catalog.entries[self.0.catalog.resolve(lang)?.0].name)
    }

    /// The language of that kernel's cells, such as `python` or `javascript`.
    ///
    /// # Errors
    /// [`ErrorKind::UnknownKernel`].
    pub fn language(&self, lang: &str) -> Result<&str, Error> {
        Ok(self.0.catalog.entries[self.0.catalog.resolve(lang)?.0].kernel.language())
    }

    /// The kernels that are running now.
    pub fn running(&self) -> Vec<RunningKernel> {
        self.0.lanes.lock().queues.iter().flatten().filter_map(|queue| queue.running()).collect()
    }
}

/// Whether `lang` names a kernel that `enabled_kernels` leaves out.
#[cfg(feature = "cli")]
pub fn is_disabled(session: &Session, lang: &str) -> bool {
    session.0.catalog.is_disabled(lang)
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("running", &self.running()).finish_non_exhaustive()
    }
}

impl Inner {
    /// The queue of one kernel, whose supervisor starts at the first request.
    fn queue(&self, lanes: &mut Lanes, index: usize) -> Result<Arc<Queue>, Error> {
        if lanes.closed.is_cancelled() {
            return Err(queue::closed());
        }
        let queue = lanes.queues[index].get_or_insert_with(|| {
            let entry = self.catalog.entries[index].clone();
            let queue = Arc::new(Queue::new(&entry.name, self.options.max_source_bytes));
            let _entered = self.runtime.enter();
            self.runtime.spawn(
                Supervisor::new(entry, self.options.clone(), self.seats.clone(), self.desk.clone(), queue.clone())
                    .serve(),
            );
            queue
        });
        Ok(queue.clone())
    }

    fn stop(&self, only: Option<usize>, close: bool) -> impl Future<Output = ()> + Send + use<> {
        let mut lanes = self.lanes.lock();
        if close {
            lanes.closed.cancel();
            // This lets go of the MCP servers.
            lanes.toolbox = Arc::default();
        }
        let queues = only.map_or(&lanes.queues[..], |index| &lanes.queues[index..=index]);
        let stops: Vec<_> = queues.iter().flatten().map(|queue| queue.stop(close)).collect();
        async move {
            for stopped in stops {
                stopped.cancelled().await;
            }
        }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        drop(self.stop(None, true));
    }
}
