//! A session for a program that has no async runtime.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use crate::api::cell::Cell;
use crate::api::error::{Error, ErrorKind};
use crate::api::options::Options;
use crate::api::outcome::Outcome;
use crate::api::tool::{Tool, ToolCall, ToolError, ToolFailure, ToolOutput, ToolSpec};
use crate::session::{Registry, Session};

/// A [`Session`] whose methods block. It has a thread of its own, and closes when it is dropped.
///
/// ```
/// use evalcell::{BlockingSession, Cell, Options, ToolSpec};
///
/// let session = BlockingSession::open(Options::new())?;
/// let tools = [ToolSpec::new("save").sync(true).global(true)];
/// let mut saved = Vec::new();
/// let outcome = session.eval_with(Cell::new("js", "save({n: 1}) + 1"), &tools, |call| {
///     saved.push(call.args);
///     Ok(saved.len().into())
/// })?;
/// assert_eq!(outcome.value_as::<u32>()?, 2);
/// # Ok::<(), evalcell::Error>(())
/// ```
#[derive(derive_more::Debug)]
#[debug("{session:?}")]
pub struct BlockingSession {
    session: Session,
    /// Dropping it ends the runtime.
    _running: oneshot::Sender<()>,
}

/// A call on its way to the thread that waits for the cell, and the way back.
type Errand = (ToolCall, oneshot::Sender<Result<Value, ToolFailure>>);

impl BlockingSession {
    /// Opens a session with the built-in kernels.
    ///
    /// # Errors
    /// As for [`Registry::open`].
    pub fn open(options: Options) -> Result<Self, Error> {
        Self::open_in(&Registry::new(), options)
    }

    /// Opens a session with a registry's kernels.
    ///
    /// # Errors
    /// As for [`Registry::open`].
    pub fn open_in(registry: &Registry, options: Options) -> Result<Self, Error> {
        let registry = registry.clone();
        let (opened, session) = oneshot::channel();
        let (running, dropped) = oneshot::channel();
        let life = async move {
            drop(opened.send(registry.open(options).await));
            drop(dropped.await);
        };
        let run = || tokio::runtime::Builder::new_current_thread().enable_all().build().map(|own| own.block_on(life));
        // If the thread or its runtime can't be made, the sender goes with it.
        drop(std::thread::Builder::new().name("evalcell-session".into()).spawn(run));
        let failed = |_| {
            Error::new(ErrorKind::StartFailed, "no runtime could start; the host is short of threads or descriptors")
        };
        Ok(Self { session: wait(session).map_err(failed)??, _running: running })
    }

    /// Runs a cell.
    ///
    /// # Errors
    /// If it could not run.
    pub fn eval(&self, cell: Cell) -> Result<Outcome, Error> {
        wait(self.session.eval(cell))
    }

    /// Runs a cell with extra tools. `answer` handles their calls one at a time, on this thread.
    ///
    /// `answer` can borrow the caller's state. No timeout can stop it, but it can check [`ToolCall::is_cancelled`].
    ///
    /// # Errors
    /// If the cell could not run, as for a tool with a bad name or schema.
    pub fn eval_with(
        &self,
        cell: Cell,
        tools: &[ToolSpec],
        mut answer: impl FnMut(ToolCall) -> Result<Value, ToolFailure>,
    ) -> Result<Outcome, Error> {
        let (caller, mut errands) = mpsc::channel::<Errand>(1);
        let lend = |spec: &ToolSpec| Arc::new(Lent { spec: spec.clone(), caller: caller.clone() }) as Arc<dyn Tool>;
        let mut run = self.session.eval_with(cell, tools.iter().map(lend).collect());
        loop {
            let next = wait(async {
                tokio::select! {
                    outcome = &mut run => Err(outcome),
                    Some(errand) = errands.recv() => Ok(errand),
                }
            });
            // Outside `wait`, so that `answer` can use other sessions.
            match next {
                Ok((call, _)) if call.is_cancelled() => {}
                Ok((call, result)) => drop(result.send(answer(call))),
                Err(outcome) => return outcome,
            }
        }
    }

    /// Waits for any of a session's other methods, as in `wait(async |session| session.get("js", "x").await)`.
    pub fn wait<T>(&self, request: impl AsyncFnOnce(&Session) -> T) -> T {
        wait(request(&self.session))
    }
}

/// On a thread of another runtime, tokio's budget would never be renewed.
fn wait<T>(future: impl Future<Output = T>) -> T {
    futures_executor::block_on(tokio::task::unconstrained(future))
}

impl Drop for BlockingSession {
    fn drop(&mut self) {
        wait(self.session.close());
    }
}

/// A tool that one cell has.
struct Lent {
    spec: ToolSpec,
    caller: mpsc::Sender<Errand>,
}

#[async_trait]
impl Tool for Lent {
    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    async fn call(&self, call: ToolCall) -> Result<ToolOutput, ToolError> {
        let (result, answered) = oneshot::channel();
        self.caller.send((call, result)).await?;
        Ok(answered.await??.into())
    }
}
