//! Downloads wheels for `%pip install` in a sandbox, by running pip in the installer's own.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::api::options::{Env, variable};
use crate::config::Config;
use crate::output::shorten;
use crate::process::{Child, Pipes};
use crate::runtime::unblock;
use crate::sandbox::{Policy, environment, grants};

const MAX_READ_BYTES: u64 = 1 << 20;
const MAX_MESSAGE_BYTES: usize = 2000;
pub(super) const RUN_PIP: &str = include_str!("../../../kernels/python/_evalcell/magics/run_pip.py");
const MAX_REQUIREMENTS: usize = 100;
const MAX_REQUIREMENT_BYTES: usize = 200;
const FLAGS: [&str; 6] =
    ["--quiet", "--only-binary=:all:", "--no-cache-dir", "--no-input", "--disable-pip-version-check", "--retries=2"];
/// pip takes a name with such an ending for a file.
const ARCHIVES: [&str; 11] = [".whl", ".zip", ".tar", ".gz", ".tgz", ".bz2", ".tbz", ".xz", ".txz", ".lz", ".tlz"];

/// Dropping the future kills pip.
pub(super) async fn download(config: Arc<Config>, python: PathBuf, requirements: Vec<String>) -> Result<Value, String> {
    let sandbox = config.sandbox().ok_or("there is no sandbox, so run pip itself")?;
    let installer = sandbox.installer.as_ref().ok_or("only the user can allow that, with --allow-install")?;
    let _turn = config.workspace.downloading.lock().await;
    let command = {
        let sandbox = sandbox.clone();
        let env = config.installer_env();
        unblock(move || download_command(&sandbox, &python, &requirements, &env)).await?
    };
    let (child, Pipes { stdout, stderr, .. }) = Child::spawn(command, None).await.map_err(|cause| cause.to_string())?;
    let (exit, stdout, stderr) = tokio::join!(child.gone(), text_of(stdout), text_of(stderr));
    if exit.is_success() {
        return Ok(json!({"wheels": &installer.wheels.to_str(), "cwd": config.workspace.cwd.to_str()}));
    }
    let mut said = config.redactor.of(stdout + &stderr);
    shorten(&mut said, MAX_MESSAGE_BYTES);
    Err(format!("pip, which may take only wheels, ended with {exit}:\n{}", said.trim()))
}

async fn text_of(pipe: impl AsyncRead + Unpin) -> String {
    let mut bytes = Vec::new();
    // What came before a failure is still worth showing.
    let _ = pipe.take(MAX_READ_BYTES).read_to_end(&mut bytes).await;
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The confined command that downloads `requirements` for the kernel's `python`, or why there is none. It blocks.
fn download_command(sandbox: &Policy, python: &Path, requirements: &[String], env: &Env) -> Result<Command, String> {
    let installer = sandbox.installer.as_ref().ok_or("the sandbox has no installer")?;
    if requirements.is_empty() || requirements.len() > MAX_REQUIREMENTS {
        return Err(format!("name from 1 to {MAX_REQUIREMENTS} packages"));
    }
    if let Some(other) = requirements.iter().find(|requirement| !is_plain(requirement)) {
        return Err(format!(
            "`{other:.80}` is no plain requirement; give names, with any extras and versions, and no URL, path or flag"
        ));
    }
    let python = base_interpreter(sandbox, python)
        .ok_or("the kernel's Python is not an installation that cells can't change")?;
    let home = variable(env, "HOME").map(PathBuf::from).or_else(std::env::home_dir).unwrap_or_default();
    let config = variable(env, "XDG_CONFIG_HOME").map_or_else(|| home.join(".config"), PathBuf::from);
    let named = ["PIP_CONFIG_FILE", "PIP_CLIENT_CERT", "NETRC"].map(|name| (name, variable(env, name)));
    let mut settings = vec![config.join("pip/pip.conf"), home.join(".pip/pip.conf"), home.join(".netrc")];
    settings.extend(named.iter().filter_map(|(_, path)| path.clone().map(PathBuf::from)));
    settings.extend(python.ancestors().nth(2).map(|prefix| prefix.join("pip.conf")));
    settings.retain(|path| !sandbox.is_exposed(path));
    settings.extend(settings.iter().flat_map(|file| environment::named_in(file)).collect::<Vec<_>>());

    let mut command = Command::new(&python);
    sandbox
        .for_installer(installer, &settings)
        .confine(&mut command, &[python], &installer.temporary, &[], env)
        .map_err(|error| error.to_string())?;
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
fn base_interpreter(sandbox: &Policy, python: &Path) -> Option<PathBuf> {
    let copied_from = grants::home_of(python).zip(python.file_name()).map(|(home, name)| home.join(name));
    [Some(python.into()), copied_from].into_iter().flatten().filter_map(|path: PathBuf| path.canonicalize().ok()).find(
        |real| {
            let is_python = real.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python"));
            is_python && !sandbox.is_exposed(real) && real.ancestors().nth(2).is_some_and(grants::has_standard_library)
        },
    )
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
