//! Tells the listener whose call it has. A live fork is under its parent's listener, but may have a policy of its own.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustix::process::Pid;

use crate::process::system;

/// The Unix session and the policy of each live fork that descends from one sandbox.
pub(in crate::sandbox) struct Forks<P>(Mutex<Vec<(Pid, Weak<P>)>>);

impl<P> Forks<P> {
    pub(in crate::sandbox) fn new() -> Self {
        Self(Mutex::default())
    }

    /// `first` is the policy of the kernel that they descend from. `None` for a process whose session has closed.
    pub(super) fn policy_of(&self, process: Pid, first: &Weak<P>) -> Option<Arc<P>> {
        let forks = self.0.lock().clone();
        if forks.is_empty() {
            return first.upgrade();
        }
        let fork =
            system::sessions_above(process).find_map(|session| forks.iter().rfind(|(leader, _)| *leader == session));
        fork.map_or(first, |(_, policy)| policy).upgrade()
    }

    pub(super) fn add(&self, leader: Pid, policy: &Arc<P>) {
        let mut forks = self.0.lock();
        forks.retain(|&(old, _)| system::session_of(old) == Some(old));
        forks.push((leader, Arc::downgrade(policy)));
    }
}
