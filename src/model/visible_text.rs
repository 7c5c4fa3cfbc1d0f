//! Selects the part of a reply's text that is meant for the user.
//!
//! That excludes leading `<think>` blocks, and a tool call that is written as text.

use super::call_as_text::{self, is_in_code};

/// The opening and closing tags around an open model's reasoning, for servers that leave it in the
/// text.
const THINKING_TAGS: [(&str, &str); 3] = [
    ("<think>", "</think>"),
    ("<thought>", "</thought>"),
    ("[THINK]", "[/THINK]"),
];

/// Returns the text after any leading thinking blocks, or None if one of them is still open.
fn after_thinking(mut text: &str) -> Option<&str> {
    while let Some((_, close)) = THINKING_TAGS
        .iter()
        .find(|(open, _)| text.trim_start().starts_with(open))
    {
        let (_thinking, rest) = text.split_once(close)?;
        text = rest.trim_start();
    }
    Some(text)
}

/// Returns a complete reply's text without its leading thinking. A tag further on is left alone, as
/// the answer may be about that tag.
pub(super) fn without_thinking(text: &str) -> &str {
    after_lone_closing_tag(text)
        .or_else(|| after_thinking(text))
        .unwrap_or_default()
}

/// Returns whether a complete reply begins with thinking that has no opening tag.
pub(super) fn omits_opening_tag(text: &str) -> bool {
    after_lone_closing_tag(text).is_some()
}

/// Returns the text after a closing tag that has no opening tag, or None if there is no such tag.
///
/// Some chat templates write the opening tag themselves, so the reply has only the closing one. A
/// tag that is quoted, or that stands as a word in a sentence, belongs to the answer.
fn after_lone_closing_tag(text: &str) -> Option<&str> {
    let (open, (before, after)) = THINKING_TAGS
        .iter()
        .find_map(|(open, close)| Some((open, text.split_once(close)?)))?;
    if before.contains(open) {
        return None;
    }

    let is_in_quotes = ['"', '\'', '*', '_']
        .iter()
        .any(|&mark| before.ends_with(mark) && after.starts_with(mark));
    let is_quoted = is_in_quotes || is_in_code(before) || before.trim_end().ends_with(':');
    let continues_sentence = |c: char| c.is_lowercase() || ".,;:)?".contains(c);
    let follows_word = before
        .strip_suffix(' ')
        .is_some_and(|rest| rest.ends_with(char::is_alphanumeric));
    let precedes_word = before.ends_with(char::is_whitespace)
        && !after.starts_with("\n\n")
        && after.trim_start().starts_with(continues_sentence);

    let ends_thinking = before.trim().is_empty() || !(is_quoted || follows_word || precedes_word);
    ends_thinking.then(|| after.trim_start())
}

/// Filters a reply's text as it streams. It buffers the start until it is clear whether that is
/// thinking, a tool call or the answer.
pub(super) struct VisibleText {
    state: State,
    buffer: String,
    may_be_call: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// The text so far could still become a thinking tag or the start of a call.
    Undecided,
    /// A thinking block is open.
    Thinking,
    /// The text begins like a call, and only the whole reply can tell whether it is one.
    HeldToEnd,
    /// The answer has begun, so every further piece passes through.
    Showing,
}

impl VisibleText {
    /// Creates a filter. `may_be_call` says whether the agent has any tool that it could call.
    pub fn new(may_be_call: bool) -> Self {
        Self {
            state: State::Undecided,
            buffer: String::new(),
            may_be_call,
        }
    }

    /// Holds the text back until a closing tag, as if the reply began with the opening one.
    pub fn begin_in_thinking(&mut self) {
        self.buffer.push_str(THINKING_TAGS[0].0);
    }

    /// Returns whether any text has passed the filter.
    pub fn has_shown_any(&self) -> bool {
        self.state == State::Showing
    }

    /// Takes the next piece, and calls `show` with any text that is now known to be for the user.
    pub fn push(&mut self, piece: &str, show: impl FnOnce(&str)) {
        match self.state {
            State::Showing if !piece.is_empty() => return show(piece),
            State::Showing | State::HeldToEnd => return,
            State::Undecided | State::Thinking => self.buffer.push_str(piece),
        }

        // Only the last character of a closing tag can end the thinking.
        if self.state == State::Thinking && !piece.contains(['>', ']']) {
            return;
        }

        let Some(text) = after_thinking(&self.buffer) else {
            self.state = State::Thinking;
            return;
        };

        let start = text.trim_start();
        let call_prefixes = if self.may_be_call {
            call_as_text::prefixes()
        } else {
            Vec::new()
        };
        let mut openings = THINKING_TAGS
            .iter()
            .map(|(open, _)| open)
            .chain(&call_prefixes);

        if call_prefixes
            .iter()
            .any(|opening| start.starts_with(opening))
        {
            self.state = State::HeldToEnd;
        } else if openings.any(|opening| opening.starts_with(start)) {
            self.state = State::Undecided;
        } else {
            self.state = State::Showing;
            show(text);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CASES: [(&str, &str); 7] = [
        ("<think>Hm, a > b.</think>\n\nSorry.", "Sorry."),
        (
            "\n<think></think><think>é</think>Two blocks.",
            "Two blocks.",
        ),
        ("[THINK]Hm.[/THINK]Yes.", "Yes."),
        ("<think>Never closed.", ""),
        (
            "Write `<think>` and `</think>` around it.",
            "Write `<think>` and `</think>` around it.",
        ),
        ("<b>Bold</b>", "<b>Bold</b>"),
        (" [A link](x)", " [A link](x)"),
    ];

    #[test]
    fn a_stream_shows_the_answer_however_it_is_cut() {
        let mut random = fastrand::Rng::with_seed(1);
        for (reply, answer) in CASES.iter().cycle().take(700) {
            let characters: Vec<_> = reply.chars().collect();
            let mut visible = VisibleText::new(true);
            let mut shown = String::new();

            for piece in characters.chunks(random.usize(1..12)) {
                visible.push(&String::from_iter(piece), |text| shown.push_str(text));
            }

            assert_eq!(shown, *answer);
            assert_eq!(without_thinking(reply), *answer);
        }
    }

    #[test]
    fn a_lone_closing_tag_ends_thinking_unless_the_answer_quotes_it() {
        for reply in [
            "They are cross.\n</think>\n\nSorry.",
            "They are cross.</think>Sorry.",
            "They are cross.[/THINK]Sorry.",
            "They are cross. </think> Sorry.",
            "They wrote `x`.\n</think>\nSorry.",
        ] {
            assert_eq!(without_thinking(reply), "Sorry.");
        }

        for answer in [
            "End it with </think> there.",
            "The tag is </think>\n\nAnything else?",
            "It is **</think>** in Qwen.",
            "End it with `</think>`. Then answer.",
            "The tag \"</think>\" Ends it.",
            "The tag is this one\n</think>\nand it stands alone.",
            "Use this tag:\n</think>\n\nThen answer.",
            "Add a line.\n```\n</think>\n\n```",
        ] {
            assert_eq!(without_thinking(answer), answer);
        }
    }
}
