//! A server's OAuth tokens, in a file that only the user can read.

use std::io::Write;
use std::path::PathBuf;

use async_trait::async_trait;
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, CredentialRefreshGuard, CredentialStore, OAuthClientConfig,
    StoredCredentials,
};
use serde::{Deserialize, Serialize};

use crate::team::{Definition, Remote, Server};
use crate::{net, os, text};

#[derive(Clone)]
pub(super) struct Tokens(PathBuf);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Saved {
    pub credentials: Option<StoredCredentials>,
    /// From dynamic registration. A secret in the team file stays there.
    pub client_secret: Option<String>,
    /// What the server last asked for, which the next login then requests.
    pub challenge: Option<String>,
}

fn unsaved(error: impl std::fmt::Display) -> AuthError {
    AuthError::InternalError(format!("the tokens cannot be saved: {error}"))
}

impl Tokens {
    /// Tokens belong to an address, so no other server can be given them by taking a name.
    pub fn of(remote: &Remote) -> Result<Self, String> {
        Ok(Self(
            os::state_folder()
                .map_err(|error| error.to_string())?
                .join("tokens")
                .join(text::digest([&remote.url], 24)),
        ))
    }

    pub fn read(&self) -> Saved {
        std::fs::read(&self.0)
            .ok()
            .and_then(|json| serde_json::from_slice(&json).ok())
            .unwrap_or_default()
    }

    pub fn change(&self, change: impl FnOnce(&mut Saved)) -> Result<(), AuthError> {
        let (mut saved, folder) = (self.read(), self.0.parent().unwrap_or(&self.0));
        change(&mut saved);
        let mut draft = os::create_private_folder(folder)
            .and_then(|()| tempfile::NamedTempFile::new_in(folder))
            .map_err(unsaved)?;
        draft
            .write_all(&serde_json::to_vec(&saved).map_err(unsaved)?)
            .map_err(unsaved)?;
        draft.persist(&self.0).map(drop).map_err(unsaved)
    }

    pub async fn new_manager(&self, remote: &Remote) -> Result<AuthorizationManager, AuthError> {
        net::choose_cryptography();
        let mut manager = AuthorizationManager::new(&remote.url).await?;
        manager.set_credential_store(self.clone());
        Ok(manager)
    }

    /// Nothing, unless the user has logged in.
    pub async fn manager(&self, remote: &Remote) -> Result<Option<AuthorizationManager>, String> {
        let Saved {
            credentials: Some(credentials),
            client_secret,
            ..
        } = self.read()
        else {
            return Ok(None);
        };
        let restore = async {
            let mut manager = self.new_manager(remote).await?;
            if !manager.initialize_from_store().await? {
                return Ok(None);
            }
            if let Some(secret) = remote.oauth.client_secret.clone().or(client_secret) {
                manager.configure_client(
                    OAuthClientConfig::new(credentials.client_id, &remote.url)
                        .with_client_secret(secret),
                )?;
            }
            Ok(Some(manager))
        };
        restore
            .await
            .map_err(|error: AuthError| format!("its login cannot be used: {error}"))
    }

    /// Remembers a refusal, and says what to do about it.
    pub fn challenged(&self, challenge: &str, server: &Server, definition: &Definition) -> String {
        let _ = self.change(|saved| saved.challenge = Some(challenge.into()));
        let command = shlex::try_join([
            "crumb-agents",
            "login",
            &text::shown(&definition.path),
            &server.name,
        ])
        .unwrap_or_default();
        format!("it wants authorization. Check its `headers`, or run: {command}")
    }
}

#[async_trait]
impl CredentialStore for Tokens {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        Ok(self.read().credentials)
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        self.change(|saved| saved.credentials = Some(credentials))
    }

    async fn clear(&self) -> Result<(), AuthError> {
        self.change(|saved| (saved.credentials, saved.client_secret) = (None, None))
    }

    /// A refresh token may work only once, so processes take turns.
    async fn acquire_refresh_guard(&self) -> Result<Option<CredentialRefreshGuard>, AuthError> {
        let file = os::private_file()
            .create(true)
            .open(self.0.with_extension("lock"))
            .map_err(unsaved)?;
        let locked = tokio::task::spawn_blocking(move || file.lock().map(|()| file))
            .await
            .map_err(unsaved)?;
        Ok(Some(CredentialRefreshGuard::new(locked.map_err(unsaved)?)))
    }
}
