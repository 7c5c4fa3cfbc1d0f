//! Taking a job to its output: attempts, retries, interruptions and unknown outcomes.

use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use super::approval::{ApprovalSubject, ApprovalVerdict};
use super::{Effect, Halt, Job, Planned, Planner};
use crate::journal::{Event, Id, Message, Outcome, Output, Segment, ToolStatus};
use crate::team::Action;
use crate::text;

/// The error for work that is refused because redaction may have changed its input.
pub(super) const REDACTED_INPUT: &str = "it was not run, because its input holds `[redacted]` \
    where a secret was taken out. Leave that part out. To give a tool a secret, the team file \
    must pass it in `env` or a header.";

/// The reason why an interrupted job that is not idempotent needs approval.
const INTERRUPTED: &str = "it was interrupted and its outcome is unknown: approve to run it again";

/// The rules for attempting a job again. The default is an idempotent job with no retries.
#[derive(Clone, Copy, Default)]
pub(super) struct RetryPolicy<'s> {
    /// How many more attempts may follow failed ones.
    pub retries: u64,
    /// The call that a person must approve before an interrupted attempt is run again, or None if
    /// the job is idempotent.
    pub rerun_approval: Option<ApprovalSubject<'s>>,
}

/// How an idempotent job has ended.
pub(super) enum JobResult {
    /// It succeeded with this output.
    Succeeded(Arc<str>),
    /// It failed for this reason.
    Failed(String),
}

impl Planner<'_> {
    /// Runs a hook, guardrail, filter or the like: an action that is safe to run again.
    pub(super) fn run_idempotent_action(
        &mut self,
        id: &Id,
        action: &Arc<Action>,
        input: Value,
    ) -> Planned<JobResult> {
        let job = self.job_with_fields(id, action, input);
        self.perform_idempotent(job)
    }

    /// Like [`Self::run_idempotent_action`], and the action also gets `view` as `messages`.
    pub(super) fn run_action_on_messages(
        &mut self,
        id: &Id,
        action: &Arc<Action>,
        input: Value,
        view: &[Message],
    ) -> Planned<JobResult> {
        let job = self.job_with_fields(id, action, input).with_messages(view);
        self.perform_idempotent(job)
    }

    /// Performs a job that is safe to run again, with no retries.
    pub(super) fn perform_idempotent(&mut self, job: Job) -> Planned<JobResult> {
        let output = self.perform(job, RetryPolicy::default())?;
        if output.status.is_error() {
            Ok(JobResult::Failed(output.text.to_string()))
        } else if output.changes.is_some() {
            let reason = "it changed the state, which only a tool, a step or `on_handoff` may do";
            Ok(JobResult::Failed(reason.into()))
        } else {
            Ok(JobResult::Succeeded(output.text))
        }
    }

    /// Walks the job's recorded attempts, and emits the next one if it is due.
    ///
    /// Returns the job's output, whose text is the bare error if it did not succeed.
    pub(super) fn perform(&mut self, mut job: Job, policy: RetryPolicy) -> Planned<Output> {
        let call_id = job.id.clone();
        let template_outcome = job.template_outcome();
        let mut retries_left = policy.retries;
        job.idempotent = policy.rerun_approval.is_none();

        loop {
            job.id = Segment::attempt(job.attempt).under(&call_id);
            job.may_retry = retries_left > 0;

            let attempt = self.state.attempts.get(&job.id);
            let outcome = match (&template_outcome, attempt) {
                (Some(outcome), _) => outcome,
                (None, Some(attempt)) => attempt.outcome.as_ref().ok_or(Halt::Wait)?,
                (None, None) => return self.wait_for(Effect::Perform(job)),
            };

            job.interrupted_process_tag = None;
            match outcome {
                Outcome::Done(output) => return Ok(output.clone()),
                Outcome::TransientError(_) if job.may_retry => retries_left -= 1,
                Outcome::Unknown(_) if job.may_retry && job.idempotent => retries_left -= 1,
                Outcome::TransientError(reason) | Outcome::PermanentError(reason) => {
                    return Ok(Output::new(ToolStatus::Failed, reason.as_str()));
                }
                Outcome::Unknown(reason) if job.idempotent => {
                    return Ok(Output::new(ToolStatus::Failed, reason.as_str()));
                }
                Outcome::Unknown(reason) => {
                    let message = format!("{reason}. It may or may not have taken effect.");
                    return Ok(Output::new(ToolStatus::Unknown, message));
                }
                Outcome::Interrupted => {
                    if let Some(subject) = policy.rerun_approval
                        && let ApprovalVerdict::Rejected(rejection) = self.await_approval(
                            &Segment::rerun_approval().under(&job.id),
                            subject,
                            INTERRUPTED,
                        )?
                    {
                        let message = format!(
                            "the call was interrupted, and may or may not have taken effect. \
                             It was not run again. {rejection}"
                        );
                        return Ok(Output::new(ToolStatus::Unknown, message));
                    }
                    if let Some(attempt) = attempt
                        && let Some(tag) = &attempt.process_tag
                    {
                        job.interrupted_process_tag = Some(tag.clone());
                    }
                }
            }
            job.attempt += 1;
        }
    }

    /// Records the result of the call `id`, by reference to its last attempt if the journal has
    /// the text already. `index` is the call's position in its reply.
    pub(super) fn record_result<T>(&mut self, id: Id, index: usize, output: Output) -> Planned<T> {
        let attempts = &self.state.attempts;
        let last_attempt = (0..)
            .map_while(|number| attempts.get_key_value(&Segment::attempt(number).under(&id)))
            .last();

        if let Some((attempt_id, attempt)) = last_attempt
            && let Some(Outcome::Done(recorded)) = &attempt.outcome
            && Arc::ptr_eq(&recorded.text, &output.text)
            && output.note.is_none()
        {
            return self.record(Event::ReturnedUnchanged {
                id,
                index,
                attempt: attempt_id.clone(),
            });
        }
        self.record(Event::Returned { id, index, output })
    }

    /// Returns whether redaction may have changed `input`. A tool would then act on wrong data, so
    /// it must not run.
    pub(super) fn is_redacted(&self, input: &impl Serialize) -> bool {
        self.state.may_hold_redactions
            && serde_json::to_string(input).is_ok_and(|json| json.contains(text::REDACTED))
    }
}
