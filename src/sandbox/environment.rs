//! The host's variables that a sandboxed kernel gets.

/// They find programs, set the locale and name the author of a commit. None holds a key.
const INHERITED: &str = "PATH LANG LANGUAGE TZ LD_LIBRARY_PATH SSL_CERT_FILE SSL_CERT_DIR \
    VIRTUAL_ENV CONDA_PREFIX PYENV_VERSION JAVA_HOME GOROOT RUSTUP_TOOLCHAIN \
    GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL GIT_COMMITTER_NAME GIT_COMMITTER_EMAIL";

pub(crate) fn is_inherited(name: &str) -> bool {
    name.starts_with("LC_") || INHERITED.split_whitespace().any(|kept| kept == name)
}
