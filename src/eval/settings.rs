//! What `eval` measures, and how.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::{Map, Value};

use crate::team::Options;

/// The settings of one measurement.
pub struct Settings {
    /// The team files. The others are compared with the first, which must be there.
    pub teams: Vec<PathBuf>,
    /// The models to try each team with. With none, each has its own.
    pub models: Vec<String>,
    /// The other options with which each team is loaded.
    pub options: Options,
    /// The file of labelled rows.
    pub file: PathBuf,
    /// The file's name in messages.
    pub name: String,
    /// The column that has the message.
    pub message_column: String,
    /// The column that has the label.
    pub agent_column: String,
    /// The agent that gets each message, or None for the team's starting agent.
    pub agent: Option<String>,
    /// The values of the vars that a row does not set.
    pub vars: Map<String, Value>,
    /// The values of `state` fields that each conversation starts with.
    pub state: Map<String, Value>,
    /// The results of tools, by their names.
    pub mocks: BTreeMap<String, String>,
    /// Whether to ask no model.
    pub router_only: bool,
    /// The limit on the cost of all rows together, in US dollars.
    pub max_cost: Option<f64>,
    /// The number of rows that may run at once.
    pub jobs: usize,
}
