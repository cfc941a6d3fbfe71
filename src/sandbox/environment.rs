//! The host's variables that a sandboxed kernel gets, and the files that they name.

use std::path::{Path, PathBuf};

use super::grants;
use crate::api::options::{Env, variable};

/// They find interpreters and set the locale, and hold no keys.
const ALWAYS: &str =
    "PATH LANG LANGUAGE TZ VIRTUAL_ENV CONDA_PREFIX PYENV_VERSION LD_LIBRARY_PATH SSL_CERT_FILE SSL_CERT_DIR";
/// With the network, in either case: proxies and package indexes, whose URLs may hold passwords.
const ADDRESSES: &str = "HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY NODE_USE_ENV_PROXY NODE_USE_SYSTEM_CA PIP_PROXY \
    PIP_TRUSTED_HOST PIP_NO_INDEX PIP_TIMEOUT PIP_DEFAULT_TIMEOUT UV_NATIVE_TLS NPM_CONFIG_REGISTRY BUN_CONFIG_REGISTRY";
/// More variables for the network. These may name files, which a kernel can then read.
const PLACES: &str = "SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS GIT_SSL_CAINFO \
    NPM_CONFIG_CAFILE PIP_CERT PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_FIND_LINKS UV_INDEX UV_DEFAULT_INDEX UV_INDEX_URL \
    UV_EXTRA_INDEX_URL UV_FIND_LINKS";
const SYSTEM_SETTINGS: [&str; 3] = ["/etc/pip.conf", "/etc/xdg/pip/pip.conf", "/etc/uv/uv.toml"];

/// Whether a sandboxed kernel inherits this variable.
pub(crate) fn is_inherited(name: &str, network: bool) -> bool {
    name.starts_with("LC_") || ALWAYS.split(' ').any(|kept| kept == name) || (network && is_about_network(name))
}

pub(crate) fn is_about_network(name: &str) -> bool {
    ADDRESSES.split_whitespace().chain(PLACES.split_whitespace()).any(|kept| kept.eq_ignore_ascii_case(name))
}

/// Certificates, local indexes, and the system's settings for those.
pub(super) fn network_files(env: &Env) -> impl Iterator<Item = PathBuf> {
    let values = PLACES.split_whitespace().filter_map(|name| variable(env, name)?.into_string().ok());
    let words = values.flat_map(|value| value.split_whitespace().chain([&*value]).map(place).collect::<Vec<_>>());
    let settings =
        SYSTEM_SETTINGS.map(Path::new).into_iter().flat_map(|file| named_in(file).into_iter().chain([file.into()]));
    words.filter(|path| path.is_absolute()).chain(settings)
}

/// The certificates and local indexes that a file of pip's settings names.
pub(crate) fn named_in(file: &Path) -> Vec<PathBuf> {
    const KEYS: [&str; 5] = ["cert", "client-cert", "find-links", "index-url", "extra-index-url"];
    let text = grants::read_start(file).unwrap_or_default();
    let mut is_wanted = false;
    let mut found = Vec::new();
    for mut line in text.lines() {
        // An indented line goes on with the value above.
        if !line.starts_with([' ', '\t']) {
            let (key, value) = line.split_once(['=', ':']).unwrap_or_default();
            is_wanted = KEYS.contains(&&*key.trim().replace('_', "-"));
            line = value;
        }
        found.extend(line.split_whitespace().map(place).filter(|path| is_wanted && path.is_absolute()));
    }
    found
}

fn place(word: &str) -> PathBuf {
    url::Url::parse(word).ok().and_then(|url| url.to_file_path().ok()).unwrap_or_else(|| word.into())
}
