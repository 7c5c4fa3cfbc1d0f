//! The team's graph as coordinates: agents in columns by distance from the start, each over its tools.

use std::collections::{HashMap, HashSet, VecDeque};

use serde_json::{Value, json};

use crate::journal::{Detail, Step};
use crate::render::graph::{self, Link};
use crate::team::{AgentId, Team};
use crate::text;

const WIDTH: usize = 170;
const GAP_X: usize = 100;
const GAP_Y: usize = 18;
const TITLE: usize = 34;
const TOOL: usize = 17;
/// Beyond this many, only agents that took part, and their neighbours, are drawn.
const MANY: usize = 24;

pub(super) fn draw(team: &Team, steps: &[Step]) -> Value {
    let took_part: HashSet<_> = steps.iter().map(|step| step.agent.as_str()).collect();
    let used = taken(steps);
    let first = steps
        .iter()
        .find(|step| step.depth == 0)
        .and_then(|step| team.find(&step.agent).ok());
    let (mut waiting, mut places) = (
        VecDeque::from([(team.start, 0)]),
        HashMap::<AgentId, (usize, usize)>::new(),
    );
    let (mut heights, mut boxes, mut links) = (Vec::<usize>::new(), Vec::new(), Vec::new());
    while let Some((id, column)) = waiting.pop_front().or_else(|| {
        first
            .filter(|first| !places.contains_key(first))
            .map(|first| (first, 0))
    }) {
        if places.contains_key(&id) {
            continue;
        }
        let (agent, edges) = (&team[id], graph::edges(team, &team[id]));
        heights.resize(heights.len().max(column + 1), 2);
        let (x, y, is_on) = (
            2 + column * (WIDTH + GAP_X),
            heights[column],
            took_part.contains(agent.name.as_str()),
        );
        let tool = |(row, edge): (usize, &graph::Edge)| {
            let label = if edge.link == Link::Function {
                edge.label.into()
            } else {
                format!("{} ({})", edge.label, edge.link.name())
            };
            json!({"label": text::excerpt(&label, 25), "y": y + TITLE + 6 + row * TOOL, "on": used.contains(&(agent.name.as_str(), edge.label))})
        };
        let tools: Vec<_> = edges
            .iter()
            .filter(|edge| edge.agent.is_none())
            .enumerate()
            .map(tool)
            .collect();
        let height = TITLE + tools.len() * TOOL;
        boxes.push(json!({"name": text::excerpt(&agent.name, 20), "x": x, "y": y, "height": height, "tools": tools, "on": is_on}));
        heights[column] += height + GAP_Y;
        places.insert(id, (x, y + TITLE / 2));
        for (link, to) in edges
            .iter()
            .filter_map(|edge| Some((edge.link, edge.agent?)))
            .filter(|_| is_on || team.agents.len() <= MANY)
        {
            waiting.push_back((to, column + 1));
            links.push((id, link, to));
        }
    }
    let arrow = |&(from, link, to): &(AgentId, Link, AgentId)| {
        let ((x1, y1), (x2, y2)) = (places[&from], places[&to]);
        let (start, path) = (
            x1 + WIDTH,
            |start: usize, a: usize, b: usize, end: usize| {
                format!("M{start} {y1} C{a} {y1} {b} {y2} {end} {y2}")
            },
        );
        let path = if x2 > x1 {
            path(start, start + GAP_X / 2, x2 - GAP_X / 2, x2 - 2)
        } else {
            path(
                start,
                start + GAP_X / 2,
                x2 + WIDTH + GAP_X / 2,
                x2 + WIDTH + 2,
            )
        };
        json!({"path": path, "handoff": link == Link::Handoff, "on": used.contains(&(team[from].name.as_str(), team[to].name.as_str()))})
    };
    json!({"boxes": boxes, "arrows": links.iter().map(arrow).collect::<Value>(), "box_width": WIDTH,
           "width": heights.len() * (WIDTH + GAP_X) - GAP_X / 2, "height": heights.iter().max()})
}

/// Each agent, with each tool that it called and each agent that it reached.
fn taken(steps: &[Step]) -> HashSet<(&str, &str)> {
    let (mut taken, mut in_charge) = (HashSet::new(), Vec::<&str>::new());
    for step in steps {
        in_charge.resize(step.depth as usize, "");
        taken.extend(
            in_charge
                .last()
                .map(|&parent| (parent, step.agent.as_str())),
        );
        in_charge.push(&step.agent);
        if let Detail::Tool { name: callable, .. } | Detail::Handoff { to: callable, .. } =
            &step.detail
        {
            taken.insert((step.agent.as_str(), callable.as_str()));
        }
    }
    taken
}
