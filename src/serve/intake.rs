//! Turns a caller's message, or a decision of staff, into a run that is being driven.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use serde_json::{Map, Value};

use super::service::{POLL_INTERVAL, Service};
use super::submission::{Accepted, Refusal, Submission};
use crate::engine::{ClaimedCall, Host, Run, RunRequest};
use crate::error::{Cause, Error, ErrorKind};
use crate::journal::{Decision, PendingCall, Report, RunId};

/// How long a message waits for its session. The last run may have answered a moment before
/// another replica sees its claim released.
const SESSION_TIMEOUT: Duration = Duration::from_millis(500);
/// How long a message from a chat waits for the run before it.
const CHAT_TIMEOUT: Duration = Duration::from_secs(120);

/// What became of a message that was taken in.
enum Started {
    Run(Box<Run>),
    /// The run with this id keeps it for later.
    Held(RunId),
}

impl Service {
    /// Accepts a message, and waits for its run to end.
    pub(super) async fn run_to_end(
        self: &Arc<Self>,
        submission: Submission,
    ) -> Result<Report, Refusal> {
        let accepted = self.accept(submission, None).await?;
        Ok(accepted.report.await?)
    }

    /// Starts a run for a message, or finds the run of the request that it repeats.
    ///
    /// A `watcher` learns the run's id before its end, so with one the run is stored on return.
    pub(super) async fn accept(
        self: &Arc<Self>,
        submission: Submission,
        watcher: Option<Arc<dyn Host>>,
    ) -> Result<Accepted, Refusal> {
        let service = self.clone();

        // In a task of its own, this is not left half done when the caller hangs up.
        let task = self.tasks.spawn(async move {
            let attempt = submission.attempt.clone();
            let accepted = service.join_or_start(submission, watcher).await;

            if accepted.is_err()
                && let Some(attempt) = attempt
            {
                service.remember_refusal(&attempt).await;
            }
            accepted
        });
        task.await.map_err(|_| Refusal::Stopping)?
    }

    async fn join_or_start(
        self: &Arc<Self>,
        mut submission: Submission,
        watcher: Option<Arc<dyn Host>>,
    ) -> Result<Accepted, Refusal> {
        let permit = self.permit()?;
        let key = self.claim_key(&submission).await?;
        if let Some(key) = &key
            && let Some(run) = self.earlier_run(key, submission.session.as_deref()).await?
        {
            return Ok(self.join(run));
        }

        let client = self.claim_client(&mut submission).await?;
        let mut run = match self.start(submission).await? {
            Started::Run(run) => *run,
            Started::Held(run) => {
                if let Some(key) = &key {
                    self.remember_key(key, &run).await?;
                }
                let report = self.stored_state(&run).await?.report();
                return Ok(Accepted::ended(run, report));
            }
        };
        let id = run.state.start.run.clone();
        if let Some(client) = client {
            self.remember_client(client, &id).await?;
        }
        if let Some(key) = &key {
            self.remember_key(key, &id).await?;
        }

        let committed = run.committed();
        if (key.is_some() || watcher.is_some())
            && let Err(error) = run.commit().await
        {
            drop(key);
            drop(permit);
            let last_known = run.state.report();
            let start = run.state.start.clone();
            // Release the claim, so that recovery can take the run up.
            drop(run);

            let report = self
                .after_store_failure(&start, last_known, committed, error)
                .await?;
            return Ok(Accepted::ended(id, report));
        }
        Ok(self.launch(run, watcher, permit))
    }

    /// Waits for an earlier request's run. That holds no permit, as recovery may need one for the run.
    fn join(self: &Arc<Self>, run: RunId) -> Accepted {
        let service = self.clone();
        Accepted {
            run: run.clone(),
            report: async move { service.outcome(&run).await }.boxed(),
        }
    }

    async fn start(self: &Arc<Self>, mut submission: Submission) -> Result<Started, Refusal> {
        self.check(&submission)?;
        let chat = submission.session.clone().zip(submission.chat_arrival);
        if let Some((session, _)) = &chat {
            submission.vars = self.kept_vars(session).await?;
        }
        submission.vars.extend(self.vars.clone());

        let timeout = if chat.is_some() {
            CHAT_TIMEOUT
        } else {
            SESSION_TIMEOUT
        };
        let since = Instant::now();
        loop {
            if let Some((session, arrived)) = &chat
                && let Some(run) = self.hold_if_paused(session, &submission, *arrived).await?
            {
                return Ok(Started::Held(run));
            }

            let error = match self.engine.start(run_request(submission.clone())).await {
                Ok(run) => return Ok(Started::Run(run.into())),
                Err(error) => error,
            };

            // The engine's own message names the waiting calls' arguments, which are for staff.
            let is_paused = error.cause == Some(Cause::SessionPaused);
            let may_pass = error.kind == ErrorKind::Busy || (is_paused && chat.is_some());
            if !may_pass || since.elapsed() >= timeout || self.stopping.is_cancelled() {
                return Err(if is_paused {
                    Refusal::Paused
                } else {
                    error.into()
                });
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Fails if a caller gives a var that the server sets itself.
    pub(super) fn check_vars_are_free(&self, vars: &Map<String, Value>) -> Result<(), Error> {
        match vars.keys().find(|name| self.vars.contains_key(*name)) {
            Some(fixed) => Err(Error::usage(format!(
                "the server sets the var `{fixed}` itself; leave it out"
            ))),
            None => Ok(()),
        }
    }

    fn check(&self, submission: &Submission) -> Result<(), Error> {
        self.check_vars_are_free(&submission.vars)?;

        let session = submission.session.as_deref();
        if session.is_some_and(|name| name.trim().is_empty()) {
            return Err(Error::usage(
                "the session's name is empty; name one, or leave it out",
            ));
        }
        Ok(())
    }

    /// Records a decision on a waiting call, and waits for its run to stop again.
    pub(super) async fn decide(
        self: &Arc<Self>,
        call: &str,
        decision: Decision,
    ) -> Result<Report, Refusal> {
        let permit = self.permit()?;
        let run = PendingCall::run_of(call);
        let pending = self.summary(&run).await?.pending;

        let is_question = pending
            .iter()
            .any(|pending| pending.id == call && pending.is_question);
        if is_question && decision.approved && decision.reason.is_none() {
            return Err(Error::usage("that is a question; give its answer as the `reason`").into());
        }

        let claimed = ClaimedCall::claim(&self.store, call).await?;
        let expiry = claimed.expiry_error();
        let run = claimed.decide(Some(&self.engine), decision).await?;
        let report = self.launch(run, None, permit).report.await?;

        match expiry.or_else(|| report.refused_edit()) {
            Some(error) => Err(error.into()),
            None => Ok(report),
        }
    }
}

fn run_request(submission: Submission) -> RunRequest {
    RunRequest {
        message: submission.message.into(),
        session: submission.session,
        vars: submission.vars,
        history: submission.history,
        agent: submission.agent,
        lacks_earlier_calls: submission.lacks_earlier_calls,
        arrived: submission.chat_arrival,
        served: true,
        ..RunRequest::default()
    }
}
