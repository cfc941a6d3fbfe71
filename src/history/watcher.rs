//! Tells that nothing has happened in a large tree since its last scan, which saves the scan before a cell.
//!
//! The system has few watches for all of a user's programs. So this takes a bounded number, and gives up at any fault.

use std::collections::HashSet;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::sync::{Semaphore, SemaphorePermit};

const MAX_FOLDERS: usize = 2048;
static WATCHERS: Semaphore = Semaphore::const_new(8);
/// Btrfs, ext4, F2FS, overlay, tmpfs, XFS and ZFS. Another file system may be changed from another machine, unheard.
const LOCAL_SYSTEMS: [u32; 7] = [0x9123_683E, 0xEF53, 0xF2F5_2010, 0x794C_7630, 0x0102_1994, 0x5846_5342, 0x2FC1_2FC1];

pub(super) struct Watcher {
    events: OwnedFd,
    watches: HashSet<i32>,
    _permit: SemaphorePermit<'static>,
}

impl Watcher {
    pub(super) fn new() -> Option<Self> {
        let permit = WATCHERS.try_acquire().ok()?;
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        Some(Self { events, watches: HashSet::new(), _permit: permit })
    }

    /// Returns whether it will hear of changes to the folder's own entries.
    pub(super) fn add(&mut self, folder: &OwnedFd) -> bool {
        let kind = rustix::fs::fstatfs(folder).ok().and_then(|about| u32::try_from(about.f_type).ok());
        let changes = WatchFlags::ALL_EVENTS - (WatchFlags::ACCESS | WatchFlags::OPEN | WatchFlags::CLOSE_NOWRITE);
        let watch = inotify::add_watch(&self.events, format!("/proc/self/fd/{}", folder.as_raw_fd()), changes);
        self.watches.extend(watch.ok());
        watch.is_ok() && self.watches.len() <= MAX_FOLDERS && kind.is_some_and(|kind| LOCAL_SYSTEMS.contains(&kind))
    }

    pub(super) fn is_quiet(&self) -> bool {
        rustix::io::ioctl_fionread(&self.events) == Ok(0)
    }

    /// Forgets what it has heard so far.
    pub(super) fn clear(&self) {
        let waiting = rustix::io::ioctl_fionread(&self.events).unwrap_or(0);
        let _ = rustix::io::read(&self.events, &mut *vec![0; crate::api::options::size(waiting)]);
    }
}
