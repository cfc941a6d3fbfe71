//! A session's methods for its tools.

use std::sync::Arc;

use serde_json::Value;

use super::{Session, queue};
use crate::api::error::Error;
use crate::api::tool::{Tool, ToolError, ToolSpec};
use crate::calls::{Caller, Gate, Toolbox, instructions};
use crate::kernel::calls::{self, Call};

impl Session {
    fn toolbox(&self) -> Arc<Toolbox> {
        self.0.lanes.lock().toolbox.clone()
    }

    /// The tools that the next cell can call, those of MCP servers among them.
    pub fn tools(&self) -> Vec<ToolSpec> {
        self.toolbox().specs()
    }

    /// Replaces the tools, but not those of MCP servers, for the cells that are queued from now on.
    ///
    /// # Errors
    /// [`InvalidParams`](crate::ErrorKind::InvalidParams) for a bad name or schema. The old tools then stay.
    pub fn set_tools(&self, tools: impl IntoIterator<Item = Arc<dyn Tool>>) -> Result<(), Error> {
        let offers = tools.into_iter().map(|tool| (None, tool)).chain(self.toolbox().served()).collect();
        let toolbox = Arc::new(Toolbox::new(offers, &self.0.options.finishers)?);
        let mut lanes = self.0.lanes.lock();
        if lanes.closed.is_cancelled() {
            return Err(queue::closed());
        }
        lanes.toolbox = toolbox;
        Ok(())
    }

    /// Calls one tool with no cell, under the rules that a cell's calls have.
    ///
    /// The call is made when the future is first polled. Dropping the future cancels it.
    ///
    /// # Errors
    /// What a cell would get.
    pub fn call(&self, name: &str, args: Value) -> impl Future<Output = Result<Value, ToolError>> + Send + use<> {
        struct Closing(Arc<Gate>);
        impl Drop for Closing {
            fn drop(&mut self) {
                self.0.close();
            }
        }
        let gate = Closing(Gate::new(self.0.desk.clone(), self.toolbox(), Caller::default()));
        let (call, closed) = (Call::by_name(name.into(), args), self.0.lanes.lock().closed.clone());
        async move {
            let result =
                closed.run_until_cancelled(calls::call(gate.0.clone(), call)).await.ok_or_else(queue::closed)?;
            // A refusal is logged after it is given.
            gate.0.idle().await;
            result
        }
    }

    /// Text for a model's prompt: how to use a kernel, its limits, and the tools' signatures.
    ///
    /// To fit in `max_chars`, it gives only the tools' names, or else only how to search them.
    ///
    /// # Errors
    /// [`UnknownKernel`](crate::ErrorKind::UnknownKernel).
    pub fn instructions(&self, lang: &str, max_chars: Option<usize>) -> Result<String, Error> {
        let entry = &self.0.catalog.entries[self.0.catalog.resolve(lang)?.0];
        Ok(instructions(&entry.name, &*entry.kernel, &self.toolbox(), &self.0.options, max_chars))
    }
}
