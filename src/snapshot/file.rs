//! The snapshot file: a header, a manifest and the kernel's own records.
//!
//! # The snapshot file
//!
//! It is replaced whole or not at all, and has mode 0600. In Rust, `Snapshot::as_bytes` gives the same bytes. Numbers
//! are little-endian.
//!
//! Its parts are in this order, each with its length in bytes:
//!
//! - **8:** `EVALSNAP`.
//! - **4:** The format's version, 1. A newer one is refused.
//! - **4:** The CRC-32 of all that follows.
//! - **8:** The manifest's length.
//! - **That many:** The manifest, as JSON: `language`, `saved` (names, in the order of the records), `skipped`,
//!   `copies`, and in `state_dir` `origin` and `context`.
//! - **The rest:** One record for each saved name, and then one for each label in `context.records`.
//!
//! `context` also has the kernel's `start` folder, its `cwd`, its open `descriptors`, and `env`. Each variable there is
//! null if it was removed, or else the parts between which its inherited value stands. Python writes the bytes of those
//! as Latin-1. Its later records are tuples for the functions in `state/assignments.py` and the table in
//! `state/settings.py`. Each of JavaScript's has a module and its `changes`.
//!
//! **Bash's** records are a kind, a name and the commands that make it again, each ending in NUL.
//!
//! **Python's** records are pickles of protocol 5 that share one memo. They make functions and classes by calling
//! `_evalcell.rebuild`. The first may begin with calls of its `find_modules` and `namespace`, whose results are popped.
//! For other languages the host reads plain data from the pickles itself, and from `copies` the JSON of values of up to
//! 65,536 characters that have subclasses or NumPy's scalars.
//!
//! **JavaScript's** records are lines of JSON, each `{root, nodes}`. An imported name also has `import`: `{specifier,
//! options, name}`. A name of `let`, `const` or `class` has `kind`: `lexical`, or `both` if a `var` has followed. A
//! property of the global object that it hides is named `globalThis.NAME`.
//! Nodes are numbered from 0 through the whole file. A value is a JSON scalar, `[number]` for a node,
//! or a list with a tag: `undefined`, `hole`, `number`, `bigint`, `text`, `symbol` or `well-known`. A node has these
//! keys:
//!
//! - **`t`:** Its kind: the engine's class, or `Function`, `Prototype`, `BuiltIn` or `Module`.
//! - **`v`:** Its contents, such as an array's items or a buffer's base64.
//! - **`k`:** Its properties: key, value, and where they are unusual, flags and a setter.
//! - **`p`, `lock`:** Its prototype if that is unusual, and whether it is frozen or sealed.
//! - **`source`, `form`, `hidden`, `name`, `parent`, `prototype`:** How to make a function or class.
//! - **`of`, `path`, `via`, `specifier`, `options`:** Where to find a prototype, a built-in or an export.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::api::error::{Error, ErrorKind};
use crate::api::json::RawJson;
use crate::api::variables::{Skipped, VariableReply, VariableRequest};
use crate::files::replace_file;
use crate::sandbox::{Pinned, Policy, Rights};

const MAGIC: &[u8; 8] = b"EVALSNAP";
const VERSION: u32 = 1;
/// The magic, the version and the checksum of all that follows.
const HEADER_BYTES: usize = 16;
/// Room for the manifest, beside `max_snapshot_bytes` of records.
const MAX_MANIFEST_BYTES: u64 = 256 << 20;

/// A kernel's variables, as bytes that a host can store as it likes. Clones share the bytes.
///
/// **Restoring a snapshot runs code from it.** The checksum finds damage, not tampering.
///
/// ```
/// # async fn example(session: evalcell::Session) -> Result<(), evalcell::Error> {
/// let bytes = session.snapshot("python").await?.as_bytes().to_vec();
/// session.restore("python", &evalcell::Snapshot::from_bytes(bytes)?, false).await?;
/// # Ok(()) }
/// ```
#[derive(derive_more::Debug, Clone)]
#[debug("Snapshot {{ language: {:?}, saved: {:?}, .. }}", self.language(), self.saved())]
pub struct Snapshot {
    bytes: Arc<Vec<u8>>,
    pub(crate) manifest: Arc<Manifest>,
    records_at: usize,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Manifest {
    #[serde(default)]
    pub(crate) language: String,
    /// In the order of the records.
    pub(crate) saved: Vec<String>,
    pub(crate) skipped: Vec<Skipped>,
    /// The JSON of plain values that the host could not read from their records.
    #[serde(default)]
    pub(crate) copies: BTreeMap<String, String>,
    /// Only one in `state_dir` has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) origin: Option<Origin>,
    /// In a snapshot of a whole kernel: what that needs in order to restore more than its variables.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) context: Option<RawJson>,
}

/// When the variables were saved, and by what kind of session.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// The last cell that had run, or 0.
    pub(crate) cell: u64,
    /// Since 1970.
    pub(crate) time_ms: u64,
    /// A checksum of `globals` and `prelude`.
    pub(crate) setup: u32,
    pub(crate) sandbox: Option<Rights>,
    /// A number that grows with each change to the variables.
    #[serde(default)]
    pub(crate) revision: u64,
    /// The last cell was stopped before its end, and the variables are as it left them.
    #[serde(default)]
    pub(crate) is_cut_short: bool,
    /// The session's `cwd`.
    pub(crate) cwd: Option<String>,
    /// The sandbox's `HOME`.
    pub(crate) home: Option<String>,
}

impl Manifest {
    /// Reads a kernel's answer to a request for a snapshot. With it comes whether its variables may change unasked.
    pub(crate) fn from_reply(language: &str, reply: VariableReply) -> Option<(Self, bool)> {
        let (saved, skipped, copies, context, may_change) = match reply {
            VariableReply::Saved { names, skipped, copies } => (names, skipped, copies, None, true),
            VariableReply::SavedWhole { names, skipped, copies, context, may_change } => {
                (names, skipped, copies, Some(context), may_change)
            }
            _ => return None,
        };
        Some((Self { language: language.into(), saved, skipped, copies, origin: None, context }, may_change))
    }

    /// The request that restores all of it from a file of its records.
    pub(crate) fn restore_whole(&self, file: &Path) -> VariableRequest {
        VariableRequest::Restore { file: file.into(), names: self.saved.clone(), context: self.context.clone() }
    }

    /// Restoring runs code, so a sandboxed cell could otherwise get out by way of a variable.
    pub(crate) fn allows(&self, rights: Option<&Rights>) -> bool {
        self.origin.as_ref().and_then(|origin| origin.sandbox.as_ref()).is_none_or(|saved| saved.cover(rights))
    }

    /// Writes a whole snapshot, with the records in the file that a kernel wrote. Returns where those begin. It blocks.
    pub(crate) fn write(&self, records: &File, max_bytes: u64, to: &mut (impl Write + Seek)) -> io::Result<usize> {
        let json = serde_json::to_vec(self)?;
        let length = records.metadata()?.len();
        if length > max_bytes || json.len() as u64 > MAX_MANIFEST_BYTES {
            return Err(io::Error::other("the kernel wrote more than max_snapshot_bytes"));
        }
        to.write_all(&[&MAGIC[..], &VERSION.to_le_bytes(), &[0; 4]].concat())?;
        let head = [&(json.len() as u64).to_le_bytes()[..], &json].concat();
        let mut rest = BufReader::with_capacity(1 << 18, Read::chain(&*head, records.take(length)));
        let mut checksum = crc32fast::Hasher::new();
        while let piece @ [_, ..] = rest.fill_buf()? {
            checksum.update(piece);
            to.write_all(piece)?;
            let count = piece.len();
            rest.consume(count);
        }
        to.seek(SeekFrom::Start(HEADER_BYTES as u64 - 4))?;
        to.write_all(&checksum.finalize().to_le_bytes())?;
        Ok(HEADER_BYTES + head.len())
    }
}

fn bad(fault: impl fmt::Display) -> Error {
    Error::new(ErrorKind::BadSnapshot, format!("the snapshot can't be used: {fault}. Nothing was changed"))
}

fn io_error(verb: &str, path: &Path, cause: &io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("can't {verb} the snapshot {} ({cause}); check the path", path.display()))
}

fn not_a_file() -> io::Error {
    io::Error::other("it is not a regular file")
}

impl Snapshot {
    /// Takes the records from the file that a kernel wrote. It blocks.
    pub(crate) fn assemble(manifest: Manifest, records: &File, max_bytes: u64) -> io::Result<Self> {
        let mut bytes = Cursor::new(Vec::new());
        let records_at = manifest.write(records, max_bytes, &mut bytes)?;
        let mut bytes = bytes.into_inner();
        bytes.shrink_to_fit();
        Ok(Self { bytes: Arc::new(bytes), manifest: Arc::new(manifest), records_at })
    }

    /// Checks bytes that [`as_bytes`](Self::as_bytes) gave, or that a snapshot file holds.
    ///
    /// # Errors
    /// [`ErrorKind::BadSnapshot`] if they are damaged, cut short, or from a newer release.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self, Error> {
        let rest = bytes.strip_prefix(MAGIC).ok_or_else(|| bad("it is not one that evalcell made"))?;
        let damaged = || bad("it is damaged or cut short; use another copy");
        let (version, rest) = rest.split_first_chunk().ok_or_else(damaged)?;
        let version = u32::from_le_bytes(*version);
        if version > VERSION {
            return Err(bad(format!(
                "its format is version {version}, and this release reads up to {VERSION}; upgrade evalcell"
            )));
        }
        let (checksum, rest) = rest.split_first_chunk().ok_or_else(damaged)?;
        let (length, after) = rest
            .split_first_chunk()
            .filter(|_| version > 0 && crc32fast::hash(rest) == u32::from_le_bytes(*checksum))
            .ok_or_else(damaged)?;
        let (json, records) =
            after.split_at_checked(crate::api::options::size(u64::from_le_bytes(*length))).ok_or_else(damaged)?;
        let manifest = serde_json::from_slice(json).map_err(|_| damaged())?;
        let records_at = bytes.len() - records.len();
        Ok(Self { bytes: Arc::new(bytes), manifest: Arc::new(manifest), records_at })
    }

    /// The whole snapshot, as in a file.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The language in which it restores whole.
    pub fn language(&self) -> &str {
        &self.manifest.language
    }

    /// The names that it holds, sorted.
    pub fn saved(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.manifest.saved.iter().map(String::as_str).collect();
        names.sort_unstable();
        names
    }

    /// The variables that could not be saved, sorted.
    pub fn skipped(&self) -> &[Skipped] {
        &self.manifest.skipped
    }

    pub(crate) fn records(&self) -> &[u8] {
        &self.bytes[self.records_at..]
    }

    /// It blocks.
    pub(crate) fn read(path: &Path, max_bytes: u64, sandbox: Option<&Policy>) -> Result<Self, Error> {
        let file = Pinned::new(path, sandbox).map_err(|cause| io_error("read", path, &cause))?;
        let length =
            file.path().metadata().and_then(|file| file.is_file().then_some(file.len()).ok_or_else(not_a_file));
        let length = length.map_err(|cause| io_error("read", path, &cause))?;
        if length > max_bytes.saturating_add(MAX_MANIFEST_BYTES) {
            return Err(bad(format!("it has {length} bytes, and max_snapshot_bytes is {max_bytes}; raise that")));
        }
        Self::from_bytes(std::fs::read(file.path()).map_err(|cause| io_error("read", path, &cause))?)
    }

    /// Replaces the file whole or not at all, with mode 0600. It blocks.
    pub(crate) fn write(&self, path: &Path, sandbox: Option<&Policy>) -> Result<(), Error> {
        let write = || {
            // The rename would replace a device as readily as a file.
            if path.metadata().is_ok_and(|file| !file.is_file()) {
                return Err(not_a_file());
            }
            let folder = Pinned::new(std::path::absolute(path)?.parent().ok_or_else(not_a_file)?, sandbox)?;
            replace_file(&folder.path().join(path.file_name().ok_or_else(not_a_file)?), &self.bytes)
        };
        write().map_err(|cause| io_error("write", path, &cause))
    }
}
