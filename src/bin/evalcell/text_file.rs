//! Reads a file as text, as editors and shells save it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use evalcell::Language;

use crate::failure::Failure;

/// Far more than any cell or options file, and little enough to hold.
pub const MAX_BYTES: u64 = 64 << 20;

/// `-` is standard input. A source file of `language` may declare its encoding.
pub fn read(path: &Path, language: Option<&Language>, max_bytes: u64) -> Result<String, Failure> {
    let is_stdin = path == Path::new("-");
    let name = if is_stdin { "standard input".into() } else { path.display().to_string() };
    let mut bytes = Vec::new();
    let file: io::Result<Box<dyn Read>> =
        if is_stdin { Ok(Box::new(io::stdin())) } else { File::open(path).map(|file| Box::new(file) as _) };
    let length = file.and_then(|file| file.take(max_bytes.saturating_add(1)).read_to_end(&mut bytes));
    if length.map_err(|cause| Failure::new(format!("can't read {name}: {cause}")))? as u64 > max_bytes {
        return Err(Failure {
            code: 3,
            message: format!("{name} has more than {max_bytes} bytes; split it, or raise max_source_bytes"),
        });
    }
    decode(&bytes, language).map_err(|fault| Failure::new(format!("{name} {fault}; save it as UTF-8")))
}

fn decode(bytes: &[u8], language: Option<&Language>) -> Result<String, String> {
    let (encoding, body) = match (bytes, Encoding::for_bom(bytes)) {
        ([0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] | [_, 0, 0, 0, ..] | [0, 0, 0, ..], _) => {
            return Err("is UTF-32, or not text".into());
        }
        (_, Some((encoding, mark))) => (encoding, &bytes[mark..]),
        ([_, 0, ..], _) => (UTF_16LE, bytes),
        ([0, _, ..], _) => (UTF_16BE, bytes),
        _ => match language.and_then(|language| (language.declared_encoding)(bytes)).as_deref() {
            // On the web these names mean Windows-1252, but not in Python.
            Some("latin-1" | "latin1" | "iso-8859-1" | "iso8859-1") => {
                return Ok(encoding_rs::mem::decode_latin1(bytes).into());
            }
            Some(label) => (
                by_python_name(label).ok_or_else(|| format!("says that it is `{label}`, which can't be read here"))?,
                bytes,
            ),
            None => (UTF_8, bytes),
        },
    };
    if let Some(text) = encoding.decode_without_bom_handling_and_without_replacement(body) {
        return Ok(text.into());
    }
    let Some(fault) = str::from_utf8(body).err().filter(|_| encoding == UTF_8) else {
        return Err(format!("is not valid {}", encoding.name()));
    };
    let (good, bad) = body.split_at(fault.valid_up_to());
    let line = good.split(|&byte| byte == b'\n').count();
    Err(format!(
        "is not UTF-8 (byte {:#04x} on line {line}), but perhaps Windows-1252, Latin-1 or another code page",
        bad[0]
    ))
}

fn by_python_name(name: &str) -> Option<&'static Encoding> {
    let label = match name {
        _ if name.starts_with("utf-8") => "utf-8",
        "cp932" => "shift-jis",
        "cp936" => "gbk",
        "cp949" => "euc-kr",
        "cp950" => "big5",
        "mac-roman" => "macintosh",
        other => other,
    };
    Encoding::for_label_no_replacement(label.as_bytes()).filter(|encoding| encoding.is_ascii_compatible())
}
