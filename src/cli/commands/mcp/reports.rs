//! Which cells of one kernel a reply tells of. Several agents may share a connection, and each needs its own result.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::cells::Watched;
use super::reply::Reply;
use crate::Outcome;

const MAX_KEPT: usize = 8;

#[derive(Default)]
pub struct Reports {
    /// The cells whose ends no reply has told, oldest first.
    pub unseen: Vec<Arc<Watched>>,
    /// Awaited cells whose ends have been told, perhaps to another caller. The newest is first.
    kept: VecDeque<Arc<Watched>>,
}

impl Reports {
    pub fn is_running(&self) -> bool {
        self.unseen.iter().any(|cell| !cell.ended.is_cancelled())
    }

    pub fn find(&self, number: u64) -> Option<Arc<Watched>> {
        self.unseen.iter().chain(&self.kept).find(|cell| cell.number == number).cloned()
    }

    /// For a `wait` that names no cell when none is unseen: the oldest whose caller may still be asking.
    pub fn owed(&self) -> Option<Arc<Watched>> {
        self.kept.iter().rev().find(|cell| cell.is_awaited.load(Relaxed)).cloned()
    }

    /// Reports on a cell. With `has_earlier`, also on the ones before it that no other request is waiting for.
    pub fn up_to(&mut self, cell: &Arc<Watched>, has_earlier: bool, is_eval: bool) -> Reply {
        let mut reply = Reply::default();
        let earlier = &self.unseen[..self.unseen.iter().position(|known| Arc::ptr_eq(known, cell)).unwrap_or(0)];
        let is_queued = earlier.iter().any(|earlier| !earlier.ended.is_cancelled());
        // What a running cell has printed is for the caller that waits for it.
        let is_due = |earlier: &&Arc<Watched>| {
            has_earlier && earlier.waiters.load(Relaxed) == 0 && (!is_eval || earlier.ended.is_cancelled())
        };
        let shown: Vec<_> = earlier.iter().filter(is_due).chain([cell]).cloned().collect();
        for each in &shown {
            let is_last = Arc::ptr_eq(each, cell);
            if shown.len() > 1 {
                reply.texts.push(if is_last { "[The latest cell:]" } else { "[An earlier cell:]" }.into());
            }
            if !self.report(&mut reply, each) {
                each.is_awaited.store(true, Relaxed);
                let state = if is_queued && is_last {
                    "Queued behind a running cell".into()
                } else {
                    format!("Still running after {:.1} s", each.started.elapsed().as_secs_f64())
                };
                reply
                    .texts
                    .push(format!("[{state}. Call `wait` with `cell` {} for more, or `interrupt`.]", each.number));
            }
        }
        // One `wait` answers one caller.
        if let Some(answered) =
            shown.iter().find(|each| !is_eval && each.ended.is_cancelled() && each.is_awaited.load(Relaxed))
        {
            answered.is_awaited.store(false, Relaxed);
        }
        reply
    }

    /// Adds what is new of a cell, and says whether it has ended.
    fn report(&mut self, reply: &mut Reply, cell: &Arc<Watched>) -> bool {
        let has_ended = cell.ended.is_cancelled();
        let place = self.unseen.iter().position(|known| Arc::ptr_eq(known, cell));
        if let Some(place) = place.filter(|_| has_ended && cell.waiters.load(Relaxed) == 0) {
            self.unseen.remove(place);
            if cell.is_awaited.load(Relaxed) {
                self.kept.push_front(cell.clone());
                self.kept.truncate(MAX_KEPT);
            }
        }
        let taken = cell.take();
        reply.receipts.extend(cell.receipt());
        match taken {
            Ok(outcome) if has_ended || outcome != Outcome::default() => reply.add(&outcome),
            Ok(_) => reply.is_error = false,
            Err(error) => {
                reply.texts.push(error.to_string());
                reply.is_error = true;
            }
        }
        has_ended
    }
}
