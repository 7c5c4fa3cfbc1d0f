//! `http` actions.

use super::Loader;
use super::texts::{Sees, Use};
use crate::team::{Http, Role};
use crate::yaml::Node;

impl Loader<'_> {
    pub(super) fn http(&mut self, node: &Node, sees: Sees) -> Option<Http> {
        let written = self.required(node, "url", "an HTTP request")?;
        let url = self.template(written, Use::Url, sees);
        if url.lets_values_choose_host() {
            let help = "put a `/` after the host, and use the value in the path or the query";
            self.problems
                .add(&written.span, "a model could choose the host here", help);
        }
        let header = |(name, value): &(Node, Node)| {
            (
                name.text().into(),
                self.template(value, Use::Setting(Role::in_header(name.text())), sees),
            )
        };
        let headers = node.entries_of("headers").iter().map(header).collect();
        let mut value = |key| {
            node.get(key)
                .map(|value| self.value_template(value, Use::Setting(Role::Passed), sees))
        };
        let (query, json) = (value("query"), value("json"));
        let method = node
            .string_of("method")
            .unwrap_or_else(|| if json.is_some() { "POST" } else { "GET" }.into())
            .to_uppercase();
        Some(Http {
            method,
            url,
            headers,
            query,
            json,
        })
    }
}
