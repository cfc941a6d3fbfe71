//! A server that sessions share. It is started again when a call finds it dead.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::model::ProtocolVersion;
use rmcp::service::ClientLifecycleMode;
use tokio_util::task::TaskTracker;

use super::connection::{Connection, StartFault};
use super::listing::{Latest, Listing};
use crate::api::options::Options;
use crate::config::Endpoint;
use crate::output::{Output, Redactor};

pub(super) struct SharedServer {
    endpoint: Endpoint,
    ending: TaskTracker,
    /// Its stderr, and what on its stdout is no message.
    pub(super) output: Output,
    live: Arc<tokio::sync::Mutex<Option<Arc<Connection>>>>,
    listing: Latest,
    was_too_slow: AtomicBool,
    retry: Mutex<Option<tokio_util::task::AbortOnDropHandle<()>>>,
}

impl SharedServer {
    pub(super) fn new(endpoint: Endpoint, ending: TaskTracker) -> Self {
        Self {
            endpoint,
            ending,
            output: Output::new(&Options::new(), Redactor::default(), None),
            live: Arc::default(),
            listing: Arc::new(Mutex::new(Arc::new(Listing::failed("has yet to start".into())))),
            was_too_slow: false.into(),
            retry: Mutex::default(),
        }
    }

    pub(super) fn listing(&self) -> Arc<Listing> {
        self.listing.lock().clone()
    }

    pub(super) fn was_too_slow(&self) -> bool {
        self.was_too_slow.load(Relaxed) && self.listing.lock().failure.is_some()
    }

    /// The connection, after starting the server if it is not running. The error reads on from "it".
    pub(super) async fn connect(&self, limit: Option<Duration>) -> Result<Arc<Connection>, String> {
        let mut live = self.live.lock().await;
        if let Some(connection) = live.as_ref().filter(|connection| connection.is_open()) {
            return Ok(connection.clone());
        }
        *live = None;
        let started = self.starting(limit).await;
        self.was_too_slow.store(matches!(started, Err(StartFault::TooSlow(_))), Relaxed);
        let fault = match started {
            Ok(connection) => return Ok(live.insert(Arc::new(connection)).clone()),
            Err(fault) => format!("did not start ({fault}){}", self.output.last_output()),
        };
        // Tools that it once had stay, so that a call of one tries again.
        let mut listing = self.listing.lock();
        if listing.failure.as_ref().is_some_and(|old| *old != fault) {
            *listing = Arc::new(Listing::failed(fault.clone()));
        }
        Err(fault)
    }

    /// Tries again with nobody waiting, unless that is under way. The try ends with the last session.
    pub(super) fn connect_later(&self, limit: Option<Duration>) {
        let Ok(mut live) = self.live.clone().try_lock_owned() else { return };
        if live.is_none() {
            let starting = self.starting(limit);
            let retry = tokio::spawn(async move { *live = starting.await.ok().map(Arc::new) });
            *self.retry.lock() = Some(tokio_util::task::AbortOnDropHandle::new(retry));
        }
    }

    /// Dropping the future kills the server.
    fn starting(&self, limit: Option<Duration>) -> impl Future<Output = Result<Connection, StartFault>> + use<> {
        self.output.take_background();
        let start = |mode| {
            Connection::start(
                self.endpoint.clone(),
                mode,
                self.output.clone(),
                self.listing.clone(),
                self.ending.clone(),
            )
        };
        // Old servers can die of a request that they don't know, so the old handshake goes first.
        let old = start(ClientLifecycleMode::Initialize);
        let new = start(ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] });
        let either = async {
            match old.await {
                Err(fault @ StartFault::Refused(_)) => new.await.map_err(|_| fault),
                started => started,
            }
        };
        async move {
            tokio::select! {
                started = either => started,
                () = crate::runtime::after(limit) => Err(StartFault::TooSlow(limit.unwrap_or_default())),
            }
        }
    }
}
