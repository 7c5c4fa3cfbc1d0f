//! The segments from which ids are built, such as `t2` and `c0` in `r/t2/c0`.
//!
//! Journals, recordings, idempotency keys and approval ids all depend on these bytes, so they must
//! never change. No other file spells a segment.

use super::Id;

/// The name of the segment that [`Segment::instructions`] makes.
const INSTRUCTIONS: &str = "prompt-";

/// One level of an [`Id`]. Each constructor names one kind of thing that a run can contain.
pub struct Segment {
    name: &'static str,
    suffix: Suffix,
}

/// What follows a segment's name, to tell it from others of its kind under the same parent.
enum Suffix {
    None,
    Number(u64),
    Key(String),
}

impl Segment {
    /// Returns the id of this segment inside `parent`.
    pub fn under(self, parent: &Id) -> Id {
        match self.suffix {
            Suffix::None => parent.child(self.name, ""),
            Suffix::Number(number) => parent.child(self.name, number),
            Suffix::Key(key) => parent.child(self.name, key),
        }
    }

    /// A frame's turn, numbered from 1.
    pub fn turn(number: u64) -> Self {
        Self::numbered("t", number)
    }

    /// The turn of a router, by the position of its agent in the frame's path.
    pub fn route(position: usize) -> Self {
        Self::numbered("route", position as u64)
    }

    /// The summary of one revision of a frame's conversation.
    pub fn summary(revision: u64) -> Self {
        Self::numbered("summary", revision)
    }

    /// The try at a summary that follows so many overflows.
    pub fn summary_try(overflows: u32) -> Self {
        Self::numbered("try", overflows.into())
    }

    /// The repeat of a request that follows so many earlier tries, as a recording names it.
    pub fn request_try(earlier: usize) -> Self {
        Self::numbered("try", earlier as u64)
    }

    /// Tells a frame from the same frame in another run of a test case.
    pub fn test_scope(key: String) -> Self {
        Self {
            name: "",
            suffix: Suffix::Key(key),
        }
    }

    /// The listing of a server's tools.
    pub fn tool_listing(server: usize) -> Self {
        Self::numbered("server", server as u64)
    }

    /// A call that the provider ran itself during a turn.
    pub fn hosted_call(index: usize) -> Self {
        Self::numbered("hosted", index as u64)
    }

    /// A call of a turn's reply.
    pub fn call(index: usize) -> Self {
        Self::numbered("c", index as u64)
    }

    /// An attempt at a job, numbered from 0.
    pub fn attempt(number: u64) -> Self {
        Self::numbered("a", number)
    }

    /// The approval to run an interrupted attempt again.
    pub fn rerun_approval() -> Self {
        Self::named("again")
    }

    /// The approval of a call, or of passing its result on.
    pub fn approval() -> Self {
        Self::named("gate")
    }

    /// The check of a person's changes to `call`, after so many were refused. It stands beside the
    /// call, because a job inside a call counts as its start.
    pub fn edit(call: &Id, refused: usize) -> Self {
        Self {
            name: "edit-",
            suffix: Suffix::Key(format!(
                "{}-{refused}",
                crate::text::digest([call.as_str()], 6)
            )),
        }
    }

    /// The guardrails on what the user wrote during a takeover.
    pub fn takeover_guardrails() -> Self {
        Self::named("takeover")
    }

    /// The job that assesses a built-in tool's call.
    pub fn permission() -> Self {
        Self::named("permission")
    }

    /// A `before_tool` hook of a call.
    pub fn before_tool_hook(index: usize) -> Self {
        Self::numbered("before", index as u64)
    }

    /// An `after_tool` hook of a call.
    pub fn after_tool_hook(index: usize) -> Self {
        Self::numbered("after", index as u64)
    }

    /// A `before_finish` hook of an answer.
    pub fn before_finish_hook(index: usize) -> Self {
        Self::numbered("finish", index as u64)
    }

    /// A pause or the end of the run, told apart by the journal's length.
    pub fn stop(journal_length: u64) -> Self {
        Self::numbered("stop", journal_length)
    }

    /// An `on_pause` or `on_end` hook of a stop.
    pub fn notification_hook(index: usize) -> Self {
        Self::numbered("h", index as u64)
    }

    /// The guardrails on a frame's incoming message.
    pub fn input_guardrails() -> Self {
        Self::named("input")
    }

    /// The guardrails on an answer.
    pub fn output_guardrails() -> Self {
        Self::named("output")
    }

    /// The guardrails on the question of an `ask_user` call.
    pub fn question_guardrails() -> Self {
        Self::named("asking")
    }

    /// The wait for the user's reply to `ask_user`, and the guardrails on that reply.
    pub fn question() -> Self {
        Self::named("question")
    }

    /// One guardrail, by its position in the order in which they run.
    pub fn guardrail(index: usize) -> Self {
        Self::numbered("g", index as u64)
    }

    /// The frame of an agent that runs as a tool or as a guardrail.
    pub fn child_frame() -> Self {
        Self::named("agent")
    }

    /// The `input_builder` of an agent that runs as a tool.
    pub fn input_builder() -> Self {
        Self::named("builder")
    }

    /// The `output_extractor` of an agent that runs as a tool.
    pub fn output_extractor() -> Self {
        Self::named("extractor")
    }

    /// The `input_filter` of a handoff.
    pub fn input_filter() -> Self {
        Self::named("filter")
    }

    /// The work that makes an agent's instructions: a server's prompt, or actions.
    pub fn instructions(agent_key: String) -> Self {
        Self {
            name: INSTRUCTIONS,
            suffix: Suffix::Key(agent_key),
        }
    }

    /// An action in an agent's instructions, by its position among their parts.
    pub fn instruction_part(index: usize) -> Self {
        Self::numbered("p", index as u64)
    }

    /// The write to the state that follows a call, a handoff or a step.
    pub fn state_write() -> Self {
        Self::named("set")
    }

    /// The fixed steps of a frame's agent.
    pub fn steps() -> Self {
        Self::named("steps")
    }

    /// A step of a sequence.
    pub fn step(index: usize) -> Self {
        Self::numbered("s", index as u64)
    }

    /// A branch of a `parallel` step.
    pub fn branch(index: usize) -> Self {
        Self::numbered("b", index as u64)
    }

    /// A round of a `repeat` step, numbered from 0.
    pub fn round(number: u64) -> Self {
        Self::numbered("r", number)
    }

    /// An item of a `for_each` step.
    pub fn item(index: usize) -> Self {
        Self::numbered("i", index as u64)
    }

    fn named(name: &'static str) -> Self {
        Self {
            name,
            suffix: Suffix::None,
        }
    }

    fn numbered(name: &'static str, number: u64) -> Self {
        Self {
            name,
            suffix: Suffix::Number(number),
        }
    }
}

impl Id {
    /// Returns whether this id lies in the work of a guardrail, which sees text that may be blocked.
    pub(crate) fn is_in_guardrail(&self) -> bool {
        self.has_any(&[
            Segment::input_guardrails(),
            Segment::takeover_guardrails(),
            Segment::output_guardrails(),
            Segment::question_guardrails(),
            Segment::question(),
        ])
    }

    /// Returns whether this id lies in the work that makes an agent's instructions.
    pub(crate) fn is_in_instructions(&self) -> bool {
        self.as_str()
            .split('/')
            .any(|level| level.starts_with(INSTRUCTIONS))
    }

    /// Returns whether any level of this id is one of `segments`, which must have no suffix.
    fn has_any(&self, segments: &[Segment]) -> bool {
        let mut levels = self.as_str().split('/');
        levels.any(|level| segments.iter().any(|segment| segment.name == level))
    }
}
