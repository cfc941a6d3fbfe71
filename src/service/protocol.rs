//! The one definition of the protocol. `docs/protocol.schema.json` and the Python client's types are generated from it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::{JsonSchema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::bytes::Base64;
use crate::api::json::present;
use crate::{CommandOutcome, Error, ErrorKind, KernelInfo, Options, Outcome, RawJson, RawOutcome, Restored};
use crate::{Merged, RunningKernel, Skipped, Stream, ToolSpec, Undone, Variable};

/// It goes up whenever a client and a server of different releases would no longer understand each other.
pub const VERSION: u32 = 2;
/// Options are read as a tree, which takes far more memory than its text.
const MAX_OPTIONS_BYTES: usize = 16 << 20;

macro_rules! methods {
    ($(#[doc = $help:literal] $name:literal => $variant:ident($params:ty) -> $result:ty,)*) => {
        pub const METHODS: &[&str] = &[$($name),*];

        pub enum Request {
            $($variant($params)),*
        }

        #[derive(Serialize)]
        #[serde(untagged)]
        pub enum Response {
            $($variant($result)),*
        }

        impl Request {
            /// Returns `None` if there is no such method. Its time grows with the size of `params`.
            pub fn parse(method: &str, params: &str) -> Option<Result<Self, Error>> {
                match method {
                    "open" | "set_tools" if params.len() > MAX_OPTIONS_BYTES => {
                        Some(Err(Error::invalid(format!("the options have at most {MAX_OPTIONS_BYTES} bytes"))))
                    }
                    "hello" => Some(Ok(Self::Hello(Empty {}))),
                    "sessions" => Some(Ok(Self::Sessions(Empty {}))),
                    $(name if name == $name => Some(read(params).map(Self::$variant)),)*
                    _ => None,
                }
            }
        }

        fn describe_methods(types: &mut SchemaGenerator) -> Value {
            json!({$($name: {
                "description": $help.trim(),
                "params": types.subschema_for::<$params>(),
                "result": types.subschema_for::<$result>(),
            }),*})
        }
    };
}

methods! {
    /// Gives the server's version. `protocol` goes up when an earlier client would misunderstand the server.
    "hello" => Hello(Empty) -> Greeting,
    /// Lists the kernels, and whether each can start.
    "kernels" => Kernels(InSession) -> KernelList,
    /// Opens a session with these options, and with the tools that the client runs.
    "open" => Open(Open) -> Empty,
    /// Runs a cell. A cell that fails gives a result too.
    "eval" => Eval(Eval) -> Box<EvalResult>,
    /// Cancels the running or queued `eval` or `exec` that has this `id`. It succeeds also if that has ended.
    "cancel" => Cancel(Cancel) -> Empty,
    /// Ends one kernel, or with no `lang` all, and cancels their earlier cells. It answers once they are gone.
    "reset" => Reset(InSession) -> Empty,
    /// Saves and ends a session. If the save fails the error is `io`, and the session is closed all the same.
    "close" => Close(InSession) -> Empty,
    /// Lists the open sessions, with their running kernels.
    "sessions" => Sessions(Empty) -> SessionList,
    /// Lists the tools that cells can call.
    "tools" => Tools(InSession) -> ToolList,
    /// Replaces the client's tools for later cells.
    "set_tools" => SetTools(SetTools) -> Empty,
    /// Calls one tool with no cell. An error has the kind of the `ToolError`.
    "call" => Call(Call) -> Data,
    /// Gives text for a model's prompt: how to use the kernel, its limits, and the tools.
    "instructions" => Instructions(Instructions) -> Text,
    /// Lists the user's variables.
    "inspect" => Inspect(Inspect) -> VariableList,
    /// Reads one variable.
    "get" => Get(Get) -> Data,
    /// Assigns to one variable.
    "set" => Set(Set) -> Empty,
    /// Names a folder through which large rich values can pass.
    "exchange" => Exchange(Exchange) -> ExchangeInfo,
    /// Copies a variable of plain data from one kernel to another.
    "copy" => Copy(Copy) -> Empty,
    /// Saves a kernel's variables in a file.
    "snapshot" => Snapshot(Snapshot) -> Saved,
    /// Brings a snapshot's variables back, which runs code from it. With `replace`, the others go.
    "restore" => Restore(Restore) -> Restored,
    /// Opens the session `into` as a copy of this one.
    "fork" => Fork(Fork) -> Forked,
    /// Applies the files that a fork with `files` has changed to its parent's folder: all of them, or none.
    "merge" => Merge(InSession) -> Merged,
    /// Takes back the latest cells, with their files and Python's variables. It needs the option `history`.
    "undo" => Undo(Undo) -> Undone,
    /// Brings back what the last `undo` took.
    "redo" => Redo(InSession) -> Undone,
    /// Writes the cells as a notebook, Markdown or a script.
    "export" => Export(Export) -> Exported,
    /// Runs a command beside the cells. Give either `argv` or `command`.
    "exec" => Exec(Exec) -> CommandOutcome,
    /// Reads a file, or a part of it, with a cell's rights.
    "read_file" => ReadFile(ReadFile) -> FileContent,
    /// Writes a file with a cell's rights, and makes the folders above it.
    "write_file" => WriteFile(WriteFile) -> Empty,
}

/// The whole protocol as a JSON Schema. Its `$defs` has the types, and its other keys say where each is used.
pub fn schema() -> Value {
    let mut types = SchemaGenerator::default();
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "evalcell serve",
        "x-protocol": VERSION,
        "x-methods": describe_methods(&mut types),
        "x-client-methods": {
            "output": {"params": types.subschema_for::<OutputNotice>()},
            "tool": {"params": types.subschema_for::<ToolRequest>(), "result": true},
            "approve": {"params": types.subschema_for::<ToolRequest>(), "result": types.subschema_for::<Verdict>()},
            "tool_cancelled": {"params": types.subschema_for::<CallCancelled>()},
        },
        "x-error-kinds": types.subschema_for::<ErrorKind>(),
        "x-options": types.subschema_for::<Options>(),
        "$defs": types.take_definitions(true),
    })
}

fn read<'a, T: Deserialize<'a>>(params: &'a str) -> Result<T, Error> {
    // A struct would also take a list.
    if !params.starts_with('{') {
        return Err(Error::invalid("`params` must be an object, with the parameters by name"));
    }
    // Tracking the path is slow, so it is done only to explain a failure.
    let explained = || serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(params));
    serde_json::from_str(params).or_else(|_| explained().map_err(Error::invalid))
}

/// Defines one public struct for each entry, with these attributes.
macro_rules! structs {
    ($attributes:tt $($(#[$own:meta])* $name:ident { $($fields:tt)* })*) => {
        $(structs!(@one $attributes $(#[$own])* $name { $($fields)* });)*
    };
    (@one [$(#[$shared:meta])*] $(#[$own:meta])* $name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty),* $(,)? }) => {
        $(#[$shared])* $(#[$own])*
        pub struct $name { $($(#[$attribute])* pub $field: $type),* }
    };
}

// Methods that need no `lang` still accept one, since a client may add it to every request.
structs! {
    [#[derive(Default, Deserialize, JsonSchema)] #[serde(deny_unknown_fields)] #[allow(dead_code)]]
    InSession { session: Option<String>, lang: Option<String> }
    Eval {
        session: Option<String>,
        /// A kernel, or an alias of one.
        lang: String,
        /// The cell.
        code: String,
        /// Overrides the session's.
        timeout_ms: Option<u64>,
        /// Sends all output before the reply, as `output` notifications.
        stream: Option<bool>,
        /// Parses the cell as TypeScript.
        typescript: Option<bool>,
        /// Python: rolls the cell back unless it ends as `ok`.
        atomic: Option<bool>,
        /// Runs the cell in a new kernel that is then thrown away. The session's state is `kept`.
        fresh: Option<bool>,
        /// Adds the names that the cell added, rebound and removed to the outcome.
        changes: Option<bool>,
        /// When retrying a failed cell, reuses the results of its tool calls that succeeded.
        reuse_calls: Option<bool>,
        /// Adds `rendered`, the outcome as text for a model.
        render: Option<bool>,
        /// Adds `images`: the cell's pictures, checked and scaled for a model.
        images: Option<bool>,
        /// JSON, which is assigned to the variable `inputs` first.
        #[serde(default, deserialize_with = "present")]
        inputs: Option<RawJson>,
        /// Python and Bash: text for the cell's standard input.
        stdin: Option<String>,
    }
    Exec {
        session: Option<String>,
        lang: Option<String>,
        /// A program and its arguments, which stay text.
        argv: Option<Vec<String>>,
        /// Code for `bash`, or for `sh` where there is no Bash.
        command: Option<String>,
        cwd: Option<PathBuf>,
        /// Variables to add to the session's.
        env: Option<BTreeMap<String, String>>,
        stdin: Option<String>,
        stdin_base64: Option<Base64>,
        timeout_ms: Option<u64>,
        /// Sends all output before the reply, as `output` notifications.
        stream: Option<bool>,
    }
    ReadFile { session: Option<String>, lang: Option<String>, path: PathBuf, offset: Option<u64>, length: Option<u64> }
    WriteFile { session: Option<String>, lang: Option<String>, path: PathBuf, base64: Base64, append: Option<bool> }
    SetTools { session: Option<String>, lang: Option<String>, tools: Vec<ToolSpec> }
    Call {
        session: Option<String>,
        lang: Option<String>,
        name: String,
        #[serde(default, deserialize_with = "present")]
        args: Option<RawJson>,
    }
    Instructions { session: Option<String>, lang: String, max_chars: Option<usize> }
    Inspect { session: Option<String>, lang: String }
    Get { session: Option<String>, lang: String, name: String, rich: Option<bool>, file: Option<PathBuf> }
    Set { session: Option<String>, lang: String, name: String, #[serde(deserialize_with = "RawJson::deserialize")] value: RawJson }
    Exchange { session: Option<String>, lang: String, file: Option<PathBuf> }
    Copy { session: Option<String>, lang: Option<String>, name: String, from: String, to: String }
    Snapshot { session: Option<String>, lang: String, path: PathBuf }
    Restore { session: Option<String>, lang: String, path: PathBuf, replace: Option<bool> }
    Fork {
        session: Option<String>,
        into: String,
        cwd: Option<PathBuf>,
        /// Gives it its own `TMPDIR` and random state. In a sandbox, with `cwd`, it is confined to that folder.
        private: Option<bool>,
        /// Keeps it out of `state_dir`.
        temporary: Option<bool>,
        /// Makes it private, with its own copy of the folder.
        files: Option<bool>,
    }
    Undo { session: Option<String>, lang: Option<String>, cells: Option<usize> }
    Export { session: Option<String>, lang: Option<String>, path: PathBuf }
}

structs! {
    [#[derive(Deserialize, JsonSchema)]]
    /// The other keys are options, which are layered on the server's defaults.
    Open {
        session: Option<String>,
        tools: Option<Vec<ToolSpec>>,
        #[serde(flatten)]
        #[schemars(with = "Options")]
        options: Map<String, Value>,
    }
    /// With `abandon`, the client will ignore the outcome, so the next one repeats any loss in it.
    Cancel { id: RawJson, abandon: Option<bool> }
    /// The client's answer to `approve`.
    Verdict { approved: Option<bool>, reason: Option<String> }
}

structs! {
    [#[derive(Serialize, JsonSchema)]]
    #[derive(Deserialize)]
    Empty {}
    Greeting { version: &'static str, protocol: u32, methods: &'static [&'static str] }
    KernelList { kernels: Vec<KernelInfo> }
    SessionList { sessions: Vec<SessionInfo> }
    SessionInfo { name: String, kernels: Vec<RunningKernel> }
    ToolList { tools: Vec<ToolSpec> }
    VariableList { variables: Vec<Variable> }
    Data { value: RawJson }
    Text { text: String }
    ExchangeInfo { language: String, folder: Option<String>, has_file: bool }
    /// What a snapshot holds.
    Saved { saved: Vec<String>, skipped: Vec<Skipped> }
    Forked { skipped: Vec<Skipped> }
    Exported { cells: usize }
    FileContent { base64: Base64 }
    /// How a cell ended, and what it left. `rendered` is its text for a model, if that was asked for.
    EvalResult {
        #[serde(flatten)]
        #[schemars(with = "Outcome")]
        outcome: RawOutcome,
        #[serde(skip_serializing_if = "Option::is_none")]
        rendered: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        images: Option<Vec<ModelImage>>,
    }
    /// An image that has been checked, and scaled to a size that models take.
    ModelImage { mime_type: &'static str, base64: String }
    /// A piece of a cell's output, as it happens.
    OutputNotice { id: Value, stream: Stream, text: String }
    /// A call that the client must run or approve.
    ToolRequest { session: Option<String>, kernel: Option<String>, cell: Option<u64>, call_id: u64, name: String, args: RawJson }
    CallCancelled { call_id: u64 }
}
