//! What the system says about processes: from `/proc` on Linux, and elsewhere from `ps`.

use rustix::process::Pid;

pub(super) use self::source::{is_alive, parent, processes, proportional_bytes, resident_bytes};

fn pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.trim().parse::<i32>().ok()?.max(0))
}

#[allow(unsafe_code)]
pub(super) fn session_of(process: Pid) -> Option<Pid> {
    // SAFETY: the call takes and returns plain integers. rustix's `getsid` can't stand in, as it
    // assumes a result that is not 0, which is what kernel threads have.
    Pid::from_raw(unsafe { libc::getsid(process.as_raw_pid()) }.max(0))
}

#[cfg(target_os = "linux")]
mod source {
    use std::fs;

    use super::{Pid, pid};

    pub(crate) fn processes() -> Vec<Pid> {
        fs::read_dir("/proc").into_iter().flatten().filter_map(|entry| pid(entry.ok()?.file_name().to_str()?)).collect()
    }

    fn read(process: Pid, file: &str) -> Option<String> {
        // A process may give itself a name that is not UTF-8.
        Some(String::from_utf8_lossy(&fs::read(format!("/proc/{}/{file}", process.as_raw_pid())).ok()?).into_owned())
    }

    fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
        text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next())
    }

    /// Pages that files back are left out, since the system can drop them.
    fn bytes(text: &str, fields: [&str; 2]) -> Option<u64> {
        fields.into_iter().map(|name| Some(field(text, name)?.parse::<u64>().ok()? * 1024)).sum()
    }

    pub(crate) fn is_alive(process: Pid) -> bool {
        read(process, "status").is_some_and(|text| {
            !matches!(field(&text, "State:"), Some("Z" | "X")) || field(&text, "Threads:").is_some_and(|n| n != "1")
        })
    }

    pub(crate) fn parent(process: Pid) -> Option<Pid> {
        pid(field(&read(process, "status")?, "PPid:")?)
    }

    pub(crate) fn resident_bytes(process: Pid) -> u64 {
        read(process, "status").and_then(|text| bytes(&text, ["RssAnon:", "RssShmem:"])).unwrap_or(0)
    }

    pub(crate) fn proportional_bytes(process: Pid) -> Option<u64> {
        bytes(&read(process, "smaps_rollup")?, ["Pss_Anon:", "Pss_Shmem:"])
    }
}

#[cfg(not(target_os = "linux"))]
mod source {
    use std::process::Command;

    use super::{Pid, pid};

    fn ps(args: &[&str]) -> String {
        Command::new("/bin/ps")
            .args(args)
            .output()
            .map(|ran| String::from_utf8_lossy(&ran.stdout).into_owned())
            .unwrap_or_default()
    }

    fn column(process: Pid, name: &str) -> String {
        ps(&["-o", name, "-p", &process.as_raw_pid().to_string()]).trim().to_owned()
    }

    pub(crate) fn processes() -> Vec<Pid> {
        ps(&["-A", "-o", "pid="]).lines().filter_map(pid).collect()
    }

    pub(crate) fn is_alive(process: Pid) -> bool {
        column(process, "stat=").starts_with(|state| state != 'Z')
    }

    pub(crate) fn parent(process: Pid) -> Option<Pid> {
        pid(&column(process, "ppid="))
    }

    pub(crate) fn resident_bytes(process: Pid) -> u64 {
        column(process, "rss=").parse::<u64>().map_or(0, |kib| kib * 1024)
    }

    pub(crate) fn proportional_bytes(_: Pid) -> Option<u64> {
        None
    }
}
