//! Saves a stream that passed its bound to a file, off the runtime's threads.

use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::fs;
use tokio::io::AsyncWriteExt;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::feed::{Chunks, Feed, feed};
use crate::api::outcome::Stream;
use crate::process::sandbox::{Cage, Pinned};

/// Where a session's streams spill.
#[derive(Debug)]
pub(super) struct Folder {
    pub(super) path: PathBuf,
    pub(super) cage: Option<Arc<Cage>>,
    pub(super) max_bytes: u64,
    pub(super) runtime: Handle,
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
    pub(super) fn start(folder: &Folder, cell: u64, stream: Stream) -> Self {
        let path = unique(&folder.path, &format!("cell-{cell}"), name(stream));
        let (feed, chunks) = feed();
        let writer = folder.runtime.spawn(write(path.clone(), folder.cage.clone(), chunks));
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

    /// Waits for the file. Gives its path if it was written, and notes what it lacks.
    pub(super) async fn finish(self, notes: &mut Vec<String>) -> Option<PathBuf> {
        drop(self.feed);
        let name = name(self.stream);
        if let Err(cause) = self.writer.await.unwrap_or_else(|stopped| Err(stopped.into())) {
            notes.push(format!("{name} could not be saved to {} ({cause}); check spill_dir.", self.path.display()));
            return None;
        }
        if self.cut {
            notes.push(format!("The spill file has only the start of {name}, which passed max_spill_bytes."));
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

/// Sessions may share a folder, so a number of theirs is not enough.
fn unique(folder: &Path, stem: &str, extension: &str) -> PathBuf {
    folder.join(format!("{stem}-{:016x}.{extension}", crate::random()))
}

async fn create(path: PathBuf, cage: Option<Arc<Cage>>) -> io::Result<fs::File> {
    let create = move || {
        let folder = Pinned::folder(path.parent().unwrap_or(Path::new(".")), cage.as_deref())?;
        let path = folder.path().join(path.file_name().unwrap_or_default());
        std::fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)
    };
    Ok(crate::unblock(create).await?.into())
}

/// Saves a tool's result.
pub(crate) async fn save(folder: &Path, cage: Option<Arc<Cage>>, stem: &str, json: String) -> io::Result<PathBuf> {
    let path = unique(folder, stem, "json");
    let mut file = create(path.clone(), cage).await?;
    file.write_all(json.as_bytes()).await?;
    file.flush().await.map(|()| path)
}

async fn write(path: PathBuf, cage: Option<Arc<Cage>>, mut chunks: Chunks) -> io::Result<()> {
    let mut file = create(path, cage).await?;
    while let Some(chunk) = chunks.next().await {
        file.write_all(chunk.text.as_bytes()).await?;
    }
    file.flush().await
}
