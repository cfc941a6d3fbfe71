//! Processes, from `/proc`.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;
use rustix::fs::OFlags;
use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use rustix::time::{ClockId, clock_gettime};

use super::{Holder, Pid};

/// It ends with the id of the newest process.
const LOAD_FILE: &str = "/proc/loadavg";

static RESERVE: Mutex<Weak<Reserve>> = Mutex::new(Weak::new());

/// One descriptor that is given up for a moment when the host has no other. It is held while there are children.
pub(crate) struct Reserve(Mutex<Option<File>>);

impl Reserve {
    pub(crate) fn hold() -> Arc<Self> {
        let mut current = RESERVE.lock();
        let reserve = current.upgrade().unwrap_or_else(|| Arc::new(Self(Mutex::new(None))));
        *current = Arc::downgrade(&reserve);
        let mut file = reserve.0.lock();
        *file = file.take().or_else(|| File::open(LOAD_FILE).ok());
        drop(file);
        reserve
    }
}

/// Runs `read`, which opens one file and closes it again.
fn with_descriptor<T>(read: impl Fn() -> io::Result<T>) -> io::Result<T> {
    read().or_else(|cause| {
        let reserve =
            RESERVE.lock().upgrade().filter(|_| matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)));
        let reserve = reserve.ok_or(cause)?;
        let mut file = reserve.0.lock();
        *file = None;
        let result = read();
        *file = File::open(LOAD_FILE).ok();
        result
    })
}

pub(crate) fn processes() -> io::Result<Vec<Pid>> {
    let names =
        with_descriptor(|| fs::read_dir("/proc")?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>())?;
    let all: Vec<_> = names.iter().filter_map(|name| pid(name.to_str()?)).collect();
    if all.is_empty() { Err(io::Error::other("/proc is not mounted")) } else { Ok(all) }
}

/// The latest process or thread to have started on the system.
fn newest() -> Option<Pid> {
    let mut text = [0; 128];
    let reserve = RESERVE.lock().upgrade()?;
    let length = reserve.0.lock().as_ref()?.read_at(&mut text, 0).ok()?;
    pid(str::from_utf8(&text[..length]).ok()?.split_whitespace().next_back()?)
}

/// As [`newest`], from a file that no container imitates. `None` if this Linux lacks it.
pub(crate) fn last_id() -> Option<i32> {
    read_file("/proc/sys/kernel/ns_last_pid").ok()?.trim().parse().ok()
}

/// How many processes and threads the system has ever started.
pub(crate) fn started_count() -> Option<u64> {
    field(&read_file("/proc/stat").ok()?, "processes ")?.parse().ok()
}

/// The text is empty for a process that has gone, or is another user's and hidden.
fn read(process: Pid, file: &str) -> io::Result<String> {
    read_file(&format!("/proc/{}/{file}", process.as_raw_pid()))
}

fn read_file(path: &str) -> io::Result<String> {
    let read = || {
        // Such a file has no size, and `fs::read` would feel its way in seven calls.
        let mut bytes = Vec::with_capacity(4096);
        File::open(path)?.take(1 << 20).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    match with_descriptor(read) {
        Err(cause) if matches!(cause.raw_os_error(), Some(libc::ENOENT | libc::ESRCH | libc::EACCES | libc::EPERM)) => {
            Ok(String::new())
        }
        // A process may give itself a name that is not UTF-8.
        bytes => Ok(String::from_utf8_lossy(&bytes?).into_owned()),
    }
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next())
}

/// Pages that files back are left out, since the system can drop them.
fn bytes(text: &str, fields: [&str; 2]) -> Option<u64> {
    fields.into_iter().map(|name| Some(field(text, name)?.parse::<u64>().ok()? * 1024)).sum()
}

/// One of which nothing can be read may be.
pub(crate) fn is_alive(process: Pid) -> bool {
    let Ok(text) = read(process, "status") else { return true };
    is_live_status(&text)
}

/// A process whose first thread has ended may have others. One that is being reaped shows no threads at all.
fn is_live_status(text: &str) -> bool {
    let threads = field(text, "Threads:").and_then(|count| count.parse::<u32>().ok());
    !matches!(field(text, "State:"), None | Some("Z" | "X")) || threads > Some(1)
}

pub(crate) fn parent(process: Pid) -> Option<Pid> {
    pid(field(&read(process, "status").ok()?, "PPid:")?)
}

/// `None` if this Linux does not list them.
pub(crate) fn children(process: Pid) -> Option<Vec<Pid>> {
    static IS_LISTED: LazyLock<bool> = LazyLock::new(|| Path::new("/proc/thread-self/children").exists());
    IS_LISTED.then(|| {
        let threads = fs::read_dir(format!("/proc/{}/task", process.as_raw_pid())).into_iter().flatten().flatten();
        let lists =
            threads.filter_map(|thread| read(process, &format!("task/{}/children", thread.file_name().display())).ok());
        lists.flat_map(|list| list.split_whitespace().filter_map(pid).collect::<Vec<_>>()).collect()
    })
}

/// The process that a thread belongs to.
pub(crate) fn process_of(thread: Pid) -> Option<Pid> {
    pid(field(&read(thread, "status").ok()?, "Tgid:")?)
}

/// Whether a signal that the thread does not block is waiting for it.
pub(crate) fn has_pending_signal(thread: Pid) -> bool {
    let status = read(thread, "status").unwrap_or_default();
    let set = |name| field(&status, name).and_then(|digits| u64::from_str_radix(digits, 16).ok()).unwrap_or(0);
    (set("SigPnd:") | set("ShdPnd:")) & !set("SigBlk:") != 0
}

pub(crate) fn resident_bytes(process: Pid) -> io::Result<u64> {
    Ok(bytes(&read(process, "status")?, ["RssAnon:", "RssShmem:"]).unwrap_or(0))
}

pub(crate) fn proportional_bytes(process: Pid) -> Option<u64> {
    bytes(&read(process, "smaps_rollup").ok()?, ["Pss_Anon:", "Pss_Shmem:"])
}

/// A point in the order in which processes start: a tick of 10 ms, and within it the newest id.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Moment(u64, i32);

impl PartialOrd for Moment {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        // No machine gives out this many ids in one tick. So between two that differ by more, the ids began again.
        const MAX_IDS_IN_A_TICK: u32 = 8192;
        let has_wrapped = self.1.min(other.1) > 0 && self.1.abs_diff(other.1) > MAX_IDS_IN_A_TICK;
        let by_id = self.1.cmp(&other.1);
        Some(self.0.cmp(&other.0).then(if has_wrapped { by_id.reverse() } else { by_id }))
    }
}

impl Moment {
    pub(crate) fn now() -> Self {
        let time = clock_gettime(ClockId::Boottime);
        let per_second = rustix::param::clock_ticks_per_second();
        let tick = time.tv_sec.unsigned_abs() * per_second + time.tv_nsec.unsigned_abs() * per_second / 1_000_000_000;
        Self(tick, newest().map_or(0, Pid::as_raw_pid))
    }

    pub(crate) fn of_start(process: Pid) -> Option<Self> {
        let text = read(process, "stat").ok()?;
        Some(Self(text.rsplit_once(')')?.1.split_whitespace().nth(19)?.parse().ok()?, process.as_raw_pid()))
    }
}

fn pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.trim().parse::<i32>().ok()?.max(0))
}

/// The files under `folder` that any of the user's processes has open.
pub(crate) fn open_paths(folder: &Path) -> Option<HashSet<PathBuf>> {
    let paths = processes().ok()?.into_iter().flat_map(descriptors).map(|(_, path)| path);
    Some(paths.filter(|path| path.starts_with(folder)).collect())
}

pub(crate) fn paths_open_in(process: Pid) -> Vec<PathBuf> {
    descriptors(process).map(|(_, path)| path).collect()
}

/// Those of the files that a process has open, or has mapped for writing.
pub(crate) fn inodes_in_use(process: Pid) -> Vec<u64> {
    let paths = descriptor_table(process).map(|entry| entry.path()).chain(mapped_paths(process));
    paths.filter_map(|path| Some(path.metadata().ok()?.ino())).collect()
}

fn descriptor_table(process: Pid) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(format!("/proc/{}/fd", process.as_raw_pid())).into_iter().flatten().flatten()
}

/// A deleted file has the path that it last had, which an undo may have given back to it.
fn last_path(shown: PathBuf) -> PathBuf {
    shown.to_str().and_then(|path| path.strip_suffix(" (deleted)")).map(PathBuf::from).unwrap_or(shown)
}

fn descriptors(process: Pid) -> impl Iterator<Item = (i32, PathBuf)> {
    descriptor_table(process).filter_map(|entry| {
        Some((entry.file_name().to_str()?.parse().ok()?, last_path(entry.path().read_link().ok()?)))
    })
}

pub(crate) fn holders_among(processes: Vec<Pid>, is_wanted: impl Fn(&Path) -> bool) -> Vec<Holder> {
    let describe = |process: Pid, (number, path): (i32, PathBuf)| {
        let info = read(process, &format!("fdinfo/{number}")).ok()?;
        let field = |name| info.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let flags = OFlags::from_bits_retain(u32::from_str_radix(field("flags:")?, 8).ok()?);
        let holder = Holder {
            process,
            path,
            inode: fs::metadata(format!("/proc/{}/fd/{number}", process.as_raw_pid())).ok()?.ino(),
            writes: flags.intersects(OFlags::RWMODE),
            appends: flags.contains(OFlags::APPEND),
            has_lock: field("lock:").is_some(),
            shared: None,
        };
        Some((number, holder))
    };
    let of = |process| {
        descriptors(process).filter(|(_, path)| is_wanted(path)).filter_map(move |each| describe(process, each))
    };
    // All are listed first, or the host would find its own copies, and take them for one more holder's.
    let listed: Vec<_> = processes.into_iter().flat_map(of).collect();
    let with_copy = |(number, holder): (i32, Holder)| {
        let share = || pidfd_getfd(pidfd_open(holder.process, PidfdFlags::empty())?, number, PidfdGetfdFlags::empty());
        Holder { shared: holder.writes.then(share).and_then(Result::ok).map(File::from), ..holder }
    };
    listed.into_iter().map(with_copy).collect()
}

/// Keeps every process from locking that byte, or any, until this descriptor is closed. It fails if one has a lock.
#[allow(unsafe_code)]
pub(crate) fn lock_out_others(file: &File, byte: Option<i32>) -> io::Result<()> {
    let (l_start, l_len) = byte.map_or((0, 0), |byte| (byte.into(), 1));
    #[allow(clippy::cast_possible_truncation, reason = "the constant is 1")]
    let lock = libc::flock { l_type: libc::F_WRLCK as _, l_whence: 0, l_start, l_len, l_pid: 0 };
    // SAFETY: the descriptor is open, and the call only reads `lock`. rustix has only the process's own kind of lock,
    // which would end as soon as any other descriptor of the file was closed.
    let result = unsafe { libc::fcntl(std::os::fd::AsRawFd::as_raw_fd(file), libc::F_OFD_SETLK, &raw const lock) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// The files that a process can write through its memory.
pub(crate) fn mapped_paths(process: Pid) -> Vec<PathBuf> {
    let maps = read(process, "maps").unwrap_or_default();
    maps.lines()
        .filter(|line| line.contains(" rw-s "))
        .filter_map(|line| Some(last_path(line[line.find(" /")? + 1..].into())))
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_process_is_later_though_the_ids_began_again_within_its_tick() {
        use super::Moment;
        let in_order = [Moment(1, 32_700), Moment(1, 32_767), Moment(1, 300), Moment(1, 301), Moment(2, 5)];
        assert!(in_order.is_sorted_by(|earlier, later| earlier < later));
    }

    #[test]
    fn the_host_is_no_holder_though_it_is_listed_after_one() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().canonicalize().unwrap().join("log");
        let mut cat = std::process::Command::new("cat");
        cat.stdin(std::process::Stdio::piped()).stdout(std::fs::File::create(&path).unwrap());
        let mut child = cat.spawn().unwrap();
        drop(cat);
        let writer = super::Pid::from_child(&child);
        let holders = super::holders_among(vec![writer, rustix::process::getpid()], |open| open == path);
        child.wait().unwrap();
        assert_eq!(holders.iter().map(|holder| holder.process).collect::<Vec<_>>(), [writer]);
    }

    #[test]
    fn a_zombie_is_alive_only_while_it_has_other_threads() {
        let is_alive = |threads| super::is_live_status(&format!("State:\tZ (zombie)\nThreads:\t{threads}\n"));
        assert_eq!([0, 1, 2].map(is_alive), [false, false, true]);
    }
}
