//! Reads a server's list of tools, and again when it changes.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use tokio::sync::watch;

use parking_lot::Mutex;
use rmcp::ClientHandler;
use rmcp::model::{
    ClientCapabilities, ClientConfig, ClientRequest, ErrorCode, Implementation, ListToolsRequest,
    PaginatedRequestParams, ProtocolVersion, SubscriptionFilter,
};
use rmcp::service::{NotificationContext, Peer, RoleClient, ServiceError};
use serde_json::{Value, json};

use crate::api::tool::ToolSpec;
use crate::calls::schema::Schema;
use crate::calls::toolbox::MAX_NAME_BYTES;
use crate::output::excerpt;

/// Room for a result that is over `max_result_bytes`, so that it can be reported and spilled.
pub(super) const MAX_MESSAGE_BYTES: usize = 128 << 20;
const MAX_PAGES: usize = 2_000;
const MAX_TOOLS: usize = 10_000;
const MAX_LISTING_BYTES: usize = 32 << 20;
const MAX_FLAWS: usize = 4;
const REREAD_LIMIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Listing {
    pub(super) tools: Vec<Listed>,
    pub(super) instructions: Option<String>,
    /// Why some tools are not there.
    pub(super) flaws: Vec<String>,
    /// Why none is.
    pub(super) failure: Option<String>,
    /// Its first start has not ended, which is also its `failure`.
    pub(super) is_starting: bool,
}

pub(super) struct Listed {
    pub(super) spec: ToolSpec,
    /// None if it does not compile. The server checks its arguments anyway.
    pub(super) schema: Option<Arc<Schema>>,
}

/// A server's list, which outlasts its connections.
#[derive(Clone)]
pub(super) struct Latest {
    listing: Arc<Mutex<Arc<Listing>>>,
    changes: watch::Sender<()>,
}

impl Latest {
    pub(super) fn new(changes: watch::Sender<()>) -> Self {
        let listing = Listing { is_starting: true, ..Listing::failed("is still starting; try again shortly".into()) };
        Self { listing: Arc::new(Mutex::new(Arc::new(listing))), changes }
    }

    pub(super) fn get(&self) -> Arc<Listing> {
        self.listing.lock().clone()
    }

    pub(super) fn set(&self, listing: Listing) {
        *self.listing.lock() = Arc::new(listing);
        self.changes.send_replace(());
    }
}

impl Listing {
    pub(super) fn failed(failure: String) -> Self {
        Self { failure: Some(failure), ..Self::default() }
    }

    fn add(&mut self, tool: &Value, names: &mut HashSet<String>) {
        let Some(name) = tool["name"].as_str().filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len())) else {
            let flaw =
                format!("a tool's name has 1 to {MAX_NAME_BYTES} bytes, and {:.80} does not", tool["name"].to_string());
            if self.flaws.len() < MAX_FLAWS && !self.flaws.contains(&flaw) {
                self.flaws.push(flaw);
            }
            return;
        };
        if names.insert(name.into()) {
            let object = |key: &str| tool.get(key).filter(|schema| schema.is_object()).cloned();
            let mut spec = ToolSpec::new(name).parallel(tool["annotations"]["readOnlyHint"] == true);
            spec.description = tool["description"].as_str().or(tool["title"].as_str()).map(Into::into);
            spec.input_schema = object("inputSchema");
            spec.output_schema = object("outputSchema");
            let schema = spec.input_schema.as_ref().and_then(|schema| Schema::new(schema).ok());
            self.tools.push(Listed { spec, schema: schema.map(Arc::new) });
        }
    }

    /// It takes each page as plain JSON, since one odd tool would fail the library's types.
    async fn read(peer: &Peer<RoleClient>) -> Result<Self, ServiceError> {
        let info = peer.peer_info();
        let has_tools = info.as_ref().is_some_and(|info| info.capabilities.tools.is_some());
        let instructions = info.and_then(|info| info.instructions.clone()).filter(|text| !text.trim().is_empty());
        let mut listing = Self { instructions, ..Self::default() };
        let mut names = HashSet::new();
        let mut cursors = HashSet::new();
        let mut cursor: Option<String> = None;
        let mut bytes = 0;
        loop {
            let params = PaginatedRequestParams::default().with_cursor(cursor.clone());
            let page =
                match peer.send_request(ClientRequest::ListToolsRequest(ListToolsRequest::with_param(params))).await {
                    Ok(page) => json!(page),
                    Err(ServiceError::McpError(error)) if cursor.is_some() => {
                        // To some servers an empty cursor is the end.
                        let flaw = format!("a later page of its list failed ({})", excerpt(error.message, 200));
                        listing.flaws.extend((cursor.as_deref() != Some("")).then_some(flaw));
                        return Ok(listing);
                    }
                    Err(ServiceError::McpError(error)) if !has_tools || error.code == ErrorCode::METHOD_NOT_FOUND => {
                        return Ok(listing);
                    }
                    Err(fault) => return Err(fault),
                };
            let tools = page["tools"].as_array().map_or(&[][..], Vec::as_slice);
            let before = names.len();
            tools.iter().take(MAX_TOOLS - before).for_each(|tool| listing.add(tool, &mut names));
            let is_repeat = !tools.is_empty() && names.len() == before && listing.flaws.is_empty();
            cursor = page["nextCursor"].as_str().map(Into::into);
            bytes += page.to_string().len();
            if names.len() == MAX_TOOLS || cursors.len() == MAX_PAGES || (cursor.is_some() && bytes > MAX_LISTING_BYTES)
            {
                listing.flaws.push(format!("its list is too long, and only {} tools were read", names.len()));
                return Ok(listing);
            } else if is_repeat || !cursor.clone().is_some_and(|cursor| cursors.insert(cursor)) {
                return Ok(listing);
            }
        }
    }
}

/// Our side of a connection, which only listens for changes.
pub(super) struct Lister {
    pub(super) latest: Latest,
    is_stale: AtomicBool,
    reading: tokio::sync::Mutex<()>,
}

impl Lister {
    pub(super) fn new(latest: Latest) -> Self {
        Self { latest, is_stale: false.into(), reading: ().into() }
    }

    pub(super) async fn read(&self, peer: &Peer<RoleClient>) -> Result<(), ServiceError> {
        let _reading = self.reading.lock().await;
        let listing = Listing::read(peer).await?;
        self.latest.set(listing);
        Ok(())
    }

    /// Waits until the list has each change that was announced. If it can't be read, the old one stays.
    pub(super) async fn catch_up(&self, peer: &Peer<RoleClient>) {
        // A notification that came before an answer is a task that has yet to run.
        tokio::task::yield_now().await;
        let reread = async {
            let _reading = self.reading.lock().await;
            if self.is_stale.swap(false, Relaxed)
                && let Ok(listing) = Listing::read(peer).await
            {
                self.latest.set(listing);
            }
        };
        let _ = tokio::time::timeout(REREAD_LIMIT, reread).await;
    }

    /// The next call's answer has the list read again.
    #[cfg(feature = "mcp-http")]
    pub(super) fn doubt(&self) {
        self.is_stale.store(true, Relaxed);
    }

    async fn changed(&self, peer: &Peer<RoleClient>) {
        if !self.is_stale.swap(true, Relaxed) {
            self.catch_up(peer).await;
        }
    }

    /// In the revisions with no handshake, a client has to ask to hear of changes.
    pub(super) async fn subscribe(self: Arc<Self>, peer: Peer<RoleClient>) {
        if peer.peer_info().is_some_and(|info| info.protocol_version > ProtocolVersion::LATEST_WITH_INITIALIZE)
            && let Ok(mut changes) = peer.listen(SubscriptionFilter::builder().tools_list_changed().build()).await
        {
            while let Ok(Some(_)) = changes.next().await {
                self.changed(&peer).await;
            }
        }
    }
}

impl ClientHandler for Lister {
    fn get_info(&self) -> ClientConfig {
        ClientConfig::new(ClientCapabilities::default(), Implementation::new("evalcell", env!("CARGO_PKG_VERSION")))
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn on_tool_list_changed(&self, context: NotificationContext<RoleClient>) {
        self.changed(&context.peer).await;
    }
}
