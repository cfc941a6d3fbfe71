//! Which kernel a name means in one session: built in, registered, configured, behind a bridge, or an alias.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::api::error::{Error, ErrorKind};
use crate::api::language::Language;
use crate::api::options::Env;
use crate::config::Config;
use crate::kernel::{Capability, Kernel, Launch, find_on_path};
use crate::lang::{self, BRIDGES, KERNELS, bridge_of};
use crate::output::Output;

/// How many kernels behind bridges a session can use without naming them in its options.
const MAX_FOUND: usize = 16;

/// Kernels that a host has registered, under lower-case names.
pub(super) type Registered = Vec<(String, Arc<dyn Kernel>)>;

/// One kernel of a session, with its share of the options.
#[derive(Clone)]
pub(super) struct Entry {
    pub(super) name: String,
    pub(super) kernel: Arc<dyn Kernel>,
    pub(super) language: Language,
    pub(super) is_built_in: bool,
    pub(super) prelude: Vec<Prelude>,
    command: Option<Vec<String>>,
    env: Env,
}

impl Entry {
    fn new(name: &str, registered: &Registered, config: &Config) -> Option<Self> {
        let custom = registered.iter().rfind(|(known, _)| known == name).map(|(_, kernel)| kernel.clone());
        let built_in = KERNELS.iter().find(|kernel| kernel.name == name && custom.is_none());
        let bridged = || bridge_of(name).map(|(bridge, rest)| (bridge.make)(rest, config));
        let kernel = custom.or_else(|| Some((built_in?.make)(&config.options))).or_else(bridged)?;
        Some(Self {
            name: name.to_owned(),
            language: kernel.describe_language().unwrap_or_else(|| lang::find(kernel.language()).clone()),
            kernel,
            is_built_in: built_in.is_some(),
            prelude: Vec::new(),
            command: None,
            env: config.workspace.env.clone(),
        })
    }

    pub(super) fn has(&self, capability: Capability) -> bool {
        self.kernel.capabilities().contains(&capability)
    }

    /// Whether it takes `globals`, and `state_dir` can keep it.
    pub(super) fn can_resume(&self) -> bool {
        self.has(Capability::Variables) || self.has(Capability::Resume)
    }

    pub(super) fn launch(&self, config: &Arc<Config>, output: Output) -> Launch {
        let mut env = self.env.clone();
        env.extend(config.workspace.private_env().into_iter().map(|(name, value)| (name, Some(value))));
        Launch {
            config: config.clone(),
            command: self.command.clone(),
            env,
            output,
            is_private: false,
            copied_folder: None,
            is_for_saving: false,
        }
    }
}

/// Code that each new instance of a kernel runs.
#[derive(Clone)]
pub(super) struct Prelude {
    /// The option that asked for it.
    pub(super) option: &'static str,
    /// In lower case, as it was given.
    name: String,
    language: String,
    pub(super) code: String,
}

impl Prelude {
    pub(super) fn is_typescript(&self) -> bool {
        means_typescript(&self.name)
    }

    /// Returns whether it was for that kernel.
    fn add_to(&self, entry: &mut Entry) -> bool {
        let is_meant = entry.kernel.language().eq_ignore_ascii_case(&self.language) || entry.name == self.name;
        entry.prelude.extend(is_meant.then(|| self.clone()));
        is_meant
    }
}

#[derive(Clone)]
pub(super) struct Catalog {
    /// The kernels that are known when the session opens.
    pub(super) entries: Vec<Entry>,
    /// The kernels found through bridges, each added at its first use. Their indices follow those of `entries`.
    found: Arc<[OnceLock<Box<Entry>>; MAX_FOUND]>,
    /// Each piece of `prelude`, for those.
    preludes: Vec<Prelude>,
    /// The names of those that `enabled_kernels` leaves out.
    disabled: Vec<String>,
    config: Arc<Config>,
    /// An alias of several kernels is resolved once, so that it means one for the session's whole life.
    chosen: Arc<Mutex<BTreeMap<String, &'static str>>>,
}

impl Catalog {
    pub(super) fn new(registered: &Registered, config: &Arc<Config>) -> Result<Self, Error> {
        let make = |name: &str| Entry::new(name, registered, config);
        let mut catalog = Self {
            entries: Vec::new(),
            found: Arc::default(),
            preludes: Vec::new(),
            disabled: Vec::new(),
            config: config.clone(),
            chosen: Arc::default(),
        };
        let names = KERNELS.iter().map(|kernel| kernel.name).chain(registered.iter().map(|(name, _)| &**name));
        for entry in names.filter_map(make) {
            catalog.put(entry);
        }
        let drivers = catalog.names();
        let named = config.options.enabled_kernels.iter().flatten().chain(config.options.prelude.keys());
        let named = named.map(|name| name.trim().to_lowercase()).filter(|name| bridge_of(name).is_some());
        for entry in named.filter_map(|name| make(&name)) {
            catalog.put(entry);
        }
        for (name, changes) in &config.options.kernels {
            let name = name.to_lowercase();
            let driver = changes.driver.as_ref().map_or_else(|| name.clone(), |driver| driver.to_lowercase());
            let Some(mut entry) = make(&driver).or_else(|| make(unalias(&driver))) else {
                return Err(Error::invalid(format!(
                    "kernels.{name}: `{driver}` is no known kernel; set `driver` to one of {drivers}"
                )));
            };
            if changes.driver.is_some() && unalias(&name) != entry.name {
                entry.name = name;
            }
            entry.command = changes.command.as_ref().map(|command| command.words().to_vec());
            entry.env.extend(changes.env.clone());
            catalog.put(entry);
        }
        if !config.options.preload.is_empty() {
            let names = serde_json::json!(config.options.preload);
            // It binds no name, and is quick where a template has imported them.
            catalog.add_prelude("preload", "python", &format!("any(__import__(name) is None for name in {names});"))?;
        }
        for (language, code) in &config.options.prelude {
            catalog.add_prelude("prelude", language, code)?;
        }
        if let Some(names) = &config.options.enabled_kernels {
            catalog.keep_only(names)?;
        }
        Ok(catalog)
    }

    /// The language may go by an alias, such as `js`.
    fn add_prelude(&mut self, option: &'static str, given: &str, code: &str) -> Result<(), Error> {
        let name = given.to_lowercase();
        let language = meanings(&name).next().and_then(|kernel| self.position(kernel));
        let language = language.map_or(name.clone(), |index| self.entries[index].kernel.language().to_lowercase());
        let prelude = Prelude { option, name, language, code: code.into() };
        if self.entries.iter_mut().map(|entry| usize::from(prelude.add_to(entry))).sum::<usize>() == 0 {
            return Err(Error::invalid(format!(
                "{option}: no kernel has the language `{given:.80}`; use one such as python or javascript"
            )));
        }
        self.preludes.push(prelude);
        Ok(())
    }

    fn keep_only(&mut self, names: &[String]) -> Result<(), Error> {
        if names.is_empty() {
            return Err(Error::invalid(format!("enabled_kernels: no cell could run; name some of {}", self.names())));
        }
        let mut enabled = Vec::new();
        for name in names {
            let index =
                self.resolve(name.trim()).map_err(|error| Error::invalid(format!("enabled_kernels: {error}")))?;
            enabled.push(self.entries[index].name.clone());
        }
        self.disabled =
            self.entries.extract_if(.., |entry| !enabled.contains(&entry.name)).map(|entry| entry.name).collect();
        Ok(())
    }

    pub(super) fn is_disabled(&self, lang: &str) -> bool {
        let name = lang.to_lowercase();
        let is_closed = self.config.options.enabled_kernels.is_some();
        (is_closed && bridge_of(&name).is_some() && self.position(&name).is_none())
            || self.disabled.iter().any(|disabled| *disabled == name || meanings(&name).any(|meant| meant == disabled))
    }

    fn put(&mut self, entry: Entry) {
        match self.position(&entry.name) {
            Some(index) => self.entries[index] = entry,
            None => self.entries.push(entry),
        }
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.entries.iter().position(|entry| entry.name == name)
    }

    fn names(&self) -> String {
        self.entries.iter().map(|entry| &*entry.name).collect::<Vec<_>>().join(", ")
    }

    /// The index of the kernel that `lang` means.
    pub(super) fn resolve(&self, lang: &str) -> Result<usize, Error> {
        let name = lang.to_lowercase();
        if self.position(&name).is_none() && bridge_of(&name).is_some() && !self.is_disabled(&name) {
            return self.find(&name);
        }
        self.position(&name).or_else(|| self.position(self.choose(&name)?)).ok_or_else(|| {
            let enabled = KERNELS.iter().filter(|kernel| self.position(kernel.name).is_some());
            let mut aliases: Vec<_> = enabled.flat_map(|kernel| kernel.aliases).copied().collect();
            aliases.dedup();
            let aliases = if aliases.is_empty() { String::new() } else { format!(" (or {})", aliases.join(", ")) };
            let fault = if self.is_disabled(lang) { "enabled kernel" } else { "kernel" };
            let message = format!("no {fault} is named `{lang:.80}`; use one of {}{aliases}", self.names());
            Error::new(ErrorKind::UnknownKernel, message)
        })
    }

    pub(super) fn entry(&self, lang: &str) -> Result<&Entry, Error> {
        Ok(self.at(self.resolve(lang)?))
    }

    /// The index is one that [`resolve`](Self::resolve) gave.
    pub(super) fn at(&self, index: usize) -> &Entry {
        self.all().nth(index).unwrap_or(&self.entries[0])
    }

    /// Each entry so far, in the order of their indices.
    pub(super) fn all(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().chain(self.found.iter().map_while(|slot| slot.get().map(|entry| &**entry)))
    }

    /// No index reaches this.
    pub(super) fn capacity(&self) -> usize {
        self.entries.len() + MAX_FOUND
    }

    /// The names of the kernels behind bridges that a cell could use. It blocks briefly.
    fn installed(&self) -> Vec<String> {
        let bridges = BRIDGES.iter().filter(|_| self.config.options.enabled_kernels.is_none());
        let names = |bridge: &'static &lang::Bridge| {
            (bridge.list)(&self.config).into_iter().map(|name| format!("{}{name}", bridge.prefix))
        };
        bridges.flat_map(names).collect()
    }

    /// Entries for those that the options don't name, which are only to be listed. It blocks briefly.
    pub(super) fn unnamed(&self) -> Vec<Entry> {
        let names = self.installed().into_iter().filter(|name| self.position(name).is_none());
        names.filter_map(|name| Entry::new(&name, &Vec::new(), &self.config)).collect()
    }

    /// Gives a kernel behind a bridge its index, at its first use.
    fn find(&self, name: &str) -> Result<usize, Error> {
        if let Some(index) = self.all().position(|entry| entry.name == name) {
            return Ok(index);
        }
        let installed = self.installed();
        let entry = Entry::new(name, &Vec::new(), &self.config).filter(|_| installed.iter().any(|known| known == name));
        let Some(mut entry) = entry else {
            let cure =
                if installed.is_empty() { String::new() } else { format!(", or use one of {}", installed.join(", ")) };
            let message = format!("no kernel is installed as `{name:.80}`; install it{cure:.2000}");
            return Err(Error::new(ErrorKind::UnknownKernel, message));
        };
        for prelude in &self.preludes {
            prelude.add_to(&mut entry);
        }
        let place = self.found.iter().position(|slot| slot.get_or_init(|| Box::new(entry.clone())).name == name);
        place.map(|place| self.entries.len() + place).ok_or_else(|| {
            let message =
                format!("this session has used {MAX_FOUND} installed kernels; name more in the `kernels` option");
            Error::new(ErrorKind::TooMany, message)
        })
    }

    fn choose(&self, alias: &str) -> Option<&'static str> {
        let first = meanings(alias).next()?;
        if meanings(alias).count() == 1 {
            return Some(first);
        }
        let is_present = |name: &&str| {
            self.entries.iter().filter(|entry| entry.name == *name).any(|entry| {
                let program = entry.command.as_ref().map_or(*name, |command| &command[0]);
                find_on_path(program, &entry.env, &self.config.workspace.cwd).is_some()
            })
        };
        Some(
            self.chosen.lock().entry(alias.into()).or_insert_with(|| meanings(alias).find(is_present).unwrap_or(first)),
        )
    }
}

/// The built-in kernels that have this alias.
fn meanings(alias: &str) -> impl Iterator<Item = &'static str> {
    KERNELS.iter().filter(move |kernel| kernel.aliases.contains(&alias)).map(|kernel| kernel.name)
}

/// The kernel that `name` is the alias of, if there is just one.
pub(super) fn unalias(name: &str) -> &str {
    meanings(name).next().filter(|_| meanings(name).count() == 1).unwrap_or(name)
}

pub(super) fn means_typescript(lang: &str) -> bool {
    KERNELS.iter().flat_map(|kernel| kernel.typescript_aliases).any(|alias| alias.eq_ignore_ascii_case(lang))
}
