//! The host's end of `kernels/launcher.c`, which starts a session's commands and opens its files.
//!
//! The launcher is inside the sandbox, where a command can take it over. So every id that it reports is checked.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::UnixStream;

use super::child::Child;
use super::descriptors;
use super::tree::Branch;
use crate::runtime::unblock;

const PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/launcher"));
/// How long killed processes may take to go. One in an uninterruptible call ends when that does.
const KILL_LIMIT: Duration = Duration::from_secs(5);

/// A file in memory runs even where the temporary folder is mounted `noexec`, and no cell can change it.
#[cfg(target_os = "linux")]
pub(crate) fn program_in_memory(program: &[u8]) -> io::Result<OwnedFd> {
    use rustix::fs::{MemfdFlags, SealFlags};
    let mut file = File::from(rustix::fs::memfd_create("evalcell", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
    file.write_all(program)?;
    rustix::fs::fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK)?;
    // The child's lowest descriptors are replaced before it runs the file.
    Ok(rustix::io::fcntl_dupfd_cloexec(file, 10)?)
}

/// The launcher's program, as a file that lasts while this does.
pub(crate) struct LauncherFile {
    pub(crate) path: PathBuf,
    #[cfg(target_os = "linux")]
    _memory: OwnedFd,
    #[cfg(not(target_os = "linux"))]
    _folder: super::folder::TemporaryFolder,
}

impl LauncherFile {
    #[cfg(target_os = "linux")]
    pub(crate) fn new() -> io::Result<Self> {
        let memory = program_in_memory(PROGRAM)?;
        Ok(Self { path: format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&memory)).into(), _memory: memory })
    }

    #[cfg(not(target_os = "linux"))]
    pub(crate) fn new() -> io::Result<Self> {
        use std::os::unix::fs::OpenOptionsExt;
        let folder = super::folder::TemporaryFolder::new(&std::env::temp_dir(), "evalcell-")?;
        let path = folder.path().canonicalize()?.join("launcher");
        File::options().write(true).create_new(true).mode(0o500).open(&path)?.write_all(PROGRAM)?;
        Ok(Self { path, _folder: folder })
    }

    /// What a sandbox must be able to read for it.
    pub(crate) fn readable(&self) -> Vec<PathBuf> {
        if cfg!(target_os = "linux") { Vec::new() } else { vec![self.path.clone()] }
    }
}

pub(crate) struct Launcher {
    pub(crate) child: Child,
    control: UnixStream,
    null: File,
}

/// How to open a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
    Append,
}

/// A command that has started.
pub(crate) struct Launched {
    socket: UnixStream,
    pub(crate) branch: Branch,
}

enum Report {
    Started { keeper: i32, command: i32 },
    Exited(ExitStatus),
    Opened(OwnedFd),
}

impl Launcher {
    /// `command` runs a [`LauncherFile`].
    pub(crate) async fn start(command: Command) -> io::Result<Self> {
        let (control, own) = socket_pair()?;
        let (child, _) = Child::spawn(command, Some(own)).await?;
        Ok(Self { child, control, null: File::open("/dev/null")? })
    }

    /// `start` is given the standard streams of a process that takes its requests on the first, if it can start one.
    pub(crate) async fn other(start: impl AsyncFnOnce([OwnedFd; 3]) -> Option<Child>) -> io::Result<Option<Self>> {
        let ((control, own), null) = (socket_pair()?, File::open("/dev/null")?);
        let child = start([own, null.try_clone()?.into(), null.try_clone()?.into()]).await;
        Ok(child.map(|child| Self { child, control, null }))
    }

    /// Starts `words` in `folder`. With no `stdin`, it gets the null device.
    pub(crate) async fn run(
        &self,
        folder: &Path,
        assignments: &[&OsStr],
        words: &[&OsStr],
        (stdin, stdout, stderr): (Option<OwnedFd>, OwnedFd, OwnedFd),
    ) -> io::Result<Launched> {
        let request = [&["run".as_ref(), folder.as_os_str()], assignments, &["".as_ref()], words].concat();
        let stdin = stdin.as_ref().map_or(self.null.as_fd(), AsFd::as_fd);
        let socket = self.send(&request, [stdin, stdout.as_fd(), stderr.as_fd()]).await?;
        let Report::Started { keeper, command } = receive(&socket).await? else { return Err(broken()) };
        let id = |number: i32| Pid::from_raw(number.max(0)).ok_or_else(broken);
        Ok(Launched { socket, branch: Branch::Command { keeper: id(keeper)?, group: id(command)? } })
    }

    /// Opens a regular file with a command's rights. Writing makes the folders above it.
    pub(crate) async fn open(&self, path: &Path, access: Access) -> io::Result<File> {
        let verb = match access {
            Access::Read => "read",
            Access::Write => "write",
            Access::Append => "append",
        };
        let socket = self.send(&[verb.as_ref(), path.as_os_str()], [self.null.as_fd(); 3]).await?;
        let Report::Opened(descriptor) = receive(&socket).await? else { return Err(broken()) };
        let file = File::from(descriptor);
        // Another process may have put a pipe there since the launcher looked.
        if file.metadata()?.is_file() { Ok(file) } else { Err(rustix::io::Errno::INVAL.into()) }
    }

    async fn send(&self, words: &[&OsStr], [stdin, stdout, stderr]: [BorrowedFd<'_>; 3]) -> io::Result<UnixStream> {
        let text: Vec<u8> = words.iter().flat_map(|word| word.as_bytes().iter().copied().chain([0])).collect();
        let head = [text.len(), words.len()].map(|number| u32::try_from(number).unwrap_or(0).to_ne_bytes()).concat();
        let (mut socket, keepers) = socket_pair()?;
        let pass = || descriptors::send(&self.control, &[0], &[keepers.as_fd(), stdin, stdout, stderr]);
        self.control.async_io(Interest::WRITABLE, pass).await.map_err(|_| broken())?;
        drop(keepers);
        // If the keeper has failed, its report says why.
        let _ = socket.write_all(&[head, text].concat()).await;
        Ok(socket)
    }

    /// Its commands may hear of its death before [`Child::is_gone`] does.
    pub(crate) fn is_alive(&self) -> bool {
        !self.child.is_gone() && super::system::is_alive(self.child.tree.leader())
    }

    /// Asks the processes to end, and kills those that are left after `grace`. Returns whether all are gone.
    pub(crate) async fn end(&self, branch: Branch, grace: Duration) -> bool {
        let tree = Arc::clone(&self.child.tree);
        unblock(move || {
            let started = Instant::now();
            let mut signal = Some(Signal::TERM);
            while tree.signal_branch(branch, signal) > 0 {
                if started.elapsed() > grace + KILL_LIMIT {
                    return false;
                }
                std::thread::sleep(
                    (started.elapsed() / 4).clamp(Duration::from_micros(200), Duration::from_millis(20)),
                );
                signal = (started.elapsed() >= grace).then_some(Signal::KILL);
            }
            true
        })
        .await
    }
}

impl Launched {
    /// `None` if its keeper was killed. Dropping the future loses nothing.
    pub(crate) async fn exited(&self) -> Option<ExitStatus> {
        if let Ok(Report::Exited(status)) = receive(&self.socket).await { Some(status) } else { None }
    }
}

fn broken() -> io::Error {
    io::Error::other("the process that starts commands was killed; try again")
}

/// The host's end, and a blocking one for the other process.
fn socket_pair() -> io::Result<(UnixStream, OwnedFd)> {
    let (own, other) = std::os::unix::net::UnixStream::pair()?;
    own.set_nonblocking(true)?;
    Ok((UnixStream::from_std(own)?, other.into()))
}

async fn receive(socket: &UnixStream) -> io::Result<Report> {
    let take = || {
        let mut words = [[0; 4]; 3];
        let descriptor = descriptors::receive(socket, words.as_flattened_mut())?;
        Ok((words.map(i32::from_ne_bytes), descriptor))
    };
    // The numbers are those of `enum report`.
    match socket.async_io(Interest::READABLE, take).await.map_err(|_| broken())? {
        ([1, keeper, command], _) => Ok(Report::Started { keeper, command }),
        ([2, status, _], _) => Ok(Report::Exited(ExitStatus::from_raw(status))),
        ([3, error, _], _) => Err(io::Error::from_raw_os_error(error)),
        ([4, ..], Some(descriptor)) => Ok(Report::Opened(descriptor)),
        _ => Err(broken()),
    }
}
