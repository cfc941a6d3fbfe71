//! One cell on its way into an instance, and its reply.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::calls::{self, Call, Host, ToolNames};
use crate::api::json::{RawJson, present};
use crate::api::outcome::{CellError, Value};
use crate::api::tool::ToolError;
use crate::process::Moment;
use crate::runtime::offload;

/// Tells an instance to stop what it is doing.
#[derive(Clone, Debug, Default)]
pub struct Interrupt {
    pub(crate) token: CancellationToken,
    /// When the work began, for an instance that has processes. The earlier ones are spared.
    pub(crate) since: Option<Moment>,
}

impl Interrupt {
    /// Waits until the instance should stop.
    pub async fn requested(&self) {
        self.token.cancelled().await;
    }

    /// Whether the instance should stop.
    pub fn is_requested(&self) -> bool {
        self.token.is_cancelled()
    }
}

/// One cell for an [`Instance`](crate::Instance) to run.
#[derive(Clone, Debug)]
pub struct Job {
    pub(crate) cell: u64,
    pub(crate) code: Arc<str>,
    pub(crate) typescript: bool,
    pub(crate) ends_file: bool,
    pub(crate) interrupt: Interrupt,
    pub(crate) inputs: Option<RawJson>,
    stdin: Option<Arc<str>>,
    pub(crate) parsed_inputs: OnceLock<serde_json::Value>,
    pub(crate) tool_names: Arc<ToolNames>,
    pub(crate) host: Arc<dyn Host>,
}

impl Job {
    pub(crate) fn new(
        code: String,
        typescript: bool,
        interrupt: Interrupt,
        tool_names: Arc<ToolNames>,
        host: Arc<dyn Host>,
    ) -> Self {
        let code = code.into();
        Self {
            cell: 0,
            code,
            typescript,
            ends_file: false,
            interrupt,
            inputs: None,
            stdin: None,
            parsed_inputs: OnceLock::new(),
            tool_names,
            host,
        }
    }

    pub(crate) fn for_cell(self, cell: u64, inputs: Option<RawJson>, stdin: Option<String>) -> Self {
        Self { cell, inputs, stdin: stdin.map(Into::into), ..self }
    }

    /// The cell's standard input, if it was given any.
    pub fn stdin(&self) -> Option<&str> {
        self.stdin.as_deref()
    }

    /// The cell's number, as in its outcome.
    pub fn cell(&self) -> u64 {
        self.cell
    }

    /// The source, with no byte order mark, CRLF or Markdown fence, and each line where it was.
    pub fn code(&self) -> &str {
        &self.code
    }

    /// The data to assign to the variable `inputs`, if the cell has any. The first call parses it.
    pub fn inputs(&self) -> Option<&serde_json::Value> {
        self.inputs.as_ref().map(|json| self.parsed_inputs.get_or_init(|| json.to_value()))
    }

    /// Returns the inputs as JSON text, without parsing them.
    pub fn raw_inputs(&self) -> Option<&RawJson> {
        self.inputs.as_ref()
    }

    /// Calls one of the session's tools for the cell, with the usual checks, approvals and budgets.
    ///
    /// # Errors
    /// What the cell should get as a `ToolError`.
    pub async fn call_tool(&self, name: &str, args: serde_json::Value) -> Result<serde_json::Value, ToolError> {
        let result = calls::call(self.host.clone(), Call::by_name(name.into(), RawJson::from(&args))).await?;
        offload(result.len(), move || result.to_exact_value().map_err(ToolError::new)).await
    }

    /// Waits until the cell should stop.
    pub async fn interrupted(&self) {
        self.interrupt.requested().await;
    }

    /// Whether the cell should stop.
    pub fn is_interrupted(&self) -> bool {
        self.interrupt.is_requested()
    }
}

/// A [`Value`] whose data is still text.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ReplyValue {
    pub(crate) text: String,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub(crate) json: Option<RawJson>,
}

/// How a cell ended, when the instance survived it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a field on the wire")]
pub struct Reply {
    pub(crate) value: Option<ReplyValue>,
    /// The kernel stopped printing the value, or left out its JSON, at `max_value_bytes`.
    pub(crate) cut: bool,
    pub(crate) error: Option<CellError>,
    /// The error is a limit's, not the cell's own.
    pub(crate) limited: bool,
    /// The instance could answer, but can't go on.
    pub(crate) spent: bool,
    /// The cell asked to end the program, as `sys.exit` does.
    pub(crate) exited: bool,
    /// None of the cell ran, since it did not parse.
    pub(crate) unparsed: bool,
    pub(crate) notes: Vec<String>,
    /// From a driver: the result of a request that is not a cell.
    pub(crate) data: RawJson,
    /// From a driver with a compiler: where the top-level `await` or `throw` that raised the error is in the source.
    pub(crate) raised_at: Option<usize>,
}

impl Reply {
    pub(crate) fn unparsed(error: CellError) -> Self {
        Self { unparsed: true, ..Self::error(error) }
    }

    /// About the size of its value and error.
    pub(crate) fn bytes(&self) -> usize {
        let value = self.value.iter().map(|value| value.text.len() + value.json.as_ref().map_or(0, RawJson::len));
        value.chain(self.error.iter().map(|error| error.message.len())).sum()
    }

    /// The cell ran to its end, or stopped for an interrupt.
    pub fn ok(value: Option<Value>) -> Self {
        let value = value.map(|Value { text, json }| ReplyValue { text, json: json.as_ref().map(RawJson::from) });
        Self { value, ..Self::default() }
    }

    /// The cell raised, or did not parse.
    pub fn error(error: CellError) -> Self {
        Self { error: Some(error), ..Self::default() }
    }

    /// The cell exceeded a limit that the instance enforces itself.
    pub fn limit(error: CellError) -> Self {
        Self { limited: true, ..Self::error(error) }
    }
}
