//! Loads the request of an `http` or `a2a` action.

use super::Loader;
use super::substitution::TextKind;
use super::templates::TemplateVars;
use crate::team::{Http, Role};
use crate::yaml::Node;

impl Loader<'_> {
    /// Loads a request from a mapping, or from a bare URL.
    pub(super) fn http(&mut self, node: &Node, template_vars: TemplateVars) -> Option<Http> {
        let url_node = self.required(node, "url", "an HTTP request")?;
        let url = self.template(url_node, TextKind::Url, template_vars.needing_state_set());
        if url.lets_values_choose_host() {
            let help = "put a `/` after the host, and use the value in the path or the query";
            self.problems
                .add(&url_node.span, "a model could choose the host here", help);
        }

        let header = |(name, value): &(Node, Node)| {
            let text_kind = TextKind::Setting(Role::in_header(name.text()));
            (
                name.text().into(),
                self.template(value, text_kind, template_vars),
            )
        };
        let headers = node.entries_of("headers").iter().map(header).collect();

        let mut payload = |key, template_vars| {
            let value = node.get(key)?;
            Some(self.value_template(value, TextKind::Setting(Role::Passed), template_vars))
        };
        let query = payload("query", template_vars.needing_state_set());
        let json = payload("json", template_vars);

        let method = match node.get("method") {
            Some(method) => method.text().to_uppercase(),
            None if json.is_some() => "POST".into(),
            None => "GET".into(),
        };
        Some(Http {
            method,
            url,
            headers,
            query,
            json,
        })
    }
}
