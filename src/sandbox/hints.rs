//! What a model is told of the sandbox: its limits, and the cure for a denial.

use super::policy::Policy;

/// How each of the installer's errors begins.
pub(crate) const DOWNLOAD_FAILED: &str = "the packages could not be downloaded";
/// How Python, Node, Bun and common programs word a denial.
const FILE_SIGNS: &str =
    "denied: '|denied: b'|ermission denied, |: Permission denied|EACCES reading|unable to open database";
const NETWORK_SIGNS: &str = "name resolution|getaddrinfo|resolve host|fetch failed|new connection|urlopen error|\
    bind EACCES|listen EACCES|typo in the url|to connect|Failed to listen|FailedToOpenSocket";
const DENIAL_SIGNS: &str = "Permission denied|Operation not permitted|EACCES|EPERM";
const PIP_SIGNS: &str = "pip failed with status|No matching distribution found|externally-managed-environment";

const FILES: &str = "The sandbox may have denied this. Keep files in the working folder or TMPDIR. Only the user can allow \
    more, with --allow-read or --allow-write (sandbox.read, sandbox.write).";
const TRUNCATION: &str = "Before Linux 6.2, the sandbox lets only an open file be truncated, so open it for writing first. \
    That needs a writable folder, which only the user can allow, with --allow-write (sandbox.write).";
const RENAME: &str = "Before Linux 5.19, the sandbox can't rename or link a file into another folder. Copy it, as \
    `shutil.move` and `mv` do.";
const SHARED_MEMORY: &str = "The sandbox closes /dev/shm. Start pools in a cell itself and share data through files, \
    or ask the user for --allow-write /dev/shm (sandbox.write).";
const TERMINAL: &str = "The sandbox has no pseudo-terminals, and no flag allows them. Use pipes.";
const NETWORK: &str = "The sandbox has no network. Only the user can allow it, with --allow-net (sandbox.network).";
const UNIX_SOCKET: &str = "Before Linux 7.1 the sandbox has no Unix sockets, and no flag allows them. Use pipes, socket \
    pairs, or `multiprocessing`'s Pool, Queue and Value.";
const PROCESSES: &str = "The sandbox may have denied this: it keeps cells from other processes, their sockets, \
    and root's rights, and no flag allows those.";
const NO_INSTALLS: &str = "The sandbox can't install packages. Only the user can allow that, with --allow-install \
    (sandbox.install).";
const OWN_INSTALLS: &str = "`%pip install NAME` needs a virtual environment in a writable folder. With --allow-install \
    (sandbox.install), which only the user can give, it makes one.";
const INSTALLERS_FILES: &str = "The installer may need a file that the sandbox can't read. Only the user can allow it, with \
    --allow-read (sandbox.read).";
const INSTALL_BY_MAGIC: &str = "In this sandbox, install packages with `%pip install NAME`.";

impl Policy {
    /// For a model's prompt.
    pub(crate) fn summary(&self) -> &'static str {
        match (self.network, self.installer.is_some()) {
            (true, _) => "A sandbox limits which files cells can use.",
            (false, false) => "A sandbox limits which files cells can use, and has no network.",
            (false, true) => {
                "A sandbox limits which files cells can use, and has no network, but Python's `%pip install NAME` works."
            }
        }
    }

    /// What to do about an error that may be a denial. The system's words are all there is to go by.
    pub(crate) fn hint(&self, message: &str, traceback: &str) -> Option<&'static str> {
        let has = |phrases: &str| phrases.split('|').any(|phrase| message.contains(phrase));
        if has(DOWNLOAD_FAILED) {
            return has(DENIAL_SIGNS).then_some(INSTALLERS_FILES);
        }
        if has(PIP_SIGNS) || has("No module named") {
            return match (self.installer.is_some(), self.network) {
                (true, _) => (!has("pip failed with status")).then_some(INSTALL_BY_MAGIC),
                (false, true) => Some(OWN_INSTALLS),
                (false, false) => Some(NO_INSTALLS),
            };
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
        let hints = [
            (self.system_version < 2 && has("Invalid cross-device link|EXDEV"), RENAME),
            (self.system_version < 3 && is_denied && traceback.contains("truncate"), TRUNCATION),
            (
                is_denied
                    && (has("/dev/shm")
                        || ["/shared_memory.py", "SemLock("].iter().any(|sign| traceback.contains(sign))),
                SHARED_MEMORY,
            ),
            (has("out of pty devices") || (is_denied && (has("/dev/ptmx") || traceback.contains("openpty"))), TERMINAL),
            (is_unix_socket, UNIX_SOCKET),
            (has(FILE_SIGNS), FILES),
            (is_network && !self.network, NETWORK),
            (is_denied, PROCESSES),
        ];
        hints.into_iter().find_map(|(applies, hint)| applies.then_some(hint))
    }
}
