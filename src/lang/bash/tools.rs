//! The host's side of the `tools` command.
//!
//! The shell writes a name, NUL and JSON to `ID.call`, and waits on the named pipe `ID.done`. The host puts the
//! result in that file's place, and writes a status to the pipe.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rustix::fs::OFlags;
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::api::json::RawJson;
use crate::api::tool::{ToolError, ToolErrorKind};
use crate::json_repair::mark_large_integers;
use crate::kernel::Job;
use crate::kernel::calls::{self, Call, CallResult, Via};
use crate::kernel::driver::ToolCalls;
use crate::runtime::unblock;
use crate::workspace::Scratch;

/// Each holds two descriptors. Past this many, the shell's output is left unread.
const MAX_AT_ONCE: usize = 64;
const MAX_NAME_BYTES: u64 = 1024;

pub(super) struct Calls {
    scratch: Arc<Scratch>,
    max_bytes: u64,
    running: JoinSet<io::Result<()>>,
    /// The running cell. With none, calls are denied.
    pub(super) job: Option<Job>,
    cell_end: CancellationToken,
}

impl Calls {
    pub(super) fn new(scratch: Arc<Scratch>, max_bytes: u64) -> Self {
        Self { scratch, max_bytes, running: JoinSet::new(), job: None, cell_end: CancellationToken::new() }
    }

    /// The cell lasts until the guard is dropped.
    pub(super) fn begin_cell(&mut self, job: &Job) -> DropGuard {
        self.job = Some(job.clone());
        self.cell_end = CancellationToken::new();
        self.cell_end.clone().drop_guard()
    }
}

impl ToolCalls for Calls {
    fn begin(&mut self, call: Call) -> Option<String> {
        let (job, cell_end) = (self.job.clone(), self.cell_end.clone());
        self.running.spawn(answer(self.scratch.clone(), call.id, self.max_bytes, job, cell_end));
        None
    }

    async fn next_answer(&mut self) -> Option<String> {
        if self.running.join_next().await.is_none() {
            std::future::pending::<()>().await;
        }
        None
    }

    fn is_full(&self) -> bool {
        self.running.len() >= MAX_AT_ONCE
    }
}

/// It fails only if the caller has gone, or its files have.
async fn answer(
    scratch: Arc<Scratch>,
    id: u64,
    max_bytes: u64,
    job: Option<Job>,
    cell_end: CancellationToken,
) -> io::Result<()> {
    let finishers = job.as_ref().map(|job| job.tool_names.clone()).unwrap_or_default();
    let open = move || {
        let [file, mut done] = [("call", OFlags::RDWR), ("done", OFlags::WRONLY)].map(|(extension, flags)| {
            let name = format!("{id}.{extension}");
            let opened = scratch.open(&name, flags);
            scratch.remove(&name);
            opened
        });
        let read = file.and_then(|file| Ok((read_call(&file, max_bytes, &finishers.finishers)?, file)));
        if let (Err(_), Ok(done)) = (&read, &mut done) {
            done.write_all(b"1\n")?;
        }
        io::Result::Ok((read?, done?))
    };
    let ((call, file), done) = unblock(open).await?;
    let is_finisher = call.as_ref().is_ok_and(|call| call.via == Via::Finisher);
    let result = match (call, job) {
        (Ok(call), Some(job)) => calls::call_unless_stopped(job.host, call).await,
        (Err(error), _) => Some(Err(error)),
        (_, None) => Some(Err(calls::no_cell())),
    };
    if result.as_ref().is_none_or(|result| is_finisher && result.is_ok()) {
        // The caller would run its next command before the interrupt came.
        cell_end.cancelled().await;
    }
    let result = result.unwrap_or_else(|| Err(calls::no_cell()));
    unblock(move || write_result(&file, done, &result)).await
}

fn read_call(file: &File, max_bytes: u64, finishers: &[String]) -> io::Result<Result<Call, ToolError>> {
    let most = max_bytes.saturating_add(MAX_NAME_BYTES);
    let mut bytes = Vec::new();
    let is_too_large = file.take(most).read_to_end(&mut bytes)? as u64 == most;
    let text = String::from_utf8_lossy(&bytes);
    let (name, json) = text.split_once('\0').unwrap_or((&text, ""));
    let given = match json.trim() {
        _ if is_too_large => None,
        "" => None,
        json if matches!(mark_large_integers(json), Cow::Owned(marked) if marked != json) => {
            let message = "the argument has an integer of over 64 bits; pass it as a string";
            return Ok(Err(ToolError::of(ToolErrorKind::InvalidArgs, message)));
        }
        json => match serde_json::from_str::<RawJson>(json) {
            Ok(args) => Some(args),
            Err(cause) => {
                let message =
                    format!("the argument is not JSON ({cause}); write it as in tools {name:.80} '{{\"a\": 1}}'");
                return Ok(Err(ToolError::of(ToolErrorKind::InvalidArgs, message)));
            }
        },
    };
    let fault = is_too_large.then_some(ToolErrorKind::TooLarge);
    let call = Call { via: Via::Attribute, fault, ..Call::by_name(name.into(), RawJson::written("{}".into())) };
    Ok(Ok(if finishers.contains(&call.name) {
        Call { via: Via::Finisher, positional: Some(RawJson::of(&given.as_slice())), ..call }
    } else {
        Call { args: given.unwrap_or(call.args), ..call }
    }))
}

fn write_result(file: &File, mut done: File, result: &CallResult) -> io::Result<()> {
    let written = file.set_len(0).and_then(|()| match result {
        Ok(json) => file.write_all_at(json.as_str().as_bytes(), 0),
        Err(error) => {
            let line = format!("ToolError ({}): {}", error.kind, error.message).replace(['\n', '\0'], " ");
            file.write_all_at(line.as_bytes(), 0)
        }
    });
    done.write_all(if result.is_ok() && written.is_ok() { b"0\n" } else { b"1\n" })
}
