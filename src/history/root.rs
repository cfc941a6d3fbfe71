//! A folder whose files are reached without following any link, since a cell can plant one anywhere in it.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use crate::sandbox::{Pinned, Policy};

/// Files get their times from a clock that ticks at least this often. A second write in one tick would not show.
const TICK: Duration = Duration::from_millis(12);
/// For a file system that keeps whole seconds, or even ones.
const COARSE_TICK: Duration = Duration::from_secs(2);
const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    File,
    Link,
    Folder,
}

/// What tells that a file has changed, without reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Stamp {
    pub(super) kind: Kind,
    pub(super) mode: Mode,
    pub(super) size: u64,
    pub(super) links: u64,
    pub(super) inode: u64,
    pub(super) modified: (i64, i64),
    pub(super) changed: (i64, i64),
}

impl Stamp {
    /// `None` for a socket, a pipe or a device.
    #[allow(trivial_numeric_casts, clippy::pedantic, clippy::unnecessary_cast, reason = "the types differ by system")]
    fn of(about: &Stat) -> Option<Self> {
        let kind = match FileType::from_raw_mode(about.st_mode) {
            FileType::RegularFile => Kind::File,
            FileType::Symlink => Kind::Link,
            FileType::Directory => Kind::Folder,
            _ => return None,
        };
        Some(Self {
            kind,
            mode: Mode::from_raw_mode(about.st_mode),
            size: about.st_size as u64,
            links: about.st_nlink as u64,
            inode: about.st_ino as u64,
            modified: (about.st_mtime as i64, about.st_mtime_nsec as i64),
            changed: (about.st_ctime as i64, about.st_ctime_nsec as i64),
        })
    }

    pub(super) fn at(folder: impl AsFd, name: impl AsRef<OsStr>) -> io::Result<Option<Self>> {
        match fs::statat(folder, name.as_ref(), AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
            about => Ok(Self::of(&about?)),
        }
    }

    pub(super) fn of_open(file: impl AsFd) -> io::Result<Option<Self>> {
        Ok(Self::of(&fs::fstat(file)?))
    }

    /// It leaves out the time of the last change, which a new hard link moves too, and all of a folder's times.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        (self.kind, self.mode) == (other.kind, other.mode)
            && (self.kind == Kind::Folder
                || (self.inode, self.size, self.modified) == (other.inode, other.size, other.modified))
    }

    /// Whether the file could be written again without a change of this stamp, which was read after `since`.
    pub(super) fn is_recent(&self, since: SystemTime) -> bool {
        let tick = if self.changed.1 == 0 { COARSE_TICK } else { TICK };
        since.duration_since(time_of(self.changed)).unwrap_or_else(|ahead| ahead.duration()) < tick
            || (since..=SystemTime::now()).contains(&time_of(self.changed))
    }

    /// Waits until a write would change the stamp.
    pub(super) fn settle(&self) {
        if self.is_recent(SystemTime::now()) {
            std::thread::sleep(TICK);
        }
    }

    pub(super) fn modified(&self) -> SystemTime {
        time_of(self.modified)
    }

    pub(super) fn changed(&self) -> SystemTime {
        time_of(self.changed)
    }
}

fn time_of((seconds, nanoseconds): (i64, i64)) -> SystemTime {
    let since = Duration::new(seconds.try_into().unwrap_or(0), nanoseconds.try_into().unwrap_or(0));
    SystemTime::UNIX_EPOCH.checked_add(since).unwrap_or(SystemTime::UNIX_EPOCH)
}

pub(crate) struct Root {
    handle: OwnedFd,
    /// It has no link in it.
    pub(crate) path: PathBuf,
}

impl Root {
    pub(crate) fn open(path: &Path, sandbox: Option<&Policy>) -> io::Result<Self> {
        Ok(Self {
            handle: fs::open(Pinned::new(path, sandbox)?.path(), FOLDER, Mode::empty())?,
            path: path.canonicalize()?,
        })
    }

    /// Makes the folder again if a cell has removed it.
    pub(super) fn made(path: &Path, sandbox: Option<&Policy>) -> io::Result<Self> {
        Pinned::folder(path, sandbox).and_then(|_| Self::open(path, sandbox))
    }

    pub(super) fn folder(&self, path: &Path) -> io::Result<OwnedFd> {
        self.walk(path, false)
    }

    fn walk(&self, path: &Path, makes: bool) -> io::Result<OwnedFd> {
        let step = |folder: &OwnedFd, name: &OsStr| {
            if makes {
                let _ = fs::mkdirat(folder, name, Mode::from_raw_mode(0o777));
            }
            fs::openat(folder, name, FOLDER | OFlags::NOFOLLOW, Mode::empty())
        };
        let mut names = path.iter();
        let first = step(&self.handle, names.next().unwrap_or(".".as_ref()))?;
        Ok(names.try_fold(first, |folder, name| step(&folder, name))?)
    }

    /// The folder that has the path, and its last name. With `makes`, missing folders are made.
    pub(crate) fn place<'a>(&self, path: &'a Path, makes: bool) -> io::Result<(OwnedFd, &'a OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        Ok((self.walk(parent, makes)?, name))
    }

    /// The target for a copy of a link in `other`. One with a full path must lead into the folder that it is in.
    pub(super) fn retargeted(&self, target: &Path, other: &Self) -> PathBuf {
        target.strip_prefix(&self.path).map_or_else(|_| target.into(), |inner| other.path.join(inner))
    }

    pub(super) fn stamp(&self, path: &Path) -> io::Result<Option<Stamp>> {
        match self.place(path, false) {
            Err(cause) if is_absent(&cause) => Ok(None),
            found => found.and_then(|(folder, name)| Stamp::at(folder, name)),
        }
    }

    /// Whether the path still has such a stamp. `None` is a path that does not exist.
    pub(super) fn is_as(&self, path: &Path, then: Option<Stamp>) -> bool {
        let now = self.stamp(path).ok().flatten();
        now.zip(then).map_or(now == then, |(now, then)| now.is_like(&then))
    }

    pub(crate) fn read(&self, path: &Path) -> io::Result<File> {
        let (folder, name) = self.place(path, false)?;
        open_file(folder, name, OFlags::RDONLY)
    }

    /// Has `make` create a file or link under a temporary name, which then takes the path's place in one step.
    pub(super) fn replace(&self, path: &Path, make: impl FnOnce(&OwnedFd, &OsStr) -> io::Result<()>) -> io::Result<()> {
        let (folder, name) = self.place(path, true)?;
        let draft = OsString::from(format!(".evalcell-{:x}", crate::random()));
        let made = make(&folder, &draft).and_then(|()| Ok(fs::renameat(&folder, &draft, &folder, name)?));
        made.inspect_err(|_| _ = fs::unlinkat(&folder, &draft, AtFlags::empty()))
    }
}

/// Whether a folder on the way is missing, or is now a file or a link.
pub(super) fn is_absent(cause: &io::Error) -> bool {
    matches!(Errno::from_io_error(cause), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP))
        || cause.kind() == io::ErrorKind::NotFound
}

/// It never waits on a pipe that has taken a file's place.
pub(super) fn open_file(folder: impl AsFd, name: &OsStr, access: OFlags) -> io::Result<File> {
    let flags = access | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(fs::openat(folder, name, flags, Mode::from_raw_mode(0o666))?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
}

pub(crate) fn create_file(folder: impl AsFd, name: &OsStr) -> io::Result<File> {
    open_file(folder, name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)
}

pub(super) fn names_in(folder: impl AsFd) -> io::Result<impl Iterator<Item = io::Result<OsString>>> {
    let names =
        fs::Dir::read_from(folder)?.map(|entry| Ok(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned()));
    Ok(names.filter(|name| !name.as_ref().is_ok_and(|name| name == "." || name == "..")))
}

pub(super) fn link_target(folder: impl AsFd, name: &OsStr) -> io::Result<PathBuf> {
    Ok(OsStr::from_bytes(fs::readlinkat(folder, name, Vec::new())?.as_bytes()).into())
}
