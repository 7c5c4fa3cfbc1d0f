//! HTTP clients, built only when needed: loading the system's certificates takes longer than a whole run.

use std::sync::OnceLock;
use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, LOCATION};
use reqwest::{Client, ClientBuilder, Response, Url, redirect};

use crate::text;

pub const MAX_REDIRECTS: usize = 5;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Shares connections between all runs. No client follows a redirect, so a key goes only where it was sent.
#[derive(Default)]
pub struct Net {
    clients: [[OnceLock<Result<Client, String>>; 2]; 2],
}

impl Net {
    pub fn client(&self, url: &Url) -> Result<&Client, String> {
        let (secure, local) = (url.scheme() == "https", is_loopback(url));
        let client = self.clients[usize::from(secure)][usize::from(local)].get_or_init(|| {
            let builder = if secure { builder() } else { builder().tls_certs_only([]) };
            let builder = if local { builder.no_proxy() } else { builder };
            builder.build().map_err(|error| {
    format!("cannot connect, as the certificates of SSL_CERT_FILE, SSL_CERT_DIR or the system cannot be loaded: {}", text::with_causes(&error))
})
        });
        client.as_ref().map_err(Clone::clone)
    }
}

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but needs nothing more than a C compiler"
)]
pub fn cryptography() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Must come before any HTTP client is built, a library's included.
pub fn choose_cryptography() {
    let _ = cryptography().install_default();
}

pub fn builder() -> ClientBuilder {
    choose_cryptography();
    Client::builder()
        .user_agent(concat!("crumb-agents/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
}

pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or("").trim_matches(['[', ']']);
    host == "localhost"
        || host
            .parse()
            .is_ok_and(|address: std::net::IpAddr| address.is_loopback())
}

/// Parses an address that must be `http` or `https`.
pub fn url(written: &str) -> Result<Url, String> {
    let url = Url::parse(written.trim())
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| {
        format!(
            "`{}` is not an address that begins with http:// or https://",
            text::excerpt(written, 100)
        )
    })
}

/// An address without the parts that may hold a credential.
pub fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

/// The first `limit` bytes of a response, or as many as arrive.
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

/// A whole response of at most [`text::MAX_FILE`] bytes.
pub async fn body(mut response: Response) -> Result<Vec<u8>, String> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| {
        format!(
            "its body broke off: {}",
            text::with_causes(&error.without_url())
        )
    })? {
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

/// A body in the character set that its headers name.
pub fn text(headers: &HeaderMap, body: &[u8]) -> String {
    let kind = headers
        .get(CONTENT_TYPE)
        .and_then(|kind| kind.to_str().ok()?.parse::<mime::Mime>().ok());
    let charset = kind.and_then(|kind| {
        encoding_rs::Encoding::for_label(kind.get_param(mime::CHARSET)?.as_str().as_bytes())
    });
    charset
        .unwrap_or(encoding_rs::UTF_8)
        .decode(body)
        .0
        .into_owned()
}

/// Where a response redirects to.
pub fn redirect(response: &Response) -> Option<Url> {
    let location = response
        .headers()
        .get(LOCATION)
        .filter(|_| response.status().is_redirection())?;
    response.url().join(location.to_str().ok()?).ok()
}

/// A later header replaces an earlier one of the same name.
pub fn headers<'a>(
    written: impl IntoIterator<Item = &'a (String, String)>,
) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::new();
    for (name, value) in written {
        let illegal = || format!("the header `{name}` holds a character that HTTP does not allow");
        let mut value = HeaderValue::from_bytes(value.as_bytes()).map_err(|_| illegal())?;
        value.set_sensitive(true);
        headers.insert(
            HeaderName::from_bytes(name.as_bytes()).map_err(|_| illegal())?,
            value,
        );
    }
    Ok(headers)
}
