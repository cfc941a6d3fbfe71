//! What became of one kernel's variables, and what its callers have not yet been told about that.
//!
//! Every transition is synchronous. The supervisor records an event before it awaits anything, so a cancel that drops
//! its future can't erase a loss.

use std::collections::VecDeque;

use crate::api::outcome::{Outcome, Restarted, State};

const MAX_NOTES: usize = 16;
/// How many recent outcomes can still be reported as undelivered.
const MAX_RECENT: usize = 64;
const SURVIVORS: &str = "The kernel was sent a kill, but some of its processes may still be running.";

#[derive(Default)]
pub(super) struct Fate {
    variables: Variables,
    /// What the next outcome must say.
    untold: News,
    /// The note about `state_dir` that the running cell's outcome has been given.
    told_restore: Option<String>,
    /// For each recent cell, what must be repeated if its outcome never arrived.
    recent: VecDeque<(u64, News)>,
    last_answered: u64,
    has_survivors: bool,
}

#[derive(Default)]
enum Variables {
    /// They are in the kernel, or there have never been any.
    #[default]
    Present,
    /// The kernel ended between cells, for this reason. They count as lost unless a rollback finishes.
    Recovering(String),
    /// They are gone, and nothing has run since.
    Lost,
}

#[derive(Default)]
struct News {
    /// Why the variables were lost.
    loss: Option<String>,
    /// What came back from `state_dir`.
    restore: Option<String>,
    notes: Vec<String>,
}

impl Fate {
    pub(super) fn is_lost(&self) -> bool {
        !matches!(self.variables, Variables::Present)
    }

    /// The kernel has ended while no cell was running.
    pub(super) fn kernel_ended(&mut self, reason: String) {
        self.confirm_loss();
        self.variables = Variables::Recovering(reason);
    }

    /// A checkpoint has taken over from the kernel that ended.
    pub(super) fn rolled_back(&mut self) {
        if let Variables::Recovering(reason) = std::mem::take(&mut self.variables) {
            self.add_notes([format!("A checkpoint from the end of the last cell took over: {reason}.")]);
        }
    }

    /// No checkpoint took over from the kernel that ended. It does nothing at any other time.
    pub(super) fn confirm_loss(&mut self) {
        if let Variables::Recovering(reason) = &mut self.variables {
            let reason = std::mem::take(reason);
            self.add_loss(reason);
            self.variables = Variables::Lost;
        }
    }

    /// Records whether the variables exist, after an event that its caller hears of directly.
    pub(super) fn set_lost(&mut self, is_lost: bool) {
        self.confirm_loss();
        self.variables = if is_lost { Variables::Lost } else { Variables::Present };
    }

    /// Saved variables have come back. If they are all that the kernel had, its end was no loss.
    pub(super) fn restored(&mut self, mut note: String, is_current: bool) {
        self.set_lost(self.is_lost() && !is_current);
        if let Some(reason) = self.untold.loss.take_if(|_| is_current) {
            note += &format!(" The kernel is new, since {reason}.");
        } else if let Some(reason) = &mut self.untold.loss {
            *reason += "; the variables last saved in state_dir were then restored";
        }
        self.untold.restore = Some(note);
    }

    /// `state_dir` should have had variables, and none came back.
    pub(super) fn not_restored(&mut self, note: String) {
        self.set_lost(true);
        self.untold.restore = Some(note);
    }

    /// The next outcome reports a loss. Earlier notes are dropped, since they were about what is now gone.
    pub(super) fn add_loss(&mut self, reason: String) {
        self.untold = News { loss: Some(reason), ..News::default() };
    }

    pub(super) fn add_notes(&mut self, notes: impl IntoIterator<Item = String>) {
        for note in notes {
            if self.untold.notes.len() < MAX_NOTES && !self.untold.notes.contains(&note) {
                self.untold.notes.push(note);
            }
        }
    }

    pub(super) fn add_survivors(&mut self) {
        self.has_survivors = true;
    }

    /// Moves what is untold into the running cell's outcome. Returns true if that includes processes that survived a kill.
    pub(super) fn report(&mut self, outcome: &mut Outcome) -> bool {
        self.confirm_loss();
        let News { loss, restore, notes } = std::mem::take(&mut self.untold);
        outcome.restarted = outcome.restarted.take().or(loss.map(|reason| Restarted { reason }));
        self.told_restore = restore.clone().or(self.told_restore.take());
        let has_survivors = std::mem::take(&mut self.has_survivors);
        outcome.notes.splice(..0, restore.into_iter().chain(notes).chain(has_survivors.then(|| SURVIVORS.into())));
        has_survivors
    }

    /// Completes an outcome that is about to be sent, and remembers what it says in case it never arrives.
    pub(super) fn answer(&mut self, outcome: &mut Outcome) {
        self.report(outcome);
        let Outcome { cell, state, .. } = *outcome;
        let loss = outcome.restarted.as_ref().map(|restarted| restarted.reason.clone());
        let mut news = News { loss, restore: self.told_restore.take(), notes: Vec::new() };
        if state == State::Lost {
            let why = outcome.error.as_ref().map_or("", |error| &error.message);
            news = News { loss: Some(format!("abandoned cell {cell} ended the kernel: {why}")), ..News::default() };
        } else if state == State::RolledBack {
            news.restore = None;
            news.notes =
                [&[format!("Cell {cell}, whose request was cancelled, was rolled back.")], &outcome.notes[..]].concat();
        }
        self.last_answered = cell;
        if news.loss.is_some() || news.restore.is_some() || !news.notes.is_empty() {
            self.recent.push_front((cell, news));
            self.recent.truncate(MAX_RECENT);
        }
    }

    /// Whether this cell's outcome said anything that [`requeue_undelivered`](Self::requeue_undelivered) would repeat.
    pub(super) fn has_news_in(&self, cell: u64) -> bool {
        self.recent.iter().any(|(known, _)| *known == cell)
    }

    /// Nobody received this cell's outcome, so the next one repeats what it said about the variables.
    pub(super) fn requeue_undelivered(&mut self, cell: u64) {
        let place = self.recent.iter().position(|(known, _)| *known == cell);
        let Some((_, news)) = place.and_then(|place| self.recent.remove(place)) else { return };
        match news.loss {
            Some(reason) if cell == self.last_answered => self.add_loss(reason),
            // Later cells have run since, so the kernel is not new.
            Some(reason) => self.add_notes([format!("The variables from before cell {cell} were lost: {reason}.")]),
            None => {}
        }
        self.untold.restore = self.untold.restore.take().or(news.restore);
        self.add_notes(news.notes);
    }
}

#[cfg(test)]
mod tests;
