//! Collects the labelled texts that a router learns from.

use super::words::words;
use crate::team::{Agent, AgentId, Example, RouterSettings, Team};
use crate::text;

/// Messages that usually fit no agent.
const OFF_TOPIC: &str = include_str!("off_topic.txt");
/// Changes whenever the same examples would give another classifier.
const METHOD_VERSION: &str = "2";

/// The texts of one router: the team's examples, then the agents' names and descriptions, then the
/// off-topic texts.
pub(super) struct TrainingSet {
    /// The agent of each class. None is the class of messages that stay with the router.
    pub classes: Vec<Option<AgentId>>,
    /// The texts.
    pub texts: Vec<String>,
    /// The class of each text.
    pub labels: Vec<usize>,
    /// How many texts are the team's examples.
    pub example_count: usize,
    /// How many come before the off-topic ones.
    pub team_text_count: usize,
    /// The precision that is asked for. With 0, the off-topic texts only serve to centre the vectors.
    pub precision: f64,
}

impl TrainingSet {
    /// Collects the texts for the router of `agent`.
    pub fn new(team: &Team, agent: &Agent, settings: &RouterSettings) -> Self {
        let mut set = Self {
            classes: Vec::new(),
            texts: Vec::new(),
            labels: Vec::new(),
            example_count: 0,
            team_text_count: 0,
            precision: settings.precision,
        };

        for (target, Example { text, .. }) in team.router_examples(agent) {
            set.add((target != agent.id).then_some(target), text.clone());
        }
        set.example_count = set.texts.len();

        // An agent with no examples is never routed to. It gets a class so that its messages go to no
        // other, unless they would reach it as `otherwise` anyway, or every best match is taken.
        for target in agent.handoffs.iter().map(|handoff| &team[handoff.to]) {
            let is_fallback = settings.otherwise == Some(target.id);
            if set.classes.contains(&Some(target.id)) || (set.precision > 0.0 && !is_fallback) {
                set.add(
                    Some(target.id),
                    words(&target.name.replace('_', " ")).join(" "),
                );
                set.add(Some(target.id), target.description.clone());
            }
        }
        set.team_text_count = set.texts.len();

        for line in OFF_TOPIC.lines().filter(|line| !line.starts_with('#')) {
            set.add(None, line.into());
        }

        // With a precision of 0, no message stays unless the router has examples of its own.
        if set.precision == 0.0
            && !set.labels[..set.team_text_count].contains(&(set.classes.len() - 1))
        {
            set.classes.pop();
        }
        set
    }

    fn add(&mut self, agent: Option<AgentId>, text: String) {
        if text.is_empty() {
            return;
        }

        let known = self.classes.iter().position(|class| *class == agent);
        self.labels.push(known.unwrap_or(self.classes.len()));
        self.texts.push(text);
        if known.is_none() {
            self.classes.push(agent);
        }
    }

    /// Returns whether a class stands for an agent to hand off to.
    pub fn is_agent(&self, class: usize) -> bool {
        self.classes[class].is_some()
    }

    /// Returns a digest of all that a classifier depends on, other than its encoder.
    pub fn fingerprint(&self) -> String {
        let staying_class = self.classes.iter().position(Option::is_none);
        let shape = serde_json::json!([
            env!("CARGO_PKG_VERSION"),
            METHOD_VERSION,
            self.precision,
            self.example_count,
            staying_class,
            self.labels
        ]);
        text::digest(self.texts.iter().chain([&shape.to_string()]), 24)
    }
}
