//! The `approve`, `reject` and `resume` commands. Each continues a stored run as `run` would.

use std::path::PathBuf;

use clap::Args;

use super::exit::Exit;
use super::options::{LimitOptions, StoreOptions, parse_assignment};
use super::present::Presentation;
use crate::engine::{self, ClaimedCall, ClaimedRun};
use crate::error::Error;
use crate::journal::{Decision, RunId};
use crate::os;
use crate::render::output;

#[derive(Args)]
struct DecisionArgs {
    /// The waiting call, as `approvals` lists it
    id: String,
    /// Why, or a note; the agent reads it
    #[arg(long)]
    reason: Option<String>,
    /// Who decides, for the record [default: your user name]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
    /// The team file, if its folder has moved
    #[arg(long, value_name = "FILE")]
    team: Option<PathBuf>,
    #[command(flatten)]
    presentation: Presentation,
}

impl DecisionArgs {
    /// Records the decision on the pending call, and continues its run.
    async fn decide(
        self,
        approved: bool,
        changes: &[(String, String)],
        store: &StoreOptions,
    ) -> Result<Exit, Error> {
        let prepare = async {
            let call = ClaimedCall::claim(&store.required().await?, &self.id).await?;
            if let Some(error) = call.expiry_error() {
                output::warning(&error.message);
            }

            let typed = |(name, text): &(String, String)| {
                (name.clone(), call.pending.typed_value(name, text))
            };
            let decision = Decision {
                approved,
                changes: changes.iter().map(typed).collect(),
                reason: self.reason,
                by: self.by.unwrap_or_else(os::user_name),
                time: engine::now(),
            };
            let call = call.with_team_file(self.team.as_deref())?;
            call.decide(None, decision).await
        };
        self.presentation.drive(store, prepare.await).await
    }
}

/// Let a waiting call run, and continue its run
#[derive(Args)]
#[command(after_help = "Example:\n  crumb-agents approve d1x4k7m2q9s5t0-8c3f6h --set amount=500")]
pub(super) struct Approve {
    /// Change an argument first
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = parse_assignment)]
    changes: Vec<(String, String)>,
    #[command(flatten)]
    verdict: DecisionArgs,
}

impl Approve {
    /// Approves the call, and continues its run.
    pub async fn execute(self, store: &StoreOptions) -> Result<Exit, Error> {
        self.verdict.decide(true, &self.changes, store).await
    }
}

/// Refuse a waiting call, and continue its run
#[derive(Args)]
#[command(after_help = "Example:\n  crumb-agents reject d1x4k7m2q9s5t0-8c3f6h \
                  --reason \"Already refunded\"")]
pub(super) struct Reject {
    #[command(flatten)]
    verdict: DecisionArgs,
}

impl Reject {
    /// Rejects the call, and continues its run.
    pub async fn execute(self, store: &StoreOptions) -> Result<Exit, Error> {
        self.verdict.decide(false, &[], store).await
    }
}

/// Continue a run after a crash, a failure or a limit
#[derive(Args)]
#[command(after_help = "Example:\n  crumb-agents resume d1x4k7m2q9s5t0 --max-turns 20")]
pub(super) struct Resume {
    /// The run, as `runs` lists it
    run: RunId,
    /// Answer the question that the run has asked
    #[arg(long, value_name = "TEXT")]
    answer: Option<String>,
    /// The team file, if its folder has moved
    #[arg(long, value_name = "FILE")]
    team: Option<PathBuf>,
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    limits: LimitOptions,
}

impl Resume {
    /// Continues the run. One that has completed only has its result printed again.
    pub async fn execute(self, store: &StoreOptions) -> Result<Exit, Error> {
        let claimed = match store.required().await {
            Ok(store) => ClaimedRun::claim(&store, &self.run).await,
            Err(error) => Err(error),
        };

        if let Ok(claimed) = &claimed
            && claimed.state.status().is_final()
            && self.answer.is_none()
        {
            let terminal = self.presentation.terminal();
            let report = claimed.state.report();
            return Ok(self.presentation.print_result(&terminal, store, report));
        }

        let prepare = async {
            let claimed = claimed?.with_team_file(self.team.as_deref())?;
            let mut run = claimed.resume(None, self.limits.limits()).await?;
            if let Some(answer) = self.answer {
                let question = run.state.question().ok_or_else(|| {
                    Error::usage("this run has asked no question; leave out --answer")
                })?;
                run.decide(&question.id.clone(), engine::answer(answer));
            }
            Ok(run)
        };
        self.presentation.drive(store, prepare.await).await
    }
}
