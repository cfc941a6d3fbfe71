//! A request about variables as a driver takes it, and the way back from the driver's reply.

use std::collections::BTreeMap;
use std::io::{BufReader, Read};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::api::error::{Error, ErrorKind, Exit};
use crate::api::json::RawJson;
use crate::api::variables::{Skipped, VariableReply, VariableRequest};
use crate::kernel::Reply;
use crate::kernel::calls::{Data, Encode};
use crate::runtime::{offload, unblock};
use crate::snapshot::{scratch_failed, scratch_file};

/// As for a line of `serve`.
const MAX_GET_BYTES: u64 = 128 << 20;

#[derive(Serialize, Deserialize)]
#[serde(tag = "verb", rename_all = "snake_case")]
pub(crate) enum Task {
    Inspect,
    Complete { path: Vec<String> },
    Get { name: String, file: PathBuf, max_bytes: u64, is_rich: bool, bulk: Option<PathBuf> },
    Set { values: Vec<(String, Data)> },
    Mark,
    Changes,
    Snapshot { file: PathBuf, max_bytes: u64, is_whole: bool, recipes: RawJson },
    Restore { file: PathBuf, names: Vec<String>, context: Option<RawJson> },
}

/// Reads the reply to one task.
pub(crate) struct ReplyReader {
    verb: &'static str,
    parse: fn(&str) -> serde_json::Result<VariableReply>,
    /// A variable may be too large for the wire, and so comes through a file.
    file: Option<NamedTempFile>,
}

#[derive(Deserialize)]
struct SnapshotReply {
    saved: Vec<String>,
    skipped: Vec<Skipped>,
    #[serde(default)]
    copies: BTreeMap<String, String>,
    context: Option<RawJson>,
    #[serde(default)]
    may_change: bool,
}

impl Task {
    /// `folder` is for files that pass between host and kernel.
    pub(crate) async fn new(request: VariableRequest, folder: PathBuf) -> Result<(Self, ReplyReader), Error> {
        use serde_json::from_str;
        let mut reader = ReplyReader { verb: request.verb(), parse: |_| Ok(VariableReply::Done), file: None };
        let task = match request {
            VariableRequest::Inspect => {
                reader.parse = |json| from_str(json).map(VariableReply::Variables);
                Self::Inspect
            }
            VariableRequest::Complete(path) => {
                reader.parse = |json| from_str(json).map(VariableReply::Names);
                Self::Complete { path }
            }
            VariableRequest::Get(name) => {
                let file = reader.file.insert(scratch_file(folder, None).await?).path().into();
                Self::Get { name: format!("{name:.1000}"), file, max_bytes: MAX_GET_BYTES, is_rich: false, bulk: None }
            }
            VariableRequest::GetRich { name, file: bulk } => {
                let file = reader.file.insert(scratch_file(folder, None).await?).path().into();
                Self::Get { name: format!("{name:.1000}"), file, max_bytes: MAX_GET_BYTES, is_rich: true, bulk }
            }
            VariableRequest::Set(values) => {
                Self::Set { values: values.into_iter().map(|(name, value)| (name, Data::plain(value))).collect() }
            }
            VariableRequest::Mark => {
                reader.parse = |json| from_str(json).map(VariableReply::Names);
                Self::Mark
            }
            VariableRequest::Changes => {
                reader.parse = |json| from_str(json).map(VariableReply::Changes);
                Self::Changes
            }
            VariableRequest::Snapshot { file, max_bytes, is_whole } => {
                reader.parse = |json| {
                    let SnapshotReply { saved: names, skipped, copies, context, may_change } = from_str(json)?;
                    Ok(match context {
                        Some(context) => VariableReply::SavedWhole { names, skipped, copies, context, may_change },
                        None => VariableReply::Saved { names, skipped, copies },
                    })
                };
                Self::Snapshot { file, max_bytes, is_whole, recipes: RawJson::default() }
            }
            VariableRequest::Restore { file, names, context } => {
                reader.parse = |json| from_str(json).map(VariableReply::Skipped);
                Self::Restore { file, names, context }
            }
        };
        Ok((task, reader))
    }

    pub(crate) async fn encode(&mut self, encode: Encode) {
        if let Self::Set { values } = self {
            for (name, data) in std::mem::take(values) {
                values.push((name, data.encoded(encode).await));
            }
        }
    }
}

impl ReplyReader {
    pub(crate) async fn read(self, reply: Reply) -> Result<VariableReply, Exit> {
        if reply.spent {
            return Err(Exit::new("it passed a limit on memory"));
        }
        let failed = |cause| Error::new(ErrorKind::NotTransferable, format!("`{}` failed: {cause}", self.verb));
        let read = match (reply.error, self.file) {
            // A driver names a refusal by its kind.
            (Some(error), _) => Err(match serde_json::from_value(error.name.clone().into()) {
                Ok(kind) => Error::new(kind, error.message),
                Err(_) if error.name == "OSError" => scratch_failed(error.message),
                Err(_) => failed(format!("{}: {}", error.name, error.message)),
            }),
            (None, Some(file)) => {
                let read = move || serde_json::from_reader(BufReader::new(file.as_file().take(4 * MAX_GET_BYTES)));
                unblock(read).await.map(VariableReply::Value).map_err(scratch_failed)
            }
            (None, None) => {
                let read = offload(reply.data.len(), move || (self.parse)(reply.data.as_str())).await;
                read.map_err(|cause| failed(format!("its reply can't be read ({cause})")))
            }
        };
        Ok(read.unwrap_or_else(VariableReply::Failed))
    }
}
