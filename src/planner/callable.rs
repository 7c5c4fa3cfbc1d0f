//! The tools and handoffs that a model can call.

use std::borrow::Cow;

use crate::team::{Condition, Handoff, Hosted, Signature, Tool, ToolKind};

/// A tool or a handoff, under the name that this agent knows it by.
pub struct ToolSpec<'a> {
    /// The name that the model calls. It differs from the signature's only after a clash.
    pub name: Cow<'a, str>,
    /// What the name stands for.
    pub callable: Callable<'a>,
}

/// Something that a model can call.
#[derive(Clone, Copy)]
pub enum Callable<'a> {
    /// A tool, which returns a result to the agent.
    Tool(&'a Tool),
    /// A handoff, which puts another agent in charge.
    Handoff(&'a Handoff),
}

impl<'a> ToolSpec<'a> {
    pub(super) fn new(callable: Callable<'a>) -> Self {
        Self {
            name: callable.signature().name.as_str().into(),
            callable,
        }
    }
}

impl<'a> Callable<'a> {
    /// Returns its name, description and parameters.
    pub fn signature(self) -> &'a Signature {
        match self {
            Self::Tool(tool) => &tool.signature,
            Self::Handoff(handoff) => &handoff.signature,
        }
    }

    /// Returns the definition of a tool that the provider runs, or None for anything else.
    pub fn hosted(self) -> Option<&'a Hosted> {
        match &self.tool()?.kind {
            ToolKind::Hosted(hosted) => Some(hosted),
            _ => None,
        }
    }

    /// Returns the condition under which it is offered, or None if it always is.
    pub(super) fn when(self) -> Option<&'a Condition> {
        match self {
            Self::Tool(tool) => tool.when.as_ref(),
            Self::Handoff(handoff) => handoff.when.as_ref(),
        }
    }

    pub(super) fn tool(self) -> Option<&'a Tool> {
        match self {
            Self::Tool(tool) => Some(tool),
            Self::Handoff(_) => None,
        }
    }
}
