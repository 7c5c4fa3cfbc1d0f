use crate::support::*;
use axum::body::Bytes;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::IntoResponse;
use std::sync::{Arc, Mutex};

struct Shop {
    project: Project,
    /// `[method, uri, body, idempotency key, x-note]` of each request.
    seen: Arc<Mutex<Vec<Value>>>,
}

/// A tool that calls a server which answers `/status/N` with that status, and `/moved/URL` with a redirect.
fn shop(http: &str, more: &str, args: Value) -> Shop {
    let seen = Arc::<Mutex<Vec<Value>>>::default();
    let log = seen.clone();
    let respond = move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
        let header = |name| headers.get(name).map(|value| value.to_str().unwrap());
        log.lock().unwrap().push(json!([
            method.as_str(),
            uri.to_string(),
            String::from_utf8_lossy(&body),
            header("idempotency-key"),
            header("x-note")
        ]));
        std::future::ready(match uri.path()[1..].split_once('/') {
            Some(("status", code)) => {
                (code.parse::<StatusCode>().unwrap(), "out of flour").into_response()
            }
            Some(("moved", place)) => axum::response::Redirect::temporary(place).into_response(),
            _ => (
                [("content-type", "text/plain; charset=iso-8859-1")],
                &b"caf\xe9"[..],
            )
                .into_response(),
        })
    };
    let parameters = "{id: {type: string, optional: true}, n: {type: integer, optional: true}}";
    let project = Project::new(&format!(
        "agents: {{A: {{tools: {{name: t, parameters: {parameters}, http: {http}, {more}}}}}}}"
    ));
    let project = project
        .env(
            "SHOP",
            &(listen(axum::Router::new().fallback(respond)) + "/"),
        )
        .replies([call("t", args), say("Done.")]);
    Shop { project, seen }
}

impl Shop {
    fn run(self) -> (String, Vec<Value>) {
        self.project.run().ok();
        (
            self.project.results().remove(0),
            self.seen.lock().unwrap().clone(),
        )
    }
}

#[test]
fn arguments_are_the_query_or_the_body_unless_the_tool_says_otherwise() {
    let args = || json!({"id": "a&b=c \"d\""});
    for (http, uri, body) in [
        ("'${SHOP}/orders'", "/orders?id=a%26b%3Dc+%22d%22", ""),
        ("'${SHOP}/orders?id=fixed'", "/orders?id=fixed", ""),
        (
            "{method: POST, url: '${SHOP}/orders'}",
            "/orders",
            r#"{"id":"a&b=c \"d\""}"#,
        ),
        (
            "{url: '${SHOP}/o/{{ args.id }}', query: {n: '{{ args.n }}', v: 2}, json: {k: ['{{ 1 + 1 }}']}}",
            "/o/a%26b%3Dc%20%22d%22?v=2",
            r#"{"k":[2]}"#,
        ),
    ] {
        let (result, seen) = shop(http, "", args()).run();
        assert_eq!(
            (result.as_str(), &seen[0][1], &seen[0][2]),
            ("café", &json!(uri), &json!(body))
        );
    }
}

#[test]
fn an_argument_cannot_change_the_host_the_path_or_the_headers() {
    let http =
        "{url: '${SHOP}/orders/{{ args.id }}', query: {}, headers: {X-Note: '{{ args.id }}'}}";
    assert_eq!(
        shop(http, "", json!({"id": "../admin?x#@y"})).run().1[0][1],
        "/orders/..%2Fadmin%3Fx%23%40y"
    );
    for id in ["..", ".", "", "a\r\nX-Admin: yes"] {
        let (result, seen) = shop(http, "", json!({"id": id})).run();
        assert!(
            result.starts_with("Error:") && seen.is_empty(),
            "{id}: {result}"
        );
    }
    for url in ["'http://127.0.0.1{{ args.id }}/x'", "'{{ args.id }}'"] {
        Project::new(&format!(
            "agents: {{A: {{tools: {{name: t, parameters: {{id: string}}, http: {url}}}}}}}"
        ))
        .run()
        .exits(2)
        .tells("could choose the host");
    }
}

#[test]
fn retries_honour_idempotency_and_keep_the_key() {
    for (method, code, more, attempts) in [
        ("GET", 500, "", 3),
        ("POST", 500, "", 1),
        ("POST", 504, "", 1),
        ("POST", 503, "idempotent: true", 3),
        ("POST", 429, "", 3),
        ("GET", 404, "", 1),
    ] {
        let (result, seen) = shop(
            &format!("{{method: {method}, url: '${{SHOP}}/status/{code}'}}"),
            &format!("retries: 2, {more}"),
            json!({}),
        )
        .run();
        assert!(
            result.contains(&format!("HTTP {code}")) && result.contains("out of flour"),
            "{result}"
        );
        assert_eq!(seen.len(), attempts, "{method} {code}");
        assert!(
            seen.iter()
                .all(|request| request[3].is_string() && request[3] == seen[0][3])
        );
    }
}

#[test]
fn a_redirect_is_followed_within_its_origin_alone() {
    assert_eq!(shop("'${SHOP}/moved//here'", "", json!({})).run().0, "café");
    let elsewhere = Server::start();
    assert_has(
        shop(
            &format!("'${{SHOP}}/moved/{}'", elsewhere.url),
            "",
            json!({}),
        )
        .run()
        .0,
        "which is not followed",
    );
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn an_image_from_a_tool_reaches_the_model_on_every_wire() {
    let photo = listen(
        axum::Router::new()
            .fallback(async || ([("content-type", "image/png")], crate::models::PNG)),
    );
    for wire in WIRES {
        let project = Project::on(
            wire,
            &format!("agents: {{A: {{tools: {{name: t, http: '{photo}'}}}}}}"),
        )
        .replies([call("t", json!({})), say("Nice.")]);
        project.run().ok();
        assert_has(project.requests()[1].body.to_string(), "iVBORw0KGgowMDAw");
    }
}
