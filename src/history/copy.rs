//! A fork's own copy of its parent's folder, and the merge of its changes into the parent's.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{self, Mode};

use super::apply::{Uses, apply};
use super::contents::Contents;
use super::databases::{is_database, main_part, other_parts};
use super::environments::{editable_folders, hide_from_git, share};
use super::exclusion::Exclusion;
use super::in_use::{Connections, Followers};
use super::index::{Index, Rules};
use super::listed;
use super::root::{Kind, Root, Stamp, create_file, link_target, names_in};
use super::tracker::{Saver, hosts_files};
use super::version::{Change, Content, Version, is_same};
use crate::api::error::{Error, ErrorKind};
use crate::config::Config;
use crate::sandbox::{Policy, holds_home};
use crate::workspace::Workspace;

const MAX_ENTRIES: usize = 1_000_000;
const MAX_HASHED_BYTES: u64 = 4 << 20;
const LISTING_TIME: Duration = Duration::from_mins(1);

pub(crate) struct FolderCopy {
    parent: Workspace,
    /// The copy, with no link in its path.
    pub(crate) path: PathBuf,
    /// The parent's environments, which the copy has as links.
    pub(crate) shared: Vec<PathBuf>,
    /// The folders in the copy that the parent's editable installs import from.
    pub(crate) editable: Vec<PathBuf>,
    /// Both sides, as they were at the copy or the last merge.
    parents_files: BTreeMap<PathBuf, Base>,
    own_files: Index,
    /// What merges have replaced. If the parent has that again, as after an undo, the next merge repeats the change.
    replaced: BTreeMap<PathBuf, Option<Base>>,
}

/// One of the parent's files, as both sides last had it.
#[derive(Clone, Copy)]
struct Base {
    stamp: Stamp,
    /// It tells that a file was changed back, as by an undo.
    hash: Option<u64>,
}

impl Base {
    fn of(root: &Root, path: &Path, stamp: Stamp) -> Self {
        let hash = || {
            let mut bytes = Vec::new();
            root.read(path).ok()?.take(MAX_HASHED_BYTES + 1).read_to_end(&mut bytes).ok()?;
            Some(BuildHasherDefault::<DefaultHasher>::new().hash_one((bytes, stamp.mode)))
        };
        Self { stamp, hash: (stamp.kind == Kind::File && stamp.size <= MAX_HASHED_BYTES).then(hash).flatten() }
    }

    /// `None` is a path that does not exist.
    fn is_still(then: Option<&Self>, root: &Root, path: &Path) -> bool {
        match (then, root.stamp(path)) {
            (Some(then), Ok(Some(now))) => {
                now.is_like(&then.stamp) || (then.hash.is_some() && Self::of(root, path, now).hash == then.hash)
            }
            (None, Ok(None)) => true,
            _ => false,
        }
    }
}

fn rules(ignored: Vec<PathBuf>, enters_repositories: bool) -> Rules {
    Rules { ignored, enters_repositories, max_entries: MAX_ENTRIES, time: LISTING_TIME }
}

impl FolderCopy {
    /// Copies the folder of `parent` to `folder`, which must be empty.
    pub(crate) fn make(parent: &Config, folder: &Path) -> Result<Self, Error> {
        let failed = |cause: io::Error| Error::new(ErrorKind::Io, format!("the folder could not be copied: {cause}"));
        let sandbox = parent.workspace.sandbox.as_deref();
        let from = Root::open(&parent.workspace.cwd, sandbox).map_err(failed)?;
        if holds_home(&from.path) {
            return Err(Error::invalid(
                "files: the working folder is, or contains, the home folder; work in a smaller one",
            ));
        }
        let to = Root::made(folder, sandbox).map_err(failed)?;
        if to.folder("".as_ref()).and_then(names_in).map_err(failed)?.next().is_some() || from.path == to.path {
            return Err(Error::invalid(format!(
                "cwd: a fork with `files` needs an empty folder of its own, and {} is not",
                folder.display()
            )));
        }
        let mut ignored = hosts_files(parent, &from.path);
        let apart = sandbox.into_iter().flat_map(Policy::hidden).chain([&to.path]);
        ignored.extend(apart.filter_map(|path| Some(path.strip_prefix(&from.path).ok()?.into())));
        let mut index = Index::new(rules(ignored, true));
        index.scan(&from);
        if index.has_given_up() || index.all().any(|(_, version)| version.exclusion() == Some(Exclusion::TooMany)) {
            return Err(Error::invalid(format!(
                "files: the folder has over {MAX_ENTRIES} files, which is too many to copy"
            )));
        }
        if let Some((_, newest)) = index.all().max_by_key(|(_, version)| version.stamp.changed) {
            newest.stamp.settle();
        }
        let named = |path: &Path, cause: io::Error| {
            failed(io::Error::new(cause.kind(), format!("{}: {cause}", path.display())))
        };
        for (path, version) in index.all() {
            copy_one(&from, &to, &path, version).map_err(|cause| named(&path, cause))?;
        }
        let environments = index.all().filter(|(_, version)| version.exclusion() == Some(Exclusion::Environment));
        let environments: Vec<_> = environments.map(|(path, _)| path).collect();
        hide_from_git(&to, &environments).map_err(failed)?;
        // A parent that is a fork itself has links for its environments, and knows those folders already.
        let mut editable = editable_folders(&from, &environments);
        editable.extend(
            parent.workspace.editable.iter().filter_map(|path| Some(path.strip_prefix(&from.path).ok()?.into())),
        );
        let folders: Vec<_> = index.all().filter(|(_, version)| matches!(version.content, Content::Folder)).collect();
        for (path, version) in folders.into_iter().rev() {
            to.folder(&path)
                .and_then(|folder| Ok(fs::fchmod(folder, version.stamp.mode)?))
                .map_err(|cause| named(&path, cause))?;
        }
        let mut own_files = Index::new(rules(Vec::new(), false));
        own_files.scan(&to);
        Ok(Self {
            parent: parent.workspace.clone(),
            shared: environments.iter().map(|path| from.path.join(path)).collect(),
            editable: editable.iter().map(|path| to.path.join(path)).collect(),
            parents_files: index
                .all()
                .map(|(path, version)| (path.clone(), Base::of(&to, &path, version.stamp)))
                .collect(),
            path: to.path,
            own_files,
            replaced: BTreeMap::new(),
        })
    }

    /// Whether to put `new` at this path would lose something that the parent has done.
    fn has_parent_changed(&self, home: &Root, path: &Path, new: Option<&Version>) -> bool {
        let has_changed = |path: &Path| !Base::is_still(self.parents_files.get(path), home, path);
        let is_added = |name: OsString| !self.parents_files.contains_key(&path.join(name));
        let has_new_files = || home.folder(path).and_then(names_in).is_ok_and(|names| names.flatten().any(is_added));
        let has_contents = |part: &Path| home.stamp(part).is_ok_and(|now| now.is_some_and(|now| now.size > 0));
        has_changed(path)
            || (new.is_some_and(|new| !new.is_folder()) && has_new_files())
            || other_parts(path).iter().any(|part| has_contents(part) && has_changed(part))
    }

    /// Applies all of the copy's changes to the parent's folder, or none. Returns them, with notes on what it passed over.
    pub(crate) fn merge(&mut self) -> Result<(Vec<Change>, Vec<String>), Error> {
        let failed = |cause: io::Error| Error::new(ErrorKind::Io, format!("the merge failed: {cause}"));
        let sandbox = self.parent.sandbox.as_deref();
        let (own, home) =
            (Root::open(&self.path, sandbox).map_err(failed)?, Root::open(&self.parent.cwd, sandbox).map_err(failed)?);
        let mut own_files = self.own_files.clone();
        let mut changes = own_files.scan(&own);
        for (path, then) in self.replaced.iter().filter(|(path, then)| Base::is_still(then.as_ref(), &home, path)) {
            self.parents_files.remove(path);
            self.parents_files.extend(then.map(|then| (path.clone(), then)));
            changes.push(Change::new(path, None, None));
        }
        changes.sort_by(|one, other| one.path.cmp(&other.path));
        changes.dedup_by(|one, other| one.path == other.path);
        let contents = Contents::new(&self.parent).map_err(failed)?;
        let (mut ours, mut theirs) = (Saver::new(&own, &contents, None), Saver::new(&home, &contents, None));
        let (mut planned, mut conflicts, mut passed) = (Vec::new(), Vec::new(), Vec::new());
        for change in &changes {
            let (path, full) = (&change.path, home.path.join(&change.path));
            let is_left = change.exclusion().is_some()
                || path.iter().any(|name| name == ".git")
                || self.shared.iter().any(|shared| full.starts_with(shared));
            if is_left || sandbox.is_some_and(|sandbox| sandbox.is_protected(&full)) {
                passed.extend((change.exclusion() != Some(Exclusion::Cache)).then_some(path.display()));
                continue;
            }
            let mut after = read(&own, path, &mut ours).map_err(failed)?;
            if let Some(Version { content: Content::Link(target), .. }) = &mut after {
                *target = own.retargeted(target, &home);
            }
            let before = read(&home, path, &mut theirs).map_err(failed)?;
            if is_same(before.as_ref(), after.as_ref()) {
                continue;
            }
            if self.has_parent_changed(&home, path, after.as_ref()) {
                conflicts.push(&**path);
            } else {
                planned.push(Change::new(path, before, after));
            }
        }
        if !conflicts.is_empty() {
            return Err(conflict(&conflicts, &own, &home));
        }
        let connections = Connections::of(&home, &planned, &[]);
        let followers = Followers::of(&home, &planned, &connections).map_err(|paths| {
            let paths = listed(paths.iter().map(|path| path.display()));
            let message = format!(
                "the parent has these open for writing or as a database, so nothing was merged: {paths}. Close them there first"
            );
            Error::new(ErrorKind::Conflict, message)
        })?;
        apply(&home, &planned, &contents.path().with_file_name(""), &Uses::default(), &connections, true)
            .map_err(failed)?;
        followers.move_to_ends();
        for Change { path, .. } in &planned {
            self.replaced.entry(path.clone()).or_insert(self.parents_files.get(path).copied());
        }
        for change in &changes {
            self.parents_files.remove(&change.path);
            let now = home.stamp(&change.path).ok().flatten();
            self.parents_files.extend(now.map(|stamp| (change.path.clone(), Base::of(&home, &change.path, stamp))));
        }
        if let Some(newest) = self.parents_files.values().map(|base| base.stamp).max_by_key(|stamp| stamp.changed) {
            newest.settle();
        }
        self.own_files = own_files;
        let note = format!(
            "Repositories, environments and protected files are not merged, so what changed in these stays in the fork: {}.",
            listed(&passed)
        );
        Ok((planned, Vec::from_iter((!passed.is_empty()).then_some(note))))
    }
}

/// A journal fits only its own database, so the advice must never be to copy one file of the two.
fn conflict(paths: &[&Path], own: &Root, home: &Root) -> Error {
    let (mut named, mut unfinished) = (BTreeSet::new(), BTreeSet::new());
    for &path in paths {
        let main = main_part(path);
        if ![own, home].iter().any(|root| is_database(root, &main)) {
            named.insert(path.to_owned());
            continue;
        }
        let exists = |part: &PathBuf| [own, home].iter().any(|root| matches!(root.stamp(part), Ok(Some(_))));
        unfinished.extend(other_parts(&main).iter().any(exists).then(|| main.clone()));
        named.insert(main);
    }
    let names = |paths: &BTreeSet<PathBuf>| listed(paths.iter().map(|path| path.display()));
    let closing = format!(
        "First connect to these databases and close them, in both sessions, so that each is one file: {}. ",
        names(&unfinished)
    );
    let message = format!(
        "the fork and its parent both changed these, so nothing was merged: {}. {}In a cell of the parent, copy the \
         version that you want over the other, and merge again. The fork's folder is {}",
        names(&named),
        if unfinished.is_empty() { "" } else { &closing },
        own.path.display()
    );
    Error::new(ErrorKind::Conflict, message)
}

fn read(root: &Root, path: &Path, saver: &mut Saver<'_>) -> io::Result<Option<Version>> {
    let Some(stamp) = root.stamp(path)? else { return Ok(None) };
    let content = match stamp.kind {
        Kind::Folder => Content::Folder,
        Kind::Link => {
            root.place(path, false).and_then(|(folder, name)| link_target(folder, name)).map(Content::Link)?
        }
        Kind::File => Content::Saved(saver.save(path, &Version { stamp, content: Content::Unsaved })?),
    };
    Ok(Some(Version { stamp, content }))
}

fn copy_one(from: &Root, to: &Root, path: &Path, version: &Version) -> io::Result<()> {
    let (folder, name) = to.place(path, false)?;
    match &version.content {
        Content::Folder => Ok(fs::mkdirat(folder, name, Mode::RWXU)?),
        Content::Link(target) => Ok(fs::symlinkat(from.retargeted(target, to), folder, name)?),
        Content::Excluded(Exclusion::Environment, _) => share(from, to, path),
        Content::Excluded(..) => Ok(()),
        // With a linked worktree's, the fork would commit in its parent's place.
        _ if path == Path::new(".git") => Ok(()),
        Content::Saved(_) | Content::Unsaved => {
            let mut copy = create_file(folder, name)?;
            io::copy(&mut from.read(path)?.take(version.stamp.size), &mut copy)?;
            copy.set_modified(version.stamp.modified())?;
            Ok(fs::fchmod(copy, version.stamp.mode)?)
        }
    }
}
