//! Keeps a cell from changing the mode, owner, times or attributes of a file outside, which Landlock does not cover.
//!
//! The host opens the file, checks where that is, and makes the change itself, so a cell can't swap the file between.

use std::ffi::{CStr, OsStr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, CWD, Gid, Mode, OFlags, ResolveFlags, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::Errno;

use super::call::{Call, errno};
use super::metadata_calls::{CALLS, Change, Naming};
use super::writes::Target;
use crate::sandbox::policy::Policy;

const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;
/// A path in one of these names a descriptor of whoever uses it.
const OWN_DESCRIPTORS: [&str; 3] = ["/proc/self/fd/", "/proc/thread-self/fd/", "/dev/fd/"];

pub(super) fn perform(call: &Call, policy: &Policy) -> Result<(), Errno> {
    let &(_, naming, change) = CALLS.iter().find(|(number, ..)| *number == call.number()).ok_or(Errno::PERM)?;
    let file = open(call, naming, matches!(change, Change::Times(_)))?;
    // This leads to the very file that is open, even if that is a link.
    let path = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
    let place = path.read_link().map_err(|cause| errno(&cause))?;
    let about = fs::fstat(&file)?;
    // A pipe, a socket or a deleted file is nobody else's.
    let has_name = place.is_absolute() && about.st_nlink > 0;
    // The stand-ins in a private folder are on a file system of their own.
    let is_in = |folder: &PathBuf| {
        let own = || fs::stat(call.entry(format_args!("root{}", folder.display())));
        place.starts_with(folder) && own().is_ok_and(|own| own.st_dev == about.st_dev)
    };
    if has_name && !policy.may_write(&place) && !policy.private_folders.iter().any(is_in) {
        return Err(Errno::ACCESS);
    }
    Target::Existing(about.st_ino).report(call, &policy.guard, policy.writes.as_deref());
    let next = if matches!(naming, Naming::At(_)) { 2 } else { 1 };
    match change {
        Change::Mode => {
            call.check()?;
            fs::chmod(&path, Mode::from_bits_truncate(call.int(next).cast_unsigned() & 0o7777))
        }
        Change::Owner => {
            let id = |index| Some(call.int(index).cast_unsigned()).filter(|&id| id != u32::MAX);
            call.check()?;
            fs::chownat(&file, "", id(next).map(Uid::from_raw), id(next + 1).map(Gid::from_raw), AtFlags::EMPTY_PATH)
        }
        Change::Times(unit) => {
            let times = times(call, call.pointer(next), unit)?;
            call.check()?;
            fs::utimensat(CWD, &path, &times, AtFlags::empty())
        }
        Change::SetAttribute => {
            let length = usize::try_from(call.pointer(3)).ok().filter(|&length| length <= MAX_ATTRIBUTE_BYTES);
            let (name, value) = (call.text(1)?, call.bytes(call.pointer(2), length.ok_or(Errno::TOOBIG)?)?);
            call.check()?;
            fs::setxattr(&path, &name, &value, XattrFlags::from_bits_retain(call.int(4).cast_unsigned()))
        }
        Change::RemoveAttribute => {
            let name = call.text(1)?;
            call.check()?;
            fs::removexattr(&path, &name)
        }
    }
}

/// With `takes_no_path`, a null path means the descriptor itself.
fn open(call: &Call, naming: Naming, takes_no_path: bool) -> Result<OwnedFd, Errno> {
    match naming {
        Naming::Descriptor => open_entry(call, call.int(0)),
        Naming::Path => open_path(call, libc::AT_FDCWD, &call.text(0)?, true),
        Naming::Link => open_path(call, libc::AT_FDCWD, &call.text(0)?, false),
        Naming::At(_) if takes_no_path && call.pointer(1) == 0 => open_entry(call, call.int(0)),
        Naming::At(flags) => {
            let (path, flags) = (call.text(1)?, flags.map_or(0, |index| call.int(index)));
            if path.is_empty() && flags & libc::AT_EMPTY_PATH != 0 {
                return open_entry(call, call.int(0));
            }
            open_path(call, call.int(0), &path, flags & libc::AT_SYMLINK_NOFOLLOW == 0)
        }
    }
}

fn entry(call: &Call, descriptor: i32) -> PathBuf {
    if descriptor == libc::AT_FDCWD { call.entry("cwd") } else { call.entry(format_args!("fd/{descriptor}")) }
}

fn open_entry(call: &Call, descriptor: i32) -> Result<OwnedFd, Errno> {
    let opened = fs::open(entry(call, descriptor), OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    opened.map_err(|error| if error == Errno::NOENT { Errno::BADF } else { error })
}

/// The caller may have mounts of its own, so the path is followed from its root.
fn open_path(call: &Call, folder: i32, path: &CStr, follows: bool) -> Result<OwnedFd, Errno> {
    if path.is_empty() {
        return Err(Errno::NOENT);
    }
    let own = OWN_DESCRIPTORS.iter().find_map(|start| path.to_str().ok()?.strip_prefix(start)?.parse().ok());
    if let Some(descriptor) = own {
        return open_entry(call, descriptor);
    }
    let mut path = PathBuf::from(OsStr::from_bytes(path.to_bytes()));
    if path.is_relative() {
        path = entry(call, folder).read_link().map_err(|_| Errno::BADF)?.join(path);
    }
    let root = fs::open(call.entry("root"), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let flags = OFlags::PATH | OFlags::CLOEXEC | if follows { OFlags::empty() } else { OFlags::NOFOLLOW };
    open_in(&root, &path, flags)
}

fn open_in(root: &OwnedFd, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
    const MAX_TRIES: usize = 100;
    // Linux gives up on a `..` if anything on the machine is renamed meanwhile.
    let mut tries = (0..MAX_TRIES).map(|_| fs::openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT));
    tries.find(|result| !matches!(result, Err(Errno::AGAIN))).unwrap_or(Err(Errno::AGAIN))
}

fn times(call: &Call, address: u64, unit: i64) -> Result<Timestamps, Errno> {
    let mut both = [Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW }; 2];
    if address != 0 {
        let fields = if unit == 0 { 1 } else { 2 };
        let bytes = call.bytes(address, 2 * fields * size_of::<i64>())?;
        let numbers: Vec<_> = bytes.as_chunks().0.iter().copied().map(i64::from_ne_bytes).collect();
        for (time, given) in both.iter_mut().zip(numbers.chunks(fields)) {
            *time = Timespec { tv_sec: given[0], tv_nsec: given.get(1).map_or(0, |part| part.saturating_mul(unit)) };
        }
    }
    Ok(Timestamps { last_access: both[0], last_modification: both[1] })
}
