//! The host's side of `kernels/bash/state.sh`: the cells that save and restore the shell, and their records.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use rustix::fs::OFlags;

use crate::api::json::RawJson;
use crate::api::variables::{Skipped, VariableReply};
use crate::workspace::Scratch;

pub(super) const SOURCE: &str = include_str!("../../../kernels/bash/state.sh");
/// The variable that names the file of records.
pub(super) const FILE: &str = "_evalcell_file";
pub(super) const SAVE: &str = r#"_evalcell_save "$_evalcell_file" || :"#;
pub(super) const RESTORE: &str = r#"builtin eval "$_evalcell_restoring" || :"#;

const MAX_FAILURE_BYTES: u64 = 1 << 20;

/// Reads the names in the records that the shell wrote. It blocks.
pub(super) fn saved(file: &Path, max_bytes: u64) -> io::Result<VariableReply> {
    let file = File::open(file)?;
    if file.metadata()?.len() > max_bytes {
        return Err(io::Error::other("the shell's variables don't fit in max_snapshot_bytes"));
    }
    let mut reader = BufReader::new(file.take(max_bytes));
    let mut names = Vec::new();
    loop {
        let mut fields = (&mut reader).split(0);
        let (Some(kind), Some(name)) = (fields.next().transpose()?, fields.next().transpose()?) else {
            return Err(io::Error::other("the shell could not write them all; check the disk's free space"));
        };
        reader.skip_until(0)?;
        match &kind[..] {
            b"variable" => names.push(String::from_utf8_lossy(&name).into_owned()),
            b"end" => break,
            _ => {}
        }
    }
    // The records have it all, and no job can change the shell's variables.
    let context = RawJson::from(&serde_json::json!({}));
    Ok(VariableReply::SavedWhole { names, skipped: Vec::new(), copies: [].into(), context, may_change: false })
}

/// Reads the names of the records that the shell refused. It blocks.
pub(super) fn restored(scratch: &Scratch) -> io::Result<VariableReply> {
    let failed = BufReader::new(scratch.open("failed", OFlags::RDONLY)?.take(MAX_FAILURE_BYTES));
    let skip = |name: Vec<u8>| Skipped::new(String::from_utf8_lossy(&name), "the shell could not set it again");
    failed.split(0).map(|name| name.map(skip)).collect::<io::Result<_>>().map(VariableReply::Skipped)
}
