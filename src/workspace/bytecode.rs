//! Keeps a Python that a shell or Node starts from running the cached bytecode of a file that has been edited.
//!
//! Python and pytest trust a cache if the file has the same size and was written in the same second. So each cache
//! that can go stale is removed before code that may run Python, and only code that runs Python once writes any.
//! Turning the cache off for good would cost seconds at each import of a package that uv installed.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{AtFlags, Mode, OFlags};

/// The environment variable that keeps Python from writing a cache.
pub(crate) const NO_CACHE: &str = "PYTHONDONTWRITEBYTECODE";
const MAX_FOLDERS: usize = 2000;

pub(crate) fn may_run_python(code: &str) -> bool {
    ["py", "make", "tox", "nox", "uv", "coverage", ".sh"].iter().any(|sign| code.contains(sign))
}

/// Whether shell code starts Python just once, so that no later start in it can meet a cache that it wrote.
pub(crate) fn is_safe_to_write(code: &str) -> bool {
    let words = || code.split(|c: char| c.is_whitespace() || "/;&|(){}`'\"".contains(c));
    let starts = words().filter(|word| word.starts_with("python") || *word == "pytest").count();
    let is_one_start = starts == 1 || (starts == 2 && code.contains(" -m pytest"));
    is_one_start && !words().any(|word| ["for", "while", "until", "xargs", "bash", "sh"].contains(&word))
}

/// Removes each cache beneath `root` whose source is newer, or may yet be edited within its second. It blocks.
pub(crate) fn remove_stale(root: &Path) {
    let mut folders = vec![PathBuf::from(root)];
    let mut next = 0;
    while let Some(folder) = folders.get(next).cloned() {
        next += 1;
        let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
            match &*entry.file_name().to_string_lossy() {
                "__pycache__" => drop(remove_stale_in(&folder)),
                "node_modules" | "site-packages" => {}
                name if name.starts_with('.') || folders.len() == MAX_FOLDERS => {}
                _ => folders.push(entry.path()),
            }
        }
    }
}

fn remove_stale_in(folder: &Path) -> std::io::Result<()> {
    let cache = folder.join("__pycache__");
    // A cell could put a link in its place.
    let opened: OwnedFd =
        rustix::fs::open(&cache, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
    for entry in fs::read_dir(&cache)?.flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let Some((module, _)) = name.split_once('.').filter(|_| Path::new(&name).extension() == Some("pyc".as_ref()))
        else {
            continue;
        };
        let Ok(source) = fs::metadata(folder.join(format!("{module}.py"))) else { continue };
        // A clock's tick can give both the same time.
        let edited = source.modified()?;
        if edited >= entry.metadata()?.modified()? || edited.elapsed().is_ok_and(|age| age < Duration::from_secs(1)) {
            rustix::fs::unlinkat(&opened, &name, AtFlags::empty())?;
        }
    }
    Ok(())
}
