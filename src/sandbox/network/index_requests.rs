//! Gives cells the user's package indexes, read-only. The proxy adds the credentials, so none enters the sandbox.
//!
//! The URLs stay the real ones, so lock files stay clean.

use std::sync::Arc;

use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::{
    ACCEPT, ACCEPT_ENCODING, AUTHORIZATION, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_TYPE, HeaderName, HeaderValue,
    LOCATION, SET_COOKIE,
};
use hyper::http::uri::PathAndQuery;
use hyper::{Method, Request, StatusCode};
use url::Url;

use super::hosts::{Reach, Target};
use super::index_links;
use super::mirror::{Mirror, Origin};
use super::proxy::{Client, Response, bad_gateway, plain, serve_http, whole};
use super::upstream::{Duplex, Fault};

/// Any other could carry data out, or turn a read into a write, as `X-HTTP-Method-Override` does.
const PASSED_HEADERS: [&str; 7] =
    ["accept", "accept-encoding", "if-modified-since", "if-none-match", "if-range", "range", "user-agent"];
const MAX_PAGE_BYTES: usize = 128 << 20;

impl Client {
    fn index_at(&self, target: &Target) -> Result<(&Mirror, Origin), Fault> {
        let found = self.router.mirror.as_ref().and_then(|mirror| Some((mirror, mirror.origin(target)?)));
        Ok(found.ok_or("it is no index")?)
    }

    /// Serves a connection that the program takes to be one to the index itself.
    pub(super) async fn serve_index(self: Arc<Self>, mut stream: Box<dyn Duplex>, target: Target) -> Result<(), Fault> {
        let (mirror, origin) = self.index_at(&target)?;
        if origin.is_tls {
            stream = mirror.authority.accept(stream, &origin.target.host).await?;
        }
        serve_http(stream, move |request| {
            let (client, target) = (self.clone(), target.clone());
            async move { client.ask_index(request, &target).await.unwrap_or_else(|fault| bad_gateway(&fault)) }
        })
        .await
    }

    pub(super) async fn ask_index(&self, request: Request<Incoming>, target: &Target) -> Result<Response, Fault> {
        let (mirror, Origin { target, is_tls, nearest }) = self.index_at(target)?;
        let is_read = [Method::GET, Method::HEAD].contains(request.method());
        let allowed = self.router.reach(&target);
        if let Some(nearest) = allowed.filter(|_| !is_read || request.headers().contains_key(AUTHORIZATION)) {
            // The user allows this host for any use, but not with their credentials.
            return Ok(self.forward(request.map(BodyExt::boxed_unsync), &target, nearest, is_tls).await?.0);
        }
        if !is_read {
            let refusal = format!(
                "The sandbox lets package indexes only be read, and refused a {:.10} to {target}.",
                request.method().as_str()
            );
            // npm asks about advisories at each install, and goes on without an answer.
            let is_routine = request.uri().path().contains("/-/npm/v1/security/");
            return Ok(plain(StatusCode::FORBIDDEN, if is_routine { refusal } else { self.router.report(refusal) }));
        }
        let path = request.uri().path_and_query().map(PathAndQuery::as_str).filter(|path| path.starts_with('/'));
        let url = Url::parse(&format!("{}://{target}{}", if is_tls { "https" } else { "http" }, path.unwrap_or("/")))?;
        let lists_files = mirror.indexes_at(&url).iter().any(|index| index.lists_files_at(&url));

        let mut read = Request::new(whole(""));
        *read.method_mut() = request.method().clone();
        *read.uri_mut() = url[url::Position::BeforePath..].parse()?;
        let headers = read.headers_mut();
        let passed = request.headers().iter().filter(|(name, _)| PASSED_HEADERS.contains(&name.as_str()));
        let is_wanted = |name: &HeaderName| !lists_files || name == ACCEPT || name == "user-agent";
        headers.extend(passed.filter(|(name, _)| is_wanted(name)).map(|(name, value)| (name.clone(), value.clone())));
        let takes_gzip =
            request.headers().get(ACCEPT_ENCODING).is_some_and(|value| value.as_bytes().starts_with(b"gzip"));
        if lists_files && takes_gzip {
            headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
        headers.extend(mirror.authorization(&url).map(|value| (AUTHORIZATION, value)));

        let (mut answer, reach) = self.forward(read, &target, nearest, is_tls).await?;
        // A session's cookie is as good as the password.
        answer.headers_mut().remove(SET_COOKIE);
        if answer.status().is_redirection()
            && let Some(next) = answer.headers().get(LOCATION).and_then(|next| url.join(next.to_str().ok()?).ok())
        {
            mirror.admit(&next, reach);
        }
        if lists_files && answer.status() == StatusCode::OK {
            mirror.read_links(answer, reach).await
        } else {
            Ok(answer)
        }
    }
}

impl Mirror {
    /// Admits the servers that a page of files links to. `reach` is that of the page's own server.
    async fn read_links(&self, page: Response, reach: Reach) -> Result<Response, Fault> {
        let _turn = self.pages.acquire().await?;
        let (mut head, body) = page.into_parts();
        let bytes = Limited::new(body, MAX_PAGE_BYTES).collect().await?.to_bytes();
        let says = |name, word| {
            head.headers.get(name).and_then(|value| value.to_str().ok()).is_some_and(|text| text.contains(word))
        };
        let (is_json, is_gzip) = (says(CONTENT_TYPE, "json"), says(CONTENT_ENCODING, "gzip"));
        let content = bytes.clone();
        for link in crate::runtime::unblock(move || index_links::servers(&content, is_json, is_gzip)).await {
            self.admit(&link, reach);
        }
        // A page that an installer took from its cache would admit nothing in a later session.
        head.headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        Ok(Response::from_parts(head, whole(bytes)))
    }
}
