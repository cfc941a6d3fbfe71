//! What the system says about processes.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod source;

use std::collections::HashSet;

use rustix::process::Pid;

pub(crate) use self::source::{
    Moment, children, holders_among, inodes_in_use, is_alive, lock_out_others, mapped_paths, open_paths, parent,
    paths_open_in, processes, proportional_bytes, resident_bytes,
};
#[cfg(target_os = "linux")]
pub(crate) use self::source::{Reserve, has_pending_signal, last_id, process_of, started_count};

/// A process's descriptor of a file.
#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux tells of them"))]
pub(crate) struct Holder {
    pub(crate) process: Pid,
    pub(crate) path: std::path::PathBuf,
    pub(crate) inode: u64,
    pub(crate) writes: bool,
    pub(crate) appends: bool,
    pub(crate) has_lock: bool,
    /// A descriptor of our own that shares a writer's position, if the system allows that.
    pub(crate) shared: Option<std::fs::File>,
}

/// The descriptors that any of the user's processes has of a wanted file.
pub(crate) fn holders(is_wanted: impl Fn(&std::path::Path) -> bool) -> Vec<Holder> {
    holders_among(processes().unwrap_or_default(), is_wanted)
}

/// The Unix session of a process, and those of its ancestors, the nearest first.
#[cfg(target_os = "linux")]
pub(crate) fn sessions_above(process: Pid) -> impl Iterator<Item = Pid> {
    const MAX_ANCESTORS: usize = 256;
    std::iter::successors(Some(process), |&pid| parent(pid)).take(MAX_ANCESTORS).filter_map(session_of)
}

/// A process that starts or changes its parent meanwhile may be missed.
pub(crate) fn descendants(process: Pid) -> Vec<Pid> {
    let mut parents = None;
    let mut found = vec![process];
    let mut seen = HashSet::from([process]);
    let mut next = 0;
    while let Some(&pid) = found.get(next) {
        next += 1;
        let own = children(pid).unwrap_or_else(|| {
            let read_all = || processes().into_iter().flatten().map(|pid| (pid, parent(pid))).collect::<Vec<_>>();
            let all = parents.get_or_insert_with(read_all).iter();
            all.filter(|(_, parent)| *parent == Some(pid)).map(|(child, _)| *child).collect()
        });
        found.extend(own.into_iter().filter(|&child| seen.insert(child)));
    }
    found.split_off(1)
}

#[allow(unsafe_code)]
pub(crate) fn session_of(process: Pid) -> Option<Pid> {
    // SAFETY: the call takes and returns plain integers. rustix's `getsid` can't stand in, as it
    // assumes a result that is not 0, which is what kernel threads have.
    Pid::from_raw(unsafe { libc::getsid(process.as_raw_pid()) }.max(0))
}

#[allow(unsafe_code)]
pub(crate) fn group_of(process: Pid) -> Option<Pid> {
    // SAFETY: as for `session_of`.
    Pid::from_raw(unsafe { libc::getpgid(process.as_raw_pid()) }.max(0))
}
