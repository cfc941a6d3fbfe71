//! The first line that a command sends to the server, and the reply.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// A connection's first line. A server refuses any other version than its own.
#[derive(Serialize, Deserialize)]
pub struct Greeting<T> {
    pub(super) protocol: u32,
    pub(super) request: T,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hello {
    Attach(Attach),
    List,
    Close(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Attach {
    pub(super) name: String,
    /// The options that the command set, with full paths.
    pub(super) given: Map<String, Value>,
    pub(super) cwd: String,
    pub(super) environment: BTreeMap<String, String>,
}

pub(super) type Welcome = Result<Value, String>;
