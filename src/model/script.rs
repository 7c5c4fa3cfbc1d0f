//! Replaces the model with replies from a YAML file. Tools, servers and handoffs stay real.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use regex::Regex;

use crate::error::Error;
use crate::journal::{AgentMessage, Call, Message, ModelError, Reply, Usage};
use crate::planner::ModelRequest;
use crate::team::{self, AgentId, Team};
use crate::text;
use crate::yaml::shape::Shape::{Any, Flag, List, Named, Record as RecordOf, Text};
use crate::yaml::shape::{Key, Record};
use crate::yaml::{self, Node, Problems, Shape, Source, Span};

/// The grammar of a script file, which maps each agent's name to its list of replies.
pub static SCRIPT: Shape = Named(&List(&RecordOf(&Record {
    noun: "a scripted reply",
    keys: &[
        &[
            Key(
                "match",
                Text,
                "A regular expression that the agent's latest user message must match.",
            ),
            Key(
                "say",
                Any,
                "The reply's text, or a mapping for an agent with an `output_schema`.",
            ),
            Key("repeat", Flag, "Lets it be used any number of times."),
            Key(
                "calls",
                List(&RecordOf(&Record {
                    noun: "a scripted call",
                    keys: &[&CALL_KEYS],
                })),
                "Several calls in one reply.",
            ),
        ],
        &CALL_KEYS,
    ],
})));

/// The keys of one call, which may also appear directly in a reply.
static CALL_KEYS: [Key; 2] = [
    Key("call", Text, "The tool or handoff to call."),
    Key("args", Any, "Its arguments."),
];

/// A set of prepared replies that stands in for every agent's model.
pub struct Script {
    replies: HashMap<AgentId, Vec<ScriptedReply>>,
    /// Where the script is defined, for error messages.
    span: Span,
}

struct ScriptedReply {
    /// Distinguishes this reply from every other, in any script.
    id: String,
    /// The pattern that the latest user message must match, if there is one.
    pattern: Option<Regex>,
    /// Whether it can be used any number of times.
    repeats: bool,
    message: Arc<AgentMessage>,
}

impl Script {
    /// Parses a script file. Fails with all of the problems that it has.
    pub fn load(source: &Arc<Source>, team: &Team) -> Result<Self, Error> {
        let mut problems = Problems::default();
        let Some(root) = yaml::parse(source, &mut problems) else {
            return Err(problems.into());
        };

        let script = Self::read(&root, team, &mut problems);
        problems.or(script)
    }

    /// Reads a script from parsed YAML, and adds any mistakes in it to `problems`.
    pub fn read(root: &Node, team: &Team, problems: &mut Problems) -> Self {
        SCRIPT.check(root, problems);

        let fingerprint = text::digest([root.json().to_string()], 6);
        let mut replies: HashMap<AgentId, Vec<ScriptedReply>> = HashMap::new();

        for (position, (name, list)) in root.entries().iter().enumerate() {
            let is_extension_key = name.text().starts_with("x-");
            if is_extension_key {
                continue;
            }
            let Some(agent) = team.named(name, problems) else {
                continue;
            };

            let agent_replies = replies.entry(agent).or_default();
            for (index, node) in list.items().iter().enumerate() {
                let id = format!("{fingerprint}.{position}.{index}");
                agent_replies.push(ScriptedReply::read(id, node, problems));
            }
        }

        Self {
            replies,
            span: root.span.clone(),
        }
    }

    /// Returns the agent's first matching reply whose id is not in `used`, and adds its id there.
    pub fn reply(
        &self,
        request: &ModelRequest,
        used: &mut HashSet<String>,
    ) -> Result<Reply, ModelError> {
        let agent = request.prompt.agent;
        let latest_user_message = request.view.iter().rev().find_map(Message::as_user);
        let user_text = latest_user_message.map_or("", |message| &message.text);

        let mut candidates = self.replies.get(&agent.id).into_iter().flatten();
        let is_available = |reply: &ScriptedReply| reply.repeats || !used.contains(&reply.id);
        let found = candidates.find(|reply| is_available(reply) && reply.matches(user_text));
        let Some(scripted) = found else {
            return Err(self.no_reply_error(&agent.name, user_text));
        };
        used.insert(scripted.id.clone());

        let usage = Usage {
            requests: 1,
            ..Usage::default()
        };
        Ok(Reply {
            message: scripted.message.clone(),
            usage,
            scripted: Some(scripted.id.clone()),
            ..Reply::default()
        })
    }

    fn no_reply_error(&self, agent_name: &str, user_text: &str) -> ModelError {
        let message = format!(
            "the script at {} has no unused reply for {agent_name} that fits \"{}\"; add one \
             under `{agent_name}:`",
            self.span,
            text::excerpt(user_text, 80),
        );
        Error::script(message).into()
    }
}

impl ScriptedReply {
    fn read(id: String, node: &Node, problems: &mut Problems) -> Self {
        let calls = read_calls(node, problems);
        if calls.is_empty() && node.entry("say").is_none() {
            problems.add(
                &node.span,
                "this reply says nothing and calls nothing",
                "add `say`, `call` or `calls`",
            );
        }

        let message = AgentMessage {
            model: "script".into(),
            text: node.get("say").map(text_or_json).unwrap_or_default(),
            calls,
            ..AgentMessage::default()
        };
        let pattern = node
            .get("match")
            .and_then(|pattern| team::pattern(pattern, problems));

        Self {
            id,
            pattern,
            repeats: node.is_set("repeat"),
            message: message.into(),
        }
    }

    fn matches(&self, user_text: &str) -> bool {
        self.pattern
            .as_ref()
            .is_none_or(|pattern| pattern.is_match(user_text))
    }
}

/// Reads the call that is written directly in `reply`, if any, and then those under `calls`.
fn read_calls(reply: &Node, problems: &mut Problems) -> Vec<Call> {
    let inline_call = reply.get("call").is_some().then_some(reply);
    let mut calls = Vec::new();

    for node in inline_call.into_iter().chain(reply.items_of("calls")) {
        let Some(name) = node.string_of("call") else {
            problems.add(&node.span, "a scripted call needs `call`", "name the tool");
            continue;
        };
        calls.push(Call {
            name,
            arguments: node.get("args").map_or("{}".into(), text_or_json),
            ..Call::default()
        });
    }
    calls
}

/// Returns a scalar as it was written, and anything else as JSON.
fn text_or_json(node: &Node) -> String {
    if node.is_scalar() {
        node.text().to_owned()
    } else {
        node.json().to_string()
    }
}
