//! HTTP responses.

use std::convert::Infallible;

use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::StatusCode;
use hyper::body::Bytes;
use hyper::header::{self, HeaderValue};
use serde::Serialize;

pub type Response = hyper::Response<BoxBody<Bytes, Infallible>>;

pub fn json(status: StatusCode, body: &impl Serialize) -> Response {
    let mut response = Response::new(Full::from(serde_json::to_vec(body).unwrap_or_default()).boxed());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

/// Why a request was not served.
pub struct Refusal(pub StatusCode, pub String);

impl From<Refusal> for Response {
    fn from(Refusal(status, message): Refusal) -> Self {
        let mut response = json(status, &serde_json::json!({"error": message}));
        let (name, value) = match status {
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => (header::RETRY_AFTER, "1"),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}
