//! What the test programs share: which interpreters are here, and what processes are.

use std::fs;
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// Those whose cells have values.
pub const KERNELS: [&str; 4] = ["quickjs", "python", "node", "bun"];

/// A test that needs a missing kernel, MCP server or Python package is ignored, unless the full run asks for all.
pub fn is_missing(need: &str) -> bool {
    // One interpreter lists all packages, and only if a selected test needs any.
    static PACKAGES: LazyLock<String> = LazyLock::new(|| {
        let list = "import pkgutil; print(*(module.name for module in pkgutil.iter_modules()))";
        let listed = Command::new("python3").args(["-c", list]).output();
        listed.map(|output| String::from_utf8_lossy(&output.stdout).into()).unwrap_or_default()
    });
    std::env::var_os("EVALCELL_REQUIRE_ALL").is_none()
        && match need {
            "quickjs" => false,
            "python" => which::which("python3").is_err(),
            "node" | "bun" | "bash" | "tsc" => which::which(need).is_err(),
            _ if need.starts_with("mcp-server-") => which::which(need).is_err(),
            _ => !PACKAGES.split_whitespace().any(|name| name == need),
        }
}

pub struct Process {
    pub pid: u32,
    pub parent: u32,
    pub session: u32,
    pub is_zombie: bool,
}

pub fn processes() -> Vec<Process> {
    let read = |entry: std::io::Result<fs::DirEntry>| {
        let stat = fs::read_to_string(entry.ok()?.path().join("stat")).ok()?;
        let pid = stat.split(' ').next()?.parse().ok()?;
        let fields = stat.rsplit_once(") ")?.1.split(' ').collect::<Vec<_>>();
        Some(Process {
            pid,
            parent: fields[1].parse().ok()?,
            session: fields[3].parse().ok()?,
            is_zombie: fields[0] == "Z",
        })
    };
    fs::read_dir("/proc").unwrap().filter_map(read).collect()
}

/// For what gives no event to wait on.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(20);
    while !holds() {
        assert!(Instant::now() < deadline, "never came true: {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn kill(pid: u32, signal: rustix::process::Signal) {
    assert!(pid > 1);
    rustix::process::kill_process(rustix::process::Pid::from_raw(pid.try_into().unwrap()).unwrap(), signal).unwrap();
}
