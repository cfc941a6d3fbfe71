//! What a model is told of the sandbox: its limits, and the cure for a denial.

use std::path::Path;

use super::git;
use super::policy::Policy;

/// How Python, Node, Bun and common programs word a denial.
const FILE_SIGNS: &str = "denied: '|denied: b'|ermission denied, |: Permission denied|EACCES reading|\
    unable to open database|ead-only file system";
const NETWORK_SIGNS: &str = "name resolution|getaddrinfo|resolve host|fetch failed|new connection|urlopen error|\
    bind EACCES|listen EACCES|send EACCES|typo in the url|Failed to listen|FailedToOpenSocket";
const DENIAL_SIGNS: &str = "Permission denied|Operation not permitted|EACCES|EPERM";
const PIP_SIGNS: &str = "pip failed with status|No matching distribution found|externally-managed-environment";
/// A mount gives one of these, for a write and for a rename.
const MOUNT_SIGNS: &str = "ead-only file system|esource busy|could not write config file|could not lock config file";
const MAX_HOSTS: usize = 5;
const MAX_PATHS: usize = 8;

const FILES: &str = "The sandbox may have denied this. Keep files in the working folder or TMPDIR. Only the user can allow \
    more, with --allow-read or --allow-write (sandbox.read, sandbox.write).";
/// A mount covers these.
const PROTECTED_NAMES: &str =
    ".mcp.json .claude .codex .cursor .gemini .vscode .zed .idea .opencode opencode.json .husky .git/hooks .git";
const SHARED_TMP: &str = "The sandbox closes /tmp here, since other processes share it. Use $TMPDIR, as `mktemp` and \
    `tempfile` do, and for Java -Djava.io.tmpdir=$TMPDIR. Only the user can allow more, with --allow-read or --allow-write (sandbox.read, sandbox.write).";
const OWN_TMP: &str = "The sandbox has a /tmp of its own, without the machine's files. Only the user can allow one of those, \
    with --allow-read or --allow-write (sandbox.read, sandbox.write).";
const TRUNCATION: &str = "Before Linux 6.2, the sandbox lets only an open file be truncated, so open it for writing first. \
    That needs a writable folder, which only the user can allow, with --allow-write (sandbox.write).";
const RENAME: &str =
    "The sandbox can't rename or link a file between these folders. Copy it, as `shutil.move` and `mv` do.";
const SHARED_MEMORY: &str = "The sandbox closes /dev/shm here. Start pools in a cell itself and share data through files, \
    or ask the user for --allow-write /dev/shm (sandbox.write).";
const TERMINAL: &str = "The sandbox has no pseudo-terminals here, and no flag allows them. Use pipes.";
const NETWORK: &str = "The sandbox allows only TCP, to its own servers on localhost and to the hosts that the user names. \
    Only the user can allow more, with --allow-host or --allow-net (sandbox.hosts, sandbox.network).";
const UNIX_SOCKET: &str = "The sandbox has no Unix sockets on this system, and no flag allows them. Use TCP on localhost, \
    pipes, socket pairs, or `multiprocessing`'s Pool, Queue and Value.";
const PROCESSES: &str = "The sandbox may have denied this: it keeps cells from other processes, their sockets, \
    and root's rights, and no flag allows those.";
const SHARED_ENVIRONMENT: &str = "A fork shares its parent's Python environment, and can't change it. Install the \
    package in the parent's session, and the fork has it too.";
const NO_INSTALLS: &str = "The sandbox can't install packages. Only the user can allow that, with --allow-install \
    (sandbox.install).";

impl Policy {
    /// For a model's prompt.
    pub(crate) fn summary(&self) -> String {
        let mut reached = vec!["own servers".to_owned()];
        reached.extend(self.installs.then(|| "package indexes".into()));
        reached.extend(self.hosts.iter().take(MAX_HOSTS).cloned());
        if self.is_open {
            "A sandbox limits files.".into()
        } else {
            format!("A sandbox limits files, and the network to {}.", reached.join(", "))
        }
    }

    /// What the proxy or the backend has refused since this was last called, with the cures.
    pub(crate) fn take_refusals(&self) -> Option<String> {
        Some(self.network.router.take_refusals().join(" ")).filter(|text| !text.is_empty())
    }

    /// What to do about an error that may be a denial. The system's words are all there is to go by.
    pub(crate) fn hint(&self, message: &str, traceback: &str) -> Option<String> {
        let has = |phrases: &str| phrases.split('|').any(|phrase| message.contains(phrase));
        let is_confined_fork = !self.may_write(&self.project);
        if is_confined_fork
            && self.can_install()
            && (has("pip failed with status") || (has(DENIAL_SIGNS) && has("/site-packages")))
        {
            return Some(SHARED_ENVIRONMENT.into());
        }
        if has(PIP_SIGNS) || has("No module named") {
            return (!self.can_install()).then(|| NO_INSTALLS.into());
        }
        if (has("not a git repository") || (has(".git") && has(DENIAL_SIGNS)))
            && let Some(top) = git::repository_above(&self.project).filter(|top| !self.may_write(top))
        {
            return Some(format!(
                "The repository begins in {0}, above the sandbox's folder. Only the user can allow it, with \
                --allow-write {0} (sandbox.write), or --allow-read to only look.",
                top.display()
            ));
        }
        if has(MOUNT_SIGNS)
            && let Some(name) = PROTECTED_NAMES.split(' ').find(|name| message.contains(name))
        {
            return Some(format!(
                "The sandbox keeps Git's hooks and configuration, and the settings of agents and editors, read-only. \
                A Git command that needed to change one may have stopped halfway, so look at `git status` before you \
                commit. `git -c NAME=VALUE` sets an option for one command. Only the user can allow a change, with \
                --allow-write {} (sandbox.write).",
                self.project.join(name).display()
            ));
        }
        let is_denied = has(DENIAL_SIGNS);
        let is_in_socket = traceback.contains("/socket.py");
        // The filter gives EPERM for a Unix socket, and EACCES for any other.
        let is_unix_socket = has("connect EPERM|listen EPERM") || (is_in_socket && has("Operation not permitted"));
        let is_address =
            |(_, rest): (&str, &str)| rest.starts_with(|first: char| first.is_ascii_digit() || first == ':');
        let is_network = has(NETWORK_SIGNS)
            || message.split_once("connect EACCES ").is_some_and(is_address)
            || (is_denied && is_in_socket);
        let is_closed = |folder: &str| !self.private_folders.iter().any(|own| own == Path::new(folder));
        let is_shared_memory =
            has("/dev/shm") || ["/shared_memory.py", "SemLock("].iter().any(|sign| traceback.contains(sign));
        let is_terminal =
            has("out of pty devices") || (is_denied && (has("/dev/ptmx") || traceback.contains("openpty")));
        let mut in_tmp = paths_in_tmp(message).filter(|path| !self.may_write(path));
        let hints = [
            (has("nvalid cross-device link|EXDEV"), RENAME),
            (!self.system.can_truncate() && is_denied && traceback.contains("truncate"), TRUNCATION),
            (is_denied && is_shared_memory && is_closed("/dev/shm"), SHARED_MEMORY),
            (is_terminal && is_closed("/dev/pts"), TERMINAL),
            (is_unix_socket, UNIX_SOCKET),
            (is_closed("/tmp") && is_denied && (has("createTemp") || in_tmp.clone().next().is_some()), SHARED_TMP),
            (!is_closed("/tmp") && has("o such file") && in_tmp.any(Path::exists), OWN_TMP),
            (has(FILE_SIGNS), FILES),
            (is_network && !self.is_open, NETWORK),
            (is_denied, PROCESSES),
        ];
        hints.into_iter().find_map(|(applies, hint)| applies.then(|| hint.into()))
    }
}

fn paths_in_tmp(message: &str) -> impl Iterator<Item = &Path> + Clone {
    let words = message.split(['\'', '"', ' ', ':', '\n']).filter(|word| word.starts_with("/tmp/"));
    words.take(MAX_PATHS).map(Path::new)
}
