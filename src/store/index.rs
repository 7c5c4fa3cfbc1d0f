//! The index that finds and totals runs without reading their journals. It has one entry for each
//! run that has stopped, written in the same transaction as the run's last events.
//!
//! Every filter is a term in one full-text index, beside the words of the run's text. So any mix of
//! filters is one lookup, and a run costs one insertion.

use std::collections::BTreeMap;

use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

use crate::journal::{Detail, RunId, State, ToolStatus, Usage};
use crate::team::as_text;
use crate::{text, words};

/// The length to which a word is cut, in characters.
const MAX_WORD_LENGTH: usize = 40;
/// The most distinct words that are kept of a run's message, and of its answer.
const MAX_WORDS: usize = 2000;

/// What the index keeps of a run.
pub struct IndexEntry {
    /// The run's words and the terms of its [`Facet`]s. None holds a space or a quote.
    pub terms: Vec<String>,
    pub totals: Totals,
}

/// What a run used.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub agents: IndexMap<String, Usage>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub models: BTreeMap<String, Usage>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tools: BTreeMap<String, ToolTotals>,
}

/// The calls of one tool.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct ToolTotals {
    pub calls: u64,
    pub errors: u64,
    /// The time that they took together, in milliseconds.
    pub ms: u64,
}

/// A property that runs can be filtered by.
#[derive(Clone, Copy)]
pub enum Facet<'a> {
    /// The id of the team.
    Team(&'a str),
    Session(&'a str),
    /// The name of a status.
    Status(&'a str),
    /// The agent that was in charge last.
    Agent(&'a str),
}

impl Facet<'_> {
    /// Returns its term. That begins with `_`, which no word does.
    pub fn term(self) -> String {
        let parts = match self {
            Self::Team(id) => ["team", id],
            Self::Session(name) => ["session", name],
            Self::Status(name) => ["status", name],
            Self::Agent(name) => ["agent", &text::name_key(name)],
        };
        format!("_{}", text::digest(parts, 12))
    }
}

/// Selects runs, newest first.
#[derive(Clone, Default)]
pub struct Query {
    /// The terms of the facets that a run must have.
    pub facets: Vec<String>,
    /// Each of these must begin one of the run's words.
    pub words: Vec<String>,
    /// The earliest start, in Unix milliseconds.
    pub since: u64,
    /// If set, only runs whose start and id sort before these.
    pub before: Option<(u64, RunId)>,
}

impl Query {
    /// Returns whether it filters by anything but time.
    pub fn has_terms(&self) -> bool {
        !self.facets.is_empty() || !self.words.is_empty()
    }

    /// Returns whether a run with this start and id is in the query's span of time.
    pub fn spans(&self, time: u64, run: &RunId) -> bool {
        let is_before = |(end, end_run): &(u64, RunId)| (time, run) < (*end, end_run);
        time >= self.since && self.before.as_ref().is_none_or(is_before)
    }

    /// Returns whether a run with these terms has all of the query's.
    pub fn matches(&self, terms: &[String]) -> bool {
        let begins_a_term = |word: &String| terms.iter().any(|term| term.starts_with(word));
        self.facets.iter().all(|facet| terms.contains(facet))
            && self.words.iter().all(begins_a_term)
    }
}

impl IndexEntry {
    /// Builds the entry of a run whose status has this name.
    pub fn of(state: &State, status: &str) -> Self {
        let start = &state.start;
        let team = start.team.display().to_string();
        let agent = state.root().map_or("", |root| root.agent());
        let facets = [
            Facet::Team(&team),
            Facet::Status(status),
            Facet::Agent(agent),
        ];
        let session = start.session.as_deref().map(Facet::Session);
        let mut terms: IndexSet<_> = facets.into_iter().chain(session).map(Facet::term).collect();

        // As in the run's summary, a message counts only once it has passed its guardrails.
        if state.is_admitted() {
            terms.extend(index_words(&words::with_joined_forms(&start.message.text)));
        }
        if let Some(answer) = state.answer() {
            terms.extend(index_words(&words::with_joined_forms(&as_text(
                answer.clone(),
            ))));
        }

        terms.extend(index_words(&state.staff_replies.join(" ")));

        Self {
            terms: terms.into_iter().collect(),
            totals: Totals::of(state),
        }
    }
}

/// Returns the words of `text` as the index has them: cut short, and without accents.
pub fn index_words(text: &str) -> impl Iterator<Item = String> + use<> {
    let simplified = |word: String| -> String {
        if word.is_ascii() && word.len() <= MAX_WORD_LENGTH {
            return word;
        }
        let letters = word.nfd().filter(|c| !matches!(c, '\u{300}'..='\u{36f}'));
        letters.take(MAX_WORD_LENGTH).collect()
    };

    let words = words::distinct(text).into_iter().take(MAX_WORDS);
    words.map(simplified).filter(|word| !word.is_empty())
}

impl Totals {
    fn of(state: &State) -> Self {
        let mut totals = Self {
            agents: state.usage_by_agent.clone(),
            ..Self::default()
        };

        for step in &state.steps {
            match &step.detail {
                Detail::Model { model, usage, .. } | Detail::Summary { model, usage, .. } => {
                    totals.models.entry(model.clone()).or_default().add(usage);
                }
                Detail::Fault { model, .. } => {
                    totals.models.entry(model.clone()).or_default().requests += 1;
                }
                Detail::Tool { name, error, .. } => {
                    let tool = totals.tools.entry(name.clone()).or_default();
                    tool.calls += 1;
                    tool.errors += u64::from(error.is_some_and(|it| it != ToolStatus::Refused));
                    tool.ms += step.ms;
                }
                _ => {}
            }
        }
        totals
    }

    /// Returns the usage of the whole run.
    pub fn usage(&self) -> Usage {
        let mut usage = Usage::default();
        for of_agent in self.agents.values() {
            usage.add(of_agent);
        }
        usage
    }
}
