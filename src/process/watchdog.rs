//! Ends every kernel, and removes their temporary folders, if the host dies without a chance to, as by SIGKILL.
//!
//! One shell serves the whole host, for as long as it has either. `PR_SET_PDEATHSIG`
//! would miss grandchildren, and fires when the spawning thread ends.

use std::io::{self, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustix::process::Pid;

static CURRENT: Mutex<Weak<Watchdog>> = Mutex::new(Weak::new());

struct Watchdog(Mutex<Child>);

/// Keeps one Unix session or folder on the watchdog's list. It has the line that takes that off again.
pub(super) struct Watched(Arc<Watchdog>, String);

/// Drop the result before reaping the leader.
pub(super) fn watch(leader: Pid) -> io::Result<Watched> {
    let id = leader.as_raw_pid();
    Ok(Watched(tell(&format!("add {id}\n"))?, format!("remove {id}\n")))
}

pub(super) fn watch_folder(path: &Path) -> io::Result<Watched> {
    // The script takes no id below 2.
    static NEXT_ID: AtomicU64 = AtomicU64::new(2);
    let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
    // The script would read any other as a different path.
    let is_plain = |text: &&str| path.is_absolute() && !text.contains('\n') && text.trim() == *text;
    let path = path.to_str().filter(is_plain).ok_or(io::ErrorKind::InvalidFilename)?;
    Ok(Watched(tell(&format!("folder {id} {path}\n"))?, format!("forget {id}\n")))
}

/// Starts the watchdog if need be.
fn tell(line: &str) -> io::Result<Arc<Watchdog>> {
    let mut current = CURRENT.lock();
    if let Some(watchdog) = current.upgrade().filter(|watchdog| watchdog.tell(line).is_ok()) {
        return Ok(watchdog);
    }
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", include_str!("../../kernels/watchdog.sh"), "evalcell-watchdog"]);
    shell.env_clear().env("PATH", "/usr/bin:/bin").current_dir("/");
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    // In a group of its own it outlives a kill of the host's group.
    let watchdog =
        Arc::new(Watchdog(Mutex::new(std::os::unix::process::CommandExt::process_group(&mut shell, 0).spawn()?)));
    watchdog.tell(line)?;
    *current = Arc::downgrade(&watchdog);
    Ok(watchdog)
}

impl Watchdog {
    fn tell(&self, line: &str) -> io::Result<()> {
        self.0.lock().stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write_all(line.as_bytes())
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        let _ = self.0.tell(&self.1);
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // Its list is empty. A fork of the host may hold its input open, so don't wait for that.
        let shell = self.0.get_mut();
        let _ = shell.kill();
        let _ = shell.wait();
    }
}
