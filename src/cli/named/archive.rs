//! What outlives the background server: how each session was opened, and its saved variables.

use std::fs;
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::home::{Home, variable};
use crate::Options;
use crate::api::options::Env;
use crate::files::{make_folder, replace_file, state_folder};

/// More of a name would not fit in that of a file.
const SPELLED_BYTES: usize = 100;
const MARKER_VERSION: u32 = 1;

/// A folder with a marker for each session that has not been closed, and a `state_dir`.
pub struct Archive(pub PathBuf);

/// How a session was opened. It has none of the environment of the command that did so.
#[derive(Serialize, Deserialize)]
pub struct Marker {
    version: u32,
    pub name: String,
    pub cwd: String,
    /// The options that the command set.
    pub given: Map<String, Value>,
}

/// What an earlier server has left of a session.
pub enum Earlier {
    Nothing,
    Saved(Marker),
    /// The marker is empty or damaged.
    Lost {
        sandboxed: bool,
    },
}

impl Marker {
    pub fn new(name: &str, cwd: &str, given: Map<String, Value>) -> Self {
        Self { version: MARKER_VERSION, name: name.into(), cwd: cwd.into(), given }
    }

    pub fn is_sandboxed(&self) -> bool {
        crate::cli::flags::is_sandboxed(&self.given)
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes).ok().filter(|marker: &Self| marker.version == MARKER_VERSION)
    }
}

impl Archive {
    /// Restoring runs code, so it is not in the temporary folder, where a sandbox may be allowed to write.
    pub fn find(home: &Home) -> Self {
        let lasting = || {
            // Each server has its own.
            let server = crc32fast::hash(home.path.as_os_str().as_encoded_bytes());
            let folder = state_folder(&Env::new())?.join(format!("sessions-{server:08x}"));
            make_folder(&folder).ok().map(|()| folder)
        };
        let is_chosen = variable("EVALCELL_SESSIONS_DIR").is_some();
        Self(if is_chosen { None } else { lasting() }.unwrap_or(home.path.clone()))
    }

    /// For the sessions that were given none.
    pub fn state_dir(&self) -> PathBuf {
        self.0.join("state")
    }

    /// Hexadecimal can't be a path.
    fn marker(&self, name: &str, sandboxed: bool) -> PathBuf {
        let mut digits =
            name.bytes().take(SPELLED_BYTES).fold(String::new(), |digits, byte| digits + &format!("{byte:02x}"));
        if name.len() > SPELLED_BYTES {
            digits += &format!("-{:08x}", crc32fast::hash(name.as_bytes()));
        }
        self.0.join(format!("{digits}.{}", if sandboxed { "sandboxed" } else { "open" }))
    }

    pub fn remember(&self, marker: &Marker) -> io::Result<()> {
        self.write(&marker.name, marker.is_sandboxed(), &serde_json::to_vec(marker)?)
    }

    /// For a session that is not being saved. Its marker is empty.
    pub fn remember_lost(&self, name: &str, sandboxed: bool) -> io::Result<()> {
        self.write(name, sandboxed, b"")
    }

    fn write(&self, name: &str, sandboxed: bool, content: &[u8]) -> io::Result<()> {
        replace_file(&self.marker(name, sandboxed), content)?;
        let _ = fs::remove_file(self.marker(name, !sandboxed));
        Ok(())
    }

    /// Whether the cells of a sandbox with these options could write here.
    pub fn is_writable_in(&self, options: &Options) -> bool {
        let more = options.sandbox.iter().flat_map(|sandbox| &sandbox.write);
        let mut writable = more.chain(&options.cwd).filter_map(|path| path.canonicalize().ok());
        let own = self.0.canonicalize().unwrap_or(self.0.clone());
        writable.any(|path| own.starts_with(&path) || path.starts_with(&own))
    }

    /// Deletes all that a sandbox may have planted. Each marker stays, empty.
    pub fn clear(&self) -> io::Result<()> {
        if self.state_dir().symlink_metadata().is_ok() {
            fs::remove_dir_all(self.state_dir())?;
        }
        for path in self.0.read_dir()?.flatten().map(|entry| entry.path()) {
            if path.extension().is_some_and(|end| end == "open" || end == "sandboxed") && fs::remove_file(&path).is_ok()
            {
                fs::File::create_new(path)?;
            }
        }
        Ok(())
    }

    pub fn recall(&self, name: &str) -> Earlier {
        for sandboxed in [true, false] {
            if let Ok(bytes) = fs::read(self.marker(name, sandboxed)) {
                return Marker::parse(&bytes).map_or(Earlier::Lost { sandboxed }, Earlier::Saved);
            }
        }
        Earlier::Nothing
    }

    /// The sessions that would come back, sorted.
    pub fn saved_names(&self) -> Vec<String> {
        let files = self.0.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let markers = files.filter(|path| path.is_file()).filter_map(|path| Marker::parse(&fs::read(path).ok()?));
        let mut names: Vec<_> = markers.map(|marker| marker.name).collect();
        names.sort();
        names
    }

    /// Returns whether there was a marker.
    pub fn forget(&self, name: &str) -> bool {
        [true, false].map(|sandboxed| fs::remove_file(self.marker(name, sandboxed)).is_ok()).contains(&true)
    }
}
