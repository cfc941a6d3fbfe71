//! Holds an instance to `max_memory_bytes` by polling its gauge.
//!
//! Cgroups are not always there to use, and `RLIMIT_AS` counts address space that is only reserved.

use std::time::{Duration, Instant};

use crate::kernel::MemoryGauge;
use crate::runtime::after;

pub(super) const BUSY_PERIOD: Duration = Duration::from_millis(10);
pub(super) const IDLE_PERIOD: Duration = Duration::from_millis(500);
/// A cell shorter than this can't have touched much memory, and is not worth a reading of its own.
const SHORT_CELL: Duration = Duration::from_millis(1);
/// No machine fills pages as fast as this.
const MAX_BYTES_PER_MS: u64 = 64 << 20;

/// How long a kernel may go unmeasured, as when the host is out of descriptors for a moment.
const BLIND_LIMIT: Duration = Duration::from_millis(500);
pub(super) const UNKNOWN: u64 = u64::MAX;

/// More memory in use than is allowed, or an [`UNKNOWN`] amount.
#[derive(Clone, Copy)]
pub(super) struct Excess {
    pub(super) used: u64,
    pub(super) limit: u64,
}

pub(super) struct MemoryWatch {
    gauge: Option<MemoryGauge>,
    limit: u64,
    /// The clock runs across cells, so that many short ones are measured too.
    last_read: Instant,
    /// Cells must run this much longer before they can have used what was free at the last reading.
    safe_for: Duration,
    blind_since: Option<Instant>,
}

impl MemoryWatch {
    pub(super) fn new(gauge: Option<MemoryGauge>, limit: Option<u64>) -> Self {
        let limit = limit.unwrap_or(0);
        Self {
            gauge: gauge.filter(|_| limit > 0),
            limit,
            last_read: Instant::now(),
            safe_for: Duration::ZERO,
            blind_since: None,
        }
    }

    /// Waits until the limit is passed.
    pub(super) async fn exceeded(&mut self, period: Duration) -> Excess {
        loop {
            after(self.gauge.as_ref().map(|_| period.saturating_sub(self.last_read.elapsed()))).await;
            if let Some(excess) = self.read().await {
                return excess;
            }
        }
    }

    /// As [`exceeded`](Self::exceeded), from a cell's start. One that ends soon is left to `after_cell`.
    pub(super) async fn exceeded_in_cell(&mut self) -> Excess {
        after(self.gauge.as_ref().map(|_| BUSY_PERIOD)).await;
        self.exceeded(BUSY_PERIOD).await
    }

    /// Blames the cell that took the memory, not the one after it.
    pub(super) async fn after_cell(&mut self, took: Duration) -> Option<Excess> {
        self.safe_for = self.safe_for.saturating_sub(took);
        if !self.safe_for.is_zero() || (took < SHORT_CELL && self.last_read.elapsed() < BUSY_PERIOD) {
            return None;
        }
        self.read().await
    }

    async fn read(&mut self) -> Option<Excess> {
        let gauge = self.gauge.clone()?;
        let used = tokio::task::unconstrained(tokio::task::spawn_blocking(move || gauge())).await;
        self.last_read = Instant::now();
        // A gauge that panics has measured nothing.
        let used = used.unwrap_or(UNKNOWN);
        self.safe_for = Duration::from_millis(self.limit.saturating_sub(used) / MAX_BYTES_PER_MS);
        self.blind_since = self.blind_since.or(Some(self.last_read)).filter(|_| used == UNKNOWN);
        let is_excused = self.blind_since.is_some_and(|since| since.elapsed() < BLIND_LIMIT);
        (used > self.limit && !is_excused).then_some(Excess { used, limit: self.limit })
    }
}
