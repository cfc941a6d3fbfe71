//! Decides where each of a sandbox's connections may go, and remembers those that were refused.

use std::collections::HashMap;
use std::net::SocketAddr;

use indexmap::IndexSet;
use parking_lot::Mutex;

use super::hosts::{Reach, Rule, Target};
use super::indexes::PUBLIC_HOSTS;
use super::mirror::Mirror;
use super::upstream::Upstream;

const MAX_REFUSALS: usize = 5;

pub(crate) enum Route {
    /// The bytes pass as they are.
    Tunnel,
    /// The proxy reads each request.
    Index,
    Refused,
}

/// What a connection is for, if the backend diverted it to the proxy.
#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux diverts connections"))]
pub(crate) enum Purpose {
    Lookup,
    Reach(Target),
}

pub(crate) struct Router {
    pub(super) rules: Vec<Rule>,
    /// Every host is allowed. The proxy is then there only to add credentials.
    pub(super) is_open: bool,
    pub(super) mirror: Option<Mirror>,
    pub(super) upstream: Upstream,
    /// The proxy's password, since any process on the machine can connect to it.
    pub(super) token: String,
    /// By the address that each comes from.
    pub(crate) diverted: Mutex<HashMap<SocketAddr, Purpose>>,
    #[cfg(target_os = "linux")]
    pub(crate) names: super::names::Names,
    /// Sentences for the next outcome.
    refusals: Mutex<IndexSet<String>>,
}

impl Router {
    pub(super) fn new(
        rules: Vec<Rule>,
        is_open: bool,
        mirror: Option<Mirror>,
        upstream: Upstream,
    ) -> Result<Self, getrandom::Error> {
        Ok(Self {
            rules,
            is_open,
            mirror,
            upstream,
            token: format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?),
            diverted: Mutex::default(),
            #[cfg(target_os = "linux")]
            names: super::names::Names::default(),
            refusals: Mutex::default(),
        })
    }

    pub(crate) fn route(&self, target: &Target) -> Route {
        let mirror = self.mirror.as_ref().filter(|mirror| mirror.origin(target).is_some());
        match (mirror, self.reach(target)) {
            (Some(mirror), Some(_)) if mirror.has_credentials_for(target) => Route::Index,
            (_, Some(_)) => Route::Tunnel,
            (Some(_), None) => Route::Index,
            (None, None) => Route::Refused,
        }
    }

    /// How near an address the user allows for `target`, apart from the indexes.
    pub(super) fn reach(&self, target: &Target) -> Option<Reach> {
        if self.is_open {
            Some(Reach::LinkLocal)
        } else {
            self.rules.iter().filter_map(|rule| rule.reach(target)).max()
        }
    }

    /// Returns the sentence that the outcome will have.
    pub(crate) fn refuse(&self, target: &Target) -> String {
        let mut target = target.clone();
        if target.is_same(&Target::new("localhost", target.port)) {
            target.host = "localhost".into();
        }
        let rule = target.as_rule();
        let cure = if self.mirror.is_none() && PUBLIC_HOSTS.contains(&&*rule) {
            "--allow-install (sandbox.install)".into()
        } else {
            format!("--allow-host {rule:.300} (sandbox.hosts) or --allow-net")
        };
        self.report(format!(
            "The sandbox refused a connection to {rule:.300}. Only the user can allow it, with {cure}."
        ))
    }

    pub(super) fn report(&self, sentence: String) -> String {
        let mut refusals = self.refusals.lock();
        if refusals.len() < MAX_REFUSALS {
            refusals.insert(sentence.clone());
        }
        sentence
    }

    pub(crate) fn take_refusals(&self) -> Vec<String> {
        self.refusals.lock().drain(..).collect()
    }

    #[cfg(target_os = "macos")]
    pub(crate) fn loopback_ports(&self) -> impl Iterator<Item = u16> {
        self.rules.iter().flat_map(Rule::loopback_ports).copied()
    }
}
