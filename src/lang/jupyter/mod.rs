//! Any installed Jupyter kernel, as `jupyter:NAME`.

mod cell;
mod connect;
mod instance;
mod log;
mod message;
mod outputs;
mod spec;
mod zmtp;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use jupyter_protocol::Transport;

use self::connect::StartError;
use self::instance::Client;
use self::spec::Spec;
use crate::api::error::{Error, ErrorKind};
use crate::kernel::{About, Capability, Instance, Kernel, Launch};
use crate::lang::Bridge;
use crate::runtime::unblock;

pub(super) static BRIDGE: Bridge = Bridge {
    prefix: "jupyter:",
    list: |config| spec::installed(config).into_keys().collect(),
    make: |name, config| {
        let language = Spec::find(name, config).map(|spec| spec.language()).unwrap_or_default();
        Arc::new(Jupyter { name: name.into(), language, needs_loopback: AtomicBool::new(false) })
    },
};

struct Jupyter {
    name: String,
    language: String,
    /// It has started on loopback after it would not on Unix sockets.
    needs_loopback: AtomicBool,
}

impl Jupyter {
    /// It is read at each start, so that a fixed one counts.
    async fn spec(&self, launch: &Launch) -> Result<Spec, Error> {
        let (name, config) = (self.name.clone(), launch.config.clone());
        unblock(move || Spec::find(&name, &config)).await
    }

    /// The ways to reach it, the best first.
    fn transports(&self, launch: &Launch) -> Vec<Transport> {
        let has_unix = launch.config.sandbox().is_none_or(|sandbox| sandbox.has_unix_sockets());
        let tries_unix = has_unix && !self.needs_loopback.load(Ordering::Relaxed);
        tries_unix.then_some(Transport::IPC).into_iter().chain([Transport::TCP]).collect()
    }
}

#[async_trait]
impl Kernel for Jupyter {
    fn language(&self) -> &str {
        &self.language
    }

    fn instructions(&self) -> String {
        "It is a Jupyter kernel, with no tools, `inputs` or standard input.".into()
    }

    fn reaches_host(&self) -> bool {
        false
    }

    fn capabilities(&self) -> Vec<Capability> {
        vec![Capability::Interrupt, Capability::Sandbox]
    }

    async fn probe(&self, launch: &Launch) -> Option<Result<About, Error>> {
        let locate = async {
            let (spec, own) = (self.spec(launch).await?, launch.clone());
            let path = unblock(move || spec.child(&own, "".as_ref()).locate(&own)).await?;
            Ok(About { path: Some(path), ..About::default() })
        };
        Some(locate.await)
    }

    async fn start(&self, launch: Launch) -> Result<Box<dyn Instance>, Error> {
        let spec = self.spec(&launch).await?;
        let mut transports = self.transports(&launch).into_iter().peekable();
        while let Some(transport) = transports.next() {
            let is_loopback = transport == Transport::TCP;
            match Client::start(&spec, &launch, transport).await {
                Ok(client) => {
                    self.needs_loopback.store(is_loopback, Ordering::Relaxed);
                    return Ok(Box::new(client));
                }
                Err(StartError::Transport(_)) if transports.peek().is_some() => drop(launch.output().take_background()),
                Err(StartError::Transport(error) | StartError::Other(error)) => return Err(error),
            }
        }
        Err(Error::new(ErrorKind::StartFailed, "it has no way to be reached"))
    }
}
