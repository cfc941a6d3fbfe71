//! Keeps MCP clients apart. A room is one session with its forks, and has a folder and a sandbox of its own.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::{Map, Value};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::super::mcp::{self, Catalog, ForkMarks, Tools};
use crate::cli::failure::Failure;
use crate::cli::flags::is_sandboxed;
use crate::process::TemporaryFolder;
use crate::runtime::unblock;
use crate::service::Service;
use crate::service::settings::{Settings, extend};
use crate::{Error, ErrorKind, Registry};

/// Each byte of a name can take three in its folder's.
const MAX_NAME_BYTES: usize = 80;
const MAX_REMEMBERED: usize = 4096;
const SWEEP_PERIOD: Duration = Duration::from_secs(1);

/// Whose a room is.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    /// One client's, by a random id, while it is connected.
    Client(String),
    /// Whoever gives this name.
    Name(String),
}

impl Owner {
    fn folder_name(&self) -> String {
        // Capitals too are escaped, since some file systems don't tell them apart.
        let escape = |byte: u8| match byte {
            b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' => char::from(byte).to_string(),
            _ => format!("%{byte:02x}"),
        };
        match self {
            Self::Client(id) => format!("client-{id}"),
            Self::Name(name) => format!("session-{}", name.bytes().map(escape).collect::<String>()),
        }
    }
}

pub struct Room {
    pub owner: Owner,
    pub folder: PathBuf,
    pub tools: Tools,
    service: Service,
    last_used: Mutex<Instant>,
    _spills: TemporaryFolder,
}

impl Room {
    pub fn has_session(&self, name: &str) -> bool {
        self.service.table.get(name).is_some()
    }

    pub fn touch(&self) {
        *self.last_used.lock() = Instant::now();
    }

    /// A request that is being answered holds a reference to its room.
    fn is_busy(self: &Arc<Self>) -> bool {
        let mut kernels = self.service.table.list().into_iter().flat_map(|(_, entry)| entry.session.running());
        Arc::strong_count(self) > 1 || kernels.any(|kernel| kernel.busy)
    }
}

pub struct Rooms {
    pub catalog: Catalog,
    pub max_open: usize,
    pub idle_limit: Option<Duration>,
    /// From then on no cell begins.
    pub stopping: CancellationToken,
    given: Map<String, Value>,
    registry: Registry,
    runtime: Handle,
    /// It holds the rooms' folders. It is `temporary`, unless the user gave `--cwd`.
    root: PathBuf,
    temporary: TemporaryFolder,
    /// Its template is the catalog's.
    service: Service,
    open: Mutex<BTreeMap<Owner, Arc<Room>>>,
    expired: Mutex<VecDeque<Owner>>,
    closing: TaskTracker,
}

impl Rooms {
    pub async fn new(
        mut given: Map<String, Value>,
        max_open: usize,
        idle_limit: Option<Duration>,
        runtime: Handle,
    ) -> Result<Self, Failure> {
        let temporary = TemporaryFolder::new(&std::env::temp_dir(), "evalcell-http-")?;
        let root = given.remove("cwd").as_ref().and_then(Value::as_str).map_or(temporary.path().into(), PathBuf::from);
        let root =
            root.canonicalize().map_err(|cause| Failure::new(format!("cwd: can't use {}: {cause}", root.display())))?;
        // No cell runs there.
        let empty = temporary.path().join("catalog");
        std::fs::create_dir(&empty)?;
        let mut own = given.clone();
        own.insert("cwd".into(), empty.to_string_lossy().into());
        let settings = mcp::settings(own, &empty)?;
        let registry = settings.registry.clone();
        let service = Service::new(settings, runtime.clone());
        let closing = TaskTracker::new();
        closing.close();
        Ok(Self {
            catalog: Catalog::open(&service, None).await?,
            max_open,
            idle_limit,
            stopping: CancellationToken::new(),
            given,
            registry,
            runtime,
            root,
            temporary,
            service,
            open: Mutex::default(),
            expired: Mutex::default(),
            closing,
        })
    }

    pub fn find(&self, is_wanted: impl Fn(&Room) -> bool) -> Option<Arc<Room>> {
        self.open.lock().values().find(|room| is_wanted(room)).cloned()
    }

    /// Whether that room has ever been open.
    pub fn has_folder(&self, owner: &Owner) -> bool {
        self.root.join(owner.folder_name()).is_dir()
    }

    fn origin_file(&self, fork: &str) -> PathBuf {
        self.root.join(Owner::Name(fork.into()).folder_name()).with_extension("origin")
    }

    /// The named room in which a fork was made. Without it, an ended fork's name would open an empty room.
    pub fn origin_of(&self, fork: &str) -> Option<Owner> {
        std::fs::read_to_string(self.origin_file(fork)).ok().map(Owner::Name)
    }

    pub fn record_origin(&self, fork: &str, room: &Room) {
        if let Owner::Name(name) = &room.owner {
            let _ = std::fs::write(self.origin_file(fork), name);
        }
    }

    /// Opens the room if need be. Also says whether it is one that was closed for being idle.
    pub fn enter(&self, owner: Owner) -> Result<(Arc<Room>, bool), Error> {
        let mut open = self.open.lock();
        if let Some(room) = open.get(&owner) {
            return Ok((room.clone(), false));
        } else if matches!(&owner, Owner::Name(name) if name.len() > MAX_NAME_BYTES) {
            return Err(Error::invalid(format!("session: a name has at most {MAX_NAME_BYTES} bytes")));
        } else if open.len() >= self.max_open {
            let message = "the server has as many sessions as it may; use one that is open, or try later";
            return Err(Error::new(ErrorKind::TooMany, message));
        }
        let room = Arc::new(self.make(owner.clone())?);
        let mut expired = self.expired.lock();
        let place = expired.iter().position(|known| *known == owner);
        open.insert(owner, room.clone());
        Ok((room, place.and_then(|place| expired.remove(place)).is_some()))
    }

    fn make(&self, owner: Owner) -> Result<Room, Error> {
        let failed = |cause| Error::new(ErrorKind::Io, format!("the session's folder can't be made: {cause}"));
        let folder = self.root.join(owner.folder_name());
        std::fs::create_dir_all(&folder).map_err(failed)?;
        let spills = TemporaryFolder::new(&std::env::temp_dir(), "evalcell-spill-").map_err(failed)?;
        let mut given = self.given.clone();
        given.insert("cwd".into(), folder.to_string_lossy().into());
        // Each client's would be saved as `default`, and nobody could ask for it again.
        given.retain(|option, _| option != "state_dir" || matches!(owner, Owner::Name(_)));
        // One folder for all would show a client the others' output.
        given.remove("spill_dir");
        if is_sandboxed(&given) {
            extend(&mut given, &["sandbox", "read"], [spills.path().to_string_lossy().into()]);
        }
        let settings = Settings { registry: self.registry.clone(), ..mcp::settings(given, spills.path())? };
        let service = Service::new(settings, self.runtime.clone());
        let marks = matches!(owner, Owner::Name(_)).then(|| folder.with_extension("forks"));
        let tools = Tools::new(service.clone(), ForkMarks(marks)).among_strangers();
        Ok(Room { owner, folder, tools, service, last_used: Instant::now().into(), _spills: spills })
    }

    /// For a client that has gone. Its files stay only in a folder that the user named.
    pub fn leave(&self, owner: &Owner) {
        let room = self.open.lock().remove(owner);
        let folder = self.temporary.path().join(owner.folder_name());
        if room.is_some() || folder.exists() {
            let close = async move {
                if let Some(room) = room {
                    let _ = room.service.close_all().await;
                }
                let _ = unblock(|| std::fs::remove_dir_all(folder)).await;
            };
            self.closing.spawn_on(close, &self.runtime);
        }
    }

    pub fn is_busy(&self) -> bool {
        self.open.lock().values().any(Room::is_busy)
    }

    pub async fn close_idle(&self) -> Infallible {
        let Some(limit) = self.idle_limit else { return std::future::pending().await };
        loop {
            tokio::time::sleep(SWEEP_PERIOD.min(limit)).await;
            let is_idle = |_: &Owner, room: &mut Arc<Room>| {
                if room.is_busy() {
                    room.touch();
                }
                room.last_used.lock().elapsed() > limit
            };
            let idle: Vec<_> = self.open.lock().extract_if(.., is_idle).collect();
            for (owner, room) in idle {
                let mut expired = self.expired.lock();
                expired.truncate(MAX_REMEMBERED - 1);
                expired.push_front(owner);
                self.closing.spawn_on(async move { room.service.close_all().await }, &self.runtime);
            }
        }
    }

    /// The error is that of a save which failed.
    pub async fn close_all(&self) -> Result<(), Error> {
        let rooms = std::mem::take(&mut *self.open.lock());
        let services = rooms.values().map(|room| &room.service).chain([&self.service]);
        let saved = join_all(services.map(Service::shut_down)).await;
        self.closing.wait().await;
        saved.into_iter().collect()
    }
}
