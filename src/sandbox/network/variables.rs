//! The variables and files that tell a sandbox's programs of the proxy, the indexes and the certificates to trust.

use std::fs;
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use super::hosts::Target;
use super::indexes::Indexes;
use super::proxy::USER;
use super::router::Router;
use crate::api::options::{Env, Sandbox, variable};

const PROXIES: [&str; 3] = ["http_proxy", "https_proxy", "all_proxy"];
/// Each names a file of certificates that a program trusts in the place of the system's.
const BUNDLES: [&str; 5] = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT"];
/// Node takes 90 ms longer to start with the first, so it is passed on but never added.
const OTHER_TRUST: [&str; 4] = ["NODE_EXTRA_CA_CERTS", "SSL_CERT_DIR", "NODE_USE_SYSTEM_CA", "UV_NATIVE_TLS"];
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// Returns the variables, and the files that they name. New files are written in `folder`. It blocks briefly.
pub(super) fn for_cells(
    sandbox: &Sandbox,
    user: &Env,
    router: &Router,
    proxy: SocketAddr,
    indexes: &Indexes,
    folder: &Path,
) -> io::Result<(Env, Vec<PathBuf>)> {
    let mut env = indexes.env.clone();
    let mut files = indexes.folders.clone();
    let users = |name: &str| variable(user, name).and_then(|value| value.into_string().ok());
    let cases = |name: &str| [name.to_owned(), name.to_uppercase()];
    if sandbox.network && router.mirror.is_none() && !router.upstream.is_private {
        let names = PROXIES.into_iter().chain(["no_proxy"]).flat_map(cases).chain(["NODE_USE_ENV_PROXY".into()]);
        env.extend(names.map(|name| (name.clone(), users(&name))));
    } else {
        let url = format!("http://{USER}:{}@{proxy}", router.token);
        let is_diverted = cfg!(target_os = "linux") && !sandbox.network;
        let has_local_index = indexes.list.iter().filter_map(|index| Target::of(&index.url)).any(|at| at.is_loopback());
        let direct = (is_diverted || !has_local_index).then(|| "localhost,127.0.0.1,::1,0.0.0.0".to_owned());
        for (name, value) in
            [("http_proxy", Some(url.clone())), ("https_proxy", Some(url)), ("all_proxy", None), ("no_proxy", direct)]
        {
            env.extend(cases(name).map(|name| (name, value.clone())));
        }
        if is_diverted {
            // The C library then asks over TCP, which the backend diverts, and for no name but the one that it was given.
            env.extend([
                ("RES_OPTIONS".into(), Some("use-vc attempts:1".into())),
                ("LOCALDOMAIN".into(), Some(".".into())),
            ]);
        }
    }
    if !(sandbox.network || sandbox.install || !sandbox.hosts.is_empty()) {
        // pip would try for ten seconds before it says what is wrong.
        env.insert("PIP_RETRIES".into(), Some("0".into()));
        return Ok((env, files));
    }
    for name in BUNDLES.into_iter().chain(OTHER_TRUST) {
        let Some(value) = users(name) else { continue };
        files.extend(Path::new(&value).is_absolute().then(|| value.clone().into()));
        env.insert(name.into(), Some(value));
    }
    let mut npm = indexes.npm.clone();
    if router.mirror.is_some() || !indexes.trust.certificates.is_empty() {
        let bundle = folder.join("certificates.pem");
        fs::write(&bundle, certificates(router, indexes))?;
        let replaced = BUNDLES.into_iter().filter(|name| router.mirror.is_some() || users(name).is_none());
        env.extend(replaced.map(|name| (name.into(), Some(bundle.display().to_string()))));
        npm.insert("cafile".into(), bundle.display().to_string());
    }
    if sandbox.install || sandbox.network {
        // For `npm install --global`.
        npm.insert("prefix".into(), "${HOME}/.local".into());
        // Bun looks for this name, in a folder that its wrapper gives it.
        let file = folder.join(".npmrc");
        fs::write(&file, npm.iter().map(|(name, value)| format!("{name}={value}\n")).collect::<Vec<_>>().concat())?;
        env.insert("NPM_CONFIG_USERCONFIG".into(), Some(file.display().to_string()));
        // These may have had credentials, and the file has taken their place.
        env.extend(["npm_config_registry", "npm_config_cafile"].into_iter().flat_map(cases).map(|name| (name, None)));
        env.insert("npm_config_userconfig".into(), None);
    }
    Ok((env, files))
}

/// The proxy's own authority, and all that the user trusts.
fn certificates(router: &Router, indexes: &Indexes) -> Vec<u8> {
    let system = SYSTEM_BUNDLES.iter().map(PathBuf::from).find(|file| file.is_file());
    let mut files: Vec<_> = system.into_iter().chain(indexes.trust.certificates.clone()).collect();
    files.sort();
    files.dedup();
    let own = router.mirror.as_ref().map(|mirror| mirror.authority.pem().into_bytes());
    own.into_iter().chain(files.iter().filter_map(|file| fs::read(file).ok())).collect::<Vec<_>>().join(&b'\n')
}
