//! MCP servers, and an agent's use of one.

use std::sync::Arc;

use super::Loader;
use super::texts::{Sees, Use};
use crate::team::{
    Approval, DEFAULT_TIMEOUT, NameRef, OAuth, Owner, PerTool, Program, Remote, Role, Server,
    ServerId, ServerUse, Template, Transport,
};
use crate::yaml::Node;

pub(super) fn name_ref(node: &Node) -> NameRef {
    NameRef {
        name: node.text().into(),
        span: node.span.clone(),
    }
}

fn allow_list(node: &Node) -> Option<Vec<NameRef>> {
    node.entry("tools")
        .map(|(_, tools)| tools.items().iter().map(name_ref).collect())
}

impl Loader<'_> {
    pub(super) fn servers(&mut self) -> Vec<Arc<Server>> {
        let declared = self.declared.servers.clone().into_values().enumerate();
        let load = |(index, (name, node)): (usize, (Node, Node))| {
            let id = ServerId(index);
            Arc::new(self.owned_by(Owner::Server(id), |loader| loader.server(id, &name, &node)))
        };
        declared.map(load).collect()
    }

    fn server(&mut self, id: ServerId, name: &Node, node: &Node) -> Server {
        let approval = |loader: &mut Self, rule: &Node| loader.approval(rule, None);
        Server {
            id,
            name: name.text().into(),
            span: name.span.clone(),
            written: ["command", "args", "url", "resources"]
                .into_iter()
                .filter_map(|key| Some((key, node.get(key)?.json())))
                .collect(),
            transport: self.transport(name, node),
            only: allow_list(node),
            resources: node.is_set("resources"),
            timeout: node
                .get("timeout")
                .and_then(Node::duration)
                .unwrap_or(DEFAULT_TIMEOUT),
            approval: self.per_tool(node.get("needs_approval"), Approval::Always, approval),
            idempotent: self.per_tool(node.get("idempotent"), true, |_, rule| {
                rule.flag().unwrap_or(false)
            }),
            bind: node
                .entries_of("bind")
                .iter()
                .map(|(name, value)| (name_ref(name), self.bound(value)))
                .collect(),
        }
    }

    fn transport(&mut self, name: &Node, node: &Node) -> Transport {
        if let Some(old) = node.get("type").filter(|kind| kind.text() == "sse") {
            let help = "use the server's streamable HTTP address, which often ends in /mcp";
            self.problems.add(
                &old.span,
                "the HTTP+SSE transport of 2024 is not supported",
                help,
            );
        }
        if let Some((key, _)) = node.entry("disabled").filter(|_| node.is_set("disabled")) {
            self.problems.add(
                &key.span,
                "a server starts whenever an agent has it",
                "remove it from the agents instead",
            );
        }
        let words = match self.one_of(node, name, &["command", "url"]) {
            Some(("url", url)) => return Transport::Http(self.remote(node, url)),
            Some((_, command)) => self.command(command, node.items_of("args"), Sees::default()),
            None => Vec::new(),
        };
        self.refuse(node, ["headers", "oauth"], "command");
        let process = self.process(node, Program::Command(words), Sees::default());
        if let Program::Command(words) = &process.program {
            self.check_shareable(name, words.iter().chain(process.process_env.templates()));
        }
        Transport::Stdio(process)
    }

    pub(super) fn check_shareable<'t>(
        &mut self,
        at: &Node,
        settings: impl Iterator<Item = &'t Template>,
    ) {
        if settings
            .flat_map(Template::names)
            .any(|name| name != "workspace")
        {
            let help =
                "use `bind` to pass a var to its tools, or `${NAME}` to read the environment";
            self.problems.add(
                &at.span,
                "this process is shared between runs, so its settings cannot use `vars`",
                help,
            );
        }
    }

    fn remote(&mut self, node: &Node, url: &Node) -> Remote {
        self.refuse(node, ["args", "env", "cwd"], "url");
        let oauth = node.get("oauth").map(|oauth| {
            let mut setting = |key, role| {
                oauth
                    .get(key)
                    .map(|value| self.constant(value, Use::Setting(role)))
            };
            OAuth {
                client_id: setting("client_id", Role::Other),
                client_secret: setting("client_secret", Role::Credential),
                client_metadata_url: setting("client_metadata_url", Role::Other),
                scopes: oauth
                    .items_of("scopes")
                    .iter()
                    .map(|scope| scope.text().into())
                    .collect(),
                port: oauth
                    .count_of("port")
                    .and_then(|port| port.try_into().ok())
                    .unwrap_or(0),
            }
        });
        Remote {
            url: self.constant(url, Use::Url),
            headers: self.headers(node.entries_of("headers")),
            oauth: oauth.unwrap_or_default(),
        }
    }

    pub(super) fn headers(&mut self, entries: &[(Node, Node)]) -> Vec<(String, String)> {
        entries
            .iter()
            .map(|(name, value)| {
                (
                    name.text().into(),
                    self.constant(value, Use::Setting(Role::in_header(name.text()))),
                )
            })
            .collect()
    }

    /// `true`, a list of tools (each of which gets `listed`), or a mapping of tool to value.
    fn per_tool<T: Clone + Default>(
        &mut self,
        node: Option<&Node>,
        listed: T,
        read: impl Fn(&mut Self, &Node) -> T,
    ) -> PerTool<T> {
        let Some(node) = node else {
            return PerTool::default();
        };
        if node.flag().is_some() {
            return PerTool {
                all: read(self, node),
                named: Vec::new(),
            };
        }
        let named = if node.is_map() {
            node.entries()
                .iter()
                .map(|(tool, rule)| (name_ref(tool), read(self, rule)))
                .collect()
        } else {
            node.items()
                .iter()
                .map(|tool| (name_ref(tool), listed.clone()))
                .collect()
        };
        PerTool {
            all: T::default(),
            named,
        }
    }

    pub(super) fn server_use(&mut self, entry: &Node) -> Option<ServerUse> {
        let name = self.required(entry, "name", "an agent's server")?;
        Some(ServerUse {
            server: self.server_id(name)?,
            only: allow_list(entry),
        })
    }
}
