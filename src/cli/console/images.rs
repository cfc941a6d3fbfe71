//! Saves the images among a cell's displays, which a terminal can't show.

use std::io::{self, Write};
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};

const KINDS: [(&str, &str); 5] = [
    ("image/png", "png"),
    ("image/jpeg", "jpg"),
    ("image/gif", "gif"),
    ("image/webp", "webp"),
    ("image/svg+xml", "svg"),
];

/// A private temporary folder, made at the first image. It outlives the program.
#[derive(Default)]
pub struct Images {
    folder: Option<PathBuf>,
    count: u64,
}

impl Images {
    /// Returns a line that says where the bundle's image is, if it has one.
    pub fn save(&mut self, bundle: &Map<String, Value>) -> Option<String> {
        let (data, extension) =
            KINDS.iter().find_map(|(kind, extension)| Some((bundle.get(*kind)?.as_str()?, *extension)))?;
        Some(match self.write(data, extension) {
            Ok(path) => format!("image: {}", path.display()),
            Err(cause) => format!("note: an image could not be saved: {cause}"),
        })
    }

    fn write(&mut self, data: &str, extension: &str) -> io::Result<PathBuf> {
        let bytes = if extension == "svg" { data.into() } else { decode(data).map_err(io::Error::other)? };
        let folder = match &self.folder {
            Some(folder) => folder,
            None => {
                self.folder.insert(crate::process::private_folder(&std::env::temp_dir(), "evalcell-images-")?.keep())
            }
        };
        self.count += 1;
        let path = folder.join(format!("{}.{extension}", self.count));
        std::fs::File::create_new(&path)?.write_all(&bytes).map(|()| path)
    }
}

/// Some libraries break base64 into lines.
pub fn decode(data: &str) -> Result<Vec<u8>, base64::DecodeError> {
    BASE64_STANDARD.decode(data.replace(['\n', '\r'], ""))
}
