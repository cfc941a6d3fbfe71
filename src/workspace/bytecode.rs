//! Keeps a Python that a shell or Node starts from running the cached bytecode of a file that has been edited.
//!
//! Python and pytest trust a cache if the file has the same size and was written in the same second. So such caches
//! are removed before code that may run Python, and code that edits Python files itself writes none. Turning the
//! cache off for good would cost seconds at each import of a package that uv installed.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags};

/// The environment variable that keeps Python from writing a cache.
pub(crate) const NO_CACHE: &str = "PYTHONDONTWRITEBYTECODE";
const MAX_FOLDERS: usize = 2000;

pub(crate) fn may_run_python(code: &str) -> bool {
    ["py", "make", "tox", "nox", "uv", "coverage", ".sh"].iter().any(|sign| code.contains(sign))
}

/// Whether shell code looks as if it writes to a Python file.
pub(crate) fn may_edit_source(code: &str) -> bool {
    const EDITORS: [&str; 9] = ["sed", "perl", "tee", "cp", "mv", "patch", "apply", "checkout", "stash"];
    let is_target = |after: &str| after.split_whitespace().next().is_some_and(|file| file.contains(".py"));
    let mut words = code.split(|c: char| !c.is_ascii_alphanumeric());
    code.split('>').skip(1).any(is_target) || (code.contains("py") && words.any(|word| EDITORS.contains(&word)))
}

/// Removes each cache beneath `root` that is no newer than its source. It blocks.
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
        if source.modified()? >= entry.metadata()?.modified()? {
            rustix::fs::unlinkat(&opened, &name, AtFlags::empty())?;
        }
    }
    Ok(())
}
