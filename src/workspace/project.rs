//! The project's Python environment, which every kernel and child process has first on its `PATH`.

use std::path::{Path, PathBuf};

use crate::api::options::{Env, Options, variable};
use crate::sandbox::{Policy, visits};

/// Tells a sandbox's installers whose `.venv` takes the packages.
pub(super) const PROJECT: &str = "EVALCELL_PROJECT";

/// The interpreter that the `kernels` option names by its path.
pub(super) fn named_python(options: &Options, cwd: &Path) -> Option<PathBuf> {
    let is_python = |name: &String| ["python", "python3", "py"].contains(&&*name.to_lowercase());
    let command = options.kernels.iter().find(|(name, _)| is_python(name))?.1.command.as_ref()?;
    let program = Path::new(command.words().first().filter(|word| word.contains('/'))?);
    program.file_name()?.to_str()?.starts_with("python").then(|| cwd.join(program))
}

/// The virtual or conda environment that a program is in.
pub(super) fn environment_of(program: &Path) -> Option<&Path> {
    program.parent()?.parent().filter(|top| top.join("pyvenv.cfg").is_file() || top.join("conda-meta").is_dir())
}

/// A workspace, as far as its Python goes.
pub(crate) struct Project<'a> {
    pub(super) cwd: &'a Path,
    pub(super) sandbox: Option<&'a Policy>,
    pub(super) named_python: Option<&'a Path>,
}

impl Project<'_> {
    /// The environment that Python runs in if the user names no interpreter. It blocks briefly.
    pub(crate) fn python_environment(&self, env: &Env) -> Option<PathBuf> {
        let local = (!self.has_layer()).then(|| ".venv".into());
        let folders = [variable(env, "VIRTUAL_ENV"), local, variable(env, "CONDA_PREFIX")];
        let folders = folders.into_iter().flatten().filter(|folder| !folder.is_empty());
        let programs = folders
            .flat_map(|folder| ["bin/python3", "bin/python"].map(|program| self.cwd.join(&folder).join(program)));
        programs.into_iter().find(|path| path.is_file())
    }

    /// Whether `.venv` only adds packages to another environment, as `installers/pip.py` marks it. A sandbox can read
    /// that one only if the kernel runs its interpreter.
    pub(crate) fn has_layer(&self) -> bool {
        self.sandbox.is_some() && self.cwd.join(".venv/evalcell-layer").is_file()
    }

    /// Why `.venv` may not be run: there is no sandbox now, and there has been one that could write to it.
    pub(crate) fn distrust(&self, env: &Env) -> Option<String> {
        let local = self.cwd.join(".venv");
        let is_active = variable(env, "VIRTUAL_ENV").is_some_and(|active| self.cwd.join(active) == local);
        if self.sandbox.is_some() || is_active {
            return None;
        }
        let mark = visits::mark_of(env, &local)?;
        Some(format!(
            "sandboxed cells may have changed {0}, so it is not run outside a sandbox unasked; give --sandbox, or to trust it, \
            activate it, give --python {0}/bin/python, or delete {1}",
            local.display(),
            mark.display()
        ))
    }

    /// The folders to put ahead of those on `PATH`. It blocks briefly.
    pub(super) fn first_on_path(&self, env: &Env) -> Vec<PathBuf> {
        let local = self.cwd.join(".venv/bin");
        let mut folders = Vec::new();
        if let Some(sandbox) = self.sandbox {
            let program = self.named_python.map(Path::to_owned).or_else(|| self.python_environment(env));
            let has_own = program.as_deref().and_then(environment_of).is_some_and(|own| own.starts_with(self.cwd));
            if !has_own && (sandbox.can_install() || self.has_layer()) {
                // They need not be there yet, since an installer makes them.
                folders.extend([local.clone(), sandbox.project.join(".venv/bin")]);
            }
            // For what `npm install --global` and `uv tool install` add.
            folders.extend(sandbox.can_install().then(|| sandbox.temporary.join(".local/bin")));
            folders.push(sandbox.programs.clone());
        }
        let own = match self.named_python {
            Some(program) => environment_of(program).map(|environment| environment.join("bin")),
            None => self.python_environment(env).and_then(|program| Some(program.parent()?.to_owned())),
        };
        folders.extend(own.filter(|own| *own != local || self.named_python.is_some() || self.distrust(env).is_none()));
        folders
    }
}
