//! A session's tools, checked and ready: their schemas compiled, and their names resolved.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde_json::Value;

use super::names::{FIXED, check_bare, nearest};
use super::schema::Schema;
use crate::api::error::Error;
use crate::api::json::RawJson;
use crate::api::language::{Language, identifier};
use crate::api::tool::{Tool, ToolError, ToolErrorKind, ToolSpec};
use crate::kernel::calls::ToolNames;

const MAX_NAME_BYTES: usize = 256;

/// A tool, and the MCP server under whose name it goes.
pub(crate) type Offer = (Option<String>, Arc<dyn Tool>);

pub(super) struct Entry {
    pub(super) spec: ToolSpec,
    pub(super) tool: Arc<dyn Tool>,
    server: Option<String>,
    schema: Option<Schema>,
    /// Its path under `tools`, unless it can only be called by name.
    pub(super) attribute: Option<String>,
}

#[derive(Default)]
pub(crate) struct Toolbox {
    pub(super) entries: Vec<Arc<Entry>>,
    by_name: HashMap<String, usize>,
    by_attribute: HashMap<String, usize>,
    pub(crate) tool_names: Arc<ToolNames>,
}

impl Toolbox {
    pub(crate) fn new(offers: Vec<Offer>, finishers: &[String]) -> Result<Self, Error> {
        let mut entries = offers.into_iter().map(Entry::new).collect::<Result<Vec<_>, _>>()?;
        let mut toolbox = Self::default();
        let mut claims = BTreeMap::<_, Vec<_>>::new();
        for (index, entry) in entries.iter_mut().enumerate() {
            if toolbox.by_name.insert(entry.spec.name.clone(), index).is_some() {
                return Err(Error::invalid(format!("two tools are named `{}`; rename one", entry.spec.name)));
            }
            claims.entry(entry.attribute.take()).or_default().push(index);
        }
        for (path, claimants) in claims.into_iter().filter_map(|(path, claimants)| Some((path?, claimants))) {
            // Of `a-b` and `a_b`, the one that is spelled so. Of `a-b` and `a.b`, neither.
            if let Some(&index) =
                claimants.iter().find(|&&index| claimants.len() == 1 || entries[index].spec.name == path)
            {
                entries[index].attribute = Some(path.clone());
                toolbox.by_attribute.insert(path, index);
            }
        }
        toolbox.tool_names = Arc::new(tool_names(&entries, finishers)?);
        toolbox.entries = entries.into_iter().map(Arc::new).collect();
        Ok(toolbox)
    }

    /// The MCP servers' tools, which outlast a change of the others.
    pub(crate) fn served(&self) -> impl Iterator<Item = Offer> {
        self.entries
            .iter()
            .filter(|entry| entry.server.is_some())
            .map(|entry| (entry.server.clone(), entry.tool.clone()))
    }

    pub(crate) fn specs(&self) -> Vec<ToolSpec> {
        self.entries.iter().map(|entry| entry.spec.clone()).collect()
    }

    /// Finds a tool by its name or its attribute, the one that the caller used first.
    pub(super) fn find(&self, name: &str, is_attribute: bool) -> Option<&Arc<Entry>> {
        let named = self.by_name.get(name);
        let attribute = self.by_attribute.get(name);
        if is_attribute { attribute.or(named) } else { named.or(attribute) }.map(|&index| &self.entries[index])
    }

    pub(super) fn unknown(&self, name: &str) -> ToolError {
        let near = nearest(name, self.entries.iter().map(|entry| &*entry.spec.name));
        let cure = if near.is_empty() {
            "this session has no tools".into()
        } else {
            format!("the nearest are {}; tools.search(text) finds more", near.join(", "))
        };
        ToolError::of(ToolErrorKind::UnknownTool, format!("no tool is named `{name:.200}`; {cure}"))
    }
}

fn tool_names(entries: &[Entry], finishers: &[String]) -> Result<ToolNames, Error> {
    let globals: Vec<_> = entries
        .iter()
        .filter(|entry| entry.spec.global)
        .map(|entry| (identifier(&entry.spec.name), entry.spec.name.clone()))
        .collect();
    let mut taken = BTreeSet::new();
    for (role, name) in
        globals.iter().map(|(name, _)| ("global tool", name)).chain(finishers.iter().map(|name| ("finisher", name)))
    {
        check_bare(role, name)?;
        if name.is_empty() || *name != identifier(name) || !taken.insert(name) {
            return Err(Error::invalid(format!(
                "the {role} `{name}` must be an identifier that no other global tool or finisher has"
            )));
        }
    }
    let attributes = entries.iter().filter_map(|entry| entry.attribute.clone()).collect();
    Ok(ToolNames { attributes, globals, finishers: finishers.to_vec() })
}

impl Entry {
    fn new((server, tool): Offer) -> Result<Self, Error> {
        let mut spec = tool.spec();
        if spec.name.is_empty() || spec.name.len() > MAX_NAME_BYTES {
            return Err(Error::invalid(format!(
                "a tool's name has 1 to {MAX_NAME_BYTES} bytes, and `{:.80}` does not",
                spec.name
            )));
        }
        let path: Vec<_> = server.iter().chain([&spec.name]).map(|part| identifier(part)).collect();
        if let Some(server) = &server {
            spec.name = format!("{server}.{}", spec.name);
        }
        let compile = |field, schema: &Option<Value>| {
            let built = schema.as_ref().map(Schema::new).transpose();
            built.map_err(|cause| {
                let name = &spec.name;
                Error::invalid(format!("the {field} of `{name}` can't be used: {cause:.500}; give a JSON Schema whose every `$ref` is inside it"))
            })
        };
        compile("output_schema", &spec.output_schema)?;
        let schema = compile("input_schema", &spec.input_schema)?;
        Ok(Self { attribute: (!FIXED.contains(&&*path[0])).then(|| path.join(".")), spec, tool, server, schema })
    }

    /// What is wrong with `args`, if anything. Its time grows with their size.
    pub(super) fn faults(&self, args: &RawJson) -> Option<String> {
        self.schema.as_ref()?.faults(args)
    }

    pub(super) fn signature(&self, language: &Language) -> String {
        (language.signature)(&self.spec, self.attribute.as_deref())
    }
}
