//! Finds out whether a kernel works, by starting it if it has no other way to tell.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use super::catalog::Entry;
use super::guard;
use crate::api::error::Error;
use crate::api::options::Sandbox;
use crate::config::Config;
use crate::kernel::Capability;

/// A kernel that a session knows, and whether it can start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct KernelInfo {
    /// The name that outcomes give.
    pub name: String,
    /// The language of its cells.
    pub language: String,
    /// Whether it started, or for a Jupyter kernel, whether its program is there.
    pub available: bool,
    /// Its interpreter's version.
    pub version: Option<String>,
    /// Its interpreter's program.
    pub path: Option<PathBuf>,
    /// Why it did not start, and the cure.
    pub reason: Option<String>,
    /// Its optional behaviours.
    pub capabilities: Vec<Capability>,
}

pub(super) async fn probe(entry: &Entry, config: &Arc<Config>, runtime: &Handle) -> KernelInfo {
    let mut info = KernelInfo {
        name: entry.name.clone(),
        language: entry.kernel.language().to_owned(),
        available: false,
        version: None,
        path: None,
        reason: None,
        capabilities: entry.kernel.capabilities(),
    };
    info.capabilities.retain(|capability| *capability != Capability::Sandbox || Sandbox::available().is_ok());
    let entry = entry.clone();
    let config = config.clone();
    let trial = AbortOnDropHandle::new(runtime.spawn(async move {
        let launch = entry.launch(&config, config.output());
        if let Some(probed) = entry.kernel.probe(&launch).await {
            return probed;
        }
        let mut instance = guard::start(&entry, launch).await?;
        let about = instance.about();
        guard::kill(&mut *instance).await;
        Ok(about)
    }));
    match trial.await.unwrap_or_else(|_| Err(Error::closed())) {
        Ok(about) => KernelInfo { available: true, version: about.version, path: about.path, ..info },
        Err(error) => KernelInfo { reason: Some(error.to_string()), ..info },
    }
}
