//! Paths that a sandboxed cell may have put links in.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Component, Path, PathBuf};

use super::Confinement;

const MAX_LINKS: usize = 40;

/// The path with no link in it, if no link in one of `roots` leads out of that root. Its end need not exist.
pub(super) fn resolve(path: &Path, roots: &[PathBuf]) -> io::Result<PathBuf> {
    follow(PathBuf::new(), &std::path::absolute(path)?, roots, &mut 0)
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
    #[cfg(not(target_os = "linux"))]
    Err(io::Error::other(format!("{} is in a sandbox, which needs Linux", real.display())))
}

/// A file or folder for the host to use, which no cell can swap for another while this lives.
pub(crate) struct Pinned {
    path: PathBuf,
    _handle: Option<OwnedFd>,
}

impl Pinned {
    /// With no sandbox it is just the path. It blocks.
    pub(crate) fn new(path: &Path, sandbox: Option<&Confinement>) -> io::Result<Self> {
        sandbox.map_or_else(
            || Ok(Self { path: path.into(), _handle: None }),
            |sandbox| Self::real(&resolve(path, &sandbox.exposed)?),
        )
    }

    /// As [`new`](Self::new), and makes the folder if need be.
    pub(crate) fn folder(path: &Path, sandbox: Option<&Confinement>) -> io::Result<Self> {
        let Some(sandbox) = sandbox else { return std::fs::create_dir_all(path).and_then(|()| Self::new(path, None)) };
        let real = resolve(path, &sandbox.exposed)?;
        let missing: Vec<_> = real.ancestors().take_while(|folder| !folder.exists()).collect();
        for (parent, name) in missing.into_iter().rev().filter_map(|folder| folder.parent().zip(folder.file_name())) {
            std::fs::create_dir_all(Self::real(parent)?.path.join(name))?;
        }
        Self::real(&real)
    }

    fn real(real: &Path) -> io::Result<Self> {
        let handle = open(real)?;
        Ok(Self { path: format!("/proc/self/fd/{}", handle.as_raw_fd()).into(), _handle: Some(handle) })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }
}
