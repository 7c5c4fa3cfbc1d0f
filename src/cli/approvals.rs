//! The `approvals` command, which lists the calls that wait for a person.

use clap::Args;
use serde_json::json;

use super::exit::Exit;
use super::listing::print_list;
use super::options::StoreOptions;
use crate::error::Error;

/// List the calls that wait for a person
#[derive(Args)]
#[command(after_help = "Example:\n  crumb-agents approvals --json")]
pub(super) struct Approvals {
    /// Print a JSON list
    #[arg(long)]
    json: bool,
}

impl Approvals {
    /// Lists the pending calls of every stored run.
    pub async fn execute(self, store: &StoreOptions) -> Result<Exit, Error> {
        let calls = store.required().await?.pending_calls().await?;
        let waiting: Vec<_> = calls.iter().map(|call| json!(call)).collect();

        let columns = [
            ("ID", "id"),
            ("SINCE", "since"),
            ("SESSION", "session"),
            ("AGENT", "agent"),
            ("TOOL", "tool"),
            ("ARGUMENTS", "args"),
            ("REASON", "reason"),
        ];
        print_list(self.json, &waiting, columns, "Nothing is waiting.");
        Ok(Exit::Completed)
    }
}
