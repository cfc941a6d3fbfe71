//! Remembers which replies told of a loss. A cancel can cross a reply on its way, and the client then ignores that.

use std::collections::VecDeque;

use parking_lot::Mutex;

use crate::session::Receipt;

const MAX_REMEMBERED: usize = 1024;

/// Each receipt has the id of the request whose reply contained its outcome.
#[derive(Default)]
pub struct Replies(Mutex<VecDeque<(String, Receipt)>>);

impl Replies {
    pub fn remember(&self, id: &str, receipts: impl IntoIterator<Item = Receipt>) {
        let mut sent = self.0.lock();
        // A client may use an id again.
        sent.retain(|(known, _)| known != id);
        for receipt in receipts {
            sent.push_front((id.into(), receipt));
        }
        sent.truncate(MAX_REMEMBERED);
    }

    /// The client ignored the reply to this request.
    pub fn requeue_undelivered(&self, id: &str) {
        let sent = self.0.lock();
        sent.iter().rev().filter(|(known, _)| known == id).for_each(|(_, receipt)| receipt.requeue_undelivered());
    }
}
