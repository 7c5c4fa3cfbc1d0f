//! The `graph` command, which draws a team.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::exit::Exit;
use crate::error::Error;
use crate::render::{graph, output};
use crate::team::{Options, Team};

/// Draw a team: its handoffs, agents as tools, and tools
#[derive(Args)]
#[command(
    after_help = "Example:\n  crumb-agents graph triage.yaml --format dot | dot -Tsvg > team.svg"
)]
pub(super) struct Graph {
    /// The team file
    team: PathBuf,
    /// What to draw it as
    #[arg(long, default_value = "tree")]
    format: Format,
}

#[derive(Clone, ValueEnum)]
enum Format {
    Tree,
    Mermaid,
    Dot,
}

impl Graph {
    /// Prints the team's graph in the chosen format.
    pub fn execute(self) -> Result<Exit, Error> {
        let team = Team::load(&self.team, Options::default())?;
        match self.format {
            Format::Tree => output::line(&graph::tree(&team)),
            Format::Mermaid => output::data(&graph::mermaid(&team)),
            Format::Dot => output::data(&graph::dot(&team)),
        }
        Ok(Exit::Completed)
    }
}
