//! Small programs that come first on a sandbox's `PATH`, and lead installers to the project's environment.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::api::options::{Env, variable};

/// Runs pip, in the project's `.venv` if Python's own environment takes no packages.
pub(crate) const PIP: &str = include_str!("../../kernels/installers/pip.py");
pub(super) const MODULES: &str = "python";
const WRAPPER: &str = include_str!("../../kernels/installers/wrapper.sh");

/// Fills `folder`, and returns the folder of programs in it. `python` is one that the user has named. It blocks.
pub(super) fn write(
    folder: &Path,
    python: Option<&Path>,
    installs: bool,
    user: &Env,
    env: &mut Env,
) -> io::Result<PathBuf> {
    let programs = folder.join("bin");
    fs::create_dir(&programs)?;
    if let Some(python) = python {
        // A virtual environment would not know itself through a link, so this is for any other Python.
        ["python", "python3"].iter().try_for_each(|name| symlink(python, programs.join(name)))?;
    }
    if !installs {
        return Ok(programs);
    }
    let is_on_path = |name: &&str| which::which_in(name, variable(user, "PATH"), "/").is_ok();
    for name in ["uv", "bun", "bunx"].into_iter().filter(is_on_path).chain(["pip", "pip3"]) {
        fs::write(programs.join(name), WRAPPER)?;
        fs::set_permissions(programs.join(name), Permissions::from_mode(0o755))?;
    }
    // For `python -m pip`.
    let modules = folder.join(MODULES);
    fs::create_dir(&modules)?;
    fs::write(modules.join("pip.py"), PIP)?;
    let paths = [Some(modules.display().to_string()), env.get("PYTHONPATH").cloned().flatten()];
    env.insert("PYTHONPATH".into(), Some(paths.into_iter().flatten().collect::<Vec<_>>().join(":")));
    Ok(programs)
}
