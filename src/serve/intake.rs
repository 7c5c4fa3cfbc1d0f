//! Turns a caller's message, or a decision of staff, into a run that is being driven.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;

use super::service::{POLL_INTERVAL, Service};
use super::submission::{Accepted, Refusal, Submission};
use crate::engine::{ClaimedCall, Host, Run, RunRequest};
use crate::error::{Cause, Error, ErrorKind};
use crate::journal::{Decision, PendingCall, Report, RunId};

/// How long a message waits for its session. The last run may have answered a moment before
/// another replica sees its claim released.
const SESSION_TIMEOUT: Duration = Duration::from_millis(500);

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
        let mut run = self.start(submission).await?;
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
            return Ok(Accepted {
                run: id,
                report: std::future::ready(Ok(report)).boxed(),
            });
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

    async fn start(&self, mut submission: Submission) -> Result<Run, Refusal> {
        self.check(&submission)?;
        submission.vars.extend(self.vars.clone());

        let since = Instant::now();
        loop {
            let error = match self.engine.start(run_request(submission.clone())).await {
                Ok(run) => return Ok(run),
                Err(error) => error,
            };

            // The engine's own message names the waiting calls' arguments, which are for staff.
            if error.cause == Some(Cause::SessionPaused) {
                return Err(Refusal::Paused);
            }
            if error.kind != ErrorKind::Busy || since.elapsed() >= SESSION_TIMEOUT {
                return Err(error.into());
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    fn check(&self, submission: &Submission) -> Result<(), Error> {
        if let Some(fixed) = submission
            .vars
            .keys()
            .find(|name| self.vars.contains_key(*name))
        {
            return Err(Error::usage(format!(
                "the server sets the var `{fixed}` itself; leave it out"
            )));
        }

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
        let run = claimed.decide(Some(&self.engine), decision).await?;
        Ok(self.launch(run, None, permit).report.await?)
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
        served: true,
        ..RunRequest::default()
    }
}
