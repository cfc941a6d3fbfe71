//! The files that every sandboxed kernel may read: the system's, and its interpreter's.

use std::fs;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

const MAX_READ_BYTES: u64 = 64 << 10;
const SYSTEM: &str = "/usr /bin /sbin /lib /lib32 /lib64 /nix/store /gnu/store /home/linuxbrew/.linuxbrew /proc \
    /sys/devices/system/cpu /sys/devices/system/node /sys/fs/cgroup /sys/kernel/mm /var/cache/fontconfig";
const OF_MACOS: &str = "/System /Library/Apple /Library/Developer /Library/Fonts /Library/Frameworks /Library/Java \
    /Applications/Xcode.app /opt/homebrew /opt/local /var/db/timezone /var/db/dyld /var/select";
/// The rest of `/etc` has passwords and keys, which root could read.
const SETTINGS: &str = "ld.so.cache ld.so.conf ld.so.conf.d passwd group nsswitch.conf localtime timezone os-release \
    hosts host.conf resolv.conf gai.conf services protocols mime.types fonts matplotlibrc terminfo inputrc shells \
    maven/m2.conf maven/logging R perl gitattributes \
    ssl/certs ssl/cert.pem ssl/openssl.cnf pki/tls/certs pki/tls/openssl.cnf pki/ca-trust ca-certificates crypto-policies \
    debian_version lsb-release redhat-release fedora-release arch-release alpine-release system-release";
/// The whole prefix may be a home folder, or `~/.local`.
const INSTALLED: [&str; 6] = ["bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg"];
/// Debian's Python keeps its `sitecustomize` in such a folder, and its Java its settings.
const VERSIONED_SETTINGS: [&str; 2] = ["python3", "java"];

/// Those that this machine has, with no link in them.
pub(super) fn system() -> &'static [PathBuf] {
    static FOUND: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
        let names = SYSTEM.split_whitespace().chain(OF_MACOS.split_whitespace().filter(|_| cfg!(target_os = "macos")));
        let settings = SETTINGS.split_whitespace().map(|name| Path::new("/etc").join(name));
        let is_versioned = |name: &str| VERSIONED_SETTINGS.iter().any(|start| name.starts_with(start));
        let listing = fs::read_dir("/etc").into_iter().flatten().flatten();
        let versioned =
            listing.filter(|entry| entry.file_name().to_str().is_some_and(is_versioned)).map(|entry| entry.path());
        // Programs with a Git of their own, such as cargo, fail if they can't read it.
        let git = Some(PathBuf::from("/etc/gitconfig")).filter(|file| !has_credential(file));
        names
            .map(PathBuf::from)
            .chain(settings)
            .chain(versioned)
            .chain(git)
            .filter_map(|path| path.canonicalize().ok())
            .collect()
    });
    &FOUND
}

/// Whether a file of Git's or npm's settings seems to have a password or a token, or is too long to tell.
pub(super) fn has_credential(file: &Path) -> bool {
    let text = read_start(file).unwrap_or_default().to_lowercase();
    let has_login = |url: &str| url.split(['/', '\n']).next().is_some_and(|server| server.contains('@'));
    text.len() as u64 >= MAX_READ_BYTES
        || ["_auth", "password", "token", "extraheader"].iter().any(|sign| text.contains(sign))
        || text.split("://").skip(1).any(has_login)
}

pub(super) fn is_system(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|real| super::links::is_inside(&real, system()))
}

/// A program that a cell may have planted, with its links and its `pyvenv.cfg`, leads only to a plain installation of Python.
pub(super) fn interpreter(program: &Path, may_be_planted: bool, cwd: &Path) -> Vec<PathBuf> {
    let real = program.canonicalize().unwrap_or_default();
    let folder = program.parent().and_then(|folder| folder.canonicalize().ok()).unwrap_or_default();
    let base = home_of(program);
    let folders = [Some(&*folder), real.parent(), base.as_deref()].into_iter().flatten();
    let prefixes = folders.filter(|folder| folder.ends_with("bin")).filter_map(Path::parent);
    let mut paths = Vec::new();
    for prefix in prefixes.filter(|prefix| !may_be_planted || has_standard_library(prefix)) {
        paths.extend(INSTALLED.map(|name| prefix.join(name)));
        if !may_be_planted && (prefix.join("conda-meta").is_dir() || prefix.join("pyvenv.cfg").is_file()) {
            paths.extend(["share", "etc", "ssl"].map(|name| prefix.join(name)));
        }
    }
    if may_be_planted {
        return paths;
    }
    // A version manager's shim runs the manager, which looks upwards for the version to use.
    if let Some(manager) = folder.parent().filter(|_| folder.ends_with("shims")) {
        paths.push(manager.into());
        paths.extend(
            cwd.ancestors().flat_map(|folder| [".python-version", ".tool-versions"].map(|name| folder.join(name))),
        );
    }
    paths.push(real);
    paths
}

/// The folder of the interpreter that made `program`'s virtual environment.
fn home_of(program: &Path) -> Option<PathBuf> {
    let settings = read_start(&program.parent()?.canonicalize().ok()?.with_file_name("pyvenv.cfg")).ok()?;
    let (_, home) = settings.lines().find_map(|line| line.split_once('=').filter(|(key, _)| key.trim() == "home"))?;
    Path::new(home.trim()).canonicalize().ok()
}

/// The files of the virtual environment that `program` is in.
pub(super) fn environment(program: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let folder =
        program.parent().and_then(|folder| folder.canonicalize().ok()).filter(|folder| folder.ends_with("bin"));
    folder.into_iter().flat_map(|folder| INSTALLED.map(|name| folder.with_file_name(name)))
}

/// It may be a pipe, or have no end. A comment in another encoding does not hide the rest.
pub(super) fn read_start(path: &Path) -> io::Result<String> {
    let file = fs::OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let mut bytes = Vec::new();
    file.take(MAX_READ_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

fn has_standard_library(prefix: &Path) -> bool {
    let folders = ["lib", "lib64"].into_iter().flat_map(|name| fs::read_dir(prefix.join(name)));
    folders.flatten().flatten().any(|entry| entry.path().join("os.py").is_file())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_credential_is_found_beside_other_bytes_and_assumed_in_a_long_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let long = [&vec![b'\n'; 70_000][..], b"_authToken=1"].concat();
        for (bytes, has_one) in [(&b"# caf\xe9\n_authToken=1"[..], true), (&long, true), (b"# caf\xe9", false)] {
            std::fs::write(&file, bytes).unwrap();
            assert_eq!(super::has_credential(file.path()), has_one);
        }
    }
}
