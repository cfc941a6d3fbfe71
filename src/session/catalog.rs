//! Which kernel a name means in one session: built in, registered, configured, or an alias.

use std::sync::{Arc, OnceLock};

use crate::api::error::{Error, ErrorKind};
use crate::api::options::{Env, Options};
use crate::kernel::driver::{ProcessKernel, find_on_path};
use crate::kernel::{Kernel, Launch};
use crate::lang::javascript::quickjs::QuickJs;
use crate::output::Output;

const BUILT_IN: [&str; 4] = ["quickjs", "python", "node", "bun"];
const TYPESCRIPT: [&str; 2] = ["ts", "typescript"];
const SYSTEM_JS: &str = "system-js";
const ALIASES: [(&str, &str); 7] = [
    ("js", "quickjs"),
    ("javascript", "quickjs"),
    ("ts", "quickjs"),
    ("typescript", "quickjs"),
    ("py", "python"),
    ("python3", "python"),
    ("nodejs", "node"),
];

/// Kernels that a host has registered, under lower-case names.
pub(crate) type Registered = Vec<(String, Arc<dyn Kernel>)>;

/// One kernel of a session, with its share of the options.
#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) name: String,
    pub(crate) kernel: Arc<dyn Kernel>,
    command: Option<Vec<String>>,
    env: Env,
}

impl Entry {
    pub(crate) fn launch(&self, options: &Arc<Options>, output: Output) -> Launch {
        let mut env = self.env.clone();
        env.extend(options.private_env().into_iter().map(|(name, value)| (name, Some(value))));
        Launch { options: options.clone(), command: self.command.clone(), env, output, is_private: false }
    }
}

#[derive(Clone)]
pub(crate) struct Catalog {
    pub(crate) entries: Vec<Entry>,
    /// The names of those that `enabled_kernels` leaves out.
    disabled: Vec<String>,
    options: Arc<Options>,
    /// Chosen once, so that the name means one kernel for the session's whole life.
    system_js: OnceLock<&'static str>,
}

impl Catalog {
    pub(crate) fn new(registered: &Registered, options: &Arc<Options>) -> Result<Self, Error> {
        let make = |name: &str| {
            let custom = registered.iter().rfind(|(known, _)| known == name).map(|(_, kernel)| kernel.clone());
            let kernel = custom.or_else(|| built_in(name, options))?;
            Some(Entry { name: name.to_owned(), kernel, command: None, env: options.env.clone() })
        };
        let mut catalog =
            Self { entries: Vec::new(), disabled: Vec::new(), options: options.clone(), system_js: OnceLock::new() };
        for entry in BUILT_IN.into_iter().chain(registered.iter().map(|(name, _)| &**name)).filter_map(make) {
            catalog.put(entry);
        }
        let drivers = catalog.names();
        for (name, changes) in &options.kernels {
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
        if let Some(names) = &options.enabled_kernels {
            catalog.keep_only(names)?;
        }
        Ok(catalog)
    }

    fn keep_only(&mut self, names: &[String]) -> Result<(), Error> {
        if names.is_empty() {
            return Err(Error::invalid(format!("enabled_kernels: no cell could run; name some of {}", self.names())));
        }
        let mut enabled = Vec::new();
        for name in names {
            let (index, _) =
                self.resolve(name.trim()).map_err(|error| Error::invalid(format!("enabled_kernels: {error}")))?;
            enabled.push(self.entries[index].name.clone());
        }
        self.disabled =
            self.entries.extract_if(.., |entry| !enabled.contains(&entry.name)).map(|entry| entry.name).collect();
        Ok(())
    }

    pub(crate) fn is_disabled(&self, lang: &str) -> bool {
        let name = lang.to_lowercase();
        let meant = if name == SYSTEM_JS { "node" } else { unalias(&name) };
        self.disabled.iter().any(|disabled| *disabled == name || disabled == meant)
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

    /// The index of the kernel that `lang` means, and whether that name asks for TypeScript.
    pub(crate) fn resolve(&self, lang: &str) -> Result<(usize, bool), Error> {
        let name = lang.to_lowercase();
        let meant = || if name == SYSTEM_JS { self.system_js() } else { unalias(&name) };
        let Some(index) = self.position(&name).or_else(|| self.position(meant())) else {
            let aliases = ALIASES.into_iter().chain([(SYSTEM_JS, "node"), (SYSTEM_JS, "bun")]);
            let mut aliases: Vec<_> =
                aliases.filter(|(_, kernel)| self.position(kernel).is_some()).map(|(alias, _)| alias).collect();
            aliases.dedup();
            let aliases = if aliases.is_empty() { String::new() } else { format!(" (or {})", aliases.join(", ")) };
            let fault = if self.is_disabled(lang) { "enabled kernel" } else { "kernel" };
            return Err(Error::new(
                ErrorKind::UnknownKernel,
                format!("no {fault} is named `{lang:.80}`; use one of {}{aliases}", self.names()),
            ));
        };
        Ok((index, TYPESCRIPT.contains(&&*name)))
    }

    fn system_js(&self) -> &'static str {
        let present = |name: &&str| {
            self.entries.iter().filter(|entry| entry.name == *name).any(|entry| {
                let program = entry.command.as_ref().map_or(*name, |command| &command[0]);
                find_on_path(program, &entry.env, self.options.cwd.as_deref()).is_some()
            })
        };
        self.system_js.get_or_init(|| ["node", "bun"].into_iter().find(present).unwrap_or("node"))
    }
}

fn unalias(name: &str) -> &str {
    ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, kernel)| kernel)
}

fn built_in(name: &str, options: &Options) -> Option<Arc<dyn Kernel>> {
    Some(match name {
        "quickjs" if options.out_of_process => Arc::new(ProcessKernel::quickjs()),
        "quickjs" => Arc::new(QuickJs),
        "python" => Arc::new(ProcessKernel::python()),
        "node" => Arc::new(ProcessKernel::node()),
        "bun" => Arc::new(ProcessKernel::bun()),
        _ => return None,
    })
}
