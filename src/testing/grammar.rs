//! The grammar of a test file: every key, with its shape and its description for the user.

use crate::team::grammar::ACTION;
use crate::yaml::Shape;
use crate::yaml::shape::Shape::{Any, Count, Either, Flag, List, Named, Record as Of, Text, Word};
use crate::yaml::shape::{Key, Record};

/// The shape of a whole test file.
pub static TESTS: Shape = Of(&Record {
    noun: "a test file",
    keys: &[
        &[
            Key("team", Text, "The team file, relative to this one."),
            Key("cases", List(&Of(&CASE)), "The cases."),
        ],
        &SETTING_KEYS,
    ],
});

/// The keys that a file may set for all of its cases, and a case for itself.
static SETTING_KEYS: [Key; 7] = [
    Key(
        "setup",
        List(&Either(&[Text, Of(&ACTION)])),
        "Shell lines or actions that run before each case whose tools really run.",
    ),
    Key("vars", Named(&Any), "The run's vars."),
    Key(
        "state",
        Named(&Any),
        "Values of `state` fields to start from.",
    ),
    Key(
        "now",
        Text,
        "The time that `now` and `today` give, such as 2027-03-01T09:30.",
    ),
    Key(
        "mock",
        Named(&Any),
        "A result for each tool or guardrail that must not run, or `{error: ...}`.",
    ),
    Key(
        "script",
        Named(&Any),
        "A script in place, or `{file:}`. Without one, a case uses its recording.",
    ),
    Key(
        "workspace",
        Text,
        "The folder that the team works in. Default: the team's own, or this file's.",
    ),
];

static CASE: Record = Record {
    noun: "a case",
    keys: &[
        &[
            Key(
                "name",
                Text,
                "What to call it. Its recording is kept under this name.",
            ),
            Key("agent", Text, "Who hears the first message."),
            Key(
                "real",
                Flag,
                "Lets tools that are behind an approval really run.",
            ),
            Key(
                "turns",
                List(&Of(&Record {
                    noun: "a turn",
                    keys: &[&TURN_KEYS],
                })),
                "Several messages, in one conversation.",
            ),
            Key(
                "simulate",
                Of(&SIMULATION),
                "A customer for a model to play, in place of `user` or `turns`.",
            ),
            Key("call", Text, "A tool to call with no model."),
            Key("args", Named(&Any), "The arguments of `call`."),
        ],
        &TURN_KEYS,
        &SETTING_KEYS,
    ],
};

static SIMULATION: Record = Record {
    noun: "a simulated customer",
    keys: &[&[
        Key(
            "goal",
            Text,
            "What the customer wants, and all that they know.",
        ),
        Key("persona", Text, "Who the customer is, and how they write."),
        Key(
            "max_turns",
            Count,
            "The most messages that the customer sends. Default 10.",
        ),
    ]],
};

/// The keys of a turn. A case with a single turn may have them directly.
static TURN_KEYS: [Key; 4] = [
    Key(
        "user",
        Text,
        "The user's message. Without one, a turn continues the pause before it.",
    ),
    Key(
        "approve",
        CALLS,
        "Tools whose calls are approved, each a name or name: the arguments to change.",
    ),
    Key(
        "reject",
        Either(&[Named(&Text), List(&Text)]),
        "Tools whose calls are rejected, or tool: reason.",
    ),
    Key("expect", Of(&EXPECT), "What must be true afterwards."),
];

/// A list of calls, each a tool's name or a map from its name to some of its arguments.
const CALLS: Shape = List(&Either(&[Text, Named(&Named(&Any))]));

static EXPECT: Record = Record {
    noun: "the expectations",
    keys: &[&[
        Key("last_agent", Text, "The agent in charge at the end."),
        Key(
            "path",
            List(&Text),
            "Every agent that was in charge, in order.",
        ),
        Key(
            "status",
            Word(&[
                "completed",
                "paused",
                "escalated",
                "blocked",
                "limit",
                "failed",
            ]),
            "Default `completed`, or `paused` with `pending`.",
        ),
        Key("pending", CALLS, "Exactly the calls that wait."),
        Key(
            "called",
            CALLS,
            "Tools that ran, each a name or name: some of its arguments.",
        ),
        Key("not_called", CALLS, "Tools that did not run."),
        Key(
            "called_in_order",
            CALLS,
            "Tools that ran in this order, whatever ran between them.",
        ),
        Key(
            "error_contains",
            List(&Text),
            "Text in a tool's error, or in the run's.",
        ),
        Key(
            "returned",
            Named(&Any),
            "Tool: text that a result holds, or fields of a JSON result.",
        ),
        Key(
            "offered",
            Named(&List(&Text)),
            "Agent: exactly the tools and handoffs of its last request.",
        ),
        Key(
            "saw",
            Named(&List(&Text)),
            "Agent: texts that reached its model.",
        ),
        Key(
            "not_saw",
            Named(&List(&Text)),
            "Agent: texts that never reached its model.",
        ),
        Key("output_contains", List(&Text), "Texts in the answer."),
        Key(
            "output_not_contains",
            List(&Text),
            "Texts that are not in the answer.",
        ),
        Key(
            "output_matches",
            List(&Text),
            "Regular expressions that the answer matches.",
        ),
        Key(
            "output",
            Any,
            "The whole answer, or some fields of a structured one.",
        ),
        Key(
            "state",
            Named(&Any),
            "The values of some `state` fields at the end.",
        ),
        Key("max_requests", Count, "At most this many requests."),
        Key("max_total_tokens", Count, "At most this many tokens."),
        Key(
            "assert",
            List(&Text),
            "Conditions over the result object, `output` and `calls`.",
        ),
        Key("judge", Text, "A rubric that a model holds the answer to."),
    ]],
};
