//! `undo`, `redo` and `export`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use futures_util::FutureExt;

use super::Session;
use super::hold::Hold;
use super::timeline::{Redo, Step, Timeline, Variables};
use crate::api::error::{Error, ErrorKind};
use crate::api::history::{HistoryCell, Undone};
use crate::history::{Change, Line, export, listed};
use crate::kernel::KeptCheckpoint;
use crate::runtime::unblock;

const MAX_FILES: usize = 1000;
const OVERLAP: &str = "It ran at the same time as the step before it, and a file that either changed may count as the \
    other's. Undo that one too, to take back all that both did.";

/// A checkpoint for each of some kernels, by name.
type Checkpoints = Vec<(String, KeptCheckpoint)>;

/// What a move through the history did.
struct Moved {
    files: Vec<Change>,
    /// The variables that it left behind.
    variables: Checkpoints,
    /// The targets that it did not go to.
    unused: Checkpoints,
    notes: Vec<String>,
    backup: Option<PathBuf>,
}

fn nothing(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::NothingToUndo, why.into())
}

fn variables_stay(kernel: &str) -> String {
    format!("The {kernel} kernel's variables did not go back, since it has no checkpoint from that time.")
}

impl Session {
    /// Takes back the latest `cells` cells, in any kernels: their files, and Python's variables. It needs the `history` option.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), evalcell::Error> {
    /// # let folder = tempfile::tempdir().unwrap();
    /// use evalcell::{Cell, Options, Registry};
    /// let session = Registry::new().open(Options::new().history(10).cwd(folder.path())).await?;
    /// session.eval(Cell::new("bash", "echo oops > notes.txt")).await?;
    /// assert_eq!(session.undo(1).await?.files, ["notes.txt"]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`ErrorKind::NothingToUndo`] if the history has fewer cells, and [`ErrorKind::Io`] if the disk is full or a
    /// transaction has just begun in a database that it would change.
    pub fn undo(&self, cells: usize) -> impl Future<Output = Result<Undone, Error>> + Send + use<> {
        self.holding(async move |session, hold| {
            let mut steps = session.with_timeline(move |timeline| take_latest(timeline, cells)).await?;
            let (targets, mut notes) = targets_of(&mut steps);
            let is_overlap = |step: Option<&Step>| step.is_some_and(|step| step.has_overlapped);
            if is_overlap(steps.first())
                && session.with_timeline(move |timeline| is_overlap(timeline.done.back())).await
            {
                notes.push(OVERLAP.into());
            }
            let changes = steps.iter().rev().map(|step| step.files.clone()).collect();
            let mut moved = match session.go_to(&hold, targets, changes, false).await {
                Ok(moved) => moved,
                Err((error, targets)) => {
                    give_back(&mut steps, targets);
                    session.with_timeline(|timeline| timeline.done.extend(steps)).await;
                    return Err(error);
                }
            };
            give_back(&mut steps, std::mem::take(&mut moved.unused));
            let calls: BTreeSet<_> = steps.iter().flat_map(|step| &step.calls).collect();
            notes.splice(
                ..0,
                (!calls.is_empty()).then(|| format!("The effects of these tool calls stay: {}.", listed(calls))),
            );
            let undone = session.report(&steps, &moved, notes);
            let line = Line::Undo(steps.iter().map(|step| step.id).collect());
            let remember = move |timeline: &mut Timeline| {
                timeline.write(line);
                timeline.undone.push(Redo { steps, files: moved.files, variables: moved.variables });
            };
            session.with_timeline(remember).await;
            Ok(undone)
        })
    }

    /// Brings back what the last [`undo`](Self::undo) took away. It runs no cell again.
    ///
    /// # Errors
    /// [`ErrorKind::NothingToUndo`] if a cell has run since, and [`ErrorKind::Io`] if the disk is full or a database is in use.
    pub fn redo(&self) -> impl Future<Output = Result<Undone, Error>> + Send + use<> {
        self.holding(async |session, hold| {
            let last = session.with_timeline(|timeline| timeline.undone.pop()).await;
            let Redo { mut steps, files, variables } =
                last.ok_or_else(|| nothing("there is no undo to redo, or a cell has run since"))?;
            let mut moved = match session.go_to(&hold, variables, vec![files.clone()], true).await {
                Ok(moved) => moved,
                Err((error, variables)) => {
                    session.with_timeline(|timeline| timeline.undone.push(Redo { steps, files, variables })).await;
                    return Err(error);
                }
            };
            give_back(&mut steps, std::mem::take(&mut moved.variables));
            let redone = session.report(&steps, &moved, Vec::new());
            let remember = move |timeline: &mut Timeline| {
                timeline.write(Line::Redo(steps.iter().map(|step| step.id).collect()));
                timeline.done.extend(steps);
            };
            session.with_timeline(remember).await;
            Ok(redone)
        })
    }

    /// Writes every cell that ran and was not undone, and returns their number. It needs the `history` option.
    ///
    /// `path` is relative to `cwd`. Its ending chooses a notebook with outputs (`.ipynb`), Markdown (`.md`) or a script.
    ///
    /// # Errors
    /// [`ErrorKind::InvalidParams`] for a file that exists and is not an unedited export, and [`ErrorKind::Io`].
    pub fn export<P: Into<PathBuf>>(&self, path: P) -> impl Future<Output = Result<usize, Error>> + Send + use<P> {
        let path = path.into();
        self.holding(async move |session, _hold| {
            let workspace = session.inner.config.workspace.clone();
            let write = move |timeline: &mut Timeline| {
                if !timeline.is_on() {
                    return Err(Error::new(
                        ErrorKind::Unsupported,
                        "this session keeps no record; open it with `history` (--history 10)",
                    ));
                }
                let cells =
                    timeline.record.cells(&workspace).map_err(|cause| Error::new(ErrorKind::Io, cause.to_string()))?;
                export(&cells, &path, &workspace).map(|()| cells.len())
            };
            session.with_timeline(write).await
        })
    }

    pub(super) async fn with_timeline<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Timeline) -> T + Send + 'static,
    ) -> T {
        let timeline = self.inner.timeline.clone();
        unblock(move || work(&mut timeline.lock())).await
    }

    /// Reverses each step's `changes`, and has kernels go on from `targets`. An error changes nothing, and returns those.
    async fn go_to(
        &self,
        hold: &Hold,
        mut targets: Checkpoints,
        changes: Vec<Vec<Change>>,
        is_redo: bool,
    ) -> Result<Moved, (Error, Checkpoints)> {
        let mut notes = Vec::new();
        let (mut suspended, mut resuming) = (Vec::new(), Vec::new());
        for (kernel, target) in targets.split_off(0) {
            let index = self.inner.catalog.resolve(&kernel).unwrap_or(usize::MAX);
            let stopping = target.exists().then(|| hold.ask(index, |kernel| kernel.suspend().map(Ok).boxed()));
            if let Some(stopping) = stopping
                && let Ok(Some(state)) = stopping.await
            {
                notes.extend(state.had_children.then(|| format!("The {kernel} kernel's child processes were ended.")));
                resuming.extend(state.session);
                suspended.push((index, kernel, target, state.present));
            } else {
                notes.push(variables_stay(&kernel));
                targets.push((kernel, target));
            }
        }
        let taken = self
            .with_timeline(move |timeline| {
                timeline.tracker().map(|tracker| tracker.take_back(&changes, &resuming, is_redo)).transpose()
            })
            .await;
        let must_stay = matches!(&taken, Ok(Some(taken)) if taken.must_memory_stay);
        // A kernel that was suspended sees to its own open files.
        if let (Ok(Some(taken)), []) = (&taken, &*suspended)
            && !taken.open.is_empty()
        {
            notes.push(format!("A process had these open, and may need to open them again: {}.", listed(&taken.open)));
        }
        let (may_move, mut variables) = (taken.is_ok() && !must_stay, Vec::new());
        for (index, kernel, target, present) in suspended {
            let resuming = hold.ask(index, move |supervisor| {
                Box::pin(async move {
                    let place = if may_move { &target } else { &present };
                    Ok((supervisor.resume_at(place).await, target, present))
                })
            });
            let Ok(((is_there, more), target, present)) = resuming.await else { continue };
            notes.extend(more);
            if may_move && is_there {
                variables.push((kernel, present));
            } else {
                let with_database =
                    || format!("The {kernel} kernel has that database open too, so its variables stay.");
                notes.push(if must_stay { with_database() } else { variables_stay(&kernel) });
                targets.push((kernel, target));
            }
        }
        match taken {
            Err(cause) => Err((
                Error::new(ErrorKind::Io, self.inner.config.redactor.of(format!("nothing was taken back: {cause}"))),
                targets,
            )),
            Ok(None) => Ok(Moved {
                files: Vec::new(),
                variables,
                unused: targets,
                notes: [notes, vec!["Files have no history here.".into()]].concat(),
                backup: None,
            }),
            Ok(Some(taken)) => Ok(Moved {
                files: taken.applied,
                variables,
                unused: targets,
                notes: [taken.left, notes].concat(),
                backup: taken.backup,
            }),
        }
    }

    fn report(&self, steps: &[Step], moved: &Moved, mut notes: Vec<String>) -> Undone {
        let redact = |text| self.inner.config.redactor.of(text);
        let mut files: Vec<_> = moved.files.iter().filter_map(Change::file_name).collect();
        files.sort();
        if files.len() > MAX_FILES {
            let more = files.split_off(MAX_FILES).len();
            files.push(format!("and {more} more"));
        }
        notes.splice(..0, moved.notes.iter().cloned());
        Undone {
            undone: steps
                .iter()
                .rev()
                .map(|step| HistoryCell { kernel: step.kernel.clone(), cell: step.cell })
                .collect(),
            files: files.into_iter().map(redact).collect(),
            not_undone: notes.into_iter().map(redact).collect(),
            backup: moved.backup.as_ref().map(|folder| redact(folder.display().to_string())),
        }
    }
}

fn take_latest(timeline: &mut Timeline, cells: usize) -> Result<Vec<Step>, Error> {
    match timeline.done.len() {
        _ if cells == 0 => Err(Error::invalid("cells: give 1 or more")),
        _ if !timeline.is_on() => Err(nothing("this session has no history; open it with `history` (--history 10)")),
        count if count < cells => {
            Err(nothing(format!("the history has {count} cells to undo, and not {cells}. It begins anew at a restart")))
        }
        count => Ok(timeline.done.split_off(count - cells).into()),
    }
}

/// Takes each kernel's checkpoint from before the first of `steps` that changed its variables. The notes name the others.
fn targets_of(steps: &mut [Step]) -> (Checkpoints, Vec<String>) {
    let (mut targets, mut notes, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
    for step in steps.iter_mut().filter(|step| !matches!(step.variables, Variables::Unchanged)) {
        if seen.insert(step.kernel.clone()) {
            match std::mem::replace(&mut step.variables, Variables::Stay) {
                Variables::GoBackTo(checkpoint) => targets.push((step.kernel.clone(), checkpoint)),
                _ => notes.push(variables_stay(&step.kernel)),
            }
        }
    }
    (targets, notes)
}

/// The reverse of [`targets_of`].
fn give_back(steps: &mut [Step], checkpoints: Checkpoints) {
    for (kernel, checkpoint) in checkpoints {
        if let Some(first) =
            steps.iter_mut().find(|step| step.kernel == kernel && !matches!(step.variables, Variables::Unchanged))
        {
            first.variables = Variables::GoBackTo(checkpoint);
        }
    }
}
