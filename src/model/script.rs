//! A script stands in for the model alone: tools, servers and handoffs stay real.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use regex::Regex;

use crate::error::Error;
use crate::journal::{AgentMessage, Call, Message, ModelError, Reply, Usage};
use crate::planner::ModelRequest;
use crate::team::{self, AgentId, Team};
use crate::text;
use crate::yaml::shape::Shape::{Any, List, Named, Record as Of, Text};
use crate::yaml::shape::{Key, Record};
use crate::yaml::{self, Node, Problems, Shape, Source, Span};

pub static SCRIPT: Shape = Named(&List(&Of(&Record {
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
            Key(
                "calls",
                List(&Of(&Record {
                    noun: "a scripted call",
                    keys: &[&CALL],
                })),
                "Several calls in one reply.",
            ),
        ],
        &CALL,
    ],
})));

static CALL: [Key; 2] = [
    Key("call", Text, "The tool or handoff to call."),
    Key("args", Any, "Its arguments."),
];

pub struct Script {
    lines: HashMap<AgentId, Vec<Line>>,
    span: Span,
}

struct Line {
    /// Tells this line from every other, in any script.
    id: String,
    only_if: Option<Regex>,
    message: Arc<AgentMessage>,
}

impl Script {
    pub fn load(source: &Arc<Source>, team: &Team) -> Result<Self, Error> {
        let mut problems = Problems::default();
        let Some(root) = yaml::parse(source, &mut problems) else {
            return Err(problems.into());
        };
        let script = Self::read(&root, team, &mut problems);
        problems.or(script)
    }

    pub fn read(root: &Node, team: &Team, problems: &mut Problems) -> Self {
        SCRIPT.check(root, problems);
        let fingerprint = text::digest([root.json().to_string()], 6);
        let mut lines = HashMap::<_, Vec<_>>::new();
        for (position, (name, replies)) in root
            .entries()
            .iter()
            .enumerate()
            .filter(|(_, (name, _))| !name.text().starts_with("x-"))
        {
            let Some(agent) = team.named(name, problems) else {
                continue;
            };
            let line = |(index, node)| {
                Line::read(format!("{fingerprint}.{position}.{index}"), node, problems)
            };
            lines
                .entry(agent)
                .or_default()
                .extend(replies.items().iter().enumerate().map(line));
        }
        Self {
            lines,
            span: root.span.clone(),
        }
    }

    /// The agent's first fitting reply that is not in `used`, which it then joins.
    pub fn reply(
        &self,
        ask: &ModelRequest,
        used: &mut HashSet<String>,
    ) -> Result<Reply, ModelError> {
        let agent = ask.prompt.agent;
        let heard = ask
            .view
            .iter()
            .rev()
            .find_map(Message::as_user)
            .map_or("", |message| &message.text);
        let fits = |line: &&Line| {
            !used.contains(&line.id)
                && line
                    .only_if
                    .as_ref()
                    .is_none_or(|only_if| only_if.is_match(heard))
        };
        let Some(line) = self.lines.get(&agent.id).into_iter().flatten().find(fits) else {
            let message = format!(
                "the script at {} has no unused reply for {} that fits \"{}\"; add one under `{}:`",
                self.span,
                agent.name,
                text::excerpt(heard, 80),
                agent.name
            );
            return Err(ModelError {
                failure: Error::script(message),
                requests: 0,
                recovery: None,
            });
        };
        used.insert(line.id.clone());
        let usage = Usage {
            requests: 1,
            ..Usage::default()
        };
        Ok(Reply {
            message: line.message.clone(),
            usage,
            scripted: Some(line.id.clone()),
            ..Reply::default()
        })
    }
}

impl Line {
    fn read(id: String, node: &Node, problems: &mut Problems) -> Self {
        let as_written = |node: &Node| {
            if node.is_scalar() {
                node.text().to_owned()
            } else {
                node.json().to_string()
            }
        };
        let mut calls = Vec::new();
        for call in node
            .get("call")
            .map(|_| node)
            .into_iter()
            .chain(node.items_of("calls"))
        {
            let Some(name) = call.string_of("call") else {
                problems.add(&call.span, "a scripted call needs `call`", "name the tool");
                continue;
            };
            calls.push(Call {
                name,
                arguments: call.get("args").map_or("{}".into(), as_written),
                ..Call::default()
            });
        }
        if calls.is_empty() && node.entry("say").is_none() {
            problems.add(
                &node.span,
                "this reply says nothing and calls nothing",
                "add `say`, `call` or `calls`",
            );
        }
        let text = node.get("say").map(as_written).unwrap_or_default();
        Self {
            id,
            only_if: node
                .get("match")
                .and_then(|pattern| team::pattern(pattern, problems)),
            message: AgentMessage {
                model: "script".into(),
                text,
                calls,
                ..AgentMessage::default()
            }
            .into(),
        }
    }
}
