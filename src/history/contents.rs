//! Old contents of files, in a temporary folder that no sandboxed cell can reach. Each goes with its last reference.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::fs::{AtFlags, CWD};

use super::root::Stamp;
use crate::process::TemporaryFolder;
use crate::workspace::Workspace;

/// Smaller files share one of ours, since to create a file costs several times as much as to read one.
pub(super) const SMALL_BYTES: u64 = 64 << 10;
const PACK_BYTES: u64 = 1 << 20;

pub(super) struct Contents {
    folder: TemporaryFolder,
    used: AtomicU64,
    count: AtomicU64,
}

/// One file in that folder.
struct Pack {
    contents: Arc<Contents>,
    path: PathBuf,
    bytes: AtomicU64,
    /// For a hard link to the user's own file, which is of use only while that is not written.
    linked: Option<Stamp>,
}

/// One version of one file.
#[derive(Clone)]
pub(super) struct Blob {
    pack: Arc<Pack>,
    start: u64,
    length: u64,
}

/// The pack that small files are being added to.
#[derive(Default)]
pub(super) struct OpenPack(Option<(Arc<Pack>, File)>);

/// A folder for the host alone, outside `cwd`. `/tmp` comes last, since it is often in memory.
pub(super) fn private_place(workspace: &Workspace) -> io::Result<TemporaryFolder> {
    let cwd = workspace.cwd.canonicalize()?;
    let places = [std::env::var_os("TMPDIR").map(PathBuf::from), Some("/var/tmp".into()), Some("/tmp".into())];
    let is_apart = |place: &PathBuf| {
        !place.starts_with(&cwd) && !workspace.sandbox.as_ref().is_some_and(|sandbox| sandbox.can_change(place))
    };
    let places = places.into_iter().flatten().filter_map(|place| place.canonicalize().ok()).filter(is_apart);
    let mut made = places.filter_map(|place| TemporaryFolder::new(&place, "evalcell-history-").ok());
    made.next()
        .ok_or_else(|| io::Error::other("no temporary folder is writable and out of the cells' reach; set TMPDIR"))
}

impl Contents {
    pub(super) fn new(workspace: &Workspace) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self { folder: private_place(workspace)?, used: 0.into(), count: 0.into() }))
    }

    pub(super) fn path(&self) -> &Path {
        self.folder.path()
    }

    pub(super) fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    fn new_pack(self: &Arc<Self>, linked: Option<Stamp>) -> Arc<Pack> {
        let path = self.path().join(self.count.fetch_add(1, Relaxed).to_string());
        Arc::new(Pack { contents: self.clone(), path, bytes: 0.into(), linked })
    }

    /// Copies at most `size` bytes, in case the file is growing.
    pub(super) fn copy(self: &Arc<Self>, mut file: &File, size: u64, open: &mut OpenPack) -> io::Result<Blob> {
        file.rewind()?;
        if size > SMALL_BYTES {
            let pack = self.new_pack(None);
            let length = io::copy(&mut file.take(size), &mut File::create_new(&pack.path)?)?;
            return Ok(pack.add(length));
        }
        open.0.take_if(|(pack, _)| pack.bytes.load(Relaxed) >= PACK_BYTES);
        let (pack, writer) = match &mut open.0 {
            Some(open) => open,
            none => {
                let pack = self.new_pack(None);
                let writer = File::create_new(&pack.path)?;
                none.insert((pack, writer))
            }
        };
        let mut bytes = Vec::with_capacity(crate::api::options::size(size));
        file.take(size).read_to_end(&mut bytes)?;
        writer.write_all_at(&bytes, pack.bytes.load(Relaxed))?;
        Ok(pack.add(bytes.len() as u64))
    }

    /// Keeps a large file without copying it: as a clone where the file system has those, and else as a hard link.
    pub(super) fn hold(self: &Arc<Self>, file: &File, place: (OwnedFd, &OsStr), stamp: &Stamp) -> io::Result<Blob> {
        let pack = self.new_pack(None);
        if clone_file(file, &pack.path).is_ok() {
            return Ok(pack.add(stamp.size));
        }
        self.link(place, stamp)
    }

    pub(super) fn link(self: &Arc<Self>, (folder, name): (OwnedFd, &OsStr), stamp: &Stamp) -> io::Result<Blob> {
        let pack = self.new_pack(Some(*stamp));
        rustix::fs::linkat(folder, name, CWD, &pack.path, AtFlags::empty())?;
        Some(pack.add(stamp.size)).filter(Blob::is_whole).ok_or_else(|| io::Error::other("it changed meanwhile"))
    }
}

#[cfg(target_os = "linux")]
fn clone_file(file: &File, path: &Path) -> io::Result<()> {
    Ok(rustix::fs::ioctl_ficlone(File::create_new(path)?, file)?)
}

#[cfg(target_os = "macos")]
fn clone_file(file: &File, path: &Path) -> io::Result<()> {
    Ok(rustix::fs::fclonefileat(file, CWD, path, rustix::fs::CloneFlags::empty())?)
}

impl Pack {
    fn add(self: &Arc<Self>, length: u64) -> Blob {
        self.contents.used.fetch_add(length, Relaxed);
        Blob { pack: self.clone(), start: self.bytes.fetch_add(length, Relaxed), length }
    }
}

impl Drop for Pack {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
        self.contents.used.fetch_sub(self.bytes.load(Relaxed), Relaxed);
    }
}

impl Blob {
    pub(super) fn len(&self) -> u64 {
        self.length
    }

    pub(super) fn file(&self) -> &Path {
        &self.pack.path
    }

    pub(super) fn is_link(&self) -> bool {
        self.pack.linked.is_some()
    }

    pub(super) fn is_whole(&self) -> bool {
        let now = || Stamp::at(CWD, &self.pack.path).ok().flatten();
        self.pack.linked.is_none_or(|then| now().is_some_and(|now| Stamp { mode: then.mode, ..now }.is_like(&then)))
    }

    pub(super) fn reader(&self) -> io::Result<io::Take<File>> {
        let mut file = File::open(&self.pack.path)?;
        file.seek(SeekFrom::Start(self.start))?;
        Ok(file.take(self.length))
    }

    /// Puts it in a new file of the host's own, on the same file system.
    pub(super) fn extract(&self, path: &Path) -> io::Result<()> {
        if self.length > SMALL_BYTES && std::fs::hard_link(&self.pack.path, path).is_ok() {
            return Ok(());
        }
        io::copy(&mut self.reader()?, &mut File::create_new(path)?).map(drop)
    }

    pub(super) fn equals(&self, other: &Self) -> bool {
        let is_itself =
            Arc::ptr_eq(&self.pack, &other.pack) && (self.start, self.length) == (other.start, other.length);
        is_itself
            || (self.length == other.length
                && other.is_whole()
                && other.reader().is_ok_and(|other| self.has_bytes_of(other)))
    }

    pub(super) fn has_bytes_of(&self, mut other: impl Read) -> bool {
        let mut compare = || -> io::Result<bool> {
            let mut own = self.reader()?;
            let (mut ours, mut theirs) = (Vec::new(), Vec::new());
            loop {
                ours.clear();
                theirs.clear();
                own.by_ref().take(PACK_BYTES).read_to_end(&mut ours)?;
                other.by_ref().take(PACK_BYTES).read_to_end(&mut theirs)?;
                if ours != theirs || ours.is_empty() {
                    return Ok(ours == theirs);
                }
            }
        };
        self.is_whole() && compare().unwrap_or(false)
    }
}
