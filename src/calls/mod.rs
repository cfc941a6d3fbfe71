//! The host's side of tool calls: one gate that no cell can get around, and its ledger.

mod budget;
mod dispatch;
mod download;
mod gate;
mod helpers;
mod instructions;
mod ledger;
mod log;
#[cfg(feature = "mcp")]
mod mcp;
mod names;
mod schema;
mod toolbox;

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::RwLock;

pub(crate) use self::budget::{ByteBudget, Reservation};
pub(crate) use self::gate::{Caller, Gate};
pub use self::instructions::Instructions;
pub(crate) use self::instructions::Prompt;
pub(crate) use self::ledger::Halt;
use self::log::CallLog;
#[cfg(feature = "mcp")]
pub(crate) use self::mcp::Servers;
pub(crate) use self::toolbox::Toolbox;
use crate::api::error::Error;
use crate::config::Config;

/// What all the calls of one session share.
pub(crate) struct Dispatcher {
    config: Arc<Config>,
    runtime: Handle,
    /// A parallel call reads, and a serial one writes. Waiters go in order.
    serial_lock: RwLock<()>,
    calls_used: parking_lot::Mutex<u64>,
    log: Option<CallLog>,
    pub(crate) pending: ByteBudget,
    pub(crate) servers: Servers,
}

impl Dispatcher {
    pub(crate) async fn open(config: Arc<Config>, servers: Servers) -> Result<Arc<Self>, Error> {
        let log = match config.options.call_log.clone() {
            Some(path) => Some(CallLog::open(path, config.sandbox.clone()).await?),
            None => None,
        };
        Ok(Self::new(config, Handle::current(), log, servers))
    }

    /// A fork writes to the same log, and has a lock and budgets of its own.
    pub(crate) fn for_fork(&self, config: Arc<Config>) -> Arc<Self> {
        Self::new(config, self.runtime.clone(), self.log.clone(), self.servers.clone())
    }

    fn new(config: Arc<Config>, runtime: Handle, log: Option<CallLog>, servers: Servers) -> Arc<Self> {
        let pending = ByteBudget::new(config.options.max_pending_bytes);
        Arc::new(Self { config, runtime, serial_lock: RwLock::new(()), calls_used: 0.into(), log, pending, servers })
    }
}

#[cfg(not(feature = "mcp"))]
#[derive(Clone, Default)]
pub(crate) struct Servers;

#[cfg(not(feature = "mcp"))]
impl Servers {
    #[expect(clippy::unused_async, reason = "it stands in for one that waits")]
    pub(crate) async fn ended(&self) {}

    #[expect(clippy::unused_async, reason = "it stands in for one that waits")]
    pub(crate) async fn tools(&self, options: &crate::Options) -> Result<Vec<toolbox::Offer>, Error> {
        let refusal =
            || Error::new(crate::ErrorKind::Unsupported, "mcp_servers needs the crate's `mcp` feature; turn it on");
        options.mcp_servers.is_empty().then(Vec::new).ok_or_else(refusal)
    }
}
