//! `web_fetch`: a public page as Markdown.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use reqwest::Url;
use reqwest::header::CONTENT_TYPE;

use super::call::Call;
use crate::journal::{Attachment, Output, ToolStatus};
use crate::net::{self, MAX_REDIRECTS};
use crate::sync::off_thread;
use crate::team::{DEFAULT_TIMEOUT, PermissionDecision, Permissions, Subject};
use crate::{documents, text};

const MAX_PAGE_BYTES: usize = 2 << 20;

/// What the policy says about a URL.
struct UrlAssessment {
    decision: PermissionDecision,
    /// Whether a rule names the URL's host, which may then have a private address.
    may_be_private: bool,
}

/// Applies the policy to a URL, under both `host` and `host:port`. An objection to either form
/// wins, and otherwise it is enough that one is allowed.
fn assess_url(policy: &Permissions, url: &Url) -> UrlAssessment {
    let host = url.host_str().unwrap_or_default().trim_end_matches('.');
    let host_and_port = url.port().map(|port| format!("{host}:{port}"));
    let path = percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy();
    let path_and_query = match url.query() {
        Some(query) => format!("{path}?{query}"),
        None => path.into_owned(),
    };

    let without_port = Subject::Site(host, &path_and_query);
    let with_port = host_and_port
        .as_deref()
        .map(|host| Subject::Site(host, &path_and_query));
    let subjects = || std::iter::once(without_port).chain(with_port);

    let objected = subjects().find(|&subject| policy.restriction(subject).is_some());
    let allowed = subjects().find(|&subject| policy.decide(subject) == PermissionDecision::Allow);
    UrlAssessment {
        decision: policy.decide(objected.or(allowed).unwrap_or(without_port)),
        may_be_private: subjects().any(|subject| policy.allows_by_name(subject)),
    }
}

/// Decides whether the call's URL may be fetched.
pub(super) fn decide(call: &Call) -> Result<PermissionDecision, String> {
    let url = net::url(call.string_arg("url"))?;
    Ok(assess_url(&call.policy, &url).decision)
}

/// Fetches the call's URL, and checks each redirect against the policy. An approval covers only
/// the host of the original URL.
pub(super) async fn fetch(call: &Call) -> Result<Output, String> {
    let original = net::url(call.string_arg("url"))?;
    let mut url = original.clone();

    for _ in 0..=MAX_REDIRECTS {
        let assessment = assess_url(&call.policy, &url);
        match assessment.decision {
            PermissionDecision::Deny(reason) => return Err(format!("{url} was denied: {reason}")),
            PermissionDecision::Ask(_) if url.host() != original.host() => {
                return Err(format!("it redirects to {url}. Fetch that if you need it"));
            }
            _ => {}
        }

        let response = get(&url, assessment.may_be_private).await?;
        match net::redirect(&response) {
            Some(next) => url = net::url(next.as_str())?,
            None => return read_response(response).await,
        }
    }
    Err(format!("it was redirected more than {MAX_REDIRECTS} times"))
}

/// Resolves the host, checks its addresses and sends a GET. The request goes to exactly the
/// addresses that were checked, and so through no proxy.
async fn get(url: &Url, may_be_private: bool) -> Result<reqwest::Response, String> {
    let host = url.host_str().unwrap_or_default();
    let port = url.port_or_known_default().unwrap_or(80);
    let addresses: Vec<SocketAddr> = tokio::net::lookup_host((host.trim_matches(['[', ']']), port))
        .await
        .map_err(|error| format!("{host} was not found: {error}"))?
        .collect();
    if !may_be_private && !addresses.iter().all(|address| is_public(address.ip())) {
        return Err(format!(
            "{host} is a private or local address, and no rule allows it by name"
        ));
    }

    let client = net::builder()
        .no_proxy()
        .resolve_to_addrs(host, &addresses)
        .timeout(DEFAULT_TIMEOUT)
        .build()
        .map_err(|error| text::with_causes(&error))?;
    let response = client.get(url.clone()).send().await;
    response.map_err(|error| text::with_causes(&error))
}

/// Reads a response as an image or as text. HTML is converted to Markdown.
async fn read_response(response: reqwest::Response) -> Result<Output, String> {
    let status = response.status();
    let headers = response.headers().clone();
    if !status.is_success() {
        return Err(format!(
            "HTTP {status}: {}",
            text::excerpt(&net::body_start(response, 2000).await, 500)
        ));
    }

    let body = net::body(response).await?;
    if let Some(image) = Attachment::of("image", &body).filter(Attachment::is_image) {
        return Ok(Output::image(image));
    }

    let text = net::text(&headers, &body);
    if text.contains('\0') || text.starts_with("%PDF") {
        return Err("it is not a page, text or an image".into());
    }
    let is_html = headers
        .get(CONTENT_TYPE)
        .is_some_and(|kind| kind.to_str().is_ok_and(|kind| kind.contains("html")));
    let text = if is_html {
        let html = text::keep_ends(text, MAX_PAGE_BYTES);
        let converted = off_thread(move || documents::page_to_markdown(html)).await;
        converted.map_err(|_| "the page could not be converted")?
    } else {
        text
    };
    Ok(Output::new(ToolStatus::Succeeded, text))
}

/// Returns whether an address is on the open internet, by IANA's lists of special ranges.
fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => {
            let is_reserved = matches!(
                v4.octets(),
                [0 | 224.., ..] | [100, 64..128, ..] | [192, 0, 0, _] | [198, 18 | 19, ..]
            );
            !(is_reserved
                || v4.is_loopback()
                || v4.is_private()
                || v4.is_link_local()
                || v4.is_documentation())
        }
        IpAddr::V6(v6) => match v6.segments() {
            // NAT64 and 6to4 carry an IPv4 address.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                is_public(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into())
            }
            [0x2001, 0..0x200 | 0xdb8, ..] => false,
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_addresses_on_the_open_internet_are_public() {
        let private = "127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.16.0.1 172.31.255.255 \
                       192.168.1.1 169.254.1.1 100.64.0.1 198.18.0.1 224.0.0.1 \
                       255.255.255.255 :: ::1 fe80::1 fd00::1 ff02::1 ::ffff:10.0.0.1 \
                       ::10.0.0.1 64:ff9b::a00:1 2002:7f00:1:: 2001::1";
        let public = "1.2.3.4 172.32.0.1 100.128.0.1 ::ffff:1.2.3.4 64:ff9b::102:304 2a00::1";
        for (addresses, expected) in [(private, false), (public, true)] {
            for address in addresses.split_whitespace() {
                assert_eq!(
                    super::is_public(address.parse().unwrap()),
                    expected,
                    "{address}"
                );
            }
        }
    }
}
