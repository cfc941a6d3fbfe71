//! Ends every kernel if the host dies without a chance to, as by SIGKILL.
//!
//! One shell serves the whole host, for as long as it has a child kernel. `PR_SET_PDEATHSIG`
//! would miss grandchildren, and fires when the spawning thread ends.

use std::io::{self, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustix::process::Pid;

static CURRENT: Mutex<Weak<Watchdog>> = Mutex::new(Weak::new());

struct Watchdog(Mutex<Child>);

/// Keeps one Unix session on the watchdog's list. Drop it before reaping the leader.
pub(super) struct Watched(Arc<Watchdog>, Pid);

pub(super) fn watch(leader: Pid) -> io::Result<Watched> {
    let mut current = CURRENT.lock();
    if let Some(watchdog) = current.upgrade().filter(|watchdog| watchdog.tell("add", leader).is_ok()) {
        return Ok(Watched(watchdog, leader));
    }
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", include_str!("../../kernels/watchdog.sh"), "evalcell-watchdog"]);
    shell.env_clear().env("PATH", "/usr/bin:/bin").current_dir("/");
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    // In a group of its own it outlives a kill of the host's group.
    let watchdog =
        Arc::new(Watchdog(Mutex::new(std::os::unix::process::CommandExt::process_group(&mut shell, 0).spawn()?)));
    watchdog.tell("add", leader)?;
    *current = Arc::downgrade(&watchdog);
    Ok(Watched(watchdog, leader))
}

impl Watchdog {
    fn tell(&self, verb: &str, leader: Pid) -> io::Result<()> {
        let line = format!("{verb} {}\n", leader.as_raw_pid());
        self.0.lock().stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write_all(line.as_bytes())
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        let _ = self.0.tell("remove", self.1);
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
