//! Optional settings that a model refuses. The request is sent again without the one that the error names.
//!
//! Providers change what their models accept faster than a list of models could follow.

use std::collections::HashSet;
use std::sync::Mutex;

use serde_json::{Map, Value};

use super::anthropic::{DEFAULT_MAX_TOKENS, FALLBACK_MAX_TOKENS};
use super::request::Body;
use crate::sync::lock;

type Fields = Map<String, Value>;

struct Adjustment {
    /// The words by which an error names the setting.
    names: &'static [&'static str],
    /// Changes the fields, and says how. None if there was nothing to change.
    apply: fn(&mut Fields, &Body) -> Option<String>,
}

/// The first one that fits is made. Errors about other settings often mention thinking, so that comes late.
const ADJUSTMENTS: &[Adjustment] = &[
    Adjustment {
        names: &["temperature"],
        apply: |fields, _| remove(fields, "temperature"),
    },
    Adjustment {
        names: &["top_p"],
        apply: |fields, _| remove(fields, "top_p"),
    },
    Adjustment {
        names: &["tool_choice", "forced", "forces"],
        apply: remove_forced_choice,
    },
    Adjustment {
        names: &["parallel_tool_calls"],
        apply: |fields, _| remove(fields, "parallel_tool_calls"),
    },
    Adjustment {
        names: &["stream_options"],
        apply: |fields, _| remove(fields, "stream_options"),
    },
    Adjustment {
        names: &["include", "encrypted"],
        apply: remove_encrypted_reasoning,
    },
    Adjustment {
        names: &["max_completion_tokens"],
        apply: rename_token_limit,
    },
    Adjustment {
        names: &["max_tokens"],
        apply: lower_default_token_limit,
    },
    Adjustment {
        names: &[
            "reasoning_effort",
            "reasoningeffort",
            "reasoning",
            "effort",
            "thinking",
        ],
        apply: remove_reasoning,
    },
    Adjustment {
        names: &["reasoning_effort"],
        apply: turn_reasoning_off,
    },
    Adjustment {
        names: &["response_format", "json_schema", "json_object", "format"],
        apply: remove_format,
    },
];

/// The adjustments that one model has needed in this process.
#[derive(Default)]
pub(super) struct Adjustments(Mutex<HashSet<String>>);

impl Adjustments {
    /// Makes the adjustments that earlier requests needed.
    pub fn apply(&self, mut body: Body) -> Body {
        let known = lock(&self.0);
        if known.is_empty() {
            return body;
        }

        for adjustment in ADJUSTMENTS {
            let mut fields = body.fields().clone();
            if (adjustment.apply)(&mut fields, &body).is_some_and(|change| known.contains(&change))
            {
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

/// The request without the setting that `error` names, and a description of the change.
pub(super) fn adjust(body: &Body, error: &str) -> Option<(Body, String)> {
    let error = error.to_lowercase();
    let words: HashSet<_> = error
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .collect();

    let mut named = ADJUSTMENTS
        .iter()
        .filter(|adjustment| adjustment.names.iter().any(|name| words.contains(name)));
    named.find_map(|adjustment| {
        let mut fields = body.fields().clone();
        let change = (adjustment.apply)(&mut fields, body)?;
        Some((body.with_fields(fields), change))
    })
}

fn remove(fields: &mut Fields, name: &str) -> Option<String> {
    fields.shift_remove(name)?;
    Some(format!("without `{name}`"))
}

/// Takes `inner` out of the object under `outer`, and removes that object if nothing is left in it.
fn take_nested(fields: &mut Fields, outer: &str, inner: &str) -> Option<Value> {
    let object = fields.get_mut(outer)?.as_object_mut()?;
    let value = object.shift_remove(inner)?;
    if object.is_empty() {
        fields.shift_remove(outer);
    }
    Some(value)
}

/// `tool_choice: none` stays, because without it the model could make calls that the team has ruled out.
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

/// A limit that the team set is never dropped, but it has two names.
fn rename_token_limit(fields: &mut Fields, _: &Body) -> Option<String> {
    let limit = fields.shift_remove("max_tokens")?;
    fields.insert("max_completion_tokens".into(), limit);
    Some("with `max_tokens` named `max_completion_tokens`".into())
}

fn lower_default_token_limit(fields: &mut Fields, _: &Body) -> Option<String> {
    let limit = fields
        .get_mut("max_tokens")
        .filter(|limit| **limit == DEFAULT_MAX_TOKENS)?;
    *limit = FALLBACK_MAX_TOKENS.into();
    Some(format!("with a `max_tokens` of {FALLBACK_MAX_TOKENS}"))
}

/// The description holds the effort, because a model that refuses one may accept another.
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

/// Some models reason by default, and on Chat Completions take tools only while they do not.
fn turn_reasoning_off(fields: &mut Fields, body: &Body) -> Option<String> {
    if !body.has_tools || fields.contains_key("reasoning_effort") {
        return None;
    }
    fields.insert("reasoning_effort".into(), "none".into());
    Some("with reasoning turned off where there are tools".into())
}

/// The answer is validated anyway, so the format can go wherever the instructions hold the schema.
fn remove_format(fields: &mut Fields, body: &Body) -> Option<String> {
    if !body.has_schema_in_words {
        return None;
    }

    fields
        .shift_remove("response_format")
        .or_else(|| take_nested(fields, "text", "format"))
        .or_else(|| take_nested(fields, "output_config", "format"))?;
    Some("without a response format".into())
}
