//! What the server offers. It answers before slow servers have started, and tells the client when their tools come.

use std::path::PathBuf;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use serde_json::Value;

use super::listing;
use crate::service::Service;
use crate::{Error, KernelInfo, Session};

/// Less than a template may be idle.
const WARM_UP_PERIOD: Duration = Duration::from_mins(4);
/// Codex waits one second for the handshake and the list. Servers that start within this are in both.
const QUICK_START: Duration = Duration::from_millis(300);
/// Servers often come up together, and each announcement costs the host its cached prompt.
const SETTLING: Duration = Duration::from_millis(200);

pub struct Catalog {
    template: Session,
    kernels: Shared<BoxFuture<'static, Vec<KernelInfo>>>,
    /// `None` if each session has its own.
    cwd: Option<PathBuf>,
    /// Why some kernels are not offered.
    notice: Option<String>,
    /// What the client was last given.
    listed: Mutex<Option<Value>>,
}

impl Catalog {
    pub async fn open(service: &Service, notice: Option<String>) -> Result<Self, Error> {
        let template = service.template().await?;
        let (session, settings) = (template.clone(), service.settings.clone());
        let offered = async move {
            let mut kernels = session.kernels().await;
            kernels.retain(|kernel| settings.offers(kernel));
            kernels
        };
        let kernels = offered.boxed().shared();
        tokio::spawn(kernels.clone());
        started(&template, QUICK_START, |_| true).await;
        let cwd = service.settings.defaults.get("cwd").and_then(Value::as_str).unwrap_or(".");
        Ok(Self { template, kernels, cwd: std::path::absolute(cwd).ok(), notice, listed: None.into() })
    }

    /// Keeps a Python kernel ready until there is a session. Opening that early would claim its place in `state_dir`.
    pub fn keep_kernel_ready(&self, service: &Service) {
        let (session, listed, table) = (self.template.clone(), self.kernels.clone(), service.table.clone());
        tokio::spawn(async move {
            listed.await;
            while table.list().is_empty() {
                session.warm_up("python").await;
                tokio::time::sleep(WARM_UP_PERIOD).await;
            }
        });
    }

    /// For one more client of a server whose sessions each have their own folder.
    pub fn for_other_client(&self) -> Self {
        let (template, kernels) = (self.template.clone(), self.kernels.clone());
        Self { template, kernels, cwd: None, notice: self.notice.clone(), listed: None.into() }
    }

    async fn current(&self) -> Value {
        listing::tools(&self.template, &self.kernels.clone().await, self.cwd.as_deref(), self.notice.as_deref())
    }

    pub async fn tools(&self) -> Value {
        let tools = self.current().await;
        *self.listed.lock() = Some(tools.clone());
        tools
    }

    pub fn instructions(&self) -> String {
        listing::instructions(&self.template)
    }

    /// Calls `announce` whenever the client's list is out of date. It never ends.
    pub async fn follow<F: Future>(&self, announce: impl Fn() -> F) {
        let mut changes = self.template.tool_changes();
        changes.mark_changed();
        while changes.changed().await.is_ok() {
            tokio::time::sleep(SETTLING).await;
            changes.mark_unchanged();
            let tools = self.current().await;
            let is_stale = self.listed.lock().as_ref().is_some_and(|listed| *listed != tools);
            if is_stale {
                announce().await;
            }
        }
        std::future::pending::<()>().await;
    }
}

/// Waits, for at most `limit`, until none of the wanted servers is still starting.
pub async fn started(session: &Session, limit: Duration, is_wanted: impl Fn(&str) -> bool) {
    let mut changes = session.tool_changes();
    let waiting = async {
        while session.starting_servers().iter().any(|name| is_wanted(name)) && changes.changed().await.is_ok() {}
    };
    let _ = tokio::time::timeout(limit, waiting).await;
}
