//! Makes the environments that a fork shares with its parent work in the fork's copy of the folder.

use std::io::{self, Read, Write};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self, Mode};

use super::root::{Kind, Root, create_file, link_target, names_in};

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_FOLDERS: usize = 64;
/// Tools write to these folders of `node_modules`, so a fork makes its own.
const CACHES: [&str; 5] = [".cache", ".tmp", ".vite", ".vite-temp", ".vitest"];
const IGNORED_BY_GIT: &str = ".git/info/exclude";

fn text_of(root: &Root, path: &Path) -> String {
    root.read(path).and_then(|file| io::read_to_string(file.take(MAX_FILE_BYTES))).unwrap_or_default()
}

fn paths_in(root: &Root, folder: &Path) -> Vec<PathBuf> {
    root.folder(folder).and_then(names_in).into_iter().flatten().flatten().map(|name| folder.join(name)).collect()
}

/// Gives the copy an environment of its parent's, by links.
pub(super) fn share(parent: &Root, copy: &Root, path: &Path) -> io::Result<()> {
    let (folder, name) = copy.place(path, false)?;
    let is_in_modules = path.parent().is_some_and(|above| above.ends_with("node_modules"));
    let is_scope = is_in_modules && (name == ".bin" || name.as_encoded_bytes().starts_with(b"@"));
    match parent.stamp(path)?.map(|stamp| stamp.kind) {
        _ if is_in_modules && CACHES.iter().any(|cache| name == *cache) => Ok(()),
        // A workspace's package is a link to the project's own folder, which must be the copy's.
        Some(Kind::Link) => {
            let target = parent.place(path, false).and_then(|(folder, name)| link_target(folder, name))?;
            Ok(fs::symlinkat(parent.retargeted(&target, copy), folder, name)?)
        }
        Some(Kind::Folder)
            if is_scope || (name == "node_modules" && path.iter().filter(|part| *part == name).count() == 1) =>
        {
            fs::mkdirat(folder, name, Mode::RWXU)?;
            paths_in(parent, path).iter().try_for_each(|inner| share(parent, copy, inner))
        }
        _ => Ok(fs::symlinkat(parent.path.join(path), folder, name)?),
    }
}

/// The folders of the project that editable installs import from. They and `environments` are relative to `root`.
///
/// An install names the parent's folder, so without these a fork's tests would run the parent's code.
pub(super) fn editable_folders(root: &Root, environments: &[PathBuf]) -> Vec<PathBuf> {
    let pythons = environments.iter().flat_map(|environment| paths_in(root, &environment.join("lib")));
    let mut folders = Vec::new();
    for file in pythons.flat_map(|python| paths_in(root, &python.join("site-packages"))) {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        if file.extension() == Some("pth".as_ref()) {
            folders.extend(text_of(root, &file).lines().map(PathBuf::from));
        } else if name.starts_with("__editable__") && name.ends_with("_finder.py") {
            // setuptools maps each package's name to its folder, on one line.
            let text = text_of(root, &file);
            let words = text.lines().filter(|line| line.starts_with("MAPPING")).flat_map(|line| line.split('\''));
            folders.extend(words.filter_map(|word| Some(Path::new(word).parent()?.to_owned())));
        }
    }
    let is_projects = |inner: &&Path| {
        inner.components().all(|part| matches!(part, Component::Normal(_)))
            && !environments.iter().any(|environment| inner.starts_with(environment))
    };
    let inner = folders.iter().filter_map(|folder| folder.strip_prefix(&root.path).ok()).filter(is_projects);
    inner.take(MAX_FOLDERS).map(Path::to_owned).collect()
}

/// In the copy each is a link, which neither its own `.gitignore` nor a rule such as `.venv/` covers.
pub(super) fn hide_from_git(copy: &Root, environments: &[PathBuf]) -> io::Result<()> {
    if environments.is_empty() || copy.folder(".git".as_ref()).is_err() {
        return Ok(());
    }
    let mut rules = Vec::new();
    match copy.read(IGNORED_BY_GIT.as_ref()) {
        Ok(file) => _ = file.take(MAX_FILE_BYTES).read_to_end(&mut rules)?,
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        // The user's rules matter more than ours, so a file that we can't extend stays as it is.
        Err(_) => return Ok(()),
    }
    if rules.len() as u64 == MAX_FILE_BYTES {
        return Ok(());
    }
    for path in environments {
        writeln!(rules, "\n/{}", path.display())?;
    }
    copy.replace(IGNORED_BY_GIT.as_ref(), |folder, name| create_file(folder, name)?.write_all(&rules))
}
