//! Only Linux has templates. On macOS a fork with no exec can crash in the system's frameworks.

use std::os::fd::OwnedFd;

use super::wish::{Site, Wish};
use crate::process::Child;

#[derive(Clone, Default)]
pub(crate) struct Templates {}

impl Templates {
    #[expect(clippy::unused_async, reason = "it stands in for the method that Linux has")]
    pub(crate) async fn end_all(&self) {}

    #[expect(clippy::unused_async, reason = "it stands in for the method that Linux has")]
    pub(super) async fn copy(&self, _: Wish, _: impl FnOnce(&Wish) -> Site, _: [OwnedFd; 3]) -> Option<Child> {
        None
    }
}
