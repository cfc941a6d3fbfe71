//! Which files one sandbox's processes may have written, so that an undo spares what others wrote during a cell.
//!
//! Linux's listener hears of each file that is opened for writing or made, but of no write, move or close.
//! So wherever that leaves a doubt, a file counts as the sandbox's.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux has a listener"))]

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use rustix::process::Pid;

use crate::process::system;

const MAX_OPENED: usize = 100_000;
const MAX_CREATED: usize = 10_000;
const MAX_PERIODS: usize = 1000;
/// How far apart the listener's hearing of a call and the call itself may be on a busy machine.
const SLACK: Duration = Duration::from_secs(1);
/// An editor moves its draft into place this soon. A later move may be the cell's.
const MAX_SAVING_MS: i128 = 250;

#[derive(Default)]
pub(crate) struct Writes(Mutex<State>);

#[derive(Default)]
struct State {
    /// The inodes that a process may have open for writing, each with the time at which it was last opened.
    opened: HashMap<u64, SystemTime>,
    /// More were opened than fit.
    has_overflowed: bool,
    /// The files that have been made, and whose inodes are not known yet.
    created: HashMap<PathBuf, SystemTime>,
    /// In these periods, files were made that have since moved or gone.
    untraced: VecDeque<(SystemTime, SystemTime)>,
    /// The Unix sessions of the processes that have opened any.
    sessions: HashSet<Pid>,
    /// When a cell last changed the folder, unless closed files have been forgotten since.
    changed_at: Option<SystemTime>,
    running_cells: usize,
}

/// The writes of one cell, which runs while this lives.
pub(crate) struct CellWrites {
    writes: Arc<Writes>,
    began: SystemTime,
}

impl Writes {
    /// Hears that a process is about to change the file that has this inode.
    pub(super) fn touch(&self, process: Pid, inode: u64) {
        let mut state = self.0.lock();
        state.follow(process);
        state.open(inode, SystemTime::now());
    }

    /// Hears that a process is about to make a file.
    pub(super) fn create(&self, process: Pid, path: PathBuf) {
        // Python makes each under another name, and no history has them.
        if path.parent().is_some_and(|folder| folder.ends_with("__pycache__")) {
            return;
        }
        let (mut state, now) = (self.0.lock(), SystemTime::now());
        state.follow(process);
        let lost = if state.created.len() < MAX_CREATED { state.created.insert(path, now) } else { Some(now) };
        lost.inspect(|&time| state.lose_track(time));
    }

    /// It blocks briefly.
    pub(super) fn begin_cell(self: &Arc<Self>) -> CellWrites {
        let mut state = self.0.lock();
        if state.running_cells == 0 && state.changed_at.take_if(|time| is_past(*time)).is_some() {
            state.forget_closed();
        }
        state.running_cells += 1;
        CellWrites { writes: self.clone(), began: SystemTime::now() }
    }
}

impl CellWrites {
    /// Whether a file's contents were surely written during the cell, and from outside the sandbox. It blocks briefly.
    ///
    /// In an overlay, the first write may change an inode. So the one that the path had before counts too.
    pub(crate) fn is_anothers(&self, file: &Metadata, old_inode: Option<u64>) -> bool {
        let (mut state, now) = (self.writes.0.lock(), SystemTime::now());
        state.changed_at = Some(now);
        state.trace();
        let born = file.created().ok();
        let may_be_moved = |&(first, last): &(_, _)| born.is_none_or(|born| first <= born && born <= last);
        let in_ms = |seconds, nanoseconds| i128::from(seconds) * 1000 + i128::from(nanoseconds) / 1_000_000;
        let moved_after_ms = in_ms(file.ctime(), file.ctime_nsec()) - in_ms(file.mtime(), file.mtime_nsec());
        // An empty file can be made without being opened.
        file.len() > 0
            && file.modified().is_ok_and(|time| self.began < time && time <= now)
            && moved_after_ms <= MAX_SAVING_MS
            && !state.has_overflowed
            && !old_inode.is_some_and(|inode| state.opened.contains_key(&inode))
            // A file that was born later has only taken over the inode's number.
            && state.opened.get(&file.ino()).is_none_or(|&opened| born.is_some_and(|born| born > opened))
            && !state.untraced.iter().any(may_be_moved)
    }
}

impl Drop for CellWrites {
    fn drop(&mut self) {
        self.writes.0.lock().running_cells -= 1;
    }
}

fn is_past(time: SystemTime) -> bool {
    time.elapsed().is_ok_and(|since| since > SLACK)
}

impl State {
    fn follow(&mut self, process: Pid) {
        self.has_overflowed |= self.sessions.len() >= MAX_OPENED;
        self.sessions.extend(system::session_of(process).filter(|_| !self.has_overflowed));
    }

    fn open(&mut self, inode: u64, time: SystemTime) {
        self.has_overflowed |= self.opened.len() >= MAX_OPENED;
        if !self.has_overflowed {
            self.opened.entry(inode).and_modify(|last| *last = time.max(*last)).or_insert(time);
        }
    }

    /// Any file that was born at about that time may be the sandbox's.
    fn lose_track(&mut self, time: SystemTime) {
        let (first, last) = (time - SLACK, time + SLACK);
        let is_full = self.untraced.len() >= MAX_PERIODS;
        match self.untraced.back_mut() {
            Some(period) if is_full || (first <= period.1 && period.0 <= last) => {
                *period = (period.0.min(first), period.1.max(last));
            }
            _ => self.untraced.push_back((first, last)),
        }
    }

    /// Finds the inodes of the files that have been made.
    fn trace(&mut self) {
        for (path, time) in std::mem::take(&mut self.created) {
            let found = path.symlink_metadata().ok();
            let born = found.as_ref().and_then(|file| file.created().ok());
            found.inspect(|file| self.open(file.ino(), born.map_or(time, |born| born.max(time))));
            // Another file may have taken its place.
            if born.is_none_or(|born| born < time - SLACK || born > time + SLACK) {
                self.lose_track(time);
            }
        }
    }

    /// A file that is closed must be opened again before it is written, and the listener will hear of that.
    fn forget_closed(&mut self) {
        let Ok(all) = system::processes() else { return };
        self.trace();
        let members = all.into_iter().filter_map(|process| Some((process, system::session_of(process)?)));
        let members: Vec<_> = members.filter(|(_, session)| self.sessions.contains(session)).collect();
        self.sessions = members.iter().map(|&(_, session)| session).collect();
        let holders =
            members.iter().flat_map(|&(process, _)| system::descendants(process).into_iter().chain([process]));
        let held: HashSet<_> = holders.collect::<HashSet<_>>().into_iter().flat_map(system::inodes_in_use).collect();
        self.opened.retain(|inode, time| held.contains(inode) || !is_past(*time));
    }
}
