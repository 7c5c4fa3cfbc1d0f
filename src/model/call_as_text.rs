//! Recognises a reply that is a tool call written as text, because the model or its server missed
//! the format.
//!
//! Such a call is never run: the text may be a quotation that a user asked for.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::team::names;
use crate::text;

/// The markers with which the chat templates of open models begin a call.
const OPENING_MARKERS: [&str; 9] = [
    "<tool_call",
    "<function",
    "<invoke",
    "<|tool_call",
    "<|python_tag|>",
    "<|channel|>commentary to=",
    "<｜tool▁call",
    "<｜DSML｜",
    "[TOOL_CALLS]",
];
/// The markers with which those templates end a call.
const CLOSING_MARKERS: [&str; 3] = ["</tool_call>", "</function>", "</function_calls>"];
/// The ways in which a call in JSON or in a code fence begins.
const JSON_PREFIXES: [&str; 4] = ["{", "[{", "```json", "```tool"];
/// The keys under which a JSON call may nest the call itself, or a list of calls.
const WRAPPER_KEYS: [&str; 4] = ["tool_calls", "tool_call", "function_call", "function"];
/// The keys under which a JSON call may name its tool.
const NAME_KEYS: [&str; 4] = ["name", "tool", "tool_name", "function"];
/// The keys under which a JSON call may hold its arguments.
const ARGUMENT_KEYS: [&str; 4] = ["arguments", "parameters", "args", "input"];

/// How many of a reply's JSON objects are examined. Each is parsed anew, which takes quadratic time.
const MAX_OBJECTS: usize = 200;

/// The forms of a call among words, other than JSON. Each captures the tool's `name`.
static CALL_PATTERNS: LazyLock<Result<Vec<Regex>, regex::Error>> = LazyLock::new(|| {
    const CALL: &str = r"(?<name>[A-Za-z0-9_-]+)\( *(?:[A-Za-z0-9_]+ *[=:].*|\{.*\})? *\)";

    let at_end_of_line = format!(r"(?m){CALL}[.;\] ]*$");
    let at_start_of_line = format!(r"(?m)^\[?{CALL}");
    let react = r"Action: *(?<name>[A-Za-z0-9_-]+)[ \r\n]*Action Input:";
    let marked = r"(?:<function=|<invoke name=.|\[TOOL_CALLS\] *)(?<name>[A-Za-z0-9_-]+)";
    let python_dict = r"\{ *'name': *'(?<name>[A-Za-z0-9_-]+)', *'(?:arguments|parameters|args)':";
    [
        at_end_of_line.as_str(),
        &at_start_of_line,
        react,
        marked,
        python_dict,
    ]
    .into_iter()
    .map(Regex::new)
    .collect()
});

/// Returns the ways in which a call written as text can begin, other than with a tool's name.
pub(super) fn prefixes() -> Vec<&'static str> {
    [
        OPENING_MARKERS.as_slice(),
        &JSON_PREFIXES,
        &[names::TRANSFER],
    ]
    .concat()
}

/// Returns whether `reply` is a call. `is_tool` says whether the agent has a tool of a given name.
///
/// If the answer itself should be JSON, no JSON counts as a call: the output schema judges it.
pub(super) fn is_call(reply: &str, answer_is_json: bool, is_tool: &dyn Fn(&str) -> bool) -> bool {
    let reply = reply.trim();
    is_whole_call(reply, answer_is_json, is_tool)
        || (!answer_is_json && (ends_in_call(reply, is_tool) || holds_call(reply, is_tool)))
}

/// Returns whether `reply` has a call to one of the agent's own tools among its words.
///
/// A call in inline code is only mentioned, and so is `name(...)` in the middle of a sentence or in
/// a longer piece of code.
fn holds_call(reply: &str, is_tool: &dyn Fn(&str) -> bool) -> bool {
    let is_json_call_at = |start: usize| {
        let mut values = serde_json::Deserializer::from_str(&reply[start..]).into_iter::<Value>();
        let Some(Ok(value)) = values.next() else {
            return false;
        };
        let name = NAME_KEYS.iter().find_map(|key| value[key].as_str());
        let has_arguments = ARGUMENT_KEYS.iter().any(|key| value.get(key).is_some());
        let is_definition = value.get("description").is_some();
        has_arguments
            && !is_definition
            && name.is_some_and(is_tool)
            && !is_in_inline_code(&reply[..start])
    };
    let mut object_starts = reply.match_indices('{').take(MAX_OBJECTS);
    if object_starts.any(|(start, _)| is_json_call_at(start)) {
        return true;
    }

    // Compiling the patterns takes a millisecond, which most answers need not spend.
    let mut words = reply.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '-');
    if !reply.contains(['(', '<', ':', '[']) || !words.any(is_tool) {
        return false;
    }

    let Ok(patterns) = &*CALL_PATTERNS else {
        return false;
    };
    let mut matches = patterns
        .iter()
        .flat_map(|pattern| pattern.captures_iter(reply));
    matches.any(|found| {
        let name = found.name("name");
        name.is_some_and(|name| is_tool(name.as_str()) && !is_in_code(&reply[..name.start()]))
    })
}

/// Returns whether what follows `before` is inside Markdown code, fenced or inline.
pub(super) fn is_in_code(before: &str) -> bool {
    before.matches("```").count() % 2 == 1 || is_in_inline_code(before)
}

fn is_in_inline_code(before: &str) -> bool {
    let line = before.rsplit('\n').next().unwrap_or(before);
    line.replace("```", "").matches('`').count() % 2 == 1
}

/// Returns whether `reply` is prose followed by a call to one of the agent's own tools, in a code
/// fence or on a line of its own.
fn ends_in_call(reply: &str, is_tool: &dyn Fn(&str) -> bool) -> bool {
    let start = match reply.strip_suffix("```") {
        Some(rest) => rest.rfind("```"),
        None => reply.rfind("\n{"),
    };
    let Some(start) = start else { return false };
    let ending = reply[start..].trim();

    let names_tool = ending
        .split(|c: char| !c.is_alphanumeric() && c != '_' && c != '-')
        .any(is_tool);
    names_tool && is_whole_call(ending, false, is_tool)
}

/// Returns whether `reply` as a whole has the form of a call, in any known syntax.
fn is_whole_call(reply: &str, answer_is_json: bool, is_tool: &dyn Fn(&str) -> bool) -> bool {
    let reply = if reply.starts_with("```") && reply.ends_with("```") {
        text::without_fence(reply)
    } else {
        reply
    };
    // These are what remains of the fence labels `tool_call` and `tool_code`.
    let reply = reply
        .trim_start_matches("_call")
        .trim_start_matches("_code")
        .trim();

    let is_marked = OPENING_MARKERS
        .iter()
        .any(|marker| reply.starts_with(marker))
        || CLOSING_MARKERS.iter().any(|marker| reply.ends_with(marker));

    is_marked
        || is_function_syntax(reply, is_tool)
        || (!answer_is_json && is_json_calls(reply, is_tool))
}

/// Returns whether `reply` is like `lookup(id="A1")`, the same in brackets or as Gemini prints it,
/// or the bare name of a handoff.
fn is_function_syntax(reply: &str, is_tool: &dyn Fn(&str) -> bool) -> bool {
    let reply = reply
        .trim_matches(['[', ']', '`'])
        .trim_start_matches("print(")
        .trim_start_matches("default_api.");
    match reply.split_once('(') {
        Some((name, _)) => reply.ends_with(')') && names::is_legal(name) && is_tool(name),
        None => reply.starts_with(names::TRANSFER) && is_tool(reply),
    }
}

/// Returns whether `reply` is one JSON call, a list of them, or several in a row.
fn is_json_calls(reply: &str, is_tool: &dyn Fn(&str) -> bool) -> bool {
    let mut values = serde_json::Deserializer::from_str(reply).into_iter::<Value>();
    reply.starts_with(['{', '['])
        && values.all(|value| value.is_ok_and(|value| is_json_call(&value, is_tool)))
}

fn is_json_call(value: &Value, is_tool: &dyn Fn(&str) -> bool) -> bool {
    if let Value::Array(calls) = value {
        return !calls.is_empty() && calls.iter().all(|call| is_json_call(call, is_tool));
    }

    if let Some(inner) = WRAPPER_KEYS.iter().find_map(|key| value.get(key))
        && !inner.is_string()
    {
        return is_json_call(inner, is_tool);
    }

    let Some(name) = NAME_KEYS.iter().find_map(|key| value[key].as_str()) else {
        return false;
    };
    let field_count = value.as_object().map_or(0, |object| object.len());
    let has_arguments = ARGUMENT_KEYS.iter().any(|key| value.get(key).is_some());
    let calls_invented_tool = field_count == 2 && value.get("arguments").is_some();

    calls_invented_tool || (is_tool(name) && (has_arguments || field_count == 1))
}

#[cfg(test)]
mod tests {
    use super::is_call;

    #[test]
    fn calls_are_told_from_answers() {
        let is_tool = |name: &str| ["credit", "transfer_to_refunds"].contains(&name);

        for call in [
            r#"{"name": "credit", "arguments": {"amount": 5}}"#,
            r#"[{"type": "function", "function": {"name": "credit", "arguments": "{}"}}]"#,
            "```json\n{\"name\": \"credit\", \"parameters\": {}}\n```",
            "```tool_code\ncredit(amount=5)\n```",
            r#"{"name": "refund", "arguments": {}} {"name": "credit"}"#,
            "<tool_call>{\"name\": \"cre",
            "Let me see.\n<tool_call>{}</tool_call>",
            "<function=credit>{}</function>",
            "[TOOL_CALLS]credit[ARGS]{}",
            "[credit(amount=5)]",
            "```tool_code\nprint(default_api.credit(amount=5))\n```",
            "Sure.\n```json\n{\"name\": \"credit\", \"arguments\": {}}\n```",
            "I will do that now.\n{\"name\": \"credit\", \"arguments\": {}}",
            "transfer_to_refunds",
            r#"Let me check. {"name":"credit","arguments":{"n":5}}"#,
            r#"{"name":"credit","arguments":{"n":5}} One moment."#,
            "Sure.\n```json\n{\"name\": \"credit\", \"arguments\": {}}\n```\nOne moment.",
            "Let me check.\ncredit(n=5)",
            r#"Let me check. credit({"n":5})"#,
            "credit(n=5)\nOne moment.",
            "Let me check.[TOOL_CALLS]credit[ARGS]{}",
            "{'name': 'credit', 'arguments': {'n': 5}}",
            "Thought: I must pay.\nAction: credit\nAction Input: {\"n\": 5}",
            "Now <function=credit>{}</function> and we wait.",
        ] {
            assert!(is_call(call, false, &is_tool), "{call}");
        }

        for answer in [
            "credit",
            "Credit (Rs 200)",
            "[]",
            r#"Mine is {"name": "credit", "description": "Pays.", "parameters": {}} here."#,
            "You now have a credit(s) balance.",
            "I ran credit(n=5) and it worked.",
            "Call it as `credit(n=5)`",
            "Write this:\n```python\ncredit(n=5)\n```\nThen run it.",
            r#"It takes `{"name": "credit", "arguments": {}}`, as a rule."#,
            r#"{"name": "Asha", "parameters": {}, "age": 3}"#,
            r#"{"name": "credit", "balance": 5}"#,
            "Send this:\n```json\n{\"name\": \"your_tool\", \"arguments\": {}}\n```",
        ] {
            assert!(!is_call(answer, false, &is_tool), "{answer}");
        }
        assert!(!is_call(
            r#"{"name": "credit", "arguments": {}}"#,
            true,
            &is_tool
        ));
    }
}
