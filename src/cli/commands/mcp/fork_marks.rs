//! Remembers which session names were forks with a folder of their own.

use std::path::PathBuf;

use serde_json::{Map, Value};

use crate::api::options::Env;
use crate::files::{make_folder, state_folder_in_home};
use crate::runtime::unblock;
use crate::{Error, ErrorKind};

/// With a number, the name of a fork that the model did not name.
pub const FORK_PREFIX: &str = "fork";

/// A fork's copy of the folder ends with the server. A cell that was meant for the copy must not run in the real folder.
///
/// It has the folder of the marks.
#[derive(Clone)]
pub struct ForkMarks(pub Option<PathBuf>);

impl ForkMarks {
    /// They are in `state_dir`. With none, they are in the user's state folder, apart for each working folder.
    pub fn new(options: &Map<String, Value>) -> Self {
        let given = |name| options.get(name).and_then(Value::as_str);
        let usual = || {
            let cwd = std::path::absolute(given("cwd").unwrap_or(".")).ok()?;
            let project = crc32fast::hash(cwd.as_os_str().as_encoded_bytes());
            Some(state_folder_in_home(&Env::new())?.join(format!("forks/{project:08x}")))
        };
        Self(given("state_dir").map(PathBuf::from).or_else(usual))
    }

    /// No session's folder in `state_dir` has a dot in its name.
    fn path(&self, name: &str) -> Option<PathBuf> {
        Some(self.0.as_ref()?.join(format!("{:08x}.fork", crc32fast::hash(name.as_bytes()))))
    }

    pub async fn add(&self, name: &str) {
        if let Some(path) = self.path(name) {
            let _ =
                unblock(move || make_folder(&path.with_file_name("")).and_then(|()| std::fs::write(path, ""))).await;
        }
    }

    pub async fn remove(&self, name: &str) {
        if let Some(path) = self.path(name) {
            let _ = tokio::fs::remove_file(path).await;
        }
    }

    /// For a session that is not open.
    pub fn check(&self, name: &str) -> Result<(), Error> {
        let is_numbered = name.strip_prefix(FORK_PREFIX).is_some_and(|number| number.parse::<u32>().is_ok());
        if !is_numbered && !self.path(name).is_some_and(|path| path.exists()) {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::UnknownSession,
            format!(
                "`{name:.80}` is the name of a fork that has ended, with its copy of the folder, or that is another window's. So the cell did not run. \
                 Call `fork` again, or use another name to work in the real folder."
            ),
        ))
    }
}
