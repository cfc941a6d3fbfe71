//! Tools from MCP servers. A flaw costs only the server or the tool that has it.

mod connection;
mod flood;
#[cfg(feature = "mcp-http")]
pub(super) mod http;
mod listing;
mod matching;
#[cfg(feature = "mcp-http")]
pub(super) mod oauth;
mod result;
mod server;
mod stdio;

use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::sync::watch;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::runtime::Handle;
use tokio_util::task::TaskTracker;

use self::listing::{Latest, Listed, Listing};
use self::server::SharedServer;
use super::names::nearest;
use super::toolbox::{Entry, Offer, Source};
use crate::api::error::{Error, ErrorKind};
use crate::api::options::{McpServer, time_limit};
use crate::api::tool::{Tool, ToolCall, ToolError, ToolErrorKind, ToolOutput, ToolSpec};
use crate::config::{Config, Endpoint};

/// A registry's servers. Sessions that define one alike share it if it has a `url` or is `shared`.
#[derive(Clone, Default)]
pub(crate) struct Servers {
    known: Arc<Mutex<Vec<Weak<SharedServer>>>>,
    /// It fires when any server's tools change.
    changes: watch::Sender<()>,
    /// The servers that are ending.
    ending: TaskTracker,
}

impl Servers {
    /// Starts the session's servers that are not running.
    pub(crate) async fn attach(&self, config: &Config) -> Result<Vec<Arc<dyn Source>>, Error> {
        let sources = config.endpoints.iter().map(|(name, endpoint)| self.attach_one(name, endpoint, config));
        futures_util::future::try_join_all(sources).await
    }

    /// Waits for the servers that no session uses any more to be gone.
    pub(crate) async fn ended(&self) {
        self.ending.close();
        self.ending.wait().await;
    }

    #[cfg(feature = "cli")]
    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// The OAuth tokens that the session's servers have now. It blocks briefly.
    pub(crate) fn tokens(config: &Config) -> Vec<String> {
        let tokens = config.endpoints.values().flatten().flat_map(|endpoint| match endpoint {
            #[cfg(feature = "mcp-http")]
            Endpoint::Http { url, sign_in: Some(sign_in), .. } => oauth::LoginFile::new(&sign_in.folder, url).secrets(),
            _ => Vec::new(),
        });
        tokens.collect()
    }

    /// Finds or makes a server, and claims it unless the session only keeps it ready.
    fn take(&self, endpoint: &Endpoint, is_shared: bool, claims: bool) -> Arc<SharedServer> {
        let mut known = self.known.lock();
        known.retain(|server| server.strong_count() > 0);
        let mut alike = known.iter().filter_map(Weak::upgrade).filter(|server| server.is_shared == is_shared);
        let found = alike.find(|server| server.endpoint == *endpoint && (!claims || server.claim()));
        found.unwrap_or_else(|| {
            let listing = Latest::new(self.changes.clone());
            let server = Arc::new(SharedServer::new(endpoint.clone(), is_shared, self.ending.clone(), listing));
            if claims {
                server.claim();
            }
            known.push(Arc::downgrade(&server));
            server
        })
    }

    /// Each new session would then wait the whole time again.
    fn was_too_slow(&self, endpoint: &Endpoint) -> bool {
        let known = self.known.lock();
        known.iter().filter_map(Weak::upgrade).any(|server| server.endpoint == *endpoint && server.was_too_slow())
    }

    async fn attach_one(
        &self,
        name: &str,
        endpoint: &Result<Endpoint, String>,
        config: &Config,
    ) -> Result<Arc<dyn Source>, Error> {
        let rules = config.options.mcp_servers[name].clone();
        let endpoint = match endpoint.as_ref().map_err(String::as_str) {
            Ok(_) if name.is_empty() => Err("it has no name; give it one"),
            other => other,
        };
        let start = config.options.server_start;
        let server = match endpoint {
            Ok(endpoint) => {
                self.take(endpoint, rules.shared || matches!(endpoint, Endpoint::Http { .. }), !start.is_for_next)
            }
            Err(flaw) if rules.required => return Err(Error::invalid(format!("mcp_servers.{name}: {flaw}"))),
            Err(flaw) => return Ok(Arc::new(Arc::new(Offer::left_out(name, flaw)))),
        };
        let link = Link {
            name: name.into(),
            server,
            has_claimed: !start.is_for_next,
            start_limit: time_limit(config.options.start_timeout_ms),
            parses_json_text: config.options.parse_json_text,
        };
        let mut is_checked = false;
        if (start.is_in_background || self.was_too_slow(&link.server.endpoint)) && !rules.required {
            // Its tools appear if it starts.
            link.server.connect_later(link.start_limit);
        } else {
            match link.server.connect(link.start_limit).await {
                Ok(connection) => {
                    let checked = check_names(&rules, &connection.listing());
                    checked.map_err(|fault| Error::invalid(format!("mcp_servers.{name}.{fault}")))?;
                    is_checked = true;
                }
                Err(mut fault) if rules.required => {
                    config.redactor.preview(&mut fault);
                    return Err(Error::new(ErrorKind::StartFailed, link.about(&fault)));
                }
                Err(_) => {}
            }
        }
        Ok(Arc::new(Attached {
            link: Arc::new(link),
            rules,
            is_checked,
            latest: Mutex::default(),
            runtime: Handle::current(),
        }))
    }
}

/// A name that the server lacks is a slip, which might let a tool run unapproved.
fn check_names(rules: &McpServer, listing: &Listing) -> Result<(), String> {
    let known = || listing.tools.iter().map(|tool| &*tool.spec.name);
    let allow = rules.allow.as_deref().unwrap_or_default();
    for (list, names) in [("allow", allow), ("parallel", &rules.parallel), ("approval", &rules.approval)] {
        if let Some(unknown) = names.iter().find(|wanted| !known().any(|name| name == *wanted)) {
            let near = nearest(unknown, known()).join(", ");
            return Err(format!("{list}: the server has no tool `{unknown}`; the nearest are {near}"));
        }
    }
    Ok(())
}

/// How one session and its forks call a server.
struct Link {
    name: String,
    server: Arc<SharedServer>,
    has_claimed: bool,
    start_limit: Option<Duration>,
    parses_json_text: bool,
}

impl Drop for Link {
    fn drop(&mut self) {
        if self.has_claimed {
            self.server.release();
        }
    }
}

impl Link {
    /// A fault reads on from "it".
    fn about(&self, fault: &str) -> String {
        format!("the MCP server `{}` {fault}", self.name)
    }
}

/// A server as one session has it.
struct Attached {
    link: Arc<Link>,
    rules: McpServer,
    /// The rules' names were found as the session opened. A tool may go later.
    is_checked: bool,
    latest: Mutex<Option<(Arc<Listing>, Arc<Offer>)>>,
    runtime: Handle,
}

impl Source for Attached {
    fn offer(&self) -> Arc<Offer> {
        let listing = self.link.server.listing();
        let mut latest = self.latest.lock();
        latest.take_if(|(old, _)| !Arc::ptr_eq(old, &listing));
        latest.get_or_insert_with(|| (listing.clone(), Arc::new(self.offer_of(&listing)))).1.clone()
    }

    fn retry(&self) -> bool {
        let _runtime = self.runtime.enter();
        let listing = self.link.server.listing();
        let has_failed = listing.failure.is_some() && !listing.is_starting;
        if has_failed {
            self.link.server.connect_later(self.link.start_limit);
        }
        has_failed
    }
}

impl Attached {
    fn offer_of(&self, listing: &Listing) -> Offer {
        let Self { link, rules, .. } = self;
        if let Some(fault) = &listing.failure {
            return Offer { is_starting: listing.is_starting, ..Offer::left_out(&link.name, &format!("it {fault}")) };
        } else if !self.is_checked
            && let Err(fault) = check_names(rules, listing)
        {
            return Offer::left_out(&link.name, &fault);
        }
        let entry = |Listed { spec, schema }: &Listed| {
            let mut spec = spec.clone();
            spec.parallel |= rules.parallel.contains(&spec.name);
            spec.approval = rules.needs_approval(&link.name, &spec.name);
            let tool = Arc::new(Served { link: link.clone(), name: spec.name.clone() });
            Entry::served(&link.name, spec, schema.clone(), tool)
        };
        Offer {
            server: link.name.clone(),
            entries: listing.tools.iter().filter(|tool| rules.offers(&link.name, &tool.spec.name)).map(entry).collect(),
            instructions: listing.instructions.clone(),
            flaws: listing.flaws.clone(),
            ..Offer::default()
        }
    }
}

/// One tool of one server.
struct Served {
    link: Arc<Link>,
    name: String,
}

#[async_trait]
impl Tool for Served {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new(&self.name)
    }

    async fn call(&self, call: ToolCall) -> Result<ToolOutput, ToolError> {
        let link = self.link.clone();
        let cancelled = call.cancelled();
        let Value::Object(args) = call.args else {
            return Err(ToolError::of(ToolErrorKind::InvalidArgs, "they must be an object").refused(true));
        };
        let connection = link.server.connect(link.start_limit).await;
        let connection = connection.map_err(|fault| ToolError::new(link.about(&fault)).refused(true))?;
        let read = move |answer| result::read(answer, link.parses_json_text, |fault| link.about(fault));
        connection.call(&self.name, args, cancelled, read).await
    }

    fn diagnostics(&self) -> Option<String> {
        Some(self.link.server.output.last_output())
    }
}
