//! Works around optional settings that a model rejects.
//!
//! When an error names a setting, the request is sent again with that setting removed or changed.
//! Providers change what their models accept faster than a list of models could follow.

use std::collections::HashSet;
use std::sync::Mutex;

use serde_json::{Map, Value};

use super::anthropic::{DEFAULT_MAX_TOKENS, FALLBACK_MAX_TOKENS};
use super::request::Body;
use crate::sync::lock;

type Fields = Map<String, Value>;

/// One way to change a request that a provider has rejected.
struct Adjustment {
    /// The words by which an error names the setting.
    keywords: &'static [&'static str],
    /// Changes the fields and returns a description of the change, or None if there was nothing to
    /// change. The description also identifies the change in [`Adjustments`].
    apply: fn(&mut Fields, &Body) -> Option<String>,
}

/// Every adjustment, in order of priority: the first one that applies is made. Errors about other
/// settings often mention thinking, so the reasoning settings come late.
const ADJUSTMENTS: &[Adjustment] = &[
    Adjustment {
        keywords: &["temperature"],
        apply: |fields, _| remove(fields, "temperature"),
    },
    Adjustment {
        keywords: &["top_p"],
        apply: |fields, _| remove(fields, "top_p"),
    },
    Adjustment {
        keywords: &["tool_choice", "forced", "forces"],
        apply: remove_forced_choice,
    },
    Adjustment {
        keywords: &["parallel_tool_calls"],
        apply: |fields, _| remove(fields, "parallel_tool_calls"),
    },
    Adjustment {
        keywords: &["stream_options"],
        apply: |fields, _| remove(fields, "stream_options"),
    },
    Adjustment {
        keywords: &["include", "encrypted"],
        apply: remove_encrypted_reasoning,
    },
    Adjustment {
        keywords: &["max_completion_tokens"],
        apply: rename_token_limit,
    },
    Adjustment {
        keywords: &["max_tokens"],
        apply: lower_default_token_limit,
    },
    Adjustment {
        keywords: &[
            "reasoning_effort",
            "reasoningeffort",
            "reasoning",
            "effort",
            "thinking",
        ],
        apply: remove_reasoning,
    },
    Adjustment {
        keywords: &["reasoning_effort"],
        apply: turn_reasoning_off,
    },
    Adjustment {
        keywords: &["response_format", "json_schema", "json_object", "format"],
        apply: remove_format,
    },
];

/// The descriptions of the adjustments that one model has needed in this process.
#[derive(Default)]
pub(super) struct Adjustments(Mutex<HashSet<String>>);

impl Adjustments {
    /// Returns `body` with the adjustments that earlier requests needed.
    pub fn apply(&self, mut body: Body) -> Body {
        let known = lock(&self.0);
        if known.is_empty() {
            return body;
        }

        for adjustment in ADJUSTMENTS {
            let mut fields = body.fields().clone();
            let change = (adjustment.apply)(&mut fields, &body);
            if change.is_some_and(|change| known.contains(&change)) {
                body = body.with_fields(fields);
            }
        }
        body
    }

    /// Remembers a change after which a request succeeded. Returns whether it is new.
    pub fn remember(&self, change: &str) -> bool {
        lock(&self.0).insert(change.into())
    }
}

/// Changes the setting that `rejection` names, and returns the new body with a description of the
/// change. Returns None if no adjustment applies.
pub(super) fn adjust(body: &Body, rejection: &str) -> Option<(Body, String)> {
    let rejection = rejection.to_lowercase();
    let words: HashSet<_> = rejection
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .collect();

    for adjustment in ADJUSTMENTS {
        let is_named = adjustment
            .keywords
            .iter()
            .any(|keyword| words.contains(keyword));
        if !is_named {
            continue;
        }

        let mut fields = body.fields().clone();
        if let Some(change) = (adjustment.apply)(&mut fields, body) {
            return Some((body.with_fields(fields), change));
        }
    }
    None
}

fn remove(fields: &mut Fields, name: &str) -> Option<String> {
    fields.shift_remove(name)?;
    Some(format!("without `{name}`"))
}

/// Takes `inner` out of the object under `outer`, and removes that object if it is then empty.
fn take_nested(fields: &mut Fields, outer: &str, inner: &str) -> Option<Value> {
    let object = fields.get_mut(outer)?.as_object_mut()?;
    let value = object.shift_remove(inner)?;
    if object.is_empty() {
        fields.shift_remove(outer);
    }
    Some(value)
}

/// Removes `tool_choice`, unless it is `none`: without that, the model could make calls that the
/// team has ruled out.
fn remove_forced_choice(fields: &mut Fields, _: &Body) -> Option<String> {
    let choice = fields.get("tool_choice")?;
    if choice == "none" || choice["type"] == "none" {
        return None;
    }
    remove(fields, "tool_choice")
}

fn remove_encrypted_reasoning(fields: &mut Fields, _: &Body) -> Option<String> {
    let include = fields.get_mut("include")?.as_array_mut()?;
    let position = include
        .iter()
        .position(|item| item == "reasoning.encrypted_content")?;

    include.remove(position);
    if include.is_empty() {
        fields.shift_remove("include");
    }
    Some("without asking for encrypted reasoning".into())
}

/// Switches to the token limit's other name. A limit that the team set is never dropped.
fn rename_token_limit(fields: &mut Fields, _: &Body) -> Option<String> {
    let limit = fields.shift_remove("max_tokens")?;
    fields.insert("max_completion_tokens".into(), limit);
    Some("with `max_tokens` named `max_completion_tokens`".into())
}

/// Lowers the token limit, but only if it is our default for Anthropic's API.
fn lower_default_token_limit(fields: &mut Fields, _: &Body) -> Option<String> {
    let limit = fields.get_mut("max_tokens")?;
    if *limit != DEFAULT_MAX_TOKENS {
        return None;
    }

    *limit = FALLBACK_MAX_TOKENS.into();
    Some(format!("with a `max_tokens` of {FALLBACK_MAX_TOKENS}"))
}

/// Removes every API's reasoning settings. The description includes the effort, because a model
/// that rejects one effort may accept another.
fn remove_reasoning(fields: &mut Fields, _: &Body) -> Option<String> {
    let settings = [
        take_nested(fields, "output_config", "effort"),
        take_nested(fields, "reasoning", "effort"),
        fields.shift_remove("reasoning_effort"),
        fields
            .shift_remove("thinking")
            .map(|thinking| thinking["type"].clone()),
    ];
    let setting = settings.into_iter().flatten().next()?;
    Some(format!("without the reasoning setting {setting}"))
}

/// Disables reasoning in a request with tools. Some models reason by default, and on Chat
/// Completions accept tools only while they do not.
fn turn_reasoning_off(fields: &mut Fields, body: &Body) -> Option<String> {
    if !body.has_tools || fields.contains_key("reasoning_effort") {
        return None;
    }
    fields.insert("reasoning_effort".into(), "none".into());
    Some("with reasoning turned off where there are tools".into())
}

/// Removes the response format if the instructions also hold the schema. That is safe because the
/// answer is validated anyway.
fn remove_format(fields: &mut Fields, body: &Body) -> Option<String> {
    if !body.has_schema_in_instructions {
        return None;
    }

    fields
        .shift_remove("response_format")
        .or_else(|| take_nested(fields, "text", "format"))
        .or_else(|| take_nested(fields, "output_config", "format"))?;
    Some("without a response format".into())
}
