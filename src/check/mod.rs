//! The lints of `crumb-agents check`: mistakes that do not stop a team from loading, and that no
//! model is needed to find.

mod keys;
mod pitfalls;
mod routers;
mod routing;
mod state;
mod tools;

use crate::planner::ToolSpec;
use crate::team::{Agent, DocumentSet, Team};
use crate::text;
use crate::tool::UnreadableDocument;
use crate::yaml::{Problem, Problems, Span};

pub use routers::RouterEstimate;
pub use tools::estimated_tokens;

/// The names by which `check.allow` knows the warnings.
pub const RULES: [&str; 18] = [
    "handoff_cycle",
    "unreachable_agent",
    "unused_tool",
    "missing_description",
    "similar_descriptions",
    "too_many_tools",
    "unknown_tool_in_instructions",
    "guardrail_never_runs",
    "key_in_file",
    "near_miss_bind",
    "state_never_set",
    "missing_program",
    "model_without_provider",
    "few_examples",
    "unused_examples",
    "confused_agents",
    "mislabelled_example",
    "unreadable_document",
];

/// An agent, with all the tools and handoffs that it is known to be offered.
pub type Equipped<'a> = (&'a Agent, Vec<ToolSpec<'a>>);

/// Collects the warnings about one team.
struct Warnings<'a> {
    team: &'a Team,
    found: Vec<Problem>,
}

impl Warnings<'_> {
    /// Adds a warning, unless `check.allow` lists `rule` or `rule(subject)`. The subject is what
    /// the warning is about, such as an agent or a tool.
    fn add(&mut self, rule: &str, subject: &str, span: &Span, message: String, advice: &str) {
        if self.team.allows(rule, subject) {
            return;
        }

        let help =
            format!("{advice}\nIf it is intended, add `check: {{allow: [{rule}({subject})]}}`");
        self.found.push(Problem::new(span, message, help));
    }
}

/// Runs every lint, and returns the warnings that the team does not allow. Fails if the team allows
/// a warning that does not exist.
pub fn warnings(
    team: &Team,
    agents: &[Equipped],
    routers: &[RouterEstimate],
    unreadable: &[(&DocumentSet, UnreadableDocument)],
) -> Result<Vec<Problem>, crate::error::Error> {
    let mut problems = Problems::default();
    for allowed in &team.allowed_warnings {
        let rule = allowed.name.split('(').next().unwrap_or_default();
        if !RULES.contains(&rule) {
            problems.add(
                &allowed.span,
                format!("there is no warning `{rule}`"),
                text::suggest(rule, RULES),
            );
        }
    }

    let mut warnings = Warnings {
        team,
        found: Vec::new(),
    };
    routing::check(&mut warnings);
    routers::check(&mut warnings, routers);
    tools::check(&mut warnings, agents);
    state::check(&mut warnings);
    keys::check(&mut warnings);
    pitfalls::check(&mut warnings);
    pitfalls::check_documents(&mut warnings, unreadable);

    problems.or(warnings.found)
}
