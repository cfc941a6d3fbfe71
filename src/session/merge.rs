//! Brings a fork's files home.

use super::Session;
use super::timeline::{Step, Variables};
use crate::api::error::Error;
use crate::api::history::Merged;
use crate::history::summary;
use crate::runtime::unblock;

impl Session {
    /// Applies this fork's changes of files to its parent's folder: all of them, or none. Variables are not merged.
    ///
    /// With `history`, the parent can [`undo`](Self::undo) it like a cell.
    ///
    /// # Errors
    /// [`Conflict`](crate::ErrorKind::Conflict) if both changed a path, and
    /// [`InvalidParams`](crate::ErrorKind::InvalidParams) if this is no fork with [`files`](crate::ForkOptions::files).
    pub fn merge(&self) -> impl Future<Output = Result<Merged, Error>> + Send + use<> {
        self.holding(async |session, hold| {
            hold.flush_files().await;
            unblock(move || session.merge_now()).await
        })
    }

    /// Whether this is a fork that can be merged.
    #[cfg(feature = "cli")]
    pub(crate) fn has_copied_folder(&self) -> bool {
        self.inner.origin.get().is_some()
    }

    fn merge_now(&self) -> Result<Merged, Error> {
        let origin = self
            .inner
            .origin
            .get()
            .ok_or_else(|| Error::invalid("only a fork with `files` can be merged; give that fork's name"))?;
        let redactor = &self.inner.config.redactor;
        let parent = origin.timeline.upgrade();
        let mut timeline = parent.as_ref().map(|timeline| timeline.lock()).filter(|timeline| timeline.is_on());
        // A merge that fails must leave a redo possible.
        let undone = timeline.as_mut().map(|timeline| std::mem::take(&mut timeline.undone));
        let found = timeline.as_mut().map(|timeline| timeline.begin());
        let merged = origin.copy.lock().merge();
        match (timeline.as_mut().zip(found), &merged) {
            (Some((timeline, found)), Ok(_)) => {
                let (files, calls) = (Vec::new(), Vec::new());
                let step = Step { id: 0, files, ..Step::new("merge".into(), 0, calls, Variables::Unchanged) };
                timeline.end(&found, step, None);
            }
            (Some((timeline, _)), Err(_)) => timeline.undone = undone.unwrap_or_default(),
            (None, _) => {}
        }
        let (changes, notes) = merged.map_err(|error| Error::new(error.kind(), redactor.of(error.to_string())))?;
        Ok(Merged {
            files: summary(&changes, |name| redactor.of(name)),
            notes: notes.into_iter().map(|note| redactor.of(note)).collect(),
        })
    }
}
