//! Lets the programs on the user's `PATH` run, by granting their installations and not what lies beside those.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::grants;
use super::links::{self, can_change};
use crate::api::options::{Env, variable};

const MAX_PROGRAMS: usize = 2000;
/// A file that marks a kind of installation, and the folders that it has beside the usual ones.
const KINDS: [(&str, &str); 4] = [
    ("release", "release conf jmods"),
    ("go.env", "go.env VERSION pkg src"),
    ("tools/image", "tools"),
    ("bin/m2.conf", "boot conf/logging"),
];
/// Managers that keep their toolchains in the home folder, which a sandbox replaces. Each has the variable that says
/// where, the usual place, and the parts to grant.
const MANAGERS: [(&str, &str, &str); 5] = [
    ("RUSTUP_HOME", ".rustup", "toolchains settings.toml"),
    ("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python", "."),
    ("VOLTA_HOME", ".volta", "bin tools layout.v4"),
    ("ASDF_DATA_DIR", ".asdf", "installs plugins shims"),
    ("MISE_DATA_DIR", ".local/share/mise", "installs shims"),
];
/// They name an installation, whose `bin` need not be on `PATH`.
const HOMES: [&str; 4] = ["JAVA_HOME", "GOROOT", "VIRTUAL_ENV", "CONDA_PREFIX"];

#[derive(Default)]
pub(super) struct Tools {
    pub(super) readable: Vec<PathBuf>,
    pub(super) env: Env,
}

impl Tools {
    /// `python` is the interpreter that the user has named, if any. It blocks briefly.
    pub(super) fn find(user: &Env, python: Option<&Path>, cwd: &Path, exposed: &[PathBuf]) -> Self {
        let home = PathBuf::from(variable(user, "HOME").unwrap_or_default());
        let mut tools = Self::default();
        let mut folders: BTreeSet<_> = std::env::split_paths(&variable(user, "PATH").unwrap_or_default()).collect();
        folders.extend(HOMES.iter().filter_map(|name| Some(Path::new(&variable(user, name)?).join("bin"))));
        let is_new = |path: &Path| path.is_absolute() && !grants::is_system(path) && !can_change(path, exposed);
        for folder in folders.iter().filter(|folder| is_new(folder) && holds_only_programs(folder, &home)) {
            tools.add_folder(folder, cwd);
            if folder.ends_with(".bin") {
                continue;
            }
            // As pipx and `uv tool` make them.
            let entries = folder.read_dir().into_iter().flatten().flatten().take(MAX_PROGRAMS);
            let links =
                entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())).map(|entry| entry.path());
            let is_near = |link: &PathBuf| link.read_link().is_ok_and(|target| target.parent() == Some(Path::new("")));
            let targets = links
                .filter(|link| !is_near(link) && !leads_through(link, exposed))
                .filter_map(|link| link.canonicalize().ok());
            let targets: BTreeSet<_> = targets.filter(|target| is_new(target) && is_program(target)).collect();
            let installations: BTreeSet<_> =
                targets.iter().filter_map(|target| target.parent()).filter(|folder| folder.ends_with("bin")).collect();
            for folder in installations {
                tools.add_folder(folder, cwd);
            }
            tools.readable.extend(targets);
        }
        if let Some(python) = python.filter(|python| is_new(python)) {
            tools.readable.extend(grants::interpreter(python, false, cwd));
        }
        for (name, usual, parts) in MANAGERS {
            let place = variable(user, name).map_or_else(|| home.join(usual), PathBuf::from);
            if place.is_dir() && is_new(&place) {
                tools.readable.extend(parts.split(' ').map(|part| place.join(part)));
                tools.env.insert(name.into(), Some(place.display().to_string()));
            }
        }
        Self { readable: Self::real_paths(&tools.readable, exposed), ..tools }
    }

    /// Those that exist, with no link in them, and with none that another covers. It blocks briefly.
    pub(super) fn real_paths(paths: &[PathBuf], exposed: &[PathBuf]) -> Vec<PathBuf> {
        let present = paths.iter().collect::<BTreeSet<_>>().into_iter().filter(|path| path.exists());
        let real: BTreeSet<_> = present.filter_map(|path| links::resolve(path, exposed).ok()).collect();
        let is_covered = |path: &Path| path.ancestors().skip(1).any(|above| real.contains(above));
        real.iter().filter(|path| !is_covered(path)).cloned().collect()
    }

    fn add_folder(&mut self, folder: &Path, cwd: &Path) {
        self.readable.push(folder.into());
        // It also finds a virtual environment's base, and a version manager behind its shims.
        self.readable.extend(grants::interpreter(&folder.join("python3"), false, cwd));
        let Some(prefix) = folder.parent() else { return };
        if folder.ends_with("node_modules/.bin") {
            self.readable.push(prefix.into());
        } else if folder.ends_with("bin") {
            let kinds = KINDS.iter().filter(|(mark, _)| prefix.join(mark).exists());
            self.readable.extend(kinds.flat_map(|(_, parts)| parts.split(' ')).map(|part| prefix.join(part)));
        }
    }
}

/// Some users have their home folder on `PATH`, or `/tmp`.
fn holds_only_programs(folder: &Path, home: &Path) -> bool {
    let Ok(real) = folder.canonicalize() else { return false };
    let is_shared = real.metadata().is_ok_and(|about| about.permissions().mode() & 0o1000 != 0);
    !is_shared && !home.canonicalize().unwrap_or("/".into()).starts_with(real)
}

fn is_program(file: &Path) -> bool {
    file.metadata().is_ok_and(|about| about.is_file() && about.permissions().mode() & 0o111 != 0)
}

/// A link to a project's own program, as `npm link` makes, leads wherever a cell wants.
fn leads_through(link: &Path, exposed: &[PathBuf]) -> bool {
    links::resolve(link, exposed).is_err()
}
