//! Loads MCP servers, and an agent's use of one.

use std::sync::Arc;

use super::substitution::TextKind;
use super::templates::TemplateVars;
use super::{Loader, name_ref, name_refs};
use crate::team::{
    Approval, Assignments, DEFAULT_TIMEOUT, NameRef, OAuth, Owner, PerTool, Program, Remote, Role,
    Server, ServerId, ServerUse, Template, Transport,
};
use crate::yaml::Node;

/// Returns the only tools that `node` allows, or None if it has no `tools` key and so allows all.
fn allow_list(node: &Node) -> Option<Vec<NameRef>> {
    let (_, tools) = node.entry("tools")?;
    Some(name_refs(tools.items()))
}

impl Loader<'_> {
    /// Loads every declared server, in the order of their ids.
    pub(super) fn servers(&mut self) -> Vec<Arc<Server>> {
        let declared = self.declared.servers.clone();

        let mut servers = Vec::with_capacity(declared.len());
        for (index, (name, node)) in declared.values().enumerate() {
            let id = ServerId(index);
            let server = self.owned_by(Owner::Server(id), |loader| loader.server(id, name, node));
            servers.push(Arc::new(server));
        }
        servers
    }

    /// Loads one server.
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
            approval_timeout: node.get("approval_timeout").and_then(Node::duration),
            idempotent: self.per_tool(node.get("idempotent"), true, |_, rule| {
                rule.flag().unwrap_or(false)
            }),
            bind: node
                .entries_of("bind")
                .iter()
                .map(|(name, value)| (name_ref(name), self.bound_argument(value)))
                .collect(),
            depends_on: self.depends_on(node),
            set: self.assignments_by_tool(node.entries_of("set")),
        }
    }

    /// Loads a server's `set`, which has a block for each tool.
    fn assignments_by_tool(
        &mut self,
        entries: &[(Node, Node)],
    ) -> Vec<(NameRef, Arc<Assignments>)> {
        let mut by_tool = Vec::new();
        for (tool, block) in entries {
            if let Some(set) = self.assignments(Some(block), TemplateVars::default()) {
                by_tool.push((name_ref(tool), set));
            }
        }
        by_tool
    }

    /// Loads how a server is reached: by `command` over stdio, or by `url` over HTTP.
    fn transport(&mut self, name: &Node, node: &Node) -> Transport {
        if let Some(kind) = node.get("type").filter(|kind| kind.text() == "sse") {
            let help = "use the server's streamable HTTP address, which often ends in /mcp";
            self.problems.add(
                &kind.span,
                "the HTTP+SSE transport of 2024 is not supported",
                help,
            );
        }
        if node.is_set("disabled")
            && let Some((key, _)) = node.entry("disabled")
        {
            self.problems.add(
                &key.span,
                "a server starts whenever an agent has it",
                "remove it from the agents instead",
            );
        }

        let words = match self.one_of(node, name, &["command", "url"]) {
            Some(("url", url)) => return Transport::Http(self.remote(node, url)),
            Some((_, command)) => {
                self.command(command, node.items_of("args"), TemplateVars::default())
            }
            None => Vec::new(),
        };
        self.refuse(node, ["headers", "oauth"], "command");
        let process = self.process(node, Program::Command(words), TemplateVars::default());
        if let Program::Command(words) = &process.program {
            self.check_shareable(name, words.iter().chain(process.process_env.templates()));
        }
        Transport::Stdio(process)
    }

    /// Reports settings that use a run's values, in a process that is shared between runs.
    pub(super) fn check_shareable<'t>(
        &mut self,
        report_at: &Node,
        settings: impl Iterator<Item = &'t Template>,
    ) {
        let mut names = settings.flat_map(Template::names);
        if names.any(|name| name != "workspace") {
            let help =
                "use `bind` to pass a value to its tools, or `${NAME}` to read the environment";
            self.problems.add(
                &report_at.span,
                "this process is shared between runs, so its settings cannot use `vars` or `state`",
                help,
            );
        }
    }

    /// Loads the settings of a server that is reached over HTTP.
    fn remote(&mut self, node: &Node, url: &Node) -> Remote {
        self.refuse(node, ["args", "env", "cwd"], "url");

        let oauth = node.get("oauth").map(|oauth| self.oauth(oauth));
        Remote {
            url: self.constant(url, TextKind::Url),
            headers: self.headers(node.entries_of("headers")),
            oauth: oauth.unwrap_or_default(),
        }
    }

    /// Loads a server's OAuth settings.
    fn oauth(&mut self, node: &Node) -> OAuth {
        let mut setting = |key, role| {
            let value = node.get(key)?;
            Some(self.constant(value, TextKind::Setting(role)))
        };
        let scopes = node.items_of("scopes").iter();
        let port = node.count_of("port").and_then(|port| port.try_into().ok());

        OAuth {
            client_id: setting("client_id", Role::Other),
            client_secret: setting("client_secret", Role::Credential),
            client_metadata_url: setting("client_metadata_url", Role::Other),
            scopes: scopes.map(|scope| scope.text().into()).collect(),
            port: port.unwrap_or(0),
        }
    }

    /// Loads HTTP headers whose values are fixed before any run.
    pub(super) fn headers(&mut self, entries: &[(Node, Node)]) -> Vec<(String, String)> {
        let mut headers = Vec::with_capacity(entries.len());
        for (name, value) in entries {
            let text_kind = TextKind::Setting(Role::in_header(name.text()));
            headers.push((name.text().into(), self.constant(value, text_kind)));
        }
        headers
    }

    /// Loads a setting that can differ between a server's tools. It is a flag for all of them, a
    /// list of tools that each get `listed_value`, or a mapping of tool to value.
    fn per_tool<T: Clone + Default>(
        &mut self,
        node: Option<&Node>,
        listed_value: T,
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
                .map(|tool| (name_ref(tool), listed_value.clone()))
                .collect()
        };
        PerTool {
            all: T::default(),
            named,
        }
    }

    /// Loads one entry of an agent's `mcp_servers`: a server's name, or a mapping with `name`.
    pub(super) fn server_use(&mut self, entry: &Node) -> Option<ServerUse> {
        let name = self.required(entry, "name", "an agent's server")?;
        Some(ServerUse {
            server: self.server_id(name)?,
            only: allow_list(entry),
        })
    }
}
