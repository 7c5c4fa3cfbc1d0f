//! `web_fetch`: a public page as Markdown.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use reqwest::Url;
use reqwest::header::CONTENT_TYPE;

use super::Call;
use crate::journal::{Attachment, Output, ToolStatus};
use crate::net::{self, MAX_REDIRECTS};
use crate::team::{DEFAULT_TIMEOUT, PermissionDecision, Permissions, Subject};
use crate::text;

/// The converter calls itself for each level of a page.
const CONVERTER_STACK: usize = 512 << 20;
const MAX_PAGE: usize = 2 << 20;

/// What the rules say of a URL, and whether one names its host, which may then be private.
fn judge(policy: &Permissions, url: &Url) -> (PermissionDecision, bool) {
    let host = url.host_str().unwrap_or_default().trim_end_matches('.');
    let query = url
        .query()
        .map(|query| format!("?{query}"))
        .unwrap_or_default();
    let rest = format!(
        "{}{query}",
        percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy()
    );
    let hosts = [
        Some(host.to_owned()),
        url.port().map(|port| format!("{host}:{port}")),
    ];
    let subjects = || {
        hosts
            .iter()
            .flatten()
            .map(|host| Subject::Site(host, &rest))
    };
    let verdict = subjects()
        .find(|&subject| policy.objection(subject).is_some())
        .or(subjects().find(|&subject| policy.decide(subject) == PermissionDecision::Allow));
    (
        policy.decide(verdict.unwrap_or(Subject::Site(host, &rest))),
        subjects().any(|subject| policy.singles_out(subject)),
    )
}

pub(super) fn verdict(call: &Call) -> Result<PermissionDecision, String> {
    Ok(judge(&call.policy, &net::url(call.text("url"))?).0)
}

pub(super) async fn fetch(call: &Call) -> Result<Output, String> {
    let first = net::url(call.text("url"))?;
    let mut url = first.clone();
    for _ in 0..=MAX_REDIRECTS {
        let response = match judge(&call.policy, &url) {
            (PermissionDecision::Deny(why), _) => return Err(format!("{url} was denied: {why}")),
            (PermissionDecision::Ask(_), _) if url.host() != first.host() => {
                return Err(format!("it redirects to {url}. Fetch that if you need it"));
            }
            (_, may_be_private) => get(&url, may_be_private).await?,
        };
        match net::redirect(&response) {
            Some(next) => url = net::url(next.as_str())?,
            None => return readable(response).await,
        }
    }
    Err(format!("it was redirected more than {MAX_REDIRECTS} times"))
}

/// The request goes to the very addresses that were checked, and so through no proxy.
async fn get(url: &Url, may_be_private: bool) -> Result<reqwest::Response, String> {
    let (host, port) = (
        url.host_str().unwrap_or_default(),
        url.port_or_known_default().unwrap_or(80),
    );
    let addresses = tokio::net::lookup_host((host.trim_matches(['[', ']']), port)).await;
    let addresses: Vec<SocketAddr> = addresses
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
        .build();
    let response = async { client?.get(url.clone()).send().await }.await;
    response.map_err(|error| text::with_causes(&error))
}

async fn readable(response: reqwest::Response) -> Result<Output, String> {
    let (status, headers) = (response.status(), response.headers().clone());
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
    Ok(Output::new(
        ToolStatus::Succeeded,
        if is_html {
            markdown(text::keep_ends(text, MAX_PAGE)).await?
        } else {
            text
        },
    ))
}

async fn markdown(html: String) -> Result<String, String> {
    let (done, result) = tokio::sync::oneshot::channel();
    let convert = move || {
        done.send(
            htmd::HtmlToMarkdown::builder()
                .skip_tags(vec!["script", "style", "svg", "noscript"])
                .build()
                .convert(&html),
        )
    };
    std::thread::Builder::new()
        .stack_size(CONVERTER_STACK)
        .spawn(convert)
        .map_err(|error| error.to_string())?;
    let converted = tokio::time::timeout(DEFAULT_TIMEOUT, result)
        .await
        .ok()
        .and_then(Result::ok)
        .and_then(Result::ok);
    converted.ok_or_else(|| "the page could not be converted".into())
}

/// Whether an address is on the open internet, by IANA's lists of special ranges.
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
        let private = "127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.16.0.1 172.31.255.255 192.168.1.1 169.254.1.1 100.64.0.1 198.18.0.1 224.0.0.1 \
                       255.255.255.255 :: ::1 fe80::1 fd00::1 ff02::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:7f00:1:: 2001::1";
        let public = "1.2.3.4 172.32.0.1 100.128.0.1 ::ffff:1.2.3.4 64:ff9b::102:304 2a00::1";
        for (addresses, expected) in [(private, false), (public, true)] {
            addresses.split_whitespace().for_each(|address| {
                assert_eq!(
                    super::is_public(address.parse().unwrap()),
                    expected,
                    "{address}"
                )
            });
        }
    }
}
