//! A sandbox's way out: a proxy in the host, which lets through the allowed hosts and the package indexes.
//!
//! Programs find the proxy through the usual variables. On Linux the backend also diverts their own connections to it.

mod authority;
mod hosts;
mod index_links;
mod index_requests;
mod indexes;
#[cfg(target_os = "linux")]
mod lookups;
mod mirror;
#[cfg(target_os = "linux")]
mod names;
mod proxy;
mod router;
mod settings_files;
mod upstream;
mod variables;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio_util::sync::DropGuard;

use self::hosts::Rule;
use self::indexes::Indexes;
use self::mirror::Mirror;
use self::router::Router;
#[cfg(target_os = "linux")]
pub(super) use self::router::{Purpose, Route};
use self::upstream::Upstream;
use crate::api::error::{Error, ErrorKind};
use crate::api::options::{Env, Sandbox};

/// The proxy stops when this is dropped.
#[derive(derive_more::Debug)]
#[debug("Network({address})")]
pub(super) struct Network {
    pub(super) router: Arc<Router>,
    pub(super) address: SocketAddr,
    /// The variables that lead programs to the proxy and the indexes. None has a credential of the user's.
    pub(super) env: Env,
    /// The certificates and local indexes that those name.
    pub(super) files: Vec<PathBuf>,
    _stop: DropGuard,
}

impl Network {
    /// `user` is the user's environment. Files for the cells to read are written in `folder`. It blocks briefly.
    ///
    /// No settings are taken from a file that `is_exposed` to cells.
    pub(super) fn start(
        sandbox: &Sandbox,
        user: &Env,
        folder: &Path,
        is_exposed: &dyn Fn(&Path) -> bool,
    ) -> Result<Self, Error> {
        let rules = sandbox.hosts.iter().map(|text| Rule::parse(text)).collect::<Result<_, _>>()?;
        let mut indexes = Indexes::default();
        if sandbox.install || sandbox.network {
            indexes = Indexes::read(user, is_exposed);
        }
        if sandbox.network {
            // Cells reach the others by themselves.
            indexes.list.retain(|index| index.authorization.is_some() || indexes.trust.identity.is_some());
        }
        let start = || -> Result<Self, Box<dyn std::error::Error>> {
            let mirror = if indexes.list.is_empty() { None } else { Some(Mirror::new(&indexes)?) };
            let router =
                Arc::new(Router::new(rules, sandbox.network, mirror, Upstream::new(user, indexes.proxy.as_deref()))?);
            let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            let address = socket.local_addr()?;
            let (env, files) = variables::for_cells(sandbox, user, &router, address, &indexes, folder)?;
            Ok(Self { _stop: proxy::start(socket, router.clone())?, router, address, env, files })
        };
        start().map_err(|cause| {
            let message = format!("the sandbox's proxy can't start ({cause}); check that the loopback interface is up");
            Error::new(ErrorKind::Io, message)
        })
    }
}
