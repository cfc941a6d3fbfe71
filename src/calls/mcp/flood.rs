//! Bounds the requests that a server has open with us. The library would start a task for each.

use std::sync::Arc;
use std::time::Duration;

use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use tokio::sync::Semaphore;
use tokio::time::Instant;

const MAX_OPEN_REQUESTS: usize = 256;
/// A server that takes none of our answers for this long is disconnected.
const STALL_LIMIT: Duration = Duration::from_secs(2);

pub(super) struct Bounded<T> {
    transport: T,
    room: Arc<Semaphore>,
    full_since: Option<Instant>,
}

impl<T> Bounded<T> {
    pub(super) fn new(transport: T) -> Self {
        Self { transport, room: Arc::new(Semaphore::new(MAX_OPEN_REQUESTS)), full_since: None }
    }
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for Bounded<T> {
    type Error = T::Error;

    fn send(&mut self, message: ClientJsonRpcMessage) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        let is_answer = matches!(message, JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_));
        let (sending, room) = (self.transport.send(message), self.room.clone());
        async move {
            let sent = sending.await;
            room.add_permits(usize::from(is_answer));
            sent
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        if self.room.available_permits() == 0 {
            let deadline = *self.full_since.get_or_insert_with(Instant::now) + STALL_LIMIT;
            drop(tokio::time::timeout_at(deadline, self.room.acquire()).await.ok()?);
        }
        self.full_since = None;
        let message = self.transport.receive().await?;
        self.room.forget_permits(usize::from(matches!(message, JsonRpcMessage::Request(_))));
        Some(message)
    }

    async fn close(&mut self) -> Result<(), T::Error> {
        // A write that the server does not read holds the pipe.
        tokio::time::timeout(STALL_LIMIT / 4, self.transport.close()).await.unwrap_or(Ok(()))
    }
}
