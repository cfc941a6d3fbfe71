//! `call_log`: a JSON Lines file with each call's arguments and result. `docs/tools.md` has its format.

use std::borrow::Cow;
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::Serialize;
use serde_json::Value;

use crate::api::error::{Error, ErrorKind};
use crate::api::outcome::CallRecord;
use crate::api::tool::ToolCall;
use crate::output::Redactor;
use crate::process::sandbox::{Cage, Pinned};

const VERSION: u32 = 1;

#[derive(Clone, Debug)]
pub(super) struct CallLog(Arc<File>);

#[derive(Serialize)]
struct Line<'a> {
    version: u32,
    time_ms: u128,
    kernel: Option<&'a str>,
    cell: Option<u64>,
    call_id: u64,
    #[serde(flatten)]
    record: &'a CallRecord,
    args: Cow<'a, Value>,
    result: Option<Cow<'a, Value>>,
}

impl CallLog {
    pub(super) async fn open(path: PathBuf, cage: Option<Arc<Cage>>) -> Result<Self, Error> {
        let opening = move || {
            let open = |path: &Path, is_new| {
                OpenOptions::new().append(true).create(true).create_new(is_new).mode(0o600).open(path)
            };
            // A new file is never made through a link.
            let file = match Pinned::new(&path, cage.as_deref()) {
                Ok(file) => open(file.path(), false),
                Err(_) => std::path::absolute(&path).and_then(|path| {
                    let folder = Pinned::new(path.parent().unwrap_or(&path), cage.as_deref())?;
                    open(&folder.path().join(path.file_name().unwrap_or_default()), true)
                }),
            };
            file.map_err(|cause| {
                Error::new(
                    ErrorKind::Io,
                    format!("call_log: can't open {} ({cause}); check its folder", path.display()),
                )
            })
        };
        Ok(Self(Arc::new(crate::unblock(opening).await?)))
    }

    pub(super) async fn append(
        &self,
        call: &ToolCall,
        record: &CallRecord,
        result: Option<&Value>,
        redactor: &Redactor,
    ) -> io::Result<()> {
        let time_ms = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
        let ToolCall { kernel, cell, call_id, args, .. } = call;
        let (args, result) = (redactor.of_json(args), result.map(|result| redactor.of_json(result)));
        let mut line = serde_json::to_vec(&Line {
            version: VERSION,
            time_ms,
            kernel: kernel.as_deref(),
            cell: *cell,
            call_id: *call_id,
            record,
            args,
            result,
        })?;
        line.push(b'\n');
        let file = self.0.clone();
        // As one write in append mode, the line stays whole beside those of other sessions.
        crate::unblock(move || (&*file).write_all(&line)).await
    }
}
