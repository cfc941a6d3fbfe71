//! Tells sessions, in any process, which files changed during each other's cells.
//!
//! # Sessions that share a folder
//!
//! A scan can't tell who wrote a file. Nor can Linux's sandbox for a move, a deletion, a cell that calls tools, a file
//! that the session has open, or one made within a second of a cell's temporary file. So when cells of two sessions
//! with `history` ran at once and both saw a file written, an undo leaves it, and names a copy of its earlier contents.
//! The exception is a cell that was over ten times briefer than the other, or that is undone while the other still runs.
//! A removed file always comes back.
//!
//! For that, the file `v1-claims` beside the backups has a line for each of a cell's first 5,000 changes. Its five
//! hexadecimal numbers are a hash of the full path, the session, and in microseconds when the cell began, when it ended
//! and when the file changed. A line of any other form is skipped. At 1 MiB the file replaces `v1-claims.old`.

use std::collections::{BTreeSet, HashMap};
use std::fs::OpenOptions;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use super::lasting::{Lasting, VERSION};
use super::version::{Change, Period};

const LOG: &str = "claims";
const OLD_LOG: &str = "claims.old";
const MAX_LOG_BYTES: u64 = 1 << 20;
const MAX_FOR_A_CELL: usize = 5000;
/// A change belongs to a cell that was this many times briefer than the other. Otherwise no slip could be undone beside a
/// long job.
const BRIEFER: u64 = 10;
/// In microseconds: how far a file's time may lag behind the clock.
const TICK: u64 = 20_000;

pub(super) struct Claims {
    lasting: Lasting,
    session: u64,
}

fn log_in(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!("{VERSION}-{name}"))
}

fn microseconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros().try_into().unwrap_or(u64::MAX))
}

fn hash(root: &Path, change: &Change) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(root.join(&change.path))
}

/// To bring back what was removed loses nothing, so only a file that is there can be contested.
fn claimable(change: &Change) -> Option<(Period, SystemTime)> {
    let file = change.after.as_ref().filter(|version| !version.is_folder() && !change.is_anothers)?;
    Some((change.period?, file.stamp.changed()))
}

/// Whether the `other` cell, which saw a change at `changed`, may have written during our `own`.
fn is_rival(own: Period, other: Period, changed: u64) -> bool {
    let length = |period: Period| period.ended.saturating_sub(period.began);
    let overlaps = other.began < own.ended && own.began < other.ended;
    overlaps && own.began <= changed.saturating_add(TICK) && length(other) / BRIEFER <= length(own)
}

impl Claims {
    pub(super) fn new(lasting: Lasting) -> Self {
        Self { lasting, session: crate::random() }
    }

    /// Claims changes that this session may have made since `began`.
    pub(super) fn add(&self, root: &Path, changes: &mut [Change], began: SystemTime) -> io::Result<()> {
        let period = Period { began: microseconds(began), ended: microseconds(SystemTime::now()) };
        for change in &mut *changes {
            change.period = Some(period);
        }
        let line = |change| {
            let (Period { began, ended }, changed) = claimable(change)?;
            Some(format!(
                "{:x} {:x} {began:x} {ended:x} {:x}\n",
                hash(root, change),
                self.session,
                microseconds(changed)
            ))
        };
        let lines: String = changes.iter().filter_map(line).take(MAX_FOR_A_CELL).collect();
        if lines.is_empty() {
            return Ok(());
        }
        // A full disk may have cut the last line short.
        let lines = format!("\n{lines}");
        self.lasting.write(|folder| {
            let path = log_in(folder, LOG);
            if path.metadata().is_ok_and(|log| log.len() > MAX_LOG_BYTES) {
                // Another session may have just done so.
                let _ = std::fs::rename(&path, log_in(folder, OLD_LOG));
            }
            OpenOptions::new().append(true).create(true).open(path)?.write_all(lines.as_bytes())
        })
    }

    /// The paths of those changes that another session's cell may have made.
    pub(super) fn contested<'c>(&self, root: &Path, changes: &'c [Change]) -> BTreeSet<&'c Path> {
        let mut ours = HashMap::<String, Vec<_>>::new();
        for (change, (period, _)) in changes.iter().filter_map(|change| Some((change, claimable(change)?))) {
            ours.entry(format!("{:x}", hash(root, change))).or_default().push((&*change.path, period));
        }
        let folders = self.lasting.folders().filter(|_| !ours.is_empty());
        let logs = folders.flat_map(|folder| [OLD_LOG, LOG].map(|name| std::fs::read(log_in(folder, name))));
        let bytes = logs.flatten().collect::<Vec<_>>().concat();
        let text = String::from_utf8_lossy(&bytes);
        let mut found = BTreeSet::new();
        for (path, rest) in text.lines().filter_map(|line| line.split_once(' ')) {
            let Some(same_path) = ours.get(path) else { continue };
            let numbers: Vec<_> = rest.split(' ').map_while(|number| u64::from_str_radix(number, 16).ok()).collect();
            if let [session, began, ended, changed] = *numbers
                && session != self.session
            {
                let rivals = same_path.iter().filter(|(_, own)| is_rival(*own, Period { began, ended }, changed));
                found.extend(rivals.map(|(path, _)| *path));
            }
        }
        found
    }
}
