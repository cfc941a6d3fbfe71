//! One path at one time, and its changes.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::contents::Blob;
use super::exclusion::Exclusion;
use super::root::{Kind, Stamp};
use crate::api::history::FileChanges;

/// For each list of an outcome.
const MAX_LISTED: usize = 200;

#[derive(Clone)]
pub(super) enum Content {
    Folder,
    Link(PathBuf),
    Saved(Blob),
    Unsaved,
    /// A folder that is not looked into, with its [`mark`](Exclusion::mark).
    Excluded(Exclusion, u64),
}

#[derive(Clone)]
pub(super) struct Version {
    pub(super) stamp: Stamp,
    pub(super) content: Content,
}

/// When a cell ran, in microseconds.
#[derive(Clone, Copy)]
pub(super) struct Period {
    pub(super) began: u64,
    pub(super) ended: u64,
}

/// `None` is a path that does not exist.
#[derive(Clone)]
pub(crate) struct Change {
    pub(super) path: PathBuf,
    pub(super) before: Option<Version>,
    pub(super) after: Option<Version>,
    /// It came during a cell, from outside the session.
    pub(super) is_anothers: bool,
    /// When the cell ran that saw it.
    pub(super) period: Option<Period>,
}

impl Version {
    pub(super) fn is_folder(&self) -> bool {
        self.stamp.kind == Kind::Folder
    }

    pub(super) fn blob(&self) -> Option<&Blob> {
        if let Content::Saved(blob) = &self.content { Some(blob) } else { None }
    }

    pub(super) fn exclusion(&self) -> Option<Exclusion> {
        if let Content::Excluded(why, _) = self.content { Some(why) } else { None }
    }

    pub(super) fn can_be_restored(&self) -> bool {
        matches!(self.content, Content::Folder | Content::Link(_)) || self.blob().is_some_and(Blob::is_whole)
    }
}

pub(super) fn is_same(one: Option<&Version>, other: Option<&Version>) -> bool {
    let (Some(one), Some(other)) = (one, other) else { return one.is_none() && other.is_none() };
    match (&one.content, &other.content) {
        (Content::Link(one), Content::Link(other)) => one == other,
        (Content::Excluded(_, one), Content::Excluded(_, other)) => one == other,
        (Content::Saved(ours), Content::Saved(theirs)) if !ours.is_link() && !theirs.is_link() => {
            one.stamp.mode == other.stamp.mode && ours.equals(theirs)
        }
        (Content::Saved(ours), Content::Saved(theirs)) if !one.stamp.is_like(&other.stamp) => {
            one.stamp.mode == other.stamp.mode && ours.equals(theirs)
        }
        _ => one.stamp.is_like(&other.stamp),
    }
}

impl Change {
    pub(super) fn new(path: impl Into<PathBuf>, before: Option<Version>, after: Option<Version>) -> Self {
        Self { path: path.into(), before, after, is_anothers: false, period: None }
    }

    pub(crate) fn path(&self) -> &std::path::Path {
        &self.path
    }

    pub(super) fn versions(&self) -> impl Iterator<Item = &Version> {
        self.before.iter().chain(&self.after)
    }

    pub(super) fn reversed(&self) -> Self {
        Self::new(&self.path, self.after.clone(), self.before.clone())
    }

    pub(super) fn exclusion(&self) -> Option<Exclusion> {
        self.versions().find_map(Version::exclusion)
    }

    /// The path, unless it was a folder or nothing all along.
    pub(crate) fn file_name(&self) -> Option<String> {
        self.versions().any(|version| !version.is_folder()).then(|| self.path.display().to_string())
    }

    /// Lets go of the contents. Returns whether it had any.
    pub(crate) fn drop_contents(&mut self) -> bool {
        let saved = self.before.iter_mut().chain(&mut self.after).filter(|version| version.blob().is_some());
        saved.map(|version| version.content = Content::Unsaved).count() > 0
    }
}

/// One change for each path, sorted, with the effect of these in their order.
pub(crate) fn combine(changes: impl IntoIterator<Item = Change>) -> Vec<Change> {
    let mut by_path = BTreeMap::<PathBuf, Change>::new();
    for change in changes {
        match by_path.get_mut(&change.path) {
            Some(earlier) => earlier.after = change.after,
            None => drop(by_path.insert(change.path.clone(), change)),
        }
    }
    by_path.into_values().filter(|change| change.versions().next().is_some()).collect()
}

pub(crate) fn summary(changes: &[Change], redact: impl Fn(String) -> String) -> FileChanges {
    let mut files = FileChanges::default();
    let is_file = |version: &Option<Version>| version.as_ref().is_some_and(|version| !version.is_folder());
    for change in changes.iter().filter(|change| !change.is_anothers) {
        let list = match (is_file(&change.before), is_file(&change.after)) {
            (false, true) => &mut files.added,
            (true, true) => &mut files.changed,
            (true, false) => &mut files.removed,
            (false, false) => continue,
        };
        if list.len() < MAX_LISTED {
            list.push(redact(change.path.display().to_string()));
        } else {
            files.omitted += 1;
        }
    }
    for list in [&mut files.added, &mut files.changed, &mut files.removed] {
        list.sort();
    }
    files
}
