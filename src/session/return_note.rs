//! The note that says what came back from `state_dir`, how old that is, and what it lacks.

use std::time::Duration;

use crate::api::variables::Skipped;
use crate::snapshot::Origin;
use crate::store::Progress;

const MAX_NAMES: usize = 60;
const MAX_REASONS: usize = 5;

/// A return of saved variables.
pub(super) struct Return<'a> {
    /// When they were saved.
    pub(super) saved: &'a Origin,
    /// What a save made now would say of the session.
    pub(super) now: &'a Origin,
    /// How far their kernel got, if that is known.
    pub(super) progress: Option<&'a Progress>,
    /// The file has this run's cell numbers.
    pub(super) is_own: bool,
    /// The kernel that is gone was in this run, so its callers know how its cells ended.
    pub(super) is_same_run: bool,
    pub(super) back: &'a [&'a str],
    pub(super) skipped: &'a [Skipped],
}

impl Return<'_> {
    /// Whether they are all that their kernel had.
    pub(super) fn is_current(&self) -> bool {
        self.progress.is_none_or(|progress| progress.revision == self.saved.revision)
    }

    pub(super) fn note(&self) -> String {
        let Origin { cell, time_ms, is_cut_short, .. } = *self.saved;
        let run = if self.is_own { "" } else { " of an earlier run" };
        let when = match (cell, is_cut_short) {
            (0, _) => "as they were saved".into(),
            (_, false) => format!("as they were after cell {cell}{run}"),
            (_, true) => format!("as cell {cell}{run} left them when it was cut short"),
        };
        let mut sentences = vec![format!("From state_dir, the variables are back {when}: {}.", listed(self.back))];
        if !self.skipped.is_empty() {
            sentences.push(format!("These did not come back: {}.", with_reasons(self.skipped)));
        }
        let age = Duration::from_millis(self.now.time_ms.saturating_sub(time_ms));
        sentences.push(format!("They were saved {} ago.", in_words(age)));
        match self.progress {
            Some(progress) => sentences.extend(later_work(progress, self.is_current(), self.is_same_run)),
            None => sentences.push("There is no record of whether any cell ran after that.".into()),
        }
        sentences.extend(self.surroundings());
        sentences.join(" ")
    }

    fn surroundings(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        match &self.saved.cwd {
            None => sentences.push("The kernel's folder, environment and settings were not saved with them.".into()),
            Some(old) if self.saved.cwd != self.now.cwd => {
                let new = self.now.cwd.as_deref().unwrap_or_default();
                sentences.push(format!("That session began in {old:.300}, and this one works in {new:.300}."));
            }
            Some(_) => {}
        }
        if self.saved.sandbox.is_some() && self.saved.home != self.now.home {
            sentences.push("The files in the sandbox's home and temporary folder did not come back.".into());
        }
        sentences
    }
}

/// For a kernel of an earlier run that did some work, and was never saved.
pub(super) fn nothing_saved(progress: &Progress) -> Option<String> {
    let sentences = later_work(progress, progress.revision == 0, false);
    (!sentences.is_empty()).then(|| {
        format!(
            "From state_dir, no variables came back: the last run ended before any were saved. {}",
            sentences.join(" ")
        )
    })
}

/// What a kernel did after its last save.
fn later_work(progress: &Progress, is_current: bool, is_same_run: bool) -> Vec<String> {
    let mut sentences = Vec::new();
    if !is_current {
        sentences.push(match progress.cell {
            cell @ 1.. if !is_same_run => format!("Later changes are lost, up to those of the last run's cell {cell}."),
            _ => "Later changes are lost.".into(),
        });
    }
    if let Some(cause) = &progress.save_error {
        sentences.push(format!("The last save failed ({cause})."));
    }
    if let Some(cell) = progress.unfinished.filter(|_| !is_same_run) {
        sentences.push(format!(
            "The last run's cell {cell} was cut short. Its changes to the variables are lost, and any to files remain."
        ));
    }
    sentences
}

fn in_words(age: Duration) -> String {
    match age.as_secs() {
        0..2 => "a second".into(),
        seconds @ 2..120 => format!("{seconds} seconds"),
        seconds @ 120..7200 => format!("{} minutes", seconds / 60),
        seconds @ 7200..172_800 => format!("{} hours", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

fn listed(names: &[impl AsRef<str>]) -> String {
    let shown: Vec<_> = names.iter().take(MAX_NAMES).map(|name| format!("{:.200}", name.as_ref())).collect();
    match names.len() {
        0 => "none".into(),
        1..=MAX_NAMES => shown.join(", "),
        count => format!("{} and {} more", shown.join(", "), count - MAX_NAMES),
    }
}

pub(super) fn with_reasons(lost: &[Skipped]) -> String {
    let described = lost.iter().enumerate().map(|(index, Skipped { name, reason, .. })| {
        if index < MAX_REASONS { format!("{name:.200} ({reason:.130})") } else { name.clone() }
    });
    listed(&described.collect::<Vec<_>>())
}
