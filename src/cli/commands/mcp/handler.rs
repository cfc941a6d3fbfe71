//! Answers one MCP client's requests, over any transport.

use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CancelledNotificationParam, CustomRequest, CustomResult, DiscoverResult,
    ErrorCode, Implementation, ListToolsResult, PaginatedRequestParams, ProtocolVersion, RequestId, ServerCapabilities,
    SubscriptionFilter,
};
use rmcp::service::{NotificationContext, RequestContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use tokio_util::sync::CancellationToken;

use super::catalog::Catalog;
use super::listing;
use super::reply::Reply;
use crate::Error;
use crate::json_repair::UNREADABLE;

/// What makes a client's tool calls.
pub trait Calls: Send + Sync + 'static {
    /// Whether to lead clients that have the choice to a revision with a handshake.
    const PREFERS_HANDSHAKE: bool = false;

    fn call(
        &self,
        request: CallToolRequestParams,
        context: &RequestContext<RoleServer>,
    ) -> impl Future<Output = Result<Reply, Error>> + Send;

    /// For a request that was cancelled. If it has been answered, the next outcome repeats any loss in that answer.
    fn requeue_undelivered(&self, request: &RequestId);
}

pub struct Handler<C> {
    catalog: Arc<Catalog>,
    calls: C,
    ended: CancellationToken,
}

impl<C> Handler<C> {
    pub fn new(catalog: Catalog, calls: C) -> Self {
        Self { catalog: Arc::new(catalog), calls, ended: CancellationToken::new() }
    }
}

impl<C> Drop for Handler<C> {
    fn drop(&mut self) {
        self.ended.cancel();
    }
}

impl<C: Calls> ServerHandler for Handler<C> {
    fn get_info(&self) -> rmcp::model::ServerConfig {
        rmcp::model::ServerConfig::new(ServerCapabilities::builder().enable_tools().enable_tool_list_changed().build())
            .with_server_info(Implementation::new("evalcell", env!("CARGO_PKG_VERSION")))
            .with_instructions(self.catalog.instructions())
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        let (catalog, ended) = (self.catalog.clone(), self.ended.clone());
        let follow = async move { catalog.follow(|| context.peer.notify_tool_list_changed()).await };
        tokio::spawn(ended.run_until_cancelled_owned(follow));
    }

    async fn discover(&self, _: RequestContext<RoleServer>) -> Result<DiscoverResult, ErrorData> {
        let mut versions = self.supported_protocol_versions().into_owned();
        versions.retain(|version| !C::PREFERS_HANDSHAKE || *version <= ProtocolVersion::LATEST_WITH_INITIALIZE);
        Ok(DiscoverResult::from_server_info(versions, self.get_info()))
    }

    /// In the revisions with no handshake, a client asks to hear of changes.
    fn accepted_subscription_filter(&self, _: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        Some(SubscriptionFilter::builder().tools_list_changed().build())
    }

    async fn listen(&self, context: SubscriptionContext) -> Result<(), ErrorData> {
        tokio::select! {
            () = context.cancelled() => {}
            () = self.catalog.follow(|| context.sink().notify_tool_list_changed()) => {}
        }
        Ok(())
    }

    async fn on_custom_request(
        &self,
        request: CustomRequest,
        _: RequestContext<RoleServer>,
    ) -> Result<CustomResult, ErrorData> {
        let CustomRequest { method, params, .. } = request;
        Err(match params.as_ref().and_then(|params| params["reason"].as_str()) {
            Some(reason) if method == UNREADABLE => ErrorData::invalid_params(reason.to_owned(), None),
            _ if method == "tools/call" => {
                ErrorData::invalid_params("give a string `name`, and an object of `arguments`", None)
            }
            _ => ErrorData::new(ErrorCode::METHOD_NOT_FOUND, format!("{method:.80}"), None),
        })
    }

    async fn on_cancelled(&self, notification: CancelledNotificationParam, _: NotificationContext<RoleServer>) {
        if let Some(request) = notification.request_id {
            self.calls.requeue_undelivered(&request);
        }
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = serde_json::from_value(self.catalog.tools().await);
        Ok(ListToolsResult::with_all_items(tools.map_err(|cause| ErrorData::internal_error(cause.to_string(), None))?))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if !listing::NAMES.contains(&&*request.name) {
            let message = format!("there is no tool `{:.80}`; use one of {}", request.name, listing::NAMES.join(", "));
            return Err(ErrorData::invalid_params(message, None));
        }
        // A model can fix a mistake that comes as a result, but may never see a protocol error.
        let reply = self.calls.call(request, &context).await.unwrap_or_else(|error| Reply::error(error.to_string()));
        let response = tokio::task::spawn_blocking(|| reply.into_response()).await;
        response.map_err(|cause| ErrorData::internal_error(cause.to_string(), None))
    }
}
