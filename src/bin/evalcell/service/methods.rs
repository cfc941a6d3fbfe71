//! The service's methods, each with one type for its parameters. `docs/serve.md` describes them.

use std::path::PathBuf;
use std::time::Duration;

use evalcell::{Cell, Error, RawJson, ToolSpec};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use crate::config::invalid;

/// Options are read as a tree, which takes far more memory than its text.
const MAX_OPTIONS_BYTES: usize = 16 << 20;

macro_rules! methods {
    ($($name:literal => $variant:ident($params:ty),)*) => {
        pub const METHODS: &[&str] = &[$($name),*];

        pub enum Request {
            $($variant($params)),*
        }

        impl Request {
            /// `None` if there is no such method. Its time grows with the size of `params`.
            pub fn parse(method: &str, params: &str) -> Option<Result<Self, Error>> {
                match method {
                    "open" | "set_tools" if params.len() > MAX_OPTIONS_BYTES => {
                        Some(Err(invalid(format!("the options have at most {MAX_OPTIONS_BYTES} bytes"))))
                    }
                    $($name => Some(read(params).map(Self::$variant)),)*
                    _ => None,
                }
            }
        }
    };
}

methods! {
    "hello" => Hello(IgnoredAny),
    "kernels" => Kernels(InSession),
    "open" => Open(Map<String, Value>),
    "eval" => Eval(Eval),
    "cancel" => Cancel(Cancel),
    "reset" => Reset(Reset),
    "close" => Close(Reset),
    "sessions" => Sessions(IgnoredAny),
    "tools" => Tools(InSession),
    "set_tools" => SetTools(SetTools),
    "call" => Call(Call),
    "instructions" => Instructions(Instructions),
    "inspect" => Inspect(Inspect),
    "get" => Get(Get),
    "set" => Set(Set),
    "exchange" => Exchange(Exchange),
    "copy" => Copy(Copy),
    "snapshot" => Snapshot(Snapshot),
    "restore" => Restore(Restore),
    "fork" => Fork(Fork),
}

fn read<'a, T: Deserialize<'a>>(params: &'a str) -> Result<T, Error> {
    // Tracking the path is slow, so it is done only to explain a failure.
    let parsed = serde_json::from_str(params);
    // A struct would also take a list.
    if !params.starts_with('{') && size_of::<T>() > 0 {
        return Err(invalid("`params` must be an object, with the parameters by name"));
    }
    parsed
        .or_else(|_| serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(params)).map_err(invalid))
}

/// Keeps a `null` that is there apart from a key that is not.
pub fn present<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    Deserialize::deserialize(from).map(Some)
}

/// The parameters of methods that take a `session`, and refuse those of other methods.
///
/// `lang` is let pass, since a client may add it to every request.
macro_rules! params {
    ($($name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Default, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            pub session: Option<String>,
            $($(#[$attribute])* pub $field: $type),*
        }
    )*};
}

params! {
    InSession { #[serde(default, rename = "lang")] _lang: IgnoredAny }
    Eval {
        lang: String,
        code: String,
        timeout_ms: Option<u64>,
        stream: Option<bool>,
        typescript: Option<bool>,
        atomic: Option<bool>,
        fresh: Option<bool>,
        changes: Option<bool>,
        reuse_calls: Option<bool>,
        render: Option<bool>,
        #[serde(default, deserialize_with = "present")]
        inputs: Option<RawJson>,
    }
    Reset { lang: Option<String> }
    SetTools { tools: Vec<ToolSpec>, #[serde(default, rename = "lang")] _lang: IgnoredAny }
    Call { name: String, #[serde(default, deserialize_with = "present")] args: Option<RawJson>, #[serde(default, rename = "lang")] _lang: IgnoredAny }
    Instructions { lang: String, max_chars: Option<usize> }
    Inspect { lang: String }
    Get { lang: String, name: String, rich: Option<bool>, file: Option<PathBuf> }
    Set { lang: String, name: String, #[serde(deserialize_with = "RawJson::deserialize")] value: RawJson }
    Exchange { lang: String, file: Option<PathBuf> }
    Copy { name: String, from: String, to: String, #[serde(default, rename = "lang")] _lang: IgnoredAny }
    Snapshot { lang: String, path: PathBuf }
    Restore { lang: String, path: PathBuf, replace: Option<bool> }
    Fork { into: String, cwd: Option<PathBuf>, private: Option<bool>, temporary: Option<bool> }
}

#[derive(Deserialize)]
pub struct Cancel {
    pub id: RawJson,
}

impl Eval {
    pub fn into_cell(self) -> Cell {
        let is_set = |flag| flag == Some(true);
        let mut cell = Cell::new(self.lang, self.code)
            .typescript(is_set(self.typescript))
            .atomic(is_set(self.atomic))
            .fresh(is_set(self.fresh))
            .changes(is_set(self.changes))
            .reuse_calls(is_set(self.reuse_calls));
        if let Some(ms) = self.timeout_ms {
            cell = cell.timeout(Duration::from_millis(ms));
        }
        if let Some(inputs) = self.inputs {
            cell = cell.raw_inputs(inputs);
        }
        cell
    }
}
