//! Advice for YAML's usual traps, which the parser's own errors do not explain.

/// The advice for a no-break space, which looks like a space and is not one.
pub(super) const NO_BREAK_SPACE: &str =
    "there is a no-break space here, as in text from a web page; type a plain space";
/// The advice for an unquoted template, which YAML reads as a mapping.
pub(super) const QUOTE_TEMPLATE: &str = "put quotes around a value that holds `{{ }}`";

/// Guesses the cause of a syntax error on a line of `text`, counting from 1, and returns advice.
pub(super) fn for_syntax_error(text: &str, line_number: usize) -> &'static str {
    let line = text
        .lines()
        .nth(line_number.saturating_sub(1))
        .unwrap_or("");
    let mut nearby_lines = text.lines().skip(line_number.saturating_sub(2)).take(2);

    if line.trim_start_matches(' ').starts_with('\t') {
        "indent with spaces: YAML does not allow a tab here"
    } else if text.lines().any(|line| line.starts_with("```")) {
        "remove the lines of backticks: they are Markdown, and not part of the file"
    } else if nearby_lines.any(|line| line.contains('\u{a0}')) {
        NO_BREAK_SPACE
    } else if line.contains("{{") || line.contains("{%") {
        QUOTE_TEMPLATE
    } else if line.contains("${") {
        "inside `[ ]` or `{ }`, put quotes around a value that holds `${ }`"
    } else if line.contains(['[', '{']) {
        "check that each bracket is closed; inside brackets, quote any text \
         that holds `,` `:` or a bracket"
    } else if line.matches(": ").count() > 1 || (line.contains(": ") && line.ends_with(':')) {
        "a colon in a sentence needs quotes around the whole value, or `|` \
         and the text on the next line"
    } else if text.contains('\0') {
        "the file holds zero bytes; save it as UTF-8"
    } else {
        "check the indentation, quotes and brackets here and on the line above"
    }
}
