//! Changes files to other versions, in a way that a kill or a full disk can't make lose either version.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::anchors::Anchors;
use super::contents::Blob;
use super::databases::database_in;
use super::in_use::{Connections, LockedVersions, Locks};
use super::root::{Root, Stamp, create_file, is_absent, open_file};
use super::sqlite::advance_counters;
use super::version::{Change, Content, Version};
use crate::process::{is_running, private_folder, system};

/// What checkpoints need of the files that they have open.
#[derive(Default)]
pub(super) struct Uses {
    /// Full paths.
    pub(super) once_open: BTreeSet<PathBuf>,
    pub(super) anchors: Anchors,
    pub(super) locked: LockedVersions,
}

/// What became of each change.
#[derive(Default)]
pub(super) struct Applied {
    pub(super) done: Vec<Change>,
    pub(super) failed: Vec<(PathBuf, io::Error)>,
    /// The full paths that processes had open before it began.
    pub(super) open: HashSet<PathBuf>,
}

/// The start of the names of this folder's rescue folders. The id of their process follows.
fn rescue_prefix(root: &Path) -> String {
    format!("evalcell-rescue-{:08x}-", crc32fast::hash(root.as_os_str().as_encoded_bytes()))
}

/// What processes that were killed in the middle of `apply` have left in `place`.
pub(super) fn abandoned_rescues(root: &Path, place: &Path) -> Vec<PathBuf> {
    let prefix = rescue_prefix(root);
    let owner = |path: &Path| path.file_name()?.to_str()?.strip_prefix(&prefix)?.split('-').next()?.parse().ok();
    let paths = place.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| owner(path).is_some_and(|process| !is_running(process))).collect()
}

/// Makes each path go from `before` to `after`. `changes` are sorted, and `place` is beside their contents.
///
/// If the disk is full, or at any failure if `is_all_or_nothing`, it puts back what it has done and fails.
pub(super) fn apply(
    root: &Root,
    changes: &[Change],
    place: &Path,
    uses: &Uses,
    connections: &Connections,
    is_all_or_nothing: bool,
) -> io::Result<Applied> {
    if changes.is_empty() {
        return Ok(Applied::default());
    }
    // A kill removes the history, but not this.
    let rescue = private_folder(place, &format!("{}{}-", rescue_prefix(&root.path), std::process::id()))?;
    for change in changes {
        for (side, version) in [("replaced", &change.before), ("wanted", &change.after)] {
            if let Some(blob) = version.as_ref().and_then(Version::blob) {
                let path = rescue.path().join(side).join(&change.path);
                std::fs::create_dir_all(path.with_file_name(""))?;
                blob.extract(&path)?;
            }
        }
    }
    let is_fatal = |cause: &io::Error| {
        is_all_or_nothing || matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
    };
    let open_now = system::open_paths(&root.path);
    let open = open_now.clone().map(|now| now.into_iter().chain(uses.once_open.iter().cloned()).collect());
    let locks = connections.lock(root, changes)?;
    let writer = Writer { root, open: open.as_ref(), anchors: &uses.anchors, locks: &locks };
    let (mut applied, touched) = writer.write_all(changes, &is_fatal);
    applied.open = open_now.unwrap_or_default();
    let Some(fatal) = applied.failed.iter().position(|(_, cause)| is_fatal(cause)) else { return Ok(applied) };
    let (path, cause) = applied.failed.swap_remove(fatal);
    let back: Vec<_> = changes.iter().filter(|change| touched.contains(&*change.path)).map(Change::reversed).collect();
    let is_as_it_was = |(path, _): &(PathBuf, io::Error)| {
        let change = back.iter().find(|change| change.path == *path);
        change.is_some_and(|change| root.is_as(path, change.after.as_ref().map(|version| version.stamp)))
    };
    let kept = if writer.write_all(&back, &|_| false).0.failed.iter().all(is_as_it_was) {
        "No file has changed".into()
    } else {
        format!("Some files have changed, and both versions of each are in {}", rescue.keep().display())
    };
    Err(io::Error::new(cause.kind(), format!("{}: {cause}. {kept}", path.display())))
}

struct Writer<'a> {
    root: &'a Root,
    /// The paths that any process has open, if the system tells.
    open: Option<&'a HashSet<PathBuf>>,
    anchors: &'a Anchors,
    locks: &'a Locks,
}

type Pass<'a> = fn(&Writer<'a>, &Change) -> io::Result<bool>;

impl<'a> Writer<'a> {
    /// Also returns the paths that it has, or may have, changed.
    fn write_all<'c>(
        &self,
        changes: &'c [Change],
        is_fatal: &dyn Fn(&io::Error) -> bool,
    ) -> (Applied, HashSet<&'c Path>) {
        let (mut failed, mut touched) = (Vec::new(), HashSet::new());
        let mut has_failed = HashSet::new();
        let passes: [(Pass<'a>, bool); 4] =
            [(Self::unlock, false), (Self::remove, true), (Self::create, false), (Self::lock, true)];
        'passes: for (pass, is_deepest_first) in passes {
            let mut ordered: Vec<_> = changes.iter().filter(|change| !has_failed.contains(&*change.path)).collect();
            if is_deepest_first {
                ordered.reverse();
            }
            for change in ordered {
                let result = pass(self, change);
                if !matches!(result, Ok(false)) {
                    touched.insert(&*change.path);
                }
                if let Err(cause) = result {
                    let stops = is_fatal(&cause);
                    has_failed.insert(&*change.path);
                    failed.push((change.path.clone(), cause));
                    if stops {
                        break 'passes;
                    }
                }
            }
        }
        let done =
            changes.iter().filter(|change| touched.contains(&*change.path) && !has_failed.contains(&*change.path));
        (Applied { done: done.cloned().collect(), failed, open: HashSet::new() }, touched)
    }

    /// A folder must be writable while its files change. Each pass returns whether it did anything.
    fn unlock(&self, change: &Change) -> io::Result<bool> {
        let Some(old) = change.before.as_ref().filter(|old| old.is_folder() && !old.stamp.mode.contains(Mode::RWXU))
        else {
            return Ok(false);
        };
        self.set_folder_mode(&change.path, old.stamp.mode | Mode::RWXU)
    }

    fn lock(&self, change: &Change) -> io::Result<bool> {
        change
            .after
            .as_ref()
            .filter(|new| new.is_folder())
            .map_or(Ok(false), |new| self.set_folder_mode(&change.path, new.stamp.mode))
    }

    fn set_folder_mode(&self, path: &Path, mode: Mode) -> io::Result<bool> {
        match self.root.folder(path) {
            Ok(folder) => fs::fchmod(folder, mode)?,
            Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
                let (parent, name) = self.root.place(path, false)?;
                set_mode_unopened(&parent, name, mode)?;
            }
            Err(cause) => return Err(cause),
        }
        Ok(true)
    }

    fn remove(&self, change: &Change) -> io::Result<bool> {
        let Some(old) = &change.before else { return Ok(false) };
        if change.after.as_ref().is_some_and(|new| new.is_folder() == old.is_folder()) {
            return Ok(false);
        }
        let flags = if old.is_folder() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        let removed =
            self.root.place(&change.path, false).and_then(|(folder, name)| Ok(fs::unlinkat(folder, name, flags)?));
        match removed {
            // What else is in it is not ours to remove.
            Err(cause) if change.after.is_none() && cause.kind() == io::ErrorKind::DirectoryNotEmpty => Ok(false),
            Err(cause) if is_absent(&cause) => Ok(false),
            other => other.map(|()| true),
        }
    }

    fn create(&self, change: &Change) -> io::Result<bool> {
        let (path, Some(new)) = (&change.path, &change.after) else { return Ok(false) };
        match &new.content {
            Content::Folder => {
                let (folder, name) = self.root.place(path, true)?;
                fs::mkdirat(folder, name, Mode::RWXU)
                    .or_else(|cause| if cause == Errno::EXIST { Ok(()) } else { Err(cause) })?;
            }
            Content::Link(target) => {
                self.root.replace(path, |folder, draft| Ok(fs::symlinkat(target, folder, draft)?))?;
            }
            Content::Saved(blob) if let Some(anchor) = self.lost_inode(change, blob) => {
                self.root.replace(path, |folder, draft| {
                    fs::linkat(fs::CWD, anchor, folder, draft, AtFlags::empty())?;
                    let file = open_file(folder, draft, OFlags::WRONLY)?;
                    fill(&file, blob, new)?;
                    file.set_modified(new.stamp.modified())
                })?;
            }
            Content::Saved(blob) if let Some(file) = self.open_in_place(change, blob) => {
                fill(&file, blob, new)?;
                if let Some(old) = change.before.as_ref().and_then(Version::blob)
                    && self.locks.idle.contains(path)
                {
                    advance_counters(&file, old, blob)?;
                }
                // A checkpoint that had the file open knows it by this time.
                file.set_modified(new.stamp.modified())?;
            }
            Content::Saved(blob) => self.root.replace(path, |folder, draft| {
                let file = create_file(folder, draft)?;
                fill(&file, blob, new)?;
                // Any other gets a new time, so that a build does not take its later outputs for current.
                if self.is_open(path) { file.set_modified(new.stamp.modified()) } else { Ok(()) }
            })?,
            Content::Unsaved | Content::Excluded(..) => return Err(io::Error::other("its contents were not kept")),
        }
        Ok(true)
    }

    /// The anchor of the wanted version's own file, if nothing else has that. A cell may have only moved it.
    fn lost_inode(&self, change: &Change, new: &Blob) -> Option<&Path> {
        let anchor = self.anchors.of(&change.path, change.after.as_ref()?.stamp.inode)?;
        (!new.is_link() && Stamp::at(fs::CWD, anchor).ok()??.links == 1).then_some(anchor)
    }

    fn is_open(&self, path: &Path) -> bool {
        self.open.is_some_and(|open| open.contains(&self.root.path.join(path)))
    }

    /// A rename would leave the old file with whoever has it open, with a checkpoint, or with another of its names.
    fn open_in_place(&self, change: &Change, new: &Blob) -> Option<File> {
        let old = change.before.as_ref().filter(|old| old.blob().is_some_and(|blob| !blob.is_link()))?;
        let is_open = self.open.is_none() || self.is_open(&change.path);
        let (folder, name) = self
            .root
            .place(&change.path, false)
            .ok()
            .filter(|_| is_open || old.stamp.links > 1 || new.reader().ok().and_then(database_in).is_some())?;
        open_file(folder, name, OFlags::WRONLY).ok()
    }
}

#[cfg(target_os = "linux")]
fn set_mode_unopened(parent: &std::os::fd::OwnedFd, name: &std::ffi::OsStr, mode: Mode) -> io::Result<()> {
    let folder =
        fs::openat(parent, name, OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
    Ok(fs::chmod(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&folder)), mode)?)
}

#[cfg(target_os = "macos")]
fn set_mode_unopened(parent: &std::os::fd::OwnedFd, name: &std::ffi::OsStr, mode: Mode) -> io::Result<()> {
    Ok(fs::chmodat(parent, name, mode, AtFlags::SYMLINK_NOFOLLOW)?)
}

/// It is never shorter than both versions, since a process may have it mapped.
fn fill(mut file: &File, blob: &Blob, version: &Version) -> io::Result<()> {
    let length = io::copy(&mut blob.reader()?, &mut file)?;
    file.set_len(length)?;
    Ok(fs::fchmod(file, version.stamp.mode)?)
}
