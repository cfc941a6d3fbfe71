//! Processes, from `ps`, on a system that is neither Linux nor macOS.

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
