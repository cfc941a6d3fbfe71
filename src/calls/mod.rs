//! The host's side of tool calls: one gate that no cell can get around, and its ledger.

mod admission;
mod arguments;
mod budget;
mod dispatch;
mod gate;
mod help;
mod helpers;
mod instructions;
mod ledger;
mod log;
#[cfg(feature = "mcp")]
mod mcp;
mod names;
mod reuse;
mod schema;
mod search;
mod shape;
mod toolbox;

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::RwLock;

pub(crate) use self::budget::{ByteBudget, Reservation};
pub(crate) use self::gate::{Caller, Gate};
pub(crate) use self::instructions::{Instructions, Prompt};
pub(crate) use self::ledger::EndingCall;
use self::log::CallLog;
#[cfg(feature = "mcp")]
pub(crate) use self::mcp::Servers;
#[cfg(feature = "cli")]
pub(crate) use self::mcp::http::is_local;
#[cfg(feature = "cli")]
pub(crate) use self::mcp::oauth::{Authorization, LoginFile};
pub(crate) use self::reuse::{CellCalls, KeptCalls};
pub(crate) use self::toolbox::Toolbox;
use crate::api::error::Error;
use crate::config::Config;

const MAX_NOTES: usize = 32;

/// What all the calls of one session share.
pub(crate) struct Dispatcher {
    config: Arc<Config>,
    runtime: Handle,
    /// A parallel call reads, and a serial one writes. Waiters go in order.
    serial_lock: RwLock<()>,
    calls_used: parking_lot::Mutex<u64>,
    log: Option<CallLog>,
    /// The toolbox's notes that an outcome has had.
    told: parking_lot::Mutex<Vec<String>>,
    pub(crate) pending: ByteBudget,
    pub(crate) servers: Servers,
}

impl Dispatcher {
    pub(crate) async fn open(config: Arc<Config>, servers: Servers) -> Result<Arc<Self>, Error> {
        let log = match config.options.call_log.clone() {
            Some(path) => Some(CallLog::open(path, config.sandbox().cloned()).await?),
            None => None,
        };
        Ok(Self::new(config, Handle::current(), log, servers))
    }

    /// A fork writes to the same log, and has a lock and budgets of its own.
    pub(crate) fn for_fork(&self, config: Arc<Config>) -> Arc<Self> {
        let fork = Self::new(config, self.runtime.clone(), self.log.clone(), self.servers.clone());
        fork.told.lock().clone_from(&self.told.lock());
        fork
    }

    /// What is left out of the toolbox, if the session has yet to hear of it.
    fn untold(&self, toolbox: &Toolbox) -> Vec<String> {
        let mut told = self.told.lock();
        let notes = &toolbox.notes[..toolbox.notes.len().min(MAX_NOTES)];
        if *told == notes {
            return Vec::new();
        }
        let earlier = std::mem::replace(&mut *told, notes.to_vec());
        notes.iter().filter(|note| !earlier.contains(note)).cloned().collect()
    }

    fn new(config: Arc<Config>, runtime: Handle, log: Option<CallLog>, servers: Servers) -> Arc<Self> {
        let pending = ByteBudget::new(config.options.max_pending_bytes);
        Arc::new(Self {
            config,
            runtime,
            serial_lock: RwLock::new(()),
            calls_used: 0.into(),
            log,
            told: Vec::new().into(),
            pending,
            servers,
        })
    }
}

#[cfg(not(feature = "mcp"))]
#[derive(Clone, Default)]
pub(crate) struct Servers;

#[cfg(not(feature = "mcp"))]
impl Servers {
    #[expect(clippy::unused_async, reason = "it stands in for one that waits")]
    pub(crate) async fn ended(&self) {}

    pub(crate) fn tokens(_: &Config) -> Vec<String> {
        Vec::new()
    }

    #[expect(clippy::unused_async, reason = "it stands in for one that waits")]
    pub(crate) async fn attach(&self, config: &Config) -> Result<Vec<Arc<dyn toolbox::Source>>, Error> {
        let refusal =
            || Error::new(crate::ErrorKind::Unsupported, "mcp_servers needs the crate's `mcp` feature; turn it on");
        config.endpoints.is_empty().then(Vec::new).ok_or_else(refusal)
    }
}
