//! The changes to a repository's settings that run nothing, such as those of `git init` and `git remote add`.

use std::collections::BTreeSet;
use std::path::Path;

use super::record::Content;

const KEYS: &str = "core.repositoryformatversion core.filemode core.bare core.logallrefupdates core.ignorecase \
    core.precomposeunicode core.symlinks core.autocrlf core.eol extensions.objectformat extensions.refstorage \
    user.name user.email init.defaultbranch pull.rebase pull.ff commit.gpgsign \
    branch.merge branch.remote branch.rebase remote.fetch remote.tagopt submodule.active";
/// A push to a folder would run the hooks in that.
const REMOTE_STARTS: [&str; 4] = ["https://", "http://", "ssh://", "git@"];

pub(super) fn is_harmless(path: &Path, old: Option<&Content>, new: Option<&Content>) -> bool {
    let text = |content: Option<&Content>| match content {
        None => Some(String::new()),
        Some(Content::File { bytes, .. }) => String::from_utf8(bytes.to_vec()).ok(),
        Some(_) => None,
    };
    let Some((old, new)) = text(old).zip(text(new)) else { return false };
    let is_gits = path.ancestors().skip(1).any(|folder| folder.to_string_lossy().ends_with(".git"));
    if is_gits && path.ends_with("commondir") {
        // As `git worktree add` writes it.
        return new.trim() == "../.." && path.ancestors().nth(2).is_some_and(|folder| folder.ends_with("worktrees"));
    }
    is_gits && path.ends_with("config") && !new.is_empty() && adds_only_plain_settings(&old, &new)
}

/// It knows only the form that Git itself writes, and takes any other new line to be harmful.
fn adds_only_plain_settings(old: &str, new: &str) -> bool {
    let is_continued = new.lines().any(|line| line.ends_with('\\'));
    !is_continued && lines(new).difference(&lines(old)).all(|&(heading, line)| is_plain(heading, line))
}

/// Each line, after the heading of its section.
fn lines(text: &str) -> BTreeSet<(&str, &str)> {
    let mut heading = "";
    let filled = text.lines().map(str::trim).filter(|line| !line.is_empty());
    filled
        .map(|line| {
            heading = if line.starts_with('[') { line } else { heading };
            (heading, line)
        })
        .collect()
}

fn is_plain(heading: &str, line: &str) -> bool {
    let inner = heading.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).filter(|inner| !inner.contains(']'));
    let Some(section) = inner.and_then(|inner| inner.split(' ').next()) else { return false };
    let Some((key, value)) = line.split_once(" = ").filter(|_| line != heading) else { return line == heading };
    match &*format!("{section}.{key}").to_lowercase() {
        "remote.url" => REMOTE_STARTS.iter().any(|start| value.starts_with(start)),
        name => KEYS.split_whitespace().any(|plain| plain == name),
    }
}

#[cfg(test)]
mod tests {
    use super::adds_only_plain_settings;

    #[test]
    fn only_settings_that_run_nothing_may_be_added() {
        let old = "[core]\n\tpager = less\n";
        for added in ["\tbare = false", "[user]\n\tname = A B", "[remote \"o\"]\n\turl = https://example.com/a"] {
            assert!(adds_only_plain_settings(old, &format!("{old}{added}")), "{added}");
        }
        for added in [
            "\tfsmonitor = x",
            "\tfsmonitor=x",
            "[core] fsmonitor = x",
            "[core] fsmonitor = [x]",
            "[alias]\n\tpager = less",
            "[include]\n\tpath = x",
            "[remote \"o\"]\n\turl = ./inner",
            "\tbare = false\\\n",
        ] {
            assert!(!adds_only_plain_settings(old, &format!("{old}{added}")), "{added}");
        }
    }
}
