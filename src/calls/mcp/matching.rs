//! Finds the call that an error with no id is for. A server sends one for a request that it can't read.

use std::collections::HashSet;

use rmcp::RoleClient;
use rmcp::model::{
    ClientJsonRpcMessage, ClientNotification, ClientRequest, ErrorCode, ErrorData, JsonRpcMessage, RequestId,
    ServerJsonRpcMessage,
};
use rmcp::transport::Transport;

pub(super) struct Matching<T> {
    transport: T,
    unanswered: HashSet<RequestId>,
    /// No more than there are calls. When there are as many, each call has had one.
    refusals: Vec<ErrorData>,
}

impl<T> Matching<T> {
    pub(super) fn new(transport: T) -> Self {
        Self { transport, unanswered: HashSet::new(), refusals: Vec::new() }
    }

    fn matched(&mut self) -> Option<ServerJsonRpcMessage> {
        self.refusals.truncate(self.unanswered.len());
        let id = self.unanswered.iter().next().filter(|_| self.refusals.len() == self.unanswered.len())?.clone();
        self.unanswered.remove(&id);
        Some(JsonRpcMessage::error(self.refusals.pop()?, Some(id)))
    }
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for Matching<T> {
    type Error = T::Error;

    fn send(&mut self, message: ClientJsonRpcMessage) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        match &message {
            JsonRpcMessage::Request(sent) if matches!(sent.request, ClientRequest::CallToolRequest(_)) => {
                self.unanswered.insert(sent.id.clone());
            }
            JsonRpcMessage::Notification(sent)
                if let ClientNotification::CancelledNotification(cancel) = &sent.notification
                    && let Some(id) = &cancel.params.request_id =>
            {
                // A refusal may have been that call's.
                self.unanswered.remove(id);
                self.refusals.pop();
            }
            _ => {}
        }
        self.transport.send(message)
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            if let Some(refusal) = self.matched() {
                return Some(refusal);
            }
            let message = self.transport.receive().await?;
            match &message {
                JsonRpcMessage::Response(answer) => _ = self.unanswered.remove(&answer.id),
                JsonRpcMessage::Error(answer) if let Some(id) = &answer.id => _ = self.unanswered.remove(id),
                // Some servers answer a notification that they don't know in the same way, with another code.
                JsonRpcMessage::Error(answer)
                    if !self.unanswered.is_empty()
                        && [ErrorCode::PARSE_ERROR, ErrorCode::INVALID_REQUEST].contains(&answer.error.code) =>
                {
                    self.refusals.push(answer.error.clone());
                    continue;
                }
                _ => {}
            }
            return Some(message);
        }
    }

    async fn close(&mut self) -> Result<(), T::Error> {
        self.transport.close().await
    }
}
