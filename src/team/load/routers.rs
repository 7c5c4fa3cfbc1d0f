//! Loads `router` and `embeddings`.

use std::path::PathBuf;

use super::Loader;
use super::substitution::TextKind;
use crate::team::{Agent, Embeddings, Handoff, HubRepository, Owner, Role, RouterSettings, Team};
use crate::text;
use crate::yaml::{Node, Problems};

const DEFAULT_PRECISION: f64 = 0.97;
/// The most examples of one router. Fitting needs memory for two matrices of this size squared.
const MAX_EXAMPLES: usize = 12_000;

impl Loader<'_> {
    /// Loads an agent's `router`. Its `otherwise` joins `handoffs`, unless it is among them.
    pub(super) fn router(
        &mut self,
        agent: &Node,
        handoffs: &mut Vec<Handoff>,
    ) -> Option<RouterSettings> {
        let (key, node) = agent.entry("router")?;
        if node.flag() == Some(false) {
            return None;
        }
        self.refuse(agent, ["steps"], "router");

        let mut precision = DEFAULT_PRECISION;
        if let Some(written) = node.get("precision") {
            precision = written.number().unwrap_or(DEFAULT_PRECISION);
            if !(0.0..1.0).contains(&precision) {
                let help = "write a share from 0 to below 1, such as 0.97 for 97%";
                self.problems
                    .add(&written.span, "no router can have this precision", help);
            }
        }

        let otherwise = node.get("otherwise").and_then(|name| {
            let fallback = self.handoff(name)?;
            let to = fallback.to;
            match handoffs.iter().find(|handoff| handoff.to == to) {
                None => handoffs.push(fallback),
                Some(listed) if listed.when.is_some() || !listed.takes_nothing() => {
                    let help =
                        "remove `when` and `parameters` from its handoff, or name another agent";
                    self.problems.add(
                        &name.span,
                        "`otherwise` must be able to take every message",
                        help,
                    );
                }
                Some(_) => {}
            }
            Some(to)
        });

        Some(RouterSettings {
            precision,
            otherwise,
            span: key.span.clone(),
        })
    }

    /// Loads `embeddings`. A team with no router and no search needs none of what that names.
    pub(super) fn embeddings(&mut self, root: &Node, agents: &[Agent]) -> Embeddings {
        if agents.iter().all(|agent| agent.router.is_none()) && self.document_sets.is_empty() {
            return Embeddings::None;
        }

        let node = root.get("embeddings");
        let span = &node.unwrap_or(root).span;
        let name = match node {
            Some(node) => self.owned_by(Owner::Embeddings, |loader| {
                loader.constant(node, TextKind::Setting(Role::Other))
            }),
            None => self
                .environment
                .get("CRUMB_EMBEDDINGS")
                .unwrap_or(HubRepository::DEFAULT)
                .into(),
        };
        if name.eq_ignore_ascii_case("none") {
            return Embeddings::None;
        }

        let (prefix, rest) = name.split_once('/').unwrap_or_default();
        if self.provider_names().any(|provider| provider == prefix) {
            return self
                .model(span, &name)
                .map_or(Embeddings::None, Embeddings::Provider);
        }

        // A path in a variable is relative to where the program was started.
        let base = if node.is_some() {
            span.folder()
        } else {
            &self.definition.workspace
        };
        let folder: PathBuf = base.join(&name).components().collect();
        if folder.is_dir() {
            return Embeddings::Folder(folder);
        }
        if is_repository_part(prefix) && is_repository_part(rest) {
            return Embeddings::Hub(self.hub_repository(name));
        }

        // An unset variable is reported when a run starts.
        if !name.is_empty() {
            let key = if node.is_some() {
                "`embeddings`"
            } else {
                "CRUMB_EMBEDDINGS"
            };
            let message = format!(
                "{key} names no model: there is no folder {}",
                text::display_path(&folder)
            );
            let help = "write a folder, a Hugging Face repository as `owner/name`, `provider/name` or `none`";
            self.problems.add(span, message, help);
        }
        Embeddings::None
    }

    /// Reads the variables that Hugging Face's own clients read.
    fn hub_repository(&self, name: String) -> HubRepository {
        let get = |variable| self.environment.get(variable);
        let path = |variable| get(variable).map(PathBuf::from);

        let user_cache = path("XDG_CACHE_HOME")
            .unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".cache"));
        let home = path("HF_HOME").unwrap_or_else(|| user_cache.join("huggingface"));
        let is_on = |value: &str| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase());

        HubRepository {
            name,
            endpoint: get("HF_ENDPOINT")
                .unwrap_or("https://huggingface.co")
                .trim_end_matches('/')
                .into(),
            token: get("HF_TOKEN").map(String::from),
            cache: path("HF_HUB_CACHE").unwrap_or_else(|| home.join("hub")),
            is_offline: get("HF_HUB_OFFLINE").is_some_and(is_on),
            timeout_seconds: get("HF_HUB_DOWNLOAD_TIMEOUT")
                .and_then(|seconds| seconds.parse().ok())
                .unwrap_or(30),
        }
    }
}

/// Returns whether this could be the owner or the name of a repository.
fn is_repository_part(part: &str) -> bool {
    part.starts_with(|c: char| c.is_ascii_alphanumeric())
        && part
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// Checks what depends on the whole team: each router's examples, and where `otherwise` leads.
pub(super) fn check_routers(team: &Team) -> Problems {
    let mut problems = Problems::default();
    let otherwise_of = |agent: &&Agent| Some(&team[agent.router.as_ref()?.otherwise?]);

    for agent in &team.agents {
        let Some(router) = &agent.router else {
            continue;
        };
        let name = &agent.name;

        let examples = team.router_examples(agent);
        if examples.iter().all(|(target, _)| *target == agent.id) {
            let help = "give `examples` to the agents in its `handoffs`";
            problems.add(
                &router.span,
                format!("the router of {name} has nothing to route by"),
                help,
            );
        } else if examples.len() > MAX_EXAMPLES {
            let message = format!(
                "the router of {name} has {} examples, and the limit is {MAX_EXAMPLES}",
                examples.len()
            );
            problems.add(&router.span, message, "keep a sample of each agent's");
        }

        let fallbacks = std::iter::successors(otherwise_of(&agent), otherwise_of);
        if fallbacks
            .take(team.agents.len())
            .any(|other| other.id == agent.id)
        {
            let help = "name an agent that answers";
            problems.add(
                &router.span,
                format!("`otherwise` leads back to {name}"),
                help,
            );
        }
    }
    problems
}
