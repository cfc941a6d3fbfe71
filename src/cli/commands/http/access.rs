//! Who may use the server: a client with the token, and no web page from elsewhere.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use hyper::header::{AUTHORIZATION, ORIGIN};
use hyper::{HeaderMap, StatusCode};
use ring::digest::{Digest, SHA256, digest};
use url::Url;

use super::reply::Refusal;
use crate::cli::failure::Failure;

pub const TOKEN_VARIABLE: &str = "EVALCELL_TOKEN";

/// Digests are compared, so the time of a comparison tells nothing of the token.
pub struct Token(Digest);

impl Token {
    /// Also returns the token's text, if the user gave none.
    pub fn find() -> Result<(Self, Option<String>), Failure> {
        if let Some(given) = std::env::var_os(TOKEN_VARIABLE) {
            // A file of secrets often ends in a line break, which no header can carry.
            return match given.as_encoded_bytes().trim_ascii() {
                [] => {
                    Err(Failure::new(format!("{TOKEN_VARIABLE} is empty; set it to a secret, or unset it to get one")))
                }
                given => Ok((Self(digest(&SHA256, given)), None)),
            };
        }
        let mut random = [0; 24];
        getrandom::fill(&mut random).map_err(|cause| Failure::new(cause.to_string()))?;
        let text = BASE64_URL_SAFE_NO_PAD.encode(random);
        Ok((Self(digest(&SHA256, text.as_bytes())), Some(text)))
    }

    pub fn check(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        if !headers.get_all(ORIGIN).iter().all(|origin| origin.to_str().is_ok_and(is_local_origin)) {
            return Err(Refusal(StatusCode::FORBIDDEN, "a web page may call this server only from localhost".into()));
        }
        let given = headers.get(AUTHORIZATION).and_then(|value| secret_in(value.as_bytes()));
        if given.is_some_and(|given| digest(&SHA256, &given).as_ref() == self.0.as_ref()) {
            return Ok(());
        }
        let message = "send the server's token as a bearer token, or as the password of basic authentication";
        Err(Refusal(StatusCode::UNAUTHORIZED, message.into()))
    }
}

fn secret_in(authorization: &[u8]) -> Option<Vec<u8>> {
    let (scheme, rest) = authorization.split_at(memchr::memchr(b' ', authorization)?);
    if scheme.eq_ignore_ascii_case(b"bearer") {
        return Some(rest.trim_ascii().into());
    }
    let login = BASE64_STANDARD.decode(rest.trim_ascii()).ok().filter(|_| scheme.eq_ignore_ascii_case(b"basic"))?;
    Some(login[memchr::memchr(b':', &login)? + 1..].into())
}

fn is_local_origin(origin: &str) -> bool {
    Url::parse(origin).is_ok_and(|url| crate::calls::is_local(&url))
}
