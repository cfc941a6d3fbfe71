//! Which kernel a name means in one session: built in, registered, configured, or an alias.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::api::error::{Error, ErrorKind};
use crate::api::language::Language;
use crate::api::options::Env;
use crate::config::Config;
use crate::kernel::{Capability, Kernel, Launch, find_on_path};
use crate::lang::{self, Download, KERNELS};
use crate::output::Output;

/// Kernels that a host has registered, under lower-case names.
pub(super) type Registered = Vec<(String, Arc<dyn Kernel>)>;

/// One kernel of a session, with its share of the options.
#[derive(Clone)]
pub(super) struct Entry {
    pub(super) name: String,
    pub(super) kernel: Arc<dyn Kernel>,
    pub(super) language: Language,
    pub(super) download: Option<Download>,
    pub(super) is_built_in: bool,
    /// Each piece of code, and whether it is TypeScript.
    pub(super) prelude: Vec<(String, bool)>,
    command: Option<Vec<String>>,
    env: Env,
}

impl Entry {
    fn new(name: &str, registered: &Registered, config: &Config) -> Option<Self> {
        let custom = registered.iter().rfind(|(known, _)| known == name).map(|(_, kernel)| kernel.clone());
        let built_in = KERNELS.iter().find(|kernel| kernel.name == name && custom.is_none());
        let kernel = custom.or_else(|| Some((built_in?.make)(&config.options)))?;
        Some(Self {
            name: name.to_owned(),
            language: kernel.describe_language().unwrap_or_else(|| lang::find(kernel.language()).clone()),
            kernel,
            download: built_in.and_then(|kernel| kernel.download),
            is_built_in: built_in.is_some(),
            prelude: Vec::new(),
            command: None,
            env: config.env.clone(),
        })
    }

    pub(super) fn has(&self, capability: Capability) -> bool {
        self.kernel.capabilities().contains(&capability)
    }

    pub(super) fn launch(&self, config: &Arc<Config>, output: Output) -> Launch {
        let mut env = self.env.clone();
        env.extend(config.private_env().into_iter().map(|(name, value)| (name, Some(value))));
        Launch {
            config: config.clone(),
            command: self.command.clone(),
            env,
            output,
            is_private: false,
            is_for_saving: false,
        }
    }
}

#[derive(Clone)]
pub(super) struct Catalog {
    pub(super) entries: Vec<Entry>,
    /// The names of those that `enabled_kernels` leaves out.
    disabled: Vec<String>,
    config: Arc<Config>,
    /// An alias of several kernels is resolved once, so that it means one for the session's whole life.
    chosen: Arc<Mutex<BTreeMap<String, &'static str>>>,
}

impl Catalog {
    pub(super) fn new(registered: &Registered, config: &Arc<Config>) -> Result<Self, Error> {
        let make = |name: &str| Entry::new(name, registered, config);
        let mut catalog =
            Self { entries: Vec::new(), disabled: Vec::new(), config: config.clone(), chosen: Arc::default() };
        let names = KERNELS.iter().map(|kernel| kernel.name).chain(registered.iter().map(|(name, _)| &**name));
        for entry in names.filter_map(make) {
            catalog.put(entry);
        }
        let drivers = catalog.names();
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
            entry.command.clone_from(&changes.command);
            entry.env.extend(changes.env.clone());
            catalog.put(entry);
        }
        for (language, code) in &config.options.prelude {
            catalog.add_prelude(language, code)?;
        }
        if let Some(names) = &config.options.enabled_kernels {
            catalog.keep_only(names)?;
        }
        Ok(catalog)
    }

    /// The language may go by an alias, such as `js`.
    fn add_prelude(&mut self, given: &str, code: &str) -> Result<(), Error> {
        let name = given.to_lowercase();
        let language = meanings(&name).next().and_then(|kernel| self.position(kernel));
        let language = language.map_or(name.clone(), |index| self.entries[index].kernel.language().to_lowercase());
        let is_meant = |entry: &Entry| entry.kernel.language().eq_ignore_ascii_case(&language) || entry.name == name;
        if !self.entries.iter().any(is_meant) {
            return Err(Error::invalid(format!(
                "prelude: no kernel has the language `{given:.80}`; use one such as python or javascript"
            )));
        }
        for entry in self.entries.iter_mut().filter(|entry| is_meant(entry)) {
            entry.prelude.push((code.into(), means_typescript(&name)));
        }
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
        self.disabled.iter().any(|disabled| *disabled == name || meanings(&name).any(|meant| meant == disabled))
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
        Ok(&self.entries[self.resolve(lang)?])
    }

    fn choose(&self, alias: &str) -> Option<&'static str> {
        let first = meanings(alias).next()?;
        if meanings(alias).count() == 1 {
            return Some(first);
        }
        let is_present = |name: &&str| {
            self.entries.iter().filter(|entry| entry.name == *name).any(|entry| {
                let program = entry.command.as_ref().map_or(*name, |command| &command[0]);
                find_on_path(program, &entry.env, &self.config.cwd).is_some()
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
fn unalias(name: &str) -> &str {
    meanings(name).next().filter(|_| meanings(name).count() == 1).unwrap_or(name)
}

pub(super) fn means_typescript(lang: &str) -> bool {
    KERNELS.iter().flat_map(|kernel| kernel.typescript_aliases).any(|alias| alias.eq_ignore_ascii_case(lang))
}
