//! The system calls that change a file's mode, owner, times or attributes.

const SYS_FCHMODAT2: libc::c_long = 452;

/// How a call's first arguments name its file.
#[derive(Clone, Copy)]
pub(super) enum Naming {
    Descriptor,
    Path,
    /// A path, whose last link is not followed.
    Link,
    /// A folder's descriptor and a path, and the index of any flags.
    At(Option<usize>),
}

/// What the arguments after those say.
#[derive(Clone, Copy)]
pub(super) enum Change {
    Mode,
    Owner,
    /// With how many nanoseconds each unit of a time's second field is, or 0 if it has none.
    Times(i64),
    SetAttribute,
    RemoveAttribute,
}

pub(super) const CALLS: &[(libc::c_long, Naming, Change)] = &[
    (libc::SYS_fchmod, Naming::Descriptor, Change::Mode),
    (libc::SYS_fchmodat, Naming::At(None), Change::Mode),
    (SYS_FCHMODAT2, Naming::At(Some(3)), Change::Mode),
    (libc::SYS_fchown, Naming::Descriptor, Change::Owner),
    (libc::SYS_fchownat, Naming::At(Some(4)), Change::Owner),
    (libc::SYS_utimensat, Naming::At(Some(3)), Change::Times(1)),
    (libc::SYS_setxattr, Naming::Path, Change::SetAttribute),
    (libc::SYS_lsetxattr, Naming::Link, Change::SetAttribute),
    (libc::SYS_fsetxattr, Naming::Descriptor, Change::SetAttribute),
    (libc::SYS_removexattr, Naming::Path, Change::RemoveAttribute),
    (libc::SYS_lremovexattr, Naming::Link, Change::RemoveAttribute),
    (libc::SYS_fremovexattr, Naming::Descriptor, Change::RemoveAttribute),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chmod, Naming::Path, Change::Mode),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chown, Naming::Path, Change::Owner),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_lchown, Naming::Link, Change::Owner),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_utime, Naming::Path, Change::Times(0)),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_utimes, Naming::Path, Change::Times(1000)),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_futimesat, Naming::At(None), Change::Times(1000)),
];

pub(super) fn numbers() -> impl Iterator<Item = libc::c_long> {
    CALLS.iter().map(|&(number, ..)| number)
}
