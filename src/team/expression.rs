//! Checks for mistakes in Jinja code that its compiler lets through.

use minijinja::ErrorKind;

use super::jinja::TEMPLATES;
use crate::text;

/// The longest expression, not counting strings and whitespace. The compiler recurses along a
/// chain of operators, and has no limit of its own for that.
const MAX_CODE_LENGTH: usize = 2000;

/// Filters that are known to exist, and that are suggested for a misspelled one.
#[rustfmt::skip]
const COMMON_FILTERS: [&str; 22] = [
    "upper", "lower", "title", "trim", "replace", "join", "length", "default", "first", "last",
    "map", "selectattr", "sum", "round", "int", "float", "string", "list", "sort", "tojson",
    "strftime", "add_days",
];

/// Checks each `{{ }}` and `{% %}` of a template, skipping comments and raw blocks.
pub(super) fn check_template(template: &str) -> Result<(), String> {
    let mut rest = template;
    while let Some((_, after_brace)) = rest.split_once('{') {
        rest = match after_brace.chars().next() {
            Some('#') => skip_past(after_brace, "#}"),
            Some('%') if opens_raw_block(after_brace) => skip_past(after_brace, "endraw"),
            Some('%') => check_until(&after_brace[1..], "%}")?,
            Some('{') => check_until(&after_brace[1..], "}}")?,
            _ => after_brace,
        };
    }
    Ok(())
}

fn opens_raw_block(tag: &str) -> bool {
    tag.trim_start_matches(['%', '-', '+', ' '])
        .starts_with("raw")
}

/// Returns what follows the first `end` in `text`, or an empty string if there is no `end`.
fn skip_past<'a>(text: &'a str, end: &str) -> &'a str {
    text.split_once(end).map_or("", |(_, rest)| rest)
}

/// Checks a bare expression, such as a condition.
pub(super) fn check_expression(expression: &str) -> Result<(), String> {
    // It has no closing delimiter, so use one that does not occur in code.
    check_until(expression, "\0")?;
    Ok(())
}

/// Checks the code before `end`, and returns the text from `end` on.
fn check_until<'a>(source: &'a str, end: &str) -> Result<&'a str, String> {
    let (code, rest) = code_without_strings(source, end);

    let length: usize = code.split_whitespace().map(str::len).sum();
    if length > MAX_CODE_LENGTH {
        return Err(format!(
            "an expression is longer than the limit of {MAX_CODE_LENGTH} characters; move its \
             values to `data`"
        ));
    }

    for filter in code.split('|').skip(1) {
        check_filter(filter)?;
    }
    Ok(rest)
}

/// Splits `source` at the first `end` outside a string literal. Returns the code before it, with
/// its string literals removed, and the rest.
fn code_without_strings<'a>(source: &'a str, end: &str) -> (String, &'a str) {
    let mut code = String::new();
    let mut chars = source.chars();
    let mut open_quote = None;

    while (open_quote.is_some() || !chars.as_str().starts_with(end))
        && let Some(c) = chars.next()
    {
        match (open_quote, c) {
            (Some(_), '\\') => {
                // Skip the escaped character.
                chars.next();
            }
            (Some(quote), _) if c == quote => open_quote = None,
            (Some(_), _) => {}
            (None, '"' | '\'') => open_quote = Some(c),
            (None, _) => code.push(c),
        }
    }
    (code, chars.as_str())
}

/// Checks that the filter at the start of `code` exists. Jinja itself looks a filter up only when
/// evaluation reaches it.
fn check_filter(code: &str) -> Result<(), String> {
    let name = code
        .trim_start()
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .next()
        .unwrap_or("");
    if COMMON_FILTERS.contains(&name) {
        return Ok(());
    }

    let trial = TEMPLATES
        .compile_expression_owned(format!("none | {name}"))
        .and_then(|expression| expression.eval(()));
    if trial.is_err_and(|error| error.kind() == ErrorKind::UnknownFilter) {
        let help = text::suggest(name, COMMON_FILTERS);
        return Err(format!("there is no filter `{name}`; {help}"));
    }
    Ok(())
}
