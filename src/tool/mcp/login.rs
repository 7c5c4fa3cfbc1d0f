//! OAuth: the user signs in with a browser, which comes back to a port on this machine.

use std::time::Duration;

use axum::http::Uri;
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationRequest, AuthorizationSession,
};
use tokio::net::TcpListener;

use super::tokens::Tokens;
use crate::team::Remote;

const CLIENT: &str = "crumb-agents";
const PATIENCE: Duration = Duration::from_secs(600);

/// `visit` gets the address that the user must open.
pub async fn login(remote: &Remote, visit: impl FnOnce(&str)) -> Result<(), String> {
    let tokens = Tokens::of(remote)?;
    let listener = TcpListener::bind(("127.0.0.1", remote.oauth.port))
        .await
        .map_err(|error| format!("cannot listen for the browser: {error}"))?;
    let origin = format!(
        "http://{}",
        listener.local_addr().map_err(|error| error.to_string())?
    );
    let (session, client_secret) = begin(remote, &tokens, &format!("{origin}/callback"))
        .await
        .map_err(|error| error.to_string())?;
    visit(session.get_authorization_url());
    let callback = tokio::time::timeout(PATIENCE, callback(listener))
        .await
        .ok()
        .flatten()
        .ok_or("the browser did not come back")?;
    session
        .handle_callback_url(&format!("{origin}{callback}"))
        .await
        .map_err(|error| error.to_string())?;
    tokens
        .change(|saved| (saved.client_secret, saved.challenge) = (client_secret, None))
        .map_err(|error| error.to_string())
}

pub fn logout(remote: &Remote) -> Result<(), String> {
    Tokens::of(remote)?
        .change(|saved| *saved = Default::default())
        .map_err(|error| error.to_string())
}

/// Gives the session, and the secret if the server made one for us.
async fn begin(
    remote: &Remote,
    tokens: &Tokens,
    redirect: &str,
) -> Result<(AuthorizationSession, Option<String>), AuthError> {
    let (oauth, saved, mut manager) = (
        &remote.oauth,
        tokens.read(),
        tokens.new_manager(remote).await?,
    );
    let metadata = manager
        .resolve_metadata_from_challenge(saved.challenge.as_deref())
        .await?
        .metadata;
    let takes_url_as_id = metadata
        .additional_fields
        .get("client_id_metadata_document_supported")
        .is_some_and(|it| it == true);
    manager.set_metadata(metadata);
    let scopes = scopes(
        &manager,
        remote,
        saved
            .credentials
            .map(|earlier| earlier.granted_scopes)
            .unwrap_or_default(),
    )
    .await;
    let mut request = AuthorizationRequest::new(redirect).with_scopes(&scopes);
    let mut made_secret = None;
    if let Some(id) = &oauth.client_id {
        (request.client_id, request.client_secret) =
            (Some(id.clone()), oauth.client_secret.clone());
    } else if let Some(url) = oauth
        .client_metadata_url
        .as_ref()
        .filter(|_| takes_url_as_id)
    {
        request = request.with_client_metadata_url(url);
    } else {
        let client = manager
            .register_client(
                CLIENT,
                redirect,
                &scopes.iter().map(String::as_str).collect::<Vec<_>>(),
            )
            .await?;
        made_secret.clone_from(&client.client_secret);
        (request.client_id, request.client_secret) = (Some(client.client_id), client.client_secret);
    }
    Ok((
        AuthorizationSession::new(manager, request)
            .await
            .map_err(|(_, error)| error)?,
        made_secret,
    ))
}

/// What the server asks for now, what the team asks for, and what was granted before.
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
    wanted
        .into_iter()
        .chain(granted)
        .collect::<indexmap::IndexSet<_>>()
        .into_iter()
        .collect()
}

async fn callback(listener: TcpListener) -> Option<Uri> {
    let (arrived, mut arrivals) = tokio::sync::mpsc::unbounded_channel();
    let page = move |uri: Uri| {
        std::future::ready(
            (
                arrived.send(uri),
                "You can close this page and return to the terminal.",
            )
                .1,
        )
    };
    tokio::spawn(
        axum::serve(
            listener,
            axum::Router::new().route("/callback", axum::routing::get(page)),
        )
        .into_future(),
    );
    arrivals.recv().await
}
