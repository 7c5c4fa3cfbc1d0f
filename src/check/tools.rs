//! Tools that nobody has, that are too many, or that instructions name in vain.

use std::collections::{BTreeSet, HashSet};

use super::{Equipped, Warnings};
use crate::team::{Agent, Instructions, names};

/// Models choose less well among more than about this many.
const MANY_TOOLS: usize = 12;

/// A guess at the tokens of the agent's instructions and of its tools: one for four bytes.
pub fn estimated_tokens((agent, tool_specs): &Equipped) -> (usize, usize) {
    let signatures = tool_specs.iter().map(|spec| spec.callable.signature());
    let tools = signatures
        .map(|it| it.name.len() + it.description.len() + it.parameters.json().to_string().len());
    (
        instructions(agent).len().div_ceil(4),
        tools.sum::<usize>().div_ceil(4),
    )
}

fn instructions(agent: &Agent) -> String {
    let parts = if let Some(Instructions::Text(parts)) = &agent.instructions {
        parts.as_slice()
    } else {
        &[]
    };
    parts
        .iter()
        .map(|part| part.source())
        .collect::<Vec<_>>()
        .join("\n")
}

pub(super) fn check(warnings: &mut Warnings, agents: &[Equipped]) {
    let team = warnings.team;
    let used: HashSet<_> = team
        .agents
        .iter()
        .flat_map(|agent| &agent.tools)
        .map(|tool| tool.name())
        .collect();
    for tool in team
        .tools
        .iter()
        .filter(|tool| !team.agents.is_empty() && !used.contains(tool.name()))
    {
        warnings.add(
            "unused_tool",
            tool.name(),
            &tool.span,
            format!("no agent has the tool `{}`", tool.name()),
            "add it to an agent's `tools`, or remove it",
        );
    }
    let served: HashSet<_> = team.agents.iter().flat_map(Agent::all_servers).collect();
    for server in team
        .servers
        .iter()
        .filter(|server| !server.written.is_null() && !served.contains(&server.id))
    {
        warnings.add(
            "unused_tool",
            &server.name,
            &server.span,
            format!("no agent has {}", server.noun()),
            "add it to an agent's `mcp_servers`, or remove it",
        );
    }
    for tool in team.all_tools() {
        let near = |(bound, _): &(String, _)| {
            Some((
                bound.clone(),
                tool.signature
                    .parameters
                    .names()
                    .find(|name| strsim::damerau_levenshtein(name, bound) <= 1 && name.len() > 3)?,
            ))
        };
        if let Some((bound, open)) = tool.bind.iter().find_map(near) {
            warnings.add(
                "near_miss_bind",
                tool.name(),
                &tool.span,
                format!("`bind` sets `{bound}`, while the model still sets `{open}`"),
                "spell the two alike",
            );
        }
    }
    let all: HashSet<_> = team
        .all_tools()
        .map(|tool| tool.name())
        .chain(
            agents
                .iter()
                .flat_map(|(_, tool_specs)| tool_specs)
                .map(|spec| &*spec.name),
        )
        .collect();
    for equipped @ (agent, tool_specs) in agents {
        if tool_specs.len() > MANY_TOOLS {
            let message = format!(
                "{} has {} tools, about {} tokens in every request",
                agent.name,
                tool_specs.len(),
                estimated_tokens(equipped).1
            );
            warnings.add(
                "too_many_tools",
                &agent.name,
                &agent.span,
                message,
                "split it into agents that each have what one job needs",
            );
        }
        for word in tool_words(&instructions(agent))
            .into_iter()
            .filter(|word| !tool_specs.iter().any(|spec| spec.name == *word))
        {
            if all.contains(word) || word.starts_with(names::TRANSFER) || is_renamed(word, equipped)
            {
                let message = format!(
                    "the instructions of {} name `{word}`, which it does not have",
                    agent.name
                );
                warnings.add(
                    "unknown_tool_in_instructions",
                    &agent.name,
                    &agent.span,
                    message,
                    "give it the tool, or change the instructions",
                );
            }
        }
    }
}

/// The words that could only be a tool's name: those with `_` in them, or in backticks.
fn tool_words(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"_`".contains(c));
    words
        .filter(|word| word.contains(['_', '`']))
        .map(|word| word.trim_matches('`'))
        .collect()
}

/// Whether the word is close to one of the agent's tools, which the instructions never name.
fn is_renamed(word: &str, (agent, tool_specs): &Equipped) -> bool {
    tool_specs.iter().any(|spec| {
        strsim::jaro_winkler(word, &spec.name) > 0.9
            && !tool_words(&instructions(agent)).contains(&*spec.name)
            && spec
                .callable
                .signature()
                .parameters
                .property(word)
                .is_none()
    })
}
