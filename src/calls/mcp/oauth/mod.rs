//! OAuth for HTTP servers: signing in, and keeping the tokens fresh.

#[cfg(feature = "cli")]
mod sign_in;
mod store;

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, CredentialStore, InMemoryCredentialStore, OAuthClientConfig,
};
use url::Url;

#[cfg(feature = "cli")]
pub(crate) use self::sign_in::Authorization;
use self::store::Login;
pub(crate) use self::store::LoginFile;
use crate::config::SignIn;

/// A server may repeat a token for a while after its refresh.
const MAX_REMEMBERED: usize = 16;

/// One connection's use of a login. It reads the file for each request, since another process may have changed it.
pub(super) struct Tokens {
    file: LoginFile,
    pub(super) command: String,
    seen: Mutex<VecDeque<String>>,
}

impl Tokens {
    pub(super) fn new(url: &Url, sign_in: &SignIn) -> Arc<Self> {
        Arc::new(Self {
            file: LoginFile::new(&sign_in.folder, url),
            command: sign_in.command.clone(),
            seen: Mutex::default(),
        })
    }

    /// The tokens that have been used, for redaction.
    pub(super) fn seen(&self) -> Vec<String> {
        self.seen.lock().iter().cloned().collect()
    }

    /// A token other than the one that the server has `refused`. `None` means that the user must sign in.
    pub(super) async fn get(self: &Arc<Self>, refused: Option<String>) -> Result<Option<String>, String> {
        let is_usable = move |login: &Login| !login.has_expired() && login.access_token() != refused;
        let mut login = self.file.read()?;
        if login.as_ref().is_some_and(|login| !is_usable(login)) {
            // The old refresh token may work only once, so the new one must be saved even if this request is cancelled.
            let file = self.file.clone();
            let refreshing = tokio::spawn(async move { refresh(&file, is_usable).await });
            login = refreshing.await.map_err(|cause| cause.to_string())??;
        }
        let mut seen = self.seen.lock();
        for secret in login.iter().flat_map(Login::secrets) {
            if !seen.contains(&secret) {
                seen.truncate(MAX_REMEMBERED - 1);
                seen.push_front(secret);
            }
        }
        Ok(login.and_then(|login| login.access_token()))
    }
}

async fn refresh(file: &LoginFile, is_usable: impl Fn(&Login) -> bool) -> Result<Option<Login>, String> {
    let _lock = file.lock().await?;
    let mut login = match file.read()? {
        Some(login) if !is_usable(&login) => login,
        // Another process had the lock first.
        other => return Ok(other),
    };
    let refreshing = async {
        let (mut manager, credentials) = manager(&login.resource).await?;
        credentials.save(login.credentials.clone()).await?;
        manager.set_metadata(login.metadata.clone());
        let mut client = OAuthClientConfig::new(&login.credentials.client_id, &login.resource);
        client.client_secret.clone_from(&login.client_secret);
        manager.configure_client(client)?;
        manager.refresh_token().await?;
        credentials.load().await?.ok_or(AuthError::AuthorizationRequired)
    };
    login.credentials = match refreshing.await {
        Ok(credentials) => credentials,
        Err(AuthError::AuthorizationRequired | AuthError::TokenRefreshRejected(_)) => return Ok(None),
        Err(cause) => return Err(format!("its token could not be refreshed ({cause})")),
    };
    file.write(&login)?;
    Ok(Some(login))
}

async fn manager(resource: &str) -> Result<(AuthorizationManager, InMemoryCredentialStore), AuthError> {
    // The library's own client checks each address that a server names, but takes only the process's default provider.
    #[allow(deprecated, reason = "it lacks post-quantum key exchange, but the other provider takes minutes to build")]
    drop(rustls::crypto::ring::default_provider().install_default());
    let mut manager = AuthorizationManager::new_allowing_private_addresses(resource).await?;
    let credentials = InMemoryCredentialStore::new();
    manager.set_credential_store(credentials.clone());
    Ok((manager, credentials))
}
