//! A server as it outlasts its connections. It is started again when a call finds it dead.
//!
//! # An MCP server's life
//!
//! - When the last session that uses a server closes, the server's input is closed. It gets SIGTERM after one second,
//!   and SIGKILL two seconds later.
//! - If it dies, the calls in flight fail with its last output, and the next call starts it again. The same holds for
//!   one that sends requests and does not read the answers, and for an HTTP reply that breaks off and can't be resumed
//!   in 7 seconds.
//! - Each new session tries a failed server again, but does not wait for one that passed `start_timeout_ms`. A call to
//!   it tries it again too, in the background. Its tools appear if it starts.
//! - When a server announces a new list of tools, cells have it at once. A list is read up to 10,000 tools.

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
    pub(super) endpoint: Endpoint,
    /// Whether any session may use it. Otherwise only the one that has claimed it may.
    pub(super) is_shared: bool,
    is_claimed: AtomicBool,
    ending: TaskTracker,
    /// Its stderr, and what on its stdout is no message.
    pub(super) output: Output,
    live: Arc<tokio::sync::Mutex<Option<Arc<Connection>>>>,
    listing: Latest,
    was_too_slow: Arc<AtomicBool>,
    retry: Mutex<Option<tokio_util::task::AbortOnDropHandle<()>>>,
}

impl SharedServer {
    pub(super) fn new(endpoint: Endpoint, is_shared: bool, ending: TaskTracker, listing: Latest) -> Self {
        Self {
            output: Output::new(&Options::new(), Redactor::default().with(&endpoint.private_values()), None),
            endpoint,
            is_shared,
            is_claimed: false.into(),
            ending,
            live: Arc::default(),
            listing,
            was_too_slow: Arc::default(),
            retry: Mutex::default(),
        }
    }

    /// Says whether the caller may use it, until [`release`](Self::release).
    pub(super) fn claim(&self) -> bool {
        self.is_shared || !self.is_claimed.swap(true, Relaxed)
    }

    /// Ends the process that a session has used, so that the next one does not see its state.
    pub(super) fn release(&self) {
        if !self.is_shared {
            // If it is locked, a start is under way, and no call has reached that process.
            drop(self.live.try_lock().map(|mut live| live.take()));
            self.is_claimed.store(false, Relaxed);
        }
    }

    pub(super) fn listing(&self) -> Arc<Listing> {
        self.listing.get()
    }

    pub(super) fn was_too_slow(&self) -> bool {
        self.was_too_slow.load(Relaxed) && self.listing().failure.is_some()
    }

    /// The connection, after starting the server if it is not running. The error reads on from "it".
    pub(super) async fn connect(&self, limit: Option<Duration>) -> Result<Arc<Connection>, String> {
        let mut live = self.live.lock().await;
        if let Some(connection) = live.as_ref().filter(|connection| connection.is_open()) {
            return Ok(connection.clone());
        }
        *live = None;
        Ok(live.insert(self.starting_and_noting(limit).await?).clone())
    }

    /// Starts it with nobody waiting, unless that is under way. The start ends with the last session.
    pub(super) fn connect_later(&self, limit: Option<Duration>) {
        let Ok(mut live) = self.live.clone().try_lock_owned() else { return };
        if live.is_none() {
            let starting = self.starting_and_noting(limit);
            let retry = tokio::spawn(async move { *live = starting.await.ok() });
            *self.retry.lock() = Some(tokio_util::task::AbortOnDropHandle::new(retry));
        }
    }

    /// Starts the server, and puts a failure in its listing.
    fn starting_and_noting(
        &self,
        limit: Option<Duration>,
    ) -> impl Future<Output = Result<Arc<Connection>, String>> + use<> {
        let starting = self.starting(limit);
        let (output, listing, was_too_slow) = (self.output.clone(), self.listing.clone(), self.was_too_slow.clone());
        async move {
            let started = starting.await;
            was_too_slow.store(matches!(started, Err(StartFault::TooSlow(_))), Relaxed);
            started.map(Arc::new).map_err(|fault| {
                let fault = format!("did not start ({fault}){}", output.last_output());
                // Tools that it once had stay, so that a call of one tries again.
                if listing.get().failure.as_ref().is_some_and(|old| *old != fault) {
                    listing.set(Listing::failed(fault.clone()));
                }
                fault
            })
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
