//! Asking a model, within the run's limits.

use std::sync::Arc;

use super::{Effect, FrameContext, Halt, ModelRequest, Planned, Planner};
use crate::error::{Error, ErrorKind};
use crate::team::{Billed, Limits, Model, ToolKind};
use crate::text;

impl<'a> Planner<'a> {
    pub(super) fn ask_model<T>(&mut self, context: FrameContext<'a>) -> Planned<T> {
        let FrameContext { id, frame, .. } = context;
        if let Some((_, fault)) = frame
            .faults
            .iter()
            .find(|(_, fault)| fault.failure.kind == ErrorKind::Script)
        {
            return Err(Halt::Abort(fault.failure.clone()));
        }
        self.check_turns(context)?;
        self.make_room(context)?;
        let Some(model) = self.usable_model(context) else {
            let reasons: Vec<_> = frame
                .faults
                .iter()
                .map(|(_, fault)| fault.failure.message.as_str())
                .collect();
            return Err(Halt::Fail(Error::provider(reasons.join("\n"))));
        };
        let prompt = self.prompt(context)?;
        self.check_budget()?;

        let is_guarded = self.output_guardrails(context).next().is_some();
        self.wait_for(Effect::ModelRequest(ModelRequest {
            id: id.nth("t", frame.turns + 1),
            frame: id.clone(),
            model,
            streams: id.is_root()
                && !is_guarded
                && prompt.output.is_none()
                && !context.agent.must_hand_off,
            shows_words: !is_guarded && !id.is_in_guardrail(),
            prompt,
            view: frame.view.as_slice().into(),
            last_prompt: frame.last_prompt.as_ref(),
            summarises: None,
            revision: frame.revision,
        }))
    }

    /// The first of the agent's models that has not failed in this frame.
    pub(super) fn usable_model(&self, context: FrameContext<'a>) -> Option<&'a Arc<Model>> {
        context.agent.models.iter().find(|model| {
            !context
                .frame
                .faults
                .iter()
                .any(|(failed, _)| *failed == model.label())
        })
    }

    fn check_turns(&self, context: FrameContext) -> Planned<()> {
        let FrameContext {
            frame,
            agent,
            options,
            ..
        } = context;
        let of_first_agent = || self.team[self.team.find(&frame.path[0]).ok()?].max_turns;
        let most = options
            .max_turns
            .or(agent.max_turns)
            .or_else(of_first_agent)
            .or(self.limits.max_turns);
        let most = most.unwrap_or(Limits::DEFAULT_TURNS);
        if frame.turns < most {
            return Ok(());
        }
        let path = text::keep_ends(frame.path.join(" → "), 600);
        Err(Halt::Fail(Error::max_turns(format!(
            "max_turns ({most}) was used up with no answer, on the path {path}"
        ))))
    }

    pub(super) fn check_budget(&mut self) -> Planned<()> {
        let usage = &self.state.usage;
        let requests = usage.requests + self.requests;
        let spent = |limit: &str, most: String, used: String| {
            Err(Halt::Abort(Error::budget(format!(
                "{limit} ({most}) was reached: the run has used {used}"
            ))))
        };
        if let Some(most) = self.max_requests(requests).filter(|&most| requests >= most) {
            return spent(
                "max_requests",
                most.to_string(),
                text::counted(requests, "request"),
            );
        }
        if let Some(most) = self
            .limits
            .max_total_tokens
            .filter(|&most| usage.total_tokens() >= most)
        {
            return spent(
                "max_total_tokens",
                most.to_string(),
                text::counted(usage.total_tokens(), "token"),
            );
        }
        if let Some(most) = self.limits.max_cost.filter(|&most| self.cost() >= most) {
            return spent(
                "max_cost",
                format!("${most}"),
                crate::text::dollars(self.cost()),
            );
        }
        self.requests += 1;
        Ok(())
    }

    /// Tokens that a server did not count are taken at the team's highest price.
    fn cost(&self) -> f64 {
        let uncounted = Billed {
            output: self.state.usage.estimated_tokens,
            ..Billed::default()
        };
        let models = self.team.agents.iter().flat_map(|agent| &agent.models);
        self.state.known_cost
            + models
                .filter_map(|model| model.pricing.cost(uncounted))
                .fold(0.0, f64::max)
    }

    /// The default follows the largest `max_turns`, which is looked for only once it could matter.
    fn max_requests(&self, requests: u64) -> Option<u64> {
        let for_turns = |turns: u64| turns.saturating_mul(Limits::REQUESTS_PER_TURN);
        let general = for_turns(self.limits.max_turns.unwrap_or(Limits::DEFAULT_TURNS));
        if self.limits.max_requests.is_some() || requests < general {
            return self.limits.max_requests;
        }
        let tools = self.team.agents.iter().flat_map(|agent| &agent.tools);
        let of_tools = tools.filter_map(|tool| {
            if let ToolKind::Agent(nested) = &tool.kind {
                nested.max_turns
            } else {
                None
            }
        });
        self.team
            .agents
            .iter()
            .filter_map(|agent| agent.max_turns)
            .chain(of_tools)
            .map(for_turns)
            .chain([general])
            .max()
    }
}
