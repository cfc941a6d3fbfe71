//! Finds the members of a Unix session, at a cost that does not grow with the system's other processes.
//!
//! A process can't join a session: it is born into one, or starts its own. Linux also gives out ids in order. So
//! after one listing of all processes, it is enough to look at the ids that have been given out since.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::Pid;

use super::system::{last_id, processes, session_of, started_count};

/// A listing lasts for this many new processes and threads. That is too few for the ids to come full circle.
const MAX_STARTED: u64 = 4096;
/// No machine starts enough of them in this time to matter, so their count is not read more often.
const COUNT_PERIOD: Duration = Duration::from_millis(20);
/// A process has its id a moment before it can be found. So an id with no process is tried again, for this long.
const BIRTH_LIMIT: Duration = Duration::from_secs(1);
/// How many of the latest ids may be of such processes at a listing.
const MAX_UNBORN: i32 = 512;

static CENSUS: Mutex<Option<Census>> = Mutex::new(None);

struct Census {
    /// Some of these have ended, or left their session.
    by_session: BTreeMap<i32, BTreeSet<i32>>,
    last_id: i32,
    /// Ids that had no process, with the time of the first look.
    unseen: Vec<(i32, Instant)>,
    started_at_listing: u64,
    counted: Instant,
}

/// The processes that may be in the session of `leader`. Each must still be checked.
pub(super) fn candidates(leader: Pid) -> io::Result<Vec<Pid>> {
    let mut slot = CENSUS.lock();
    let Some(last_id) = last_id() else { return processes() };
    let mut census = match slot.take().and_then(|census| census.if_current(last_id)) {
        Some(census) => census,
        None => Census::new(last_id)?,
    };
    census.advance(last_id);
    // The leader may have been seen before it started its session.
    let known = census.by_session.entry(leader.as_raw_pid()).or_default();
    known.insert(leader.as_raw_pid());
    known.retain(|&id| Pid::from_raw(id).and_then(session_of) == Some(leader));
    let found = known.iter().filter_map(|&id| Pid::from_raw(id)).collect();
    *slot = Some(census);
    Ok(found)
}

impl Census {
    fn new(last_id: i32) -> io::Result<Self> {
        let mut census = Self {
            by_session: BTreeMap::new(),
            last_id: (last_id - MAX_UNBORN).max(0),
            unseen: Vec::new(),
            started_at_listing: started_count().unwrap_or(0),
            counted: Instant::now(),
        };
        for process in processes()? {
            census.add(process);
        }
        Ok(census)
    }

    fn if_current(mut self, last_id: i32) -> Option<Self> {
        if self.counted.elapsed() > COUNT_PERIOD {
            self.counted = Instant::now();
            started_count()?.checked_sub(self.started_at_listing).filter(|&count| count < MAX_STARTED)?;
        }
        u64::try_from(last_id - self.last_id).is_ok_and(|count| count < MAX_STARTED).then_some(self)
    }

    fn advance(&mut self, last_id: i32) {
        let now = Instant::now();
        let mut unseen = std::mem::take(&mut self.unseen);
        unseen.extend((self.last_id + 1..=last_id).map(|id| (id, now)));
        unseen.retain(|&(id, first)| Pid::from_raw(id).is_some_and(|pid| !self.add(pid)) && now - first < BIRTH_LIMIT);
        (self.unseen, self.last_id) = (unseen, last_id);
    }

    /// Returns false if nothing has that id.
    fn add(&mut self, id: Pid) -> bool {
        let Some(session) = session_of(id) else { return false };
        if !is_thread(id) {
            self.by_session.entry(session.as_raw_pid()).or_default().insert(id.as_raw_pid());
        }
        true
    }
}

/// Whether the id is not that of a process's first thread.
#[allow(unsafe_code)]
fn is_thread(id: Pid) -> bool {
    let id = id.as_raw_pid();
    // SAFETY: the call takes plain integers, and signal 0 sends nothing.
    let result = unsafe { libc::syscall(libc::SYS_tgkill, id, id, 0) };
    result < 0 && io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH)
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::process::{Command, Stdio};

    use super::*;

    /// At each line of input it gains a thread, and an orphan in a group of its own. All end with its input.
    const GROWS: &str = "
import os, sys, threading
os.setsid()
alive, held = os.pipe()
while True:
    print(flush=True)
    sys.stdin.readline() or os._exit(0)
    if os.fork() == 0:
        os.setpgid(0, 0)
        os.close(held)
        os.fork() or os.read(alive, 1)
        os._exit(0)
    os.wait()
    threading.Thread(target=threading.Event().wait).start()
";

    #[test]
    fn it_finds_what_a_listing_of_all_processes_finds() {
        let mut command = Command::new("python3");
        let mut child = command.args(["-c", GROWS]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let leader = Pid::from_child(&child);
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        for count in 1..20 {
            lines.next().unwrap().unwrap();
            let members = |all: Vec<Pid>| -> BTreeSet<_> {
                all.into_iter().filter(|&pid| session_of(pid) == Some(leader)).map(Pid::as_raw_pid).collect()
            };
            let found = members(candidates(leader).unwrap());
            assert_eq!((found.len(), found), (count, members(processes().unwrap())));
            child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        }
        child.wait().unwrap();
    }
}
