//! Processes that are not kernels, such as our own servers, and questions about the machine.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::Duration;

use rustix::process::Pid;

/// A plain child process, with no watchdog and no tree of its own.
pub(crate) struct Helper {
    child: Child,
    is_daemon: bool,
}

impl Helper {
    /// Starts a child that is killed when this is dropped.
    pub(crate) fn piped(command: &mut Command) -> io::Result<(Self, ChildStdin, ChildStdout)> {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (stdin, stdout) = child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        Ok((Self { child, is_daemon: false }, stdin, stdout))
    }

    /// Starts a child that outlives this process, and gets none of the terminal's signals.
    #[allow(unsafe_code)]
    pub(crate) fn daemon(command: &mut Command) -> io::Result<Self> {
        // A caller that waits for the end of a pipe that it passed in would wait for the daemon too.
        let names = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten().map(|entry| entry.file_name());
        for number in names.filter_map(|name| name.to_str()?.parse().ok()).filter(|&number: &i32| number > 2) {
            // SAFETY: the call takes plain integers, and only sets a flag.
            unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
        // SAFETY: between fork and exec the closure makes one system call.
        unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
        let child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        Ok(Self { child, is_daemon: true })
    }

    /// Whether it succeeded, once it has ended.
    pub(crate) fn result(&mut self) -> io::Result<Option<bool>> {
        Ok(self.child.try_wait()?.map(|status| status.success()))
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        if !self.is_daemon {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

/// Runs a brief command to its end, and returns what it wrote to stderr.
pub(crate) fn complaints_of(command: &mut Command) -> String {
    let output = command.stdin(Stdio::null()).output();
    output.map(|output| String::from_utf8_lossy(&output.stderr).into_owned()).unwrap_or_default()
}

/// Runs a brief command, and returns what it printed. It is killed if it fails to end within `limit`.
pub(crate) fn output_within(command: &mut Command, limit: Duration) -> Option<Vec<u8>> {
    const MAX_BYTES: u64 = 1 << 20;
    let (_helper, _, stdout) = Helper::piped(command.stderr(Stdio::null())).ok()?;
    let (done, printed) = std::sync::mpsc::channel();
    let read = move || {
        let mut bytes = Vec::new();
        done.send(stdout.take(MAX_BYTES).read_to_end(&mut bytes).map(|_| bytes))
    };
    std::thread::Builder::new().name("evalcell-output".into()).spawn(read).ok()?;
    printed.recv_timeout(limit).ok()?.ok()
}

/// Runs `work` in a new process, which shares this one's memory and descriptors but can change its own namespaces.
///
/// This thread waits meanwhile, so nothing is copied.
///
/// # Safety
/// As between fork and exec, it may only make system calls.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
pub(crate) unsafe fn in_child<T, F: FnMut() -> io::Result<T>>(work: F) -> io::Result<T> {
    use std::mem::MaybeUninit;

    const STACK_BYTES: usize = 256 << 10;

    extern "C" fn run<T, F: FnMut() -> io::Result<T>>(job: *mut libc::c_void) -> libc::c_int {
        // SAFETY: it points to the pair below, whose thread waits until this process has ended.
        let (work, result) = unsafe { &mut *job.cast::<(F, Option<io::Result<T>>)>() };
        *result = Some(work());
        0
    }

    let mut job: (F, Option<io::Result<T>>) = (work, None);
    let mut stack = Vec::<u128>::with_capacity(STACK_BYTES / size_of::<u128>());
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    let (mut all, mut old) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_FILES | libc::SIGCHLD;
    // SAFETY: the stack and the job outlast the child. With all signals blocked, none of the host's handlers runs in it.
    let (child, cause) = unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), old.as_mut_ptr());
        let child = libc::clone(run::<T, F>, top.cast(), flags, (&raw mut job).cast());
        let cause = io::Error::last_os_error();
        libc::pthread_sigmask(libc::SIG_SETMASK, old.as_ptr(), std::ptr::null_mut());
        (child, cause)
    };
    let child = Pid::from_raw(child.max(0)).ok_or(cause)?;
    let _ = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(child), rustix::process::WaitOptions::empty()));
    job.1.unwrap_or_else(|| Err(io::Error::other("the process was killed")))
}

/// A zombie is not running.
pub(crate) fn is_running(pid: u64) -> bool {
    pid.try_into().ok().and_then(Pid::from_raw).is_some_and(super::system::is_alive)
}

/// The memory of the machine, or of the container if that has less.
pub(crate) fn machine_memory() -> Option<u64> {
    #[cfg(target_os = "linux")]
    {
        let system = rustix::system::sysinfo();
        let limits = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
        let limits = limits.into_iter().filter_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok());
        limits.chain([(system.totalram as u64).saturating_mul(system.mem_unit.into())]).min()
    }
    #[cfg(not(target_os = "linux"))]
    {
        let said = Command::new("/usr/sbin/sysctl").args(["-n", "hw.memsize"]).output().ok()?.stdout;
        String::from_utf8(said).ok()?.trim().parse().ok()
    }
}
