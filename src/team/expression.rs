//! Mistakes in Jinja code that its compiler lets through.

use minijinja::ErrorKind;

use super::template::TEMPLATES;
use crate::text;

/// The compiler recurses along a chain of operators, and has no limit of its own for that.
const MAX_CODE: usize = 2000;
#[rustfmt::skip]
const COMMON_FILTERS: [&str; 20] = [
    "upper", "lower", "title", "trim", "replace", "join", "length", "default", "first", "last",
    "map", "selectattr", "sum", "round", "int", "float", "string", "list", "sort", "tojson",
];

/// Checks each `{{ }}` and `{% %}` of a template.
pub(super) fn check_all(template: &str) -> Result<(), String> {
    let mut rest = template;
    while let Some((_, after)) = rest.split_once('{') {
        let skip_past = |end: &str| after.split_once(end).map_or("", |(_, rest)| rest);
        rest = match after.chars().next() {
            Some('#') => skip_past("#}"),
            Some('%')
                if after
                    .trim_start_matches(['%', '-', '+', ' '])
                    .starts_with("raw") =>
            {
                skip_past("endraw")
            }
            Some('%') => check_until(&after[1..], "%}")?,
            Some('{') => check_until(&after[1..], "}}")?,
            _ => after,
        };
    }
    Ok(())
}

pub(super) fn check(expression: &str) -> Result<(), String> {
    check_until(expression, "\0").map(drop)
}

/// Checks the code up to `end`, leaving out its strings, and gives what follows.
fn check_until<'a>(source: &'a str, end: &str) -> Result<&'a str, String> {
    let (mut code, mut chars, mut quote) = (String::new(), source.chars(), None);
    while (quote.is_some() || !chars.as_str().starts_with(end))
        && let Some(c) = chars.next()
    {
        match (quote, c) {
            (Some(_), '\\') => drop(chars.next()),
            (Some(open), _) => quote = (c != open).then_some(open),
            (None, '"' | '\'') => quote = Some(c),
            (None, _) => code.push(c),
        }
    }
    if code.split_whitespace().map(str::len).sum::<usize>() > MAX_CODE {
        return Err(format!(
            "an expression is longer than the limit of {MAX_CODE} characters; move its values to `data`"
        ));
    }
    code.split('|').skip(1).try_for_each(check_filter)?;
    Ok(chars.as_str())
}

/// Jinja itself looks a filter up only when it gets there.
fn check_filter(code: &str) -> Result<(), String> {
    let name = code
        .trim_start()
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .next()
        .unwrap_or("");
    let tried = || {
        TEMPLATES
            .compile_expression_owned(format!("none | {name}"))
            .and_then(|filter| filter.eval(()))
    };
    if !COMMON_FILTERS.contains(&name)
        && tried().is_err_and(|error| error.kind() == ErrorKind::UnknownFilter)
    {
        return Err(format!(
            "there is no filter `{name}`; {}",
            text::suggest(name, COMMON_FILTERS)
        ));
    }
    Ok(())
}
