//! Runs guardrails on messages and answers. They fail closed: one that reaches no verdict trips.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use regex::Regex;
use serde_json::{Map, Value, json};

use super::answer::parse_answer;
use super::attempts::JobResult;
use super::context::{FrameContext, FrameOptions, ToolCall};
use super::nested::{NestedResult, Opening};
use super::{Halt, Planned, Planner};
use crate::error::Error;
use crate::journal::{Event, Id, Output, Segment, ToolStatus, UserMessage};
use crate::team::{AgentId, Condition, Guardrail, Judge, Schema, as_text};

/// The output schema of an agent that acts as a guardrail.
static VERDICT_SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    let tripwire = json!({"type": "boolean", "description": "True if the text must be blocked."});
    let fields = Map::from_iter([
        ("tripwire".into(), tripwire),
        ("reason".into(), json!({"type": "string"})),
    ]);
    Schema::of_properties(fields, vec!["tripwire".into()])
});

/// The kind of content that a guardrail judges.
#[derive(Clone, Copy, PartialEq)]
enum ContentKind {
    /// Text that goes to an agent.
    Message,
    /// Text that comes from an agent.
    Answer,
}

impl<'a> Planner<'a> {
    /// Runs the input guardrails on a frame's incoming message.
    pub(super) fn guard_input(
        &mut self,
        context: FrameContext<'a>,
        message: &Arc<UserMessage>,
    ) -> Planned<()> {
        let mut guardrails = self.input_guardrails(context);
        if context.id.is_root() && self.state.began_in_takeover {
            guardrails.retain(|guardrail| !asks_model(guardrail));
        }
        let blocking = guardrails
            .iter()
            .filter(|guardrail| !guardrail.parallel)
            .count();
        let count = guardrails.len();

        let id = Segment::input_guardrails().under(context.id);
        let content = Value::from(message.text.as_str());
        let verdict = self.guard(context, &id, guardrails, &content, ContentKind::Message);

        // The first request need not wait for the parallel guardrails, which are numbered last.
        let allows_request = |index| match self
            .state
            .verdicts
            .get(&Segment::guardrail(index).under(&id))
        {
            Some(reason) => reason.is_none(),
            None => index >= blocking,
        };
        if blocking < count && matches!(verdict, Err(Halt::Wait)) && (0..count).all(allows_request)
        {
            self.prefetch(context, message);
        }
        verdict
    }

    /// Runs the input guardrails on what the user wrote during a takeover, which passed only some
    /// of them. If one trips, the agent does not see those messages, and the run goes on.
    pub(super) fn guard_takeover_messages(&mut self, context: FrameContext<'a>) -> Planned<()> {
        let messages = &self.state.takeover_messages;
        if !context.id.is_root() || self.state.began_in_takeover || messages.is_empty() {
            return Ok(());
        }

        let guardrails = self.input_guardrails(context);
        let texts: Vec<_> = messages
            .iter()
            .map(|message| message.text.as_str())
            .collect();
        let content = Value::from(texts.join("\n\n"));

        // One run can see several takeovers, and a verdict must not stand for later messages.
        let takeover_id = Segment::takeover_guardrails().under(context.id);
        let id = Segment::guardrail(messages.len()).under(&takeover_id);
        match self.guard(context, &id, guardrails, &content, ContentKind::Message) {
            Err(Halt::Fail(_)) => self.record(Event::TakeoverMessagesBlocked),
            other => other,
        }
    }

    /// Returns the guardrails that the frame's incoming message must pass.
    fn input_guardrails(&self, context: FrameContext<'a>) -> Vec<&'a Guardrail> {
        let of_team = context.team_checks_if_root(&self.team.checks.input_guardrails);
        let of_agent = &context.agent.checks.input_guardrails;
        of_team.iter().chain(of_agent).collect()
    }

    /// Runs the input guardrails on what the user replied to `ask_user`.
    ///
    /// That is a user's message like any other, however deep the agent that asked.
    pub(super) fn guard_answer_to_question(
        &mut self,
        context: FrameContext<'a>,
        id: &Id,
        answer: &str,
    ) -> Planned<()> {
        let of_team = &self.team.checks.input_guardrails;
        let of_agent = &context.agent.checks.input_guardrails;
        let guardrails = of_team.iter().chain(of_agent).collect();

        let content = Value::from(answer);
        self.guard(context, id, guardrails, &content, ContentKind::Message)
            .map_err(fail_whole_run)
    }

    /// Runs the output guardrails on a question of `ask_user`.
    ///
    /// The user reads a question as they read an answer, however deep the agent that asks.
    pub(super) fn guard_question(&mut self, call: &ToolCall<'a>, question: &Value) -> Planned<()> {
        let context = call.context;
        let of_team = &self.team.checks.output_guardrails;
        let of_agent = &context.agent.checks.output_guardrails;
        let guardrails = of_team.iter().chain(of_agent).collect();

        let id = Segment::question_guardrails().under(&call.id);
        self.guard(context, &id, guardrails, question, ContentKind::Answer)
            .map_err(fail_whole_run)
    }

    /// Returns the guardrails that the frame's answer must pass.
    fn output_guardrails(
        &self,
        context: FrameContext<'a>,
    ) -> impl Iterator<Item = &'a Guardrail> + use<'a> {
        let of_team = context.team_checks_if_root(&self.team.checks.output_guardrails);
        let of_agent = &context.agent.checks.output_guardrails;
        of_team.iter().chain(of_agent)
    }

    /// Returns whether the frame's answer must pass any guardrail.
    pub(super) fn has_output_guardrails(&self, context: FrameContext<'a>) -> bool {
        self.output_guardrails(context).next().is_some()
    }

    /// Runs the output guardrails on an answer. `source` is the turn or the call that produced it.
    pub(super) fn guard_output(
        &mut self,
        context: FrameContext<'a>,
        source: &Id,
        answer: &Value,
    ) -> Planned<()> {
        let id = Segment::output_guardrails().under(source);
        let guardrails = self.output_guardrails(context).collect();
        self.guard(context, &id, guardrails, answer, ContentKind::Answer)
    }

    /// Replaces a tool's output if it would be the final answer and a guardrail blocks it.
    ///
    /// Such an output is judged this early so that it cannot appear in a step.
    pub(super) fn withhold_blocked_answer(
        &mut self,
        call: &ToolCall<'a>,
        output: Output,
    ) -> Planned<Output> {
        let would_be_answer = output.status == ToolStatus::Succeeded
            && call.context.agent.stop_at.includes(&call.written.name);
        if !would_be_answer {
            return Ok(output);
        }

        // The verdict will stand for the answer, so judge what the answer will be. In the raw JSON, an
        // escape could hide a match.
        let schema = call.context.output_schema();
        let parsed = schema.and_then(|schema| parse_answer(schema, &output.text).ok());
        let answer = parsed.unwrap_or_else(|| Value::from(&*output.text));

        match self.guard_output(call.context, &call.id, &answer) {
            Ok(()) => Ok(output),
            Err(Halt::Fail(_)) => {
                let message = "Output withheld by an output guardrail.";
                Ok(Output::new(ToolStatus::Withheld, message))
            }
            Err(halt) => Err(halt),
        }
    }

    /// Runs `guardrails` one at a time, and then the parallel ones together. Fails the frame at
    /// the first that trips.
    fn guard(
        &mut self,
        context: FrameContext<'a>,
        parent_id: &Id,
        mut guardrails: Vec<&'a Guardrail>,
        content: &Value,
        kind: ContentKind,
    ) -> Planned<()> {
        // Patterns go first, so that what they catch never reaches a program or a model.
        guardrails.sort_by_key(|guardrail| (!is_pattern(guardrail), guardrail.parallel));

        let mut parallel = Vec::new();
        for (index, guardrail) in guardrails.into_iter().enumerate() {
            let id = Segment::guardrail(index).under(parent_id);
            if guardrail.parallel {
                parallel.push((id, guardrail));
            } else {
                self.run_guardrail(context, id, guardrail, content, kind)?;
            }
        }

        self.join_all(parallel, |planner, (id, guardrail)| {
            planner.run_guardrail(context, id, guardrail, content, kind)
        })?;
        Ok(())
    }

    /// Records one guardrail's verdict, and fails the frame if it has tripped.
    fn run_guardrail(
        &mut self,
        context: FrameContext<'a>,
        id: Id,
        guardrail: &'a Guardrail,
        content: &Value,
        kind: ContentKind,
    ) -> Planned<()> {
        let name = &guardrail.name;

        let Some(verdict) = self.state.verdicts.get(&id) else {
            let reason = self.judge(context, &id, guardrail, content)?;
            return self.record(Event::Judged {
                id,
                name: name.clone(),
                reason: reason.map(|reason| shown_reason(guardrail, reason, content, kind)),
            });
        };
        let Some(reason) = verdict else {
            return Ok(());
        };

        let noun = match kind {
            ContentKind::Message => "message",
            ContentKind::Answer => "answer",
        };
        let message = format!("the guardrail `{name}` blocked the {noun}: {reason}");
        Err(Halt::Fail(Error::guardrail(message)))
    }

    /// Runs one guardrail. Returns the reason if it trips, or None if the content passes.
    fn judge(
        &mut self,
        context: FrameContext<'a>,
        id: &Id,
        guardrail: &'a Guardrail,
        content: &Value,
    ) -> Planned<Option<String>> {
        let may_need_approval = false;
        if let Some(mock) = self.intercept(&guardrail.name, may_need_approval)? {
            return Ok(self.objection_of_mock(guardrail, &mock));
        }

        let text = as_text(content.clone());
        match &guardrail.judge {
            Judge::Pattern(pattern) => {
                let trips = pattern.is_match(&text) || matches_inside(pattern, content);
                Ok(trips.then(|| "it matches a forbidden pattern".into()))
            }
            Judge::Action(action) => {
                let input = json!({"agent": context.agent.name, "text": text});
                let result = if guardrail.propagate_session {
                    self.run_action_on_messages(id, action, input, &context.frame.view)?
                } else {
                    self.run_idempotent_action(id, action, input)?
                };

                Ok(match (result, &guardrail.trip_when) {
                    (JobResult::Failed(reason), _) => Some(reason),
                    (JobResult::Succeeded(output), None) => objection_in(&output),
                    (JobResult::Succeeded(output), Some(trip_when)) => {
                        let output = Output::new(ToolStatus::Succeeded, output).parsed();
                        self.objection_by_condition(trip_when, &output)
                    }
                })
            }
            Judge::Agent(agent) => self.judge_by_agent(context, id, guardrail, *agent, text),
        }
    }

    /// Reads a mock as an action's output. One that gives the judge's own fields goes to `trip_when`.
    fn objection_of_mock(&self, guardrail: &Guardrail, mock: &Output) -> Option<String> {
        if mock.status.is_error() {
            return Some(mock.text.to_string());
        }

        let output = mock.parsed();
        match &guardrail.trip_when {
            Some(trip_when) if output.is_object() && output.get("tripwire").is_none() => {
                self.objection_by_condition(trip_when, &output)
            }
            _ => objection_in(&mock.text),
        }
    }

    /// Has `agent` judge `text` in a frame of its own. Returns the reason if the guardrail trips.
    fn judge_by_agent(
        &mut self,
        context: FrameContext<'a>,
        id: &Id,
        guardrail: &Guardrail,
        agent: AgentId,
        text: String,
    ) -> Planned<Option<String>> {
        let frame_id = Segment::child_frame().under(id);
        let options = FrameOptions {
            output: guardrail.trip_when.is_none().then_some(&*VERDICT_SCHEMA),
            ..FrameOptions::default()
        };
        let opening = |_: &mut Self| {
            Ok(Opening::Ready {
                message: text,
                inherits: guardrail.propagate_session,
            })
        };
        let verdict = match self.run_nested(context, &frame_id, agent, options, opening)? {
            NestedResult::Answered(verdict) => verdict,
            NestedResult::Failed(error) => return Ok(Some(format!("it gave no verdict: {error}"))),
        };

        if let Some(trip_when) = &guardrail.trip_when {
            return Ok(self.objection_by_condition(trip_when, verdict));
        }
        let reason = match verdict["tripwire"].as_bool() {
            Some(false) => return Ok(None),
            Some(true) => verdict["reason"].as_str().unwrap_or("its tripwire was set"),
            None => "its answer has no `tripwire`",
        };
        Ok(Some(reason.into()))
    }

    /// Returns the reason if `trip_when` holds for a judge's `output`, or cannot be evaluated.
    fn objection_by_condition(&self, trip_when: &Condition, output: &Value) -> Option<String> {
        match trip_when.holds(&self.scope().with("output", output)) {
            Ok(false) => None,
            Ok(true) => match output["reason"].as_str().or(output["reasoning"].as_str()) {
                Some(reason) => Some(reason.into()),
                None => Some(format!("`{}` holds", trip_when.source)),
            },
            Err(reason) => Some(format!("its `trip_when` cannot be evaluated: {reason}")),
        }
    }
}

/// Turns the failure of a frame into the failure of the whole run.
fn fail_whole_run(halt: Halt) -> Halt {
    match halt {
        Halt::Fail(error) => Halt::Abort(error),
        other => other,
    }
}

fn asks_model(guardrail: &Guardrail) -> bool {
    matches!(guardrail.judge, Judge::Agent(_))
}

fn is_pattern(guardrail: &Guardrail) -> bool {
    matches!(guardrail.judge, Judge::Pattern(_))
}

/// Returns the reason to record and show for a guardrail that tripped with `reason`.
fn shown_reason(
    guardrail: &Guardrail,
    reason: String,
    content: &Value,
    kind: ContentKind,
) -> String {
    if let Some(message) = &guardrail.message {
        return message.clone();
    }
    if kind == ContentKind::Answer && !is_pattern(guardrail) {
        return elide_quotations(&reason, &as_text(content.clone()));
    }
    reason
}

/// Returns whether `pattern` matches a string inside an array or object.
///
/// In the JSON text, escapes would hide a line break or a quote from the pattern.
fn matches_inside(pattern: &Regex, value: &Value) -> bool {
    let matches = |inner: &Value| match inner {
        Value::String(text) => pattern.is_match(text),
        _ => matches_inside(pattern, inner),
    };
    match value {
        Value::Array(items) => items.iter().any(matches),
        Value::Object(fields) => fields.values().any(matches),
        _ => false,
    }
}

/// Replaces each stretch of `reason` that also occurs in `answer` with an ellipsis.
///
/// A reason is shown, so it may not repeat the answer that it blocks.
fn elide_quotations(reason: &str, answer: &str) -> String {
    /// How many bytes in common count as a quotation, unless the answer is shorter.
    const QUOTATION_LENGTH: usize = 12;

    let length = answer.len().clamp(1, QUOTATION_LENGTH);
    let answer_windows: HashSet<_> = answer.as_bytes().windows(length).collect();

    let mut is_quoted = vec![false; reason.len()];
    for (offset, window) in reason.as_bytes().windows(length).enumerate() {
        if answer_windows.contains(window) {
            is_quoted[offset..offset + length].fill(true);
        }
    }

    let mut elided = String::new();
    for (offset, character) in reason.char_indices() {
        if !is_quoted[offset] {
            elided.push(character);
        } else if offset == 0 || !is_quoted[offset - 1] {
            elided.push('…');
        }
    }
    elided
}

/// Returns the reason if the output of a successful action says no.
///
/// An action that succeeds and yet says no has plainly not meant to let the text pass.
fn objection_in(output: &str) -> Option<String> {
    let json: Value = serde_json::from_str(output).unwrap_or_default();

    // Python prints `False`, and a shell script may well quote `"true"`.
    let says_no = output.trim().eq_ignore_ascii_case("false");
    let is_set = |key: &str| as_text(json[key].clone()).eq_ignore_ascii_case("true");
    let sets_tripwire = is_set("tripwire") || is_set("tripwire_triggered");
    if !says_no && !sets_tripwire {
        return None;
    }

    let reason = json["reason"].as_str().or(json["output_info"].as_str());
    Some(reason.unwrap_or("it did not pass").into())
}
