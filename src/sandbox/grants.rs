//! The files that every sandboxed kernel may read: the system's, and its interpreter's.

use std::fs;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

const SYSTEM: &str = "/usr /bin /sbin /lib /lib32 /lib64 /nix/store /gnu/store /home/linuxbrew/.linuxbrew /proc \
    /sys/devices/system/cpu /sys/devices/system/node /sys/fs/cgroup /sys/kernel/mm /var/cache/fontconfig";
/// The rest of `/etc` has passwords and keys, which root could read.
const SETTINGS: &str = "ld.so.cache ld.so.conf ld.so.conf.d passwd group nsswitch.conf localtime timezone os-release \
    hosts host.conf resolv.conf gai.conf services protocols mime.types fonts matplotlibrc terminfo gitconfig \
    ssl/certs ssl/cert.pem ssl/openssl.cnf pki/tls/certs pki/tls/openssl.cnf pki/ca-trust ca-certificates crypto-policies \
    debian_version lsb-release redhat-release fedora-release arch-release alpine-release system-release";
/// The whole prefix may be a home folder, or `~/.local`.
const INSTALLED: [&str; 7] = ["bin", "lib", "lib64", "libexec", "include", "ssl", "pyvenv.cfg"];

pub(super) fn system() -> impl Iterator<Item = PathBuf> {
    let settings = SETTINGS.split_whitespace().map(|name| Path::new("/etc").join(name));
    // Debian's Python keeps its `sitecustomize` there.
    let pythons = (9..20).map(|minor| format!("/etc/python3.{minor}").into()).chain(["/etc/python3".into()]);
    SYSTEM.split_whitespace().map(PathBuf::from).chain(settings).chain(pythons)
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
            paths.extend(["share", "etc"].map(|name| prefix.join(name)));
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
pub(crate) fn home_of(program: &Path) -> Option<PathBuf> {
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

/// It may be a pipe, or have no end.
pub(super) fn read_start(path: &Path) -> io::Result<String> {
    io::read_to_string(fs::OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?.take(64 << 10))
}

pub(crate) fn has_standard_library(prefix: &Path) -> bool {
    let folders = ["lib", "lib64"].into_iter().flat_map(|name| fs::read_dir(prefix.join(name)));
    folders.flatten().flatten().any(|entry| entry.path().join("os.py").is_file())
}
