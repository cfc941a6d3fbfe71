//! Paths that a sandboxed cell may have put links in.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

const MAX_LINKS: usize = 40;

/// The path with no link in it, if no link in one of `roots` leads out of that root. Its end need not exist.
pub(super) fn resolve(path: &Path, roots: &[PathBuf]) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    if is_plain(&path) { Ok(path.components().collect()) } else { follow(PathBuf::new(), &path, roots, &mut 0) }
}

/// Whether a full path is known to have no link and no `..`. It takes one system call, and not one for each part.
fn is_plain(path: &Path) -> bool {
    cfg!(target_os = "linux")
        && path.is_absolute()
        && !path.components().any(|part| part == Component::ParentDir)
        && open(path).err().is_none_or(|cause| cause.kind() == io::ErrorKind::NotFound)
}

fn follow(mut real: PathBuf, path: &Path, roots: &[PathBuf], links: &mut usize) -> io::Result<PathBuf> {
    for part in path.components() {
        if part == Component::ParentDir {
            real.pop();
            continue;
        }
        let next = real.join(part);
        let Ok(target) = next.read_link() else {
            real = next;
            continue;
        };
        *links += 1;
        if *links > MAX_LINKS {
            return Err(rustix::io::Errno::LOOP.into());
        }
        real = follow(real, &target, roots, links)?;
        if roots.iter().any(|root| next.starts_with(root) && !real.starts_with(root)) {
            return Err(io::Error::other(format!("{} is a link that leads out of the sandbox", next.display())));
        }
    }
    Ok(real)
}

/// Opens a path that [`resolve`] gave, and fails if a link has come into it since.
pub(super) fn open(real: &Path) -> io::Result<OwnedFd> {
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
        Ok(openat2(CWD, real, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
    }
    #[cfg(target_os = "macos")]
    {
        use std::os::unix::fs::OpenOptionsExt;
        let flags = libc::O_NOFOLLOW_ANY | libc::O_NONBLOCK;
        Ok(std::fs::OpenOptions::new().read(true).custom_flags(flags).open(real)?.into())
    }
}

pub(super) fn is_inside(path: &Path, roots: &[PathBuf]) -> bool {
    roots.iter().any(|root| path.starts_with(root))
}

/// Whether a cell that writes to `roots` could make `path` mean another file.
pub(super) fn can_change(path: &Path, roots: &[PathBuf]) -> bool {
    if is_plain(path) || path.canonicalize().is_ok_and(|real| real == path) {
        return is_inside(path, roots);
    }
    let goes_up = std::iter::once(false).chain(path.ancestors().map(|part| part.ends_with("..")));
    path.ancestors().zip(goes_up).any(|(part, goes_up)| {
        // A cell can't move a root, so `..` from there leads where it always did.
        part.canonicalize().is_ok_and(|real| is_inside(&real, roots) && !(goes_up && roots.contains(&real)))
    })
}
