//! Undoes a change to a protected path. It deletes nothing, since the change may have been the user's after all.

use std::fs::{self, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::Path;
use std::time::SystemTime;

use super::record::Content;
use crate::sandbox::pinned::Pinned;

pub(super) const REJECTED: &str = ".evalcell-rejected";

/// Moves what is at `path` into the folder of rejected files in `root`.
pub(super) fn set_aside(root: &Path, path: &Path) -> io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let parent = Pinned::real(parent)?;
    make_writable(&parent);
    let mut new_name =
        std::ffi::OsString::from(format!("{}-", SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros()));
    new_name.push(name);
    let to_folder = || {
        let folder = Pinned::made(&root.join(REJECTED))?;
        let _ = create(&folder.path().join(".gitignore"), b"*\n", 0o644);
        fs::rename(parent.path().join(name), folder.path().join(&new_name))
    };
    // A cell may have put something in that folder's place. No program knows the new name, so it can stay here too.
    let in_place = parent.path().join(&new_name).with_added_extension("sample");
    to_folder().or_else(|_| fs::rename(parent.path().join(name), in_place))
}

/// Makes `path` again, where there is nothing now.
pub(super) fn restore(path: &Path, content: &Content) -> io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let parent = Pinned::made(parent)?;
    make_writable(&parent);
    match content {
        Content::File { bytes, mode } => create(&parent.path().join(name), bytes, *mode),
        Content::Link(target) => symlink(target, parent.path().join(name)),
        Content::Unknown(_) => Err(io::Error::other("no copy of it was kept")),
    }
}

fn create(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
    file.write_all(bytes)?;
    file.set_permissions(Permissions::from_mode(mode))
}

/// A cell may have closed the folder, to keep its file there.
fn make_writable(folder: &Pinned) {
    if let Ok(about) = folder.path().metadata()
        && about.permissions().mode() & 0o700 != 0o700
    {
        let _ = fs::set_permissions(folder.path(), Permissions::from_mode(about.permissions().mode() | 0o700));
    }
}
