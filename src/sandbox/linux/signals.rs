//! Keeps signals inside the sandbox where Landlock can't.
//!
//! A process may signal those of its own Unix session, and their descendants. All of those are inside.

use rustix::io::Errno;
use rustix::process::Pid;

use super::call::Call;
use crate::process::system;

/// The target is in a register, so the caller can't change it afterwards.
pub(super) fn judge(call: &Call) -> Result<(), Errno> {
    let session = system::session_of(call.thread()?).ok_or(Errno::PERM)?;
    let target = call.int(if call.number() == libc::SYS_fcntl { 2 } else { 0 });
    let process = match target {
        // The caller's own group, or for `fcntl` nobody.
        0 => return Ok(()),
        -1 | i32::MIN => return Err(Errno::PERM),
        // A group lies within one session, so one member speaks for all.
        ..0 => system::processes()
            .map_err(|_| Errno::PERM)?
            .into_iter()
            .find(|&pid| system::group_of(pid) == Pid::from_raw(-target)),
        1.. => Pid::from_raw(target),
    };
    let process =
        process.filter(|&pid| system::session_of(pid).is_some() || system::is_alive(pid)).ok_or(Errno::SRCH)?;
    if system::sessions_above(process).any(|each| each == session) { Ok(()) } else { Err(Errno::PERM) }
}
