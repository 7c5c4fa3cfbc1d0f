//! The team as a graph: cycles, dead ends, and choices that a model cannot make.

use std::collections::{HashMap, HashSet, VecDeque};

use super::Warnings;
use crate::team::{Agent, AgentId, Handoff, Team};

/// From this likeness on, two descriptions are nearly alike.
const ALIKE: f64 = 0.7;

pub(super) fn check(warnings: &mut Warnings) {
    let team = warnings.team;
    if team.agents.is_empty() {
        return;
    }
    let reached: HashSet<_> = team
        .reach(team.start, false)
        .agents
        .iter()
        .map(|agent| agent.id)
        .collect();
    let nested: HashSet<_> = team.agents.iter().flat_map(Agent::nested).collect();
    let mut in_reported_cycle = HashSet::new();
    for agent in &team.agents {
        let name = &agent.name;
        if !reached.contains(&agent.id) {
            let message = format!(
                "no run that starts at {} can reach {name}",
                team[team.start].name
            );
            warnings.add(
                "unreachable_agent",
                name,
                &agent.span,
                message,
                "add it to an agent's `handoffs` or `tools`, or remove it",
            );
        }
        if !in_reported_cycle.contains(&agent.id)
            && let Some((cycle, closing)) = cycle_through(team, agent)
        {
            let path: Vec<_> = cycle
                .iter()
                .chain([&agent.id])
                .map(|&id| team[id].name.as_str())
                .collect();
            let remedy =
                "only `max_turns` ends such a loop; remove one handoff, or give it a `when`";
            warnings.add(
                "handoff_cycle",
                name,
                &closing.span,
                format!("agents can hand off in a circle: {}", path.join(" → ")),
                remedy,
            );
            in_reported_cycle.extend(cycle);
        }
        if let Some(guardrail) = agent
            .checks
            .input_guardrails
            .first()
            .filter(|_| agent.id != team.start && !nested.contains(&agent.id))
        {
            let message =
                format!("this guardrail never runs on a message that is handed off to {name}");
            warnings.add(
                "guardrail_never_runs",
                name,
                &guardrail.span,
                message,
                "move it to the top of the file, where it covers every message",
            );
        }
        if let Some(guardrail) = agent
            .checks
            .output_guardrails
            .first()
            .filter(|_| agent.must_hand_off)
        {
            let message = format!("this guardrail never runs, as {name} never answers");
            warnings.add(
                "guardrail_never_runs",
                name,
                &guardrail.span,
                message,
                "move it to the top of the file, where it covers every answer",
            );
        }
        check_descriptions(warnings, agent);
    }
}

/// The shortest way from `first` back to it, and the handoff that closes it.
fn cycle_through<'a>(team: &'a Team, first: &Agent) -> Option<(Vec<AgentId>, &'a Handoff)> {
    let (mut came_from, mut waiting) = (HashMap::new(), VecDeque::from([first.id]));
    while let Some(id) = waiting.pop_front() {
        for handoff in team[id]
            .handoffs
            .iter()
            .filter(|handoff| handoff.when.is_none())
        {
            if handoff.to == first.id {
                let mut cycle: Vec<_> =
                    std::iter::successors(Some(id), |id| came_from.get(id).copied()).collect();
                cycle.reverse();
                return Some((cycle, handoff));
            }
            came_from
                .entry(handoff.to)
                .or_insert_with(|| (waiting.push_back(handoff.to), id).1);
        }
    }
    None
}

fn check_descriptions(warnings: &mut Warnings, agent: &Agent) {
    let team = warnings.team;
    let described = |handoff: &Handoff| {
        let own = &handoff.signature.description;
        if own.starts_with("Handoff to the ") {
            team[handoff.to].description.to_lowercase()
        } else {
            own.to_lowercase()
        }
    };
    for (index, handoff) in agent.handoffs.iter().enumerate() {
        let (callable, description) = (&team[handoff.to].name, described(handoff));
        if description.is_empty() {
            let message = format!("{} must choose {callable} by its name alone", agent.name);
            warnings.add(
                "missing_description",
                callable,
                &handoff.span,
                message,
                &format!("give {callable} a `description` of what it handles"),
            );
        } else if let Some(other) = agent.handoffs[..index]
            .iter()
            .find(|other| strsim::sorensen_dice(&described(other), &description) >= ALIKE)
        {
            let message = format!(
                "{} can hardly tell {callable} from {}: their descriptions are nearly alike",
                agent.name, team[other.to].name
            );
            warnings.add(
                "similar_descriptions",
                callable,
                &handoff.span,
                message,
                "say in each what sets it apart",
            );
        }
    }
}
