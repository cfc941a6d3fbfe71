//! A session's methods for its tools.

use std::sync::{Arc, LazyLock};

use futures_util::TryFutureExt;
use serde_json::Value;

use super::Session;
use crate::api::error::Error;
use crate::api::json::RawJson;
use crate::api::tool::{Tool, ToolError, ToolSpec};
use crate::calls::{Caller, Gate, Instructions, Prompt, Toolbox};
use crate::kernel::calls::{self, Call};
use crate::runtime::offload;

impl Session {
    pub(super) fn toolbox(&self) -> Arc<Toolbox> {
        self.inner.state.lock().current_toolbox()
    }

    /// Lists the tools that the next cell can call, including the tools of MCP servers.
    pub fn tools(&self) -> Vec<ToolSpec> {
        self.toolbox().specs()
    }

    /// The MCP servers whose tools are not known yet.
    #[cfg(feature = "cli")]
    pub(crate) fn starting_servers(&self) -> Vec<String> {
        self.toolbox().starting()
    }

    /// Whether cells can reach anything but the session's own servers.
    #[cfg(feature = "cli")]
    pub(crate) fn reaches_network(&self) -> bool {
        let sandbox = self.inner.config.options.sandbox.as_ref();
        sandbox.is_none_or(|sandbox| sandbox.network || sandbox.install || !sandbox.hosts.is_empty())
    }

    #[cfg(feature = "cli")]
    pub(crate) fn has_history(&self) -> bool {
        self.inner.config.options.history > 0
    }

    /// It fires when the tools of an MCP server may have changed.
    #[cfg(feature = "cli")]
    pub(crate) fn tool_changes(&self) -> tokio::sync::watch::Receiver<()> {
        self.inner.dispatcher.servers.changes()
    }

    /// Replaces the host's tools for cells that are queued from now on. The tools of MCP servers stay.
    ///
    /// # Errors
    /// [`InvalidParams`](crate::ErrorKind::InvalidParams) for a bad name or schema. The old tools then stay.
    pub fn set_tools(&self, tools: impl IntoIterator<Item = Arc<dyn Tool>>) -> Result<(), Error> {
        let sources = self.toolbox().sources.clone();
        let toolbox = Arc::new(Toolbox::new(tools, sources, &self.inner.config.options.finishers)?);
        let mut state = self.inner.state.lock();
        if state.closed.is_cancelled() {
            return Err(Error::closed());
        }
        state.toolbox = toolbox;
        Ok(())
    }

    /// Calls one tool outside any cell. The usual checks, approvals and budgets apply.
    ///
    /// The call is made when the future is first polled. Dropping the future cancels it.
    ///
    /// # Errors
    /// The same [`ToolError`] that a cell would receive. It is also an error if the result has an integer of over 64 bits.
    #[expect(clippy::needless_pass_by_value, reason = "callers have no more use for it")]
    pub fn call(&self, name: &str, args: Value) -> impl Future<Output = Result<Value, ToolError>> + Send + use<> {
        let parse = |json: RawJson| offload(json.len(), move || json.to_exact_value().map_err(ToolError::new));
        self.call_raw(name, RawJson::from(&args)).and_then(parse)
    }

    /// Like [`call`](Self::call), with the arguments and the result as JSON text.
    ///
    /// # Errors
    /// The same [`ToolError`] that a cell would receive.
    pub fn call_raw(
        &self,
        name: &str,
        args: RawJson,
    ) -> impl Future<Output = Result<RawJson, ToolError>> + Send + use<> {
        struct Closing(Arc<Gate>);
        impl Drop for Closing {
            fn drop(&mut self) {
                self.0.close();
            }
        }
        let gate = Closing(Gate::new(self.inner.dispatcher.clone(), self.toolbox(), Caller::default()));
        let call = Call::by_name(name.into(), args);
        let closed = self.inner.state.lock().closed.clone();
        async move {
            let result =
                closed.run_until_cancelled(calls::call(gate.0.clone(), call)).await.ok_or_else(Error::closed)?;
            // A refusal is logged after it is given.
            closed.run_until_cancelled(gate.0.idle()).await;
            result
        }
    }

    /// Returns text for a model's prompt: how to use a kernel, its limits, and the tools' signatures.
    ///
    /// If that exceeds `max_chars`, it lists only the tools' names, or only explains how to search for tools.
    ///
    /// # Errors
    /// [`UnknownKernel`](crate::ErrorKind::UnknownKernel).
    pub fn instructions(&self, lang: &str, max_chars: Option<usize>) -> Result<String, Error> {
        Ok(self.prompt(lang, &self.toolbox())?.text(max_chars))
    }

    /// Returns the instructions in parts. `max_tool_chars` limits each of the parts on tools and servers.
    pub(crate) fn instruction_parts(&self, lang: &str, max_tool_chars: Option<usize>) -> Result<Instructions, Error> {
        Ok(self.prompt(lang, &self.toolbox())?.parts(max_tool_chars))
    }

    fn prompt<'a>(&'a self, lang: &str, toolbox: &'a Toolbox) -> Result<Prompt<'a>, Error> {
        static NO_TOOLS: LazyLock<Toolbox> = LazyLock::new(Toolbox::default);
        let entry = self.inner.catalog.entry(lang)?;
        Ok(Prompt {
            name: &entry.name,
            kernel: &*entry.kernel,
            language: &entry.language,
            toolbox: if entry.kernel.reaches_host() { toolbox } else { &NO_TOOLS },
            config: &self.inner.config,
        })
    }
}
