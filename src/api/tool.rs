//! Tools: what a host offers its cells, and what a call gives back.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;

use super::json::{RawJson, typed};

/// A function of the host that cells can call. [`ToolSpec::handler`] makes one from a closure.
#[async_trait]
pub trait Tool: Send + Sync + 'static {
    /// Returns the tool's definition. A session reads it once, when it receives the tool.
    fn spec(&self) -> ToolSpec;

    /// Runs one call, whose arguments fit the input schema. A panic fails that call alone.
    ///
    /// When the host stops waiting, [`ToolCall::cancelled`] fires, and the future is polled once
    /// more and dropped.
    ///
    /// # Errors
    /// The cell gets a `ToolError` that it can catch, unless the error is [fatal](ToolError::fatal).
    async fn call(&self, call: ToolCall) -> Result<ToolOutput, ToolError>;

    /// Returns text to add to the error of an unanswered call, such as a server's latest stderr.
    fn diagnostics(&self) -> Option<String> {
        None
    }

    /// Returns true if the tool reads only [`ToolCall::raw_args`], for example to forward them.
    ///
    /// The arguments are then not parsed, and `args` is null for both the tool and the approver.
    fn takes_raw_args(&self) -> bool {
        false
    }
}

#[async_trait]
impl<T: Tool + ?Sized> Tool for Arc<T> {
    fn spec(&self) -> ToolSpec {
        T::spec(self)
    }

    async fn call(&self, call: ToolCall) -> Result<ToolOutput, ToolError> {
        T::call(self, call).await
    }

    fn diagnostics(&self) -> Option<String> {
        T::diagnostics(self)
    }

    fn takes_raw_args(&self) -> bool {
        T::takes_raw_args(self)
    }
}

impl fmt::Debug for dyn Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tool").field(&self.spec().name).finish()
    }
}

/// A tool's definition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
#[must_use]
#[expect(clippy::struct_excessive_bools, reason = "they are independent options")]
pub struct ToolSpec {
    /// The name that cells use to call the tool.
    pub name: String,
    /// What the tool does, for a model to read.
    pub description: Option<String>,
    /// A JSON Schema that arguments must fit before the tool runs.
    pub input_schema: Option<Value>,
    /// A JSON Schema of the result. It is shown to the model, but not enforced.
    pub output_schema: Option<Value>,
    /// Lets calls of this tool run at the same time as other parallel calls.
    #[serde(default)]
    pub parallel: bool,
    /// Makes each call wait for the approver.
    #[serde(default)]
    pub approval: bool,
    /// Also defines the tool as a global function, without the `tools.` prefix.
    #[serde(default)]
    pub global: bool,
    /// Makes calls from JavaScript block, so that they need no `await`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sync: bool,
}

impl ToolSpec {
    /// Defines a tool that accepts any plain data, and runs one call at a time.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            description: None,
            input_schema: None,
            output_schema: None,
            parallel: false,
            approval: false,
            global: false,
            sync: false,
        }
    }

    /// Sets the description that a model reads.
    pub fn description(mut self, description: impl Into<String>) -> Self {
        self.description = Some(description.into());
        self
    }

    setters! {
        /// Sets the schema of its arguments.
        input_schema: Value,
        /// Sets the schema of its result.
        output_schema: Value,
        /// Lets its calls overlap.
        parallel: bool,
        /// Makes each call wait for approval.
        approval: bool,
        /// Also defines the tool as a global function.
        global: bool,
        /// Makes JavaScript's calls block, so that they need no `await`.
        sync: bool,
    }

    /// Makes a tool from a closure. If the arguments don't deserialize, the call fails with `invalid_args`.
    pub fn handler<Args, Output, Fut>(self, handler: impl Fn(Args) -> Fut + Send + Sync + 'static) -> impl Tool
    where
        Args: DeserializeOwned + 'static,
        Output: Serialize,
        Fut: Future<Output = Result<Output, ToolError>> + Send,
    {
        Closure { spec: self, handler, args: PhantomData }
    }

    /// Like [`handler`](Self::handler), but derives the schemas from the types, and allows `?` on any error.
    ///
    /// ```
    /// #[derive(serde::Deserialize, schemars::JsonSchema)]
    /// struct Read {
    ///     /// Doc comments reach the model.
    ///     path: String,
    /// }
    /// let tool = evalcell::ToolSpec::new("read").typed(async |args: Read| Ok(std::fs::read_to_string(args.path)?));
    /// ```
    #[cfg(feature = "schemars")]
    pub fn typed<Args, Output, Fut>(mut self, handler: impl Fn(Args) -> Fut + Send + Sync + 'static) -> impl Tool
    where
        Args: DeserializeOwned + schemars::JsonSchema + 'static,
        Output: Serialize + schemars::JsonSchema,
        Fut: Future<Output = Result<Output, ToolFailure>> + Send,
    {
        use futures_util::TryFutureExt;
        use schemars::generate::SchemaSettings;
        let results = SchemaSettings::default().for_serialize().into_generator();
        self.input_schema.get_or_insert_with(|| schemars::schema_for!(Args).into());
        self.output_schema.get_or_insert_with(|| results.into_root_schema_for::<Output>().into());
        self.handler(move |args| handler(args).err_into())
    }
}

struct Closure<F, Args> {
    spec: ToolSpec,
    handler: F,
    args: PhantomData<fn(Args)>,
}

#[async_trait]
impl<F, Args, Output, Fut> Tool for Closure<F, Args>
where
    F: Fn(Args) -> Fut + Send + Sync + 'static,
    Args: DeserializeOwned + 'static,
    Output: Serialize,
    Fut: Future<Output = Result<Output, ToolError>> + Send,
{
    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    async fn call(&self, call: ToolCall) -> Result<ToolOutput, ToolError> {
        let running = (self.handler)(call.args_as()?);
        drop(call);
        Ok(serde_json::to_value(running.await?)?.into())
    }
}

/// One call of a tool.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ToolCall {
    /// The session's [name](crate::Options::name), if it has one.
    pub session: Option<String>,
    /// The calling cell's kernel, unless the host made the call.
    pub kernel: Option<String>,
    /// The calling cell's number.
    pub cell: Option<u64>,
    /// An id that is unique in this process.
    pub call_id: u64,
    /// The tool's name.
    pub name: String,
    /// The arguments, or `{}` if the cell passed none.
    pub args: Value,
    #[serde(skip)]
    pub(crate) raw_args: RawJson,
    #[serde(skip)]
    pub(crate) cancel: CancellationToken,
}

impl ToolCall {
    /// Makes a call that belongs to no session, for testing a tool or an approver.
    pub fn new(name: impl Into<String>, args: Value) -> Self {
        Self {
            session: None,
            kernel: None,
            cell: None,
            call_id: 0,
            name: name.into(),
            raw_args: RawJson::from(&args),
            args,
            cancel: CancellationToken::new(),
        }
    }

    /// Deserializes [`args`](Self::args).
    ///
    /// # Errors
    /// [`InvalidArgs`](ToolErrorKind::InvalidArgs), which names the field. It does not count against the budget.
    pub fn args_as<T: DeserializeOwned>(&self) -> Result<T, ToolError> {
        typed(&self.args).map_err(|fault| ToolError::of(ToolErrorKind::InvalidArgs, fault).refused(true))
    }

    /// The arguments as the cell sent them.
    pub fn raw_args(&self) -> &RawJson {
        &self.raw_args
    }

    /// Waits until the host gives up on this call. The future can be moved to another task.
    pub fn cancelled(&self) -> impl Future<Output = ()> + Send + use<> {
        self.cancel.clone().cancelled_owned()
    }

    /// Returns true if the host has given up on this call.
    pub fn is_cancelled(&self) -> bool {
        self.cancel.is_cancelled()
    }
}

/// The result of a tool call. Make one from a JSON value with `into`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolOutput {
    /// The value that the cell receives.
    pub value: Value,
    /// MIME bundles, such as images, to add to the outcome. The cell does not see them.
    pub displays: Vec<Map<String, Value>>,
    pub(crate) raw: Option<RawJson>,
}

impl ToolOutput {
    /// Makes a result from JSON text. The cell receives that, and `value` is null.
    pub fn raw(json: RawJson) -> Self {
        Self { raw: Some(json), ..Value::Null.into() }
    }
}

impl From<Value> for ToolOutput {
    fn from(value: Value) -> Self {
        Self { value, displays: Vec::new(), raw: None }
    }
}

/// Why a call failed. Any error converts to one, so a tool can use `?`.
#[derive(derive_more::Display, Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
#[must_use]
#[display("{message}")]
pub struct ToolError {
    /// The category of the error. A tool's own errors are [`Failed`](ToolErrorKind::Failed).
    pub kind: ToolErrorKind,
    /// What went wrong.
    pub message: String,
    /// The tool's own error code, which the cell sees.
    pub code: Option<Value>,
    /// The option whose limit the call met.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) limit: Option<&'static str>,
    /// True if the call changed nothing.
    #[serde(skip)]
    pub refused: bool,
    /// True if the error ends the cell, which can't catch it.
    #[serde(skip)]
    pub fatal: bool,
}

impl ToolError {
    /// Makes an error that the cell can catch. The call counts as one that may have had effects.
    pub fn new(message: impl Into<String>) -> Self {
        Self::of(ToolErrorKind::Failed, message)
    }

    pub(crate) fn of(kind: ToolErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), code: None, limit: None, refused: false, fatal: false }
    }

    pub(crate) fn over_limit(kind: ToolErrorKind, option: &'static str, message: String) -> Self {
        Self { limit: Some(option), ..Self::of(kind, message) }
    }

    /// Adds the tool's own error code.
    pub fn code(mut self, code: impl Into<Value>) -> Self {
        self.code = Some(code.into());
        self
    }

    setters! {
        /// Marks the call as having changed nothing, so that it does not count against the budget.
        refused: bool,
        /// Ends the cell.
        fatal: bool,
    }
}

// `ToolError` can't itself be an `Error` beside this, as with `anyhow`. It still converts to a boxed one.
impl<E: std::error::Error> From<E> for ToolError {
    fn from(cause: E) -> Self {
        Self::new(cause.to_string())
    }
}

impl From<ToolError> for Box<dyn std::error::Error + Send + Sync> {
    fn from(error: ToolError) -> Self {
        error.message.into()
    }
}

impl From<ToolError> for Box<dyn std::error::Error> {
    fn from(error: ToolError) -> Self {
        error.message.into()
    }
}

/// Lets `?` turn any printable error into a [`ToolError`], including `anyhow`'s errors and boxed ones.
///
/// A `ToolError` that is converted this way keeps its code and its flags.
#[derive(Debug)]
pub struct ToolFailure(ToolError);

// This works only because the type itself is not `Display`.
impl<E: fmt::Display + 'static> From<E> for ToolFailure {
    fn from(cause: E) -> Self {
        let own = (&cause as &dyn std::any::Any).downcast_ref::<ToolError>().cloned();
        // In the alternate form, `anyhow` gives the causes too.
        Self(own.unwrap_or_else(|| ToolError::new(format!("{cause:#}"))))
    }
}

impl From<ToolFailure> for ToolError {
    fn from(failure: ToolFailure) -> Self {
        failure.0
    }
}

/// The category of a [`ToolError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ToolErrorKind {
    /// No tool has that name.
    UnknownTool,
    /// The arguments are not plain data, or don't fit the schema.
    InvalidArgs,
    /// The call was not approved, or no cell was running.
    Denied,
    /// A budget of calls or bytes is spent.
    OverBudget,
    /// The arguments or the result exceeded `max_result_bytes`.
    TooLarge,
    /// The tool failed, or did not answer in time.
    Failed,
}

display_as_json!(ToolErrorKind);

/// An approver's answer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Approval {
    /// The call may run.
    Approved,
    /// The call may not run. The cell sees the reason.
    Denied(String),
}

/// Decides on calls of the tools that need approval.
#[derive(Clone)]
pub(crate) struct Approver(
    pub(crate) Arc<dyn Fn(ToolCall) -> futures_util::future::BoxFuture<'static, Approval> + Send + Sync>,
);
