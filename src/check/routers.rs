//! Judges each router by what it makes of its own examples, when each is left out in turn.

use indexmap::IndexMap;

use super::Warnings;
use crate::journal::{Doubt, Match};
use crate::team::{Agent, AgentId, Example, Handoff, Team};
use crate::{render, text};

/// With fewer examples than this, little is routed to an agent.
const ENOUGH_EXAMPLES: usize = 10;
/// Two agents count as confused once this share of one's examples is taken for the other's, and at
/// least so many.
const CONFUSED_SHARE: f64 = 0.25;
const CONFUSED_COUNT: usize = 3;
/// The confidence in another agent above which an example always looks mislabelled.
const MISLABELLED_CONFIDENCE: f64 = 0.9;

/// What one router makes of its examples.
pub struct RouterEstimate<'a> {
    team: &'a Team,
    router: &'a Agent,
    /// The examples of each agent that has any, with their matches.
    by_agent: IndexMap<AgentId, Vec<(&'a Example, Match)>>,
}

impl<'a> RouterEstimate<'a> {
    /// Pairs the examples of `router` with `matches`, which are in the same order.
    pub fn new(team: &'a Team, router: &'a Agent, matches: Vec<Match>) -> Self {
        let mut by_agent = IndexMap::<_, Vec<_>>::new();
        for ((agent, example), mut found) in team.router_examples(router).into_iter().zip(matches) {
            let can_take = |handoff: &Handoff| {
                handoff.takes_nothing() && found.agent.as_ref() == Some(&team[handoff.to].name)
            };
            if !router.handoffs.iter().any(can_take) {
                found.doubt.get_or_insert(Doubt::Unavailable);
            }
            by_agent.entry(agent).or_default().push((example, found));
        }
        Self {
            team,
            router,
            by_agent,
        }
    }

    /// Returns a sentence on the whole router, and a table with a row for each agent.
    pub fn report(&self) -> String {
        let mut rows = Vec::new();
        let mut in_scope = 0;
        let mut routed = 0;
        let mut right = 0;

        for (&id, examples) in &self.by_agent {
            let name = &self.team[id].name;
            let sure = || examples.iter().filter(|(_, found)| found.doubt.is_none());
            if id != self.router.id {
                in_scope += examples.len();
                routed += sure().count();
                right += sure()
                    .filter(|(_, found)| found.agent.as_ref() == Some(name))
                    .count();
            }

            let confusion = self.most_confused_with(id);
            rows.push([
                name.clone(),
                examples.len().to_string(),
                percent(sure().count(), examples.len()),
                confusion.map_or("-".into(), |(other, count)| format!("{other} ({count})")),
            ]);
        }

        format!(
            "The router of {} would route about {} of the messages that are like its examples. With each example \
             left out in turn, it routes {routed} of {in_scope}, and {right} of those rightly. Real messages \
             vary more, and some fit no agent, so expect less of both.\n\n{}",
            text::printable(&self.router.name),
            percent(routed, in_scope),
            render::table(
                ["AGENT", "EXAMPLES", "ROUTED", "MOST OFTEN TAKEN FOR"],
                rows
            )
        )
    }

    /// Returns the confidence in another agent above which an example looks mislabelled. A router
    /// that is seldom sure must only be surer than it usually is.
    fn mislabelled_above(&self) -> f64 {
        let matches = self.by_agent.values().flatten().map(|(_, found)| found);
        let mut confidences: Vec<f64> = matches
            .filter(|found| found.agent.is_some())
            .map(|found| found.confidence)
            .collect();
        confidences.sort_by(f64::total_cmp);

        let upper_quartile = confidences.get(confidences.len() * 3 / 4);
        upper_quartile.map_or(MISLABELLED_CONFIDENCE, |usual| {
            usual.min(MISLABELLED_CONFIDENCE)
        })
    }

    /// Returns the other agent that most often matches the examples of `id` best, and how often.
    fn most_confused_with(&self, id: AgentId) -> Option<(&str, usize)> {
        let mut counts = IndexMap::<&str, usize>::new();
        for (_, found) in &self.by_agent[&id] {
            if let Some(other) = found
                .agent
                .as_deref()
                .filter(|other| *other != self.team[id].name)
            {
                *counts.entry(other).or_default() += 1;
            }
        }
        counts.into_iter().max_by_key(|(_, count)| *count)
    }
}

fn percent(part: usize, whole: usize) -> String {
    format!("{}%", 100 * part / whole.max(1))
}

/// Runs the lints of this module. `estimates` covers the routers that could be loaded.
pub(super) fn check(warnings: &mut Warnings, estimates: &[RouterEstimate]) {
    check_example_counts(warnings);

    for estimate in estimates {
        let mislabelled_above = estimate.mislabelled_above();
        for (&id, examples) in &estimate.by_agent {
            let agent = &estimate.team[id];
            warn_of_mislabelled(warnings, agent, examples, mislabelled_above);

            if let Some((other, count)) = estimate.most_confused_with(id)
                && count >= CONFUSED_COUNT
                && count as f64 >= CONFUSED_SHARE * examples.len() as f64
            {
                let name = &agent.name;
                let message = format!(
                    "the router takes {count} of the {} examples of {name} for {other}'s",
                    examples.len()
                );
                let advice = "add examples that show what sets the two apart, or merge the agents";
                warnings.add("confused_agents", name, &agent.span, message, advice);
            }
        }
    }
}

fn warn_of_mislabelled(
    warnings: &mut Warnings,
    agent: &Agent,
    examples: &[(&Example, Match)],
    above: f64,
) {
    for (example, found) in examples {
        if let Some(other) = &found.agent
            && *other != agent.name
            && found.confidence > above
        {
            let message = format!("this example of {} looks like one of {other}", agent.name);
            let advice =
                "move it, or add more that are like it. If both agents have it, remove one";
            warnings.add(
                "mislabelled_example",
                &agent.name,
                &example.span,
                message,
                advice,
            );
        }
    }
}

/// Warns of agents with too few examples for their router, and of examples that no router reads.
fn check_example_counts(warnings: &mut Warnings) {
    let team = warnings.team;
    let mut is_read = vec![false; team.agents.len()];

    for router in &team.agents {
        let Some(settings) = &router.router else {
            continue;
        };
        let examples = team.router_examples(router);
        is_read[router.id.0] = true;

        for handoff in &router.handoffs {
            is_read[handoff.to.0] = true;
            let count = examples
                .iter()
                .filter(|(target, _)| *target == handoff.to)
                .count();
            let is_exempt = settings.otherwise == Some(handoff.to)
                || handoff.to == team.start
                || !handoff.takes_nothing();
            if count >= ENOUGH_EXAMPLES || is_exempt {
                continue;
            }

            let name = &team[handoff.to].name;
            let amount = if count == 0 { "nothing" } else { "little" };
            let message = format!(
                "{name} has {}, so {} will route {amount} to it",
                text::counted(count, "example"),
                router.name
            );
            let advice =
                format!("give it at least {ENOUGH_EXAMPLES} varied messages under `examples`");
            warnings.add("few_examples", name, &handoff.span, message, &advice);
        }
    }

    for agent in team.agents.iter().filter(|agent| !is_read[agent.id.0]) {
        if let Some(example) = agent.examples.first() {
            let message = format!("no router reads the examples of {}", agent.name);
            let advice = "add `router: true` to an agent that hands off to it";
            warnings.add(
                "unused_examples",
                &agent.name,
                &example.span,
                message,
                advice,
            );
        }
    }
}
