//! Decides which files an undo may change.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use super::contents::Blob;
use super::databases::{has_commits, other_parts, shared_index};
use super::exclusion::Exclusion;
use super::index::Index;
use super::listed;
use super::sqlite::has_same_pages;
use super::version::{Change, Version, is_same};

/// For each file, among those of its size.
const MAX_COMPARED: usize = 64;

/// What each path should become.
type Wanted<'a> = BTreeMap<&'a Path, Option<&'a Version>>;
/// The paths that can't go all the way back, each with the start of a sentence that says why.
pub(super) type Left<'a> = BTreeMap<&'a Path, &'static str>;

pub(super) struct Plan<'a> {
    pub(super) wanted: Wanted<'a>,
    /// One that is also wanted goes back through the later steps alone.
    pub(super) left: Left<'a>,
}

impl<'a> Plan<'a> {
    /// The changes of `steps` are to be reversed, and the latest step is first. `index` has the files as they are.
    /// `obstacle` says why a path may not be written.
    pub(super) fn new(
        steps: &'a [Vec<Change>],
        index: &Index,
        obstacle: impl Fn(&Path) -> Option<&'static str>,
    ) -> Self {
        let mut plan = Self { wanted: BTreeMap::new(), left: BTreeMap::new() };
        // The earlier contents of what can't go back, by size.
        let mut stranded = HashMap::<u64, Vec<&Blob>>::new();
        // Each step is settled before the next, so that the parts of a database stop at the same one.
        for changes in steps {
            let mut step = plan.reverse(changes, index, &obstacle);
            plan.keep_databases_whole(&mut step, changes, index);
            let staying = changes.iter().filter(|change| plan.left.contains_key(change.path()));
            for blob in staying.filter_map(|change| change.before.as_ref()?.blob()).filter(|blob| blob.len() > 0) {
                stranded.entry(blob.len()).or_default().push(blob);
            }
            plan.keep_last_copies(&mut step, &stranded, index);
            plan.wanted.extend(step);
        }
        // An index that stays is no loss to the user.
        plan.left.retain(|path, _| !index.is_shared_index(path));
        plan
    }

    /// What the path will be once the steps that are settled have been reversed.
    fn version<'s>(&'s self, path: &Path, index: &'s Index) -> Option<&'s Version> {
        self.wanted.get(path).copied().unwrap_or_else(|| index.get(path))
    }

    /// Returns those of one step's changes that can be reversed, and leaves the others.
    fn reverse(
        &mut self,
        changes: &'a [Change],
        index: &Index,
        obstacle: impl Fn(&Path) -> Option<&'static str>,
    ) -> Wanted<'a> {
        let mut step = Wanted::new();
        for change in changes {
            let path = change.path();
            let now = self.version(path, index);
            // Readers write to that too. It holds no data, and must go wherever its log goes.
            let is_index = index.is_shared_index(path);
            let is_as_left = || is_same(now, change.after.as_ref()) || has_same_pages(now, change.after.as_ref());
            let is_back_already = || {
                is_same(now, change.before.as_ref())
                    && !is_same(now, change.after.as_ref())
                    && !has_commits(path, change.after.as_ref())
            };
            let why = match change.exclusion() {
                _ if self.left.contains_key(path) => continue,
                Some(Exclusion::Cache) => continue,
                None if change.is_anothers && !is_index => "Another program wrote these while the cell ran",
                Some(_) => "These are outside the history",
                None if is_back_already() => continue,
                None if !is_index && !is_as_left() => "These were changed afterwards",
                None if !change.before.iter().all(Version::can_be_restored) => {
                    "The earlier contents of these were not kept"
                }
                None if let Some(why) = obstacle(path) => why,
                None => {
                    step.insert(path, change.before.as_ref());
                    continue;
                }
            };
            self.left.insert(path, why);
        }
        step
    }

    fn leave(&mut self, step: &mut Wanted<'a>, why: &'static str, paths: Vec<&'a Path>) {
        for path in paths {
            step.remove(path);
            self.left.insert(path, why);
        }
    }

    /// An old database with a new journal is neither version.
    fn keep_databases_whole(&mut self, step: &mut Wanted<'a>, changes: &[Change], index: &Index) {
        let written = changes.iter().filter_map(|change| change.after.as_ref()).map(|version| version.stamp.modified());
        let period = changes.first().and_then(|change| change.period);
        let time = |micros| UNIX_EPOCH + Duration::from_micros(micros);
        // A step that only removed files left no time on any, and one that moved them left their old times.
        let latest =
            written.max().or(period.map(|period| time(period.ended))).max(period.map(|period| time(period.began)));
        let is_newer = |part: &Path| {
            self.version(part, index)
                .is_some_and(|now| now.stamp.size > 0 && latest.is_some_and(|end| now.stamp.modified() > end))
        };
        let stays = |part: &PathBuf| self.left.contains_key(&**part) || (!step.contains_key(&**part) && is_newer(part));
        let is_split =
            |path: &&Path| other_parts(path).iter().any(stays) || self.left.contains_key(&*shared_index(path));
        let paths = step.keys().copied().filter(is_split).collect();
        self.leave(step, "These belong to a database that can't go back whole", paths);
    }

    /// If a file that was moved can't go back to its old name, it must keep its new one.
    fn keep_last_copies(&mut self, step: &mut Wanted<'a>, stranded: &HashMap<u64, Vec<&Blob>>, index: &Index) {
        let is_last_copy = |path: &&Path| {
            self.version(path, index).and_then(Version::blob).is_some_and(|now| {
                stranded.get(&now.len()).is_some_and(|old| old.iter().take(MAX_COMPARED).any(|old| old.equals(now)))
            })
        };
        let paths = step.keys().copied().filter(is_last_copy).collect();
        self.leave(step, "These have the contents of a file that can't go back", paths);
    }
}

/// Sentences on the paths that are `left`, of which some may be among those `planned`.
pub(super) fn explain(left: &Left, planned: &[Change]) -> Vec<String> {
    let planned: HashSet<_> = planned.iter().map(Change::path).collect();
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (path, why) in left {
        let result =
            if planned.contains(path) { "went back only through the later cells" } else { "are left as they are" };
        groups.entry((why, result)).or_default().push(path.display());
    }
    groups.into_iter().map(|((why, result), paths)| format!("{why}, so they {result}: {}.", listed(paths))).collect()
}
