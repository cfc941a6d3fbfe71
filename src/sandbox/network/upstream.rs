//! The proxy's own connections: straight to a host, or through the user's proxy.

use std::error::Error as StdError;
use std::net::SocketAddr;
use std::time::Duration;

use http_body_util::Empty;
use hyper::Request;
use hyper::body::{Body, Bytes};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::hosts::{Reach, Target};
use crate::api::options::{Env, variable};

/// For each address, and for the answer of the user's proxy.
const CONNECT_LIMIT: Duration = Duration::from_secs(10);

pub(super) type Fault = Box<dyn StdError + Send + Sync>;

pub(super) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub(super) struct Connection {
    pub(super) stream: Box<dyn Duplex>,
    /// Of the address that it goes to. The user's proxy does not tell, so that counts as public.
    pub(super) reach: Reach,
    /// It ends at the user's proxy, which wants whole URLs and its password with each request.
    pub(super) proxy: Option<Intercept>,
}

pub(super) struct Upstream {
    proxies: Matcher,
    /// Cells can't be given the user's proxy, since it has a password or is in a file that they can't read.
    pub(super) is_private: bool,
}

impl Upstream {
    /// `otherwise` is the proxy in an installer's own settings.
    pub(super) fn new(user: &Env, otherwise: Option<&str>) -> Self {
        let setting = |name: &str| {
            let value = variable(user, name).or_else(|| variable(user, &name.to_uppercase()));
            value.and_then(|value| value.into_string().ok()).unwrap_or_default()
        };
        let [mut all, http, https] = ["all_proxy", "http_proxy", "https_proxy"].map(setting);
        let is_private = [&all, &http, &https].iter().any(|url| url.contains('@')) || otherwise.is_some();
        if all.is_empty() {
            all = otherwise.unwrap_or_default().into();
        }
        Self {
            proxies: Matcher::builder().all(all).http(http).https(https).no(setting("no_proxy")).build(),
            is_private,
        }
    }

    /// With `is_http`, the caller sends plain HTTP requests, for which the user's proxy needs no tunnel.
    pub(super) async fn connect(&self, target: &Target, nearest: Reach, is_http: bool) -> Result<Connection, Fault> {
        let url = format!("{}://{target}", if is_http || target.port == 80 { "http" } else { "https" }).parse()?;
        let Some(proxy) = self.proxies.intercept(&url).filter(|_| !target.is_loopback()) else {
            let stream = connect_checked(resolve(target).await?, nearest).await?;
            return Ok(Connection {
                reach: Reach::of(stream.peer_addr()?.ip()),
                stream: Box::new(stream),
                proxy: None,
            });
        };
        if proxy.uri().scheme_str() != Some("http") {
            return Err("your proxy's URL must begin with http://".into());
        }
        let place = Target::new(proxy.uri().host().unwrap_or_default(), proxy.uri().port_u16().unwrap_or(80));
        let stream = async { connect_checked(resolve(&place).await?, Reach::LinkLocal).await };
        let stream = Box::new(stream.await.map_err(|cause| format!("your proxy, {place}: {cause}"))?);
        if is_http {
            return Ok(Connection { stream, reach: Reach::Public, proxy: Some(proxy) });
        }
        let stream = tokio::time::timeout(CONNECT_LIMIT, tunnel(stream, target, proxy.basic_auth())).await??;
        Ok(Connection { stream, reach: Reach::Public, proxy: None })
    }
}

async fn resolve(target: &Target) -> Result<Vec<SocketAddr>, Fault> {
    Ok(tokio::net::lookup_host((&*target.host, target.port)).await?.collect())
}

/// It connects to the very address that it has checked, so a name can't change its meaning in between.
async fn connect_checked(addresses: Vec<SocketAddr>, nearest: Reach) -> Result<TcpStream, Fault> {
    let mut fault = Fault::from("it has no address");
    for address in addresses {
        if Reach::of(address.ip()) > nearest {
            fault = format!("it leads to a local address, which needs --allow-host {address}").into();
            continue;
        }
        match tokio::time::timeout(CONNECT_LIMIT, TcpStream::connect(address)).await {
            Ok(Ok(stream)) => return Ok(stream.set_nodelay(true).map(|()| stream)?),
            Ok(Err(cause)) => fault = cause.into(),
            Err(_) => fault = "it does not answer".into(),
        }
    }
    Err(fault)
}

async fn tunnel(
    to_proxy: Box<dyn Duplex>,
    target: &Target,
    password: Option<&HeaderValue>,
) -> Result<Box<dyn Duplex>, Fault> {
    let mut request = Request::connect(target.to_string()).header(HOST, target.to_string());
    if let Some(password) = password {
        request = request.header(PROXY_AUTHORIZATION, password);
    }
    let answer = speak_http(to_proxy).await?.send_request(request.body(Empty::<Bytes>::new())?).await?;
    if !answer.status().is_success() {
        return Err(format!("your proxy answered {}", answer.status()).into());
    }
    Ok(Box::new(TokioIo::new(hyper::upgrade::on(answer).await?)))
}

/// The connection closes once the sender and its last answer have been dropped.
pub(super) async fn speak_http<B>(stream: Box<dyn Duplex>) -> Result<SendRequest<B>, Fault>
where
    B: Body<Data: Send, Error: Into<Fault>> + Send + 'static,
{
    let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}

#[cfg(test)]
mod tests {
    use super::{Reach, connect_checked};

    #[tokio::test]
    async fn a_name_that_resolves_to_loopback_is_refused_unless_that_was_named() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let resolved = vec![listener.local_addr().unwrap()];
        for nearest in [Reach::Public, Reach::Private] {
            let fault = connect_checked(resolved.clone(), nearest).await.unwrap_err().to_string();
            assert!(fault.contains("--allow-host 127.0.0.1:"), "{fault}");
        }
        assert!(listener.accept().is_err());
        connect_checked(resolved, Reach::Loopback).await.unwrap();
    }
}
