//! The authorization code flow, from discovery to the saved tokens. The caller brings the user's browser.

use rmcp::transport::auth::{
    AuthError, AuthorizationMetadata, AuthorizationRequest, AuthorizationSession, CredentialStore,
    InMemoryCredentialStore,
};
use url::Url;

use super::manager;
use super::store::{Login, LoginFile, VERSION};
use crate::api::options::OAuthClient;
use crate::calls::mcp::http;

/// A sign-in that waits for the user.
pub(crate) struct Authorization {
    session: AuthorizationSession,
    credentials: InMemoryCredentialStore,
    metadata: AuthorizationMetadata,
    client_secret: Option<String>,
    server: Url,
    file: LoginFile,
}

#[expect(clippy::needless_pass_by_value, reason = "it is for `map_err`")]
fn explained(error: AuthError) -> String {
    let cure = match error {
        AuthError::RegistrationFailed(_) => {
            "; if the server needs a client that you register, add \"oauth\": {\"clientId\": \"...\"} to its entry"
        }
        _ => "",
    };
    let root = std::iter::successors(std::error::Error::source(&error), |cause| cause.source()).last();
    format!("{error:.500}{}{cure}", root.map(|root| format!(" ({root:.200})")).unwrap_or_default())
}

impl Authorization {
    /// `more_scopes` add to those of the entry and of an earlier login.
    pub(crate) async fn begin(
        server: &Url,
        file: LoginFile,
        mut client: OAuthClient,
        redirect: &str,
        more_scopes: Vec<String>,
    ) -> Result<Self, String> {
        if !more_scopes.is_empty() {
            let earlier = file.read().ok().flatten().map(|login| login.credentials.granted_scopes);
            client.scopes.extend(earlier.into_iter().flatten().chain(more_scopes));
            client.scopes.sort();
            client.scopes.dedup();
        }
        let begin = async {
            let (mut manager, credentials) = manager(server.as_str()).await?;
            let metadata =
                manager.resolve_metadata_from_challenge(http::challenge(server).await.as_deref()).await?.metadata;
            manager.set_metadata(metadata.clone());
            if client.scopes.is_empty() {
                client.scopes = manager.select_initial_scopes(&[]).await;
            }
            let takes_url =
                metadata.additional_fields.get("client_id_metadata_document_supported") == Some(&true.into());
            if client.client_id.is_none() && !(takes_url && client.client_metadata_url.is_some()) {
                // The session would register too, but would not tell the secret that a refresh needs.
                let scopes: Vec<_> = client.scopes.iter().map(String::as_str).collect();
                let registered = manager.register_client("evalcell", redirect, &scopes).await?;
                (client.client_id, client.client_secret) = (Some(registered.client_id), registered.client_secret);
            }
            let mut request =
                AuthorizationRequest::new(redirect).with_scopes(client.scopes).with_initial_scope_selection();
            request.client_id = client.client_id;
            request.client_secret.clone_from(&client.client_secret);
            request.client_metadata_url = client.client_metadata_url;
            let session = AuthorizationSession::new(manager, request).await.map_err(|(_, error)| error)?;
            Ok(Self {
                session,
                credentials,
                metadata,
                client_secret: client.client_secret,
                server: server.clone(),
                file,
            })
        };
        begin.await.map_err(explained)
    }

    /// The page that the user must open. The server chose it, so it could name any program's scheme.
    pub(crate) fn page(&self) -> Result<Url, String> {
        let page = Url::parse(self.session.get_authorization_url()).ok();
        page.filter(|page| ["http", "https"].contains(&page.scheme()))
            .ok_or("its sign-in page is no web address".into())
    }

    /// `answer` is the address that the browser was sent back to.
    pub(crate) async fn finish(self, answer: &Url) -> Result<(), String> {
        if let Some(error) = field(answer, "error") {
            let why = field(answer, "error_description").unwrap_or_default();
            return Err(format!("the sign-in was refused: {error:.100} {why:.300}").escape_debug().collect());
        }
        self.session.handle_callback_url(answer.as_str()).await.map_err(explained)?;
        let credentials = self.credentials.load().await.map_err(explained)?.ok_or("the server gave no token")?;
        let resource = field(&self.page()?, "resource").unwrap_or(self.server.into());
        let login = Login {
            version: VERSION,
            resource,
            client_secret: self.client_secret,
            metadata: self.metadata,
            credentials,
        };
        let _lock = self.file.lock().await?;
        self.file.write(&login)
    }

    /// Whether an address answers this sign-in, and is not a stray request.
    pub(crate) fn is_answered_by(&self, answer: &Url) -> bool {
        self.page().is_ok_and(|page| field(&page, "state") == field(answer, "state"))
    }
}

fn field(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into())
}
