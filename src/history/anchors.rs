//! Keeps the inodes of open databases, since a connection can go on only with the very file that it opened.
//!
//! An anchor is a hard link. Some programs refuse a file that has a second name, so one lasts only while its file is
//! open, or after that has been deleted.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::contents::{Blob, Contents};
use super::databases::{is_database, other_parts};
use super::root::Root;

const MAX_ANCHORS: usize = 32;

struct Anchor {
    path: PathBuf,
    inode: u64,
    link: Blob,
}

#[derive(Default)]
pub(super) struct Anchors(VecDeque<Anchor>);

impl Anchors {
    /// `open` has the paths that one kernel has open. An anchor counts as a copy, and may use half of `budget`.
    pub(super) fn renew(&mut self, root: &Root, open: &[&Path], contents: &Arc<Contents>, budget: u64) {
        let inode_at = |path: &Path| Some(root.stamp(path).ok()??.inode);
        self.0.retain(|anchor| open.contains(&&*anchor.path) || inode_at(&anchor.path) != Some(anchor.inode));
        for &path in open {
            let Ok(Some(stamp)) = root.stamp(path) else { continue };
            let is_wanted = self.of(path, stamp.inode).is_none()
                && contents.used() + stamp.size <= budget / 2
                && (is_database(root, path) || other_parts(path).iter().any(|part| is_database(root, part)));
            if is_wanted && let Ok(link) = root.place(path, false).and_then(|place| contents.link(place, &stamp)) {
                self.0.push_back(Anchor { path: path.into(), inode: stamp.inode, link });
                self.0.drain(..self.0.len().saturating_sub(MAX_ANCHORS));
            }
        }
    }

    /// Whether the file at `path` was anchored under another name.
    pub(super) fn has_moved(&self, path: &Path, inode: u64) -> bool {
        self.0.iter().any(|anchor| anchor.inode == inode && anchor.path != path)
    }

    /// The other name of the file that had this path and inode.
    pub(super) fn of(&self, path: &Path, inode: u64) -> Option<&Path> {
        self.0.iter().find(|anchor| anchor.inode == inode && anchor.path == path).map(|anchor| anchor.link.file())
    }
}
