//! `state_dir`: a private folder for each session, which one process holds at a time.
//!
//! # The layout of `state_dir`
//!
//! The folder has these paths:
//!
//! - **`v1/`:** The layout's version, with mode 0700.
//! - **`v1/NAME/`:** A session. Each byte other than `a-z`, `0-9`, `-` and `_` is written as `%XX`, and an empty name
//!   as `%`. Past 200 bytes the folder's name ends in `+`, and the name goes on in a folder inside it.
//! - **`v1/NAME/session.lock`:** Locked while the session is open. It has the process id.
//! - **`v1/NAME/KERNEL/variables.snap`:** The kernel of a session with no sandbox.
//! - **`v1/NAME/KERNEL/sandbox-*.snap`:** That of a sandboxed one, a file for each set of rights.
//! - **`v1/NAME/KERNEL/*.progress`:** How far that kernel got, written around each cell. It is JSON, padded to 2 KiB:
//!   the latest `revision` and its `cell`, any `unfinished` cell, and any `save_error`.
//! - **`v1/NAME/home.N/`, `home.N.json`:** A sandbox's home, and the rights that it was last used with.
//!
//! Each `.snap` is a snapshot file, whose variables `restore` can read too. Its manifest also has `origin`: the last
//! `cell` and whether it `is_cut_short`, `time_ms` since 1970, the `revision`, a checksum of `globals` and `prelude` as
//! `setup`, the session's `cwd` and `home`, and the `sandbox`'s `read`, `write`, `network`, `install` and any `hosts`.
//! The earliest saves lack a progress record, a `context`, and those of these fields that are not `cell`, `time_ms`,
//! `setup` and `sandbox`.

mod files;
mod home;
mod lock;
mod progress;
mod shelf;

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::files::encoded;
use self::lock::{Holder, Lock};
pub(crate) use self::progress::Progress;
pub(crate) use self::shelf::{Found, Shelf};
use crate::api::error::{Error, ErrorKind};
use crate::config::Config;
use crate::files::is_ours;
use crate::files::{SCRATCH_PREFIX, make_folder};
use crate::runtime::{after, unblock};
use crate::sandbox::Rights;

/// The version of the layout.
const LAYOUT: &str = "v1";
/// No encoded name has a dot.
const LOCK_FILE: &str = "session.lock";
const MAX_NAME_BYTES: usize = 1024;
/// A host that restarts may open the session a moment before its last process begins to close it.
const OPEN_PATIENCE: Duration = Duration::from_secs(2);
/// With `state_fallback`, this many processes can each have a session of one name.
const MAX_COPIES: usize = 64;
const RETRY_PERIOD: Duration = Duration::from_millis(10);

/// A session's hold on its folder.
pub(crate) struct Store {
    folder: PathBuf,
    lock: Lock,
    rights: Option<Rights>,
    /// A checksum of `globals` and `prelude`.
    setup: u32,
    /// The session's `cwd`, with no link in it.
    cwd: String,
    /// The sandbox's `HOME`.
    home: Option<PathBuf>,
    /// The name under which it is kept, if another process has its own.
    fallback_name: Option<String>,
}

/// Whether a session's variables are kept.
#[derive(Clone, Default)]
pub(crate) enum Keeping {
    #[default]
    Off,
    In(Arc<Store>),
    /// The disk is full, which must not keep the session from opening. It has the cause.
    Failed(String),
}

#[derive(Clone, Copy)]
enum Use {
    /// The first copy has the session's own name.
    Session { copy: usize },
    /// It has its parent's sandbox, and so no home of its own.
    Fork,
}

impl Keeping {
    /// It waits for a session of the same name that is closing.
    pub(crate) async fn open(config: &Arc<Config>) -> Result<Self, Error> {
        if config.state_dir.is_none() {
            return Ok(Self::Off);
        }
        let started = Instant::now();
        let mut copy = 1;
        loop {
            let own = config.clone();
            let holder = match unblock(move || Self::try_open(&own, Use::Session { copy })).await? {
                Ok(keeping) => return Ok(keeping),
                Err(holder) => holder,
            };
            // It may wait for one save, and then make its last.
            let patience =
                if holder == Holder::Closing { config.save_limit().saturating_mul(2) } else { OPEN_PATIENCE };
            if started.elapsed() <= patience {
                after(Some(RETRY_PERIOD)).await;
            } else if config.options.state_fallback && copy < MAX_COPIES {
                copy += 1;
            } else {
                return Err(in_use(config, holder));
            }
        }
    }

    /// A fork begins as a copy, and so would overwrite what its name has. It blocks briefly.
    pub(crate) fn for_fork(config: &Config) -> Result<Self, Error> {
        let keeping = Self::try_open(config, Use::Fork)?.map_err(|holder| in_use(config, holder))?;
        if keeping.store().is_some_and(|store| has_variables(&store.folder)) {
            let message = format!(
                "state_dir has variables of a session named `{:.80}`; open and reset that, or choose another name",
                name_of(config)
            );
            return Err(Error::new(ErrorKind::SessionExists, message));
        }
        Ok(keeping)
    }

    pub(crate) fn store(&self) -> Option<&Arc<Store>> {
        if let Self::In(store) = self { Some(store) } else { None }
    }

    /// The error of a session that has `state_dir`, and could not use it.
    pub(crate) fn failure(&self) -> Option<Error> {
        let Self::Failed(cause) = self else { return None };
        Some(Error::new(ErrorKind::Io, format!("the variables were not saved in state_dir ({cause}); free some space")))
    }

    /// What each kernel's first outcome should say.
    pub(crate) fn note(&self) -> Option<String> {
        match self {
            Self::Off => None,
            Self::In(store) => store.fallback_name.as_ref().map(|name| {
                format!(
                    "Another process, such as a second window, has this session of state_dir open. \
                     So this is a separate session, with variables of its own, which are saved as `{name:.80}`."
                )
            }),
            Self::Failed(cause) => {
                Some(format!("This session's variables are not being saved in state_dir ({cause})."))
            }
        }
    }

    /// It blocks.
    fn try_open(config: &Config, usage: Use) -> Result<Result<Self, Holder>, Error> {
        let Some(state_dir) = &config.state_dir else { return Ok(Ok(Self::Off)) };
        let root = state_dir.join(LAYOUT);
        if config.sandbox().is_some_and(|sandbox| sandbox.exposes(&root)) {
            return Err(Error::invalid(format!(
                "state_dir: sandboxed cells could write to {}, and restoring runs code from it; name a folder outside cwd and sandbox.write",
                state_dir.display()
            )));
        }
        if name_of(config).len() > MAX_NAME_BYTES {
            return Err(Error::invalid(format!("with state_dir, a session's name has at most {MAX_NAME_BYTES} bytes")));
        }
        match Store::open(&root, config, usage) {
            Ok(opened) => Ok(opened.map(|store| Self::In(Arc::new(store)))),
            Err(cause) if matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {
                Ok(Ok(Self::Failed(cause.to_string())))
            }
            Err(cause) => Err(Error::new(
                ErrorKind::Io,
                format!("state_dir: can't use {} ({cause}); name a folder of your own", state_dir.display()),
            )),
        }
    }
}

impl Store {
    fn open(root: &Path, config: &Config, usage: Use) -> io::Result<Result<Self, Holder>> {
        make_folder(root)?;
        let about = root.symlink_metadata()?;
        if !about.is_dir() || !is_ours(&about) {
            return Err(io::Error::other(format!("{LAYOUT} in it is a link, or is another user's")));
        }
        if about.mode() & 0o077 != 0 {
            fs::set_permissions(root, Permissions::from_mode(0o700))?;
        }
        let fallback_name = match usage {
            Use::Session { copy: copy @ 2.. } => Some(format!("{}#{copy}", name_of(config))),
            _ => None,
        };
        let folder = root.join(encoded(fallback_name.as_deref().unwrap_or(name_of(config))));
        make_folder(&folder)?;
        let lock = match Lock::take(&folder.join(LOCK_FILE))? {
            Ok(lock) => lock,
            Err(holder) => return Ok(Err(holder)),
        };
        // A process that was killed in the middle of a save leaves these.
        for entry in folder.read_dir()?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(SCRATCH_PREFIX) {
                let _ = fs::remove_file(entry.path());
            }
        }
        let setup = crc32fast::hash(&serde_json::to_vec(&(&config.options.globals, &config.options.prelude))?);
        if !has_variables(&folder) {
            home::remove_all(&folder);
        }
        let rights = config.rights();
        let home = match (usage, &rights) {
            (Use::Session { .. }, Some(rights)) => Some(home::claim(&folder, rights)?),
            _ => config.sandbox().map(|sandbox| sandbox.temporary.clone()),
        };
        let cwd = config.workspace.cwd.canonicalize()?.display().to_string();
        Ok(Ok(Self { folder, lock, rights, setup, cwd, home, fallback_name }))
    }

    /// It blocks.
    pub(crate) fn delete(&self) -> io::Result<()> {
        fs::remove_dir_all(&self.folder)
    }

    /// Where `history` keeps the session's cells.
    pub(crate) fn record(&self) -> PathBuf {
        self.folder.join("record.jsonl")
    }

    pub(crate) fn home(&self) -> Option<&Path> {
        self.home.as_deref()
    }

    /// Whoever opens the session next then waits for its last save.
    pub(crate) fn begin_closing(&self) {
        self.lock.begin_closing();
    }
}

/// Whether a session's folder has one of a kernel. Only the other names in it have a dot.
fn has_variables(session: &Path) -> bool {
    let mut entries = session.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    entries.any(|path| path.is_dir() && path.extension().is_none())
}

/// It blocks briefly.
#[cfg(feature = "cli")]
pub(crate) fn is_saved(state_dir: &Path, name: &str) -> bool {
    has_variables(&state_dir.join(LAYOUT).join(encoded(name)))
}

/// The sessions that have variables there and that no process has open, but for any whose name has over 200 bytes. It blocks.
#[cfg(feature = "cli")]
pub(crate) fn saved_names(state_dir: &Path) -> impl Iterator<Item = String> + use<> {
    let folders = state_dir.join(LAYOUT).read_dir().into_iter().flatten().flatten();
    let is_at_rest = |folder: &Path| has_variables(folder) && !Lock::is_taken(&folder.join(LOCK_FILE));
    folders.filter(move |folder| is_at_rest(&folder.path())).map(|folder| {
        percent_encoding::percent_decode(folder.file_name().as_encoded_bytes()).decode_utf8_lossy().into_owned()
    })
}

fn name_of(config: &Config) -> &str {
    config.options.name.as_deref().unwrap_or("default")
}

fn in_use(config: &Config, holder: Holder) -> Error {
    let who = if let Holder::Process(pid) = holder { format!("process {pid}") } else { "another process".into() };
    let message = format!(
        "the session `{:.80}` of this state_dir is open in {who}; close it there, or give `session` another name",
        name_of(config)
    );
    Error::new(ErrorKind::SessionExists, message)
}
