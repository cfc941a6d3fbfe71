//! Which template a session needs, and whether its sandbox allows one.
//!
//! A template is in no sandbox, so it must run nothing that a sandboxed cell could have written.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::process::output_within;
use crate::sandbox::visits;
use crate::workspace::project::PROJECT;
use crate::workspace::wish::{Site, Wish};

const PROBE_LIMIT: Duration = Duration::from_secs(10);

/// Sessions with equal keys share a template.
#[derive(Clone, PartialEq)]
pub(super) struct Key {
    program: PathBuf,
    settings: serde_json::Value,
    /// The variables that are not one session's own.
    env: BTreeMap<String, String>,
    is_sandboxed: bool,
}

pub(super) struct Recipe {
    pub(super) site: Site,
    pub(super) wish: Wish,
    pub(super) key: Key,
    /// The variables that only this session's copy gets.
    pub(super) own_env: BTreeMap<String, String>,
    /// The folder that its `PYTHONPATH` has ahead of the template's.
    pub(super) own_modules: Option<String>,
}

fn refusal(path: &Path) -> io::Error {
    io::Error::other(format!("sandboxed cells can change {}, or could", path.display()))
}

impl Recipe {
    /// It blocks briefly.
    pub(super) fn new(mut site: Site, wish: Wish) -> io::Result<Self> {
        let all = std::mem::take(&mut site.env).into_iter();
        let all = all.map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let all: BTreeMap<_, _> =
            all.collect::<Option<_>>().ok_or_else(|| io::Error::other("a variable is not UTF-8"))?;
        let sandbox = site.sandbox.as_deref();
        let is_own = |name: &str| {
            ["PWD", "TMPDIR", PROJECT].contains(&name) || sandbox.is_some_and(|sandbox| sandbox.is_own_variable(name))
        };
        let (mut own_env, mut env): (BTreeMap<_, _>, BTreeMap<_, _>) =
            all.into_iter().partition(|(name, _)| is_own(name));
        let mut own_modules = None;
        if let Some(sandbox) = sandbox {
            if site.has_layer {
                return Err(io::Error::other("the sandbox has packages of its own"));
            }
            if !sandbox.has_plain_home()
                || ["HOME", "TMPDIR"].iter().any(|name| own_env.get(*name).map(Path::new) != Some(&sandbox.temporary))
            {
                return Err(io::Error::other("the sandbox's home may have settings"));
            }
            if let Some(path) = env.get_mut("PATH") {
                own_env.insert("PATH".into(), path.clone());
                let is_shared =
                    |folder: &&str| Path::new(folder) != sandbox.programs && !sandbox.can_change(folder.as_ref());
                *path = path.split(':').filter(is_shared).collect::<Vec<_>>().join(":");
            }
            let modules = sandbox.installer_modules().display().to_string();
            if let Some(rest) = env.get("PYTHONPATH").and_then(|path| path.strip_prefix(&modules)).map(str::to_owned) {
                own_env.extend(env.remove_entry("PYTHONPATH"));
                env.extend(rest.strip_prefix(':').map(|rest| ("PYTHONPATH".into(), rest.into())));
                own_modules = Some(modules);
            }
            // A library may load code from wherever a variable points.
            let values = env.iter().filter(|(name, _)| *name != "PATH").flat_map(|(_, value)| value.split(':'));
            let mut paths = values.map(Path::new).filter(|path| path.is_absolute()).chain([&*wish.program]);
            if let Some(path) = paths.find(|path| sandbox.can_change(path)) {
                return Err(refusal(path));
            }
        }
        let key = Key {
            program: wish.program.clone(),
            settings: wish.settings.clone(),
            env,
            is_sandboxed: sandbox.is_some(),
        };
        Ok(Self { site, wish, key, own_env, own_modules })
    }

    /// Runs the interpreter with stand-ins for a session's folders, which it makes in `folder`. It blocks briefly.
    pub(super) fn command(&self, folder: &Path, args: &[&str]) -> io::Result<Command> {
        let mut command = Command::new(&self.key.program);
        command.args(args).env_clear().envs(&self.key.env).current_dir(folder.join("work"));
        for (name, place) in [("PWD", "work"), ("HOME", "home"), ("TMPDIR", "tmp")] {
            std::fs::create_dir_all(folder.join(place))?;
            // With no sandbox the home is the user's, whose settings the imports must find.
            command.envs((name != "HOME" || self.key.is_sandboxed).then(|| (name, folder.join(place))));
        }
        Ok(command)
    }

    /// Fails unless the interpreter can be run outside the sandbox. Returns the paths that it depends on. It blocks.
    pub(super) fn check_interpreter(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        let program = &self.key.program;
        let mut start = [0; 4];
        File::open(program)?.read_exact(&mut start)?;
        if start != *b"\x7fELF" {
            return Err(io::Error::other("the interpreter is a script, which may choose another for each folder"));
        }
        let settings = program.ancestors().skip(1).take(2).map(|folder| folder.join("pyvenv.cfg"));
        let mut paths: Vec<_> = [program.clone(), program.canonicalize()?].into_iter().chain(settings).collect();
        if self.site.sandbox.is_none() {
            return Ok(paths);
        }
        self.check_unvisited(&[&*paths, &self.wish.readable].concat())?;
        let printed = output_within(&mut self.command(folder, &self.wish.probe_args)?, PROBE_LIMIT);
        let printed = printed.and_then(|bytes| String::from_utf8(bytes).ok()).filter(|text| !text.is_empty());
        paths.extend(
            printed.ok_or_else(|| io::Error::other("the interpreter did not answer"))?.split('\0').map(Into::into),
        );
        self.check_unvisited(&paths)?;
        Ok(paths)
    }

    /// Fails if this session's cells could change any of them. It blocks briefly.
    pub(super) fn check_closed(&self, paths: &[PathBuf]) -> io::Result<()> {
        let open = |path: &&PathBuf| self.site.sandbox.as_ref().is_some_and(|sandbox| sandbox.reaches_into(path));
        paths.iter().find(open).map_or(Ok(()), |path| Err(refusal(path)))
    }

    /// The same, for the cells of any other sandbox too.
    fn check_unvisited(&self, paths: &[PathBuf]) -> io::Result<()> {
        self.check_closed(paths)?;
        let is_visited = |path: &&PathBuf| visits::mark_of(&self.wish.user, path).is_some();
        paths.iter().find(is_visited).map_or(Ok(()), |path| Err(refusal(path)))
    }
}
