//! The messages between the host and a driver. `ARCHITECTURE.md` describes the exchange.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::task::Task;
use crate::api::json::RawJson;
use crate::api::variables::Skipped;
use crate::kernel::Reply;
use crate::kernel::calls::{Call, Setup};
use crate::output::{Display, shorten};

pub(crate) const VERSION: u32 = 2;
const MAX_NOTES: usize = 8;
const MAX_NOTE_BYTES: usize = 2048;

/// The first line that a driver reads. It keeps the marker out of `argv` and the environment.
#[derive(Serialize, Deserialize)]
pub(crate) struct Boot {
    pub(crate) marker: String,
    pub(crate) frame_bytes: usize,
    pub(crate) max_value_bytes: u64,
    pub(crate) max_result_bytes: u64,
    pub(crate) max_display_bytes: u64,
    pub(crate) max_memory_bytes: Option<u64>,
    /// The inode of the pipe on descriptor 3, which a wrapper command may not have passed on.
    pub(crate) control: Option<String>,
    #[serde(flatten)]
    pub(crate) settings: serde_json::Value,
    /// The driver's source, by module name. It is last, so that a driver with a cache need not parse it.
    #[serde(skip_deserializing)]
    pub(crate) modules: BTreeMap<&'static str, &'static str>,
}

/// A line from the host. Each is answered by a fence and a [`Message::Done`] with its `id`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Request<'a> {
    pub(crate) id: u64,
    #[serde(flatten)]
    pub(crate) op: Op<'a>,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub(crate) enum Op<'a> {
    Run {
        cell: u64,
        code: Cow<'a, str>,
        typescript: bool,
        setup: Setup,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        stdin: Option<Cow<'a, str>>,
    },
    /// A cell that the host has rewritten.
    Scripts { scripts: RawJson, setup: Setup },
    /// Answered once no cell is running, or ever will resume. What that `request` started is cancelled or refused.
    Stop { request: u64 },
    /// The reply's data says whether memory can change between requests.
    Checkpoint { helper: Option<String> },
    /// The reply's data says whether it may have, since the checkpoint.
    IsStale,
    /// After a rollback: the id and wait status of each process that has ended by itself since the checkpoint.
    Exits { exits: Vec<(i32, i32)> },
    /// A request about variables.
    Variables { task: Task },
    /// Writes out buffered files.
    Flush,
    /// The folder has the fork's three named pipes.
    Fork {
        folder: PathBuf,
        marker: String,
        cwd: Option<PathBuf>,
        /// The parent's folder and the fork's copy of it, with no links in their paths.
        copy: Option<[PathBuf; 2]>,
        env: BTreeMap<String, String>,
        private: bool,
        for_saving: bool,
        sandbox: Option<serde_json::Value>,
        helper: Option<String>,
    },
}

/// A message from a driver, on stdout.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Message {
    Ready(Ready),
    Done(u64, Box<Reply>),
    /// It is answered by a line of `kernel::calls::answer`, unless its cell is stopped first.
    Call(Call),
    Display(Display),
    /// This process waits to take over.
    Standby(i32),
    /// This process leads the fork's Unix session.
    Forked(i32),
    /// From a keeper, or from a worker that has reaped a child from before the checkpoint: this process ended with this wait status.
    Exited(i32, i32),
    /// The listener on the control pipe has asked the engine to terminate the running code.
    Terminating,
    /// The engine has done so.
    Terminated,
}

/// The handshake, also sent by a standby that has taken over.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Ready {
    pub(crate) wire: u32,
    pub(crate) pid: i32,
    pub(crate) version: Option<String>,
    pub(crate) path: Option<PathBuf>,
    /// The driver listens on the control pipe.
    #[serde(default)]
    pub(crate) control: bool,
    #[serde(default)]
    pub(crate) copy: CopyReport,
}

/// How a standby or a fork differs from the process that it is a copy of.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct CopyReport {
    pub(crate) has_threads: bool,
    pub(crate) lost_threads: Vec<Skipped>,
    /// For [`Instance::stale_files`](crate::Instance::stale_files).
    pub(crate) stale_files: Option<String>,
    notes: Vec<String>,
}

impl CopyReport {
    /// Within bounds, since they hold names that a cell chose.
    pub(crate) fn take_notes(&mut self) -> Vec<String> {
        let mut notes = std::mem::take(&mut self.notes);
        notes.truncate(MAX_NOTES);
        for note in &mut notes {
            shorten(note, MAX_NOTE_BYTES);
        }
        notes
    }
}
