//! The hosts that a sandbox allows, and the addresses that their names may lead to.

use std::net::IpAddr;

use url::{Host, Url};

use crate::api::error::Error;

const WEB_PORTS: [u16; 2] = [80, 443];

/// A host and a port. A name is in lower case, and an IPv6 address has no brackets.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Target {
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl Target {
    pub(crate) fn new(host: &str, port: u16) -> Self {
        let host = host.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
        Self { host: host.parse::<IpAddr>().map_or(host, |address| address.to_canonical().to_string()), port }
    }

    pub(super) fn of(url: &Url) -> Option<Self> {
        Some(Self::new(url.host_str()?, url.port_or_known_default()?))
    }

    pub(super) fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }

    /// `localhost` is the same place as its two addresses.
    pub(super) fn is_same(&self, other: &Self) -> bool {
        let is_local = |host: &str| ["localhost", "127.0.0.1", "::1"].contains(&host);
        self.port == other.port && (self.host == other.host || (is_local(&self.host) && is_local(&other.host)))
    }

    /// The shortest value of `--allow-host` that allows it.
    pub(super) fn as_rule(&self) -> String {
        if WEB_PORTS.contains(&self.port) && !self.host.contains(':') { self.host.clone() } else { self.to_string() }
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, to: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(to, "[{host}]:{port}") } else { write!(to, "{host}:{port}") }
    }
}

/// How near to this machine an address is. Whoever controls a name can point it at any address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    Public,
    Private,
    Loopback,
    /// Such as a cloud's metadata service.
    LinkLocal,
}

impl Reach {
    pub(super) fn of(address: IpAddr) -> Self {
        match address.to_canonical() {
            own if own.is_loopback() || own.is_unspecified() => Self::Loopback,
            IpAddr::V4(v4) if v4.is_link_local() => Self::LinkLocal,
            IpAddr::V6(v6) if v6.is_unicast_link_local() => Self::LinkLocal,
            // The second range is that of carriers' networks, and of VPNs.
            IpAddr::V4(v4) if v4.is_private() || matches!(v4.octets(), [100, 64..128, ..]) => Self::Private,
            IpAddr::V6(v6) if v6.is_unique_local() => Self::Private,
            _ => Self::Public,
        }
    }

    /// For a host that the user has named in full.
    pub(super) fn of_named(target: &Target) -> Self {
        let by_name = if target.is_loopback() { Self::Loopback } else { Self::Private };
        target.host.parse().map_or(by_name, Self::of)
    }
}

/// One value of `sandbox.hosts`.
#[derive(Clone, Debug)]
pub(super) struct Rule {
    host: String,
    is_wildcard: bool,
    ports: Vec<u16>,
}

impl Rule {
    pub(super) fn parse(text: &str) -> Result<Self, Error> {
        let invalid = || {
            Error::invalid(format!(
                "sandbox.hosts: `{text:.100}` is not a host; write it as example.com, *.example.com or localhost:5432"
            ))
        };
        let (is_wildcard, rest) = text.strip_prefix("*.").map_or((false, text), |rest| (true, rest));
        let (host, ports) = match rest.rsplit_once(':').filter(|_| !rest.ends_with(']')) {
            Some((host, port)) => (host, vec![port.parse().ok().filter(|&port| port != 0).ok_or_else(invalid)?]),
            None => (rest, WEB_PORTS.to_vec()),
        };
        let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
        let host = match Host::parse(host).map_err(|_| invalid())? {
            Host::Domain(name) if !is_name(&name) => return Err(invalid()),
            Host::Ipv4(_) | Host::Ipv6(_) if is_wildcard => return Err(invalid()),
            host => Target::new(&host.to_string(), 0).host,
        };
        Ok(Self { host, is_wildcard, ports })
    }

    pub(super) fn has_name(&self, name: &str) -> bool {
        match name.strip_suffix(&self.host) {
            Some(start) if self.is_wildcard => start.ends_with('.'),
            start => start == Some(""),
        }
    }

    /// The nearest kind of address that it allows for `target`, if it allows that at all.
    pub(super) fn reach(&self, target: &Target) -> Option<Reach> {
        if !self.ports.contains(&target.port) {
            None
        } else if self.is_wildcard {
            self.has_name(&target.host).then_some(Reach::Public)
        } else {
            target.is_same(&Target::new(&self.host, target.port)).then(|| Reach::of_named(target))
        }
    }

    #[cfg(target_os = "macos")]
    pub(super) fn loopback_ports(&self) -> &[u16] {
        if Target::new(&self.host, 0).is_loopback() { &self.ports } else { &[] }
    }
}

#[cfg(test)]
mod tests {
    use super::{Reach, Rule, Target};

    #[test]
    fn a_rule_allows_only_what_it_names() {
        for (rule, host, port, reach) in [
            ("Example.com", "example.com.", 443, Some(Reach::Private)),
            ("example.com", "example.com", 22, None),
            ("example.com", "a.example.com", 443, None),
            ("*.example.com", "a.b.example.com", 80, Some(Reach::Public)),
            ("*.example.com", "badexample.com", 80, None),
            ("*.example.com", "example.com", 80, None),
            ("localhost:5432", "::1", 5432, Some(Reach::Loopback)),
            ("localhost:5432", "127.0.0.1", 80, None),
            ("[fd00::1]:22", "[fd00:0::1]", 22, Some(Reach::Private)),
            ("bücher.example", "xn--bcher-kva.example", 443, Some(Reach::Private)),
        ] {
            assert_eq!(Rule::parse(rule).unwrap().reach(&Target::new(host, port)), reach, "{rule} {host} {port}");
        }
    }

    #[test]
    fn what_is_no_host_is_refused() {
        for text in ["", "*", "https://example.com", "example.com/a", "a b", "a:0", "a:99999", "*.10.0.0.1", "a,b"] {
            assert!(Rule::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn an_address_is_judged_in_any_spelling() {
        for (address, reach) in [
            ("::ffff:127.0.0.1", Reach::Loopback),
            ("0.0.0.0", Reach::Loopback),
            ("fe80::1", Reach::LinkLocal),
            ("169.254.0.1", Reach::LinkLocal),
            ("100.64.0.1", Reach::Private),
            ("192.0.2.1", Reach::Public),
        ] {
            assert_eq!(Reach::of(address.parse().unwrap()), reach, "{address}");
        }
    }
}
