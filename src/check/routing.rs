//! Lints the team as a graph: cycles, unreachable agents, and choices that a model cannot make.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet, VecDeque};

use super::Warnings;
use crate::team::{Agent, AgentId, Handoff, Team};

/// The Sørensen–Dice coefficient from which two descriptions count as nearly alike.
const SIMILARITY_THRESHOLD: f64 = 0.7;

/// Runs the lints of this module, agent by agent.
pub(super) fn check(warnings: &mut Warnings) {
    let team = warnings.team;
    if team.agents.is_empty() {
        return;
    }

    let reachable: HashSet<_> = team
        .reach(team.start, false)
        .agents
        .iter()
        .map(|agent| agent.id)
        .collect();
    let nested: HashSet<_> = team.agents.iter().flat_map(Agent::nested).collect();
    let mut in_reported_cycle = HashSet::new();

    for agent in &team.agents {
        if !reachable.contains(&agent.id) {
            warn_unreachable(warnings, agent);
        }
        if !in_reported_cycle.contains(&agent.id)
            && let Some((cycle, closing)) = cycle_through(team, agent)
        {
            warn_cycle(warnings, agent, &cycle, closing);
            in_reported_cycle.extend(cycle);
        }

        let starts_frame = agent.id == team.start || nested.contains(&agent.id);
        check_guardrails(warnings, agent, starts_frame);
        if agent.asks_model() {
            check_descriptions(warnings, agent);
        }
    }
}

/// Warns of an agent that no run can reach.
fn warn_unreachable(warnings: &mut Warnings, agent: &Agent) {
    let team = warnings.team;
    let name = &agent.name;
    let start_name = &team[team.start].name;
    let message = format!("no run that starts at {start_name} can reach {name}");
    let advice = "add it to an agent's `handoffs` or `tools`, or remove it";
    warnings.add("unreachable_agent", name, &agent.span, message, advice);
}

/// Warns of a cycle that begins at `agent`, pointing at the handoff that closes it.
fn warn_cycle(warnings: &mut Warnings, agent: &Agent, cycle: &[AgentId], closing: &Handoff) {
    let team = warnings.team;
    let path: Vec<_> = cycle
        .iter()
        .chain([&agent.id])
        .map(|&id| team[id].name.as_str())
        .collect();

    let message = format!("agents can hand off in a circle: {}", path.join(" → "));
    let advice = "only `max_turns` ends such a loop; remove one handoff, or give it a `when`";
    warnings.add("handoff_cycle", &agent.name, &closing.span, message, advice);
}

/// Warns of guardrails that never run. Input guardrails run only on an agent that starts a frame,
/// and output guardrails only on one that answers.
fn check_guardrails(warnings: &mut Warnings, agent: &Agent, starts_frame: bool) {
    let name = &agent.name;

    if !starts_frame && let Some(guardrail) = agent.checks.input_guardrails.first() {
        let message =
            format!("this guardrail never runs on a message that is handed off to {name}");
        let advice = "move it to the top of the file, where it covers every message";
        warnings.add(
            "guardrail_never_runs",
            name,
            &guardrail.span,
            message,
            advice,
        );
    }

    if agent.must_hand_off
        && let Some(guardrail) = agent.checks.output_guardrails.first()
    {
        let message = format!("this guardrail never runs, as {name} never answers");
        let advice = "move it to the top of the file, where it covers every answer";
        warnings.add(
            "guardrail_never_runs",
            name,
            &guardrail.span,
            message,
            advice,
        );
    }
}

/// Searches breadth-first for the shortest chain of unconditional handoffs from `first` back to it.
/// Returns its agents, and the handoff that closes it. Handing back to the starting agent is normal,
/// and does not count.
fn cycle_through<'a>(team: &'a Team, first: &Agent) -> Option<(Vec<AgentId>, &'a Handoff)> {
    let mut came_from = HashMap::new();
    let mut queue = VecDeque::from([first.id]);

    while let Some(id) = queue.pop_front() {
        for handoff in &team[id].handoffs {
            if handoff.when.is_some() || handoff.to == team.start {
                continue;
            }
            if handoff.to == first.id {
                let mut cycle: Vec<_> =
                    std::iter::successors(Some(id), |id| came_from.get(id).copied()).collect();
                cycle.reverse();
                return Some((cycle, handoff));
            }
            if let Entry::Vacant(entry) = came_from.entry(handoff.to) {
                entry.insert(id);
                queue.push_back(handoff.to);
            }
        }
    }
    None
}

/// Warns of handoffs that have no description, or nearly the same one as an earlier handoff.
fn check_descriptions(warnings: &mut Warnings, agent: &Agent) {
    let team = warnings.team;
    // Default descriptions all begin alike, so compare only the target's own part.
    let description_of = |handoff: &Handoff| {
        let own = &handoff.signature.description;
        if own.starts_with("Handoff to the ") {
            team[handoff.to].description.to_lowercase()
        } else {
            own.to_lowercase()
        }
    };

    for (index, handoff) in agent.handoffs.iter().enumerate() {
        let target_name = &team[handoff.to].name;
        let description = description_of(handoff);
        let is_similar = |other: &&Handoff| {
            strsim::sorensen_dice(&description_of(other), &description) >= SIMILARITY_THRESHOLD
        };
        if description.is_empty() {
            let message = format!("{} must choose {target_name} by its name alone", agent.name);
            warnings.add(
                "missing_description",
                target_name,
                &handoff.span,
                message,
                &format!("give {target_name} a `description` of what it handles"),
            );
        } else if let Some(other) = agent.handoffs[..index].iter().find(is_similar) {
            let message = format!(
                "{} can hardly tell {target_name} from {}: their descriptions are nearly alike",
                agent.name, team[other.to].name
            );
            warnings.add(
                "similar_descriptions",
                target_name,
                &handoff.span,
                message,
                "say in each what sets it apart",
            );
        }
    }
}
