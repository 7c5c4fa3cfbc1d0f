//! Work outside the runner: attempts, retries, unknown outcomes, and asking a person.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::{Effect, Halt, Planned, Planner};
use crate::journal::state::Attempt;
use crate::journal::{Decision, Event, Id, Outcome, Output, PendingCall, ToolStatus};
use crate::team::{
    Action, ActionKind, Agent, BuiltInTool, DEFAULT_TIMEOUT, Permissions, Scope, ServerId, Team,
    ValueTemplate, as_text,
};
use crate::text;

/// What a hook, guardrail or filter may print. It is parsed, so it cannot be shortened.
pub(super) const MAX_CHECK_OUTPUT: usize = 64 << 20;

pub(super) const HOLDS_REDACTED: &str = "it was not run, because its input holds `[redacted]` where a secret was taken out. \
    Leave that part out. To give a tool a secret, the team file must pass it in `env` or a header.";

/// One attempt at outside work.
#[derive(Clone)]
pub struct Job {
    pub id: Id,
    pub work: Work,
    pub scope: Scope,
    /// The JSON that it gets.
    pub input: Arc<Value>,
    pub max_output: usize,
    /// The run and the call, which stay the same in every attempt.
    origin: (String, Id),
    /// The idempotency key of a call that another program makes through us.
    pub given_key: Option<String>,
    /// 0 for the first attempt.
    pub attempt: u64,
    /// Whether it may run twice, and whether it will be tried again if it fails.
    pub idempotent: bool,
    pub may_retry: bool,
    /// The mark of an interrupted attempt, whose processes must be gone first.
    pub replaces: Option<String>,
}

#[derive(Clone)]
pub enum Work {
    Action(Arc<Action>),
    Served {
        server: ServerId,
        tool: String,
    },
    Prompt {
        server: ServerId,
        name: String,
    },
    /// Finds out whether a built-in tool may run, and changes nothing.
    Assess(BuiltInTool, Arc<Permissions>),
    BuiltIn(BuiltInTool, Arc<Permissions>),
}

impl Job {
    pub fn idempotency_key(&self) -> String {
        self.given_key
            .clone()
            .unwrap_or_else(|| text::digest([&self.origin.0, self.origin.1.as_str()], 32))
    }

    /// The server or worker that does it, if one does.
    pub fn server(&self) -> Option<ServerId> {
        match &self.work {
            Work::Served { server, .. } | Work::Prompt { server, .. } => Some(*server),
            Work::Assess(..) | Work::BuiltIn(..) => None,
            Work::Action(action) => {
                if let ActionKind::Python { worker, .. } = action.kind {
                    Some(worker)
                } else {
                    None
                }
            }
        }
    }

    pub fn timeout(&self, team: &Team) -> Duration {
        match &self.work {
            Work::Served { server, .. } | Work::Prompt { server, .. } => {
                team.servers[server.0].timeout
            }
            Work::Action(action) => action.timeout,
            Work::Assess(..) | Work::BuiltIn(..) => DEFAULT_TIMEOUT,
        }
    }

    /// Whether it is the run's very first call itself, and not a hook around it or a call inside it.
    pub fn is_first_call(&self) -> bool {
        self.origin.1 == Id::root().nth("t", 1).nth("c", 0)
    }

    /// The outcome of a template, which needs nothing from outside.
    fn rendered(&self) -> Option<Outcome> {
        let Work::Action(action) = &self.work else {
            return None;
        };
        let ActionKind::Template(template) = &action.kind else {
            return None;
        };
        Some(self.render(template))
    }

    pub fn render(&self, template: &ValueTemplate) -> Outcome {
        match template.value(&self.scope) {
            Ok(value) => Outcome::Done(Output::new(ToolStatus::Succeeded, as_text(value))),
            Err(why) => Outcome::PermanentError(why),
        }
    }
}

/// What a person is asked about.
#[derive(Clone, Copy)]
pub(super) struct Subject<'s> {
    pub agent: &'s Agent,
    pub name: &'s str,
    pub args: &'s Arc<Value>,
}

/// When a job may be attempted again.
#[derive(Clone, Copy, Default)]
pub(super) struct Repeat<'s> {
    pub retries: u64,
    /// Set if it is not idempotent: after an unknown outcome only a person can have it run again.
    pub unless_approved: Option<Subject<'s>>,
}

impl<'a> Planner<'a> {
    pub(super) fn job(
        &self,
        id: &Id,
        work: Work,
        scope: Scope,
        input: Arc<Value>,
        max_output: usize,
    ) -> Job {
        let data = if let Work::Action(action) = &work {
            action.data.as_ref()
        } else {
            None
        };
        let scope = scope.with_value("data", data);
        Job {
            id: id.clone(),
            work,
            scope,
            input,
            max_output,
            origin: (self.state.start.run.clone(), id.clone()),
            given_key: None,
            attempt: 0,
            idempotent: false,
            may_retry: false,
            replaces: None,
        }
    }

    /// The job of an action that sees each field of `input` by name.
    pub(super) fn job_with_names(&self, id: &Id, action: &Arc<Action>, input: Value) -> Job {
        self.job(
            id,
            Work::Action(action.clone()),
            self.scope().with_fields(&input),
            input.into(),
            MAX_CHECK_OUTPUT,
        )
    }

    /// Runs a hook, guardrail, filter or the like: an action that is safe to run again.
    pub(super) fn consult(
        &mut self,
        id: &Id,
        action: &Arc<Action>,
        input: Value,
    ) -> Planned<Result<Arc<str>, String>> {
        let job = self.job_with_names(id, action, input);
        self.perform(job, Repeat::default()).map(into_result)
    }

    /// Gives the job's output, whose text is the bare error if it did not succeed.
    pub(super) fn perform(&mut self, mut job: Job, repeat: Repeat) -> Planned<Output> {
        let Repeat {
            mut retries,
            unless_approved,
        } = repeat;
        let (id, rendered) = (job.id.clone(), job.rendered());
        loop {
            (job.id, job.idempotent, job.may_retry) = (
                id.nth("a", job.attempt),
                unless_approved.is_none(),
                retries > 0,
            );
            let attempt = self.state.attempts.get(&job.id);
            let outcome = match (&rendered, attempt) {
                (Some(outcome), _) => outcome,
                (None, Some(attempt)) => attempt.outcome.as_ref().ok_or(Halt::Wait)?,
                (None, None) => return self.wait_for(Effect::Perform(job)),
            };
            job.replaces = None;
            match outcome {
                Outcome::Done(output) => return Ok(output.clone()),
                Outcome::TransientError(_) if retries > 0 => retries -= 1,
                Outcome::Unknown(_) if retries > 0 && unless_approved.is_none() => retries -= 1,
                Outcome::TransientError(why) | Outcome::PermanentError(why) => {
                    return Ok(Output::new(ToolStatus::Failed, why.as_str()));
                }
                Outcome::Unknown(why) if unless_approved.is_none() => {
                    return Ok(Output::new(ToolStatus::Failed, why.as_str()));
                }
                Outcome::Unknown(why) => {
                    return Ok(Output::new(
                        ToolStatus::Unknown,
                        format!("{why}. It may or may not have taken effect."),
                    ));
                }
                Outcome::Interrupted => {
                    const REASON: &str =
                        "it was interrupted and its outcome is unknown: approve to run it again";
                    if let Some(subject) = unless_approved
                        && let Err(rejection) =
                            self.approval(&job.id.part("again"), subject, REASON)?
                    {
                        let why = format!(
                            "the call was interrupted, and may or may not have taken effect. It was not run again. {rejection}"
                        );
                        return Ok(Output::new(ToolStatus::Unknown, why));
                    }
                    job.replaces = attempt
                        .map(|attempt| attempt.process_tag.clone())
                        .filter(|process_tag| !process_tag.is_empty());
                }
            }
            job.attempt += 1;
        }
    }

    /// Records the result of the call `id`, by reference if the journal has it already.
    pub(super) fn record_result<T>(&mut self, id: Id, index: usize, output: Output) -> Planned<T> {
        let attempts =
            (0..).map_while(|number| self.state.attempts.get_key_value(&id.nth("a", number)));
        match attempts.last() {
            Some((
                attempt,
                Attempt {
                    outcome: Some(Outcome::Done(done)),
                    ..
                },
            )) if Arc::ptr_eq(&done.text, &output.text) => self.record(Event::ReturnedUnchanged {
                id,
                index,
                attempt: attempt.clone(),
            }),
            _ => self.record(Event::Returned { id, index, output }),
        }
    }

    /// Whether redaction may have changed `input`. A tool would then act on wrong data, so it must not run.
    pub(super) fn is_redacted(&self, input: &impl Serialize) -> bool {
        self.state.may_hold_redactions
            && serde_json::to_string(input).is_ok_and(|json| json.contains(text::REDACTED))
    }

    /// Waits for a person. If they say no, gives what to tell the model.
    pub(super) fn approval(
        &mut self,
        id: &Id,
        subject: Subject,
        reason: &str,
    ) -> Planned<Result<(), String>> {
        let decision = self.decision(id, subject, reason, false)?;
        let reason = decision
            .reason
            .iter()
            .find(|reason| !reason.is_empty())
            .map(|reason| format!(" Reason: {reason}"))
            .unwrap_or_default();
        Ok(if decision.approved {
            Ok(())
        } else {
            Err(format!("Tool execution was not approved.{reason}"))
        })
    }

    pub(super) fn decision(
        &mut self,
        id: &Id,
        subject: Subject,
        reason: &str,
        is_question: bool,
    ) -> Planned<&'a Decision> {
        if let Some(decision) = self.state.decisions.get(id) {
            return Ok(decision);
        }
        if self.state.pending.contains_key(id) {
            return Err(Halt::Wait);
        }
        let pending = PendingCall {
            id: self.state.pending_name(id),
            agent: subject.agent.name.clone(),
            tool: subject.name.into(),
            args: subject.args.clone(),
            reason: reason.into(),
            is_question,
        };
        self.record(Event::ApprovalRequested {
            id: id.clone(),
            pending,
            programs: None,
        })
    }
}

pub(super) fn into_result(output: Output) -> Result<Arc<str>, String> {
    if output.status.is_error() {
        Err(output.text.to_string())
    } else {
        Ok(output.text)
    }
}
