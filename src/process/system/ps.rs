//! Processes, from `ps`, on a system that is neither Linux nor macOS.

use std::io;
use std::process::Command;
use std::time::{Duration, Instant};

use super::{Pid, pid};

fn ps(args: &[&str]) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&Command::new("/bin/ps").args(args).output()?.stdout).into_owned())
}

fn column(process: Pid, name: &str) -> io::Result<String> {
    Ok(ps(&["-o", name, "-p", &process.as_raw_pid().to_string()])?.trim().to_owned())
}

pub(crate) fn processes() -> io::Result<Vec<Pid>> {
    Ok(ps(&["-A", "-o", "pid="])?.lines().filter_map(pid).collect())
}

pub(crate) fn is_alive(process: Pid) -> bool {
    column(process, "stat=").map_or(true, |state| state.starts_with(|state| state != 'Z'))
}

pub(crate) fn parent(process: Pid) -> Option<Pid> {
    pid(&column(process, "ppid=").ok()?)
}

pub(crate) fn resident_bytes(process: Pid) -> io::Result<u64> {
    Ok(column(process, "rss=")?.parse::<u64>().map_or(0, |kib| kib * 1024))
}

pub(crate) fn proportional_bytes(_: Pid) -> Option<u64> {
    None
}

/// A point in the order in which processes start, to the second.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) struct Moment(Instant);

impl Moment {
    pub(crate) fn now() -> Self {
        Self(Instant::now())
    }

    pub(crate) fn of_start(process: Pid) -> Option<Self> {
        Instant::now().checked_sub(Duration::from_secs(column(process, "etimes=").ok()?.parse().ok()?)).map(Self)
    }
}
