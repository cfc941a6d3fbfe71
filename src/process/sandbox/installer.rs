//! Downloads wheels for `%pip install`, in a second sandbox that has the network.
//!
//! A cell can plant code, settings and metadata in any folder that it writes. So this one can't even read those:
//! it fills a folder of its own, from which the kernel installs with no network.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use tokio::sync::Mutex;

use super::{Cage, can_change, environment, grants};
use crate::api::options::{Env, variable};

/// How each of the installer's errors begins.
pub(crate) const DOWNLOAD_FAILED: &str = "the packages could not be downloaded";
const RUN_PIP: &str = include_str!("../../../kernels/python/_evalcell/run_pip.py");
const MAX_REQUIREMENTS: usize = 100;
const MAX_REQUIREMENT_BYTES: usize = 200;
const FLAGS: [&str; 6] =
    ["--quiet", "--only-binary=:all:", "--no-cache-dir", "--no-input", "--disable-pip-version-check", "--retries=2"];
/// pip takes a name with such an ending for a file.
const ARCHIVES: [&str; 11] = [".whl", ".zip", ".tar", ".gz", ".tgz", ".bz2", ".tbz", ".xz", ".txz", ".lz", ".tlz"];

#[derive(Debug)]
pub(crate) struct Installer {
    /// The `cwd` of the session that was opened, whose `.venv` its forks use too.
    project: PathBuf,
    wheels: PathBuf,
    temporary: PathBuf,
    /// Held during a download, since a session and its forks share the folder.
    pub(crate) turn: Mutex<()>,
}

impl Installer {
    pub(super) fn new(place: &Path, project: PathBuf) -> io::Result<Self> {
        let make = |name| std::fs::create_dir(place.join(name)).and_then(|()| place.join(name).canonicalize());
        Ok(Self { project, wheels: make("wheels")?, temporary: make("installer")?, turn: Mutex::new(()) })
    }

    pub(crate) fn project(&self) -> &Path {
        &self.project
    }

    pub(crate) fn wheels(&self) -> &Path {
        &self.wheels
    }
}

impl Cage {
    pub(crate) fn installer(&self) -> Option<&Installer> {
        self.installer.as_deref()
    }

    /// The confined command that downloads `requirements` for the kernel's `python`, or why there is none. It blocks.
    pub(crate) fn download_command(
        &self,
        python: &Path,
        requirements: &[String],
        env: &Env,
    ) -> Result<Command, String> {
        let installer = self.installer().ok_or("the sandbox has no installer")?;
        if requirements.is_empty() || requirements.len() > MAX_REQUIREMENTS {
            return Err(format!("name from 1 to {MAX_REQUIREMENTS} packages"));
        }
        if let Some(other) = requirements.iter().find(|requirement| !is_plain(requirement)) {
            return Err(format!(
                "`{other:.80}` is no plain requirement; give names, with any extras and versions, and no URL, path or flag"
            ));
        }
        let python = self
            .base_interpreter(python)
            .ok_or("the kernel's Python is not an installation that cells can't change")?;
        let home = variable(env, "HOME").map(PathBuf::from).or_else(std::env::home_dir).unwrap_or_default();
        let config = variable(env, "XDG_CONFIG_HOME").map_or_else(|| home.join(".config"), PathBuf::from);
        let named = ["PIP_CONFIG_FILE", "PIP_CLIENT_CERT", "NETRC"].map(|name| (name, variable(env, name)));
        let mut settings = vec![config.join("pip/pip.conf"), home.join(".pip/pip.conf"), home.join(".netrc")];
        settings.extend(named.iter().filter_map(|(_, path)| path.clone().map(PathBuf::from)));
        settings.extend(python.ancestors().nth(2).map(|prefix| prefix.join("pip.conf")));
        settings.retain(|path| !can_change(path, &self.exposed));
        settings.extend(settings.iter().flat_map(|file| environment::named_in(file)).collect::<Vec<_>>());
        settings.extend(self.readable.iter().cloned());
        settings.retain(|path| !can_change(path, &self.exposed));
        let cage = Self {
            writable: vec![installer.wheels.clone(), installer.temporary.clone()],
            readable: settings.iter().filter_map(|path| path.canonicalize().ok()).collect(),
            network: true,
            temporary: installer.temporary.clone(),
            installer: None,
            ..self.clone()
        };

        let mut command = Command::new(&python);
        cage.confine(&mut command, &[python], &installer.temporary, None, env).map_err(|error| error.to_string())?;
        for name in env.keys().filter(|name| environment::is_about_network(name)) {
            match variable(env, name) {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command.envs(named.into_iter().filter_map(|(name, value)| Some((name, value?))));
        command.env("HOME", home).env("XDG_CONFIG_HOME", config).current_dir(&installer.temporary);
        command.args(["-I", "-c", RUN_PIP, "download"]).args(FLAGS).arg("--dest").arg(&installer.wheels);
        command.arg("--").args(requirements);
        Ok(command)
    }

    /// The real program behind a virtual environment, which a cell may have made lead anywhere.
    fn base_interpreter(&self, python: &Path) -> Option<PathBuf> {
        let copied_from = grants::home_of(python).zip(python.file_name()).map(|(home, name)| home.join(name));
        [Some(python.into()), copied_from]
            .into_iter()
            .flatten()
            .filter_map(|path: PathBuf| path.canonicalize().ok())
            .find(|real| {
                let is_python = real.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python"));
                is_python
                    && !can_change(real, &self.exposed)
                    && real.ancestors().nth(2).is_some_and(grants::has_standard_library)
            })
    }
}

/// A name, with any extras and versions. Without `/`, `:` and `@` it can't be a path or a URL.
fn is_plain(requirement: &str) -> bool {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "._-[],<>=!~*+ ".contains(letter);
    let name = requirement.split(['[', ' ']).next().unwrap_or_default().to_ascii_lowercase();
    requirement.len() <= MAX_REQUIREMENT_BYTES
        && requirement.starts_with(|first: char| first.is_ascii_alphanumeric())
        && requirement.chars().all(is_allowed)
        && !ARCHIVES.iter().any(|ending| name.ends_with(ending))
}

#[cfg(test)]
mod tests {
    use super::is_plain;

    #[test]
    fn only_names_extras_and_versions_are_plain() {
        for plain in ["pandas", "zope.interface", "httpx[http2,cli]>=0.27,<1", "numpy == 2.*", "torch==2.1+cpu"] {
            assert!(is_plain(plain), "{plain}");
        }
        for other in
            ["", ".", "./a", "a/b", "-r", "--index-url=x", "a @ x", "git+ssh:x", "a-1.whl", "A.TAR.GZ[x]", "a\n-e"]
        {
            assert!(!is_plain(other), "{other}");
        }
    }
}
