//! The files of the staff console and of the chat box, which are part of the program.

use axum::extract::Path;
use axum::response::{Html, IntoResponse, Response};
use serde_json::json;

use super::error::no_such_path;
use crate::render::page::STYLE;

/// The console's content security policy: it loads nothing but its own scripts.
const POLICY: &str = "default-src 'none'; script-src 'self'; connect-src 'self'; \
    style-src 'unsafe-inline'; frame-ancestors 'none'; form-action 'none'";

const SCRIPT_HEADERS: [(&str, &str); 2] = [
    ("content-type", "text/javascript; charset=utf-8"),
    ("cache-control", "no-cache"),
];

const CONSOLE_SCRIPTS: [(&str, &str); 10] = [
    ("api.js", include_str!("../page/console/api.js")),
    ("card.js", include_str!("../page/console/card.js")),
    (
        "conversation.js",
        include_str!("../page/console/conversation.js"),
    ),
    (
        "conversations.js",
        include_str!("../page/console/conversations.js"),
    ),
    ("dom.js", include_str!("../page/console/dom.js")),
    ("inbox.js", include_str!("../page/console/inbox.js")),
    ("main.js", include_str!("../page/console/main.js")),
    ("totals.js", include_str!("../page/console/totals.js")),
    (
        "transcript.js",
        include_str!("../page/console/transcript.js"),
    ),
    ("try.js", include_str!("../page/console/try.js")),
];

/// `GET /`
pub(super) async fn console() -> impl IntoResponse {
    let style = [STYLE, include_str!("../page/console/style.css")].concat();
    let page = include_str!("../page/console/index.html").replace("/* style */", &style);
    ([("content-security-policy", POLICY)], Html(page))
}

/// `GET /console/FILE`
pub(super) async fn console_script(Path(file): Path<String>) -> Response {
    match CONSOLE_SCRIPTS.iter().find(|(name, _)| *name == file) {
        Some((_, script)) => (SCRIPT_HEADERS, *script).into_response(),
        None => no_such_path().await.into_response(),
    }
}

/// `GET /widget.js`
pub(super) async fn widget() -> impl IntoResponse {
    let style = json!(include_str!("../page/widget/style.css"));
    let connection = include_str!("../page/widget/connection.js");
    let element = include_str!("../page/widget/element.js");

    // The function keeps every name out of the host page's scope.
    let script = format!(
        "(() => {{\n\"use strict\";\nconst STYLE = {style};\n{connection}\n{element}}})();\n"
    );
    (SCRIPT_HEADERS, script)
}
