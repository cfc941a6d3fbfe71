//! Processes, from libproc. The memory gauge asks a hundred times a second, which is too often for `ps`.
#![allow(unsafe_code)]

use std::io;
use std::mem::MaybeUninit;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::Pid;

pub(crate) fn processes() -> io::Result<Vec<Pid>> {
    // SAFETY: with no buffer, the call only gives a count.
    let count = unsafe { libc::proc_listallpids(std::ptr::null_mut(), 0) };
    // More may start meanwhile.
    let mut ids = vec![0; usize::try_from(count).unwrap_or(0) + 256];
    let bytes = size_of_val(&*ids).try_into().unwrap_or(0);
    // SAFETY: the call writes at most `bytes` to the buffer, which has that many.
    if unsafe { libc::proc_listallpids(ids.as_mut_ptr().cast(), bytes) } <= 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(ids.into_iter().filter_map(|id: i32| Pid::from_raw(id.max(0))).collect())
}

fn about(process: Pid) -> Option<libc::proc_bsdinfo> {
    let mut info = MaybeUninit::<libc::proc_bsdinfo>::zeroed();
    let bytes = size_of_val(&info).try_into().ok()?;
    // SAFETY: the call writes at most `bytes` to the structure, which has only integers and starts as zeros.
    unsafe {
        let written =
            libc::proc_pidinfo(process.as_raw_pid(), libc::PROC_PIDTBSDINFO, 0, info.as_mut_ptr().cast(), bytes);
        (written == bytes).then(|| info.assume_init())
    }
}

pub(crate) fn is_alive(process: Pid) -> bool {
    about(process).is_some_and(|info| info.pbi_status != libc::SZOMB)
}

pub(crate) fn parent(process: Pid) -> Option<Pid> {
    Pid::from_raw(about(process)?.pbi_ppid.try_into().ok()?)
}

/// The footprint, which has compressed pages and not those that files back.
#[expect(clippy::unnecessary_wraps, reason = "other systems can fail")]
pub(crate) fn resident_bytes(process: Pid) -> io::Result<u64> {
    let mut usage = MaybeUninit::<libc::rusage_info_v0>::zeroed();
    // SAFETY: the structure is the one that this flavour writes, has only integers, and starts as zeros.
    unsafe {
        libc::proc_pid_rusage(process.as_raw_pid(), libc::RUSAGE_INFO_V0, usage.as_mut_ptr().cast());
        Ok(usage.assume_init().ri_phys_footprint)
    }
}

pub(crate) fn proportional_bytes(_: Pid) -> Option<u64> {
    None
}

/// A point in the order in which processes start.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) struct Moment(SystemTime);

impl Moment {
    pub(crate) fn now() -> Self {
        Self(SystemTime::now())
    }

    pub(crate) fn of_start(process: Pid) -> Option<Self> {
        let info = about(process)?;
        Some(Self(
            UNIX_EPOCH + Duration::from_secs(info.pbi_start_tvsec) + Duration::from_micros(info.pbi_start_tvusec),
        ))
    }
}

/// `None`, since any file may be open.
pub(crate) fn open_paths(_: &std::path::Path) -> Option<std::collections::HashSet<std::path::PathBuf>> {
    None
}

/// No kernel has checkpoints here, whose memory would have to agree with a mapped file.
pub(crate) fn mapped_paths(_: Pid) -> Vec<std::path::PathBuf> {
    Vec::new()
}

/// Likewise.
pub(crate) fn paths_open_in(_: Pid) -> Vec<std::path::PathBuf> {
    Vec::new()
}

/// No sandbox's writes are followed here.
pub(crate) fn inodes_in_use(_: Pid) -> Vec<u64> {
    Vec::new()
}

/// Connections are not followed here.
#[allow(clippy::unnecessary_wraps, reason = "it can fail on Linux")]
pub(crate) fn lock_out_others(_: &std::fs::File, _: Option<i32>) -> std::io::Result<()> {
    Ok(())
}

/// None are known here.
pub(crate) fn holders_among(_: Vec<Pid>, _: impl Fn(&std::path::Path) -> bool) -> Vec<super::Holder> {
    Vec::new()
}

pub(crate) fn children(_: Pid) -> Option<Vec<Pid>> {
    None
}
