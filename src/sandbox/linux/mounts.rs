//! Plans a kernel's own mounts: a private `/tmp` and `/dev/shm`, and read-only or hidden files in its folders.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::plan::{Cover, Entry, Kind, Plan, Private, TERMINALS, TMP, c_path};
use crate::sandbox::links::is_inside;
use crate::sandbox::pinned::Pinned;
use crate::sandbox::policy::{PRIVATE_TMP, Policy};

const MAX_STAND_INS: usize = 256;

impl Plan {
    /// `protected` are the guard's paths that exist. It blocks briefly.
    pub(super) fn new(policy: &Policy, readable: &[PathBuf], protected: &[PathBuf], cwd: &Path) -> io::Result<Self> {
        let user = rustix::process::geteuid();
        let is_anothers = |path: &PathBuf| path.metadata().is_ok_and(|about| about.uid() != user.as_raw());
        let needs_root = user.is_root() && policy.writable.iter().any(is_anothers);
        let mut private = Vec::new();
        for folder in policy.private_folders.iter().filter(|folder| *folder != Path::new(TERMINALS)) {
            let source = if folder == Path::new(TMP) { Some(c_path(private_tmp(policy)?)?) } else { None };
            private.push(Private {
                path: c_path(folder)?,
                source,
                entries: entries(folder, policy, readable, !needs_root)?,
            });
        }
        let has_stand_ins =
            private.iter().flat_map(|folder| &folder.entries).any(|entry| matches!(entry.kind, Kind::Top));
        let covers = covers(policy, readable, protected).into_iter().map(|(path, cover)| Ok((c_path(path)?, cover)));
        Ok(Self {
            covers: covers.collect::<io::Result<_>>()?,
            private,
            ignores_modes: needs_root || !has_stand_ins,
            cwd: c_path(cwd.canonicalize()?)?,
        })
    }
}

/// It is in the sandbox's home, so all kernels share it, and `state_dir` keeps it.
fn private_tmp(policy: &Policy) -> io::Result<PathBuf> {
    let home = Pinned::made(&policy.first_home)?;
    let folder = home.path().join(PRIVATE_TMP);
    // A cell may have put something else there.
    if folder.symlink_metadata().is_ok_and(|about| !about.is_dir()) {
        std::fs::remove_file(&folder)?;
    }
    std::fs::create_dir_all(folder)?;
    Ok(policy.first_home.join(PRIVATE_TMP))
}

fn covers(policy: &Policy, readable: &[PathBuf], protected: &[PathBuf]) -> BTreeMap<PathBuf, Cover> {
    let mut covers: BTreeMap<_, _> = protected.iter().map(|path| (path.clone(), Cover::ReadOnly)).collect();
    let named = policy.writable.iter().filter(|path| is_inside(path, protected));
    covers.extend(named.map(|path| (path.clone(), Cover::Writable)));
    let hidden =
        policy.hidden.iter().filter(|file| file.exists() && (policy.may_write(file) || is_inside(file, readable)));
    covers.extend(hidden.map(|file| (file.clone(), if file.is_dir() { Cover::Empty } else { Cover::Hidden })));
    // A cell could otherwise move a folder away, with the mounts in it, and make another in its place.
    let above: Vec<_> = covers.keys().flat_map(|path| path.ancestors().skip(1)).map(Path::to_owned).collect();
    for folder in above.into_iter().filter(|folder| folder.parent().is_some_and(|parent| policy.may_write(parent))) {
        covers.entry(folder).or_insert(Cover::Pinned);
    }
    covers
}

fn entries(folder: &Path, policy: &Policy, readable: &[PathBuf], with_stand_ins: bool) -> io::Result<Vec<Entry>> {
    let mut granted = BTreeMap::new();
    for (paths, is_writable) in [(readable, false), (&*policy.writable, true)] {
        let inside = paths.iter().filter(|path| path.starts_with(folder) && path.exists());
        granted.extend(inside.map(|path| (path.clone(), is_writable)));
    }
    let mut kinds = BTreeMap::new();
    for (path, &is_writable) in &granted {
        let outer: Vec<_> = path.ancestors().skip(1).filter_map(|above| granted.get(above)).collect();
        if outer.iter().any(|&&is_outer_writable| is_outer_writable || !is_writable) {
            continue;
        }
        kinds.insert(path.clone(), Kind::Granted { is_writable });
        for way in path.ancestors().skip(1).take_while(|above| outer.is_empty() && *above != folder) {
            kinds.insert(way.into(), if way.parent() == Some(folder) { Kind::Top } else { Kind::Way });
        }
    }
    let ways = kinds.iter().filter(|(_, kind)| matches!(kind, Kind::Top | Kind::Way)).map(|(way, _)| way.read_dir());
    let neighbours: Vec<_> = ways.flatten().flat_map(|listing| listing.flatten().take(MAX_STAND_INS)).collect();
    for neighbour in neighbours {
        let kind = match neighbour.path().read_link() {
            Ok(target) => Kind::Link(c_path(target)?),
            Err(_) if with_stand_ins => Kind::StandIn { size: neighbour.metadata().map_or(0, |about| about.len()) },
            Err(_) => continue,
        };
        kinds.entry(neighbour.path()).or_insert(kind);
    }
    let entry = |(path, kind): (PathBuf, Kind)| {
        let inner = Path::new(".").join(path.strip_prefix(folder).map_err(io::Error::other)?);
        let (parent, name) = inner.parent().zip(inner.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        Ok(Entry {
            path: c_path(&inner)?,
            parent: c_path(parent)?,
            name: c_path(name)?,
            is_folder: path.is_dir(),
            kind,
        })
    };
    kinds.into_iter().map(entry).collect()
}
