//! The registry: the kernels that sessions can use, and how many may run at once.

use std::path::PathBuf;
use std::sync::Arc;

use super::Session;
use super::catalog::{Catalog, Registered};
use super::slots::KernelSlots;
use crate::api::error::{Error, ErrorKind};
use crate::api::language::Language;
use crate::api::options::Options;
use crate::calls::{Dispatcher, Servers, Toolbox};
use crate::config::Config;
use crate::kernel::Kernel;
use crate::lang::bash::names;
use crate::store::Keeping;
use crate::workspace::Templates;

/// Holds the available kernels, and opens sessions. Clones share one limit on running kernels.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), evalcell::Error> {
/// let registry = evalcell::Registry::new().max_kernels(16);
/// let session = registry.open(evalcell::Options::new()).await?;
/// # Ok(()) }
/// ```
#[derive(derive_more::Debug, Clone, Default)]
#[must_use]
#[debug("Registry {{ max_kernels: {}, .. }}", kernel_slots.total)]
pub struct Registry {
    registered: Registered,
    kernel_slots: KernelSlots,
    servers: Servers,
    pub(crate) templates: Templates,
}

impl Registry {
    /// A registry with `quickjs`, `python`, `node`, `bun`, `bash` and the installed Jupyter kernels. Nothing starts yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a kernel, or replaces the one of that name, for sessions opened from now on.
    pub fn register(mut self, name: impl Into<String>, kernel: impl Kernel) -> Self {
        self.registered.push((name.into().to_lowercase(), Arc::new(kernel)));
        self
    }

    /// How many kernels may run at once, in all sessions opened from now on. Default: 1,024.
    pub fn max_kernels(mut self, max_kernels: usize) -> Self {
        self.kernel_slots = KernelSlots::new(max_kernels);
        self
    }

    /// Opens a session on the current tokio runtime, which needs its I/O and time drivers.
    ///
    /// Its methods then work from any thread or executor, for as long as that runtime runs.
    ///
    /// # Errors
    /// [`ErrorKind::InvalidParams`] for a bad option or tool, [`ErrorKind::Io`] if
    /// `call_log` or `state_dir` can't be opened, [`ErrorKind::SessionExists`] if the session of
    /// that name in `state_dir` is open, and [`ErrorKind::StartFailed`] if a required MCP server does not start.
    pub async fn open(&self, mut options: Options) -> Result<Session, Error> {
        let runtime = tokio::runtime::Handle::try_current().map_err(|_| {
            Error::new(ErrorKind::Unsupported, "a session needs a tokio runtime; await `open` inside one")
        })?;
        let tools = std::mem::take(&mut options.tools);
        let templates = self.templates.clone();
        let configure = move || {
            let mut config = Config::new(options)?;
            config.workspace.templates = templates;
            config.redactor = config.redactor.with(&Servers::tokens(&config));
            Ok::<_, Error>(config)
        };
        let mut config = Arc::new(crate::runtime::unblock(configure).await?);
        let is_usable = |name: &&String| Language::built_in().all(|language| (language.is_variable_name)(name));
        if let Some(name) = config.options.globals.keys().find(|name| !is_usable(name)) {
            return Err(Error::invalid(format!(
                "globals: `{name:.80}` can't be a variable in every language; give an identifier that is not reserved"
            )));
        }
        // Other sessions may never start Bash, and hear of it when they do.
        let is_bash = |name: &String| Language::of_kernel(name).is_some_and(|language| language.lang == "bash");
        if config.options.enabled_kernels.iter().flatten().any(is_bash)
            && let Some(name) = config.options.globals.keys().find(|name| names::is_reserved(name))
        {
            return Err(names::reserved_error(name));
        }
        let catalog = Catalog::new(&self.registered, &config)?;
        let keeping = Keeping::open(&config).await?;
        if let Some(home) = keeping.store().and_then(|store| store.home()) {
            Arc::make_mut(&mut config).workspace.set_home(home);
        }
        let dispatcher = Dispatcher::open(config.clone(), self.servers.clone()).await?;
        let redacted = |error: Error| Error::new(error.kind(), config.redactor.of(error.to_string()));
        let sources = self.servers.attach(&config).await.map_err(redacted)?;
        let toolbox = Arc::new(Toolbox::new(tools, sources, &config.options.finishers)?);
        Ok(Session::new(catalog, config, self.kernel_slots.clone(), dispatcher, toolbox, keeping, runtime))
    }

    /// Deletes a closed session from a `state_dir`: its variables, their backups, and its sandbox's home.
    ///
    /// # Errors
    /// [`ErrorKind::SessionExists`] if it is open, and [`ErrorKind::Io`].
    pub async fn delete_saved(&self, state_dir: impl Into<PathBuf>, name: &str) -> Result<(), Error> {
        let options = Options::new().state_dir(state_dir).name(name).cwd("/");
        let config = Arc::new(crate::runtime::unblock(move || Config::new(options)).await?);
        let keeping = Keeping::open(&config).await?;
        let deleted = crate::runtime::unblock(move || keeping.store().map_or(Ok(()), |store| store.delete())).await;
        deleted.map_err(|cause| Error::new(ErrorKind::Io, format!("state_dir: can't delete `{name:.80}` ({cause})")))
    }
}
