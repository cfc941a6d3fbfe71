//! The default options of a service's sessions, kept as JSON so that each session's own can be layered on top.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::{Error, Options, Registry, Session};

/// A registry, and the options that its sessions start from.
#[derive(Clone)]
pub struct Settings {
    pub registry: Registry,
    pub defaults: Map<String, Value>,
    /// A session opens without waiting for its MCP servers.
    pub starts_servers_in_background: bool,
}

impl Settings {
    /// Whether a kernel is in use by default. A Jupyter kernel that just happens to be installed is not.
    pub fn offers(&self, kernel: &crate::KernelInfo) -> bool {
        let names_it = |option: &str| {
            let mut names = self.defaults.get(option).and_then(Value::as_object).into_iter().flat_map(Map::keys);
            names.any(|name| name.eq_ignore_ascii_case(&kernel.name))
        };
        let is_enabled = self.defaults.get("enabled_kernels").is_some_and(Value::is_array);
        !kernel.name.starts_with("jupyter:") || is_enabled || names_it("kernels") || names_it("prelude")
    }

    /// `usual` has a command's own defaults, which the `given` options override.
    pub fn new(usual: Value, given: Map<String, Value>) -> Result<Self, Error> {
        let mut options: Map<_, _> = from_json(usual)?;
        if let Ok(program) = std::env::current_exe() {
            options.insert("worker_command".into(), program.to_string_lossy().into());
        }
        layer(&mut options, given);
        let mut registry = Registry::new();
        if let Some(count) = options.remove("max_kernels") {
            registry = registry
                .max_kernels(from_json(count).map_err(|error| Error::invalid(format!("max_kernels: {error}")))?);
        }
        drop(from_json::<Options>(options.clone().into())?);
        Ok(Self { registry, defaults: options, starts_servers_in_background: false })
    }

    /// The defaults, with `changes` on top.
    pub fn options(&self, mut changes: Map<String, Value>) -> Map<String, Value> {
        // A session's secrets add to the server's.
        let secrets = self.defaults.get("redact").and_then(Value::as_array).into_iter().flatten();
        extend(&mut changes, &["redact"], secrets.filter_map(Value::as_str).map(Into::into));
        let mut options = self.defaults.clone();
        layer(&mut options, changes);
        options
    }

    pub async fn open(&self, changes: Map<String, Value>) -> Result<Session, Error> {
        self.registry.open(from_json(self.options(changes).into())?).await
    }
}

/// Adds to the list at `path`, which is made if need be. One of another type is left for the check to name.
pub fn extend(options: &mut Map<String, Value>, path: &[&str], items: impl IntoIterator<Item = String>) {
    let mut items = items.into_iter().peekable();
    let (Some(_), Some((name, rest))) = (items.peek(), path.split_first()) else { return };
    match options.entry(*name).or_insert(if rest.is_empty() { json!([]) } else { json!({}) }) {
        Value::Array(list) => list.extend(items.map(Value::from)),
        Value::Object(table) => extend(table, rest, items.collect::<Vec<_>>()),
        _ => {}
    }
}

/// Tables merge, key by key. Anything else replaces.
pub fn layer(base: &mut Map<String, Value>, top: Map<String, Value>) {
    for (name, value) in top {
        match (base.entry(name).or_insert(Value::Null), value) {
            (Value::Object(base), Value::Object(top)) => layer(base, top),
            (base, value) => *base = value,
        }
    }
}

pub fn from_json<T: DeserializeOwned>(json: Value) -> Result<T, Error> {
    serde_path_to_error::deserialize(json).map_err(Error::invalid)
}
