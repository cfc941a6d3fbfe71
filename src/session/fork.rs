//! Copies a session: a live fork where a kernel can, and a snapshot where it can't.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;

use super::Session;
use super::guard::bounded;
use super::hold::Hold;
use super::live::Live;
use super::state::Queued;
use super::supervisor::Supervisor;
use super::timeline::Origin;
use super::variables::RestoreMode;
use crate::api::error::{Error, ErrorKind};
use crate::api::options::time_limit;
use crate::api::variables::Skipped;
use crate::history::FolderCopy;
use crate::kernel::{Capability, ForkReport, Launch};
use crate::output::Output;
use crate::runtime::unblock;
use crate::snapshot::Snapshot;
use crate::store::Keeping;
use crate::workspace::{Workspace, absolute};

/// How a fork differs from its parent. It inherits the rest of the options, and the tools.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ForkOptions {
    pub(crate) name: Option<String>,
    pub(crate) cwd: Option<PathBuf>,
    pub(crate) private: bool,
    pub(crate) temporary: bool,
    pub(crate) files: bool,
}

impl ForkOptions {
    /// Returns options that change nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names the fork, as [`Options::name`](crate::Options::name) names a session.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Sets the fork's working folder.
    pub fn cwd(self, folder: impl Into<PathBuf>) -> Self {
        Self { cwd: Some(folder.into()), ..self }
    }

    setters! {
        /// Gives the fork a `TMPDIR` of its own, and new seeds for Python's `random` and NumPy's global generator.
        ///
        /// In a sandbox, with [`cwd`](Self::cwd), it can then write only to those two folders, and can't
        /// read its parent's or its siblings'.
        private: bool,
        /// Does not save the fork in `state_dir`. An unnamed fork is never saved.
        temporary: bool,
        /// Has the fork work in a copy of the folder, which [`Session::merge`] brings home. It is then private.
        ///
        /// The copy is in [`cwd`](Self::cwd), which must be empty, or else in a folder that goes with the fork.
        files: bool,
    }
}

/// A new session that began as a copy of another.
#[derive(Debug)]
#[non_exhaustive]
pub struct Fork {
    /// The new session. It has its own kernels and budgets, and can outlive its parent.
    pub session: Session,
    /// The variables and threads that could not be copied.
    pub skipped: Vec<Skipped>,
}

/// One kernel of the fork taking its copy, and what that lacks.
type Adoption = Queued<Vec<Skipped>>;

enum Copied {
    Nothing,
    Live(Live, Output),
    Saved(Snapshot),
    Opaque,
}

impl Supervisor {
    async fn copy_state(&mut self, launch: Launch, moves: bool) -> Result<Copied, Error> {
        self.wake().await?;
        let is_lost = self.queue.fate().is_lost();
        match &mut self.live {
            _ if is_lost => Err(self.lost_error()),
            None => Ok(Copied::Nothing),
            Some(live) if self.entry.has(Capability::Fork) => {
                let slot = self.kernel_slots.take()?;
                let output = launch.output.clone();
                let limit = time_limit(self.config.options.start_timeout_ms);
                let forked = bounded(limit, live.instance.fork(launch, moves)).await;
                let instance = forked
                    .map_err(|exit| Error::new(ErrorKind::StartFailed, format!("the fork did not start ({exit})")))??;
                Ok(Copied::Live(Live::new(instance, &self.entry, &self.config, Some(slot)), output))
            }
            Some(_) => match self.snapshot(true).await {
                Err(error) if error.kind() == ErrorKind::Unsupported => Ok(Copied::Opaque),
                saved => saved.map(Copied::Saved),
            },
        }
    }

    async fn adopt(&mut self, copied: Copied) -> Result<Vec<Skipped>, Error> {
        let skipped = match copied {
            Copied::Nothing => Vec::new(),
            Copied::Live(mut live, output) => {
                let ForkReport { mut skipped, notes } = live.instance.fork_report();
                for each in &mut skipped {
                    self.config.redactor.text(&mut each.name);
                }
                self.queue.fate().add_notes(notes);
                self.queue.set_instance(Some(live.instance.about()));
                self.live = Some(live);
                self.output = output;
                self.autosave.iter_mut().for_each(|autosave| autosave.started(None));
                self.track(|unsaved| unsaved.change(Duration::ZERO)).await;
                skipped
            }
            Copied::Saved(snapshot) => {
                [snapshot.skipped().to_vec(), self.restore(snapshot, RestoreMode::Whole).await?.skipped].concat()
            }
            Copied::Opaque => {
                self.tell([format!(
                    "This session is a fork, and has none of its parent's {} variables.",
                    self.entry.name
                )]);
                vec![Skipped::new("*", "this kernel can't fork or save its variables")]
            }
        };
        Ok(skipped.into_iter().map(|each| Skipped { kernel: Some(self.entry.name.clone()), ..each }).collect())
    }
}

impl Session {
    /// Copies this session once the queued requests have finished. Bash variables are not copied.
    ///
    /// A Python kernel is copied as a live process. A JavaScript kernel is copied through a snapshot.
    ///
    /// # Errors
    /// [`ErrorKind::StateLost`] if a kernel's variables were lost, or any error from starting a kernel.
    pub fn fork(&self, changes: ForkOptions) -> impl Future<Output = Result<Fork, Error>> + Send + use<> {
        let started = if changes.files {
            self.holding(async move |session, hold| session.start_fork_with_files(changes, &hold).await)
        } else {
            let workspace = self.inner.config.workspace.for_fork(changes.cwd.as_deref(), changes.private);
            std::future::ready(workspace.and_then(|workspace| self.start_fork(changes, workspace, None))).boxed()
        };
        async move {
            let (session, adoptions) = started.await?;
            let mut skipped = futures_util::future::try_join_all(adoptions).await?.concat();
            skipped.sort();
            Ok(Fork { session, skipped })
        }
    }

    async fn start_fork_with_files(&self, changes: ForkOptions, hold: &Hold) -> Result<(Self, Vec<Adoption>), Error> {
        hold.flush_files().await;
        let (config, given) = (self.inner.config.clone(), changes.cwd.clone());
        let make = move || {
            let (holder, folder) = match given {
                Some(folder) => (config.workspace.clone(), absolute("cwd", &folder)?),
                None => config.workspace.with_new_folder()?,
            };
            if config.sandbox().is_some_and(|sandbox| !sandbox.allows_writing(&folder)) {
                return Err(Error::invalid(format!(
                    "cwd: a fork keeps its parent's sandbox, and {} is outside it",
                    folder.display()
                )));
            }
            let copy = FolderCopy::make(&config, &folder)?;
            let mut workspace = holder.for_fork(Some(&copy.path), true)?;
            workspace.share(&copy.shared);
            workspace.editable.clone_from(&copy.editable);
            Ok((config.workspace.cwd.canonicalize().unwrap_or_default(), copy, workspace))
        };
        let (parents, copy, workspace) = unblock(make).await?;
        let changes = ForkOptions {
            cwd: Some(copy.path.clone()),
            private: true,
            temporary: changes.temporary || changes.cwd.is_none(),
            ..changes
        };
        let (session, adoptions) = self.start_fork(changes, workspace, Some((hold, [parents, copy.path.clone()])))?;
        session
            .inner
            .origin
            .get_or_init(|| Origin { copy: copy.into(), timeline: Arc::downgrade(&self.inner.timeline) });
        Ok((session, adoptions))
    }

    /// Queues the copying of each kernel that has been used, here and in the new session.
    ///
    /// For a fork with files, `copied` has the hold on this session's kernels, and the folder with its copy.
    fn start_fork(
        &self,
        changes: ForkOptions,
        workspace: Workspace,
        copied: Option<(&Hold, [PathBuf; 2])>,
    ) -> Result<(Self, Vec<Adoption>), Error> {
        let inner = &self.inner;
        let moves = changes.cwd.is_some();
        let is_kept = changes.name.is_some() && !changes.temporary;
        let mut config = (*inner.config).clone();
        config.workspace = workspace;
        config.options.name = changes.name.or(config.options.name);
        config.state_dir.take_if(|_| !is_kept);
        let config = Arc::new(config);
        let keeping = Keeping::for_fork(&config)?;
        let mut state = inner.state.lock();
        if state.closed.is_cancelled() {
            return Err(Error::closed());
        }
        let session = Self::new(
            inner.catalog.clone(),
            config.clone(),
            inner.kernel_slots.clone(),
            inner.dispatcher.for_fork(config.clone()),
            state.toolbox.clone(),
            keeping,
            inner.runtime.clone(),
        );
        let _entered = inner.runtime.enter();
        let mut adoptions = Vec::new();
        inner.reach_saved(&mut state);
        let (hold, copied_folder) = copied.unzip();
        for (index, entry) in inner.catalog.all().enumerate() {
            if state.queues[index].is_some() {
                let launch = Launch {
                    is_private: changes.private,
                    copied_folder: copied_folder.clone(),
                    ..entry.launch(&config, config.output())
                };
                let copied = match hold {
                    Some(hold) => hold.ask(index, move |kernel| kernel.copy_state(launch, moves).boxed()),
                    None => {
                        self.enqueue(&mut state, Ok(index), 0, move |kernel| kernel.copy_state(launch, moves).boxed())
                    }
                };
                adoptions.push(session.enqueue(&mut session.inner.state.lock(), Ok(index), 0, |kernel| {
                    async { kernel.adopt(copied.await?).await }.boxed()
                }));
            }
        }
        if config.options.history > 0 {
            let copies: Vec<_> = std::mem::take(&mut adoptions);
            let (parent, fork) = (self.clone(), session.inner.timeline.clone());
            let inherit = async move {
                // The parent's queued cells are in its record only now.
                let skipped = futures_util::future::try_join_all(copies).await?.concat();
                let runtime = parent.inner.runtime.clone();
                let _ = runtime
                    .spawn_blocking(move || fork.lock().record.begin_with(&parent.inner.timeline.lock().record))
                    .await;
                Ok(skipped)
            };
            adoptions.push(inherit.boxed());
        }
        Ok((session, adoptions))
    }
}
