//! OAuth: the user signs in with a browser, which comes back to a port on this machine.

use std::time::Duration;

use axum::http::Uri;
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationRequest, AuthorizationSession,
};
use tokio::net::TcpListener;

use super::tokens::TokenStore;
use crate::team::Remote;

const CLIENT_NAME: &str = "crumb-agents";
const LOGIN_TIMEOUT: Duration = Duration::from_secs(600);

/// Runs the authorization code flow for a server, and saves the tokens. `open_url` is called with
/// the address that the user must visit.
pub async fn login(remote: &Remote, open_url: impl FnOnce(&str)) -> Result<(), String> {
    let tokens = TokenStore::of(remote)?;
    let listener = TcpListener::bind(("127.0.0.1", remote.oauth.port))
        .await
        .map_err(|error| format!("cannot listen for the browser: {error}"))?;
    let address = listener.local_addr().map_err(|error| error.to_string())?;
    let origin = format!("http://{address}");

    let (session, client_secret) = start_session(remote, &tokens, &format!("{origin}/callback"))
        .await
        .map_err(|error| error.to_string())?;
    open_url(session.get_authorization_url());

    let Ok(Some(callback)) = tokio::time::timeout(LOGIN_TIMEOUT, wait_for_callback(listener)).await
    else {
        return Err("the browser did not come back".into());
    };
    session
        .handle_callback_url(&format!("{origin}{callback}"))
        .await
        .map_err(|error| error.to_string())?;

    tokens
        .update(|saved| {
            saved.client_secret = client_secret;
            saved.challenge = None;
        })
        .map_err(|error| error.to_string())
}

/// Forgets the saved login for a server.
pub fn logout(remote: &Remote) -> Result<(), String> {
    TokenStore::of(remote)?
        .update(|saved| *saved = Default::default())
        .map_err(|error| error.to_string())
}

/// Starts an authorization session. The client is identified by the team's client id, or else by
/// its metadata URL, or else by dynamic registration. Also returns any secret from registration.
async fn start_session(
    remote: &Remote,
    tokens: &TokenStore,
    redirect_uri: &str,
) -> Result<(AuthorizationSession, Option<String>), AuthError> {
    let oauth = &remote.oauth;
    let saved = tokens.read();
    let mut manager = tokens.new_manager(remote).await?;

    let metadata = manager
        .resolve_metadata_from_challenge(saved.challenge.as_deref())
        .await?
        .metadata;
    let supports_metadata_url = metadata
        .additional_fields
        .get("client_id_metadata_document_supported")
        .is_some_and(|supported| supported == true);
    manager.set_metadata(metadata);

    let granted = saved
        .credentials
        .map(|earlier| earlier.granted_scopes)
        .unwrap_or_default();
    let scopes = scopes(&manager, remote, granted).await;
    let mut request = AuthorizationRequest::new(redirect_uri).with_scopes(&scopes);

    let mut registered_secret = None;
    if let Some(id) = &oauth.client_id {
        request.client_id = Some(id.clone());
        request.client_secret = oauth.client_secret.clone();
    } else if supports_metadata_url && let Some(url) = &oauth.client_metadata_url {
        request = request.with_client_metadata_url(url);
    } else {
        let scopes: Vec<_> = scopes.iter().map(String::as_str).collect();
        let client = manager
            .register_client(CLIENT_NAME, redirect_uri, &scopes)
            .await?;
        registered_secret.clone_from(&client.client_secret);
        request.client_id = Some(client.client_id);
        request.client_secret = client.client_secret;
    }

    let session = AuthorizationSession::new(manager, request)
        .await
        .map_err(|(_, error)| error)?;
    Ok((session, registered_secret))
}

/// Returns the scopes to request: the team's, or the server's if the team names none, plus those
/// that were granted before.
async fn scopes(
    manager: &AuthorizationManager,
    remote: &Remote,
    granted: Vec<String>,
) -> Vec<String> {
    let wanted = if remote.oauth.scopes.is_empty() {
        manager.select_initial_scopes(&[]).await
    } else {
        remote.oauth.scopes.clone()
    };

    let unique: indexmap::IndexSet<_> = wanted.into_iter().chain(granted).collect();
    unique.into_iter().collect()
}

/// Serves the redirect URI, and returns the path and query of the first request to it.
async fn wait_for_callback(listener: TcpListener) -> Option<Uri> {
    let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
    let handler = move |uri: Uri| {
        let _ = sender.send(uri);
        std::future::ready("You can close this page and return to the terminal.")
    };

    let router = axum::Router::new().route("/callback", axum::routing::get(handler));
    tokio::spawn(axum::serve(listener, router).into_future());
    receiver.recv().await
}
