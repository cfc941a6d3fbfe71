//! The news in recent replies. A cancel can cross a reply on its way, and the client then ignores the reply.

use std::collections::VecDeque;

use evalcell::{Outcome, State};
use parking_lot::Mutex;
use rmcp::model::RequestId;

const MAX_REMEMBERED: usize = 64;

/// Each outcome has its request, and the name of its session.
#[derive(Default)]
pub struct Sent(Mutex<VecDeque<(RequestId, String, Outcome)>>);

/// The part of an outcome that says what became of the variables, if anything did.
pub fn news_of(outcome: &Outcome) -> Option<Outcome> {
    if outcome.state == State::Kept && outcome.restarted.is_none() && outcome.notes.is_empty() {
        return None;
    }
    let mut news = Outcome::default();
    (news.kernel, news.cell, news.state) = (outcome.kernel.clone(), outcome.cell, outcome.state);
    (news.restarted, news.error, news.notes) =
        (outcome.restarted.clone(), outcome.error.clone(), outcome.notes.clone());
    Some(news)
}

impl Sent {
    pub fn remember(&self, request: &RequestId, session: &str, news: Vec<Outcome>) {
        let mut sent = self.0.lock();
        sent.extend(news.into_iter().map(|outcome| (request.clone(), session.to_owned(), outcome)));
        let excess = sent.len().saturating_sub(MAX_REMEMBERED);
        sent.drain(..excess);
    }

    /// Forgets what the reply to a request said, and gives that.
    pub fn take(&self, request: &RequestId) -> Vec<(String, Outcome)> {
        let mut sent = self.0.lock();
        let (taken, rest): (VecDeque<_>, _) = sent.drain(..).partition(|(known, ..)| known == request);
        *sent = rest;
        taken.into_iter().map(|(_, session, outcome)| (session, outcome)).collect()
    }
}
