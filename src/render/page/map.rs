//! Lays out the team's graph for the trace page's SVG.
//!
//! Each agent is a box that lists its tools. Its column is its distance from the start agent.

use std::collections::{HashMap, HashSet, VecDeque};

use serde_json::{Value, json};

use crate::journal::{Detail, Step};
use crate::render::graph::{self, Edge, Link};
use crate::team::{AgentId, Team};
use crate::text;

const BOX_WIDTH: usize = 170;
const GAP_X: usize = 100;
const GAP_Y: usize = 18;
const TITLE_HEIGHT: usize = 34;
const TOOL_ROW_HEIGHT: usize = 17;
const MARGIN: usize = 2;
/// The largest team that is drawn in full. Of a larger one, only the agents that took part in the
/// run and their neighbours are drawn.
const MAX_AGENTS_DRAWN: usize = 24;

/// Pairs of an agent's name and the name of a tool that it called or an agent that it reached.
type UsedEdges<'a> = HashSet<(&'a str, &'a str)>;

/// The top left corner of an agent's box, in pixels.
#[derive(Clone, Copy)]
struct Position {
    x: usize,
    y: usize,
}

/// Returns the boxes and arrows that the template draws, marking those that `steps` used.
pub(super) fn draw(team: &Team, steps: &[Step]) -> Value {
    let used = used_edges(steps);
    let mut active_agents = HashSet::new();
    for step in steps {
        active_agents.insert(step.agent.as_str());
        // A person takes no step of their own.
        if let Detail::Handoff { to, .. } = &step.detail {
            active_agents.insert(to);
        }
    }
    let first_step = steps.iter().find(|step| step.depth == 0);
    let mut first_agent = first_step.and_then(|step| team.find(&step.agent).ok());

    let mut positions = HashMap::<AgentId, Position>::new();
    let mut column_heights = Vec::<usize>::new();
    let mut boxes = Vec::new();
    let mut links = Vec::new();

    // Breadth-first from the start agent, then from the run's first agent if that was not reached.
    let mut queue = VecDeque::from([(team.start, 0)]);
    while let Some((id, column)) = queue.pop_front().or_else(|| Some((first_agent.take()?, 0))) {
        if positions.contains_key(&id) {
            continue;
        }
        let agent = &team[id];
        let edges = graph::edges(team, agent);
        let is_active = active_agents.contains(agent.name.as_str());

        if column_heights.len() <= column {
            column_heights.resize(column + 1, MARGIN);
        }
        let x = MARGIN + column * (BOX_WIDTH + GAP_X);
        let y = column_heights[column];
        let tools = tool_rows(&agent.name, &edges, y, &used);
        let height = TITLE_HEIGHT + tools.len() * TOOL_ROW_HEIGHT;
        boxes.push(json!({
            "name": text::excerpt(&agent.name, 20),
            "x": x,
            "y": y,
            "height": height,
            "tools": tools,
            "on": is_active,
        }));
        column_heights[column] += height + GAP_Y;
        positions.insert(id, Position { x, y });

        if is_active || team.agents.len() <= MAX_AGENTS_DRAWN {
            for edge in &edges {
                if let Some(target) = edge.agent {
                    queue.push_back((target, column + 1));
                    links.push((id, edge.link, target));
                }
            }
        }
    }

    let mut arrows = Vec::new();
    for (from, link, to) in links {
        arrows.push(json!({
            "path": arrow_path(positions[&from], positions[&to]),
            "handoff": link == Link::Handoff,
            "on": used.contains(&(team[from].name.as_str(), team[to].name.as_str())),
        }));
    }

    json!({
        "boxes": boxes,
        "arrows": arrows,
        "box_width": BOX_WIDTH,
        "width": column_heights.len() * (BOX_WIDTH + GAP_X) - GAP_X / 2,
        "height": column_heights.iter().max(),
    })
}

/// Returns a row of the agent's box for each edge that does not lead to another agent.
fn tool_rows(agent: &str, edges: &[Edge], box_top: usize, used: &UsedEdges) -> Vec<Value> {
    let mut rows = Vec::new();
    for edge in edges.iter().filter(|edge| edge.agent.is_none()) {
        let label = if edge.link == Link::Function {
            edge.label.into()
        } else {
            format!("{} ({})", edge.label, edge.link.name())
        };
        let y = box_top + TITLE_HEIGHT + 6 + rows.len() * TOOL_ROW_HEIGHT;
        rows.push(json!({
            "label": text::excerpt(&label, 25),
            "y": y,
            "on": used.contains(&(agent, edge.label)),
        }));
    }
    rows
}

/// Returns the SVG path of a curve from the right side of one box's title to another's title.
/// It ends at the left side of a box in a later column, and at the right side of any other.
fn arrow_path(from: Position, to: Position) -> String {
    let start_x = from.x + BOX_WIDTH;
    let start_y = from.y + TITLE_HEIGHT / 2;
    let start_control_x = start_x + GAP_X / 2;

    let end_y = to.y + TITLE_HEIGHT / 2;
    let (end_control_x, end_x) = if to.x > from.x {
        (to.x - GAP_X / 2, to.x - 2)
    } else {
        (to.x + BOX_WIDTH + GAP_X / 2, to.x + BOX_WIDTH + 2)
    };

    format!(
        "M{start_x} {start_y} C{start_control_x} {start_y} {end_control_x} {end_y} {end_x} {end_y}"
    )
}

/// Returns the edges of the graph that `steps` followed.
fn used_edges(steps: &[Step]) -> UsedEdges<'_> {
    let mut used = HashSet::new();
    // The agent in charge at each depth.
    let mut stack = Vec::<&str>::new();

    for step in steps {
        let agent = step.agent.as_str();
        stack.resize(step.depth as usize, "");
        if let Some(&parent) = stack.last() {
            used.insert((parent, agent));
        }
        stack.push(agent);

        if let Detail::Tool { name: target, .. } | Detail::Handoff { to: target, .. } = &step.detail
        {
            used.insert((agent, target.as_str()));
        }
    }
    used
}
