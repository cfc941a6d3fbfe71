//! The files in a writable folder that another program would later run, or obey, outside the sandbox.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::sandbox::links::{self, is_inside};

/// Inside a repository's own folder. A `*` is any one name.
const OF_GIT: &str = "hooks config config.worktree commondir modules/*/hooks modules/*/config \
    worktrees/*/config.worktree worktrees/*/commondir";
const OF_AGENTS_AND_EDITORS: &str = ".mcp.json opencode.json opencode.jsonc \
    .claude/settings.json .claude/settings.local.json .claude/agents .claude/commands .claude/hooks .claude/skills \
    .codex/config.toml .codex/hooks.json .codex/rules \
    .cursor/mcp.json .cursor/cli.json .cursor/hooks.json .cursor/hooks .cursor/environment.json \
    .gemini/settings.json .gemini/.env .gemini/commands .gemini/hooks \
    .opencode/opencode.json .opencode/plugin .opencode/plugins .opencode/tool .opencode/tools \
    .vscode/settings.json .vscode/tasks.json .vscode/launch.json .vscode/mcp.json \
    .zed/settings.json .zed/tasks.json .zed/debug.json \
    .idea/runConfigurations .idea/startup.xml .idea/tools .idea/watcherTasks.xml";
const MAX_MATCHES: usize = 1000;
const MAX_SEARCHED_FOLDERS: usize = 500;
const MAX_REPOSITORIES: usize = 50;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::sandbox) struct Pattern {
    /// The writable folder that it is in.
    pub(super) root: PathBuf,
    pub(super) inner: PathBuf,
    /// A mount covers its whole first folder, where a new file then can't be made either.
    covers_folder: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::sandbox) struct Protected {
    pub(super) patterns: Vec<Pattern>,
    /// The writable paths inside those, which the user has named.
    pub(super) named: Vec<PathBuf>,
}

impl Protected {
    /// `repository` is a linked worktree's, and `others` are more paths to protect. It blocks briefly.
    pub(in crate::sandbox) fn new(writable: &[PathBuf], repository: Option<&Path>, others: &[PathBuf]) -> Self {
        let mut patterns = Vec::new();
        let mut add = |root: &Path, inner: PathBuf, covers_folder| {
            let pattern = Pattern { root: root.into(), inner, covers_folder };
            let is_named = writable
                .iter()
                .any(|named| named != root && named.starts_with(root) && pattern.path().starts_with(named));
            if !is_named && !patterns.contains(&pattern) {
                patterns.push(pattern);
            }
        };
        for root in writable.iter().filter(|root| root.is_dir()) {
            OF_GIT.split_whitespace().for_each(|inner| add(root, Path::new(".git").join(inner), false));
            // With this, Git could take the folder itself for a repository, and any `config` in it for its settings.
            add(root, "HEAD".into(), false);
            for repository in repositories_in(root) {
                OF_GIT.split_whitespace().for_each(|inner| add(root, repository.join(inner), false));
            }
            OF_AGENTS_AND_EDITORS.split_whitespace().for_each(|inner| add(root, inner.into(), true));
            others
                .iter()
                .filter_map(|path| path.strip_prefix(root).ok())
                .filter(|inner| inner.file_name().is_some())
                .for_each(|inner| add(root, inner.into(), false));
        }
        if let Some(root) = repository.filter(|root| !is_inside(root, writable)) {
            OF_GIT.split_whitespace().for_each(|inner| add(root, inner.into(), false));
        }
        // The user may have made one a link, as to hooks that are kept in the project.
        let linked = present(&patterns).filter_map(|pattern| {
            let real = links::resolve(&pattern.path(), &[]).ok()?;
            let inner = real
                .strip_prefix(&pattern.root)
                .ok()
                .filter(|inner| *inner != pattern.inner && inner.file_name().is_some())?;
            Some(Pattern { root: pattern.root.clone(), inner: inner.into(), covers_folder: false })
        });
        patterns.extend(linked.collect::<Vec<_>>());
        let is_named = |path: &&PathBuf| patterns.iter().any(|pattern| path.starts_with(pattern.path()));
        Self { named: writable.iter().filter(is_named).cloned().collect(), patterns }
    }

    /// Those that exist, with no link in them. A link can't be covered.
    pub(super) fn to_mount(&self) -> Vec<PathBuf> {
        let found = present(&self.patterns).flat_map(|pattern| match pattern.inner.iter().next() {
            Some(first) if pattern.covers_folder => vec![pattern.root.join(first)],
            // `git worktree remove` could not take these away.
            _ if pattern.inner.iter().any(|part| part == "worktrees") => Vec::new(),
            _ => pattern.matches(),
        });
        let mut paths: Vec<_> =
            found.filter(|path| path.symlink_metadata().is_ok_and(|about| !about.is_symlink())).collect();
        paths.sort();
        paths.dedup();
        paths
    }

    /// What the patterns match now.
    pub(super) fn matches(&self) -> BTreeSet<PathBuf> {
        present(&self.patterns).flat_map(Pattern::matches).collect()
    }

    /// Whether a path is or would be protected. A link in the place of a folder above one counts too.
    pub(super) fn has(&self, real: &Path) -> bool {
        let is_near = |pattern: &Pattern| {
            let inner = real.strip_prefix(&pattern.root).ok().filter(|inner| inner.file_name().is_some());
            let is_in_folder =
                |inner: &Path| pattern.covers_folder && inner.iter().next() == pattern.inner.iter().next();
            inner.is_some_and(|inner| inner.starts_with(&pattern.inner) || is_in_folder(inner))
        };
        self.patterns.iter().any(is_near) && !is_inside(real, &self.named)
    }

    pub(super) fn root_of(&self, path: &Path) -> Option<&Path> {
        self.patterns.iter().map(|pattern| &*pattern.root).filter(|root| path.starts_with(root)).max()
    }
}

/// The `.git` of each repository that is one or two folders below `root`, relative to that.
fn repositories_in(root: &Path) -> BTreeSet<PathBuf> {
    let folders_in = |folder: &Path| {
        let entries = folder.read_dir().into_iter().flatten().flatten().take(MAX_MATCHES);
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let is_projects = |name: &[u8]| !name.starts_with(b".") && name != b"node_modules";
        folders
            .filter(|entry| is_projects(entry.file_name().as_encoded_bytes()))
            .map(|entry| entry.path())
            .collect::<Vec<_>>()
    };
    let first = folders_in(root);
    let all =
        first.iter().cloned().chain(first.iter().flat_map(|folder| folders_in(folder))).take(MAX_SEARCHED_FOLDERS);
    let found = all.map(|folder| folder.join(".git")).filter(|own| own.is_dir()).take(MAX_REPOSITORIES);
    found.filter_map(|own| Some(own.strip_prefix(root).ok()?.to_owned())).collect()
}

/// Those whose first name exists. Few do, and those that share one are neighbours, so it is looked up once.
fn present(patterns: &[Pattern]) -> impl Iterator<Item = &Pattern> {
    let groups =
        patterns.chunk_by(|one, next| one.root == next.root && one.inner.iter().next() == next.inner.iter().next());
    groups
        .filter(|group| {
            group[0].inner.iter().next().is_some_and(|first| group[0].root.join(first).symlink_metadata().is_ok())
        })
        .flatten()
}

impl Pattern {
    fn path(&self) -> PathBuf {
        self.root.join(&self.inner)
    }

    /// Each path that exists. A link or a file on the way is a match too, since it can lead a program anywhere.
    fn matches(&self) -> Vec<PathBuf> {
        let mut found = Vec::new();
        let mut folders = vec![self.root.clone()];
        for part in &self.inner {
            let listed = |folder: &PathBuf| match folder.read_dir() {
                Ok(listing) => listing.flatten().take(MAX_MATCHES).map(|entry| entry.path()).collect(),
                Err(_) => Vec::new(),
            };
            let next =
                folders.iter().flat_map(|folder| if part == "*" { listed(folder) } else { vec![folder.join(part)] });
            let present = next.filter_map(|path| Some((path.symlink_metadata().ok()?.is_dir(), path)));
            let (inner, ends): (Vec<_>, Vec<_>) = present.partition(|(is_folder, _)| *is_folder);
            found.extend(ends.into_iter().map(|(_, path)| path));
            folders = inner.into_iter().map(|(_, path)| path).collect();
        }
        found.extend(folders);
        found
    }
}
