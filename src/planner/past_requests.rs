//! Rebuilds a run's model requests, by planning again at each point where a reply was recorded.

use super::{Effect, ModelRequest, PlanCache, PlanSettings, plan};
use crate::journal::{Detail, Entry, Event, Id, Reply, State, Status};
use crate::team::Team;

/// A request of the last run in a journal.
pub struct PastRequest<'a> {
    /// The index of its step.
    pub step: usize,
    /// The request, as the planner rebuilds it.
    pub request: &'a ModelRequest<'a>,
    /// The reply, or None if the model failed or a guardrail never let its text through.
    pub reply: Option<&'a Reply>,
}

/// Returns the index at which the last run begins in a session's entries.
pub fn last_run_at(entries: &[Entry]) -> usize {
    entries
        .iter()
        .rposition(|entry| matches!(entry.1, Event::Started(_)))
        .unwrap_or(0)
}

/// Visits each request of the last run that may be shown.
///
/// Once a guardrail has tripped, guardrails' own requests are skipped: they hold what was blocked.
pub fn past_requests(team: &Team, entries: &[Entry], mut visit: impl FnMut(PastRequest)) {
    let (earlier_runs, last_run) = entries.split_at(last_run_at(entries));
    let mut state = State::of(earlier_runs.iter().cloned());
    let final_state = State::of(last_run.iter().cloned());

    let any_tripped = final_state
        .steps
        .iter()
        .any(|step| matches!(step.detail, Detail::Guardrail { tripped: true, .. }));
    let is_blocked = final_state.status() == Status::Blocked;

    let mut cache = PlanCache::default();
    for entry in last_run {
        if matches!(entry.1, Event::Resumed { .. }) {
            cache = PlanCache::default();
        }

        if let Some((id, reply)) = ended_request(&entry.1)
            && !(any_tripped && id.is_in_guardrail())
            && let Some(request) = find_request(
                &plan(team, &state, PlanSettings::default(), &mut cache).effects,
                id,
            )
        {
            let has_passed = has_passed_guardrails(team, request, &final_state);
            let reply = reply.filter(|reply| {
                // A nested agent's answer may be the very one that was blocked.
                let may_be_blocked_answer = is_blocked && reply.message.calls.is_empty();
                has_passed && !may_be_blocked_answer
            });
            visit(PastRequest {
                step: state.steps.len(),
                request,
                reply,
            });
        }

        state.fold(entry.clone());
    }
}

/// Returns the id of the request that `event` ends, with its reply unless the model failed.
fn ended_request(event: &Event) -> Option<(&Id, Option<&Reply>)> {
    match event {
        Event::Replied { id, reply, .. } | Event::Summarised { id, reply, .. } => {
            Some((id, Some(reply)))
        }
        Event::ModelFailed { id, .. } => Some((id, None)),
        _ => None,
    }
}

fn find_request<'e, 'a>(effects: &'e [Effect<'a>], id: &Id) -> Option<&'e ModelRequest<'a>> {
    effects.iter().find_map(|effect| match effect {
        Effect::ModelRequest(request) if request.id == *id => Some(request),
        _ => None,
    })
}

/// Returns whether no output guardrail covers the request, or its frame ended with an answer.
fn has_passed_guardrails(team: &Team, request: &ModelRequest, final_state: &State) -> bool {
    let is_guarded = !request.prompt.agent.checks.output_guardrails.is_empty()
        || (request.frame.is_root() && !team.checks.output_guardrails.is_empty());
    let has_answered = final_state
        .frames
        .get(&request.frame)
        .is_some_and(|frame| matches!(frame.result, Some(Ok(_))));
    !is_guarded || has_answered
}
