//! The types that tell a planner function which frame or call it is working on.

use serde::Serialize;
use serde_json::Value;

use crate::journal::{Call, Frame, Id};
use crate::team::{Agent, Schema, Tool};

/// The settings that a frame gets from whoever opened it.
#[derive(Clone, Copy, Default)]
pub(super) struct FrameOptions<'a> {
    /// A turn limit that overrides the agent's.
    pub max_turns: Option<u64>,
    /// The answer's schema, for an agent that has no `output_schema` of its own.
    pub output: Option<&'a Schema>,
    /// Whether the frame is a fixed step. A step's failure is its caller's, so it stays open for
    /// `resume` as its caller does.
    pub is_step: bool,
}

/// A frame, with the agent that is in charge of it.
#[derive(Clone, Copy)]
pub(super) struct FrameContext<'a> {
    /// The frame's id.
    pub id: &'a Id,
    /// The frame's state.
    pub frame: &'a Frame,
    /// The agent in charge.
    pub agent: &'a Agent,
    /// The settings from whoever opened the frame.
    pub options: FrameOptions<'a>,
}

impl<'a> FrameContext<'a> {
    /// Returns the schema that the answer must fit, or None if the answer is free text.
    pub fn output_schema(&self) -> Option<&'a Schema> {
        self.agent.output.as_ref().or(self.options.output)
    }

    /// Returns the team's checks in the root frame, and none in a nested one, whose messages and
    /// answers are not exchanged with the user.
    pub fn team_checks_if_root<T>(&self, checks: &'a [T]) -> &'a [T] {
        if self.id.is_root() { checks } else { &[] }
    }
}

/// A model's call, resolved to the tool that it names.
pub(super) struct ToolCall<'a> {
    /// The call's position in the run.
    pub id: Id,
    /// The frame in which the call was made.
    pub context: FrameContext<'a>,
    /// The call as the model wrote it.
    pub written: &'a Call,
    /// The tool that it calls.
    pub tool: &'a Tool,
}

/// A call as a condition sees it in its `calls` variable.
#[derive(Serialize)]
pub(super) struct ConditionCall<'a> {
    /// The tool's name.
    pub tool: &'a str,
    args: &'a Value,
}

impl<'a> ConditionCall<'a> {
    /// Describes a call of `tool` with `args`.
    pub fn new(tool: &'a str, args: &'a Value) -> Self {
        Self { tool, args }
    }
}
