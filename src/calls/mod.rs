//! The host's side of tool calls: one gate that no cell can get around, and its ledger.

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
mod signature;
mod toolbox;

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::RwLock;

pub(crate) use self::gate::{Caller, Gate};
pub(crate) use self::instructions::instructions;
pub(crate) use self::ledger::Halt;
use self::log::CallLog;
#[cfg(feature = "mcp")]
pub(crate) use self::mcp::Servers;
pub(crate) use self::names::is_variable_name;
pub(crate) use self::toolbox::Toolbox;
use crate::api::error::Error;
use crate::api::options::Options;

/// What all the calls of one session share.
pub(crate) struct Desk {
    options: Arc<Options>,
    runtime: Handle,
    /// A parallel call reads, and a serial one writes. Waiters go in order.
    lanes: RwLock<()>,
    calls_used: parking_lot::Mutex<u64>,
    log: Option<CallLog>,
    pub(crate) servers: Servers,
}

impl Desk {
    pub(crate) async fn open(options: Arc<Options>, servers: Servers) -> Result<Arc<Self>, Error> {
        let log = match options.call_log.clone() {
            Some(path) => Some(CallLog::open(path, options.cage.clone()).await?),
            None => None,
        };
        Ok(Arc::new(Self {
            options,
            runtime: Handle::current(),
            lanes: RwLock::new(()),
            calls_used: 0.into(),
            log,
            servers,
        }))
    }

    /// A fork writes to the same log, and has lanes and budgets of its own.
    pub(crate) fn for_fork(&self, options: Arc<Options>) -> Arc<Self> {
        Arc::new(Self {
            options,
            runtime: self.runtime.clone(),
            lanes: RwLock::new(()),
            calls_used: 0.into(),
            log: self.log.clone(),
            servers: self.servers.clone(),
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

    #[expect(clippy::unused_async, reason = "it stands in for one that waits")]
    pub(crate) async fn tools(&self, options: &Options) -> Result<Vec<toolbox::Offer>, Error> {
        let refusal =
            || Error::new(crate::ErrorKind::Unsupported, "mcp_servers needs the crate's `mcp` feature; turn it on");
        options.mcp_servers.is_empty().then(Vec::new).ok_or_else(refusal)
    }
}
