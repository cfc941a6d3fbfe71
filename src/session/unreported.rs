//! What happened to a kernel's state, and no caller has heard of yet. The next outcome tells it.

use super::return_note::RESTORED;
use super::verdict::SURVIVORS;
use crate::api::outcome::{Outcome, Restarted, State};

const MAX_NOTES: usize = 16;

#[derive(Default)]
pub(super) struct Unreported {
    loss: Option<String>,
    notes: Vec<String>,
}

impl Unreported {
    /// The earlier notes were about a state that is now gone.
    pub(super) fn add_loss(&mut self, reason: String) {
        self.notes.retain(|note| note == SURVIVORS);
        self.loss = Some(reason);
    }

    /// Saved variables have come back. If they are all that the kernel had, its end was no loss.
    pub(super) fn add_return(&mut self, mut note: String, is_current: bool) {
        if let Some(reason) = self.loss.take_if(|_| is_current) {
            note += &format!(" The kernel is new, since {reason}.");
        } else if let Some(reason) = &mut self.loss {
            *reason += "; those last saved in state_dir then came back";
        }
        self.notes.insert(0, note);
        self.notes.truncate(MAX_NOTES);
    }

    pub(super) fn add_notes(&mut self, notes: impl IntoIterator<Item = String>) {
        for note in notes {
            if self.notes.len() < MAX_NOTES && !self.notes.contains(&note) {
                self.notes.push(note);
            }
        }
    }

    /// Takes what an outcome told, which nobody received. If later cells have ended since, the kernel is not new.
    pub(super) fn take_back(&mut self, outcome: &Outcome, is_latest: bool) {
        let cell = outcome.cell;
        let loss = if outcome.state == State::Lost {
            let why = outcome.error.as_ref().map_or("", |error| &error.message);
            Some(format!("abandoned cell {cell} ended the kernel: {why}"))
        } else {
            outcome.restarted.as_ref().map(|restarted| restarted.reason.clone())
        };
        match loss {
            Some(reason) if is_latest => self.add_loss(reason),
            Some(reason) => self.add_notes([format!("The variables from before cell {cell} were lost: {reason}.")]),
            None => {}
        }
        if outcome.state != State::Lost {
            self.add_notes(outcome.notes.iter().filter(|note| note.starts_with(RESTORED)).cloned());
        }
        if outcome.state == State::RolledBack {
            self.add_notes([format!("Abandoned cell {cell} was rolled back.")]);
            self.add_notes(outcome.notes.iter().cloned());
        }
    }

    pub(super) fn report(self, outcome: &mut Outcome) {
        if let Some(reason) = self.loss {
            outcome.restarted.get_or_insert(Restarted { reason });
        }
        outcome.notes.splice(..0, self.notes);
    }
}
