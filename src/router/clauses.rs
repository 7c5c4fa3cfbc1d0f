//! Splits a message where another request could begin.

use std::sync::LazyLock;

use regex::Regex;

use super::words::words;

/// The end of a sentence or a clause, or an English word that joins two of them.
static BOUNDARY: LazyLock<Result<Regex, regex::Error>> =
    LazyLock::new(|| Regex::new(r"[.?!;,] +|[\n。？！]| (?i-u:and|also|but|plus|then) "));

/// A clause with fewer words asks for nothing by itself.
const MIN_WORDS: usize = 3;

/// Returns the clauses of `message` that could each be a request, or none if it has only one part.
pub(super) fn clauses(message: &str) -> Vec<String> {
    let Ok(boundary) = &*BOUNDARY else {
        return Vec::new();
    };

    let parts: Vec<&str> = boundary.split(message.trim()).collect();
    if parts.len() < 2 {
        return Vec::new();
    }
    parts
        .into_iter()
        .filter(|part| words(part).len() >= MIN_WORDS)
        .map(String::from)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::clauses;

    #[test]
    fn short_parts_and_undivided_messages_give_no_clause() {
        assert_eq!(
            clauses("Where is my cake? Also I was charged twice AND I want a refund"),
            [
                "Where is my cake",
                "Also I was charged twice",
                "I want a refund"
            ]
        );
        assert_eq!(
            clauses("Hello, I paid 3.50 for the bread and butter"),
            ["I paid 3.50 for the bread"]
        );
        assert!(clauses("Where is my cake?").is_empty());
    }
}
