//! Reads the cues in a message that its vector misses: where another request could begin, and
//! whether it turns something down.

use std::sync::LazyLock;

use regex::Regex;

use super::words::words;

/// The end of a sentence or a clause, or an English word that joins two of them.
static BOUNDARY: LazyLock<Result<Regex, regex::Error>> =
    LazyLock::new(|| Regex::new(r"[.?!;,] +|[\n。？！]| (?i-u:and|also|but|plus|then) "));

/// The English words that open a request, even with no punctuation before them.
const OPENINGS: [[&str; 2]; 10] = [
    ["i", "want"],
    ["i", "need"],
    ["can", "i"],
    ["can", "you"],
    ["could", "you"],
    ["do", "you"],
    ["where", "is"],
    ["what", "are"],
    ["when", "will"],
    ["how", "do"],
];
/// The English words with which a message says what it is not about.
const REFUSALS: [[&str; 2]; 9] = [
    ["dont", "want"],
    ["dont", "need"],
    ["not", "want"],
    ["not", "need"],
    ["no", "need"],
    ["not", "about"],
    ["not", "asking"],
    ["not", "looking"],
    ["never", "mind"],
];

/// A clause with fewer words asks for nothing by itself.
const MIN_WORDS: usize = 3;

/// Returns the clauses of `message` that could each be a request, or none if it has only one part.
pub(super) fn clauses(message: &str) -> Vec<String> {
    let Ok(boundary) = &*BOUNDARY else {
        return Vec::new();
    };

    let parts = boundary.split(message.trim());
    let mut parts: Vec<String> = parts.flat_map(split_at_opening).collect();
    if parts.len() < 2 {
        return Vec::new();
    }

    parts.retain(|part| words(part).len() >= MIN_WORDS);
    parts
}

/// Splits a clause in two where a request opens after another one's worth of words.
fn split_at_opening(clause: &str) -> Vec<String> {
    let words = words(clause);
    let opening = (MIN_WORDS + 1..words.len()).find(|&at| begins_with_any(&words[at..], &OPENINGS));

    match opening {
        Some(at) => vec![words[..at].join(" "), words[at..].join(" ")],
        None => vec![clause.into()],
    }
}

/// Returns whether `text` turns something down. Its vector is then close to that of the very thing
/// that it does not want.
pub(super) fn is_refusal(text: &str) -> bool {
    let words = words(text);
    (0..words.len()).any(|at| begins_with_any(&words[at..], &REFUSALS))
}

fn begins_with_any(words: &[String], phrases: &[[&str; 2]]) -> bool {
    let start = words.get(..2).unwrap_or_default();
    phrases.iter().any(|phrase| start == phrase)
}

#[cfg(test)]
mod tests {
    use super::*;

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

    #[test]
    fn a_second_request_needs_no_punctuation_and_a_refusal_is_noticed() {
        assert_eq!(
            clauses("i was charged twice where is my parcel"),
            ["i was charged twice", "where is my parcel"]
        );
        assert!(is_refusal("I don’t want a refund"));
        assert!(!is_refusal("My cake did not come"));
    }
}
