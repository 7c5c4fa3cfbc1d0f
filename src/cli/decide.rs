//! `approve`, `reject` and `resume`: continuing a stored run. They print what `run` prints.

use std::path::PathBuf;

use clap::Args;

use super::exit::Exit;
use super::options::{LimitOptions, StoreOptions};
use super::present::Presentation;
use crate::engine::{self, ClaimedCall, ClaimedRun};
use crate::error::Error;
use crate::journal::{Decision, Status};
use crate::os;

#[derive(Args)]
struct DecisionArgs {
    /// The waiting call, as `approvals` lists it
    id: String,
    /// Why; on a rejection the model is told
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
    async fn give(self, approved: bool, store: &StoreOptions) -> Result<Exit, Error> {
        let prepare = async {
            let waiting = ClaimedCall::claim(&store.required().await?, &self.id).await?;
            let decision = Decision {
                approved,
                reason: self.reason,
                by: self.by.unwrap_or_else(os::user_name),
                time: engine::now(),
            };
            waiting
                .with_team_file(self.team.as_deref())?
                .decide(None, decision)
                .await
        };
        self.presentation.follow(store, prepare.await).await
    }
}

/// Let a waiting call run, and continue its run
#[derive(Args)]
#[command(after_help = "Example:\n  crumb-agents approve d1x4k7m2q9s5t0-8c3f6h")]
pub(super) struct Approve {
    #[command(flatten)]
    verdict: DecisionArgs,
}

impl Approve {
    pub async fn execute(self, store: &StoreOptions) -> Result<Exit, Error> {
        self.verdict.give(true, store).await
    }
}

/// Refuse a waiting call, and continue its run
#[derive(Args)]
#[command(
    after_help = "Example:\n  crumb-agents reject d1x4k7m2q9s5t0-8c3f6h --reason \"Already refunded\""
)]
pub(super) struct Reject {
    #[command(flatten)]
    verdict: DecisionArgs,
}

impl Reject {
    pub async fn execute(self, store: &StoreOptions) -> Result<Exit, Error> {
        self.verdict.give(false, store).await
    }
}

/// Continue a run after a crash, a failure or a limit
#[derive(Args)]
#[command(after_help = "Example:\n  crumb-agents resume d1x4k7m2q9s5t0 --max-turns 20")]
pub(super) struct Resume {
    /// The run, as `runs` lists it
    run: String,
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
    pub async fn execute(self, store: &StoreOptions) -> Result<Exit, Error> {
        let paused = async { ClaimedRun::claim(&store.required().await?, &self.run).await }.await;
        if let Some(done) = paused
            .as_ref()
            .ok()
            .filter(|paused| paused.state.status() == Status::Completed && self.answer.is_none())
        {
            return Ok(self.presentation.finish(
                &self.presentation.terminal(),
                store,
                &done.state.report(),
            ));
        }
        let prepare = async {
            let mut run = paused?
                .with_team_file(self.team.as_deref())?
                .resume(None, self.limits.limits())
                .await?;
            if let Some(answer) = self.answer {
                let question = run.state.question().ok_or_else(|| {
                    Error::usage("this run has asked no question; leave out --answer")
                })?;
                run.decide(&question.id.clone(), engine::answer(answer));
            }
            Ok(run)
        };
        self.presentation.follow(store, prepare.await).await
    }
}
