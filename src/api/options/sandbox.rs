//! The `sandbox` option.

use std::path::PathBuf;

use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

/// What sandboxed kernels may use. They can always use `cwd`, a private `TMPDIR`, their own servers on loopback,
/// and the programs on `PATH`. `docs/reference/security.md` says what it stops, and what it doesn't.
///
/// ```
/// let sandbox = evalcell::Sandbox::new().read("/srv/data").host("api.example.com").install(true);
/// let options = evalcell::Options::new().cwd("/srv/work").sandbox(sandbox);
/// ```
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table, such as {} or {network = true}")]
#[must_use]
pub struct Sandbox {
    pub(crate) read: Vec<PathBuf>,
    pub(crate) write: Vec<PathBuf>,
    pub(crate) hosts: Vec<String>,
    pub(crate) network: bool,
    pub(crate) install: bool,
}

impl Sandbox {
    /// Returns a sandbox with no extra permissions.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets cells read a file, or a folder and all that is in it.
    pub fn read(mut self, path: impl Into<PathBuf>) -> Self {
        self.read.push(path.into());
        self
    }

    /// Lets cells read and write a file, or a folder and all that is in it.
    pub fn write(mut self, path: impl Into<PathBuf>) -> Self {
        self.write.push(path.into());
        self
    }

    /// Lets cells use TCP to a host: `example.com` (ports 80 and 443), `*.example.com` or `localhost:5432`.
    pub fn host(mut self, host: impl Into<String>) -> Self {
        self.hosts.push(host.into());
        self
    }

    setters! {
        /// Lets cells use TCP and UDP, to any host.
        network: bool,
        /// Lets pip, uv, npm and Bun read the user's package indexes. No credential enters the sandbox.
        install: bool,
    }
}

/// `true` is a sandbox with no extra permissions, and `false` is none.
#[cfg(feature = "schemars")]
#[derive(schemars::JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
#[expect(dead_code, reason = "it only gives the schema")]
pub(super) enum TableOrSwitch {
    Table(Sandbox),
    Switch(bool),
}

/// An untagged enum would hide what is wrong inside the table.
pub(super) fn table_or_switch<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Sandbox>, D::Error> {
    struct Either;

    impl<'de> Visitor<'de> for Either {
        type Value = Option<Sandbox>;

        fn expecting(&self, to: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            to.write_str("true, false, or a table, such as {} or {network = true}")
        }

        fn visit_bool<E>(self, is_on: bool) -> Result<Self::Value, E> {
            Ok(is_on.then(Sandbox::new))
        }

        fn visit_unit<E>(self) -> Result<Self::Value, E> {
            Ok(None)
        }

        fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Self::Value, A::Error> {
            Sandbox::deserialize(MapAccessDeserializer::new(table)).map(Some)
        }
    }

    from.deserialize_any(Either)
}
