//! Lints tools: those that no agent has, too many on one agent, and ones that instructions name but
//! the agent lacks.

use std::collections::{BTreeSet, HashSet};

use super::{Equipped, Warnings};
use crate::team::{Agent, InstructionPart, names};

/// The number of tools beyond which models tend to choose less well.
const MANY_TOOLS: usize = 12;

/// The rule of thumb by which tokens are estimated.
const BYTES_PER_TOKEN: usize = 4;

/// Estimates the tokens of the agent's instructions and of its tools, in that order.
pub fn estimated_tokens((agent, tool_specs): &Equipped) -> (usize, usize) {
    let mut tool_bytes = 0;
    for spec in tool_specs {
        let signature = spec.callable.signature();
        tool_bytes += signature.name.len()
            + signature.description.len()
            + signature.parameters.json().to_string().len();
    }

    let mut instruction_bytes = instructions(agent).len();
    if !agent.skills.is_empty() {
        instruction_bytes += crate::team::skill_catalog(&agent.skills).len();
    }

    let instruction_tokens = instruction_bytes.div_ceil(BYTES_PER_TOKEN);
    (instruction_tokens, tool_bytes.div_ceil(BYTES_PER_TOKEN))
}

/// Returns the agent's instructions before rendering. What a server or an action provides is left
/// out.
fn instructions(agent: &Agent) -> String {
    let mut sources = Vec::new();
    for part in agent.instruction_parts() {
        if let InstructionPart::Text(template) = part {
            sources.push(template.source());
        }
    }
    sources.join("\n")
}

/// Runs the lints of this module.
pub(super) fn check(warnings: &mut Warnings, agents: &[Equipped]) {
    check_unused_tools(warnings);
    check_unused_servers(warnings);
    check_bind_typos(warnings);

    let defined = warnings.team.all_tools().map(|tool| tool.name());
    let offered = agents
        .iter()
        .flat_map(|(_, tool_specs)| tool_specs)
        .map(|spec| &*spec.name);
    let all_tool_names: HashSet<_> = defined.chain(offered).collect();
    for equipped in agents {
        check_tool_count(warnings, equipped);
        check_tools_in_instructions(warnings, equipped, &all_tool_names);
    }
}

/// Warns of top-level tools that no agent has, unless the file has only tools.
fn check_unused_tools(warnings: &mut Warnings) {
    let team = warnings.team;
    if team.agents.is_empty() {
        return;
    }

    let used: HashSet<_> = team
        .agents
        .iter()
        .flat_map(|agent| &agent.tools)
        .map(|tool| tool.name())
        .collect();
    for tool in &team.tools {
        if !used.contains(tool.name()) {
            let message = format!("no agent has the tool `{}`", tool.name());
            let advice = "add it to an agent's `tools`, or remove it";
            warnings.add("unused_tool", tool.name(), &tool.span, message, advice);
        }
    }
}

/// Warns of MCP servers that no agent has.
fn check_unused_servers(warnings: &mut Warnings) {
    let team = warnings.team;
    let used: HashSet<_> = team.agents.iter().flat_map(Agent::all_servers).collect();

    for server in &team.servers {
        let is_python_worker = server.written.is_null();
        if !is_python_worker && !used.contains(&server.id) {
            let message = format!("no agent has {}", server.noun());
            let advice = "add it to an agent's `mcp_servers`, or remove it";
            warnings.add("unused_tool", &server.name, &server.span, message, advice);
        }
    }
}

/// Warns, once for each tool, of a `bind` name that is one edit away from a parameter that the
/// model still sets.
fn check_bind_typos(warnings: &mut Warnings) {
    let team = warnings.team;

    for tool in team.all_tools() {
        for (bound, _) in &tool.bind {
            let mut parameters = tool.signature.parameters.names();
            let near_miss = parameters
                .find(|name| strsim::damerau_levenshtein(name, bound) <= 1 && name.len() > 3);

            if let Some(unbound) = near_miss {
                let message =
                    format!("`bind` sets `{bound}`, while the model still sets `{unbound}`");
                let advice = "spell the two alike";
                warnings.add("near_miss_bind", tool.name(), &tool.span, message, advice);
                break;
            }
        }
    }
}

/// Warns of an agent that has more than [`MANY_TOOLS`].
fn check_tool_count(warnings: &mut Warnings, equipped: &Equipped) {
    let (agent, tool_specs) = equipped;
    if tool_specs.len() <= MANY_TOOLS || !agent.asks_model() {
        return;
    }

    let (_, tool_tokens) = estimated_tokens(equipped);
    let message = format!(
        "{} has {} tools, about {tool_tokens} tokens in every request",
        agent.name,
        tool_specs.len()
    );
    let advice = "split it into agents that each have what one job needs";
    warnings.add("too_many_tools", &agent.name, &agent.span, message, advice);
}

/// Warns of words in an agent's instructions that seem to name a tool that it does not have.
fn check_tools_in_instructions(
    warnings: &mut Warnings,
    equipped: &Equipped,
    all_tool_names: &HashSet<&str>,
) {
    let (agent, tool_specs) = equipped;

    for word in tool_words(&instructions(agent)) {
        if tool_specs.iter().any(|spec| spec.name == word) {
            continue;
        }

        let names_a_tool = all_tool_names.contains(word)
            || (word.starts_with(names::TRANSFER) && word != names::TRANSFER)
            || is_renamed(word, equipped);
        if names_a_tool {
            let message = format!(
                "the instructions of {} name `{word}`, which it does not have",
                agent.name
            );
            let advice = "give it the tool, or change the instructions";
            warnings.add(
                "unknown_tool_in_instructions",
                &agent.name,
                &agent.span,
                message,
                advice,
            );
        }
    }
}

/// Returns the words that could be a tool's name: those with `_` in them, or in backticks.
fn tool_words(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"_`".contains(c));
    words
        .filter(|word| word.contains(['_', '`']))
        .map(|word| word.trim_matches('`'))
        .collect()
}

/// Returns whether the word looks like the old name of one of the agent's tools: it is close to a
/// tool that the instructions never name, and is not one of that tool's parameters.
fn is_renamed(word: &str, (agent, tool_specs): &Equipped) -> bool {
    tool_specs.iter().any(|spec| {
        let parameters = &spec.callable.signature().parameters;
        let has_parameter = parameters.property(word).is_some();

        strsim::jaro_winkler(word, &spec.name) > 0.9
            && !tool_words(&instructions(agent)).contains(&*spec.name)
            && !has_parameter
    })
}
