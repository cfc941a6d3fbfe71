//! `call_log`: a JSON Lines file with each call's arguments and result. `docs/reference/tools.md` has its format.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::Serialize;

use crate::api::error::{Error, ErrorKind};
use crate::api::json::RawJson;
use crate::api::outcome::CallRecord;
use crate::api::tool::ToolCall;
use crate::output::Redactor;
use crate::sandbox::{Pinned, Policy};

const VERSION: u32 = 1;

/// Its writes take turns, so that one which never returns holds only one thread.
#[derive(Clone, Debug)]
pub(super) struct CallLog(Arc<tokio::sync::Mutex<File>>);

#[derive(Serialize)]
struct Line {
    version: u32,
    time_ms: u128,
    kernel: Option<String>,
    cell: Option<u64>,
    call_id: u64,
    #[serde(flatten)]
    record: CallRecord,
    args: RawJson,
    result: Option<RawJson>,
}

impl CallLog {
    pub(super) async fn open(path: PathBuf, sandbox: Option<Arc<Policy>>) -> Result<Self, Error> {
        let opening = move || {
            let open = |path: &Path, is_new| {
                // A named pipe with no reader would never open.
                let mut options = OpenOptions::new();
                options.append(true).create(true).create_new(is_new).mode(0o600).custom_flags(libc::O_NONBLOCK);
                let file = options.open(path)?;
                rustix::io::ioctl_fionbio(&file, false)?;
                io::Result::Ok(file)
            };
            // A new file is never made through a link.
            let file = match Pinned::new(&path, sandbox.as_deref()) {
                Ok(file) => open(file.path(), false),
                Err(_) => std::path::absolute(&path).and_then(|path| {
                    let folder = Pinned::new(path.parent().unwrap_or(&path), sandbox.as_deref())?;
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
        Ok(Self(Arc::new(crate::runtime::unblock(opening).await?.into())))
    }

    pub(super) async fn append(
        &self,
        call: &ToolCall,
        record: CallRecord,
        result: Option<RawJson>,
        redactor: Redactor,
    ) -> io::Result<()> {
        let mut line = Line {
            version: VERSION,
            time_ms: SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis(),
            kernel: call.kernel.clone(),
            cell: call.cell,
            call_id: call.call_id,
            record,
            args: call.raw_args.clone(),
            result,
        };
        let mut file = self.0.clone().lock_owned().await;
        let write = move || {
            line.args = redactor.json(&line.args);
            line.result = line.result.map(|result| redactor.json(&result));
            let mut bytes = serde_json::to_vec(&line)?;
            bytes.push(b'\n');
            // As one write in append mode, the line stays whole beside those of other sessions.
            file.write_all(&bytes)
        };
        crate::runtime::detach(write).await
    }
}
