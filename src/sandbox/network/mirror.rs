//! The servers of the user's package indexes that a sandbox may read, and the credentials for them.
//!
//! # How packages are fetched
//!
//! - The indexes are those of your own `pip.conf`, `uv.toml`, `.npmrc`, `.bunfig.toml` and variables, or else the
//!   public ones. One that only the project names needs `--allow-host`, since a cell could have written that.
//! - **No credential enters the sandbox,** also with `--allow-net`. The proxy ends TLS with an authority that lives in
//!   the host's memory, and adds the passwords and tokens of those files and of `.netrc` itself. Keyrings are not
//!   asked.
//! - It passes only `GET` and `HEAD`, to the indexes and to the servers that their file links and redirects lead to. So
//!   `npm audit` does not work. URLs stay the real ones, so lock files stay clean. A lock file's link to a private
//!   index's second server works once a page of that index has been read, or with `--allow-host`.

use hyper::header::HeaderValue;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use url::Url;

use super::authority::{Authority, Trust};
use super::hosts::{Reach, Target};
use super::indexes::{Index, Indexes};

const MAX_ORIGINS: usize = 256;
const MAX_PAGES_AT_ONCE: usize = 4;
/// Where npm's registry and Artifactory list a user's tokens.
const ACCOUNT_PATHS: [&str; 3] = ["/-/npm/v1/tokens", "/api/security/", "/access/api/"];

/// A server that has an index, or the files of one.
#[derive(Clone)]
pub(super) struct Origin {
    pub(super) target: Target,
    pub(super) is_tls: bool,
    pub(super) nearest: Reach,
}

pub(super) struct Mirror {
    indexes: Vec<Index>,
    /// The indexes' own, and then those that their links and redirects have led to.
    origins: Mutex<Vec<Origin>>,
    pub(super) authority: Authority,
    pub(super) trust: Trust,
    /// A page is held whole while its links are read.
    pub(super) pages: Semaphore,
}

impl Mirror {
    pub(super) fn new(indexes: &Indexes) -> Result<Self, rcgen::Error> {
        let mirror = Self {
            indexes: indexes.list.clone(),
            origins: Mutex::default(),
            authority: Authority::new()?,
            trust: indexes.trust.clone(),
            pages: Semaphore::new(MAX_PAGES_AT_ONCE),
        };
        for Index { url, .. } in &indexes.list {
            // The user's own installers would go wherever this name leads.
            mirror.admit(url, Reach::LinkLocal);
        }
        Ok(mirror)
    }

    pub(super) fn origin(&self, target: &Target) -> Option<Origin> {
        self.origins.lock().iter().find(|origin| origin.target.is_same(target)).cloned()
    }

    pub(super) fn has_credentials_for(&self, target: &Target) -> bool {
        let with_login =
            self.indexes.iter().filter(|index| index.authorization.is_some() || self.trust.identity.is_some());
        with_login.filter_map(|index| Target::of(&index.url)).any(|own| own.is_same(target))
    }

    #[cfg(target_os = "linux")]
    pub(super) fn has_name(&self, name: &str) -> bool {
        self.origins.lock().iter().any(|origin| origin.target.host == name)
    }

    pub(super) fn admit(&self, url: &Url, nearest: Reach) {
        let Some(target) = Target::of(url).filter(|_| ["http", "https"].contains(&url.scheme())) else { return };
        let mut origins = self.origins.lock();
        if origins.len() < MAX_ORIGINS && !origins.iter().any(|origin| origin.target.is_same(&target)) {
            origins.push(Origin { target, is_tls: url.scheme() == "https", nearest });
        }
    }

    /// The indexes on the server of `url`. The first is the one that it is deepest inside.
    pub(super) fn indexes_at(&self, url: &Url) -> Vec<&Index> {
        let mut found: Vec<_> = self.indexes.iter().filter(|index| index.url.origin() == url.origin()).collect();
        found.sort_by_key(|index| {
            std::cmp::Reverse(url.path().starts_with(index.url.path()).then(|| index.url.path().len()))
        });
        found
    }

    pub(super) fn authorization(&self, url: &Url) -> Option<HeaderValue> {
        let path = percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy().to_lowercase();
        if ACCOUNT_PATHS.iter().any(|account| path.contains(account)) || path.contains("//") {
            return None;
        }
        self.indexes_at(url).into_iter().find_map(|index| index.authorization.clone())
    }
}
