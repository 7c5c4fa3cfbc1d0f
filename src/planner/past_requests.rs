//! Past requests, rebuilt: the planner is asked again at each point where a reply was recorded.

use super::{Effect, ModelRequest, PlanCache, plan};
use crate::journal::{Detail, Entry, Event, Reply, State, Status};
use crate::team::Team;

/// A request of the last run in a journal.
pub struct PastRequest<'a> {
    /// The index of its step.
    pub step: usize,
    pub ask: &'a ModelRequest<'a>,
    /// Nothing, if the model failed, or if a guardrail never let its words through.
    pub reply: Option<&'a Reply>,
}

/// Where the last run begins in a session's entries.
pub fn last_run_at(entries: &[Entry]) -> usize {
    entries
        .iter()
        .rposition(|entry| matches!(entry.1, Event::Started(_)))
        .unwrap_or(0)
}

/// Visits each request that can be shown. A guardrail's own request holds what it blocked, so it may not be.
pub fn past_requests(team: &Team, entries: &[Entry], mut visit: impl FnMut(PastRequest)) {
    let last_run = last_run_at(entries);
    let (mut state, end) = (
        State::of(entries[..last_run].iter().cloned()),
        State::of(entries[last_run..].iter().cloned()),
    );
    let any_tripped = end
        .steps
        .iter()
        .any(|step| matches!(step.detail, Detail::Guardrail { tripped: true, .. }));
    // A nested agent's answer may be the very one that was blocked.
    let is_blocked = end.status() == Status::Blocked;
    let mut cache = PlanCache::default();
    for entry in &entries[last_run..] {
        if matches!(entry.1, Event::Resumed { .. }) {
            cache = PlanCache::default();
        }
        let request = match &entry.1 {
            Event::Replied { id, reply, .. } | Event::Summarised { id, reply, .. } => {
                Some((id, Some(reply)))
            }
            Event::Faulted { id, .. } => Some((id, None)),
            _ => None,
        };
        if let Some((id, reply)) = request.filter(|(id, _)| !(any_tripped && id.is_in_guardrail()))
            && let Some(Effect::ModelRequest(ask)) = plan(team, &state, &mut cache)
                .effects
                .iter()
                .find(|effect| matches!(effect, Effect::ModelRequest(ask) if ask.id == *id))
        {
            let is_guarded = !ask.prompt.agent.checks.output_guardrails.is_empty()
                || (ask.frame.is_root() && !team.checks.output_guardrails.is_empty());
            let has_passed = end
                .frame_of(id)
                .is_some_and(|(_, frame)| matches!(frame.result, Some(Ok(_))));
            visit(PastRequest {
                step: state.steps.len(),
                ask,
                reply: reply.filter(|reply| {
                    (!is_guarded || has_passed) && !(is_blocked && reply.message.calls.is_empty())
                }),
            });
        }
        state.apply(entry.clone());
    }
}
