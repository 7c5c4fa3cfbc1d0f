//! MCP servers, and an agent's use of one.

use std::sync::Arc;

use super::Loader;
use super::texts::Sees;
use crate::team::{
    Approval, DEFAULT_TIMEOUT, Mention, Owner, PerTool, Program, Server, ServerId, ServerUse, Template, Transport,
};
use crate::yaml::Node;

pub(super) fn mention(node: &Node) -> Mention {
    Mention { name: node.text().into(), span: node.span.clone() }
}

fn allow_list(node: &Node) -> Option<Vec<Mention>> {
    node.entry("tools").map(|(_, tools)| tools.items().iter().map(mention).collect())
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
            transport: self.transport(name, node),
            only: allow_list(node),
            timeout: node.get("timeout").and_then(Node::duration).unwrap_or(DEFAULT_TIMEOUT),
            approval: self.per_tool(node.get("needs_approval"), Approval::Always, approval),
            idempotent: self.per_tool(node.get("idempotent"), true, |_, rule| rule.flag().unwrap_or(false)),
            bind: node.entries_of("bind").iter().map(|(name, value)| (mention(name), self.bound(value))).collect(),
        }
    }

    fn transport(&mut self, name: &Node, node: &Node) -> Transport {
        let command = self.one_of(node, name, &["command", "url"]).filter(|(kind, _)| *kind == "command");
        let words = command.map(|(_, command)| self.command(command, node.items_of("args"), Sees::default()));
        let process = self.process(node, Program::Command(words.unwrap_or_default()), Sees::default());
        let Program::Command(words) = &process.program else { return Transport::Stdio(process) };
        let templates = words.iter().chain(process.env.iter().map(|(_, value)| value)).chain(&process.cwd);
        if templates.flat_map(Template::names).any(|name| name != "workspace") {
            let help = "use `bind` to pass a var to its tools, or `${NAME}` to read the environment";
            self.problems.add(&name.span, "a server is shared between runs, so its settings cannot use `vars`", help);
        }
        Transport::Stdio(process)
    }

    /// `true`, a list of tools (each of which gets `listed`), or a mapping of tool to value.
    fn per_tool<T: Clone + Default>(
        &mut self,
        node: Option<&Node>,
        listed: T,
        read: impl Fn(&mut Self, &Node) -> T,
    ) -> PerTool<T> {
        let Some(node) = node else { return PerTool::default() };
        if node.flag().is_some() {
            return PerTool { all: read(self, node), named: Vec::new() };
        }
        let named = if node.is_map() {
            node.entries().iter().map(|(tool, rule)| (mention(tool), read(self, rule))).collect()
        } else {
            node.items().iter().map(|tool| (mention(tool), listed.clone())).collect()
        };
        PerTool { all: T::default(), named }
    }

    pub(super) fn server_use(&mut self, entry: &Node) -> Option<ServerUse> {
        let name = self.required(entry, "name", "an agent's server")?;
        Some(ServerUse { server: self.server_id(name)?, only: allow_list(entry) })
    }
}
