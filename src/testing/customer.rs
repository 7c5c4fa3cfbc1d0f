//! The agent that plays a customer in a `simulate` case.

use crate::journal::Report;
use crate::team::{InstructionPart, Instructions, Team, Template};
use crate::yaml::{Node, Problems};

/// The agent's name.
pub(super) const NAME: &str = "Simulated customer";

/// What the agent writes to end the conversation.
const END: &str = "[END]";
const DEFAULT_MAX_TURNS: u64 = 10;

const INSTRUCTIONS: &str = "You play a customer in a chat with a company's support. The first \
    message gives you your goal. Every later message is the support's reply to you.\n\
    Write only the customer's next message, in a sentence or two. Never write the support's part. \
    Give a detail when you are asked for it, and say that you do not know one that you were not \
    given. Once the support has met your goal, or clearly will not, write only [END].";

/// A case's `simulate`.
pub(super) struct Simulation {
    /// What the customer wants, and all that they know.
    pub goal: String,
    persona: Option<String>,
    /// The most messages that the customer sends.
    pub max_turns: usize,
}

impl Simulation {
    pub fn read(node: &Node, problems: &mut Problems) -> Self {
        let goal = node.string_of("goal").unwrap_or_default();
        if goal.trim().is_empty() {
            let help = "add `goal`, with what the customer wants and knows";
            problems.add(&node.span, "a simulated customer needs a goal", help);
        }

        let max_turns = node.count_of("max_turns").unwrap_or(DEFAULT_MAX_TURNS);
        if max_turns == 0 {
            let help = "set `max_turns` to 1 or more";
            problems.add(&node.span, "this customer could send no message", help);
        }

        Self {
            goal,
            persona: node.string_of("persona"),
            max_turns: max_turns as usize,
        }
    }

    /// Returns the first message that the agent gets.
    pub fn opening(&self) -> String {
        let mut opening = format!("Your goal: {}\n", self.goal);
        if let Some(persona) = &self.persona {
            opening += &format!("Who you are: {persona}\n");
        }
        opening + "Write your first message to the support."
    }
}

/// What the agent wrote in one turn.
pub(super) struct CustomerTurn {
    /// The message for the team, if there is one.
    pub message: Option<String>,
    /// Whether the customer has left.
    pub is_last: bool,
}

impl CustomerTurn {
    /// Reads the agent's answer. Words before the end, such as "yes, go ahead", are still sent.
    pub fn of(report: &Report) -> Self {
        let answer = report.final_output.as_str().unwrap_or_default();
        let words = answer.split(END).next().unwrap_or_default().trim();
        let has_words = words.contains(char::is_alphanumeric);
        let is_last = answer.contains(END);

        Self {
            message: (has_words || !is_last).then(|| words.into()),
            is_last,
        }
    }
}

/// Adds the agent to a team. It uses the team's model, and has no tools.
pub(super) fn add_to(team: &mut Team) {
    let instructions = InstructionPart::Text(Template::fixed(INSTRUCTIONS));
    team.add_agent(NAME).instructions = Some(Instructions::Parts(vec![instructions]));
}
