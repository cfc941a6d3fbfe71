//! Named sessions, which one background server keeps for all of a user's shells.
//!
//! A connection opens with one [`Hello`] line and its [`Welcome`]. After an `Attach` it goes on as `serve` does.

mod archive;
mod client;
mod home;
mod server;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::client::{Attached, attach, greet, saved_names};
pub use self::server::serve;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hello {
    Attach(Attach),
    List,
    Close(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Attach {
    name: String,
    /// Those that the command set, with full paths.
    given: Map<String, Value>,
    cwd: String,
    environment: BTreeMap<String, String>,
}

type Welcome = Result<Value, String>;
