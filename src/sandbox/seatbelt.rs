//! Writes a policy as a profile for macOS's Seatbelt. Each path is a parameter, so none can be taken for a rule.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

/// What any program needs in order to start, and the services that hold none of the user's data.
const BASE: &str = r#"(version 1)
(deny default)
(allow process-fork process-exec)
(allow signal process-info* (target same-sandbox))
(allow file-read-metadata)
(allow sysctl-read)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow ipc-posix-sem ipc-posix-shm)
(allow mach-lookup
  (global-name "com.apple.system.opendirectoryd.libinfo" "com.apple.system.opendirectoryd.membership"
    "com.apple.system.notification_center" "com.apple.system.logger" "com.apple.logd" "com.apple.bsd.dirhelper"))
(allow file-read-data (literal "/" "/dev/random" "/dev/urandom" "/dev/dtracehelper"))
(allow file-read-data file-write-data (literal "/dev/null" "/dev/zero") (subpath "/dev/fd"))
(allow pseudo-tty)
(allow file-read* file-write* file-ioctl (literal "/dev/ptmx"))
(allow file-read* file-write* file-ioctl (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
(allow network-bind network-inbound (local tcp "localhost:*"))
"#;
const WHOLE_NETWORK: &str = r#"(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow system-socket)
(allow mach-lookup
  (global-name "com.apple.SystemConfiguration.configd" "com.apple.SystemConfiguration.DNSConfiguration"
    "com.apple.trustd.agent" "com.apple.networkd"))
"#;

#[derive(Default)]
pub(super) struct Profile<'a> {
    pub(super) readable: &'a [PathBuf],
    pub(super) writable: &'a [PathBuf],
    /// Its files can be read and written, but not made, moved or removed.
    pub(super) exchange: Option<&'a Path>,
    pub(super) protected: &'a [PathBuf],
    pub(super) hidden: &'a [PathBuf],
    pub(super) is_open: bool,
    /// Seatbelt can't tell the sandbox's own servers from others, so it reaches only these ports of loopback.
    pub(super) ports: &'a [u16],
}

impl Profile<'_> {
    pub(super) fn command(&self, program: &Path) -> Command {
        let mut command = Command::new("/usr/bin/sandbox-exec");
        command.args(self.arguments()).arg(program);
        command
    }

    /// The arguments of `sandbox-exec`, up to the program. Of the rules that match, the last counts.
    fn arguments(&self) -> Vec<OsString> {
        let mut text = BASE.to_owned();
        let mut arguments = Vec::new();
        let mut rule = |action: &str, filter: &str, path: &Path| {
            let name = format!("P{}", arguments.len() / 2);
            text += &format!("({action} ({filter} (param \"{name}\")))\n");
            let mut definition = OsString::from(name + "=");
            definition.push(path);
            arguments.extend(["-D".into(), definition]);
        };
        let write = |path: &Path, rule: &mut dyn FnMut(&str, &str, &Path)| {
            rule(
                "allow file-read* file-map-executable file-write* network-bind network-inbound network-outbound",
                "subpath",
                path,
            );
        };
        self.readable.iter().for_each(|path| rule("allow file-read* file-map-executable", "subpath", path));
        self.writable.iter().for_each(|path| write(path, &mut rule));
        self.exchange.iter().for_each(|path| rule("allow file-read-data file-write-data", "subpath", path));
        for path in self.protected.iter().chain(self.hidden) {
            rule("deny file-write*", "subpath", path);
            // The rule goes by the path, so no folder on the way may be moved.
            let inner =
                path.ancestors().skip(1).filter(|above| self.writable.iter().any(|root| above.starts_with(root)));
            inner.for_each(|above| rule("deny file-write-unlink", "literal", above));
        }
        let named = self.writable.iter().filter(|path| self.protected.iter().any(|outer| path.starts_with(outer)));
        named.for_each(|path| write(path, &mut rule));
        self.hidden.iter().for_each(|path| rule("deny file-read-data", "subpath", path));
        for port in self.ports {
            text += &format!("(allow network-outbound (remote tcp \"localhost:{port}\"))\n");
        }
        if self.is_open {
            text += WHOLE_NETWORK;
        }
        arguments.extend(["-p".into(), text.into(), "--".into()]);
        arguments
    }
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use super::Profile;

    #[test]
    fn a_path_is_never_a_part_of_the_text() {
        let writable = [PathBuf::from("/work/\")) (allow default) ((\"")];
        let protected = [writable[0].join(".git/hooks")];
        let command = Profile { writable: &writable, protected: &protected, ports: &[8080], ..Profile::default() }
            .command("sh".as_ref());
        let arguments: Vec<_> = command.get_args().collect();
        let text = arguments[arguments.len() - 3].to_str().unwrap();
        assert!(!text.contains("allow default") && !text.contains("*:*"), "{text}");
        assert_eq!(text.matches('(').count(), text.matches(')').count());
        assert_eq!(arguments[1].to_str(), Some(&*format!("P0={}", writable[0].display())));
        assert!(text.find("(deny file-write* (subpath (param \"P1\")))") > text.find("(param \"P0\")"), "{text}");
        assert!(text.contains("(deny file-write-unlink (literal (param \"P2\")))") && text.contains("localhost:8080"));
    }
}
