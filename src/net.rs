//! HTTP clients, and helpers for URLs, headers and bodies.
//!
//! A client is built on first use, as loading the system's certificates takes longer than a whole
//! run.

use std::sync::OnceLock;
use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, LOCATION};
use reqwest::{Client, ClientBuilder, Response, Url, redirect};

use crate::text;

/// The number of redirects after which a caller that follows them gives up.
pub const MAX_REDIRECTS: usize = 5;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The HTTP clients through which all runs share their connections.
///
/// No client follows a redirect, so a key goes only where it was sent.
#[derive(Default)]
pub struct Net {
    /// One client for each kind of URL, indexed by `[is_https][is_loopback]`.
    clients: [[OnceLock<Result<Client, String>>; 2]; 2],
}

impl Net {
    /// Returns the client to use for `url`, building it on first use.
    pub fn client(&self, url: &Url) -> Result<&Client, String> {
        let is_https = url.scheme() == "https";
        let is_local = is_loopback(url);

        let slot = &self.clients[usize::from(is_https)][usize::from(is_local)];
        let client = slot.get_or_init(|| build_client(is_https, is_local));
        client.as_ref().map_err(Clone::clone)
    }
}

/// Builds a client. One for plain HTTP loads no certificates, and one for loopback uses no proxy.
fn build_client(is_https: bool, is_local: bool) -> Result<Client, String> {
    let mut builder = builder();
    if !is_https {
        builder = builder.tls_certs_only([]);
    }
    if is_local {
        builder = builder.no_proxy();
    }

    builder.build().map_err(|error| {
        format!(
            "cannot connect, as the certificates of SSL_CERT_FILE, SSL_CERT_DIR or the system \
             cannot be loaded: {}",
            text::with_causes(&error)
        )
    })
}

/// Returns the cryptography provider for TLS connections.
#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but needs nothing more than a C compiler"
)]
pub fn cryptography() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Installs [`cryptography`] as the process's default. This must happen before any HTTP client is
/// built, a library's included.
pub fn choose_cryptography() {
    let _ = cryptography().install_default();
}

/// Returns a client builder with our user agent, a connect timeout and no redirects.
pub fn builder() -> ClientBuilder {
    choose_cryptography();
    Client::builder()
        .user_agent(concat!("crumb-agents/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
}

/// Returns whether the URL's host is `localhost` or a loopback address.
pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or("").trim_matches(['[', ']']);
    match host.parse::<std::net::IpAddr>() {
        Ok(address) => address.is_loopback(),
        Err(_) => host == "localhost",
    }
}

/// Parses a URL, which must be `http` or `https`.
pub fn url(input: &str) -> Result<Url, String> {
    match Url::parse(input.trim()) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => Err(format!(
            "`{}` is not an address that begins with http:// or https://",
            text::excerpt(input, 100)
        )),
    }
}

/// Formats a URL without the parts that may hold a credential.
pub fn display_url(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

/// Reads the first `limit` bytes of a response's body as text, or as many as arrive.
pub async fn body_start(mut response: Response, limit: usize) -> String {
    let mut body = Vec::new();
    while body.len() < limit
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    body.truncate(limit);
    String::from_utf8_lossy(&body).into_owned()
}

/// Reads a response's whole body, which may be at most [`text::MAX_FILE`] bytes long.
pub async fn body(mut response: Response) -> Result<Vec<u8>, String> {
    let describe = |error: reqwest::Error| {
        let causes = text::with_causes(&error.without_url());
        format!("its body broke off: {causes}")
    };

    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(describe)? {
        body.extend_from_slice(&chunk);
        if body.len() as u64 > text::MAX_FILE {
            return Err(format!(
                "its body is larger than the limit of {} MB",
                text::MAX_FILE >> 20
            ));
        }
    }
    Ok(body)
}

/// Decodes a body in the character set that its headers name, or else as UTF-8.
pub fn text(headers: &HeaderMap, body: &[u8]) -> String {
    let encoding = declared_encoding(headers).unwrap_or(encoding_rs::UTF_8);
    let (text, _, _) = encoding.decode(body);
    text.into_owned()
}

/// Returns the encoding that the `charset` of the `Content-Type` header names.
fn declared_encoding(headers: &HeaderMap) -> Option<&'static encoding_rs::Encoding> {
    let content_type: mime::Mime = headers.get(CONTENT_TYPE)?.to_str().ok()?.parse().ok()?;
    let charset = content_type.get_param(mime::CHARSET)?;
    encoding_rs::Encoding::for_label(charset.as_str().as_bytes())
}

/// Returns the URL that a response redirects to, or None if it is not a valid redirect.
pub fn redirect(response: &Response) -> Option<Url> {
    if !response.status().is_redirection() {
        return None;
    }

    let location = response.headers().get(LOCATION)?.to_str().ok()?;
    response.url().join(location).ok()
}

/// Builds a header map from names and values, and marks every value as sensitive. A later header
/// replaces an earlier one of the same name.
pub fn headers<'a>(
    pairs: impl IntoIterator<Item = &'a (String, String)>,
) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::new();
    for (name, value) in pairs {
        let illegal = || format!("the header `{name}` holds a character that HTTP does not allow");
        let mut value = HeaderValue::from_bytes(value.as_bytes()).map_err(|_| illegal())?;
        let name = HeaderName::from_bytes(name.as_bytes()).map_err(|_| illegal())?;

        value.set_sensitive(true);
        headers.insert(name, value);
    }
    Ok(headers)
}
