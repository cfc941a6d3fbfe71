//! Decides which files an undo may change.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::contents::Blob;
use super::exclusion::Exclusion;
use super::in_use::other_parts;
use super::index::Index;
use super::version::{Change, Version, is_same};

/// For each file, among those of its size.
const MAX_COMPARED: usize = 64;

pub(super) struct Plan<'a> {
    /// What each path should become.
    pub(super) wanted: BTreeMap<&'a Path, Option<&'a Version>>,
    /// The paths that stay, each with the start of a sentence that says why.
    pub(super) left: BTreeMap<&'a Path, &'static str>,
}

impl<'a> Plan<'a> {
    /// `changes` are to be reversed, and the latest is first. `index` has the files as they are.
    pub(super) fn new(
        changes: &'a [Change],
        index: &Index,
        contested: &BTreeSet<&Path>,
        is_protected: impl Fn(&Path) -> bool,
    ) -> Self {
        let mut plan = Self { wanted: BTreeMap::new(), left: BTreeMap::new() };
        for change in changes {
            let path = &*change.path;
            let now = plan.wanted.get(path).copied().unwrap_or_else(|| index.get(path));
            let why = match change.exclusion() {
                _ if plan.left.contains_key(path) => continue,
                Some(Exclusion::Cache) => continue,
                None if change.is_anothers => {
                    "Another program wrote these while the cell ran, so they are left as they are"
                }
                Some(_) => "These are outside the history, and what changed in them stays",
                None if is_same(now, change.before.as_ref()) && !is_same(now, change.after.as_ref()) => continue,
                None if !is_same(now, change.after.as_ref()) => {
                    "These were changed afterwards, and are left as they are"
                }
                None if !change.before.iter().all(Version::can_be_restored) => {
                    "The earlier contents of these were not kept, so they are left as they are"
                }
                None if is_protected(path) => "The sandbox protects these, so they are left as they are",
                None if contested.contains(path) => {
                    "Another session's cell ran at the same time and may have written these, so they are left as they are"
                }
                None => {
                    plan.wanted.insert(path, change.before.as_ref());
                    continue;
                }
            };
            plan.left.insert(path, why);
        }
        plan.keep_databases_whole(changes, index);
        plan.keep_last_copies(changes, index);
        plan
    }

    fn leave(&mut self, why: &'static str, is_left: impl Fn(&Self, &Path) -> bool) {
        for path in self.wanted.keys().copied().filter(|path| is_left(self, path)).collect::<Vec<_>>() {
            self.wanted.remove(path);
            self.left.insert(path, why);
        }
    }

    /// An old database with a new journal is neither version.
    fn keep_databases_whole(&mut self, changes: &[Change], index: &Index) {
        let latest =
            changes.iter().filter_map(|change| change.after.as_ref()).map(|version| version.stamp.modified).max();
        self.leave(
            "These belong to a database that can't go back whole, so they are left as they are",
            |plan, path| {
                let is_newer = |part: &Path| {
                    index
                        .get(part)
                        .is_some_and(|now| now.stamp.size > 0 && latest.is_some_and(|end| now.stamp.modified > end))
                };
                let stays = |part: &PathBuf| {
                    plan.left.contains_key(&**part) || (!plan.wanted.contains_key(&**part) && is_newer(part))
                };
                other_parts(path).iter().any(stays)
            },
        );
    }

    /// If a file that was moved can't go back to its old name, it must keep its new one.
    fn keep_last_copies(&mut self, changes: &[Change], index: &Index) {
        let mut by_size = HashMap::<u64, Vec<&Blob>>::new();
        let stranded = changes.iter().filter(|change| self.left.contains_key(&*change.path));
        for blob in stranded.filter_map(|change| change.before.as_ref()?.blob()).filter(|blob| blob.len() > 0) {
            by_size.entry(blob.len()).or_default().push(blob);
        }
        self.leave("These have the contents of a file that can't go back, so they are left as they are", |_, path| {
            let now = index.get(path).and_then(Version::blob);
            now.is_some_and(|now| {
                by_size.get(&now.len()).is_some_and(|old| old.iter().take(MAX_COMPARED).any(|old| old.equals(now)))
            })
        });
    }
}
