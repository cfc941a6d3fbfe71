//! Saves a stream that passed its bound to a file, off the runtime's threads.

use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::fs;
use tokio::io::AsyncWriteExt;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::feed::{Chunks, Feed, feed};
use crate::api::chunk::Stream;
use crate::runtime::time_out;
use crate::sandbox::{Pinned, Policy};

/// At most a few MiB are left to write when a cell ends.
const FINISH_LIMIT: Duration = Duration::from_secs(2);

/// Where a session's streams and tool results spill.
#[derive(Clone, Debug)]
pub(crate) struct SpillFolder {
    pub(crate) path: PathBuf,
    pub(crate) sandbox: Option<Arc<Policy>>,
    pub(crate) max_bytes: u64,
    pub(crate) max_total_bytes: Option<u64>,
}

/// One file that is being written.
#[derive(Debug)]
pub(super) struct SpillFile {
    pub(super) feed: Feed,
    stream: Stream,
    path: PathBuf,
    room: usize,
    cut: bool,
    writer: JoinHandle<io::Result<()>>,
}

impl SpillFile {
    pub(super) fn start(folder: &SpillFolder, runtime: &Handle, cell: u64, stream: Stream) -> Self {
        let path = folder.unique(&format!("cell-{cell}"), name(stream));
        let (feed, chunks) = feed();
        let writer = runtime.spawn(folder.clone().write(path.clone(), chunks));
        Self { feed, stream, path, room: crate::api::options::size(folder.max_bytes), cut: false, writer }
    }

    pub(super) fn push(&mut self, text: &str) {
        if !self.cut {
            let fits = &text[..text.floor_char_boundary(self.room)];
            self.room -= fits.len();
            self.cut = fits.len() < text.len();
            self.feed.push(self.stream, fits);
        }
    }

    /// Waits for the file. Returns its path if it was written, and notes what it lacks.
    pub(super) async fn finish(mut self, notes: &mut Vec<String>) -> Option<PathBuf> {
        let dropped = self.feed.close();
        let name = name(self.stream);
        let written = tokio::select! {
            biased;
            written = &mut self.writer => written.unwrap_or_else(|stopped| Err(stopped.into())),
            () = time_out(Some(FINISH_LIMIT)) => Err(io::Error::other("a write did not finish in time")),
        };
        self.writer.abort();
        if let Err(cause) = written {
            notes.push(format!("{name} could not be saved to {} ({cause}); check spill_dir.", self.path.display()));
            return None;
        }
        if self.cut {
            notes.push(format!("The spill file has only the start of {name}, which passed max_spill_bytes."));
        }
        if dropped > 0 {
            notes.push(format!("The spill file lacks the last {dropped} bytes of {name}, since it was behind when the cell was stopped."));
        }
        Some(self.path)
    }
}

fn name(stream: Stream) -> &'static str {
    match stream {
        Stream::Stdout => "stdout",
        Stream::Stderr => "stderr",
    }
}

impl SpillFolder {
    /// Sessions may share a folder, so a number of theirs is not enough.
    fn unique(&self, stem: &str, extension: &str) -> PathBuf {
        self.path.join(format!("{stem}-{:016x}.{extension}", crate::random()))
    }

    async fn create(self, path: PathBuf) -> io::Result<fs::File> {
        let create = move || {
            let folder = Pinned::folder(&self.path, self.sandbox.as_deref())?;
            if let Some(total) = self.max_total_bytes {
                delete_oldest(folder.path(), total.saturating_sub(self.max_bytes))?;
            }
            let path = folder.path().join(path.file_name().unwrap_or_default());
            std::fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)
        };
        Ok(crate::runtime::unblock(create).await?.into())
    }

    /// Saves a tool's result.
    pub(crate) async fn save(self, call_id: u64, json: &str) -> io::Result<PathBuf> {
        let path = self.unique(&format!("call-{call_id}"), "json");
        let mut file = self.create(path.clone()).await?;
        file.write_all(json.as_bytes()).await?;
        file.flush().await.map(|()| path)
    }

    async fn write(self, path: PathBuf, mut chunks: Chunks) -> io::Result<()> {
        let mut file = self.create(path).await?;
        while let Some(chunk) = chunks.next().await {
            file.write_all(chunk.text.as_bytes()).await?;
        }
        file.flush().await
    }
}

/// Whether [`SpillFolder::unique`] could have made this name. The user's own files are never deleted.
fn is_spill_file(name: &str) -> bool {
    let parts: Vec<_> = name.split(['-', '.']).collect();
    matches!(parts[..], ["cell" | "call", number, random, "stdout" | "stderr" | "json"]
        if number.parse::<u64>().is_ok() && random.len() == 16 && u64::from_str_radix(random, 16).is_ok())
}

/// Leaves the newest spill files that fit in `room`.
fn delete_oldest(folder: &Path, mut room: u64) -> io::Result<()> {
    // However small, a file takes a block, so this bounds their number too.
    const BLOCK_BYTES: u64 = 4096;
    let entries = folder.read_dir()?.flatten().filter(|entry| entry.file_name().to_str().is_some_and(is_spill_file));
    let mut files: Vec<_> = entries.filter_map(|entry| Some((entry.metadata().ok()?, entry.path()))).collect();
    files.sort_by_key(|(file, _)| std::cmp::Reverse(file.modified().ok()));
    for (file, path) in files {
        let bytes = file.len().max(BLOCK_BYTES);
        if bytes > room {
            // Another session may have been first.
            let _ = std::fs::remove_file(path);
        }
        room = room.saturating_sub(bytes);
    }
    Ok(())
}
