//! The user's package indexes: their credentials for the proxy, and the rest of their settings for the cells.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::header::HeaderValue;
use percent_encoding::percent_decode_str;
use url::Url;

use super::authority::Trust;
use super::settings_files::{Settings, Sources, pip_variable};
use crate::api::options::Env;

const PYPI: &str = "https://pypi.org/simple/";
const PYPI_FILES: &str = "https://files.pythonhosted.org/";
const NPM: &str = "https://registry.npmjs.org/";
/// Their files are on these hosts too, so their pages need no reading.
pub(super) const PUBLIC_HOSTS: [&str; 3] = ["pypi.org", "files.pythonhosted.org", "registry.npmjs.org"];

const PIP_PLACES: [&str; 3] = ["index-url", "extra-index-url", "find-links"];
/// The settings that hold no credential, and that an install may depend on.
const PIP_PLAIN: [&str; 9] = [
    "disable-pip-version-check",
    "no-index",
    "trusted-host",
    "timeout",
    "default-timeout",
    "pre",
    "only-binary",
    "no-binary",
    "require-hashes",
];
const NPM_PLAIN: &str = "audit before engine-strict fund ignore-scripts legacy-peer-deps min-release-age nodedir \
    omit-lockfile-registry-resolved package-lock save-exact save-prefix update-notifier";
const UV_PLACES: [&str; 5] = ["UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS"];

#[derive(Clone)]
pub(super) struct Index {
    /// It has no credentials.
    pub(super) url: Url,
    pub(super) authorization: Option<HeaderValue>,
}

impl Index {
    /// Whether `url` may be its page for one package, with links to other servers.
    pub(super) fn lists_files_at(&self, url: &Url) -> bool {
        let is_public = PUBLIC_HOSTS.contains(&url.host_str().unwrap_or_default());
        let Some(name) = url.path().strip_prefix(self.url.path()).filter(|_| !is_public) else { return false };
        let name = name.trim_matches('/');
        let is_file = [".whl", ".gz", ".tgz", ".zip", ".bz2", ".metadata"].iter().any(|ending| name.ends_with(ending));
        !is_file && name.matches('/').count() <= usize::from(name.starts_with('@'))
    }
}

#[derive(Default)]
pub(super) struct Indexes {
    pub(super) list: Vec<Index>,
    pub(super) trust: Trust,
    /// For the cells' pip, uv and Bun.
    pub(super) env: Env,
    /// For the cells' npm.
    pub(super) npm: Settings,
    /// The indexes that are folders on this machine.
    pub(super) folders: Vec<PathBuf>,
    /// The user's proxy, if pip's or npm's settings name one.
    pub(super) proxy: Option<String>,
}

impl Indexes {
    /// It blocks briefly.
    pub(super) fn read(user: &Env, is_exposed: &dyn Fn(&Path) -> bool) -> Self {
        let sources = Sources { user, is_exposed };
        let mut found = Self::default();
        found.read_pip(&sources);
        found.read_uv(&sources);
        found.read_npm(&sources);
        found.read_bun(&sources);
        if found.list.iter().any(|index| index.url.host_str() == Some(PUBLIC_HOSTS[0])) {
            found.add(PYPI_FILES, None);
        }
        for index in found.list.iter_mut().filter(|index| index.authorization.is_none()) {
            let login = index.url.host_str().and_then(|host| sources.netrc(host));
            index.authorization = login.and_then(|(user, password)| header(&basic(&user, &password)));
        }
        let bundles = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"];
        found.trust.certificates.extend(bundles.iter().filter_map(|name| sources.variable(name)).map(PathBuf::from));
        found.trust.certificates.retain(|file| !is_exposed(file));
        found
    }

    /// Takes a URL or a path. Returns it without its credentials.
    fn add(&mut self, place: &str, authorization: Option<String>) -> String {
        let Some(mut url) = Url::parse(place).ok().filter(|url| url.scheme().starts_with("http")) else {
            let path = Url::parse(place).ok().and_then(|url| url.to_file_path().ok()).unwrap_or_else(|| place.into());
            self.folders.extend(path.is_absolute().then_some(path));
            return place.into();
        };
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
        let has_login = !url.username().is_empty() || url.password().is_some();
        let own = has_login.then(|| basic(&decoded(url.username()), &decoded(url.password().unwrap_or_default())));
        // Neither can fail for a URL that has a host.
        let _ = (url.set_username(""), url.set_password(None));
        let shown = if has_login { url.to_string() } else { place.into() };
        self.list.push(Index { url, authorization: own.or(authorization).as_deref().and_then(header) });
        shown
    }

    fn read_pip(&mut self, sources: &Sources<'_>) {
        let places = sources.pip(&PIP_PLACES);
        if !places.contains_key("index-url") {
            self.add(PYPI, None);
        }
        for (name, value) in places {
            let shown: Vec<_> = value.split_whitespace().map(|place| self.add(place, None)).collect();
            self.env.insert(pip_variable(&name), Some(shown.join(" ")));
        }
        let plain = sources.pip(&PIP_PLAIN);
        self.trust
            .unchecked
            .extend(plain.get("trusted-host").into_iter().flat_map(|hosts| hosts.split_whitespace()).map(Into::into));
        self.env.extend(plain.into_iter().map(|(name, value)| (pip_variable(&name), Some(value))));
        let mut files = sources.pip(&["cert", "client-cert", "proxy"]);
        self.proxy = files.remove("proxy");
        self.trust.certificates.extend(files.remove("cert").map(PathBuf::from));
        self.trust.identity = files.remove("client-cert").map(PathBuf::from);
    }

    /// uv reads none of pip's settings. Each of its variables has URLs, or `NAME=URL` for an index with a name.
    fn read_uv(&mut self, sources: &Sources<'_>) {
        let mut in_files = Settings::new();
        for table in sources.uv() {
            for (variable, value) in uv_places(&table) {
                let others = in_files.entry(variable.into()).or_default();
                if others.is_empty() || ["UV_INDEX", "UV_EXTRA_INDEX_URL"].contains(&variable) {
                    *others += &format!(" {value}");
                }
            }
        }
        for variable in UV_PLACES {
            let Some(value) = sources.variable(variable).or_else(|| in_files.remove(variable)) else { continue };
            let separator = if variable == "UV_FIND_LINKS" { "," } else { " " };
            let shown: Vec<_> = value
                .split(separator)
                .filter(|word| !word.is_empty())
                .map(|word| self.add_uv(word.trim(), sources))
                .collect();
            self.env.insert(variable.into(), Some(shown.join(separator)));
        }
        if !["UV_DEFAULT_INDEX", "UV_INDEX_URL"].iter().any(|variable| self.env.contains_key(*variable)) {
            self.add(PYPI, None);
        }
    }

    fn add_uv(&mut self, word: &str, sources: &Sources<'_>) -> String {
        let Some((name, place)) = word.split_once('=').filter(|(name, _)| !name.contains([':', '/'])) else {
            return self.add(word, None);
        };
        let key = name.to_uppercase().replace(|letter: char| !letter.is_alphanumeric(), "_");
        let [user, password] =
            ["USERNAME", "PASSWORD"].map(|field| sources.variable(&format!("UV_INDEX_{key}_{field}")));
        let login = password.map(|password| basic(&user.unwrap_or_default(), &password));
        format!("{name}={}", self.add(place, login))
    }

    fn read_npm(&mut self, sources: &Sources<'_>) {
        let settings = sources.npm();
        if !settings.contains_key("registry") {
            self.add(NPM, npm_login(&settings, NPM));
        }
        for (name, value) in &settings {
            if name == "registry" || (name.starts_with('@') && name.ends_with(":registry")) {
                let shown = self.add(value, npm_login(&settings, value));
                self.npm.insert(name.clone(), shown);
            } else if NPM_PLAIN.split_whitespace().any(|plain| plain == name) {
                self.npm.insert(name.clone(), value.clone());
            }
        }
        let proxy = settings.get("https-proxy").or(settings.get("proxy")).filter(|url| url.contains("://"));
        self.proxy = self.proxy.take().or(proxy.cloned());
        self.trust.certificates.extend(settings.get("cafile").map(PathBuf::from));
    }

    fn read_bun(&mut self, sources: &Sources<'_>) {
        let tables = sources.bun();
        let in_file = tables.iter().find_map(|table| table.get("install")?.get("registry"));
        let field = |name| {
            let text = in_file?.get(name)?.as_str()?;
            text.strip_prefix('$').map_or_else(|| Some(text.to_owned()), |variable| sources.variable(variable))
        };
        let place = sources
            .variable("BUN_CONFIG_REGISTRY")
            .or_else(|| field("url"))
            .or_else(|| Some(in_file?.as_str()?.into()));
        let token =
            sources.variable("BUN_CONFIG_TOKEN").or_else(|| field("token")).map(|token| format!("Bearer {token}"));
        let login = token.or_else(|| Some(basic(&field("username")?, &field("password")?)));
        if let Some(place) = place {
            let shown = self.add(&place, login);
            self.env.insert("BUN_CONFIG_REGISTRY".into(), Some(shown));
        }
    }
}

/// The indexes in a `uv.toml`, each after the variable that stands for it.
fn uv_places(table: &toml::Table) -> Vec<(&'static str, String)> {
    let list = |value: Option<&toml::Value>| value.and_then(toml::Value::as_array).cloned().unwrap_or_default();
    let mut places = Vec::new();
    for index in list(table.get("index")) {
        let Some(url) = index.get("url").and_then(toml::Value::as_str) else { continue };
        let is_default = index.get("default").and_then(toml::Value::as_bool) == Some(true);
        let name = index.get("name").and_then(toml::Value::as_str).map(|name| format!("{name}=")).unwrap_or_default();
        places.push((if is_default { "UV_DEFAULT_INDEX" } else { "UV_INDEX" }, name + url));
    }
    for section in [Some(table), table.get("pip").and_then(toml::Value::as_table)].into_iter().flatten() {
        places.extend(section.get("index-url").and_then(toml::Value::as_str).map(|url| ("UV_INDEX_URL", url.into())));
        let extras = list(section.get("extra-index-url"));
        places.extend(extras.iter().filter_map(toml::Value::as_str).map(|url| ("UV_EXTRA_INDEX_URL", url.into())));
    }
    places
}

/// npm keeps a registry's credentials under keys such as `//host/path/:_authToken`. The longest path wins.
fn npm_login(settings: &Settings, registry: &str) -> Option<String> {
    let place = format!("//{}/", registry.split_once("//")?.1.trim_end_matches('/'));
    let field = |name: &str| {
        let covers = |key: &&String| {
            key.strip_suffix(name).is_some_and(|start| place.starts_with(&format!("{}/", start.trim_end_matches('/'))))
        };
        settings.keys().filter(covers).max_by_key(|key| key.len()).map(|key| &settings[key])
    };
    let with_password = || {
        let password = BASE64_STANDARD.decode(field(":_password")?).ok()?;
        Some(basic(field(":username")?, &String::from_utf8_lossy(&password)))
    };
    let token = field(":_authToken").map(|token| format!("Bearer {token}"));
    token.or_else(|| Some(format!("Basic {}", field(":_auth")?))).or_else(with_password)
}

fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

fn header(text: &str) -> Option<HeaderValue> {
    text.parse().ok()
}
