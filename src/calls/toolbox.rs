//! A session's tools, checked and ready: their schemas compiled, and their names resolved.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde_json::Value;

use super::arguments::without_rich_values;
use super::names::{FIXED, check_bare, nearest};
use super::schema::Schema;
use super::search::SearchTerms;
use super::shape::SeenResults;
use crate::api::error::Error;
use crate::api::json::RawJson;
use crate::api::language::{Language, identifier};
use crate::api::tool::{Tool, ToolError, ToolErrorKind, ToolSpec};
use crate::kernel::calls::ToolNames;

pub(super) const MAX_NAME_BYTES: usize = 256;

/// An MCP server, whose tools may change.
pub(crate) trait Source: Send + Sync {
    /// Returns the server's tools. The `Arc` stays the same until they change.
    fn offer(&self) -> Arc<Offer>;

    /// Starts a failed server again in the background, and says whether that might help.
    fn retry(&self) -> bool {
        false
    }
}

/// What a server offers a session at one time.
#[derive(Default)]
pub(crate) struct Offer {
    pub(super) server: String,
    pub(super) entries: Vec<Entry>,
    /// What the server says of itself.
    pub(super) instructions: Option<String>,
    /// Why some of its tools are left out.
    pub(super) flaws: Vec<String>,
    /// Why all are.
    pub(super) failure: Option<String>,
    /// They may yet come, so no outcome has a note of it.
    pub(super) is_starting: bool,
}

impl Offer {
    #[cfg(feature = "mcp")]
    pub(super) fn left_out(server: &str, reason: &str) -> Self {
        Self { server: server.into(), failure: Some(reason.into()), ..Self::default() }
    }

    fn notes(&self) -> impl Iterator<Item = String> {
        let server = &self.server;
        let failure = self.failure.iter().map(move |why| format!("The MCP server `{server:.80}` is left out: {why}"));
        let flaws = self
            .flaws
            .iter()
            .map(move |why| format!("The MCP server `{server:.80}` has tools that are left out: {why}"));
        failure.chain(flaws)
    }
}

impl Source for Arc<Offer> {
    fn offer(&self) -> Self {
        self.clone()
    }
}

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) spec: ToolSpec,
    pub(super) tool: Arc<dyn Tool>,
    schema: Option<Arc<Schema>>,
    is_own: bool,
    /// Its path under `tools`, unless it can only be called by name.
    pub(super) attribute: Option<String>,
    pub(super) terms: OnceLock<SearchTerms>,
    pub(super) seen: Arc<SeenResults>,
}

#[derive(Default)]
pub(crate) struct Toolbox {
    /// The host's own come first.
    pub(super) entries: Vec<Arc<Entry>>,
    by_name: HashMap<String, usize>,
    by_attribute: HashMap<String, usize>,
    pub(crate) tool_names: Arc<ToolNames>,
    own: Vec<Entry>,
    pub(crate) sources: Vec<Arc<dyn Source>>,
    /// One for each source.
    pub(super) offers: Vec<Arc<Offer>>,
    /// What is left out, and why.
    pub(super) notes: Vec<String>,
    newer: Mutex<Option<Arc<Self>>>,
}

impl Toolbox {
    pub(crate) fn new(
        tools: impl IntoIterator<Item = Arc<dyn Tool>>,
        sources: Vec<Arc<dyn Source>>,
        finishers: &[String],
    ) -> Result<Self, Error> {
        Self::of(tools.into_iter().map(Entry::own).collect::<Result<_, _>>()?, sources, finishers)
    }

    fn of(own: Vec<Entry>, sources: Vec<Arc<dyn Source>>, finishers: &[String]) -> Result<Self, Error> {
        let mut names = BTreeSet::new();
        if let Some(entry) = own.iter().find(|entry| !names.insert(&entry.spec.name)) {
            return Err(Error::invalid(format!("two tools are named `{}`; rename one", entry.spec.name)));
        }
        let bare = bare_names(&own, finishers)?;
        Ok(Self::assemble(own, sources, bare))
    }

    fn assemble(own: Vec<Entry>, sources: Vec<Arc<dyn Source>>, mut tool_names: ToolNames) -> Self {
        let offers: Vec<_> = sources.iter().map(|source| source.offer()).collect();
        let mut notes: Vec<_> =
            offers.iter().filter(|offer| !offer.is_starting).flat_map(|offer| offer.notes()).collect();
        let mut entries = Vec::new();
        let mut by_name = HashMap::new();
        let mut claims = BTreeMap::<_, Vec<_>>::new();
        for entry in own.iter().chain(offers.iter().flat_map(|offer| &offer.entries)) {
            if by_name.contains_key(&entry.spec.name) {
                notes.push(format!("The MCP tool `{}` is left out: another tool has that name.", entry.spec.name));
                continue;
            }
            by_name.insert(entry.spec.name.clone(), entries.len());
            claims.entry(entry.attribute.clone()).or_default().push(entries.len());
            entries.push(Entry { attribute: None, ..entry.clone() });
        }
        let mut by_attribute = HashMap::new();
        for (path, claimants) in claims.into_iter().filter_map(|(path, claimants)| Some((path?, claimants))) {
            // Of `a-b` and `a_b`, the one that is spelled so. Of `a-b` and `a.b`, neither.
            if let Some(&index) =
                claimants.iter().find(|&&index| claimants.len() == 1 || entries[index].spec.name == path)
            {
                entries[index].attribute = Some(path.clone());
                by_attribute.insert(path, index);
            }
        }
        tool_names.attributes = entries.iter().filter_map(|entry| entry.attribute.clone()).collect();
        let entries = entries.into_iter().map(Arc::new).collect();
        let mut toolbox = Self { entries, by_name, by_attribute, own, sources, offers, notes, ..Self::default() };
        tool_names.sync = toolbox.ways_to_own(|spec| spec.sync);
        tool_names.own = toolbox.ways_to_own(|_| true);
        toolbox.tool_names = Arc::new(tool_names);
        toolbox
    }

    /// The calls that lead to some of the host's own tools.
    fn ways_to_own(&self, is_wanted: fn(&ToolSpec) -> bool) -> Vec<String> {
        let mut ways = BTreeSet::new();
        for entry in self.entries[..self.own.len()].iter().filter(|entry| is_wanted(&entry.spec)) {
            for name in [&entry.spec.name].into_iter().chain(&entry.attribute) {
                let leads_here =
                    |is_attribute| self.find(name, is_attribute).is_some_and(|found| Arc::ptr_eq(found, entry));
                ways.extend(leads_here(false).then(|| format!("name {name}")));
                ways.extend(leads_here(true).then(|| format!("attribute {name}")));
            }
        }
        ways.into_iter().collect()
    }

    /// Returns a toolbox with these host tools added.
    pub(crate) fn with(&self, tools: impl IntoIterator<Item = Arc<dyn Tool>>) -> Result<Self, Error> {
        let own = self.own.iter().cloned().map(Ok).chain(tools.into_iter().map(Entry::own));
        Self::of(own.collect::<Result<_, _>>()?, self.sources.clone(), &self.tool_names.finishers)
    }

    fn is_current(&self) -> bool {
        self.sources.iter().zip(&self.offers).all(|(source, offer)| Arc::ptr_eq(&source.offer(), offer))
    }

    /// Returns a toolbox with the tools that the servers offer now.
    pub(crate) fn current(self: &Arc<Self>) -> Arc<Self> {
        if self.is_current() {
            return self.clone();
        }
        let mut newer = self.newer.lock();
        newer.take_if(|newer| !newer.is_current());
        let assemble = || Self::assemble(self.own.clone(), self.sources.clone(), ToolNames::clone(&self.tool_names));
        newer.get_or_insert_with(|| Arc::new(assemble())).clone()
    }

    pub(super) fn server(&self, name: &str) -> Option<&Offer> {
        self.offers.iter().map(|offer| &**offer).find(|offer| offer.server == name || identifier(&offer.server) == name)
    }

    /// The servers whose tools are not known yet, as cells name them.
    pub(crate) fn starting(&self) -> Vec<String> {
        self.offers.iter().filter(|offer| offer.is_starting).map(|offer| identifier(&offer.server)).collect()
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
        let server = name.match_indices('.').find_map(|(dot, _)| self.server(&name[..dot])).or(self.server(name));
        if let Some(server) = server.filter(|server| server.failure.is_some()) {
            let note = server.notes().next().unwrap_or_default();
            let mut sources = self.sources.iter().zip(&self.offers);
            let is_retried = sources.any(|(source, offer)| offer.server == server.server && source.retry());
            let then = if is_retried { "\nIt is being tried again, and its tools appear if it starts." } else { "" };
            return ToolError::of(ToolErrorKind::UnknownTool, format!("`{name:.200}` can't be called. {note}{then}"));
        }
        let near = nearest(name, self.entries.iter().map(|entry| &*entry.spec.name));
        let cure = if near.is_empty() {
            "this session has no tools".into()
        } else {
            format!("the nearest are {}; tools.search(text) finds more", near.join(", "))
        };
        ToolError::of(ToolErrorKind::UnknownTool, format!("no tool is named `{name:.200}`; {cure}"))
    }
}

/// Checks the names that are not under `tools`.
fn bare_names(entries: &[Entry], finishers: &[String]) -> Result<ToolNames, Error> {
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
    Ok(ToolNames { globals, finishers: finishers.to_vec(), ..ToolNames::default() })
}

impl Entry {
    fn new(path: &[&str], spec: ToolSpec, schema: Option<Arc<Schema>>, tool: Arc<dyn Tool>) -> Self {
        let path: Vec<_> = path.iter().map(|part| identifier(part)).collect();
        let attribute = (!FIXED.contains(&&*path[0])).then(|| path.join("."));
        Self { spec, tool, schema, is_own: path.len() == 1, attribute, terms: OnceLock::new(), seen: Arc::default() }
    }

    #[cfg(feature = "mcp")]
    pub(super) fn served(server: &str, mut spec: ToolSpec, schema: Option<Arc<Schema>>, tool: Arc<dyn Tool>) -> Self {
        let name = std::mem::take(&mut spec.name);
        spec.name = format!("{server}.{name}");
        Self::new(&[server, &name], spec, schema, tool)
    }

    /// A flaw in the host's own tool is an error, since the host can fix it.
    fn own(tool: Arc<dyn Tool>) -> Result<Self, Error> {
        let spec = tool.spec();
        if spec.name.is_empty() || spec.name.len() > MAX_NAME_BYTES {
            return Err(Error::invalid(format!(
                "a tool's name has 1 to {MAX_NAME_BYTES} bytes, and `{:.80}` does not",
                spec.name
            )));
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
        Ok(Self::new(&[&spec.name.clone()], spec, schema.map(Arc::new), tool))
    }

    /// What is wrong with `args`, if anything. Its time grows with their size.
    pub(super) fn faults(&self, args: &RawJson, rich_mark: Option<&str>) -> Option<String> {
        let schema = self.schema.as_ref()?;
        // A server's tool would get a rich value as the list that it is.
        match rich_mark.filter(|mark| self.is_own && args.as_str().contains(mark)) {
            Some(mark) => schema.faults(&without_rich_values(args, mark)),
            None => schema.faults(args),
        }
    }

    pub(super) fn signature(&self, language: &Language) -> String {
        (language.signature)(&self.spec, self.attribute.as_deref())
    }
}
