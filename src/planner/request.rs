//! Asks a model for the next turn, within the run's limits.

use std::fmt::Display;
use std::sync::Arc;

use indexmap::IndexSet;

use super::context::FrameContext;
use super::repeats;
use super::route::route_id;
use super::{Budget, Effect, Halt, ModelRequest, Planned, Planner};
use crate::error::{Cause, Error, ErrorKind, Limit};
use crate::journal::{Message, Segment, UserMessage};
use crate::team::{Billed, Limits, Model, Tool, ToolKind};
use crate::text;

impl<'a> Planner<'a> {
    /// Emits the request for the frame's next turn, or for a summary if one must come first.
    pub(super) fn ask_model<T>(&mut self, context: FrameContext<'a>) -> Planned<T> {
        let mut request = self.next_request(context)?;
        if repeats::is_stuck_again(context) {
            request.view = repeats::view_without_calls(context).into();
            // No revision of the frame has these messages, so none of its cached ones is used.
            request.revision = u64::MAX - context.frame.turns;
            request.last_prompt_size = None;
        }
        self.wait_for(Effect::ModelRequest(request))
    }

    /// Emits the frame's first request early, while its `message` still waits for a guardrail.
    ///
    /// Whatever stands in the way comes up again once the message has passed, and is left for then.
    pub(super) fn prefetch(&mut self, context: FrameContext<'a>, message: &Arc<UserMessage>) {
        if !self.settings.prefetches
            || self.state.takeover.is_some()
            || self.is_summary_due(context)
        {
            return;
        }

        let mut view = context.frame.view.clone();
        view.push(Message::User(message.clone()));
        let Some((asking, view)) = self.first_to_ask(context, &message.text, view) else {
            return;
        };

        let agent = asking.agent;
        let is_hosted = |tool: &Arc<Tool>| matches!(tool.kind, ToolKind::Hosted(_));
        let runs_tools = !agent.steps.is_empty()
            || agent.tools.iter().any(is_hosted)
            || agent
                .instruction_actions()
                .any(|action| action.may_have_side_effects());
        if runs_tools || agent.is_human || self.is_summary_due(asking) {
            return;
        }

        if let Ok(mut request) = self.next_request(asking) {
            request.view = view.into();
            // The route may yet change, so the encoded messages are cached apart from the frame's.
            if agent.id != context.agent.id {
                request.frame = route_id(context);
                request.last_prompt_size = None;
            }
            self.effects.push(Effect::Prefetch(request));
        }
    }

    /// Builds the request for the frame's next turn, and counts it against the limits.
    fn next_request(&mut self, context: FrameContext<'a>) -> Planned<ModelRequest<'a>> {
        let FrameContext { id, frame, .. } = context;
        let errors = || {
            frame
                .model_errors
                .iter()
                .map(|(_, model_error)| &model_error.error)
        };
        if let Some(error) = errors().find(|error| error.kind == ErrorKind::Script) {
            return Err(Halt::Abort(error.clone()));
        }

        self.check_turns(context)?;
        self.summarise_if_needed(context)?;
        let Some(model) = self.usable_model(context) else {
            // A request is not retried once the budget is spent, so that may be the real cause.
            self.check_budget()?;

            let reasons: IndexSet<_> = errors().map(|error| error.message.as_str()).collect();
            let message = Vec::from_iter(reasons).join("\n");
            return Err(Halt::Fail(Error::provider(message)));
        };
        let prompt = self.prompt(context)?;
        self.reserve_request()?;

        let is_guarded = self.has_output_guardrails(context);
        let streams =
            id.is_root() && !is_guarded && prompt.output.is_none() && !context.agent.must_hand_off;

        // The size of the last request says nothing about this one if its instructions may shrink.
        let has_fixed_instructions =
            self.team.state.is_empty() && context.agent.instruction_actions().next().is_none();
        let last_prompt_size = if has_fixed_instructions {
            frame.last_prompt_size.as_ref()
        } else {
            None
        };

        Ok(ModelRequest {
            id: Segment::turn(frame.turns + 1).under(id),
            frame: id.clone(),
            model,
            prompt,
            view: frame.view.as_slice().into(),
            revision: frame.revision,
            streams,
            shows_text: !is_guarded && !id.is_in_guardrail(),
            last_prompt_size,
            messages_to_summarise: None,
            budget: self.budget(),
        })
    }

    /// Returns the first of the agent's models that has not failed in this frame.
    pub(super) fn usable_model(&self, context: FrameContext<'a>) -> Option<&'a Arc<Model>> {
        let has_failed = |model: &Model| {
            let mut failures = context.frame.model_errors.iter();
            failures.any(|(label, _)| *label == model.label())
        };
        context.agent.models.iter().find(|model| !has_failed(model))
    }

    /// Fails the frame if it has used up its turns.
    fn check_turns(&self, context: FrameContext) -> Planned<()> {
        let FrameContext { frame, options, .. } = context;
        let of_first_agent = || {
            let first_agent = self.team.find(&frame.path[0]).ok()?;
            self.team[first_agent].max_turns
        };
        let limit = options
            .max_turns
            .or(context.agent.max_turns)
            .or_else(of_first_agent)
            .or(self.limits.max_turns)
            .unwrap_or(Limits::DEFAULT_TURNS);
        if frame.turns < limit {
            return Ok(());
        }

        let path = text::keep_ends(frame.path.join(" → "), 600);
        let mut message =
            format!("max_turns ({limit}) was used up with no answer, on the path {path}");
        if let Some(call) = repeats::just_stopped(&frame.view).next() {
            message += &format!(
                ": the model kept repeating one call of `{}`, although it was told to stop",
                call.name
            );
        }

        let error = Error::max_turns(message).caused_by(Cause::Limit(Limit::Turns));
        Err(Halt::Fail(error))
    }

    /// Counts one more model request, or aborts the run if its budget is spent.
    pub(super) fn reserve_request(&mut self) -> Planned<()> {
        let requests = self.state.usage.requests + self.planned_requests;
        if let Some(limit) = self.max_requests(requests)
            && requests >= limit
        {
            let used = text::counted(requests, "request");
            return Err(budget_spent(Limit::Requests, limit, &used));
        }
        self.check_budget()?;

        self.planned_requests += 1;
        Ok(())
    }

    /// Aborts the run if it has reached its limit on tokens or on cost.
    fn check_budget(&self) -> Planned<()> {
        let usage = &self.state.usage;
        if let Some(limit) = self.limits.max_total_tokens
            && usage.total_tokens() >= limit
        {
            let used = text::counted(usage.total_tokens(), "token");
            return Err(budget_spent(Limit::TotalTokens, limit, &used));
        }
        if let Some(limit) = self.limits.max_cost
            && self.cost() >= limit
        {
            let used = text::dollars(self.cost());
            return Err(budget_spent(Limit::Cost, format!("${limit}"), &used));
        }
        Ok(())
    }

    /// Returns what the run may still use.
    pub(super) fn budget(&self) -> Budget {
        let used_tokens = self.state.usage.total_tokens();
        Budget {
            tokens: self
                .limits
                .max_total_tokens
                .map(|limit| limit.saturating_sub(used_tokens)),
            dollars: self.limits.max_cost.map(|limit| limit - self.cost()),
        }
    }

    /// Returns the run's cost so far. Tokens that a server did not count are taken at the team's
    /// highest price.
    fn cost(&self) -> f64 {
        let uncounted = Billed {
            output: self.state.usage.estimated_tokens,
            ..Billed::default()
        };
        let models = self.team.agents.iter().flat_map(|agent| &agent.models);
        let estimated_cost = models
            .filter_map(|model| model.pricing.cost(uncounted))
            .fold(0.0, f64::max);
        self.state.known_cost + estimated_cost
    }

    /// Returns the limit on requests.
    ///
    /// Computing the default scans the team for the largest `max_turns`. So this returns None while
    /// `requests` is too low to have reached the default.
    fn max_requests(&self, requests: u64) -> Option<u64> {
        if let Some(limit) = self.limits.max_requests {
            return Some(limit);
        }

        let requests_for = |turns: u64| turns.saturating_mul(Limits::REQUESTS_PER_TURN);
        let run_turns = self.limits.max_turns.unwrap_or(Limits::DEFAULT_TURNS);
        if requests < requests_for(run_turns) {
            return None;
        }

        let agents = &self.team.agents;
        let of_agents = agents.iter().filter_map(|agent| agent.max_turns);
        let tools = agents.iter().flat_map(|agent| &agent.tools);
        let of_tools = tools.filter_map(|tool| match &tool.kind {
            ToolKind::Agent(nested) => nested.max_turns,
            _ => None,
        });
        let largest_turns = of_agents.chain(of_tools).fold(run_turns, u64::max);
        Some(requests_for(largest_turns))
    }
}

/// Returns the abort of a run that has reached a limit.
fn budget_spent(limit: Limit, value: impl Display, used: &str) -> Halt {
    let setting = limit.setting();
    let message = format!("{setting} ({value}) was reached: the run has used {used}");
    Halt::Abort(Error::budget(message).caused_by(Cause::Limit(limit)))
}
