//! A team as a graph: for a terminal, for Mermaid and for Graphviz.

use std::collections::HashSet;

use indexmap::IndexSet;

use super::{ACCENT, BOLD, DIM, GOOD, paint};
use crate::team::{Agent, AgentId, Judge, StepKind, Team, ToolKind};
use crate::text;

/// The way in which an agent uses another agent, a tool or a server.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Link {
    /// It hands the conversation to another agent.
    Handoff,
    /// It calls another agent as a tool.
    AsTool,
    /// Another agent judges one of its guardrails.
    Guardrail,
    /// It runs an agent or an action as one of its steps.
    Step,
    /// It calls an action, or a tool of a server.
    Function,
    /// It calls a built-in tool.
    BuiltIn,
    /// It uses a tool that the model's provider runs.
    Hosted,
    /// It uses the tools of an MCP server.
    Mcp,
}

impl Link {
    /// Returns the label that such an edge is drawn with.
    pub fn name(self) -> &'static str {
        match self {
            Self::Handoff => "handoff",
            Self::AsTool => "agent as tool",
            Self::Guardrail => "guardrail",
            Self::Step => "step",
            Self::Function => "function",
            Self::BuiltIn => "built-in",
            Self::Hosted => "hosted",
            Self::Mcp => "MCP server",
        }
    }
}

/// An outgoing edge of an agent.
pub(super) struct Edge<'a> {
    /// How the agent uses the target.
    pub link: Link,
    /// The target's name.
    pub label: &'a str,
    /// The target, if it is an agent.
    pub agent: Option<AgentId>,
}

/// Returns an agent's outgoing edges: guardrails, steps, tools, servers and then handoffs.
pub(super) fn edges<'a>(team: &'a Team, agent: &'a Agent) -> Vec<Edge<'a>> {
    let to_agent = |link, id: AgentId| Edge {
        link,
        label: &team[id].name,
        agent: Some(id),
    };
    let to_leaf = |link, label| Edge {
        link,
        label,
        agent: None,
    };
    let mut edges = Vec::new();

    // The team's own guardrails are drawn on its start agent.
    let mut guardrails = Vec::new();
    if agent.id == team.start {
        guardrails.extend(team.checks.guardrails());
    }
    guardrails.extend(agent.checks.guardrails());
    for guardrail in guardrails {
        if let Judge::Agent(id) = guardrail.judge {
            edges.push(to_agent(Link::Guardrail, id));
        }
    }

    for step in agent.all_steps() {
        match step.kind {
            StepKind::Agent(id) => edges.push(to_agent(Link::Step, id)),
            StepKind::Action { .. } => edges.push(to_leaf(Link::Step, &step.name)),
            _ => {}
        }
    }
    for tool in &agent.tools {
        edges.push(match &tool.kind {
            ToolKind::Agent(nested) => to_agent(Link::AsTool, nested.agent),
            ToolKind::Hosted(_) => to_leaf(Link::Hosted, tool.name()),
            ToolKind::BuiltIn(_) => to_leaf(Link::BuiltIn, tool.name()),
            ToolKind::Action(_) | ToolKind::Mcp { .. } => to_leaf(Link::Function, tool.name()),
        });
    }
    for used in &agent.servers {
        edges.push(to_leaf(Link::Mcp, &team.servers[used.server.0].name));
    }
    for handoff in &agent.handoffs {
        edges.push(to_agent(Link::Handoff, handoff.to));
    }
    edges
}

/// Draws the team as a tree for a terminal, beginning with its start agent.
/// Each agent is expanded where it first appears, unless that is too far to the right.
pub fn tree(team: &Team) -> String {
    if team.agents.is_empty() {
        return String::new();
    }

    let mut lines = Vec::new();
    let mut expanded = HashSet::new();
    for agent in std::iter::once(&team[team.start]).chain(&team.agents) {
        if expanded.insert(agent.id) {
            lines.push(paint(BOLD, text::excerpt(&agent.name, 80)));
            push_branches(team, agent, "", &mut expanded, &mut lines);
        }
    }
    lines.join("\n")
}

/// Appends a line for each of an agent's edges, recursing into agents that are not yet expanded.
fn push_branches(
    team: &Team,
    agent: &Agent,
    indent: &str,
    expanded: &mut HashSet<AgentId>,
    lines: &mut Vec<String>,
) {
    const MAX_INDENT: usize = 40;

    let has_room = indent.chars().count() < MAX_INDENT;
    let edges = edges(team, agent);
    for (index, edge) in edges.iter().enumerate() {
        let is_last = index + 1 == edges.len();
        let connector = if is_last { "└─ " } else { "├─ " };
        let child_indent = if is_last { "   " } else { "│  " };
        let style = match (edge.link, edge.agent) {
            (Link::Handoff, _) => GOOD.bold(),
            (_, Some(_)) => BOLD,
            (_, None) => ACCENT,
        };

        let mut note = edge.link.name().to_owned();
        let mut child = None;
        if let Some(id) = edge.agent {
            if has_room && expanded.insert(id) {
                child = Some(&team[id]);
            } else {
                note.push_str(", shown elsewhere");
            }
        }

        lines.push(format!(
            "{}{}  {}",
            paint(DIM, format!("{indent}{connector}")),
            paint(style, text::excerpt(edge.label, 80)),
            paint(DIM, note)
        ));
        if let Some(child) = child {
            push_branches(
                team,
                child,
                &format!("{indent}{child_indent}"),
                expanded,
                lines,
            );
        }
    }
}

/// A node of the graph. Agents that use the same tool or server share its node.
#[derive(PartialEq, Eq, Hash)]
struct Node<'a> {
    /// How the node is used, or `None` if it is an agent.
    kind: Option<Link>,
    label: &'a str,
}

/// An edge between two nodes, which are given by their indices.
struct IndexedEdge {
    from: usize,
    link: Link,
    to: usize,
}

/// Returns the team's nodes, with the agents first, and the edges between them.
fn indexed_graph(team: &Team) -> (IndexSet<Node<'_>>, Vec<IndexedEdge>) {
    let mut nodes = IndexSet::new();
    for agent in &team.agents {
        nodes.insert(Node {
            kind: None,
            label: &agent.name,
        });
    }

    let mut indexed_edges = Vec::new();
    for (from, agent) in team.agents.iter().enumerate() {
        for Edge {
            link,
            label,
            agent: target,
        } in edges(team, agent)
        {
            let kind = target.is_none().then_some(link);
            let (to, _) = nodes.insert_full(Node { kind, label });
            indexed_edges.push(IndexedEdge { from, link, to });
        }
    }
    (nodes, indexed_edges)
}

/// Draws the team as a Mermaid flowchart.
pub fn mermaid(team: &Team) -> String {
    let (nodes, edges) = indexed_graph(team);
    let mut chart = String::from("flowchart LR\n");

    for (index, node) in nodes.iter().enumerate() {
        let (open, close) = match node.kind {
            None => ("[", "]"),
            Some(Link::Hosted) => ("{{", "}}"),
            Some(Link::Mcp) => ("[(", ")]"),
            Some(_) => ("([", "])"),
        };
        let label = escape_for_mermaid(node.label);
        chart += &format!("  n{index}{open}\"{label}\"{close}\n");
    }

    for IndexedEdge { from, link, to } in edges {
        let arrow = if link == Link::Handoff { "==>" } else { "-.->" };
        chart += &format!("  n{from} {arrow}|{}| n{to}\n", link.name());
    }
    chart
}

/// Replaces every character that could be Mermaid syntax with its entity code.
fn escape_for_mermaid(label: &str) -> String {
    let mut escaped = String::new();
    for c in label.chars() {
        if c.is_alphanumeric() || c == ' ' || c == '_' {
            escaped.push(c);
        } else {
            escaped += &format!("#{};", u32::from(c));
        }
    }
    escaped
}

/// Draws the team in Graphviz's DOT language.
pub fn dot(team: &Team) -> String {
    let (nodes, edges) = indexed_graph(team);
    let mut body = String::new();

    for (index, node) in nodes.iter().enumerate() {
        let shape = match node.kind {
            None => "box",
            Some(Link::Hosted) => "hexagon",
            Some(Link::Mcp) => "cylinder",
            Some(_) => "ellipse",
        };
        let label = text::printable(&text::excerpt(node.label, 200))
            .replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('&', "&amp;");
        body += &format!("  n{index} [label=\"{label}\", shape={shape}];\n");
    }

    for IndexedEdge { from, link, to } in edges {
        let label = link.name();
        let style = if link == Link::Handoff {
            "bold"
        } else {
            "dashed"
        };
        body += &format!("  n{from} -> n{to} [label=\"{label}\", style={style}];\n");
    }

    format!("digraph team {{\n  rankdir=LR;\n{body}}}\n")
}
