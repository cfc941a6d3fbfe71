//! Processes, from `/proc`.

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
