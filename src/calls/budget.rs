//! Counts the data that waits in the host for one session, against `max_pending_bytes`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub(crate) struct ByteBudget {
    used: Arc<AtomicU64>,
    limit: u64,
}

/// Its bytes count until it is dropped.
pub(crate) struct Reservation {
    used: Arc<AtomicU64>,
    bytes: u64,
}

impl ByteBudget {
    pub(super) fn new(limit: u64) -> Self {
        Self { used: Arc::default(), limit }
    }

    pub(super) fn reserve_for_call(&self, bytes: usize) -> Option<Reservation> {
        self.reserve(bytes, self.limit)
    }

    /// The queue gets only half, so that it can't starve the calls of the cell that it waits for.
    pub(crate) fn reserve_for_queue(&self, bytes: usize) -> Option<Reservation> {
        self.reserve(bytes, self.limit / 2)
    }

    /// The last item may pass the limit, so that none is too large to go at all.
    fn reserve(&self, bytes: usize, limit: u64) -> Option<Reservation> {
        let bytes = bytes as u64;
        self.used.fetch_update(Relaxed, Relaxed, |used| (used <= limit || bytes == 0).then_some(used + bytes)).ok()?;
        Some(Reservation { used: self.used.clone(), bytes })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.used.fetch_sub(self.bytes, Relaxed);
    }
}
