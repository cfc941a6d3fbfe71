//! What a sandbox lets its cells do, in a form that can be stored and compared.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::links::{can_change, is_inside};
use super::policy::Policy;

/// It is a part of a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Rights {
    read: Vec<String>,
    write: Vec<String>,
    network: bool,
    install: bool,
    /// The name of a saved file is a checksum of these fields, so it must stay the same for a sandbox with none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    hosts: Vec<String>,
}

impl Rights {
    /// Whether a session with `other` can do nothing that these forbid. `None` is one with no sandbox.
    pub(crate) fn cover(&self, other: Option<&Self>) -> bool {
        let Some(other) = other else { return false };
        let is_under = |path: &String, roots: &[String]| roots.iter().any(|root| Path::new(path).starts_with(root));
        (self.network || !other.network)
            && (self.install || !other.install)
            && (self.network || other.hosts.iter().all(|host| self.hosts.contains(host)))
            && other.write.iter().all(|path| is_under(path, &self.write))
            && other.read.iter().all(|path| is_under(path, &self.read) || is_under(path, &self.write))
    }
}

impl Policy {
    /// Without the session's own folders, which may be new in each process: its `TMPDIR` and `spill_dir`.
    pub(crate) fn rights(&self, spill_dir: Option<&Path>) -> Rights {
        let spill_dir = spill_dir.and_then(|folder| folder.canonicalize().ok());
        let listed = |paths: &[PathBuf], own: &[PathBuf]| {
            let others = paths.iter().filter(|path| !own.contains(path));
            let mut texts: Vec<_> = others.map(|path| path.display().to_string()).collect();
            texts.sort();
            texts
        };
        Rights {
            read: listed(&self.readable, spill_dir.as_slice()),
            write: listed(&self.writable, &self.own),
            network: self.is_open,
            install: self.installs,
            hosts: std::collections::BTreeSet::from_iter(self.hosts.clone()).into_iter().collect(),
        }
    }

    /// Whether a cell could change anything in `folder` but its own home, or put another in its place. It blocks briefly.
    pub(crate) fn exposes(&self, folder: &Path) -> bool {
        let real = Vec::from_iter(folder.canonicalize());
        let mut granted = self.exposed.iter().filter(|root| !self.own.contains(root));
        can_change(folder, &self.exposed) || granted.any(|root| is_inside(root, &real))
    }
}

#[cfg(test)]
mod tests {
    use super::Rights;

    #[test]
    fn any_wider_grant_is_more() {
        let rights = |read: &str, write: &str, network, install| Rights {
            read: vec![read.into()],
            write: vec![write.into()],
            network,
            install,
            hosts: Vec::new(),
        };
        let saved = rights("/data", "/work", false, false);
        assert!(saved.cover(Some(&saved)) && saved.cover(Some(&rights("/work/in", "/work/out", false, false))));
        assert!(!saved.cover(None));
        for wider in [
            rights("/data2", "/work", false, false),
            rights("/data", "/data", false, false),
            rights("/data", "/", false, false),
            rights("/data", "/work", true, false),
            rights("/data", "/work", false, true),
            Rights { hosts: vec!["example.com".into()], ..saved.clone() },
        ] {
            assert!(!saved.cover(Some(&wider)), "{wider:?}");
        }
    }
}
