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

/// The file that holds one server's login.
#[derive(Clone)]
pub(super) struct TokenStore {
    path: PathBuf,
}

/// The contents of a token file.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct SavedLogin {
    /// The client's id and tokens, once the user has logged in.
    pub credentials: Option<StoredCredentials>,
    /// The secret from dynamic client registration. A secret in the team file is not copied here.
    pub client_secret: Option<String>,
    /// The server's latest authorization challenge, whose demands the next login requests.
    pub challenge: Option<String>,
}

fn save_error(error: impl std::fmt::Display) -> AuthError {
    AuthError::InternalError(format!("the tokens cannot be saved: {error}"))
}

impl TokenStore {
    /// Returns the store for a server. Tokens are keyed by URL, so no other server can get them by
    /// taking the same name.
    pub fn of(remote: &Remote) -> Result<Self, String> {
        let state_folder = os::state_folder().map_err(|error| error.to_string())?;
        let file_name = text::digest([&remote.url], 24);
        Ok(Self {
            path: state_folder.join("tokens").join(file_name),
        })
    }

    /// Returns the saved login, which is empty if the file is missing or damaged.
    pub fn read(&self) -> SavedLogin {
        std::fs::read(&self.path)
            .ok()
            .and_then(|json| serde_json::from_slice(&json).ok())
            .unwrap_or_default()
    }

    /// Applies `change` to the saved login, and replaces the file atomically.
    pub fn update(&self, change: impl FnOnce(&mut SavedLogin)) -> Result<(), AuthError> {
        let mut saved = self.read();
        change(&mut saved);

        let folder = self.path.parent().unwrap_or(&self.path);
        os::create_private_folder(folder).map_err(save_error)?;
        let mut temporary = tempfile::NamedTempFile::new_in(folder).map_err(save_error)?;

        let json = serde_json::to_vec(&saved).map_err(save_error)?;
        temporary.write_all(&json).map_err(save_error)?;
        temporary.persist(&self.path).map_err(save_error)?;
        Ok(())
    }

    /// Creates an authorization manager that keeps its credentials in this store.
    pub async fn new_manager(&self, remote: &Remote) -> Result<AuthorizationManager, AuthError> {
        net::choose_cryptography();
        let mut manager = AuthorizationManager::new(&remote.url).await?;
        manager.set_credential_store(self.clone());
        Ok(manager)
    }

    /// Returns an authorization manager for the saved login, or None if the user has not logged in.
    pub async fn restore_manager(
        &self,
        remote: &Remote,
    ) -> Result<Option<AuthorizationManager>, String> {
        let SavedLogin {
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

    /// Saves an authorization challenge for the next login, and returns a message that tells the
    /// user how to log in.
    pub fn record_challenge(
        &self,
        challenge: &str,
        server: &Server,
        definition: &Definition,
    ) -> String {
        let _ = self.update(|saved| saved.challenge = Some(challenge.into()));

        let command = shlex::try_join([
            "crumb-agents",
            "login",
            &text::display_path(&definition.path),
            &server.name,
        ])
        .unwrap_or_default();
        format!("it wants authorization. Check its `headers`, or run: {command}")
    }
}

#[async_trait]
impl CredentialStore for TokenStore {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        Ok(self.read().credentials)
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        self.update(|saved| saved.credentials = Some(credentials))
    }

    async fn clear(&self) -> Result<(), AuthError> {
        self.update(|saved| {
            saved.credentials = None;
            saved.client_secret = None;
        })
    }

    /// Takes a file lock, so that processes take turns: a refresh token may work only once.
    async fn acquire_refresh_guard(&self) -> Result<Option<CredentialRefreshGuard>, AuthError> {
        let file = os::private_file()
            .create(true)
            .open(self.path.with_extension("lock"))
            .map_err(save_error)?;
        let locked = tokio::task::spawn_blocking(move || file.lock().map(|()| file))
            .await
            .map_err(save_error)?;
        Ok(Some(CredentialRefreshGuard::new(
            locked.map_err(save_error)?,
        )))
    }
}
