//! The counters in a SQLite file's header, by which an idle connection knows whether its cache is still good.
//!
//! If one went back, the next write would use its number again. A connection that had seen that number would then
//! read its old pages, and write them over the new.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use super::contents::Blob;
use super::databases::{Database, database_in};
use super::version::Version;

const CHANGE_COUNTER: usize = 24;
const SCHEMA_COOKIE: usize = 40;
/// The change counter at the last write of the number of pages.
const VALID_FOR: usize = 92;

struct Header([u8; 100]);

impl Header {
    fn read(reader: &mut impl Read) -> Option<Self> {
        let mut bytes = [0; 100];
        reader.read_exact(&mut bytes).ok()?;
        (database_in(&bytes[..]) == Some(Database::Sqlite)).then_some(Self(bytes))
    }

    fn of(blob: &Blob) -> Option<Self> {
        Self::read(&mut blob.reader().ok()?)
    }

    fn get(&self, at: usize) -> u32 {
        u32::from_be_bytes(std::array::from_fn(|index| self.0[at + index]))
    }

    fn set(&mut self, at: usize, number: u32) {
        self.0[at..at + 4].copy_from_slice(&number.to_be_bytes());
    }
}

/// `file` had the contents `old`, and has just been given `new`. This puts its counters past the old ones.
pub(super) fn advance_counters(file: &File, old: &Blob, new: &Blob) -> io::Result<()> {
    let Some((old, mut new)) = Header::of(old).zip(Header::of(new)) else { return Ok(()) };
    let has_valid_size = new.get(VALID_FOR) == new.get(CHANGE_COUNTER);
    for at in [CHANGE_COUNTER, SCHEMA_COOKIE] {
        new.set(at, new.get(at).max(old.get(at).wrapping_add(1)));
    }
    if has_valid_size {
        new.set(VALID_FOR, new.get(CHANGE_COUNTER));
    }
    file.write_all_at(&new.0, 0)
}

/// Whether both are one SQLite database, whatever its counters.
pub(super) fn has_same_pages(one: Option<&Version>, other: Option<&Version>) -> bool {
    let compare = || {
        let (one, other) = one.zip(other).filter(|(one, other)| one.stamp.mode == other.stamp.mode)?;
        let (ours, theirs) = (one.blob()?, other.blob().filter(|blob| blob.is_whole())?);
        let mut rest = theirs.reader().ok()?;
        let (own, mut header) = (Header::of(ours)?, Header::read(&mut rest)?);
        for at in [CHANGE_COUNTER, SCHEMA_COOKIE, VALID_FOR] {
            header.set(at, own.get(at));
        }
        Some(ours.has_bytes_of(header.0.chain(rest)))
    };
    compare().unwrap_or(false)
}
