//! Reads a file as text, as editors and shells save it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};

use crate::Language;
use crate::cli::failure::Failure;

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
    let declared = language.and_then(|language| (language.declared_encoding)(&bytes));
    let encoding = match declared.as_deref() {
        // On the web these names mean Windows-1252, but not in Python.
        Some("latin-1" | "latin1" | "iso-8859-1" | "iso8859-1") => {
            return Ok(encoding_rs::mem::decode_latin1(&bytes).into());
        }
        Some(label) => by_python_name(label).ok_or_else(|| {
            Failure::new(format!("{name} says that it is `{label}`, which can't be read here; save it as UTF-8"))
        })?,
        None => UTF_8,
    };
    crate::text::decode(&bytes, encoding).map_err(|cause| Failure::new(format!("can't read {name}: {cause}")))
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
