//! A team as a graph: for a terminal, for Mermaid and for Graphviz.

use std::collections::HashSet;

use indexmap::IndexSet;

use super::{ACCENT, BOLD, DIM, GOOD, paint};
use crate::team::{Agent, AgentId, Judge, StepKind, Team, ToolKind};
use crate::text;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Link {
    Handoff,
    AsTool,
    Guardrail,
    Step,
    Function,
    BuiltIn,
    Hosted,
    Mcp,
}

impl Link {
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

pub(super) struct Edge<'a> {
    pub link: Link,
    pub label: &'a str,
    /// Set if it leads to an agent.
    pub agent: Option<AgentId>,
}

pub(super) fn edges<'a>(team: &'a Team, agent: &'a Agent) -> Vec<Edge<'a>> {
    let to_agent = |link, id: AgentId| Edge {
        link,
        label: &team[id].name,
        agent: Some(id),
    };
    let leaf = |link, label| Edge {
        link,
        label,
        agent: None,
    };
    let of_team = team.checks.guardrails().filter(|_| agent.id == team.start);
    let judges = of_team.chain(agent.checks.guardrails()).filter_map(|it| {
        if let Judge::Agent(id) = it.judge {
            Some(to_agent(Link::Guardrail, id))
        } else {
            None
        }
    });
    let tools = agent.tools.iter().map(|tool| match &tool.kind {
        ToolKind::Agent(nested) => to_agent(Link::AsTool, nested.agent),
        ToolKind::Hosted(_) => leaf(Link::Hosted, tool.name()),
        ToolKind::BuiltIn(_) => leaf(Link::BuiltIn, tool.name()),
        ToolKind::Action(_) | ToolKind::Served { .. } => leaf(Link::Function, tool.name()),
    });
    let servers = agent
        .servers
        .iter()
        .map(|used| leaf(Link::Mcp, &team.servers[used.server.0].name));
    let steps = agent.all_steps().filter_map(|step| match step.kind {
        StepKind::Agent(id) => Some(to_agent(Link::Step, id)),
        StepKind::Action { .. } => Some(leaf(Link::Step, &step.name)),
        _ => None,
    });
    judges
        .chain(steps)
        .chain(tools)
        .chain(servers)
        .chain(
            agent
                .handoffs
                .iter()
                .map(|handoff| to_agent(Link::Handoff, handoff.to)),
        )
        .collect()
}

/// Each agent is opened where it first appears, unless that is too far to the right.
pub fn tree(team: &Team) -> String {
    let (mut lines, mut opened) = (Vec::new(), HashSet::new());
    for agent in team
        .agents
        .get(..1)
        .map(|_| &team[team.start])
        .into_iter()
        .chain(&team.agents)
    {
        if opened.insert(agent.id) {
            lines.push(paint(BOLD, text::excerpt(&agent.name, 80)));
            branches(team, agent, "", &mut opened, &mut lines);
        }
    }
    lines.join("\n")
}

fn branches(
    team: &Team,
    agent: &Agent,
    indent: &str,
    opened: &mut HashSet<AgentId>,
    lines: &mut Vec<String>,
) {
    const MAX_INDENT: usize = 40;
    let edges = edges(team, agent);
    for (index, Edge { link, label, agent }) in edges.iter().enumerate() {
        let (joint, below) = if index + 1 == edges.len() {
            ("└─ ", "   ")
        } else {
            ("├─ ", "│  ")
        };
        let opens = agent.filter(|&id| indent.chars().count() < MAX_INDENT && opened.insert(id));
        let style = match (link, agent) {
            (Link::Handoff, _) => GOOD.bold(),
            (_, Some(_)) => BOLD,
            (_, None) => ACCENT,
        };
        let note = format!(
            "{}{}",
            link.name(),
            if agent.is_some() && opens.is_none() {
                ", shown elsewhere"
            } else {
                ""
            }
        );
        lines.push(format!(
            "{}{}  {}",
            paint(DIM, format!("{indent}{joint}")),
            paint(style, text::excerpt(label, 80)),
            paint(DIM, note)
        ));
        opens
            .into_iter()
            .for_each(|id| branches(team, &team[id], &format!("{indent}{below}"), opened, lines));
    }
}

/// A node's kind (nothing for an agent) and label.
type Nodes<'a> = IndexSet<(Option<Link>, &'a str)>;

fn numbered(team: &Team) -> (Nodes<'_>, Vec<(usize, Link, usize)>) {
    let mut nodes: Nodes = team
        .agents
        .iter()
        .map(|agent| (None, agent.name.as_str()))
        .collect();
    let all = team
        .agents
        .iter()
        .enumerate()
        .flat_map(|(from, agent)| edges(team, agent).into_iter().map(move |edge| (from, edge)));
    let links = all
        .map(|(from, edge)| {
            (
                from,
                edge.link,
                nodes
                    .insert_full((edge.agent.is_none().then_some(edge.link), edge.label))
                    .0,
            )
        })
        .collect();
    (nodes, links)
}

pub fn mermaid(team: &Team) -> String {
    let escaped = |label: &str| -> String {
        label
            .chars()
            .map(|c| {
                if c.is_alphanumeric() || c == ' ' || c == '_' {
                    c.into()
                } else {
                    format!("#{};", u32::from(c))
                }
            })
            .collect()
    };
    let (nodes, links) = numbered(team);
    let nodes = nodes.iter().enumerate().map(|(index, (kind, label))| {
        let (open, close) = match kind {
            None => ("[", "]"),
            Some(Link::Hosted) => ("{{", "}}"),
            Some(Link::Mcp) => ("[(", ")]"),
            Some(_) => ("([", "])"),
        };
        format!("  n{index}{open}\"{}\"{close}\n", escaped(label))
    });
    let links = links.iter().map(|(from, link, to)| {
        format!(
            "  n{from} {}|{}| n{to}\n",
            if *link == Link::Handoff {
                "==>"
            } else {
                "-.->"
            },
            link.name()
        )
    });
    format!("flowchart LR\n{}", nodes.chain(links).collect::<String>())
}

pub fn dot(team: &Team) -> String {
    let (nodes, links) = numbered(team);
    let nodes = nodes.iter().enumerate().map(|(index, (kind, label))| {
        let shape = match kind {
            None => "box",
            Some(Link::Hosted) => "hexagon",
            Some(Link::Mcp) => "cylinder",
            Some(_) => "ellipse",
        };
        let label = text::printable(&text::excerpt(label, 200))
            .replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('&', "&amp;");
        format!("  n{index} [label=\"{label}\", shape={shape}];\n")
    });
    let style = |link: &Link| {
        if *link == Link::Handoff {
            "bold"
        } else {
            "dashed"
        }
    };
    let links = links.iter().map(|(from, link, to)| {
        format!(
            "  n{from} -> n{to} [label=\"{}\", style={}];\n",
            link.name(),
            style(link)
        )
    });
    format!(
        "digraph team {{\n  rankdir=LR;\n{}}}\n",
        nodes.chain(links).collect::<String>()
    )
}
