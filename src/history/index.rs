//! What a folder held at the last scan, and the scan that finds what has changed since.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use super::contents::SMALL_BYTES;
use super::databases::{Database, has_index_name, main_part};
use super::exclusion::{self, Exclusion};
use super::root::{Kind, Root, Stamp, is_absent, link_target, names_in};
use super::version::{Change, Content, Version, combine, is_same};

/// With fewer entries, a thread costs more than it saves.
const ENTRIES_A_THREAD: usize = 1000;
const MAX_THREADS: usize = 8;
/// A small file that programs map is a multiple of this.
const PAGE_BYTES: u64 = 4096;
const MAX_DEPTH: usize = 100;

#[derive(Clone)]
pub(super) struct Rules {
    /// The host's own files.
    pub(super) ignored: Vec<PathBuf>,
    pub(super) enters_repositories: bool,
    pub(super) max_entries: usize,
    /// A scan enters no more new folders after this long.
    pub(super) time: Duration,
}

#[derive(Clone)]
struct Entry {
    version: Version,
    /// Its stamp can't be trusted, so the next scan reads it.
    is_doubted: bool,
}

#[derive(Clone, Default)]
struct Listing {
    /// `None` if it is too recent to trust.
    stamp: Option<Stamp>,
    inode: Option<u64>,
    entries: BTreeMap<OsString, Entry>,
}

#[derive(Clone)]
pub(super) struct Index {
    rules: Rules,
    folders: BTreeMap<PathBuf, Listing>,
    count: usize,
}

/// One pass over the folders that may have changed.
struct Scan<'a> {
    root: &'a Root,
    began: SystemTime,
    deadline: Instant,
    queue: VecDeque<PathBuf>,
    changes: Vec<Change>,
    before_listing: &'a mut dyn FnMut(&OwnedFd),
}

impl Index {
    pub(super) fn new(rules: Rules) -> Self {
        Self { rules, folders: BTreeMap::from([(PathBuf::new(), Listing::default())]), count: 0 }
    }

    pub(super) fn get(&self, path: &Path) -> Option<&Version> {
        Some(&self.folders.get(path.parent()?)?.entries.get(path.file_name()?)?.version)
    }

    /// Whether the file is SQLite's shared index, and does not only have such a name.
    pub(super) fn is_shared_index(&self, path: &Path) -> bool {
        let kind = || self.get(&main_part(path)).and_then(Database::saved_as);
        has_index_name(path) && kind() == Some(Database::Sqlite)
    }

    fn entry(&mut self, path: &Path) -> Option<&mut Entry> {
        self.folders.get_mut(path.parent()?)?.entries.get_mut(path.file_name()?)
    }

    /// Each folder comes before what it has.
    pub(super) fn all(&self) -> impl Iterator<Item = (PathBuf, &Version)> {
        self.folders.iter().flat_map(|(folder, listing)| {
            listing.entries.iter().map(|(name, entry)| (folder.join(name), &entry.version))
        })
    }

    /// Records a file's contents, which were read after `since`.
    pub(super) fn set(&mut self, path: &Path, version: Version, since: SystemTime) {
        if let Some(entry) = self.entry(path) {
            // SQLite writes to its index through a mapping, which need not change the stamp.
            let is_doubted = version.blob().is_some_and(|blob| !blob.is_link())
                && (version.stamp.is_recent(since) || has_index_name(path));
            *entry = Entry { version, is_doubted };
        }
    }

    /// Has the next scan read a file, whatever its stamp says.
    pub(super) fn doubt(&mut self, path: &Path) {
        if let Some(entry) = self.entry(path) {
            entry.is_doubted = true;
        }
    }

    pub(super) fn len(&self) -> usize {
        self.count
    }

    /// Has the next scan list every folder.
    pub(super) fn doubt_folders(&mut self) {
        self.folders.values_mut().for_each(|listing| listing.stamp = None);
    }

    /// Looks only at what can change with no event in its folder: through another link, a mapping, or a deeper folder.
    pub(super) fn seems_current(&self, root: &Root) -> bool {
        let is_unheard = |(_, entry): &(&OsString, &Entry)| {
            let stamp = &entry.version.stamp;
            entry.version.exclusion().is_some_and(|why| why != Exclusion::Cache)
                || (stamp.kind == Kind::File
                    && (stamp.links > 1
                        || (stamp.size > 0 && stamp.size.is_multiple_of(PAGE_BYTES))
                        || stamp.size > SMALL_BYTES))
        };
        let is_current = |path: &Path, (name, entry): (&OsString, &Entry)| {
            root.folder(path).is_ok_and(|folder| entry.is_as_in(&folder, name))
        };
        let top = self.folders.get(Path::new("")).map(|listing| listing.inode);
        top.is_some_and(|inode| {
            root.folder("".as_ref()).and_then(Stamp::of_open).is_ok_and(|now| now.map(|now| now.inode) == inode)
        }) && self
            .folders
            .iter()
            .all(|(path, listing)| listing.entries.iter().filter(is_unheard).all(|each| is_current(path, each)))
    }

    /// For a folder that is gone.
    pub(super) fn clear(&mut self) -> Vec<Change> {
        let changes = self.all().map(|(path, version)| Change::new(path, Some(version.clone()), None)).collect();
        *self = Self::new(self.rules.clone());
        changes
    }

    /// Returns the changes, sorted. A new version of a file is `Unsaved`.
    pub(super) fn scan(&mut self, root: &Root) -> Vec<Change> {
        self.scan_with(root, &mut |_| {})
    }

    /// `before_listing` gets each folder that is new or may have changed.
    pub(super) fn scan_with(&mut self, root: &Root, before_listing: &mut dyn FnMut(&OwnedFd)) -> Vec<Change> {
        let (began, deadline) = (SystemTime::now(), Instant::now() + self.rules.time);
        let mut scan = Scan {
            root,
            began,
            deadline,
            queue: self.changed_folders(root).into(),
            changes: Vec::new(),
            before_listing,
        };
        while let Some(folder) = scan.queue.pop_front() {
            // One that can't be read keeps what it had.
            let _ = self.list(&folder, &mut scan);
        }
        combine(scan.changes)
    }

    /// This is all that a scan does if nothing has changed, so it uses several threads.
    fn changed_folders(&self, root: &Root) -> Vec<PathBuf> {
        let all: Vec<_> = self.folders.iter().collect();
        let check = |part: &[(&PathBuf, &Listing)]| -> Vec<PathBuf> {
            part.iter()
                .filter(|(path, listing)| !listing.is_current(root, path))
                .map(|(path, _)| (*path).clone())
                .collect()
        };
        let wanted = (self.count / ENTRIES_A_THREAD).min(MAX_THREADS);
        if wanted < 2 {
            return check(&all);
        }
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(wanted);
        std::thread::scope(|scope| {
            let mut parts = all.chunks(all.len().div_ceil(threads));
            let own = parts.next().unwrap_or_default();
            let others: Vec<_> =
                parts.map(|part| (part, std::thread::Builder::new().spawn_scoped(scope, || check(part)))).collect();
            let first = check(own);
            let rest = others.into_iter().flat_map(|(part, thread)| {
                thread.ok().and_then(|thread| thread.join().ok()).unwrap_or_else(|| check(part))
            });
            first.into_iter().chain(rest).collect()
        })
    }

    fn list(&mut self, path: &Path, scan: &mut Scan<'_>) -> io::Result<()> {
        let Some(listing) = self.folders.get(path) else { return Ok(()) };
        let folder = scan.root.folder(path)?;
        (scan.before_listing)(&folder);
        let stamp = Stamp::of_open(&folder)?;
        let room = self.rules.max_entries.saturating_sub(self.count - listing.entries.len());
        let mut names = names_in(&folder)?.take(room.saturating_add(1)).collect::<io::Result<BTreeSet<_>>>()?;
        let is_new = listing.entries.is_empty() && path.file_name().is_some();
        if names.len() > room
            || (is_new && !names.is_empty() && (Instant::now() > scan.deadline || path.iter().count() > MAX_DEPTH))
        {
            self.give_up(path, scan);
            return Ok(());
        }
        names.extend(listing.entries.keys().cloned());
        names.retain(|name| {
            !self.rules.ignored.iter().any(|own| own.file_name() == Some(name) && own.parent() == Some(path))
        });
        for name in names {
            let _ = self.look(&folder, &path.join(&name), &name, scan);
        }
        if let Some(listing) = self.folders.get_mut(path) {
            listing.inode = stamp.map(|stamp| stamp.inode);
            listing.stamp = stamp.filter(|stamp| !stamp.is_recent(scan.began));
        }
        Ok(())
    }

    /// Leaves out a folder that has too many files. For the top one, that is the whole tree.
    fn give_up(&mut self, path: &Path, scan: &mut Scan<'_>) {
        self.forget_inside(path);
        let place = path.file_name().and_then(|_| scan.root.place(path, false).ok());
        if let (Some(entry), Some((folder, name))) = (self.entry(path), place) {
            let before = Some(entry.version.clone());
            entry.version.content = Content::Excluded(Exclusion::TooMany, Exclusion::TooMany.mark(&folder, name));
            scan.changes.push(Change::new(path, before, Some(entry.version.clone())));
        }
    }

    pub(super) fn has_given_up(&self) -> bool {
        self.folders.is_empty()
    }

    fn forget_inside(&mut self, path: &Path) -> Vec<Change> {
        let inside =
            self.folders.range(path.to_owned()..).map(|(inner, _)| inner).take_while(|inner| inner.starts_with(path));
        let mut changes = Vec::new();
        for folder in inside.cloned().collect::<Vec<_>>() {
            let entries = self.folders.remove(&folder).unwrap_or_default().entries;
            self.count -= entries.len();
            changes.extend(
                entries.into_iter().map(|(name, entry)| Change::new(folder.join(name), Some(entry.version), None)),
            );
        }
        changes
    }

    fn look(&mut self, folder: &OwnedFd, path: &Path, name: &OsStr, scan: &mut Scan<'_>) -> io::Result<()> {
        let old = self.entry(path).map(|entry| entry.clone());
        let stamp = Stamp::at(folder, name)?;
        if old.as_ref().zip(stamp).is_some_and(|(old, stamp)| old.is_current(folder, name, &stamp)) {
            return Ok(());
        }
        let before = old.map(|entry| entry.version);
        let mut after = None;
        if let Some(stamp) = stamp {
            let content = match stamp.kind {
                Kind::Link => Content::Link(link_target(folder, name)?),
                Kind::File => unchanged_content(before.as_ref(), &stamp, scan.root, path).unwrap_or(Content::Unsaved),
                Kind::Folder => {
                    let is_left_out =
                        |why: &Exclusion| *why != Exclusion::Repository || !self.rules.enters_repositories;
                    let earlier = before.as_ref().and_then(Version::exclusion);
                    // One that has the user's files stays covered, even if a cell makes an environment of it.
                    let has_files = self.folders.get(path).is_some_and(|listing| !listing.entries.is_empty());
                    let why =
                        earlier.or_else(|| exclusion::of(folder, name).filter(|why| is_left_out(why) && !has_files));
                    why.map_or(Content::Folder, |why| Content::Excluded(why, why.mark(folder, name)))
                }
            };
            after = Some(Version { stamp, content });
        }
        match after.as_ref().map(|version| &version.content) {
            Some(Content::Folder) if self.folders.contains_key(path) => {}
            Some(Content::Folder) => {
                self.folders.insert(path.into(), Listing::default());
                scan.queue.push_back(path.into());
            }
            Some(Content::Excluded(..)) => drop(self.forget_inside(path)),
            _ => scan.changes.extend(self.forget_inside(path)),
        }
        let Some(listing) = path.parent().and_then(|parent| self.folders.get_mut(parent)) else { return Ok(()) };
        self.count = self.count + usize::from(after.is_some()) - usize::from(before.is_some());
        match after.clone() {
            Some(version) => {
                listing.entries.insert(name.into(), Entry { version: version.clone(), is_doubted: false });
                self.set(path, version, scan.began);
            }
            None => drop(listing.entries.remove(name)),
        }
        let was_rewritten = before.as_ref().is_some_and(|old| old.blob().is_some())
            && after.as_ref().is_some_and(|new| matches!(new.content, Content::Unsaved));
        if was_rewritten || !is_same(before.as_ref(), after.as_ref()) {
            scan.changes.push(Change::new(path, before, after));
        }
        Ok(())
    }
}

/// The saved contents of a file, if it still has them.
fn unchanged_content(old: Option<&Version>, stamp: &Stamp, root: &Root, path: &Path) -> Option<Content> {
    let old = old?;
    let blob = old.blob().filter(|blob| blob.len() == stamp.size)?;
    let is_unchanged = if blob.is_link() {
        Stamp { mode: old.stamp.mode, ..*stamp }.is_like(&old.stamp)
    } else {
        root.read(path).is_ok_and(|file| blob.has_bytes_of(file))
    };
    is_unchanged.then(|| old.content.clone())
}

impl Listing {
    fn is_current(&self, root: &Root, path: &Path) -> bool {
        match root.folder(path) {
            Ok(folder) => {
                self.stamp.is_some()
                    && Stamp::of_open(&folder).is_ok_and(|now| now == self.stamp)
                    && self.entries.iter().all(|(name, entry)| entry.is_as_in(&folder, name))
            }
            Err(cause) => !is_absent(&cause),
        }
    }
}

impl Entry {
    fn is_as_in(&self, folder: &OwnedFd, name: &OsStr) -> bool {
        Stamp::at(folder, name).is_ok_and(|now| now.is_some_and(|now| self.is_current(folder, name, &now)))
    }

    fn is_current(&self, folder: &OwnedFd, name: &OsStr, now: &Stamp) -> bool {
        let Version { stamp, content } = &self.version;
        match content {
            Content::Excluded(why, mark) => now.kind == Kind::Folder && why.mark(folder, name) == *mark,
            // A new `pyvenv.cfg` or the like makes it one to leave out.
            _ => !self.is_doubted && stamp == now,
        }
    }
}
