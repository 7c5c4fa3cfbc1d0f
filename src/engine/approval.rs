//! Decisions on pending calls: approvals, rejections and answers to questions.
//!
//! A decision comes from the host while the run is driven, or later through a [`ClaimedCall`].

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use super::clock::ActiveClock;
use super::resume::{CLAIM_POLL_INTERVAL, CLAIM_TIMEOUT};
use super::{ClaimedRun, Engine, Run, Update, answer, now};
use crate::error::{Cause, Error};
use crate::journal::{Decision, Event, PendingCall, RunId, State, timestamp};
use crate::store::{Filter, Store};
use crate::team::Limits;
use crate::text;

impl Run {
    /// Queues a decision, which is recorded when the run is driven.
    ///
    /// `call` is a [`PendingCall::id`]. If no such call is pending, or a decision on it is queued
    /// already, nothing happens.
    pub fn decide(&mut self, call: &str, decision: Decision) {
        let Some(id) = self.state.find_pending(call) else {
            return;
        };

        let is_on_call =
            |event: &Event| matches!(event, Event::Decided { id: other, .. } if other == id);
        if !self.queued_events.iter().any(is_on_call) {
            self.queued_events.push(Event::Decided {
                id: id.clone(),
                decision,
            });
        }
    }

    /// Queues the rejection of each pending call whose `approval_timeout` has passed.
    pub(super) fn reject_expired(&mut self) {
        for pending in Vec::from_iter(self.state.pending.values().cloned()) {
            if pending.has_expired(now()) {
                self.decide(&pending.id, expiry());
            }
        }
    }

    /// Asks the host about each pending call until one is decided. Returns whether one was.
    pub(super) async fn prompt_for_decision(&mut self) -> bool {
        let active_ms = self.clock.elapsed_ms();

        for (id, pending) in self.state.pending.clone() {
            let decision = if pending.is_question {
                let question = format!("{} asks: {}", pending.agent, pending.reason);
                self.host.prompt_user(&question).await.map(answer)
            } else {
                self.host.decide(&pending).await
            };

            // The time that a person takes does not count towards the timeout.
            self.clock = ActiveClock::starting_at(active_ms);

            let Some(mut decision) = decision else {
                continue;
            };
            if pending.has_expired(now()) {
                decision = expiry();
            }
            if decision.approved
                && let Err(error) = self.check_programs(&pending.id)
            {
                self.host.update(Update::Warning(&error.message));
                continue;
            }

            self.record(Event::Decided { id, decision });
            return true;
        }
        false
    }

    /// Fails if a program behind a pending call is missing or has changed. An approval is for the
    /// program as it was when the call began to wait.
    fn check_programs(&self, call: &str) -> Result<(), Error> {
        let Some(id) = self.state.find_pending(call) else {
            return Ok(());
        };
        let PendingCall { agent, tool, .. } = &self.state.pending[id];
        let team = &self.engine.team;

        let problem = if let Some(program) = team.missing_program(agent, tool) {
            format!("`{tool}` runs {program}, which does not exist")
        } else if let Some(original) = self.state.pending_programs.get(id)
            && team.programs_fingerprint(agent, tool).as_ref() != Some(original)
        {
            format!("the program behind `{tool}` has changed since the call was made")
        } else {
            return Ok(());
        };

        Err(Error::definition(format!(
            "{problem}. Nothing was decided; put it back, or reject the call"
        )))
    }

    /// Resumes a paused run with `message` as the answer to its question. Fails if the run only
    /// waits for approvals.
    pub(super) async fn resume_with_answer(mut self, message: String) -> Result<Self, Error> {
        let Some(question) = self.state.question() else {
            return Err(awaiting_approval_error(&self.state));
        };
        let question_id = question.id.clone();

        let store = self.engine.store.clone();
        let claim = self.journal.claim.take().and_then(Arc::into_inner);
        let mut run = if let (Some(store), Some(claim)) = (store, claim) {
            // A stored run continues under the definition that it started with.
            ClaimedRun::new(self.state, store, claim)
                .resume(Some(&self.engine), Limits::default())
                .await?
        } else {
            self.resume(Limits::default())?
        };

        run.decide(&question_id, answer(message));
        Ok(run)
    }
}

/// A pending call, with the claim on its run.
pub struct ClaimedCall {
    run: ClaimedRun,
    pub pending: PendingCall,
}

impl ClaimedCall {
    /// Claims the run in which `call` is pending, waiting while another process has it.
    ///
    /// Of all who race for one call, one gets it. The others are told that it is decided.
    pub async fn claim(store: &Arc<dyn Store>, call: &str) -> Result<Self, Error> {
        let run_id = PendingCall::run_of(call);
        let started = Instant::now();

        loop {
            let summary = match store.runs(Filter::Run(run_id.clone()), 1).await?.pop() {
                Some(summary) if summary.pending.iter().any(|pending| pending.id == call) => {
                    summary
                }
                _ => return Err(not_pending_error(store, &run_id, call).await),
            };

            if let Some(claim) = store.claim(&summary.lock_key()).await? {
                // The summary was read before the claim, so the call may have been decided since.
                let run = ClaimedRun::load(store, &summary, claim).await?;
                let Some(id) = run.state.find_pending(call) else {
                    return Err(not_pending_error(store, &run_id, call).await);
                };
                let pending = run.state.pending[id].clone();
                return Ok(Self { run, pending });
            }

            if started.elapsed() > CLAIM_TIMEOUT {
                return Err(Error::busy(format!(
                    "the run {run_id} is in use by another process; nothing was decided"
                )));
            }
            tokio::time::sleep(CLAIM_POLL_INTERVAL).await;
        }
    }

    /// Sets where the team file is now, in case its folder has moved.
    pub fn with_team_file(mut self, file: Option<&Path>) -> Result<Self, Error> {
        self.run = self.run.with_team_file(file)?;
        Ok(self)
    }

    /// Returns the error to tell whoever decides, if the call has expired and so will be rejected.
    pub fn expiry_error(&self) -> Option<Error> {
        let expires = timestamp(self.pending.expires?);
        let message = format!(
            "{} expired at {expires}, so it is rejected",
            self.pending.id
        );
        self.pending
            .has_expired(now())
            .then(|| Error::busy(message))
    }

    /// Resumes the run with `decision` queued, unless the call has expired. See
    /// [`ClaimedRun::resume`] for `current`.
    pub async fn decide(
        self,
        current: Option<&Arc<Engine>>,
        decision: Decision,
    ) -> Result<Run, Error> {
        if !decision.changes.is_empty() && (self.pending.is_question || !decision.approved) {
            return Err(Error::usage(
                "only the approval of a call can change its arguments",
            ));
        }
        if self.pending.is_question && decision.approved && decision.reason.is_none() {
            let cause = Cause::QuestionNeedsAnswer(self.run.state.start.run.to_string());
            return Err(Error::usage("that is a question, which needs an answer").caused_by(cause));
        }

        let mut run = self.run.resume(current, Limits::default()).await?;
        if decision.approved {
            run.check_programs(&self.pending.id)?;
        }
        run.decide(&self.pending.id, decision);
        Ok(run)
    }
}

/// Returns the decision on a call that nobody decided in time.
fn expiry() -> Decision {
    Decision {
        approved: false,
        reason: Some("Nobody decided in time.".into()),
        by: "its timeout".into(),
        time: now(),
        ..Decision::default()
    }
}

/// Builds the error for a new message to a session that waits for approvals.
fn awaiting_approval_error(state: &State) -> Error {
    let mut calls = String::new();
    for call in state.pending.values() {
        let args = text::excerpt(&call.args.to_string(), 200);
        calls += &format!("\n  {}  {} {args}", call.id, call.tool);
    }

    Error::usage(format!(
        "this session is paused, and takes no new message until each of these is approved or \
         rejected:{calls}"
    ))
    .caused_by(Cause::SessionPaused)
}

/// Builds the error for a call that is not pending. It says who decided the call, if anyone did.
async fn not_pending_error(store: &Arc<dyn Store>, run_id: &RunId, call: &str) -> Error {
    let entries = store.entries(Filter::Run(run_id.clone())).await;
    let state = State::of(entries.unwrap_or_default());

    let Some(decision) = state.decision_on(call) else {
        return Error::usage(format!("no call `{call}` is waiting in this store"))
            .caused_by(Cause::NoSuchCall);
    };

    let verb = if decision.approved {
        "approved"
    } else {
        "rejected"
    };
    let time = timestamp(decision.time);
    Error::usage(format!(
        "{call} was already {verb} by {} at {time}",
        decision.by
    ))
}
