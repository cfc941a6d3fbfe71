//! The proxy's server: it takes each connection, and relays it or its requests.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1::SendRequest;
use hyper::header::{HOST, HeaderValue, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::hosts::{Reach, Target};
use super::router::{Purpose, Route, Router};
use super::upstream::{Connection, Duplex, Fault, speak_http};

/// More wait their turn.
const MAX_CONNECTIONS: usize = 256;
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
pub(super) const USER: &str = "evalcell";

pub(super) type Body = UnsyncBoxBody<Bytes, hyper::Error>;
pub(super) type Response = hyper::Response<Body>;

/// It serves until the guard is dropped, which ends its connections too.
pub(super) fn start(socket: std::net::TcpListener, router: Arc<Router>) -> io::Result<DropGuard> {
    let runtime = runtime()?;
    socket.set_nonblocking(true)?;
    let socket = {
        let _inside = runtime.enter();
        TcpListener::from_std(socket)?
    };
    let stop = CancellationToken::new();
    runtime.spawn(stop.clone().run_until_cancelled_owned(accept(socket, router, stop.clone())));
    Ok(stop.drop_guard())
}

/// All proxies share one thread of their own, so that a download holds up no session's clocks.
fn runtime() -> io::Result<Handle> {
    static SHARED: Mutex<Option<Handle>> = Mutex::new(None);
    let mut shared = SHARED.lock();
    if let Some(handle) = &*shared {
        return Ok(handle.clone());
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(32).build()?;
    Ok(shared.insert(crate::runtime::on_own_thread("evalcell-proxy", runtime)?).clone())
}

async fn accept(socket: TcpListener, router: Arc<Router>, stop: CancellationToken) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, peer)) = socket.accept().await else {
            // The host may be out of descriptors.
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let client = Client { router: router.clone(), stop: stop.clone(), kept: Mutex::default(), _place: place };
        tokio::spawn(stop.clone().run_until_cancelled_owned(Arc::new(client).serve(stream, peer)));
    }
}

/// One connection from inside the sandbox.
pub(super) struct Client {
    pub(super) router: Arc<Router>,
    stop: CancellationToken,
    /// The connection that its last request went over.
    kept: Mutex<Option<Link>>,
    _place: OwnedSemaphorePermit,
}

struct Link {
    target: Target,
    sender: SendRequest<Body>,
    reach: Reach,
    proxy: Option<Intercept>,
}

impl Client {
    async fn serve(self: Arc<Self>, stream: TcpStream, peer: SocketAddr) -> Result<(), Fault> {
        stream.set_nodelay(true)?;
        let purpose = self.router.diverted.lock().remove(&peer);
        match purpose {
            #[cfg(target_os = "linux")]
            Some(Purpose::Lookup) => Ok(self.router.answer_lookups(stream).await?),
            Some(Purpose::Reach(target)) => {
                let far = self.open(&target).await?;
                self.relay(Box::new(stream), target, far).await
            }
            _ => serve_http(Box::new(stream), move |request| self.clone().answer(request)).await,
        }
    }

    /// Answers a program that knows that it is speaking to a proxy.
    async fn answer(self: Arc<Self>, mut request: Request<Incoming>) -> Response {
        let password = format!("Basic {}", BASE64_STANDARD.encode(format!("{USER}:{}", self.router.token)));
        if request.headers_mut().remove(PROXY_AUTHORIZATION).is_none_or(|given| given != password) {
            let mut refusal = plain(StatusCode::PROXY_AUTHENTICATION_REQUIRED, "This proxy is for one sandbox.".into());
            refusal.headers_mut().insert(PROXY_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"evalcell\""));
            return refusal;
        }
        let url = request.uri();
        let is_tunnel = request.method() == Method::CONNECT;
        let Some(host) = url.host().filter(|_| is_tunnel || url.scheme_str() == Some("http")) else {
            return plain(StatusCode::BAD_REQUEST, "Ask for an http:// URL, or use CONNECT.".into());
        };
        let target = Target::new(host, url.port_u16().unwrap_or(80));
        let answer = match self.router.route(&target) {
            Route::Refused => return plain(StatusCode::FORBIDDEN, self.router.refuse(&target)),
            _ if is_tunnel => self.tunnel(request, target).await,
            Route::Index => self.ask_index(request, &target).await,
            Route::Tunnel => {
                let nearest = self.router.reach(&target).unwrap_or(Reach::Public);
                self.forward(request.map(BodyExt::boxed_unsync), &target, nearest, false)
                    .await
                    .map(|(answer, _)| answer)
            }
        };
        answer.unwrap_or_else(|fault| bad_gateway(&fault))
    }

    async fn tunnel(self: Arc<Self>, request: Request<Incoming>, target: Target) -> Result<Response, Fault> {
        let far = self.open(&target).await?;
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(async move {
            let near = TokioIo::new(hyper::upgrade::on(request).await?);
            self.relay(Box::new(near), target, far).await
        }));
        Ok(plain(StatusCode::OK, String::new()))
    }

    /// The far end of a tunnel. An index has none, since the proxy reads its requests.
    async fn open(&self, target: &Target) -> Result<Option<Connection>, Fault> {
        let (Route::Tunnel, Some(nearest)) = (self.router.route(target), self.router.reach(target)) else {
            return Ok(None);
        };
        self.router
            .upstream
            .connect(target, nearest, false)
            .await
            .map(Some)
            .map_err(|fault| self.failed(target, &fault))
    }

    async fn relay(
        self: Arc<Self>,
        mut near: Box<dyn Duplex>,
        target: Target,
        far: Option<Connection>,
    ) -> Result<(), Fault> {
        match far {
            Some(mut far) => Ok(tokio::io::copy_bidirectional(&mut near, &mut far.stream).await.map(drop)?),
            None => self.serve_index(near, target).await,
        }
    }

    /// Sends a request on. Returns the answer, and how near its sender is.
    pub(super) async fn forward(
        &self,
        mut request: Request<Body>,
        target: &Target,
        nearest: Reach,
        is_tls: bool,
    ) -> Result<(Response, Reach), Fault> {
        let send = async {
            let mut link = self.link(target, nearest, is_tls).await?;
            // The client must not get at another site that has the same address.
            let site = if target.port == if is_tls { 443 } else { 80 } { target.as_rule() } else { target.to_string() };
            let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
            *request.uri_mut() =
                if link.proxy.is_some() { format!("http://{site}{path}").parse()? } else { path.parse()? };
            let headers = request.headers_mut();
            headers.remove("proxy-connection");
            headers.insert(HOST, site.parse()?);
            headers
                .extend(link.proxy.as_ref().and_then(|proxy| Some((PROXY_AUTHORIZATION, proxy.basic_auth()?.clone()))));
            let answer = link.sender.send_request(request).await?.map(BodyExt::boxed_unsync);
            let reach = link.reach;
            *self.kept.lock() = Some(link);
            Ok((answer, reach))
        };
        send.await.map_err(|fault| self.failed(target, &fault))
    }

    async fn link(&self, target: &Target, nearest: Reach, is_tls: bool) -> Result<Link, Fault> {
        let kept = self.kept.lock().take();
        if let Some(mut link) = kept.filter(|link| link.target == *target)
            && link.sender.ready().await.is_ok()
        {
            return Ok(link);
        }
        let Connection { mut stream, reach, proxy } = self.router.upstream.connect(target, nearest, !is_tls).await?;
        if is_tls && let Some(mirror) = &self.router.mirror {
            stream = mirror.trust.secure(stream, target).await?;
        }
        Ok(Link { target: target.clone(), sender: speak_http(stream).await?, reach, proxy })
    }

    /// The program itself may see only that its connection has closed.
    fn failed(&self, target: &Target, fault: &Fault) -> Fault {
        self.router.report(format!("The sandbox's proxy could not reach {target}: {:.300}.", fault.to_string())).into()
    }
}

pub(super) async fn serve_http<F>(stream: Box<dyn Duplex>, answer: impl Fn(Request<Incoming>) -> F) -> Result<(), Fault>
where
    F: Future<Output = Response>,
{
    let service = service_fn(|request| futures_util::FutureExt::map(answer(request), Ok::<_, Infallible>));
    let mut server = http1::Builder::new();
    // With a timer, a connection that asks for nothing is closed after 30 seconds.
    Ok(server.timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service).with_upgrades().await?)
}

pub(super) fn whole(content: impl Into<Bytes>) -> Body {
    Full::new(content.into()).map_err(|never| match never {}).boxed_unsync()
}

pub(super) fn plain(status: StatusCode, text: String) -> Response {
    let mut answer = Response::new(whole(text));
    *answer.status_mut() = status;
    answer
}

pub(super) fn bad_gateway(fault: &Fault) -> Response {
    plain(StatusCode::BAD_GATEWAY, fault.to_string())
}
