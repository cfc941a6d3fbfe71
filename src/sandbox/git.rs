//! What Git needs in a sandbox: the user's name and rules with none of their credentials, and a worktree's repository.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::grants::read_start;
use super::links::can_change;
use crate::api::options::{Env, apply, variable};
use crate::process::output_within;

/// They decide what a commit holds and who made it. Any other may have a credential, or need a program outside.
const PLAIN_KEYS: &str = "user.name user.email author.name author.email committer.name committer.email \
    core.autocrlf core.eol core.safecrlf core.ignorecase core.quotepath init.defaultbranch merge.conflictstyle \
    pull.ff pull.rebase push.default rebase.autostash safe.directory \
    filter.lfs.clean filter.lfs.smudge filter.lfs.process filter.lfs.required";
/// Each names a file of rules, which has a usual place too.
const FILE_KEYS: [(&str, &str); 2] = [("core.excludesfile", "git/ignore"), ("core.attributesfile", "git/attributes")];
/// A cell may have put a pipe in the place of one of the repository's files.
const LIMIT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Settings {
    /// A file of settings for the cells' Git.
    pub(super) text: String,
    /// The files that it names.
    pub(super) files: Vec<PathBuf>,
    /// Where the hooks are, if not in the repository's own folder.
    pub(super) hooks: Vec<PathBuf>,
}

/// Asks the user's own Git, which knows of their conditional includes. It blocks briefly.
pub(super) fn settings(user: &Env, cwd: &Path, exposed: &[PathBuf]) -> Settings {
    let programs = which::which_in_all("git", variable(user, "PATH"), cwd).into_iter().flatten();
    let Some(git) = programs.into_iter().find(|git| !can_change(git, exposed)) else { return Settings::default() };
    let mut command = Command::new(git);
    command.args(["config", "--list", "--show-scope", "--null"]).current_dir(cwd);
    apply(user, &mut command);
    // Git says nothing in a repository whose own settings are broken.
    let ask = |command: &mut Command| output_within(command, LIMIT).filter(|said| !said.is_empty());
    let said = ask(&mut command).or_else(|| ask(command.current_dir("/"))).unwrap_or_default();
    let said = String::from_utf8_lossy(&said);

    let home = PathBuf::from(variable(user, "HOME").unwrap_or_default());
    let in_home = |path: &str| path.strip_prefix("~/").map_or_else(|| path.into(), |inner| home.join(inner));
    let config = variable(user, "XDG_CONFIG_HOME")
        .filter(|path| !path.is_empty())
        .map_or_else(|| home.join(".config"), PathBuf::from);
    let mut files = FILE_KEYS.map(|(key, usual)| (key, config.join(usual)));
    let mut settings = Settings::default();
    for [scope, entry] in said.split('\0').collect::<Vec<_>>().as_chunks().0 {
        let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
        let is_users = ["system", "global"].contains(scope);
        if key == "core.hookspath" {
            // Husky's hooks in `_` only run those beside that folder.
            let folder = cwd.join(in_home(value));
            settings.hooks.push(if folder.ends_with(".husky/_") { folder.with_file_name("") } else { folder });
        } else if let Some((_, file)) = files.iter_mut().find(|(own, _)| is_users && *own == key) {
            *file = in_home(value);
        } else if is_users && PLAIN_KEYS.split_whitespace().any(|plain| plain == key) {
            settings.text += &line(key, value);
        }
    }
    for (key, file) in files.into_iter().filter(|(_, file)| cwd.join(file).is_file()) {
        settings.text += &line(key, &file.to_string_lossy());
        settings.files.push(cwd.join(file));
    }
    settings
}

fn line(key: &str, value: &str) -> String {
    let (section, name) = key.rsplit_once('.').unwrap_or_default();
    let heading =
        section.split_once('.').map_or_else(|| section.into(), |(section, part)| format!("{section} \"{part}\""));
    let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    format!("[{heading}]\n\t{name} = \"{value}\"\n")
}

/// The repository's own folder, if `cwd` is a linked worktree of one.
///
/// A cell can write any path into the worktree's `.git`, so the repository must name the worktree in return.
pub(super) fn repository_of_worktree(cwd: &Path, exposed: &[PathBuf]) -> Option<PathBuf> {
    let link = cwd.join(".git");
    link.symlink_metadata().ok().filter(std::fs::Metadata::is_file)?;
    let own = cwd.join(read_start(&link).ok()?.strip_prefix("gitdir:")?.trim()).canonicalize().ok()?;
    let back = own.join(read_start(&own.join("gitdir")).ok()?.trim()).canonicalize().ok()?;
    let repository = own.parent().filter(|folder| folder.ends_with("worktrees"))?.parent()?;
    let is_confirmed = back == link && !can_change(&own, exposed) && repository.join("objects").is_dir();
    is_confirmed.then(|| repository.into())
}

/// The top of the repository that `cwd` is inside, if that is above it.
pub(super) fn repository_above(cwd: &Path) -> Option<PathBuf> {
    let top = cwd.ancestors().find(|folder| folder.join(".git").exists())?;
    (top != cwd).then(|| top.into())
}
