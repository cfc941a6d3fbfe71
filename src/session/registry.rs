//! The registry: the kernels that sessions can use, and how many may run at once.

use std::fmt;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::api::error::{Error, ErrorKind};
use crate::api::options::Options;
use crate::calls::{Desk, Servers, Toolbox, is_variable_name};
use crate::kernel::Kernel;
use crate::session::Session;
use crate::session::catalog::{Catalog, Registered};

const MAX_KERNELS: usize = 1024;

/// Knows the kernels, and opens sessions. Clones share one count of running kernels.
#[derive(Clone, Default)]
#[must_use]
pub struct Registry {
    registered: Registered,
    seats: Seats,
    servers: Servers,
}

impl Registry {
    /// A registry with `quickjs`, `python`, `node` and `bun`. Nothing starts yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a kernel, or replaces the one of that name, for sessions opened from now on.
    pub fn register(mut self, name: impl Into<String>, kernel: impl Kernel) -> Self {
        self.registered.push((name.into().to_lowercase(), Arc::new(kernel)));
        self
    }

    /// How many kernels may run at once, in all sessions opened from now on. Default: 1,024.
    pub fn max_kernels(mut self, max_kernels: usize) -> Self {
        self.seats = Seats::new(max_kernels);
        self
    }

    /// Opens a session on the current tokio runtime, which needs its I/O and time drivers.
    ///
    /// # Errors
    /// [`ErrorKind::InvalidParams`] for a bad option or tool, [`ErrorKind::Io`] if `call_log` can't be
    /// opened, and [`ErrorKind::StartFailed`] if an MCP server does not start.
    pub async fn open(&self, options: Options) -> Result<Session, Error> {
        let mut options = crate::unblock(move || options.settled()).await?;
        let is_usable =
            |name: &&String| ["python", "javascript"].iter().all(|language| is_variable_name(name, language));
        if let Some(name) = options.globals.keys().find(|name| !is_usable(name)) {
            return Err(Error::invalid(format!(
                "globals: `{name:.80}` can't be a variable in every language; give an identifier that is not reserved"
            )));
        }
        let mut offers: Vec<_> = options.tools.drain(..).map(|tool| (None, tool)).collect();
        let options = Arc::new(options);
        let (catalog, desk) =
            (Catalog::new(&self.registered, &options)?, Desk::open(options.clone(), self.servers.clone()).await?);
        let redacted = |error: Error| Error::new(error.kind(), options.redactor.of(error.to_string()));
        offers.extend(self.servers.tools(&options).await.map_err(redacted)?);
        let toolbox = Toolbox::new(offers, &options.finishers)?;
        Ok(Session::new(
            catalog,
            options,
            self.seats.clone(),
            desk,
            Arc::new(toolbox),
            tokio::runtime::Handle::current(),
        ))
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry").field("max_kernels", &self.seats.total).finish_non_exhaustive()
    }
}

/// One seat for each kernel that may run.
#[derive(Clone)]
pub(crate) struct Seats {
    free: Arc<Semaphore>,
    total: usize,
}

impl Default for Seats {
    fn default() -> Self {
        Self::new(MAX_KERNELS)
    }
}

impl Seats {
    fn new(total: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(total.min(Semaphore::MAX_PERMITS))), total }
    }

    pub(crate) fn take(&self) -> Result<OwnedSemaphorePermit, Error> {
        self.free.clone().try_acquire_owned().map_err(|_| {
            let total = self.total;
            Error::new(
                ErrorKind::TooMany,
                format!("max_kernels is {total}, and that many are running; close or reset a session, or raise it"),
            )
        })
    }
}
