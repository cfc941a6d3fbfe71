//! A checkpoint that outlasts later ones, for undo.

use std::sync::{Arc, Weak};

use crate::process::ProcessTree;

/// A handle to an earlier state of a built-in kernel. Dropping it frees that state.
#[derive(Debug)]
#[doc(hidden)]
pub struct KeptCheckpoint {
    tree: Weak<ProcessTree>,
    number: u64,
}

impl KeptCheckpoint {
    pub(super) fn of(tree: &Arc<ProcessTree>) -> Option<Self> {
        Some(Self { number: tree.keep_standby()?, tree: Arc::downgrade(tree) })
    }

    /// It goes with its kernel, when memory is short, and when a rollback uses it.
    pub(crate) fn exists(&self) -> bool {
        self.tree.upgrade().is_some_and(|tree| self.standby_in(&tree).is_some())
    }

    pub(super) fn standby_in(&self, tree: &ProcessTree) -> Option<i32> {
        tree.kept_standby(self.number)
    }
}

impl Drop for KeptCheckpoint {
    fn drop(&mut self) {
        if let Some(tree) = self.tree.upgrade() {
            tree.release_standby(Some(self.number));
        }
    }
}
