//! The file that holds one server's tokens.
//!
//! # The file of a login
//!
//! Tokens are in `~/.local/state/evalcell/logins`, in a private file for each URL, which no sandbox can read. It is
//! JSON with `version` (1), `resource`, `client_secret`, the authorization server's `metadata`, and `credentials`. A
//! process holds a lock while it refreshes a token, so several can share one login. Another agent's tokens are never
//! read.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use crate::files::{make_folder, replace_file};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rmcp::transport::auth::{AuthorizationMetadata, StoredCredentials};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

pub(super) const VERSION: u64 = 1;
/// Longer than a refresh may take.
const LOCK_LIMIT: Duration = Duration::from_secs(45);
const LOCK_PERIOD: Duration = Duration::from_millis(10);
/// A token is refreshed this long before its end, or at half of its life.
const MARGIN_SECONDS: u64 = 30;

#[derive(Serialize, Deserialize)]
pub(super) struct Login {
    pub(super) version: u64,
    /// What the tokens are for.
    pub(super) resource: String,
    pub(super) client_secret: Option<String>,
    /// With this, a refresh goes where the login went, whatever the server says later.
    pub(super) metadata: AuthorizationMetadata,
    pub(super) credentials: StoredCredentials,
}

impl Login {
    fn field(&self, name: &str) -> Value {
        json!(self.credentials.token_response)[name].clone()
    }

    pub(super) fn access_token(&self) -> Option<String> {
        self.field("access_token").as_str().map(Into::into)
    }

    pub(super) fn secrets(&self) -> Vec<String> {
        let tokens = ["access_token", "refresh_token"].map(|name| self.field(name).as_str().map(String::from));
        tokens.into_iter().chain([self.client_secret.clone()]).flatten().filter(|secret| !secret.is_empty()).collect()
    }

    pub(super) fn has_expired(&self) -> bool {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let Some((life, start)) = self.field("expires_in").as_u64().zip(self.credentials.token_received_at) else {
            return false;
        };
        // With nothing to refresh it, it is used until the server refuses it.
        self.field("refresh_token").is_string() && now.saturating_sub(start) >= life - MARGIN_SECONDS.min(life / 2)
    }
}

#[derive(Clone)]
pub(crate) struct LoginFile(PathBuf);

impl LoginFile {
    /// It is named by a hash, since the address may hold a key.
    pub(crate) fn new(folder: &Path, url: &Url) -> Self {
        let hash = ring::digest::digest(&ring::digest::SHA256, url.as_str().as_bytes());
        Self(folder.join(BASE64_URL_SAFE_NO_PAD.encode(hash) + ".json"))
    }

    fn failed(&self, cause: impl std::fmt::Display) -> String {
        format!("its login, {}, can't be used: {cause}", self.0.display())
    }

    pub(super) fn read(&self) -> Result<Option<Login>, String> {
        let bytes = match std::fs::read(&self.0) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other.map_err(|cause| self.failed(cause))?,
        };
        // The parser's own message could quote a token.
        let json: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if json["version"].as_u64() > Some(VERSION) {
            return Err(self.failed("a newer release wrote it; upgrade evalcell"));
        }
        serde_json::from_value(json).map(Some).map_err(|_| self.failed("it is damaged; sign in again"))
    }

    /// The tokens that a session must redact.
    pub(crate) fn secrets(&self) -> Vec<String> {
        self.read().ok().flatten().map(|login| login.secrets()).unwrap_or_default()
    }

    /// The caller has the lock. A reader sees the old file or the new one.
    pub(super) fn write(&self, login: &Login) -> Result<(), String> {
        let write = || replace_file(&self.0, &serde_json::to_vec_pretty(login)?);
        write().map_err(|cause| self.failed(cause))
    }

    /// Returns whether there was a login.
    #[cfg(feature = "cli")]
    pub(crate) async fn remove(&self) -> Result<bool, String> {
        if !self.0.exists() {
            return Ok(false);
        }
        let _lock = self.lock().await?;
        std::fs::remove_file(&self.0).map(|()| true).map_err(|cause| self.failed(cause))
    }

    /// Keeps other processes from changing the login, until the result is dropped.
    pub(super) async fn lock(&self) -> Result<File, String> {
        let open = || {
            make_folder(&self.0.with_file_name(""))?;
            File::options().create(true).append(true).mode(0o600).open(self.0.with_extension("lock"))
        };
        let file = open().map_err(|cause| self.failed(cause))?;
        let began = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) if began.elapsed() < LOCK_LIMIT => tokio::time::sleep(LOCK_PERIOD).await,
                Err(cause) => return Err(self.failed(cause)),
            }
        }
    }
}
