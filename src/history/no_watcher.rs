//! Where there is no inotify, every cell has a scan before it.

pub(super) enum Watcher {}

impl Watcher {
    pub(super) fn new() -> Option<Self> {
        None
    }

    pub(super) fn add(&mut self, _: &std::os::fd::OwnedFd) -> bool {
        match *self {}
    }

    pub(super) fn is_quiet(&self) -> bool {
        match *self {}
    }

    pub(super) fn clear(&self) {
        match *self {}
    }
}
