//! Branches a session: a live fork where a kernel can, and a snapshot where it can't.

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::FutureExt;

use super::Session;
use super::guard::bounded;
use super::supervisor::{Live, Supervisor};
use crate::api::error::{Error, ErrorKind};
use crate::api::options::time_limit;
use crate::kernel::{Capability, ForkLosses, Launch};
use crate::output::Output;
use crate::snapshot::{Skipped, Snapshot};

/// How a fork differs from its parent. It inherits the rest of the options, and the tools.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ForkOptions {
    name: Option<String>,
    cwd: Option<PathBuf>,
    private: bool,
}

impl ForkOptions {
    /// No differences.
    pub fn new() -> Self {
        Self::default()
    }

    /// As [`Options::name`](crate::Options::name).
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Its working folder.
    pub fn cwd(self, folder: impl Into<PathBuf>) -> Self {
        Self { cwd: Some(folder.into()), ..self }
    }

    setters! {
        /// Gives it a `TMPDIR` of its own, and new seeds for Python's `random` and NumPy's global generator.
        ///
        /// In a sandbox, with [`cwd`](Self::cwd), it can then write only to those two folders, and can't
        /// read its parent's or its siblings'.
        private: bool,
    }
}

/// A new session that began as a copy of another.
#[derive(Debug)]
#[non_exhaustive]
pub struct Fork {
    /// It has its own kernels, budgets and life.
    pub session: Session,
    /// The variables and threads that it lacks.
    pub skipped: Vec<Skipped>,
}

enum Branch {
    Nothing,
    Live(Live, Output),
    Saved(Snapshot),
    Opaque,
}

impl Supervisor {
    async fn branch(&mut self, launch: Launch, moves: bool) -> Result<Branch, Error> {
        let (can_fork, has_variables) =
            (self.entry.kernel.capabilities().contains(&Capability::Fork), self.has_variables());
        match &mut self.live {
            _ if self.lost => Err(self.lost_error()),
            None => Ok(Branch::Nothing),
            Some(live) if can_fork => {
                let (seat, output, limit) =
                    (self.seats.take()?, launch.output.clone(), time_limit(self.options.start_timeout_ms));
                let forked = bounded(limit, live.instance.fork(launch, moves)).await;
                let instance = forked
                    .map_err(|exit| Error::new(ErrorKind::StartFailed, format!("the fork did not start ({exit})")))??;
                Ok(Branch::Live(Live::new(instance, &self.options, seat), output))
            }
            Some(_) if has_variables => self.snapshot().await.map(Branch::Saved),
            Some(_) => Ok(Branch::Opaque),
        }
    }

    async fn graft(&mut self, branch: Branch) -> Result<Vec<Skipped>, Error> {
        let skipped = match branch {
            Branch::Nothing => Vec::new(),
            Branch::Live(mut live, output) => {
                let ForkLosses { mut skipped, notes } = live.instance.take_fork_losses();
                for each in &mut skipped {
                    self.options.redactor.text(&mut each.name);
                }
                self.queue.news(|news| news.notes = notes);
                self.queue.set_instance(Some(live.instance.about()));
                self.live = Some(live);
                self.output = output;
                skipped
            }
            Branch::Saved(snapshot) => {
                [snapshot.skipped().to_vec(), self.restore(snapshot, false).await?.skipped].concat()
            }
            Branch::Opaque => vec![Skipped::new("*", "this kernel can't fork or show its variables")],
        };
        Ok(skipped.into_iter().map(|each| Skipped { kernel: Some(self.entry.name.clone()), ..each }).collect())
    }
}

impl Session {
    /// Makes a new session with this one's variables as they are after the requests queued so far.
    ///
    /// Python's is the live process. JavaScript's goes through a snapshot.
    ///
    /// # Errors
    /// [`ErrorKind::StateLost`] if a kernel's variables were lost, and the errors of a start.
    pub fn fork(&self, changes: ForkOptions) -> impl Future<Output = Result<Fork, Error>> + Send + use<> {
        let (moves, is_private) = (changes.cwd.is_some(), changes.private);
        let mut options = (*self.0.options).clone();
        (options.name, options.cwd) = (changes.name.or(options.name), changes.cwd.or(options.cwd));
        let options =
            options.settled().and_then(|options| if is_private { options.made_private(moves) } else { Ok(options) });
        let started = options.map(Arc::new).and_then(|options| {
            let mut lanes = self.0.lanes.lock();
            if lanes.closed.is_cancelled() {
                return Err(super::queue::closed());
            }
            let (catalog, desk) = (self.0.catalog.clone(), self.0.desk.for_fork(options.clone()));
            let session = Self::new(
                catalog,
                options.clone(),
                self.0.seats.clone(),
                desk,
                lanes.toolbox.clone(),
                self.0.runtime.clone(),
            );
            let _entered = self.0.runtime.enter();
            let used: Vec<_> = (0..lanes.queues.len()).filter(|&index| lanes.queues[index].is_some()).collect();
            let grafts = used.into_iter().map(|index| {
                let launch =
                    Launch { is_private, ..self.0.catalog.entries[index].launch(&options, Output::new(&options)) };
                let branch = self.enqueue(&mut lanes, Ok(index), move |kernel| kernel.branch(launch, moves).boxed());
                session.enqueue(&mut session.0.lanes.lock(), Ok(index), |kernel| {
                    async { kernel.graft(branch.await?).await }.boxed()
                })
            });
            Ok((futures_util::future::try_join_all(grafts.collect::<Vec<_>>()), session))
        });
        async move {
            let (grafts, session) = started?;
            let mut skipped = grafts.await?.concat();
            skipped.sort();
            Ok(Fork { session, skipped })
        }
    }
}
