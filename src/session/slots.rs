//! Counts the kernels that are running, against `max_kernels`.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::api::error::{Error, ErrorKind};

const MAX_KERNELS: usize = 1024;

/// One slot for each kernel that may run.
#[derive(Clone)]
pub(super) struct KernelSlots {
    free: Arc<Semaphore>,
    pub(super) total: usize,
}

impl Default for KernelSlots {
    fn default() -> Self {
        Self::new(MAX_KERNELS)
    }
}

impl KernelSlots {
    pub(super) fn new(total: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(total.min(Semaphore::MAX_PERMITS))), total }
    }

    pub(super) fn take(&self) -> Result<OwnedSemaphorePermit, Error> {
        self.free.clone().try_acquire_owned().map_err(|_| {
            let total = self.total;
            Error::new(
                ErrorKind::TooMany,
                format!("max_kernels is {total}, and that many are running; close or reset a session, or raise it"),
            )
        })
    }
}
