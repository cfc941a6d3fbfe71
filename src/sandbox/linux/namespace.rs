//! Gives a new process a mount namespace, and carries out its plan of mounts.
//!
//! All of it runs between fork and exec, so it allocates nothing. Another kernel's cell may be changing the folders
//! meanwhile, so it follows no link, and mounts by descriptors.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::fs::{self, CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags,
};
use rustix::thread::{CapabilitySet, UnshareFlags};

use super::plan::{Cover, Entry, Kind, Plan, Private};

/// How this user gets a mount namespace.
#[derive(Clone, Debug)]
pub(super) enum Namespace {
    AsRoot,
    /// Inside a user namespace, in which the user and the group stay themselves. It has the lines that say so.
    AsUser {
        user: String,
        group: String,
    },
}

impl Namespace {
    /// `None` for root in a container, which would lose its right to other users' files in a user namespace.
    pub(super) fn for_this_user() -> Option<Self> {
        let held = rustix::thread::capabilities(None).ok()?.effective;
        if held.contains(CapabilitySet::SYS_ADMIN) {
            return Some(Self::AsRoot);
        }
        let (user, group) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let lines = Self::AsUser { user: format!("{user} {user} 1"), group: format!("{group} {group} 1") };
        (!held.contains(CapabilitySet::DAC_OVERRIDE)).then_some(lines)
    }

    /// In the process that has entered it: its parts, in the order in which another process must join them.
    pub(super) fn descriptors(&self) -> io::Result<[Option<OwnedFd>; 2]> {
        let open = |file| fs::open(file, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
        let user = matches!(self, Self::AsUser { .. }).then(|| open(c"/proc/self/ns/user")).transpose()?;
        Ok([user, Some(open(c"/proc/self/ns/mnt")?)])
    }

    fn enter(&self) -> io::Result<()> {
        let flags = match self {
            Self::AsRoot => UnshareFlags::NEWNS,
            Self::AsUser { .. } => UnshareFlags::NEWNS | UnshareFlags::NEWUSER,
        };
        // SAFETY: the call is unsafe only with the flag for descriptors, which these are not.
        unsafe { rustix::thread::unshare_unsafe(flags) }?;
        if let Self::AsUser { user, group } = self {
            for (file, line) in
                [(c"/proc/self/setgroups", "deny"), (c"/proc/self/uid_map", user), (c"/proc/self/gid_map", group)]
            {
                rustix::io::write(fs::open(file, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?, line.as_bytes())?;
            }
        }
        // No mount that follows may show outside.
        Ok(mount::mount_change(c"/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
    }

    /// Makes one mount of each kind. Ubuntu lets a process have a user namespace, but do nothing in it.
    pub(super) fn try_out(&self) -> io::Result<()> {
        self.enter()?;
        let place = open(CWD, c"/dev")?;
        attach(&copy_of(&place, MountAttrFlags::MOUNT_ATTR_RDONLY, MountAttrFlags::empty())?, &place)?;
        new_memory_folder(c"700")?;
        mount_terminals()
    }

    pub(super) fn build(&self, plan: &Plan) -> io::Result<()> {
        self.enter()?;
        for (path, cover) in &plan.covers {
            apply(path, *cover)?;
        }
        for folder in &plan.private {
            make_private(folder, plan.ignores_modes)?;
        }
        mount_terminals()?;
        if matches!(self, Self::AsRoot) {
            // It then lists no process outside, whose command line may have a key. A container may refuse this.
            let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
            let _ = mount::mount(c"proc", c"/proc", c"proc", flags, c"hidepid=ptraceable");
        }
        // The old working folder is beneath the new mounts.
        Ok(rustix::process::chdir(&*plan.cwd)?)
    }
}

pub(super) fn open(folder: impl AsFd, path: &CStr) -> io::Result<OwnedFd> {
    Ok(fs::openat2(folder, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

/// A mount of `source`, with all the mounts inside it, that is not yet attached.
fn copy_of(source: &OwnedFd, set: MountAttrFlags, clear: MountAttrFlags) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let tree = mount::open_tree(source, c"", flags | OpenTreeFlags::AT_RECURSIVE | OpenTreeFlags::AT_EMPTY_PATH)?;
    change(&tree, set, clear, libc::AT_RECURSIVE)?;
    Ok(tree)
}

fn change(tree: &OwnedFd, set: MountAttrFlags, clear: MountAttrFlags, flags: i32) -> io::Result<()> {
    // The fields of `struct mount_attr`.
    let change: [u64; 4] = [set.bits().into(), clear.bits().into(), 0, 0];
    let (tree, flags) = (tree.as_raw_fd(), flags | libc::AT_EMPTY_PATH);
    // SAFETY: the call only reads the path and the structure, whose size it is given.
    let result = unsafe {
        libc::syscall(libc::SYS_mount_setattr, tree, c"".as_ptr(), flags, change.as_ptr(), size_of_val(&change))
    };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn attach(tree: &OwnedFd, place: &OwnedFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(mount::move_mount(tree, c"", place, c"", flags)?)
}

fn new_memory_folder(mode: &CStr) -> io::Result<OwnedFd> {
    let system = mount::fsopen(c"tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    mount::fsconfig_set_string(&system, c"mode", mode)?;
    mount::fsconfig_create(&system)?;
    Ok(mount::fsmount(&system, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_NODEV)?)
}

fn apply(path: &CStr, cover: Cover) -> io::Result<()> {
    let place = open(CWD, path)?;
    let (none, read_only) = (MountAttrFlags::empty(), MountAttrFlags::MOUNT_ATTR_RDONLY);
    let tree = match cover {
        Cover::Pinned => copy_of(&place, none, none)?,
        Cover::ReadOnly => copy_of(&place, read_only, none)?,
        Cover::Writable => copy_of(&place, none, read_only)?,
        // Not even root can open a device on such a mount.
        Cover::Hidden => copy_of(&open(CWD, c"/dev/null")?, read_only | MountAttrFlags::MOUNT_ATTR_NODEV, none)?,
        Cover::Empty => {
            let folder = new_memory_folder(c"0500")?;
            change(&folder, read_only, none, 0)?;
            folder
        }
    };
    attach(&tree, &place)
}

/// If root `ignores_modes`, only a read-only mount keeps it from writing among the stand-ins.
fn make_private(folder: &Private, ignores_modes: bool) -> io::Result<()> {
    let (none, read_only) = (MountAttrFlags::empty(), MountAttrFlags::MOUNT_ATTR_RDONLY);
    let shared = open(CWD, &folder.path)?;
    let own = match &folder.source {
        Some(source) => copy_of(&open(CWD, source)?, none, none)?,
        None => new_memory_folder(c"1777")?,
    };
    attach(&own, &shared)?;
    for entry in &folder.entries {
        make_entry(&open(&own, &entry.parent)?, entry)?;
        let tree = match entry.kind {
            Kind::Top => new_memory_folder(c"111")?,
            Kind::Granted { is_writable } => {
                copy_of(&open(&shared, &entry.path)?, if is_writable { none } else { read_only }, none)?
            }
            _ => continue,
        };
        attach(&tree, &open(&own, &entry.path)?)?;
    }
    for top in folder.entries.iter().filter(|entry| ignores_modes && matches!(entry.kind, Kind::Top)) {
        change(&open(&own, &top.path)?, read_only, none, 0)?;
    }
    Ok(())
}

/// One that is there already has been made for another kernel, or is a granted folder's own.
fn make_entry(parent: &OwnedFd, Entry { name, is_folder, kind, .. }: &Entry) -> io::Result<()> {
    let made = match kind {
        Kind::Link(target) => fs::symlinkat(&**target, parent, &**name),
        Kind::Way => fs::mkdirat(parent, &**name, Mode::XUSR),
        _ if *is_folder => fs::mkdirat(parent, &**name, Mode::empty()),
        _ => {
            let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC;
            let size = if let Kind::StandIn { size } = kind { *size } else { 0 };
            fs::openat(parent, &**name, flags, Mode::empty()).and_then(|file| fs::ftruncate(file, size))
        }
    };
    match made {
        Ok(()) | Err(Errno::EXIST) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// The kernel gets pseudo-terminals of its own, and can't reach the user's.
fn mount_terminals() -> io::Result<()> {
    let flags = MountFlags::NOSUID | MountFlags::NOEXEC;
    mount::mount(c"devpts", c"/dev/pts", c"devpts", flags, c"newinstance,ptmxmode=666,mode=600")?;
    Ok(mount::mount_bind(c"/dev/pts/ptmx", c"/dev/ptmx")?)
}
